"""Each way in which exporters write a network reads as its clean twin, and still computes the same."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

from latency.graph.onnx_reader import read_onnx, read_with_notes
from latency.graph.onnx_writer import to_onnx
from tests.onnx_models import detector, image, model, read, run, save, structure

W = {"w": (8, 8, 3, 3), "b": (8,)}
NORM = {"gamma": (8,), "beta": (8,), "mean": (8,), "var": (8,)}
NUMBERS = """float zero = {0}, float half = {0.5}, float one = {1}, float two = {2}, float three = {3}, float six = {6},
    float sixth = {0.16666667}, float root2 = {1.4142135}, float eps = {0.00001}, float cubic = {0.044715},
    float gain = {0.7978846}, int64 first = {0}, int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2},
    int64[1] i4 = {4}, int64[1] rest = {-1}, int64[1] end = {9223372036854775807}, int64[2] flat = {1, 1152},
    int64[2] halves = {4, 4}, int64[8] border = {0, 0, 0, 0, 0, 0, 1, 1}, int64[4] big = {1, 8, 24, 24},
    int64[1] width = {12}, float[4] twice = {1, 1, 2, 2}"""
NEAREST = 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
FIRST, LAST = "Transpose<perm=[0, 3, 1, 2]>", "Transpose<perm=[0, 2, 3, 1]>"


def net(body, opset=13, **options):
    return model(body, opset=opset, constants=NUMBERS, **options)


CONV = net("y = Conv(x, w, b)", **W)
HARD_SWISH = net("y = HardSwish(x)", 14)
RESIZE = net(f'y = Resize<{NEAREST}>(x, "", twice)')
SPLIT = net("a, b = Split<axis=1>(x, halves) y = Sub(a, b)")
FLAT = net("y = Reshape(x, flat)")
TWINS = {
    "batch norm": (CONV, net("c = Conv(x, w) y = BatchNormalization(c, gamma, beta, mean, var)", w=W["w"], **NORM)),
    "batch norm after a transposed convolution": (
        net("y = ConvTranspose<group=2>(x, w, b)", w=(8, 4, 2, 2), b=(8,)),
        net(
            "c = ConvTranspose<group=2>(x, w) y = BatchNormalization(c, gamma, beta, mean, var)", w=(8, 4, 2, 2), **NORM
        ),
    ),
    "frozen batch norm": (CONV, net("c = Conv(x, w, b) d = Mul(s, c) y = Add(d, t)", s=(8, 1, 1), t=(1, 8, 1, 1), **W)),
    "weights in another layout": (
        CONV,
        net("w = Transpose<perm=[3, 2, 0, 1]>(v) y = Conv(x, w, b)", v=(3, 3, 8, 8), b=(8,)),
    ),
    "identity, dropout and dead code": (
        CONV,
        net("i = Identity(x) v = Identity(w) c = Conv(i, v, b) unused = Exp(c) d = Dropout(c) y = Identity(d)", **W),
    ),
    "explicit padding": (
        net("y = Conv<pads=[0, 0, 1, 1], strides=[2, 2]>(x, w, b)", **W),
        net("p = Pad(x, border) y = Conv<strides=[2, 2]>(p, w, b)", **W),
    ),
    "auto_pad": (
        net("y = Conv<pads=[0, 0, 1, 1], strides=[2, 2]>(x, w, b)", **W),
        net('y = Conv<auto_pad="SAME_UPPER", strides=[2, 2]>(x, w, b)', **W),
    ),
    "MatMul and Add": (
        net("f = Flatten(x) y = Gemm(f, w, b)", w=(1152, 5), b=(5,)),
        net("f = Flatten(x) m = MatMul(f, w) y = Add(m, b)", w=(1152, 5), b=(5,)),
    ),
    "hard swish by HardSigmoid": (HARD_SWISH, net("g = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, g)")),
    "hard swish, divided last": (
        HARD_SWISH,
        net("a = Add(x, three) c = Clip(a, zero, six) m = Mul(x, c) y = Div(m, six)"),
    ),
    "hard swish, scaled first": (
        HARD_SWISH,
        net("a = Add(three, x) c = Clip<min=0.0, max=6.0>(a) m = Mul(c, sixth) y = Mul(m, x)", 9),
    ),
    "ReLU6 by Min": (net("y = Clip(x, zero, six)"), net("r = Relu(x) y = Min(r, six)")),
    "Mish": (net("y = Mish(x)", 18), net("s = Softplus(x) t = Tanh(s) y = Mul(x, t)")),
    "GELU": (
        net("y = Gelu(x)", 20),
        net("d = Div(x, root2) e = Erf(d) a = Add(e, one) h = Mul(x, half) y = Mul(h, a)"),
    ),
    "GELU by tanh": (
        net('y = Gelu<approximate="tanh">(x)', 20),
        net("""s = Mul(x, x) p = Mul(s, x) q = Mul(p, cubic) a = Add(x, q) g = Mul(a, gain) t = Tanh(g)
            u = Add(t, one) m = Mul(x, u) y = Mul(m, half)"""),
    ),
    "layer norm": (
        net("y = LayerNormalization(x, g, b)", 17, g=(12,), b=(12,)),
        net(
            """m = ReduceMean<axes=[-1]>(x) c = Sub(x, m) p = Pow(c, two) v = ReduceMean<axes=[-1]>(p) a = Add(v, eps)
            s = Sqrt(a) d = Div(c, s) e = Mul(d, g) y = Add(e, b)""",
            g=(12,),
            b=(12,),
        ),
    ),
    "Upsample, opset 7": (RESIZE, net("y = Upsample<scales=[1.0, 1.0, 2.0, 2.0]>(x)", 7)),
    "Upsample, opset 9": (RESIZE, net("y = Upsample(x, twice)", 9)),
    "Resize, opset 10": (RESIZE, net("y = Resize(x, twice)", 10)),
    "Resize to sizes": (RESIZE, net(f'y = Resize<{NEAREST}>(x, "", "", big)', 19)),
    "Split by attribute": (SPLIT, net("a, b = Split<axis=1, split=[4, 4]>(x) y = Sub(a, b)", 7)),
    "Split by count": (SPLIT, net("a, b = Split<axis=-3, num_outputs=2>(x) y = Sub(a, b)", 18)),
    "Split by sequence": (
        SPLIT,
        net("s = SplitToSequence<axis=1>(x, halves) a = SequenceAt(s, first) b = SequenceAt(s, i1) y = Sub(a, b)"),
    ),
    "Slice": (net("y = Slice(x, i4, end, i1)"), net("y = Slice<starts=[-4], ends=[99], axes=[1]>(x)", 9)),
    "mean as a pool": (net("y = GlobalAveragePool(x)"), net("y = ReduceMean<axes=[-1, -2]>(x)")),
    "softmax between transposes": (
        net("y = Softmax<axis=1>(x)"),
        net(f"t = {LAST}(x) s = Softmax<axis=3>(t) y = {FIRST}(s)", 11),
    ),
    "shape arithmetic at a dynamic batch": (
        FLAT,
        net(
            "s = Shape(x) n = Gather(s, first) u = Unsqueeze(n, i0) t = Concat<axis=0>(u, rest) y = Reshape(x, t)",
            inputs="float[N, 8, 12, 12] x",
        ),
    ),
    "arange before opset 11": (
        net("y = Add(x, ramp)", ramp=np.arange(12, dtype="float32")[None]),
        net("o = ConstantOfShape<value=int64[1] {1}>(width) p = NonZero(o) r = Cast<to=1>(p) y = Add(x, r)", 9),
    ),
    "If on a shape": (
        FLAT,
        net("""s = Shape(x) n = Gather(s, i0) c = Equal(n, i1)
            y = If(c) <then_branch = a () => (float[1, 1152] r) { r = Flatten(x) },
                       else_branch = b () => (float[1, 1152] r) { e = Exp(x) r = Flatten(e) }>"""),
    ),
    "local functions": (
        net("c = Conv(x, w, b) y = LeakyRelu<alpha=0.1>(c)", **W),
        net(
            "y = custom.Block<slope=0.1>(x, w, b)",
            functions="""<domain: "custom", opset_import: ["": 13, "custom": 1]>
                Block<slope>(i, w, b) => (o) { c = Conv(i, w, b) o = custom.Act<a: float = @slope>(c) }
                <domain: "custom", opset_import: ["": 13]> Act<a>(i) => (o) { o = LeakyRelu<alpha: float = @a>(i) }""",
            **W,
        ),
    ),
    "transposes around each convolution": (
        net(
            "c = Conv<pads=[1, 1, 1, 1]>(x, w, b) r = Relu(c) a = Add(r, x) k = Concat<axis=1>(a, r) y = Conv(k, v)",
            v=(8, 16, 1, 1),
            **W,
        ),
        net(
            f"""n = {LAST}(x) f = {FIRST}(n) c = Conv<pads=[1, 1, 1, 1]>(f, w) l = {LAST}(c) d = Add(l, b) r = Relu(d)
            a = Add(r, n) k = Concat<axis=3>(a, r) g = {FIRST}(k) y = Conv(g, v)""",
            v=(8, 16, 1, 1),
            **W,
        ),
    ),
    "an NHWC stretch that something else reads": (
        net(f"c = Conv(x, w, b) r = Relu(c) l = {LAST}(r) z = Flatten(l) y = Conv(r, w)", outputs="y, z", **W),
        net(
            f"c = Conv(x, w, b) l = {LAST}(c) r = Relu(l) z = Flatten(r) f = {FIRST}(r) y = Conv(f, w)",
            outputs="y, z",
            **W,
        ),
    ),
}


@pytest.mark.parametrize("name", TWINS)
def test_a_spelling_reads_as_its_clean_twin_and_keeps_its_function(name, tmp_path):
    clean, spelled = TWINS[name]
    graph = read(spelled, tmp_path)
    assert structure(graph) == structure(read(clean, tmp_path))
    x = image((1, 8, 12, 12))
    for ours, theirs in zip(run(to_onnx(graph, 13, 8), x), run(spelled, x), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("y = Sigmoid(x) z = Mul(x, y)", ["Sigmoid", "Mul"]),
        ("a = Add(x, two) c = Clip(a, zero, six) y = Mul(x, c) z = Div(y, three)", ["Add", "Clip", "Mul", "Div"]),
        ("y = Conv(x, w, b) z = BatchNormalization(y, gamma, beta, mean, var)", ["Conv", "BatchNormalization"]),
        ("y = Exp(x) c = Conv(x, w, b) z = Add(c, row)", ["Exp", "Conv", "Add"]),
        ("y = Exp(x) p = Pad(x, border, one) z = Conv(p, w, b)", ["Exp", "Pad", "Conv"]),
        (f"c = Conv(x, w, b) y = {LAST}(c) z = Sigmoid(y)", ["Conv", "Transpose", "Sigmoid"]),
    ],
)
def test_what_only_resembles_a_spelling_is_left_alone(body, ops, tmp_path):
    graph = read(net(body, outputs="y, z", row=(10,), **W, **NORM), tmp_path)
    assert [node.op for node in graph.nodes] == ops


@pytest.fixture
def clean(tmp_path):
    return structure(read(detector(), tmp_path))


@pytest.mark.parametrize("opset", range(11, 24))
def test_every_later_opset(opset, clean, tmp_path):
    assert structure(read(detector(opset), tmp_path)) == clean


def test_unsorted_nodes(tmp_path):
    proto = net("c = Conv(x, w, b) s = Sigmoid(c) y = Mul(c, s)", **W)
    expected = structure(read(proto, tmp_path))
    proto.graph.node.reverse()
    assert structure(read(proto, tmp_path)) == expected


def test_weights_listed_as_inputs(tmp_path):
    proto = net("y = Conv(x, w, b)", inputs="float[1, 8, 12, 12] x, float[8, 8, 3, 3] w, float[8] b", **W)
    assert read(proto, tmp_path).inputs == ("x",)


@pytest.mark.parametrize("shape", ["N, 3, H, W", "?, 3, ?, ?", "-1, 3, -1, -1", "1, 3, 32, 32"])
def test_input_size_fixes_an_open_or_other_size(shape, clean, tmp_path):
    assert structure(read(detector(inputs=f"float[{shape}] x"), tmp_path, input_size=64)) == clean


def test_input_size_is_height_first(tmp_path):
    assert read(detector(inputs="float[N, 3, H, W] x"), tmp_path, input_size="32x64").shape("p8") == (1, 32, 4, 8)


def test_an_nhwc_model_of_bytes(clean, tmp_path):
    proto = detector(inputs="uint8[N, H, W, 3] bytes", tail=f"q8 = {LAST}(p8) q16 = {LAST}(p16)", outputs="q8, q16")
    proto.graph.node.extend(map(onnx.parser.parse_node, ["nhwc = Cast<to=1>(bytes)", f"x = {FIRST}(nhwc)"]))
    reading = read_with_notes(save(proto, tmp_path), 64)
    assert structure(reading.graph) == clean
    assert (reading.channels_last, reading.resized) == (("bytes",), {"bytes": (1, 64, 64, 3)})


@pytest.mark.parametrize("keep_io_types", [False, True])
def test_half_precision(keep_io_types, clean, tmp_path):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    proto = convert_float_to_float16(onnx.shape_inference.infer_shapes(detector()), keep_io_types=keep_io_types)
    assert structure(read(proto, tmp_path)) == clean


@pytest.mark.parametrize("present", [True, False])
def test_external_data(present, clean, tmp_path):
    onnx.save(detector(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=100)
    if not present:
        (tmp_path / "m.data").unlink()
    reading = read_with_notes(tmp_path / "m.onnx")
    assert structure(reading.graph) == clean
    assert reading.missing_files == (() if present else ("m.data",))
    np.testing.assert_equal(
        reading.graph.tensors["w2"].value, read(detector(), tmp_path).tensors["w2"].value if present else None
    )


def test_constant_of_shape_weights_take_no_memory(tmp_path):
    graph = read(
        model(
            "w = ConstantOfShape(s) c = Conv(x, w) y = Mul(c, two)",
            "float[1, 100000, 4, 4] x",
            constants="int64[4] s = {100000, 100000, 3, 3}, float two = {2}",
        ),
        tmp_path,
    )
    assert [graph.shape(name) for name in graph.nodes[0].inputs[1:]] == [(100000, 100000, 3, 3)]


class OneImage(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"x": image((1, 3, 64, 64))}])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_files_from_onnx_runtime_s_quantiser(form, clean, tmp_path):
    source, target = save(onnx.shape_inference.infer_shapes(detector()), tmp_path), tmp_path / "int8.onnx"
    if form == "dynamic":
        quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType.QUInt8)
    else:
        quantization.quantize_static(
            source,
            target,
            OneImage(),
            quant_format=quantization.QuantFormat[form],
            per_channel=True,
            extra_options={"QDQKeepRemovableActivations": True},
        )
    graph = read_onnx(target)

    def layers(rows):
        # The quantiser reorders nodes, and with integer operators it leaves ReLU to the clamping.
        return sorted((op, [shape for _, shape in ends]) for op, ends, _ in rows if form == "QDQ" or op != "Relu")

    assert layers(structure(graph)) == layers(clean)
    convolutions = [node for node in graph.nodes if node.op == "Conv"]
    assert {graph.tensors[node.inputs[1]].quantized for node in convolutions} == {"int8"}


def test_a_file_from_onnx_runtime_s_optimiser(clean, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(detector().SerializeToString(), options)
    assert any(node.domain for node in onnx.load(tmp_path / "fused.onnx").graph.node)
    assert sorted(row[0] for row in structure(read_onnx(tmp_path / "fused.onnx"))) == sorted(row[0] for row in clean)

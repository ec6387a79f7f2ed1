"""Small ONNX models written as text, for the tests of the reader, the rules and `profile`."""

import contextlib
import zlib

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from hardware.errors import InputError
from latency.graph.onnx_reader import read_onnx


def model(body, inputs="float[1, 8, 12, 12] x", outputs="y", opset=13, constants="", functions="", **weights):
    """A weight is an array, or a shape to be filled with positive numbers that depend only on its name."""
    result = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": {opset}, "custom": 1, "com.microsoft": 1]>
        test ({inputs}) => ({outputs}) <{constants}> {{ {body} }} {functions}"""
    )
    for name, value in weights.items():
        if isinstance(value, tuple):
            value = np.random.default_rng(zlib.crc32(name.encode())).uniform(0.01, 0.2, value).astype("float32")
        result.graph.initializer.append(numpy_helper.from_array(value, name))
    return result


def save(proto, folder, name="model.onnx"):
    onnx.save(proto, folder / name)
    return folder / name


def read(proto, folder, **options):
    return read_onnx(save(proto, folder), **options)


def survivors(proto, folder, reader, trials):
    """How many copies, each with one byte damaged, `reader` finds true. Only our own error may come of the others."""
    path, rng, count = folder / "damaged.onnx", np.random.default_rng(0), 0
    onnx.save(proto, path, save_as_external_data=True, location="m.data", size_threshold=100)
    original = path.read_bytes()
    for _ in range(trials):
        damaged = bytearray(original)
        damaged[rng.integers(len(damaged))] = rng.integers(256)
        path.write_bytes(damaged)
        with contextlib.suppress(InputError):
            count += bool(reader(path))
    return count


def structure(graph):
    """All that a cost depends on: no names, and no spelling."""
    index = {name: i for i, name in enumerate((*graph.inputs, *(n for node in graph.nodes for n in node.outputs)))}
    return [
        (
            node.op,
            [(index.get(name), graph.shape(name)) for name in (*node.inputs, *node.outputs)],
            {key: value for key, value in node.attrs.items() if key not in ("spelling", "auto_pad")},
        )
        for node in graph.nodes
    ]


def run(proto, x):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return session.run(None, {session.get_inputs()[0].name: x})


def image(shape):
    return np.random.default_rng(0).normal(0, 2, shape).astype("float32")


def detector(opset=13, inputs="float[1, 3, 64, 64] x", tail="", outputs="p8, p16", constants=""):
    """A stem with SiLU, a residual, a pool, an upsampling neck and two raw heads, at opset 11 or later."""
    return model(
        f"""
        a = Conv<strides=[8, 8], pads=[1, 1, 1, 1]>(x, w1, b1) s = Sigmoid(a) b = Mul(a, s)
        c = Conv<pads=[1, 1, 1, 1]>(b, w2, b2) d = Add(b, c)
        e = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(d, w3, b3) f = Relu(e)
        g = MaxPool<kernel_shape=[5, 5], pads=[2, 2, 2, 2]>(f)
        h = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(g, roi, twice)
        i = Concat<axis=1>(d, h)
        p8 = Conv(i, w4, b4) p16 = Conv(g, w5, b5) {tail}
        """,
        inputs,
        outputs,
        opset,
        constants,
        roi=np.zeros(0, "float32"),
        twice=np.array([1, 1, 2, 2], "float32"),
        **{"w1": (32, 3, 3, 3), "w2": (32, 32, 3, 3), "w3": (32, 32, 3, 3), "w4": (32, 64, 1, 1), "w5": (32, 32, 1, 1)},
        **{f"b{index}": (32,) for index in range(1, 6)},
    )

"""Files that are broken, hostile or beyond what shapes can tell."""

import onnx
import pytest

from hardware.errors import InputError
from latency.graph.onnx_reader import read_onnx, read_with_notes
from latency.graph.reading.file import MAX_NODES
from tests.onnx_models import detector, model, read, save, survivors


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an ONNX model"),
        (b"hello, world\n", "not an ONNX model"),
        (b"PK\x03\x04 weights", "PyTorch checkpoint"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (detector().SerializeToString()[:5000], "truncated"),
    ],
    ids=["empty", "text", "zip", "lfs", "truncated"],
)
def test_what_is_not_a_model(content, message, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(InputError, match=rf"m\.onnx: .*{message}"):
        read_onnx(tmp_path / "m.onnx")


def test_a_missing_file_and_a_folder(tmp_path):
    for path in (tmp_path / "absent.onnx", tmp_path):
        with pytest.raises(InputError, match="no such file"):
            read_onnx(path)


def calls(name, callee, times):
    body = " ".join(f"t{i + 1} = {callee}(t{i})" for i in range(times))
    return f'<domain: "custom", opset_import: ["": 13, "custom": 1]> {name}(t0) => (t{times}) {{ {body} }}'


BROKEN = {
    "cycle at or before node 'a'": model("a = Add(x, y) y = Relu(a)"),
    "reads 'ghost', which nothing makes": model("y = Add(x, ghost)"),
    "'y' is defined twice": model("y = Relu(x) y = Exp(x)"),
    "nothing makes the output 'y'": model("z = Relu(x)"),
    "opset 6 is too old": model("y = Relu(x)", opset=6),
    "'x' has a dynamic height or width. Give --input-size": model("y = Relu(x)", "float[1, 3, H, W] x"),
    "dimension 1 of input 'x' is dynamic": model("y = Relu(x)", "float[1, T, 64] x"),
    "do not fit 8 input channels": model("y = Conv(x, w)", w=(4, 7, 3, 3)),
    "its output would have the shape": model("y = Conv(x, w)", w=(4, 8, 15, 15)),
    "must be positive": model("y = Conv<strides=[0, 0]>(x, w)", w=(4, 8, 3, 3)),
    "reshape": model("y = Reshape(x, s)", constants="int64[2] s = {1, 7}"),
    "beyond any chip": model("y = Relu(x)", "float[1, 3, 4000000000, 4000000000] x"),
    "call each other in a cycle": model(
        "y = custom.F(x)", functions=calls("F", "custom.G", 1) + calls("G", "custom.F", 1)
    ),
    "limit of 50,000 nodes": model(
        "y = custom.F0(x)",
        functions=" ".join(calls(f"F{i}", f"custom.F{i + 1}" if i < 30 else "Relu", 4) for i in range(31)),
    ),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_graph_is_refused_with_its_cause(message, tmp_path):
    with pytest.raises(InputError, match=f"(?i){message}"):
        read(BROKEN[message], tmp_path)


def test_too_many_nodes(tmp_path):
    proto = model("y = Relu(x)")
    proto.graph.node.extend([proto.graph.node[0]] * MAX_NODES)
    with pytest.raises(InputError, match="limit of 50,000 nodes"):
        read(proto, tmp_path)


def test_a_size_that_the_strides_do_not_divide_suggests_one(tmp_path):
    with pytest.raises(InputError, match=r"node 'i' \(Concat\).*such as 64x64"):
        read(detector(inputs="float[1, 3, H, W] x"), tmp_path, input_size=72)


def test_a_size_that_a_reshape_fixes_suggests_no_other(tmp_path):
    proto = model("s = Constant<value = int64[2] {1, 192}>() y = Reshape(x, s)", "float[1, 3, 8, 8] x")
    with pytest.raises(InputError, match="The file fixes its size"):
        read(proto, tmp_path, input_size=64)


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "windows"])
def test_external_data_outside_the_folder_is_refused(way, tmp_path):
    (folder := tmp_path / "models").mkdir()
    (outside := tmp_path / "other.bin").write_bytes(bytes(32))
    (folder / "link.bin").symlink_to(outside)
    proto = model("y = Add(x, w)", w=(8, 1, 1))
    location = {"parent": "../other.bin", "absolute": str(outside), "link": "link.bin", "windows": "..\\other.bin"}[way]
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], location)
    proto.graph.initializer[0].ClearField("raw_data")
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(InputError, match="outside the model's folder"):
        read_onnx(folder / "m.onnx")


def test_a_shape_in_a_missing_side_file_names_that_file(tmp_path):
    onnx.save(detector(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    (tmp_path / "m.data").unlink()
    with pytest.raises(InputError, match=r"'m\.data', beside the model"):
        read_onnx(tmp_path / "m.onnx")


@pytest.mark.parametrize("maker", ["Expand(one, huge)", "Range(zero, many, one)", "Tile(cell, huge)"])
def test_folding_stops_at_its_limit(maker, tmp_path):
    constants = """float zero = {0}, float one = {1}, float many = {1e10}, float[1, 1] cell = {1},
        int64[2] huge = {100000, 100000}"""
    graph = read(model(f"c = {maker} m = ReduceMax<keepdims=0>(c) y = Mul(x, m)", constants=constants), tmp_path)
    assert [node.op for node in graph.nodes] == ["Mul"]
    assert graph.tensors["m"].value is None


def test_an_unknown_operator_keeps_its_input_s_shape_unless_the_file_says_more(tmp_path):
    body = "a = custom.Magic<level=3>(x) y = Relu(a)"
    reading = read_with_notes(save(model(body), tmp_path))
    assert (reading.graph.shape("y"), reading.guessed) == ((1, 8, 12, 12), {"a", "y"})
    assert (reading.graph.nodes[0].op, reading.graph.nodes[0].attrs) == ("custom.Magic", {"level": 3})
    reading = read_with_notes(save(model(body, constants="float[1, 2, 6, 6] a"), tmp_path))
    assert (reading.graph.shape("y"), reading.guessed) == ((1, 2, 6, 6), set())


def test_layers_behind_an_unknown_operator_take_their_channels_from_their_weights(tmp_path):
    graph = read(model("a = custom.Magic(x) y = Conv(a, w)", w=(4, 32, 3, 3)), tmp_path)
    assert graph.shape("y") == (1, 4, 10, 10)


def test_a_subgraph_keeps_what_it_reads_alive(tmp_path):
    body = """r = Relu(x) m = ReduceMax<keepdims=0>(x) c = Cast<to=9>(m)
        y = If(c) <then_branch = a () => (float[1, 8, 12, 12] t) { t = Exp(r) },
                   else_branch = b () => (float[1, 8, 12, 12] e) { e = Neg(r) }>"""
    graph = read(model(body), tmp_path)
    assert graph.nodes[-1].inputs == ("c", "r")
    assert graph.shape("y") == (1, 8, 12, 12)


def test_nodes_get_distinct_names_and_outputs_keep_theirs(tmp_path):
    graph = read(
        model("[same] a = Relu(x) [same] b = Exp(a) y = Identity(b) z = Identity(b)", outputs="y, z"), tmp_path
    )
    assert len({node.name for node in graph.nodes}) == len(graph.nodes) == 3
    assert graph.outputs == ("y", "z")


def test_a_damaged_file_gives_a_graph_or_our_own_error(tmp_path):
    assert 0 < survivors(detector(), tmp_path, lambda path: read_onnx(path).nodes, 300) < 300

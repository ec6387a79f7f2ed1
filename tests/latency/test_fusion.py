import pytest

from latency.graph.builder import GraphBuilder
from latency.simulator import simulate
from tests.onnx_models import model, read
from tests.small_chip import chip, convs


def ops(graph, **fusion):
    return simulate(graph, chip(fusion=fusion)).ops[1:-1]


def test_only_listed_activations_fuse():
    assert ops(convs(8, 8, activation="relu")) == ["Conv+Relu"]
    assert ops(convs(8, 8, activation="silu")) == ["Conv", "Swish"]
    assert ops(convs(8, 8, activation="silu"), activations=["Swish"]) == ["Conv+Swish"]


def test_a_tensor_with_two_readers_is_written_out():
    g = GraphBuilder()
    y = g.conv(g.input(8, 8, 8), 8)
    assert ops(g.build(g.add(g.activation(y, "relu"), y))) == ["Conv", "Relu", "Add"]


def test_a_residual_joins_the_convolution_that_runs_last():
    g = GraphBuilder()
    x = g.input(8, 8, 8)
    graph = g.build(g.add(g.conv(x, 8), g.conv(x, 8, activation="relu")))
    assert ops(graph) == ["Conv", "Conv+Relu", "Add"]
    plan = simulate(graph, chip(fusion={"residual_add": True}))
    assert (plan.ops[1:-1], plan.layers.side_values[2]) == (["Conv", "Conv+Relu+Add"], 512)


def test_a_fused_pool_spares_the_large_tensor():
    g = GraphBuilder()
    graph = g.build(g.max_pool(g.conv(g.input(4, 16, 16), 16), kernel=3, stride=2))
    assert simulate(graph, chip()).peak_memory_kib == 1 + 4
    assert simulate(graph, chip(fusion={"pool_window": 3})).peak_memory_kib == 1 + 1


def test_a_view_is_free_and_a_copy_is_not():
    g = GraphBuilder()
    x = g.input(8, 8, 8)
    graph = g.build(g.concat([x, x])).select({})
    assert simulate(graph, chip(fusion={"views": ["Concat"]})).latency_ms == 0
    assert simulate(graph, chip()).latency_ms == pytest.approx(1.024)


def test_fusion_reaches_through_a_reshape_that_moves_nothing(tmp_path):
    proto = model("p = MatMul(x, w)\nf = Flatten(p)\ny = Relu(f)", "float[1, 1, 8] x", w=(8, 4))
    assert ops(read(proto, tmp_path)) == ["MatMul+Relu"]

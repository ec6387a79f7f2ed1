import numpy as np
import pytest

from hardware.errors import InputError
from latency.graph.builder import GraphBuilder
from latency.graph.size import parse_size


def test_a_selection_sets_widths_kernels_padding_and_operators():
    g = GraphBuilder()
    activation = g.choice("act", ("relu", "relu6"))
    y = g.conv(
        g.input(3, 15, 20), g.choice("w", (8, 16)), kernel=g.choice("k", (1, 5)), stride=2, activation=activation
    )
    graph = g.build(y)
    wide, narrow = graph.select({"act": "relu6", "w": 16, "k": 5}), graph.select({"act": "relu", "w": 8, "k": 1})
    assert (wide.shape(y.name), wide.shape("conv.weight")) == ((1, 16, 8, 10), (16, 3, 5, 5))
    assert [wide.nodes[0].attrs["pads"], narrow.nodes[0].attrs["pads"]] == [(2, 2, 2, 2), (0, 0, 0, 0)]
    assert [(n.nodes[1].op, n.nodes[1].attrs) for n in (wide, narrow)] == [("Clip", {"min": 0, "max": 6}), ("Relu", {})]


def test_absent_layers_leave_concatenations_and_are_bypassed():
    g = GraphBuilder()
    x, depth = g.conv(g.input(3, 8, 8), 8, name="first"), g.choice("depth", (0, 1))
    with g.only_if(depth.at_least(1)):
        extra = g.conv(x, 8, name="extra")
    graph = g.build(g.concat([x, extra]), g.conv(g.bypass(extra, x), 4, name="last"))
    shallow, deep = graph.select({"depth": 0}), graph.select({"depth": 1})
    assert [(node.name, node.inputs[0]) for node in shallow.nodes] == [("first", "images"), ("last", "first")]
    assert shallow.outputs == ("first", "last")
    assert (deep.shape("concat"), deep.nodes[-1].inputs[0]) == ((1, 16, 8, 8), "extra")


def test_a_second_input_gets_a_name_of_its_own():
    g = GraphBuilder()
    graph = g.build(g.concat([g.input(3, 8, 8), g.input(1, 8, 8)])).select({})
    assert [graph.shape(name)[1] for name in graph.inputs] == [3, 1]


def test_options_may_come_from_an_array():
    g = GraphBuilder()
    y = g.conv(g.input(3, 8, 8), g.choice("width", np.arange(8, 25, 8)))
    assert g.build(y).select({"width": 24}).shape(y.name) == (1, 24, 8, 8)


def test_reading_a_tensor_that_may_be_absent_is_refused():
    g = GraphBuilder()
    x = g.input(3, 8, 8)
    with g.only_if(g.choice("depth", (0, 1)).at_least(1)):
        extra = g.conv(x, 8)
    with pytest.raises(InputError, match="bypass"):
        g.conv(extra, 8)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda g, x: g.conv(x, 0), "positive"),
        (lambda g, x: g.conv(x, 8, kernel=2), "odd"),
        (lambda g, x: g.conv(x, 8, groups=3), "3 groups"),
        (lambda g, x: g.conv(x, 8, activation="rellu"), "Did you mean 'relu'"),
        (lambda g, x: g.add(x, g.conv(x, g.choice("w", (4, 8)))), "may differ"),
        (lambda g, x: g.concat([x, g.upsample(x)]), "Resize"),
        (lambda g, x: g.split(x), "no fixed parts"),
        (lambda g, x: [g.choice("w", (1,)), g.choice("w", (2,))], "already"),
    ],
)
def test_mistakes_are_named(layer, message):
    g = GraphBuilder()
    with pytest.raises(InputError, match=message):
        layer(g, g.input(4, 8, 8))


def test_sizes_put_the_height_first():
    assert [parse_size(size) for size in (256, "256", "192x256", (192, 256))] == [(256, 256)] * 2 + [(192, 256)] * 2
    for bad in ("0", "-32", "big", "1x2x3", 2.5):
        with pytest.raises(InputError):
            parse_size(bad)

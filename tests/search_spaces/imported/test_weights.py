import json

import jax
import numpy as np
import pytest
from flax import nnx

from hardware.errors import InputError
from latency.graph.onnx_reader import from_onnx
from latency.graph.onnx_writer import to_onnx
from search_spaces.imported.architecture import ImportedArchitecture, load_imported
from search_spaces.imported.classes import with_classes
from search_spaces.imported.space import with_choices
from search_spaces.imported.weights import inherit, survey, untrained
from search_spaces.spaces import max_subnet, min_subnet
from search_spaces.supernet.gates import Parts
from search_spaces.supernet.levelling import levelled
from search_spaces.supernet.module import Supernet
from search_spaces.supernet.trainable import require_trainable
from search_spaces.supernet.transfer import extract, fold
from tests import onnx_models


def halves(slot):
    return (
        {"width": (slot.stock // 2, slot.stock), "depth": (0, 1)}[slot.kind]
        if slot.kind != "activation"
        else (tuple(dict.fromkeys(("relu", slot.stock))))
    )


def in_runtime(graph, images):
    """Each output for all images, NHWC."""
    proto = to_onnx(graph, 18, 9)
    outputs = zip(*(onnx_models.run(proto, image[None]) for image in images), strict=True)
    return [np.concatenate(output).transpose(0, 2, 3, 1) for output in outputs]


def compiled(network, images):
    """From gates to the outputs and the moments."""
    definition, state = nnx.split(network)
    x = images.transpose(0, 2, 3, 1)
    run = jax.jit(
        lambda state, gates: (nnx.merge(definition, state)(x, gates), nnx.merge(definition, state).statistics(x, gates))
    )
    return lambda gates=None: jax.device_get(run(state, gates))


def assert_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert theirs.std() > 0.01
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3 * theirs.std())


def test_the_largest_network_is_the_original_and_every_other_exports_as_it_trains(network, images):
    space, random = with_choices(network, halves), np.random.default_rng(0)
    supernet = inherit(space, network, survey(network, images))
    run = compiled(supernet, images)
    assert_close(run(Parts(space).opened(max_subnet(space)))[0], in_runtime(network, images))
    for selection in (min_subnet(space), {c.name: c.options[random.integers(2)] for c in space.choices}):
        part = extract(supernet, selection)
        exported = in_runtime(fold(part, compiled(part, images)()[1]), images)
        assert_close(run(Parts(space).opened(selection))[0], exported)


def test_a_narrow_option_keeps_the_channels_that_matter(tmp_path, images):
    random = np.random.default_rng(0)
    first, second = random.normal(size=(8, 3, 1, 1)), random.normal(size=(4, 8, 1, 1))
    # Channels 0 and 2 are not read, and 1 and 5 never pass the ReLU, though their weights are the largest.
    second[:, [0, 2]], first[[1, 5]], first[[3, 4, 6, 7]] = 0, -9, np.abs(first[[3, 4, 6, 7]])
    body = "a = Conv(x, first) b = Relu(a) y = Conv(b, second)"
    proto = onnx_models.model(body, "float[1, 3, 16, 16] x", first=np.float32(first), second=np.float32(second))
    network = onnx_models.read(proto, tmp_path)
    space = with_choices(network, halves)
    narrow = extract(inherit(space, network, survey(network, images)), min_subnet(space))
    assert narrow.graph.shape("a")[1] == 4
    assert_close(compiled(narrow, images)()[0], in_runtime(network, images))


def test_gradients_pass_through_attention(network, images):
    definition, state = nnx.split(Supernet(network))

    def loss(state):
        return (nnx.merge(definition, state)(images.transpose(0, 2, 3, 1))[1] ** 2).mean()

    gradient = np.abs(jax.jit(jax.grad(loss))(state)["layers"]["qkv"]["kernel"][...])
    assert gradient.sum((0, 1, 2)).min() > 0, "queries and keys reach the loss only through the softmax"


@pytest.mark.parametrize(
    "body",
    [
        "y = Conv<dilations=[2, 1], pads=[2, 0, 1, 1], strides=[1, 2], group=2>(x, w)",
        "a = MaxPool<kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1>(x) y = Tanh(a)",
        'a = AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(x) y = Resize<mode="linear">(a, , thrice)',
        "a = Slice(x, starts, ends, axes, steps) b = SpaceToDepth<blocksize=2>(a) y = Resize(b, , thrice)",
        "a = ReduceMax<axes=[1]>(x) b = HardSigmoid(a) c = Mul(x, b) d = Pad(c, pads) y = PRelu(d, slope)",
    ],
)
def test_other_operators_agree_with_onnx_runtime(body, tmp_path):
    constants = """float[4] thrice = {1, 1, 3, 3}, int64[2] starts = {1, 2}, int64[2] ends = {99, 6},
        int64[2] axes = {2, 1}, int64[2] steps = {2, 1}, int64[8] pads = {0, 0, 1, 0, 0, 0, 0, 2}"""
    proto = onnx_models.model(body, constants=constants, w=(6, 4, 3, 2), slope=(8, 1, 1))
    graph, x = onnx_models.read(proto, tmp_path), onnx_models.image((1, 8, 12, 12))
    require_trainable(graph)
    assert_close(compiled(Supernet(graph), x)()[0], [onnx_models.run(proto, x)[0].transpose(0, 2, 3, 1)])


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("[odd] y = Floor(x)", "no gradient"),
        ("[odd] y = Conv(x, x)", "computed from the image"),
        ("[odd] y = ConvTranspose(x, w)", "2x2 kernel"),
        ("[odd] y = Conv(x, broken)", "not finite"),
    ],
)
def test_a_model_that_cannot_be_trained_is_refused_by_its_node(body, reason, tmp_path):
    proto = onnx_models.model(body, w=(8, 8, 3, 3), broken=np.full((8, 8, 1, 1), np.nan, "float32"))
    with pytest.raises(InputError, match=f"'odd'.*{reason}"):
        require_trainable(onnx_models.read(proto, tmp_path))


def test_known_classes_keep_their_scores_and_new_ones_start_rare(network, images):
    (_, old), (_, new) = in_runtime(network, images), in_runtime(with_classes(network, [1, None, 0]), images)
    np.testing.assert_allclose(new[..., [2, 0]], old, rtol=1e-5, atol=1e-5)
    assert new[..., 1].mean() == pytest.approx(-np.log(8 * 8), abs=1)


def test_an_imported_architecture_needs_its_network_and_a_known_version(network, tmp_path):
    stored = ImportedArchitecture(source="mine.onnx", input_size=(16, 16), classes=2, choices={}).model_dump()
    (path := tmp_path / "architecture.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match="beside it"):
        load_imported(path, None, 5)
    onnx_models.save(to_onnx(network, 18, 9), tmp_path, "model.npu.onnx")
    architecture, graph = load_imported(tmp_path, None, 5)
    assert (architecture.classes, graph.shape("score")) == (5, (1, 5, 8, 8))
    assert all(graph.tensors[node.inputs[1]].value is None for node in graph.nodes if node.op == "Conv")
    assert load_imported("yolov8n", None, 5) is None
    path.write_text(json.dumps(stored | {"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        load_imported(path, None, 5)


def test_trained_filters_get_a_norm_at_which_they_turn_more_slowly_than_new_ones(tmp_path, images):
    random = np.random.default_rng(0)
    constants = {name: np.float32(random.normal(size=(3, 3, 1, 1))) for name in "uvw"} | {"bias": np.ones(3, "float32")}
    body = "a = Conv(x, u, bias) b = Relu(a) c = Conv(b, v) d = Relu(c) y = Conv(d, w)"
    network = from_onnx(onnx_models.model(body, "float[1, 3, 16, 16] x", **constants))
    layers = inherit(untrained(network), network, survey(network, images), rate_share=0.2).layers
    trained, new, _ = (np.asarray(layers[node.name].kernel[...]) for node in network.nodes if node.op == "Conv")
    np.testing.assert_allclose(np.linalg.norm(trained, axis=2), 5 * np.linalg.norm(new, axis=2), rtol=1e-5)


@pytest.mark.parametrize(("activation", "error"), [("b = Relu(a)", 0.001), ("s = Sigmoid(a) b = Mul(a, s)", 0.3)])
def test_levelling_lets_faint_and_loud_channels_share_a_scale(activation, error, tmp_path, images):
    random, sizes = np.random.default_rng(0), np.array([0.1, 0.1, 3, 3, 60, 60])
    first = random.normal(size=(6, 3, 1, 1))
    first *= (sizes / np.linalg.norm(first, axis=1).ravel())[:, None, None, None]
    bias = -0.5 * first.sum((1, 2, 3)) - 0.4 * sizes * (activation == "b = Relu(a)")
    constants = {"first": first, "bias": bias, "last": random.normal(size=(4, 6, 1, 1))}
    constants["each"] = random.normal(size=(6, 1, 3, 3)) / sizes[:, None, None, None]
    body = f"a = Conv(x, first, bias) {activation} c = Conv<group=6>(b, each) y = Conv(c, last)"
    proto = onnx_models.model(body, "float[1, 3, 16, 16] x", **{k: np.float32(x) for k, x in constants.items()})
    network = onnx_models.read(proto, tmp_path)
    before = survey(network, images)
    level = inherit(untrained(network), *levelled(network, before))
    level = fold(level, compiled(level, images)()[1])
    spreads = [np.sqrt(moments["b"].variance) for moments in (before, survey(level, images))]
    assert spreads[0].max() > 500 * spreads[0].min()
    assert spreads[1].max() < 6 * spreads[1].min()
    (found,), (expected,) = in_runtime(level, images), in_runtime(network, images)
    assert (found - expected).std() < error * expected.std()

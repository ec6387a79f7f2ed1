import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from flax import nnx

from hardware.device_files import load_device
from hardware.errors import InputError
from latency.graph.builder import GraphBuilder
from latency.graph.onnx_runner import runnable, runner
from latency.graph.onnx_writer import to_onnx
from search_spaces.blocks import BLOCKS
from search_spaces.layout import Layout
from search_spaces.spaces import SPACES, max_subnet, min_subnet, supernet_graph
from search_spaces.supernet import operations
from search_spaces.supernet.gates import Parts
from search_spaces.supernet.kernels import Normalized
from search_spaces.supernet.module import Supernet
from search_spaces.supernet.transfer import extract, fold, refit, reorder
from search_spaces.yolo import yolo

LAYOUTS = [
    Layout(),
    Layout(block="grouped_c2f", neck="fpn", strides=(8, 16), pool_kernel=3),
    Layout(block="c3", neck="fpn_transposed", strides=(8,), box_bins=1),
    Layout(block="repvgg", strides=(8, 16)),
    Layout(block="vgg", neck="fpn", pooling="residual", head="coupled", strides=(8, 16)),
    Layout(block="fused_inverted", neck="fpn", strides=(16, 32)),
    Layout(block="inverted", neck="fpn", strides=(16,)),
]
SPACE = SPACES["micro"].model_copy(
    update={"kernels": (1, 3, 5), "activations": ("relu", "relu6", "leaky_relu", "hardswish", "silu")}
)


def perturbed(graph, random):
    """A supernet whose scales and biases are not their initial ones and zeros, which would hide mistakes."""
    definition, state = nnx.split(Supernet(graph))
    noisy = jax.tree.map(
        lambda x: x if x.ndim > 1 else np.float32(np.asarray(x) + random.normal(0, 0.3, x.shape)), state
    )
    return nnx.merge(definition, noisy)


def compiled(network):
    """Outputs under the batch's own moments, and those moments."""
    definition, state = nnx.split(network)

    @jax.jit
    def run(state, images, gates):
        module = nnx.merge(definition, state)
        return module(images, gates), module.statistics(images, gates)

    return lambda images, gates=None: jax.device_get(run(state, images, gates))


def test_every_block_is_covered():
    assert {layout.block for layout in LAYOUTS} >= {n for n, f in BLOCKS.items() if f.__module__.startswith("search_")}


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_supernet_extracted_network_and_onnx_runtime_agree(layout):
    random = np.random.default_rng(0)
    graph = supernet_graph(SPACE, load_device("stm32n6"), layout, (64, 96), 3)
    # With fewer images, or off-centre ones, batch norm amplifies float32 rounding to the tolerance itself.
    supernet, images = perturbed(graph, random), random.standard_normal((8, 64, 96, 3), np.float32)
    run_supernet, parts = compiled(supernet), Parts(graph)
    for _ in range(3 if layout == Layout() else 1):
        selection = {choice.name: choice.options[random.integers(len(choice.options))] for choice in graph.choices}
        orders = {
            name: random.permutation(len(places)) if name in parts.widths else np.arange(len(places))
            for name, places in parts.gates.items()
        }
        masked, _ = run_supernet(images, parts.opened(selection, orders))
        network = extract(reorder(supernet, {name: orders[name] for name in parts.widths}), selection)
        extracted, statistics = compiled(network)(images)
        session = onnxruntime.InferenceSession(to_onnx(fold(network, statistics), 13, 7).SerializeToString())
        exported = session.run(None, {"images": images[:1].transpose(0, 3, 1, 2)})
        for from_supernet, from_network, from_file in zip(masked, extracted, exported, strict=True):
            assert from_network.std() > 0.05
            np.testing.assert_allclose(from_supernet, from_network, rtol=1e-4, atol=1e-4)
            np.testing.assert_allclose(from_file.transpose(0, 2, 3, 1), from_network[:1], rtol=1e-4, atol=1e-4)


def test_a_supernet_that_skips_an_upsampling_gives_the_smaller_networks_output_enlarged():
    random, g = np.random.default_rng(0), GraphBuilder()
    x = g.conv(g.input(3, 4, 6), 8)
    with g.only_if(g.choice("enlarged", (0, 1)).at_least(1)):
        larger = g.conv(g.upsample(x), 8, kernel=3)
    graph = g.build(g.conv(g.bypass(larger, x), 5, normalized=False))
    supernet, images = perturbed(graph, random), random.standard_normal((4, 4, 6, 3), np.float32)
    run_supernet = compiled(supernet)
    for option, repeats in ((0, 2), (1, 1)):
        (masked,), _ = run_supernet(images, Parts(graph).opened({"enlarged": option}))
        (extracted,), _ = compiled(extract(supernet, {"enlarged": option}))(images)
        np.testing.assert_allclose(masked, extracted.repeat(repeats, 1).repeat(repeats, 2), atol=1e-4)


def test_the_hand_written_gradient_of_batch_norm_matches_autodiff():
    random = np.random.default_rng(0)
    functions = (operations.elementwise("Swish", {}), operations.elementwise("HardSwish", {}))
    x, target = random.normal(1, 2, (2, 3, 4, 4, 5)).astype(np.float32)
    arguments = (x, *random.normal(size=(2, 5)).astype(np.float32), np.float32([0.3, 0.7]))

    def plain(x, scale, shift, weights):
        z = (x - x.mean((0, 1, 2))) / jnp.sqrt(x.var((0, 1, 2)) + operations.EPSILON) * scale + shift
        return weights[0] * jax.nn.silu(z) + weights[1] * jax.nn.hard_swish(z)

    def gradients(function):
        return jax.jit(jax.grad(lambda *values: (function(*values) * target).sum(), (0, 1, 2, 3)))(*arguments)

    fused = gradients(
        lambda *values: operations.normalize_and_activate(functions, [Normalized(*values[:3])], values[3])
    )
    for found, expected in zip(fused, gradients(plain), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_groups_whose_width_varies_must_be_separate_segments():
    g = GraphBuilder()
    x = g.conv(g.input(3, 8, 8), g.choice("width", (8, 16)))
    with pytest.raises(InputError, match=r"\[width\] \* 4"):
        Supernet(g.build(g.conv(x, 16, groups=4)))


@pytest.mark.parametrize("layout", [LAYOUTS[index] for index in (0, 1, 3, 5)], ids=str)
def test_a_widened_supernet_computes_the_same_with_its_new_channels_on(layout):
    random = np.random.default_rng(0)
    narrow = perturbed(supernet_graph(SPACE, load_device("stm32n6"), layout, (32, 32), 3), random)
    options = {
        c.name: (*c.options, c.options[-1] + 12) if "width" in c.name else c.options for c in narrow.graph.choices
    }
    wide = refit(narrow, yolo(lambda slot: options[slot.name], SPACE.scale, layout, (32, 32), 3))

    assert wide.layers["backbone.stem.conv"].bias.shape == (16 + 12,)
    assert_same(outputs(wide), outputs(narrow))


@pytest.mark.parametrize("layout", [LAYOUTS[index] for index in (0, 1, 3, 5)], ids=str)
def test_a_narrowed_supernet_computes_what_that_part_of_it_did(layout):
    whole = perturbed(supernet_graph(SPACE, load_device("stm32n6"), layout, (32, 32), 3), np.random.default_rng(0))
    options = {choice.name: choice.options[:-1] or choice.options for choice in whole.graph.choices}
    part = refit(whole, yolo(lambda slot: options[slot.name], SPACE.scale, layout, (32, 32), 3))
    assert_same(outputs(part), outputs(whole, {name: offered[-1] for name, offered in options.items()}))


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_sorting_channels_changes_the_parts_but_not_the_whole(layout):
    random = np.random.default_rng(0)
    supernet = perturbed(graph := supernet_graph(SPACE, load_device("stm32n6"), layout, (32, 32), 3), random)
    parts = Parts(graph)
    moved = reorder(supernet, {name: random.permutation(len(parts.gates[name])) for name in sorted(parts.widths)})
    assert_same(outputs(moved), outputs(supernet))
    assert not np.allclose(outputs(moved, min_subnet(graph))[0], outputs(supernet, min_subnet(graph))[0])


def outputs(supernet, selection=None):
    """Folded without statistics, which leaves each kernel and bias as it is."""
    network = fold(extract(supernet, selection or max_subnet(supernet.graph)), {})
    return runner(runnable(network))(np.random.default_rng(1).random((1, 3, 32, 32), np.float32))


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)

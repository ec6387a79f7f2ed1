import cv2
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import optax
import pytest

import hwnas
from hwnas.datasets import synthetic_dataset
from hwnas.datasets.augmentation import Augmentation
from hwnas.datasets.loader import Loader
from hwnas.models.detector import Detector
from hwnas.tasks.detect.head import Head
from hwnas.tasks.detect.loss import detection_loss, distillation_loss
from hwnas.training import trainer
from hwnas.training.gating import Gating
from hwnas.training.muon import orthogonalize, pack, unpack
from hwnas.training.recipe import new_network
from latency.graph.builder import GraphBuilder

ROW = Head(("box",), ("class",), np.array([[4, 4], [12, 4], [20, 4]], np.float32), np.full(3, 8, np.float32), 1, 1)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return synthetic_dataset(tmp_path_factory.mktemp("data")).splits["train"]


def test_orthogonalising_agrees_with_optax_for_each_block_of_outputs():
    random = np.random.default_rng(0)
    kernels = [
        random.normal(size=shape).astype(np.float32) for shape in ((3, 3, 8, 20), (1, 1, 12, 40), (1, 1, 96, 128))
    ]
    narrow, flat, wide = jax.jit(orthogonalize)(kernels)
    blocks = [kernels[0].reshape(72, 20), kernels[1][0, 0], *np.split(kernels[2][0, 0], 2, 1)]
    muon = optax.contrib.muon(1.0, consistent_rms=0.2)
    expected, _ = jax.jit(muon.update)(blocks, muon.init(blocks), blocks)
    for ours, theirs in zip([narrow, flat, *np.split(wide, 2, 3)], expected, strict=True):
        np.testing.assert_allclose(ours.reshape(theirs.shape), -theirs, atol=2e-3)


def test_packing_keeps_every_weight_and_sets_hidden_kernels_apart():
    ramp = np.arange(16, dtype=np.float32)
    weights = {
        "hidden": {"kernel": ramp[:6].reshape(1, 1, 2, 3), "scale": ramp[6:9]},
        "depthwise": {"kernel": ramp[9:11].reshape(1, 1, 1, 2), "scale": ramp[11:13]},
        "last": {"kernel": ramp[13:].reshape(1, 1, 3, 1)},
    }
    packed = pack(weights, np)
    assert packed["hidden"].tolist() == ramp[:6].tolist()
    jax.tree.map(np.testing.assert_array_equal, unpack(packed, weights), weights)


def test_in_bfloat16_a_step_has_about_the_same_float32_gradients(samples, monkeypatch):
    g = GraphBuilder()
    x = g.conv(g.conv(g.input(3, 32, 32), 8, kernel=3, stride=2, activation="silu", name="a"), 8, stride=2, name="b")
    graph = g.build(*(g.conv(x, count, normalized=False, name=f"out{count}") for count in (4, 3)))
    batch = Loader(samples, (32, 32), 8, 0).batch(0, Augmentation())

    def step():
        own = trainer.Trainer(new_network(graph, 0), 8)
        loss, gradients = jax.jit(jax.value_and_grad(own.loss))(own.start().weights, None, None, batch, 0.0)
        return float(loss), np.concatenate(list(pack(jax.device_get(gradients), np).values()))

    monkeypatch.setattr(trainer, "compute_type", lambda: jnp.float32)
    loss, gradient = step()
    monkeypatch.setattr(trainer, "compute_type", lambda: jnp.bfloat16)
    rough_loss, rough = step()
    assert (rough.dtype, rough_loss) == (np.float32, pytest.approx(loss, rel=0.02))
    assert 1e-4 < np.linalg.norm(rough - gradient) / np.linalg.norm(gradient) < 0.2


def test_a_step_leaves_the_weights_alone_that_its_network_did_not_use(samples):
    g = GraphBuilder()
    x = g.conv(g.input(3, 32, 32), g.choice("width", (8, 16)), kernel=3, stride=8, activation="relu", name="a")
    graph = g.build(*(g.conv(x, count, normalized=False, name=f"out{count}") for count in (4, 3)))
    own, batch = trainer.Trainer(new_network(graph, 0), 8), Loader(samples, (32, 32), 8, 0).batch(0, Augmentation())
    state, kernels = own.place(own.start()), []
    for count in (16, 8):
        gates = np.float32(np.arange(16) < count)
        state = state._replace(gating=own.place(Gating(gates, gates, 0 * gates)))
        state, _ = own.step(state, batch, trainer.StepInputs(0.03, 0.0, 0.0))
        kernels.append(np.array(state.weights["a"]["kernel"]))
    assert (kernels[0] != kernels[1]).any((0, 1, 2)).tolist() == [True] * 8 + [False] * 8


def test_only_the_convolutions_that_write_outputs_take_shorter_steps(samples):
    g = GraphBuilder()
    x = g.conv(g.input(3, 32, 32), 8, kernel=3, stride=8, activation="relu", name="a")
    graph = g.build(*(g.conv(x, count, normalized=False, name=f"out{count}") for count in (4, 3)))
    own, batch = trainer.Trainer(new_network(graph, 0), 8), Loader(samples, (32, 32), 8, 0).batch(0, Augmentation())

    def moved(share):
        state, _ = own.step(own.place(own.start()), batch, trainer.StepInputs(0.03, 0.0, 0.0, output_share=share))
        return jax.tree.map(lambda a, b: np.linalg.norm(a - b), jax.device_get(state.weights), own.start().weights)

    shares = jax.tree.map(np.divide, moved(0.25), moved(1.0))
    assert shares["a"] == pytest.approx({"kernel": 1, "scale": 1, "bias": 1}, rel=1e-3)
    assert shares["out3"] == pytest.approx({"kernel": 0.25, "bias": 0.25}, rel=1e-3)


def test_a_one_to_one_head_raises_only_the_score_of_each_objects_best_anchor():
    def raised(head, progress):
        def loss(logits):
            distances = jnp.array([[0.5, 0.5, 2.4, 0.5], [1.5, 0.5, 1.5, 0.5], [2.3, 0.5, 0.5, 0.5]])[None, None]
            return detection_loss(
                head,
                {"box": distances, "class": logits},
                jnp.array([[[0.0, 0, 24, 8]]]),
                jnp.zeros((1, 1), int),
                progress,
            )

        return (jax.jit(jax.grad(loss))(jnp.full((1, 1, 3, 1), -2.0)).ravel() < 0).tolist()

    one_to_one = ROW._replace(one_to_one=True)
    assert raised(ROW, 1.0) == raised(one_to_one, 0.0) == [True, True, True]
    assert raised(one_to_one, 0.5) == [False, True, False]


def test_distillation_costs_nothing_but_where_the_teacher_is_missed():
    boxes, logits = np.ones((1, 1, 3, 4), np.float32), np.array([20, -20, -20], np.float32).reshape(1, 1, 3, 1)
    halved = [boxes * np.where(np.arange(3) == anchor, 0.5, 1)[:, None] for anchor in (0, 1)]
    teacher = {"box": boxes, "class": logits}
    losses = [float(distillation_loss(ROW, teacher | {"box": own}, teacher)) for own in (boxes, *halved)]
    assert losses == pytest.approx([0, 7.5 * (1 - 1 / 4), 0], abs=1e-4)


def test_each_host_makes_its_rows_of_the_same_batch_and_grey_has_one_channel(samples):
    whole = Loader(samples, (32, 64), 6, 0).batch(3, Augmentation())
    share = Loader(samples, (32, 64), 6, 0, grey=True, rows=range(3, 6)).batch(3, Augmentation())
    np.testing.assert_array_equal(share.boxes, whole.boxes[3:])
    np.testing.assert_allclose(share.images[..., 0], whole.images[3:] @ [0.299, 0.587, 0.114], atol=0.51)


@pytest.mark.slow
def test_a_grey_one_to_one_detector_takes_rgb_and_needs_no_nms(finished, tmp_path):
    result = hwnas.train(
        finished.folder, device="stm32n6", channels=1, nms_free=True, epochs=12, batch_size=8, out=tmp_path
    )
    assert result.verified
    assert (result.macs < finished.macs, result.host_ms < finished.host_ms) == (True, True)
    inputs = [onnx.load(path).graph.input[0] for path in (result.npu_model, result.model, result.quantized_model)]
    assert [value.type.tensor_type.shape.dim[1].dim_value for value in inputs] == [1, 3, 3]
    detector = Detector(result.model)
    assert not detector.nms
    assert min(result.map50, result.int8_map50) > 0.25
    colour = np.random.default_rng(0).random((64, 64, 3), np.float32)
    grey = cv2.cvtColor(cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    np.testing.assert_allclose(*(detector(x.transpose(2, 0, 1)[None]) for x in (colour, grey)), atol=1e-2)


def test_a_step_takes_no_scale_before_a_depthwise_layer_further_from_the_level(samples):
    g = GraphBuilder()
    x = g.conv(g.input(3, 32, 32), 16, kernel=3, stride=8, activation="silu", name="read")
    x = g.conv(g.conv(x, 16, kernel=3, groups=16, activation="silu", name="each"), 16, name="free")
    network = new_network(g.build(*(g.conv(x, count, normalized=False, name=f"out{count}") for count in (4, 3))), 0)
    start = np.tile(np.float32([0.1, 1, 1, 4]), 4)
    for name in ("read", "free"):
        network.layers[name].assign(scale=start)
    steps, batch = trainer.Trainer(network, 4), Loader(samples, (32, 32), 4, 0).batch(0, Augmentation())
    state, _ = steps.step(steps.place(steps.start()), batch, trainer.StepInputs(*np.float32([2, 0, 0, 0])))
    held, free = (np.asarray(state.weights[name]["scale"]) for name in ("read", "free"))
    low, high = np.minimum(start, 0.5), np.maximum(start, 1.5)
    assert ((held == low) | (held == high) | (np.abs(held - start) > 1)).all()
    assert ((low <= held) & (held <= high)).all()
    assert ((free < low) | (free > high)).any()

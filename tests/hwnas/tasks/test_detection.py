import functools
from dataclasses import replace

import jax
import numpy as np
import onnxruntime
import pytest
from scipy.special import expit, softmax

from hwnas.tasks import task_of
from hwnas.tasks.detect.assignment import CANDIDATES, assign, complete_iou, iou
from hwnas.tasks.detect.head import describe_head, with_decoding
from hwnas.tasks.detect.loss import detection_loss
from latency.graph.builder import GraphBuilder
from latency.graph.metadata import head_outputs, with_roles
from latency.graph.onnx_reader import from_onnx
from latency.graph.onnx_writer import to_onnx


def head_graph(bins, classes=2):
    """A 32x48 input, and raw maps at strides 8 and 16."""
    g = GraphBuilder()
    x = g.input(3, 32, 48)
    return g.build(*(g.conv(x, channels, stride=stride) for stride in (8, 16) for channels in (4 * bins, classes)))


def maps(bins, box_value=0.0, logit=0.0):
    pairs = [
        (np.broadcast_to(box_value, (1, h, w, 4 * bins)), np.full((1, h, w, 2), logit)) for h, w in ((4, 6), (2, 3))
    ]
    return dict(zip(head_graph(bins).outputs, (np.array(x, np.float32) for pair in pairs for x in pair), strict=True))


HEAD = describe_head(head_graph(1))
assign_on_head = jax.jit(functools.partial(assign, HEAD))


def test_anchors_are_pixel_centres_row_by_row():
    assert HEAD.centres[[0, 1, 6, 24, 29]].tolist() == [[4, 4], [12, 4], [4, 12], [8, 8], [40, 24]]
    assert HEAD.strides.tolist() == [8] * 24 + [16] * 6


def test_outputs_are_known_by_their_role_and_stride_in_any_order():
    graph = head_graph(1)
    shuffled = replace(with_roles(graph, head_outputs(graph)), outputs=graph.outputs[::-1])
    head = describe_head(from_onnx(to_onnx(shuffled, 17, 8, seed=0)))
    assert (head.box_outputs, head.class_outputs) == (HEAD.box_outputs, HEAD.class_outputs)
    assert head.strides.tolist() == HEAD.strides.tolist()
    assert task_of(with_roles(graph, ())) is None


def test_overlaps_by_hand():
    a, b = np.float32([0, 0, 2, 2]), np.float32([1, 1, 3, 3])
    assert iou(a, b) == pytest.approx(1 / 7)
    # Alike in shape; the centres are 2 apart squared, in a hull whose diagonal is 18 squared.
    assert complete_iou(a, b) == pytest.approx(1 / 7 - 2 / 18, abs=1e-6)
    assert complete_iou(a, a) == pytest.approx(1)


def test_an_object_gets_its_best_aligned_anchors_and_padding_gets_none():
    boxes, labels = np.float32([[0, 0, 48, 32], [0, 0, 48, 32]]), np.int32([1, -1])
    widths = np.linspace(10, 39, 30, dtype=np.float32)
    predicted = np.stack([0 * widths, 0 * widths, widths, 0 * widths + 32], 1)
    targets = assign_on_head(np.full((30, 2), 0.5, np.float32), predicted, boxes, labels)
    assert np.flatnonzero(targets.quality).tolist() == list(range(30 - CANDIDATES, 30))
    np.testing.assert_allclose(targets.quality[-2:], [39 / 48 * (38 / 39) ** 3, 39 / 48], rtol=1e-5)
    assert set(targets.labels.tolist()) == {1}


def test_a_box_between_anchors_still_gets_one_and_a_contested_anchor_goes_to_the_better_overlap():
    predicted = np.hstack([HEAD.centres - 6, HEAD.centres + 6])
    scores = np.full((30, 2), 0.5, np.float32)
    tiny = assign_on_head(scores, predicted, np.float32([[29, 13, 31, 15], [0, 0, 0, 0]]), np.int32([0, -1]))
    assert HEAD.centres[np.flatnonzero(tiny.quality)].tolist() == [[28, 12]]
    contested = assign_on_head(scores, predicted, np.float32([[0, 0, 24, 24], [6, 6, 18, 18]]), np.int32([0, 1]))
    assert (contested.labels[7], contested.labels[0]) == (1, 0)


@pytest.mark.parametrize("bins", [1, 16])
def test_a_batch_without_objects_has_only_the_background_loss(bins):
    loss = jax.jit(jax.value_and_grad(functools.partial(detection_loss, describe_head(head_graph(bins)))))
    value, gradients = loss(maps(bins), np.zeros((1, 4, 4), np.float32), np.full((1, 4), -1))
    assert value == pytest.approx(1.2 * 30 * 2 * np.log(2), rel=1e-5)
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())


def test_the_loss_of_an_exact_prediction_is_only_its_score():
    # The box holds one anchor, at (4, 4), and reaches half a stride to each side.
    outputs = maps(1, box_value=0.5, logit=-30.0)
    outputs[HEAD.class_outputs[0]][0, 0, 0, 1] = 0.0
    value = jax.jit(functools.partial(detection_loss, HEAD))(
        outputs, np.float32([[[0.01, 0.01, 7.99, 7.99]]]), np.int32([[1]])
    )
    assert value == pytest.approx(1.2 * np.log(2) + 7.5 * (1 - (7.98 / 8) ** 2), rel=0.01)


@pytest.mark.parametrize(("bins", "opset"), [(16, 11), (16, 17), (1, 13)])
def test_exported_decoding_matches_numpy(bins, opset):
    graph, image = head_graph(bins), np.random.default_rng(0).normal(0, 3, (1, 3, 32, 48)).astype(np.float32)

    def run(graph):
        model = to_onnx(graph, opset, 7, seed=0).SerializeToString()
        return onnxruntime.InferenceSession(model).run(None, {"images": image})

    raw, (decoded,) = run(graph), run(with_decoding(graph))
    values, logits = (np.hstack([x.reshape(x.shape[1], -1) for x in raw[start::2]]) for start in (0, 1))
    sides = np.maximum(values, 0) if bins == 1 else np.arange(bins) @ softmax(values.reshape(4, bins, -1), 1)
    first, second = HEAD.centres.T - sides[:2] * HEAD.strides, HEAD.centres.T + sides[2:] * HEAD.strides
    np.testing.assert_allclose(decoded[0], np.vstack([(first + second) / 2, second - first, expit(logits)]), atol=1e-3)

"""The losses of a detection head: against labelled boxes, and against a teacher's outputs."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from hwnas.tasks.detect.assignment import Targets, assign, complete_iou, iou
from hwnas.tasks.detect.head import Head

BOX_GAIN, CLASS_GAIN, DFL_GAIN = 7.5, 1.2, 1.5
_ONE_TO_FEW_SHARE = 0.5


class AnchorPredictions(NamedTuple):
    """Each (batch, anchors, ...): class logits, corners in pixels, and each side's log-probabilities, (4, bins)."""

    logits: jax.Array
    boxes: jax.Array
    log_bins: jax.Array | None


def read_outputs(head: Head, outputs: Mapping[str, jax.Array]) -> AnchorPredictions:
    """What the raw head, NHWC, predicts."""
    distances, log_bins = by_anchor(outputs, head.box_outputs), None
    if head.box_bins > 1:
        bins = distances.reshape(*distances.shape[:2], 4, head.box_bins)
        bins -= jax.lax.stop_gradient(bins.max(-1, keepdims=True))
        total = (odds := jnp.exp(bins)).sum(-1)
        distances, log_bins = (odds * jnp.arange(head.box_bins)).sum(-1) / total, bins - jnp.log(total)[..., None]
    reach = distances * head.strides[:, None]
    boxes = jnp.concatenate([head.centres - reach[..., :2], head.centres + reach[..., 2:]], -1)
    return AnchorPredictions(by_anchor(outputs, head.class_outputs), boxes, log_bins)


def detection_loss(
    head: Head,
    outputs: Mapping[str, jax.Array],
    boxes: jax.typing.ArrayLike,
    labels: jax.typing.ArrayLike,
    progress: jax.typing.ArrayLike = 1.0,
) -> jax.Array:
    return loss_and_targets(head, outputs, boxes, labels, progress)[0]


def loss_and_targets(
    head: Head,
    outputs: Mapping[str, jax.Array],
    boxes: jax.typing.ArrayLike,
    labels: jax.typing.ArrayLike,
    progress: jax.typing.ArrayLike = 1.0,
) -> tuple[jax.Array, Targets]:
    """(7.5 * (1 - CIoU) + 1.5 * DFL + 1.2 * cross-entropy) over a batch, divided by the sum of its target scores.

    The targets, each (batch, anchors, ...), serve the losses of further branches.

    Args:
        outputs: the raw head, NHWC.
        boxes: corners in pixels, (batch, objects, 4).
        labels: (batch, objects), with -1 for padding.
        progress: through training, from 0 to 1. In a one-to-one head, the anchors after an object's best learn a score
            that fades to zero by half way. They teach the features early on (Li et al. 2023, "One-to-Few").
    """
    logits, predicted, log_bins = read_outputs(head, outputs)
    current = jax.lax.stop_gradient((jax.nn.sigmoid(logits), predicted))
    targets = jax.vmap(functools.partial(assign, head))(*current, jnp.asarray(boxes), jnp.asarray(labels))

    per_anchor = BOX_GAIN * (1 - complete_iou(predicted, targets.boxes))
    if log_bins is not None:
        per_anchor += DFL_GAIN * _distribution_focal_loss(head, log_bins, targets.boxes)
    runner_up_share = jnp.maximum(0, 1 - progress / _ONE_TO_FEW_SHARE)
    scores = targets.quality * jnp.where(targets.is_best, 1, runner_up_share) if head.one_to_one else targets.quality
    cross_entropy = _cross_entropy(logits, jax.nn.one_hot(targets.labels, head.classes) * scores[..., None])
    localisation = (per_anchor * targets.quality).sum() / jnp.maximum(targets.quality.sum(), 1)
    return localisation + CLASS_GAIN * cross_entropy.sum() / jnp.maximum(scores.sum(), 1), targets


def by_anchor(outputs: Mapping[str, jax.Array], names: Sequence[str]) -> jax.Array:
    """The named maps as one array, (batch, anchors, channels)."""
    maps = [outputs[name] for name in names]
    return jnp.concatenate([x.reshape(len(x), -1, x.shape[-1]) for x in maps], 1, jnp.float32)


def _cross_entropy(logits: jax.Array, scores: jax.Array) -> jax.Array:
    """Binary, with one logarithm where Optax takes two."""
    return jax.nn.softplus(logits) - logits * scores


def _distribution_focal_loss(head: Head, log_probabilities: jax.Array, boxes: jax.Array) -> jax.Array:
    """Cross-entropy against the two bins on either side of each true distance, (batch, anchors)."""
    reach = jnp.concatenate([head.centres - boxes[..., :2], boxes[..., 2:] - head.centres], -1)
    distances = jnp.clip(reach / head.strides[:, None], 0, head.box_bins - 1)
    shares = jnp.maximum(1 - jnp.abs(distances[..., None] - jnp.arange(head.box_bins)), 0)
    return -(shares * log_probabilities).sum(-1).mean(-1)


def distillation_loss(
    head: Head, outputs: Mapping[str, jax.Array], teacher_outputs: Mapping[str, jax.Array]
) -> jax.Array:
    """The same three losses against a teacher's outputs, with each box weighted by the teacher's confidence."""
    own, taught = read_outputs(head, outputs), read_outputs(head, teacher_outputs)
    scores = jax.nn.sigmoid(taught.logits)
    confidence = scores.max(-1)
    classification = CLASS_GAIN * (_cross_entropy(own.logits, scores) - _cross_entropy(taught.logits, scores)).sum()
    per_anchor = BOX_GAIN * (1 - iou(own.boxes, taught.boxes))
    if own.log_bins is not None and taught.log_bins is not None:
        per_anchor += DFL_GAIN * optax.losses.kl_divergence_with_log_targets(own.log_bins, taught.log_bins).mean(-1)
    return (classification + (per_anchor * confidence).sum()) / jnp.maximum(confidence.sum(), 1)

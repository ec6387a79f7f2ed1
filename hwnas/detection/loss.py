"""The detection loss: classes by cross-entropy, boxes by complete IoU and, with bins, distribution focal loss."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import optax

from hwnas.detection.assignment import assign
from hwnas.detection.boxes import complete_iou
from hwnas.detection.head import Head

_BOX_GAIN, _CLASS_GAIN, _DFL_GAIN = 7.5, 0.5, 1.5


def detection_loss(head: Head, outputs: Sequence[jax.Array], boxes: jax.Array, labels: jax.Array) -> jax.Array:
    """The loss of a batch, for each unit of target score.

    Args:
        outputs: the raw head, NHWC.
        boxes: corners in pixels, (batch, objects, 4).
        labels: (batch, objects), with -1 for padding.
    """
    box_values, logits = _by_anchor(outputs[::2]), _by_anchor(outputs[1::2])
    if head.box_bins > 1:
        log_probabilities = jax.nn.log_softmax(box_values.reshape(*box_values.shape[:2], 4, head.box_bins))
        distances = (jnp.exp(log_probabilities) * jnp.arange(head.box_bins)).sum(-1)
    else:
        distances = box_values
    reach = distances * head.strides[:, None]
    predicted = jnp.concatenate([head.centres - reach[..., :2], head.centres + reach[..., 2:]], -1)

    current = jax.lax.stop_gradient((jax.nn.sigmoid(logits), predicted))
    targets = jax.vmap(functools.partial(assign, head))(*current, boxes, labels)
    target_scores = jax.nn.one_hot(targets.labels, head.classes) * targets.quality[..., None]

    per_anchor = _BOX_GAIN * (1 - complete_iou(predicted, targets.boxes))
    if head.box_bins > 1:
        per_anchor += _DFL_GAIN * _distribution_focal_loss(head, log_probabilities, targets.boxes)
    classification = _CLASS_GAIN * optax.sigmoid_binary_cross_entropy(logits, target_scores).sum()
    return (classification + (per_anchor * targets.quality).sum()) / jnp.maximum(targets.quality.sum(), 1)


def _by_anchor(maps: Sequence[jax.Array]) -> jax.Array:
    """(batch, anchors, channels)."""
    return jnp.concatenate([x.reshape(len(x), -1, x.shape[-1]) for x in maps], 1)


def _distribution_focal_loss(head: Head, log_probabilities: jax.Array, boxes: jax.Array) -> jax.Array:
    """Cross-entropy against the two bins on either side of each true distance, (batch, anchors)."""
    reach = jnp.concatenate([head.centres - boxes[..., :2], boxes[..., 2:] - head.centres], -1)
    distances = jnp.clip(reach / head.strides[:, None], 0, head.box_bins - 1)
    shares = jnp.maximum(1 - jnp.abs(distances[..., None] - jnp.arange(head.box_bins)), 0)
    return -(shares * log_probabilities).sum(-1).mean(-1)

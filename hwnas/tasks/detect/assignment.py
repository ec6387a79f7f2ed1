"""Box overlap, and task-aligned assignment of one image's objects to anchors (Feng et al. 2021, "TOOD").

Boxes are (..., 4) corners: left, top, right, bottom. Leading axes broadcast.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from hwnas.tasks.detect.head import Head

CANDIDATES = 10
_OVERLAP_POWER = 3
"""Half of TOOD's. A steeper power leaves a small object hardly more than its best anchor to learn at."""

_TINY = 1e-7


class Targets(NamedTuple):
    """For each anchor: its object's box (anchors, 4) and label, and the score to learn, which is 0 on background.

    `is_best` marks the anchor that suits each object most, and `owner` is the index of the anchor's object.
    """

    boxes: jax.Array
    labels: jax.Array
    quality: jax.Array
    is_best: jax.Array
    owner: jax.Array


def assign(head: Head, scores: jax.Array, predicted: jax.Array, boxes: jax.Array, labels: jax.Array) -> Targets:
    """Give each object the anchors inside it that already score and locate it best.

    Args:
        scores: class probabilities, (anchors, classes).
        predicted: corners in pixels, (anchors, 4).
        boxes: the objects' corners in pixels, (objects, 4).
        labels: the objects' classes, (objects,), with -1 for padding.
    """
    eligible = _covers(head, boxes) & (labels >= 0)[:, None]
    overlap = jnp.where(eligible, iou(boxes[:, None], predicted[None]), 0)
    alignment = jnp.sqrt(scores).T[jnp.maximum(labels, 0)] * overlap**_OVERLAP_POWER
    threshold = jax.lax.top_k(alignment, min(CANDIDATES, len(scores)))[0].min(1, keepdims=True)
    # An anchor that several objects want goes to the one that it overlaps most.
    claims = jnp.where((alignment >= threshold) & (alignment > 0), overlap, 0)
    owner = _first_largest(claims, 0)
    owned = (jnp.arange(len(boxes))[:, None] == owner) & (claims > 0)
    alignment = jnp.where(owned, alignment, 0)
    # An object's best anchor learns a score equal to its best overlap.
    best_overlap, best_alignment = jnp.where(owned, overlap, 0).max(1), alignment.max(1)
    quality = alignment.max(0) / jnp.maximum(best_alignment, 1e-30)[owner] * best_overlap[owner]
    is_best = _first_largest(alignment, 1)[owner] == jnp.arange(len(owner))
    return Targets(boxes[owner], jnp.maximum(labels, 0)[owner], quality, is_best, owner)


def _first_largest(x: jax.Array, axis: int) -> jax.Array:
    """`argmax`, which on a CPU takes ten times as long as these two reductions."""
    indices = jax.lax.broadcasted_iota(jnp.int32, x.shape, axis)
    return jnp.where(x < x.max(axis, keepdims=True), x.shape[axis], indices).min(axis)


def _covers(head: Head, boxes: jax.Array) -> jax.Array:
    """Whether each box holds each anchor, (objects, anchors). A box smaller than the grid holds the nearest."""
    centre = (boxes[:, :2] + boxes[:, 2:]) / 2
    reach = jnp.maximum(boxes[:, 2:] - boxes[:, :2], head.strides.min()) / 2
    within_x, within_y = (jnp.abs(head.centres[:, i] - centre[:, i, None]) <= reach[:, i, None] for i in (0, 1))
    return within_x & within_y


def iou(a: jax.Array, b: jax.Array) -> jax.Array:
    """Intersection over union."""
    width = jnp.maximum(jnp.minimum(a[..., 2], b[..., 2]) - jnp.maximum(a[..., 0], b[..., 0]), 0)
    height = jnp.maximum(jnp.minimum(a[..., 3], b[..., 3]) - jnp.maximum(a[..., 1], b[..., 1]), 0)
    return width * height / (_area(a) + _area(b) - width * height + _TINY)


def complete_iou(a: jax.Array, b: jax.Array) -> jax.Array:
    """IoU less penalties for the distance of the centres and for unlike shapes (Zheng et al. 2020, "Distance-IoU")."""
    overlap = iou(a, b)
    hull = jnp.maximum(a[..., 2:], b[..., 2:]) - jnp.minimum(a[..., :2], b[..., :2])
    offset = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2
    distance = (offset**2).sum(-1) / ((hull**2).sum(-1) + _TINY)
    shape = (2 / jnp.pi * (_diagonal_angle(a) - _diagonal_angle(b))) ** 2
    return overlap - distance - shape * jax.lax.stop_gradient(shape / (1 - overlap + shape + _TINY))


def _area(box: jax.Array) -> jax.Array:
    return (box[..., 2] - box[..., 0]) * (box[..., 3] - box[..., 1])


def _diagonal_angle(box: jax.Array) -> jax.Array:
    return jnp.arctan2(box[..., 2] - box[..., 0] + 1e-3, box[..., 3] - box[..., 1] + 1e-3)

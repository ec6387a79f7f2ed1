"""Overlap of boxes given as (..., 4) corners: left, top, right, bottom. Leading axes broadcast."""

import jax
import jax.numpy as jnp

_TINY = 1e-7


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

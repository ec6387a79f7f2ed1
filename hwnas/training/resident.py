"""Pictures that stay on the device, where the compiled step paints its own frames from a layout."""

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hwnas.datasets.augmentation import HUES, MosaicLayout
from hwnas.datasets.cache import cached_shape
from hwnas.datasets.images import decoding_threads
from hwnas.datasets.loader import Loader
from hwnas.datasets.painting import UNCHANGED_COLOUR
from hwnas.training.accelerators import Placement

_UPLOAD_BYTES = 64 * 2**20
_LUMA = (0.299, 0.587, 0.114)


class Pictures(NamedTuple):
    """All of a loader's samples, as `PictureCache` gives them."""

    pixels: Any  # (S, height, width, resizes, 3) uint8, each picture at the top left
    sizes: Any  # (S, 2) int32: width and height

    @property
    def nbytes(self) -> int:
        return math.prod(self.pixels.shape)


def shapes_of(loader: Loader) -> Pictures:
    """What `upload` will return, without reading a picture."""
    count = len(loader.samples)
    resizes, height, width, _ = np.max([cached_shape(sample, loader.size) for sample in loader.samples], 0).tolist()
    return Pictures(
        jax.ShapeDtypeStruct((count, height, width, resizes, 3), np.uint8), jax.ShapeDtypeStruct((count, 2), np.int32)
    )


def upload(loader: Loader, placement: Placement) -> Pictures:
    """Decode the loader's samples onto every device, a few at a time. Its cache keeps them for later stages."""
    count, *shape = shapes_of(loader).pixels.shape
    at_once = min(count, max(1, _UPLOAD_BYTES // math.prod(shape)))
    pixels = jnp.zeros((count, *shape), np.uint8, device=placement.whole)
    with ThreadPoolExecutor(decoding_threads(), thread_name_prefix="loader") as pool:
        for start in (*range(0, count - at_once, at_once), count - at_once):
            part = np.zeros((at_once, *shape), np.uint8)
            decoded = pool.map(loader.cache.__getitem__, loader.samples[start : start + at_once])
            for slot, resizes in zip(part, decoded, strict=True):
                slot[: resizes.shape[1], : resizes.shape[2]] = resizes.transpose(1, 2, 0, 3)
            pixels = _with_part(pixels, placement.copy(part), start).block_until_ready()
    return Pictures(pixels, placement.copy(loader.annotations.fitted.astype(np.int32)))


@functools.partial(jax.jit, donate_argnums=0)
def _with_part(pixels: jax.Array, part: jax.Array, start: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(pixels, part, start, 0)


def paint(layout: MosaicLayout, size: tuple[int, int], pictures: Pictures, grey: bool = False) -> jax.Array:
    """The twin of `hwnas.datasets.painting.paint`. It rounds where OpenCV does, to give nearly its frames."""
    warped = jax.vmap(lambda one: _warped(one, size, pictures))(layout).astype(np.uint8)
    # Else XLA may warp again for each use of a colour.
    frames = jax.vmap(_recoloured)(jax.lax.optimization_barrier(warped).astype(np.float32), layout.colour)
    if grey:
        frames = jnp.round((frames * np.array(_LUMA, np.float32)).sum(-1, keepdims=True))
    return frames.astype(np.uint8)


def _warped(layout: MosaicLayout, size: tuple[int, int], pictures: Pictures) -> jax.Array:
    """One frame, (H, W, 3). Tiles never overlap, so each pixel reads four of a single picture."""
    points = jnp.stack(jnp.meshgrid(jnp.arange(size[1]), jnp.arange(size[0])), -1)
    corners, sides = layout.tiles[:, :2], layout.tiles[:, 2:]
    inside = ((corners <= points[:, :, None]) & (points[:, :, None] < corners + sides)).all(-1) & (layout.pictures >= 0)
    tile = inside.argmax(-1)
    picture = jnp.maximum(layout.pictures, 0)[tile]
    source = pictures.sizes[picture]
    offset, side = points - corners[tile], sides[tile]
    offset = jnp.where(layout.mirrored & np.array([True, False]), side - 1 - offset, offset)
    # From centre to centre of pixels, in integers: XLA may round a float one way for its floor, another for its rest.
    low, rest = jnp.divmod(jnp.clip((2 * offset + 1) * source - side, 0, 2 * side * (source - 1)), 2 * side)
    high = jnp.minimum(low + 1, source - 1)

    def read(x: jax.Array, y: jax.Array) -> jax.Array:
        resizes = pictures.pixels.at[picture, y, x].get(mode="promise_in_bounds").astype(np.float32)
        smooth, plain = resizes[:, :, 0], resizes[:, :, -1]
        return _byte(smooth + layout.aliasing * (plain - smooth))

    across, down = jnp.split(rest / (2 * side), 2, -1)
    upper, lower = (
        (1 - across) * read(low[..., 0], y[..., 1]) + across * read(high[..., 0], y[..., 1]) for y in (low, high)
    )
    return jnp.where(inside.any(-1, keepdims=True), jnp.round((1 - down) * upper + down * lower), layout.padding)


def _recoloured(frame: jax.Array, colour: Any) -> jax.Array:
    red, green, blue = jnp.unstack(frame, axis=-1)
    value = frame.max(-1)
    chroma = value - frame.min(-1)
    arc = jnp.select([value == red, value == green], [green - blue, blue - red + 2 * chroma], red - green + 4 * chroma)
    hue = jnp.floor(HUES / 6 * arc / jnp.maximum(chroma, 1) + 0.5) + colour[0]
    saturation = _byte(jnp.round(255 * chroma / jnp.maximum(value, 1)) * colour[1]) / 255
    sixths = (hue[..., None] * (6 / HUES) + np.array([5, 3, 1], np.float32)) % 6
    fall = saturation[..., None] * jnp.clip(jnp.minimum(sixths, 4 - sixths), 0, 1)
    changed = jnp.round(_byte(value * colour[2])[..., None] * (1 - fall))
    return jnp.where((colour == np.array(UNCHANGED_COLOUR, np.float32)).all(), frame, changed)


def _byte(x: jax.Array) -> jax.Array:
    return jnp.round(x.clip(0, 255))

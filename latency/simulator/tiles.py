"""The tiles of a layer, one by one."""

from collections.abc import Iterator
from itertools import product
from math import ceil
from typing import NamedTuple

from latency.costs.tiling import Tiling
from latency.layers import Layer


class Tile(NamedTuple):
    """A block of the output, and the block of the input that it reads, halo included.

    Tiles that differ only in `in_channels` add up to the same outputs.
    """

    rows: range
    columns: range
    channels: range
    in_rows: range
    in_columns: range
    in_channels: range


def tiles_of(layer: Layer, tiling: Tiling) -> Iterator[Tile]:
    """`layer` and `tiling` hold single numbers. Padding is taken to be split evenly, with the odd line at the end."""
    for rows, columns, channels, in_channels in product(
        _cut(layer.out_height, tiling.height),
        _cut(layer.out_width, tiling.width),
        _cut(layer.out_channels, tiling.channels),
        _cut(layer.in_channels, tiling.depth),
    ):
        in_rows = _window(rows, layer, layer.kernel_height, layer.in_height, layer.out_height)
        in_columns = _window(columns, layer, layer.kernel_width, layer.in_width, layer.out_width)
        yield Tile(rows, columns, channels, in_rows, in_columns, in_channels)


def _cut(length: float, step: float) -> list[range]:
    return [range(start, min(start + int(step), ceil(length))) for start in range(0, ceil(length), int(step))]


def _window(outputs: range, layer: Layer, kernel: float, in_size: float, out_size: float) -> range:
    span = (kernel - 1) * layer.dilation + 1
    padding = max((out_size - 1) * layer.stride + span - in_size, 0) // 2
    start, stop = outputs[0] * layer.stride - padding, outputs[-1] * layer.stride + span - padding
    return range(int(max(start, 0)), int(min(stop, in_size)))

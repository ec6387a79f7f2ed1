"""Decide which buffers spill, and give each its addresses."""

from bisect import bisect
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from hardware.schema import Device
from latency.costs.common import KIB
from latency.costs.memory import kept_part, kept_whole
from latency.layers import Residence
from latency.lowering import Buffers

Gaps = list[tuple[float, float]]


class Extents(NamedTuple):
    """The stretches of one memory that buffers occupy while they live. A buffer may take several."""

    buffer: np.ndarray
    address: np.ndarray
    size_bytes: np.ndarray


def live_bytes(buffers: Buffers, size_bytes: np.ndarray, layers: int) -> np.ndarray:
    """For each layer, the sum of `size_bytes` over the buffers that are alive while it runs."""
    born = np.bincount(buffers.first, size_bytes, layers + 1)
    freed = np.bincount(buffers.last + 1, size_bytes, layers + 1)
    return np.cumsum(born - freed)[:layers]


def kept_bytes(buffers: Buffers, device: Device, layers: int) -> np.ndarray:
    """The bytes of each buffer that stay on chip."""
    size, capacity = buffers.size_bytes, device.constants["onchip_kib"].value * KIB
    if device.spills == "whole":
        return kept_whole(np, size, live_bytes(buffers, size * (size <= capacity), layers)[buffers.first], capacity)
    live = np.append(live_bytes(buffers, size, layers), 0)
    peak_live = np.maximum.reduceat(live, np.column_stack([buffers.first, buffers.last + 1]).ravel())[::2]
    return kept_part(np, size, peak_live, capacity)


def residence_of(buffers: Buffers, kept: np.ndarray, layers: int) -> Residence:
    def spilled_share(rows: np.ndarray, which: np.ndarray) -> np.ndarray:
        size = buffers.size_bytes[which]
        return np.bincount(rows, size - kept[which], layers) / np.maximum(np.bincount(rows, size, layers), 1)

    return Residence(
        read_offchip=spilled_share(*buffers.reads.T),
        write_offchip=spilled_share(buffers.first, np.arange(len(kept))),
        onchip_bytes=live_bytes(buffers, kept, layers),
    )


def pack(buffers: Buffers, size_bytes: np.ndarray, layers: int) -> Extents:
    """Addresses inside the peak of the live bytes.

    A buffer takes the smallest gap that holds it. If none does it is cut over the largest gaps, as compilers cut a
    tensor over banks, so that no spill depends on the luck of fragmentation.
    """
    gaps: Gaps = [(0.0, float(live_bytes(buffers, size_bytes, layers).max()))]
    held: dict[int, Gaps] = defaultdict(list)
    extents = []
    freed_before = 0
    lives = zip(size_bytes.tolist(), buffers.first.tolist(), buffers.last.tolist(), strict=True)
    for buffer, (needed, first, last) in enumerate(lives):
        for layer in range(freed_before, first):
            for stretch in held.pop(layer, ()):
                _release(gaps, *stretch)
        freed_before = first
        while needed > 0:
            start, end = _take(gaps, needed)
            held[last].append((start, end))
            extents.append((buffer, start, end - start))
            needed -= end - start
    return Extents(*np.array(extents, dtype=np.int64).reshape(-1, 3).T)


def _take(gaps: Gaps, needed: float) -> tuple[float, float]:
    sizes = [end - start for start, end in gaps]
    index = sizes.index(min((size for size in sizes if size >= needed), default=max(sizes)))
    start, end = gaps[index]
    gaps[index : index + 1] = [(start + needed, end)] if start + needed < end else []
    return start, min(start + needed, end)


def _release(gaps: Gaps, start: float, end: float) -> None:
    index = bisect(gaps, (start, end))
    if index < len(gaps) and gaps[index][0] == end:
        end = gaps.pop(index)[1]
    if index > 0 and gaps[index - 1][1] == start:
        index -= 1
        start = gaps.pop(index)[0]
    gaps.insert(index, (start, end))

"""Input sizes that suit a dataset's images, and how well a size and a head's strides show its objects."""

from collections.abc import Sequence

import numpy as np

from hwnas.datasets import Sample
from latency.graph.size import Size
from search_spaces.yolo import SIZE_STEP

_MOST_SAMPLES = 5000


def fitted_sizes(samples: Sequence[Sample], long_sides: Sequence[int]) -> list[Size]:
    """For each longer side, the shape that the images fill best. Sides well beyond their own are left out."""
    shapes = np.array([(sample.height, sample.width) for sample in _some(samples)])
    native = np.median(shapes.max(1))
    sides = [side for side in sorted(long_sides) if side < native + SIZE_STEP] or [min(long_sides)]

    def filled(size: Size) -> float:
        return float(np.mean((size / shapes).min(1) ** 2 * shapes.prod(1)) / np.prod(size))

    def options(side: int) -> list[Size]:
        return [size for other in range(side, 0, -SIZE_STEP) for size in ((other, side), (side, other))]

    return [max(options(side), key=filled) for side in sides]


def visibility(samples: Sequence[Sample], size: Size, finest_stride: int) -> float:
    """From 0 to 1, a mean over classes as mAP is. An object as wide as the head's finest stride counts half."""
    scales = [(sample, min(size[0] / sample.height, size[1] / sample.width)) for sample in _some(samples)]
    pixels = np.concatenate([scale * np.sqrt((s.boxes[:, 2:] - s.boxes[:, :2]).prod(1)) for s, scale in scales])
    labels = np.concatenate([sample.labels for sample, _ in scales])
    seen = pixels / (pixels + finest_stride)
    return float(np.mean([seen[labels == label].mean() for label in np.unique(labels)] or 1.0))


def _some(samples: Sequence[Sample]) -> Sequence[Sample]:
    return samples[:: -(-len(samples) // _MOST_SAMPLES)]

"""Select the space, the input size and the layout of a search, without any training."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from hwnas.datasets import Dataset, Sample
from hwnas.nas.candidates import Candidate, candidates_of, largest_plain, member_at_budget
from hwnas.nas.migration import space_as_begun
from hwnas.runs.budgets import LEAST_USAGE, Budgets
from hwnas.runs.settings import Settings, branch_options, default_size
from latency.graph.size import Size
from latency.simulator import simulate
from search_spaces.architecture import Architecture
from search_spaces.layout import Layout
from search_spaces.spaces import LEAN, SPACES, Space, with_blocks
from search_spaces.yolo import SIZE_STEP

_HEADROOM = 1.25
"""A space suits the budgets if its largest network costs this much more, so that there is something to choose."""

_MOST_SAMPLES = 5000

CAPACITY_POWER = 0.1
_WITHOUT_DFL = 0.9
"""A head that predicts each distance directly scored a tenth less at the same latency."""


def select_space(settings: Settings, dataset: Dataset, budgets: Budgets) -> tuple[str, list[Candidate]]:
    """A space's name and its candidates.

    It is the given one. Else the smallest that is large enough, or the last before it that has a network that fits.
    """
    classes = len(dataset.classes)
    name, *larger = SPACES if settings.space is None else [str(settings.space)]

    fitted = functools.cache(lambda name: _fitted(name, settings, dataset))

    @functools.cache
    def at(name: str, size: Size) -> list[Candidate]:
        return candidates_of(fitted(name)[0], size, classes, budgets)

    def largest_that_fit(name: str) -> list[Candidate]:
        """The layouts at the largest size at which any network of the space fits."""
        by_size = (at(name, size) for size in reversed(fitted(name)[1]))
        return next((layouts for layouts in by_size if any(budgets.usage(c.least) <= 1 for c in layouts)), [])

    for next_name in larger:
        layouts = largest_that_fit(name)
        if not layouts or _large_enough(layouts, budgets) or not largest_that_fit(next_name):
            break
        name = next_name
    return name, [candidate for size in fitted(name)[1] for candidate in at(name, size)]


def _large_enough(layouts: Sequence[Candidate], budgets: Budgets) -> bool:
    """Some layout outgrows a budget. Under a time budget each must fill one, or the device's fastest would drop out."""
    timed = any(measure.unit in ("ms", "mJ") and math.isfinite(measure.limit) for measure in budgets.measures)
    fills = (budgets.usage(budgets.simulate(c.graph.select(largest_plain(c.graph)))) >= LEAST_USAGE for c in layouts)
    return any(budgets.usage(c.most) >= _HEADROOM for c in layouts) and (not timed or all(fills))


def _fitted(name: str, settings: Settings, dataset: Dataset) -> tuple[Space, Sequence[Size]]:
    """A space with the traits that the settings fix, and its input sizes for this dataset."""
    space = with_blocks(space_as_begun(name, settings), settings.blocks)
    traits: dict[str, object] = {
        "channels": settings.channels or space.channels,
        "nms": (False,) if settings.nms_free else space.nms,
    }
    traits["branches"] = branch_options(settings, dataset, space.branches or ())
    sizes: Sequence[Size] = [settings.input_size] if settings.input_size else space.input_sizes
    # A table's rows hold for one size.
    if not sizes and space.long_sides and not dataset.synthetic and settings.latency_table is None:
        sizes = fitted_sizes(dataset.splits["train"], space.long_sides)
    sizes = sizes or [default_size(dataset)]
    if name in SPACES and settings.latency_table is None and settings.app is None and settings.revision > 1:
        traits["layouts"] = space.layouts + _fine_layouts(dataset.splits["train"], max(sizes, key=math.prod))
    return space.model_copy(update=traits), sizes


def _fine_layouts(samples: Sequence[Sample], size: Size) -> tuple[Layout, ...]:
    """A head at stride 4 is costly, so it is on offer only if objects are smaller than a cell of stride 8."""
    return (LEAN.model_copy(update={"strides": (4, 8, 16)}),) if visibility(samples, size, 8) < 0.5 else ()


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


def best_candidate(candidates: Sequence[Candidate], budgets: Budgets, samples: Sequence[Sample]) -> Candidate:
    """That of the greatest merit, judged by a member that uses the budgets.

    Merit is how well it shows the objects of `samples`, times a small power of the MACs that it spends on each pixel.
    """
    # Even with its costliest activations, a layout that is too small would leave the budgets unused.
    usages = [budgets.usage(candidate.most) for candidate in candidates]
    candidates = [c for c, usage in zip(candidates, usages, strict=True) if usage >= min(LEAST_USAGE, max(usages))]
    return max(candidates, key=lambda c: _merit(c.architecture(member_at_budget(c, budgets)), budgets, samples))


def _merit(member: Architecture, budgets: Budgets, samples: Sequence[Sample]) -> float:
    capacity = simulate(member.graph(), budgets.device).macs / math.prod(member.input_size)
    strides = [member.layout.strides[0], *filter(None, (each.prototype_stride for each in member.layout.branches))]
    visible = math.prod(visibility(samples, member.input_size, stride) for stride in strides)
    return visible * capacity**CAPACITY_POWER * (1 if member.layout.box_bins > 1 else _WITHOUT_DFL)

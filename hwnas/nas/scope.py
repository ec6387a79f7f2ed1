"""Which space a search covers, and at which input sizes."""

import functools
import math
from collections.abc import Sequence

from hwnas.datasets import Dataset
from hwnas.nas.budgets import LEAST_USAGE, Budgets
from hwnas.nas.candidates import Candidate, candidates_of, largest_plain
from hwnas.nas.sizes import fitted_sizes
from hwnas.runs.settings import Settings, default_size
from latency.graph.size import Size
from search_spaces.spaces import SPACES, Space, load_space, with_blocks

_HEADROOM = 1.25
"""A space suits the budgets if its largest network costs this much more, so that there is something to choose."""


def scope(settings: Settings, dataset: Dataset, budgets: Budgets) -> tuple[str, list[Candidate]]:
    """A space's name and its candidates.

    It is the given one. Else the smallest that is large enough, or the last before it that has a network that fits.
    """
    classes = len(dataset.classes)
    name, *larger = SPACES if settings.space is None else [settings.space]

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
    timed = any(measure.unit == "ms" and math.isfinite(measure.limit) for measure in budgets.measures)
    fills = (budgets.usage(budgets.simulate(c.graph.select(largest_plain(c.graph)))) >= LEAST_USAGE for c in layouts)
    return any(budgets.usage(c.most) >= _HEADROOM for c in layouts) and (not timed or all(fills))


def _fitted(name: str, settings: Settings, dataset: Dataset) -> tuple[Space, Sequence[Size]]:
    """A space with the traits that the settings fix, and its input sizes for this dataset."""
    space = with_blocks(load_space(name), settings.blocks)
    traits = {"channels": settings.channels or space.channels, "nms": (False,) if settings.nms_free else space.nms}
    sizes: Sequence[Size] = [settings.input_size] if settings.input_size else space.input_sizes
    # A table's rows hold for one size.
    if not sizes and space.long_sides and not dataset.synthetic and settings.latency_table is None:
        sizes = fitted_sizes(dataset.splits["train"], space.long_sides)
    return space.model_copy(update=traits), sizes or [default_size(dataset)]

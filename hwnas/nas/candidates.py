"""The supernets that a search may train, and what each can reach, found before any training."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hardware.errors import InputError
from hwnas.runs.budgets import LEAST_USAGE, Budgets, Measure
from latency.graph.choices import Choice, Selection
from latency.graph.ir import Graph
from latency.graph.size import Size
from search_spaces.architecture import ANY_SCALE, Architecture
from search_spaces.layout import Layout, Scale
from search_spaces.spaces import Space, max_subnet, min_subnet, supernets

_BISECTIONS = 8


class Candidate(NamedTuple):
    """One layout at one input size, with the simulated costs of its smallest and largest network, (measures,)."""

    layout: Layout
    size: Size
    classes: int
    graph: Graph
    least: np.ndarray
    most: np.ndarray
    scale: Scale

    def architecture(self, selection: Selection) -> Architecture:
        return Architecture.selected(selection, self.layout, self.size, self.classes, self.scale)


class Range(NamedTuple):
    measure: Measure
    low: float
    high: float


def candidate(
    graph: Graph, layout: Layout, size: Size, classes: int, budgets: Budgets, scale: Scale = ANY_SCALE
) -> Candidate:
    least, most = (budgets.simulate(graph.select(end(graph))) for end in (min_subnet, max_subnet))
    return Candidate(layout, size, classes, graph, least, most, scale)


def candidates_of(space: Space, size: Size, classes: int, budgets: Budgets) -> list[Candidate]:
    layouts = supernets(space, budgets.device, size, classes)
    return [candidate(graph, layout, size, classes, budgets, space.scale) for layout, graph in layouts.items()]


def reachable_ranges(candidates: Sequence[Candidate], budgets: Budgets) -> list[Range]:
    """Each measure on its own, from the smallest networks to the largest."""
    low, high = np.min([c.least for c in candidates], 0), np.max([c.most for c in candidates], 0)
    return [Range(*values) for values in zip(budgets.measures, low.tolist(), high.tolist(), strict=True)]


def within_budgets(candidates: Sequence[Candidate], budgets: Budgets, space: str) -> list[Candidate]:
    """Those with a network that meets all budgets together. It is an error if there is none."""
    if feasible := [c for c in candidates if budgets.usage(c.least) <= 1]:
        return feasible
    place, other_remedies = (
        f"No network of {space} on {budgets.device.name}",
        "or use a smaller --input-size, --space or model",
    )
    for measure, low, high in reachable_ranges(candidates, budgets):
        if measure.limit < low:
            raise InputError(
                f"{place} keeps {measure.name} to {measure.limit:.5g} {measure.unit}: it ranges from {low:.5g} to "
                f"{high:.5g}. {measure.remedy}, {other_remedies}."
            )
    nearest = min((c.least for c in candidates), key=budgets.usage)
    raise InputError(
        f"{place} meets these budgets together. In the nearest, {'; '.join(budgets.overruns(nearest))}. "
        f"Loosen that, {other_remedies}."
    )


def member_at_budget(candidate: Candidate, budgets: Budgets, random: np.random.Generator | None = None) -> Selection:
    """A network that just keeps the budgets: all its choices at about one level, or with `random` at any.

    Activations do not follow the level, or they would fill the budget: each is the cheapest, or a uniform draw.
    """
    choices = candidate.graph.choices
    offsets = np.linspace(0.75, 1, len(choices)) if random is None else random.random(len(choices))
    spread, activation_shares = (0.25, 0 * offsets) if random is None else (1.0, offsets)
    activations = [is_activation(choice) for choice in choices]

    def at(level: float) -> Selection:
        shares = np.where(activations, activation_shares, np.clip(level * (1 + spread) - (1 - offsets), 0, 1))
        return {choice.name: _option(choice, share) for choice, share in zip(choices, shares, strict=True)}

    level = highest_level(lambda level: budgets.usage(budgets.simulate(candidate.graph.select(at(level)))) <= 1)
    return min_subnet(candidate.graph) if level is None else at(level)


def uniform_member(candidate: Candidate, budgets: Budgets) -> Selection:
    """The network of `candidate` that is shrunk evenly until it fits, and is then given what the budgets have left.

    First the layers that cost nothing of any budget are enlarged, as most can be when only the peak memory is limited.
    If a tenth of the budgets is still unused, each choice takes its last option if that fits, costlier activations too.
    """
    space, selection = candidate.graph, member_at_budget(candidate, budgets)

    def shares(selection: Selection) -> np.ndarray:
        return budgets.simulate(space.select(selection)) / budgets.limits

    used = shares(selection)
    for goal, ceiling in [(largest_plain(space), used), (max_subnet(space), np.ones_like(used))]:
        for name, option in goal.items():
            if option != selection[name] and (shares(grown := {**selection, name: option}) <= ceiling).all():
                selection = grown
        if used.max() >= LEAST_USAGE:
            break
    return selection


def largest_plain(graph: Graph) -> Selection:
    """The largest network with the cheapest activations: a costlier one uses a budget without adding capacity."""
    return {choice.name: choice.options[0 if is_activation(choice) else -1] for choice in graph.choices}


def highest_level(fits: Callable[[float], bool]) -> float | None:
    """About the highest level from 0 to 1 that `fits`, by bisection, or None."""
    best, low, high = None, 0.0, 1.0
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        if fits(middle):
            best = low = middle
        else:
            high = middle
    return best


def is_activation(choice: Choice) -> bool:
    return isinstance(choice.options[0], str)


def _option(choice: Choice, share: float) -> int | str:
    """The option that lies `share` of the way along."""
    return choice.options[min(int(share * len(choice.options)), len(choice.options) - 1)]

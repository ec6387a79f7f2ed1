"""What a space can reach, found before any training."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hardware.errors import InputError
from hwnas.nas.budgets import Measure, SpaceCosts


class Range(NamedTuple):
    """The simulated costs of the cheapest and the costliest network that local search finds, and the budget."""

    measure: Measure
    low: float
    high: float
    limit: float


def reachable_ranges(costs: SpaceCosts) -> list[Range]:
    """Each measure on its own."""
    smallest, largest = corners(costs)
    ranges = []
    for index, (measure, limit) in enumerate(zip(costs.budgets.measures, costs.budgets.limits, strict=True)):
        axis = np.eye(len(costs.budgets.measures))[index]
        low = costs.simulate(_descend(costs, smallest, axis.__rmatmul__))[index]
        high = costs.simulate(_descend(costs, largest, (-axis).__rmatmul__))[index]
        ranges.append(Range(measure, float(low), float(high), float(limit)))
    return ranges


def corners(costs: SpaceCosts) -> tuple[np.ndarray, np.ndarray]:
    """The networks that take the first, and the last, option of every choice."""
    counts = costs.option_mask.sum(1)
    return np.zeros_like(counts), counts - 1


def safest_network(costs: SpaceCosts) -> np.ndarray:
    """The network with the most room under its tightest budget."""
    limits = costs.budgets.limits
    return _descend(costs, corners(costs)[0], lambda predicted: (predicted / limits).max(1))


def require_reachable(costs: SpaceCosts, ranges: list[Range], space: str) -> None:
    """Refuse budgets that no network meets, alone or together."""
    simulated = costs.simulate(safest_network(costs))
    if not costs.budgets.overruns(simulated):
        return
    place = f"No network of the {space} space on {costs.budgets.device.name}"
    for measure, low, high, limit in ranges:
        if limit < low:
            raise InputError(
                f"{place} keeps {measure.name} to {limit:g} {measure.unit}: it ranges from {low:.4g} to {high:.4g}. "
                f"Raise {measure.flag}, or use a smaller --input-size."
            )
    nearest = " and ".join(
        f"{cost:.4g} {measure.unit} of {measure.name}"
        for (measure, _, _, limit), cost in zip(ranges, simulated, strict=True)
        if np.isfinite(limit)
    )
    raise InputError(
        f"{place} meets these budgets together: the nearest needs {nearest}. Raise them, or use a smaller --input-size."
    )


def _descend(costs: SpaceCosts, network: np.ndarray, objective: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Change one choice at a time while that lowers `objective`, which maps (n, measures) to (n,)."""
    best = objective(costs.predict(network[None]))[0]
    while True:
        networks, predicted = costs.neighbours(network)
        values = objective(predicted)
        if values.min() >= best - 1e-6 * abs(best):
            return network
        network, best = networks[values.argmin()], values.min()

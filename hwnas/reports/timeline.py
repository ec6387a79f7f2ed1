"""One inference along its time axis: what each unit does, and how full memory is. Places are shares of the axis."""

import math
from typing import NamedTuple

from hwnas.profiling import LayerCost, Profile
from hwnas.reports.page import Values
from hwnas.reports.wording import share
from latency.simulator.schedule import LANES

# A lane takes the colour of the bound that it causes.
_LANE_BOUNDS = {"control": "overhead", "matrix": "compute", "dma": "memory"}
_FAINT = 0.002
"""A lane that works for a smaller share of the time would look empty."""
_MOST_TICKS = 6
_FURTHEST_LIMIT = 3
"""A capacity or a budget more than this many times the peak would flatten the plot, and is only named."""


class Bar(NamedTuple):
    layer: LayerCost
    start: float
    length: float
    colour: str


def timeline(profile: Profile) -> Values:
    spans, costs = profile._plan.spans, profile._plan.costs
    lanes: dict[int, list[Bar]] = {}
    for index, lane, start, end, prefetch in zip(*(column.tolist() for column in spans), strict=True):
        loads_weights = prefetch or (LANES[lane] == "dma" and costs.weights_us[index] > costs.offchip_us[index])
        colour = "weights" if loads_weights else _LANE_BOUNDS.get(LANES[lane], LANES[lane])
        bar = Bar(profile.layers[index], share(start, profile), share(end - start, profile), colour)
        lanes.setdefault(lane, []).append(bar)
    busy = {LANES[lane]: bars for lane, bars in sorted(lanes.items()) if sum(bar.length for bar in bars) >= _FAINT}
    return {"profile": profile, "lanes": {"layers": _layer_bars(profile)} | busy, "times": ticks(profile.latency_ms)}


def memory(profile: Profile, budget_kib: float | None) -> Values:
    plan = profile._plan
    onchip, offchip = plan.onchip_kib_by_layer, plan.offchip_kib_by_layer
    peak = max(float((onchip + offchip).max()), 1.0)
    limits = {"on-chip capacity": plan.device.values["onchip_kib"], "budget": budget_kib}
    drawn = {name: kib for name, kib in limits.items() if kib and kib <= _FURTHEST_LIMIT * peak}
    top = 1.12 * max([peak, *drawn.values()])
    return {
        "profile": profile,
        "columns": list(zip(_layer_bars(profile), onchip.tolist(), offchip.tolist(), strict=True)),
        "capacity_kib": limits["on-chip capacity"],
        "limits": drawn,
        "limits_above": {name: kib for name, kib in limits.items() if kib and name not in drawn},
        "top_kib": top,
        "levels": ticks(top),
        "times": ticks(profile.latency_ms),
    }


def ticks(top: float) -> dict[float, float]:
    """Round values from 0 to `top`, each with its share of the axis.

    >>> list(ticks(4.2))
    [0, 1, 2, 3, 4]
    """
    if top <= 0:
        return {}
    decade = 10 ** math.floor(math.log10(top / _MOST_TICKS))
    step = next(factor * decade for factor in (1, 2, 5, 10, 20) if top / (factor * decade) < _MOST_TICKS)
    return {round(index * step, 9): index * step / top for index in range(int(top / step) + 1)}


def _layer_bars(profile: Profile) -> list[Bar]:
    return [
        Bar(layer, share(start_ms, profile), share(layer.latency_ms, profile), layer.bound)
        for layer, start_ms in zip(profile.layers, profile._plan.start_ms.tolist(), strict=True)
    ]

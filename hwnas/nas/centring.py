"""The supernet that a search trains: the best guess at the budgets, with room to grow in every layer."""

from hwnas.nas.candidates import Candidate, highest_level
from hwnas.runs.budgets import Budgets
from latency.graph.choices import Option, Selection
from latency.graph.ir import Graph
from latency.simulator import simulate
from search_spaces.blocks import Slot
from search_spaces.spaces import max_subnet, width_step
from search_spaces.yolo import yolo

GROWTH = 2.0
"""The supernet has at most this many times the guess's MACs, which bounds the time that its steps take."""
_MOST_WIDTHS = 6
_LEAST_LIMIT = {"depth": 1, "kernel": 3}
"""Beyond these, no layer outgrows the guess: the gradient overrates an extra unit, which slows learning."""
_SMOOTH = ("silu", "hardswish")


def supernet_around(candidate: Candidate, guess: Selection, budgets: Budgets, *, bounded: bool) -> Graph:
    """Each layer of `guess` may be as wide as `GROWTH` allows, and as small as in `candidate`.

    If `bounded`, no layer is wider than in `candidate`. With a latency table, each has one of the widths listed there.
    """
    options, step = {choice.name: choice.options for choice in candidate.graph.choices}, width_step(budgets.device)

    def grown(factor: float) -> Graph:
        def offer(slot: Slot) -> tuple[Option, ...]:
            offered, own = options[slot.name], guess[slot.name]
            if slot.kind == "activation":
                return tuple(dict.fromkeys((offered[0], next((name for name in _SMOOTH if name in offered), own))))
            sizes, own = [int(option) for option in offered], int(own)
            if slot.kind != "width":
                return tuple(size for size in sizes if size <= max(own, _LEAST_LIMIT[slot.kind]))
            widest = max(own, round(own * factor / step) * step)
            if budgets.table:
                return tuple(size for size in sizes if size <= widest)
            return _widths(sizes[0], own, min(widest, sizes[-1]) if bounded else widest, step)

        return yolo(offer, candidate.scale, candidate.layout, candidate.size, candidate.classes)

    def macs(graph: Graph, selection: Selection) -> float:
        return simulate(graph.select(selection), budgets.device).macs

    most = GROWTH * macs(candidate.graph, guess)
    level = highest_level(lambda level: macs(graph := grown(1 + level), max_subnet(graph)) <= most)
    return grown(1 + (level or 0))


def _widths(least: int, own: int, widest: int, step: int) -> tuple[int, ...]:
    """Those three, and round widths from half of `own` up. They are few, as the cost model lists every combination."""
    while (widest - own // 2) // step > _MOST_WIDTHS:
        step *= 2
    return tuple(sorted({least, own, widest, *(w for w in range(0, widest, step) if w >= max(least, own // 2))}))

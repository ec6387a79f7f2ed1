"""What a search has to beat besides the uniformly shrunk network: a few random ones, and a few scaled YOLOv8s."""

import math
from collections.abc import Iterable

import numpy as np

from hardware.errors import InputError
from hwnas.nas.candidates import Candidate, highest_level, member_at_budget
from hwnas.runs.budgets import LEAST_USAGE, Budgets
from latency.graph.size import Size
from search_spaces.architecture import Architecture
from search_spaces.blocks import Slot
from search_spaces.layout import Layout, Scale
from search_spaces.spaces import aligned

_DRAWS = 64

Depths = tuple[tuple[int, int, int, int], int]

_WIDTHS = (64, 128, 256, 512, 1024)
_DEPTHS = (((1, 2, 2, 1), 1), ((1, 1, 1, 1), 1), ((2, 4, 4, 2), 2), ((3, 6, 6, 3), 3))
# As in the stock models, the widest layers may be capped before scaling.
_CAPS = (1024, 512, 768, 256)


def random_entrants(candidate: Candidate, budgets: Budgets, count: int, seed: int) -> list[Architecture]:
    """Up to `count` networks of `candidate`, with random choices that rise together until a budget is full."""
    random = np.random.default_rng(seed)
    drawn = (candidate.architecture(member_at_budget(candidate, budgets, random)) for _ in range(_DRAWS))
    return _at_budget(drawn, budgets, count)


def scaled_entrants(guess: Architecture, sizes: Iterable[Size], budgets: Budgets, count: int) -> list[Architecture]:
    """Up to `count` aligned ReLU YOLOv8s with the input and head of `guess`: the widest that fits at each depth.

    YOLOv8 has many layers, so none may fit at that input. They then take the largest of `sizes` at which one does.
    """
    layout = Layout(**guess.layout.model_dump(exclude={"block", "neck", "pooling", "head"}))
    inputs = [guess.input_size, *sorted(set(sizes), key=math.prod, reverse=True)]
    lightest = min(_CAPS), min(_DEPTHS)
    size = next((size for size in inputs if _widest(*lightest, size, layout, guess.classes, budgets)), inputs[0])
    widest = (_widest(cap, depths, size, layout, guess.classes, budgets) for cap in _CAPS for depths in _DEPTHS)
    return _at_budget(filter(None, widest), budgets, count)


def _widest(
    cap: int, depths: Depths, size: Size, layout: Layout, classes: int, budgets: Budgets
) -> Architecture | None:
    def offer(slot: Slot) -> tuple[int | str]:
        if slot.kind == "width":
            return (aligned(int(slot.stock), budgets.device.channel_alignment),)
        return ("relu" if slot.kind == "activation" else slot.stock,)

    def at(level: float) -> Architecture:
        """From a 64th of YOLOv8x's width at level 0, to all of it at 1."""
        a, b, c, d, e = (math.ceil(min(stock, cap) * 1.25 * 64 ** (level - 1)) for stock in _WIDTHS)
        return Architecture.offered(offer, Scale((a, b, c, d, e), *depths), layout, size, classes)

    level = highest_level(lambda level: budgets.usage(budgets.simulate(at(level).graph())) <= 1)
    return None if level is None else at(level)


def _at_budget(networks: Iterable[Architecture], budgets: Budgets, count: int) -> list[Architecture]:
    """The first `count` distinct ones that use nine tenths of a budget. If there are none, those that use the most."""
    close: list[Architecture] = []
    others: list[tuple[float, Architecture]] = []
    for network in networks:
        usage = budgets.usage(budgets.judge(network.graph()))
        if usage > 1 or network in close or (usage, network) in others:
            continue
        if usage < LEAST_USAGE:
            others.append((usage, network))
        elif len(close := [*close, network]) == count:
            break
    if not close and not others:
        raise InputError("This strategy has no network within the budgets. Loosen them, or use --strategy gradient.")
    return close or [network for _, network in sorted(others, key=lambda pair: -pair[0])[:count]]

"""Train a supernet, and prune it to the budgets by the loss's gradient and the cost model."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from hwnas.nas.candidates import is_activation
from hwnas.nas.costs import SpaceCosts
from hwnas.nas.repair import pick, shrunk
from hwnas.runs.hosts import broadcast
from hwnas.runs.run import Run
from hwnas.training.gating import Gating
from hwnas.training.loop import Training
from hwnas.training.recipe import Schedule
from latency.graph.choices import Selection
from latency.graph.ir import Graph
from search_spaces.supernet.gates import Parts, resolutions
from search_spaces.supernet.module import Supernet
from search_spaces.supernet.transfer import reorder

CUTS = 10
_BARRED = 1e3
_EVENNESS = 1e-3
"""The weight of a liking for even cuts, which settles what the loss leaves open."""


class Pruned(NamedTuple):
    """A trained supernet, whose channels are sorted so that `selection` picks the winner."""

    supernet: Supernet
    selection: Selection
    predicted_latency_ms: float


def train_supernet(
    run: Run,
    costs: SpaceCosts,
    supernet: Supernet,
    schedule: Schedule,
    first_cut: float,
    done: int = 0,
    teacher: Supernet | None = None,
    on_winner: Callable[[Graph], None] | None = None,
    pretrained: bool = False,
) -> Pruned:
    """`supernet` is of `costs.space`, and has `done` steps behind it. Pruning begins at the share `first_cut`.

    `on_winner` is told the winner at the last cut, some steps before the end. Unless the supernet is a user's
    `pretrained` model, sensitivities are `tempered`.
    """
    pruner = Pruner(costs, schedule.steps, max(round(first_cut * schedule.steps), done + 1), on_winner, pretrained)
    trained = Training(run, supernet, schedule, pruner=pruner, teacher=teacher).fit(done=min(done, pruner.cuts[0] - 1))
    assert trained.gating is not None
    orders, network = pruner.orders(trained.gating), pruner.parts.network(trained.gating.goal)
    sorted_supernet = reorder(trained.network, {name: orders[name] for name in pruner.parts.widths})
    return Pruned(sorted_supernet, costs.selection(network), costs.latency_ms(network))


class Pruner:
    """Closes gates at a few steps, the `cuts`. Each cut takes an equal factor off every cost that is over its budget.

    Closing a gate raises the loss by about half its squared gradient, averaged over batches (Molchanov et al. 2019).
    The parts that go are those with the least such damage for the cost that they save.
    """

    def __init__(
        self,
        costs: SpaceCosts,
        steps: int,
        first_cut: int,
        on_winner: Callable[[Graph], None] | None = None,
        pretrained: bool = False,
    ) -> None:
        self._costs, self.parts, self._on_winner = costs, Parts(costs.space), on_winner
        self._heights = None if pretrained else resolutions(costs.space)
        # The gradients need some steps before the first cut, and the gates some after the last.
        first_cut = min(max(first_cut, steps // CUTS), steps - steps // CUTS)
        self.cuts = sorted({int(step) for step in np.linspace(first_cut, steps, CUTS, endpoint=False)})
        self.period = max(1, (steps - self.cuts[0]) / len(self.cuts))

    def cut(self, gating: Gating, done: int) -> np.ndarray:
        """The gates that stay open after the cut at step `done`. The last may reopen some, to use up the budgets."""
        costs, network, damage = self._costs, self.parts.network(gating.goal), self.damage(gating)
        damage = damage - np.take_along_axis(damage, network[:, None], 1)
        if (left := len(self.cuts) - 1 - self.cuts.index(done)) == 0:
            network = pick(costs, network, damage)
        else:
            # Only moves on the way to the budgets count, or a coarse step at the end would make small ones needless.
            limits, damage = costs.budgets.limits, np.maximum(damage, 0)
            beyond = np.arange(damage.shape[1]) < shrunk(costs, network, damage, limits)[:, None]
            excess = np.maximum(costs.predict(network[None])[0] / limits, 1)
            network = shrunk(costs, network, damage + _BARRED * beyond, limits * excess ** (left / (left + 1)))
        goal = self.parts.opened(costs.selection(network), self.orders(gating))
        goal = np.array(broadcast(goal.tolist()), np.float32)
        if not left and self._on_winner:
            self._on_winner(costs.graph(self.parts.network(goal)))
        return goal

    def latency_ms(self, goal: np.ndarray) -> float:
        return float(self._costs.predict(self.parts.network(goal)[None])[0, 0])

    def orders(self, gating: Gating) -> dict[str, np.ndarray]:
        """Each choice's parts, from the last to go to the first."""
        return {
            name: np.lexsort((-gating.sensitivity[places[:, 0]], -gating.goal[places[:, 0]]))
            if name in self.parts.widths
            else np.arange(len(places))
            for name, places in self.parts.gates.items()
        }

    def damage(self, gating: Gating) -> np.ndarray:
        """The share of all sensitivity that each option lacks, (choices, options)."""
        damage, orders = np.zeros(self._costs.option_mask.shape), self.orders(gating)
        sensitivity = tempered(gating.sensitivity, self.parts, self._heights) if self._heights else gating.sensitivity
        for row, choice in enumerate(self._costs.space.choices):
            counts = self.parts.counts[name := choice.name]
            lost = sensitivity[self.parts.gates[name]].sum(1)[orders[name]] / (sensitivity.sum() or 1)
            # A costlier activation is not a larger one, so only the loss can speak for it.
            uneven = np.log((counts[-1] + 1) / (counts + 1)) ** 2 / len(damage) * (not is_activation(choice))
            damage[row, : len(counts)] = [lost[count:].sum() for count in counts] + _EVENNESS * uneven
        return damage


def tempered(sensitivity: np.ndarray, parts: Parts, heights: Mapping[str, int]) -> np.ndarray:
    """Each gate's sensitivity, over the root of the mean for a whole layer at its stride. `heights` are by choice.

    From random weights, the finest stride learns first. The network then leans on it more with every cut elsewhere, so
    the plain figures would strip the coarse strides bare.
    """
    totals = {name: sensitivity[parts.gates[name]].sum() for name in sorted(parts.widths)}
    levels = np.ones_like(sensitivity)
    for name, places in parts.gates.items():
        alike = [total for other, total in totals.items() if heights[other] == heights[name] and total]
        levels[places] = np.mean(alike or [sensitivity.sum() / len(parts.gates) or 1])
    return sensitivity / np.sqrt(levels)

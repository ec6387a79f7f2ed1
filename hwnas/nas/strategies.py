"""Ways to choose a network. Each spends part of a run's steps, and hands over weights to fine-tune."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

from pydantic import BaseModel

from hwnas.datasets import Sample
from hwnas.nas.baselines import random_entrants, scaled_entrants
from hwnas.nas.candidates import Candidate, uniform_member
from hwnas.nas.centring import supernet_around
from hwnas.nas.costs import SpaceCosts
from hwnas.nas.migration import SampledSearch
from hwnas.nas.selection import best_candidate
from hwnas.nas.stored import Outline, Parent, as_front, store, stored_supernet
from hwnas.nas.supernet import Pruned, train_supernet
from hwnas.nas.trials import affordable_trials, best_by_trial
from hwnas.runs.budgets import Budgets
from hwnas.runs.history import add_to_front
from hwnas.runs.run import Run
from hwnas.training.loop import begin_early, fit
from hwnas.training.recipe import Schedule, new_network
from latency.graph.choices import Selection
from latency.graph.ir import Graph
from latency.graph.size import Size
from latency.parts import latency_by_section
from latency.simulator import simulate
from search_spaces.architecture import Architecture
from search_spaces.imported.architecture import ImportedArchitecture
from search_spaces.spaces import max_subnet
from search_spaces.supernet.module import Supernet
from search_spaces.supernet.transfer import extract, refit

CHOOSING_SHARE = 0.35
_DERIVING_SHARE = 0.15
FIRST_CUT = 0.4
"""Of the search's steps, from random weights. Before that, the gradients favour whatever learns first."""

Workload = list[tuple[Graph, int]]
"""The training to come, the fine-tuning last: for each stage, a network like the one that it trains, and its steps."""


class Winner(BaseModel):
    """`winner.json`: the network that a search chose. Its latencies are None where no gradient search took place.

    Attributes:
        predicted_latency_ms: the winner's, by the differentiable model.
        uniform_latency_ms: of each section of the uniformly shrunk network.
    """

    architecture: Architecture | ImportedArchitecture
    predicted_latency_ms: float | None = None
    uniform_latency_ms: dict[str, float] = {}


class Strategy(ABC):
    @property
    def fine_tuning(self) -> Schedule:
        return Schedule("train", self.workload[-1][1])

    @property
    @abstractmethod
    def workload(self) -> Workload: ...

    @abstractmethod
    def choose(self, run: Run) -> tuple[Winner, Supernet]:
        """The winner, and its weights so far."""

    def begin_fine_tuning(self, run: Run, winner: Graph) -> None:
        """Let its step compile while the search ends. With `--distil` the step also needs the teacher."""
        if not run.settings.distil:
            begin_early(run, Supernet(winner), self.fine_tuning, validates=True)

    def graph_of(self, architecture: Architecture | ImportedArchitecture) -> Graph:
        """The graph of a stored winner."""
        assert isinstance(architecture, Architecture)
        return architecture.graph()

    def teacher(self, run: Run) -> Supernet | None:
        """What `--distil` learns from, once the winner is chosen."""
        return None


@dataclass(frozen=True)
class Gradient(Strategy):
    """Train a supernet that is larger than the best guess among `candidates`, and prune it to the budgets.

    If `bounded`, the supernet stays within its candidate.
    """

    candidates: Sequence[Candidate]
    budgets: Budgets
    samples: Sequence[Sample]
    steps: int
    parent: Parent | None
    bounded: bool

    @cached_property
    def candidate(self) -> Candidate:
        return best_candidate(self.candidates, self.budgets, self.samples)

    @cached_property
    def guess(self) -> Selection:
        return uniform_member(self.candidate, self.budgets)

    @cached_property
    def space(self) -> Graph:
        return supernet_around(self.candidate, self.guess, self.budgets, bounded=self.bounded)

    @property
    def search(self) -> Schedule:
        return search_schedule(self.steps, _DERIVING_SHARE if self.parent else CHOOSING_SHARE)

    @property
    def workload(self) -> Workload:
        largest, guess = self.space.select(max_subnet(self.space)), self.candidate.graph.select(self.guess)
        return [(largest, self.search.steps), (guess, self.search.after)]

    @property
    def fine_tuning(self) -> Schedule:
        return following(self.search)

    def choose(self, run: Run) -> tuple[Winner, Supernet]:
        search, source, done = self._start(run)
        outline = Outline.of(search.candidate, search.space).as_begun(run.folder)
        costs, on_winner = SpaceCosts(outline.graph(), self.budgets), partial(self.begin_fine_tuning, run)
        supernet = refit(source, costs.space) if source else new_network(costs.space, run.settings.seed)
        first_cut = 0 if self.parent else FIRST_CUT
        pruned = train_supernet(run, costs, supernet, self.search, first_cut, done, on_winner=on_winner)
        if self.parent:
            add_to_front(run.folder, as_front(self.parent.result, run.device))
        else:
            store(run.folder, outline, pruned.supernet)
        return conclude(run, pruned, search.candidate.graph.select(search.guess), outline.architecture)

    def _start(self, run: Run) -> tuple["Gradient", Supernet | None, int]:
        """The search to run, any trained supernet that it starts from, and the steps of its own that this has had."""
        if self.parent:
            return self, stored_supernet(self.parent.folder), 0
        sampled = SampledSearch.read(run.folder)
        if sampled and (fitting := [each for each in self.candidates if sampled.supernet(each.graph)]):
            search = replace(self, candidates=fitting)
            return search, sampled.supernet(search.candidate.graph), sampled.done
        return self, None, 0

    def teacher(self, run: Run) -> Supernet:
        """The supernet's largest network, trained to the end."""
        supernet = stored_supernet(self.parent.folder if self.parent else run.folder)
        teacher = extract(supernet, max_subnet(supernet.graph))
        return fit(run, teacher, self.fine_tuning._replace(name="teacher")).network


@dataclass(frozen=True)
class Baseline(Strategy):
    """The best of some given networks after a trial of each. A lone entrant needs none, and gets all the steps."""

    entrants: Sequence[Architecture]
    steps: int

    @classmethod
    def named(
        cls, name: str, candidate: Candidate, sizes: Sequence[Size], budgets: Budgets, steps: int, seed: int
    ) -> Self:
        """Each starts from what the search knows before training: its input `sizes`, and its best `candidate`."""
        guess = candidate.architecture(uniform_member(candidate, budgets))
        count = affordable_trials(CHOOSING_SHARE * steps)
        if name == "random":
            return cls(random_entrants(candidate, budgets, count, seed), steps)
        return cls(scaled_entrants(guess, sizes, budgets, count) if name == "scaled" else [guess], steps)

    @property
    def trial_steps(self) -> int:
        return int(CHOOSING_SHARE * self.steps) if len(self.entrants) > 1 else 0

    @property
    def workload(self) -> Workload:
        trials = [(each.graph(), self.trial_steps // len(self.entrants)) for each in self.entrants if self.trial_steps]
        return [*trials, (self.entrants[0].graph(), self.steps - self.trial_steps)]

    def choose(self, run: Run) -> tuple[Winner, Supernet]:
        index, network = best_by_trial(run, self.entrants, self.trial_steps)
        return Winner(architecture=self.entrants[index]), network


def search_schedule(steps: int, share: float) -> Schedule:
    """The first `share` of a run's `steps`."""
    search_steps = max(1, round(share * steps))
    return Schedule("search", search_steps, after=max(1, steps - search_steps))


def following(search: Schedule) -> Schedule:
    return search._replace(name="train", before=search.steps, steps=search.after, after=0)


def conclude(
    run: Run, pruned: Pruned, guess: Graph, describe: Callable[[Selection], Architecture | ImportedArchitecture]
) -> tuple[Winner, Supernet]:
    """Take the winner out of a pruned supernet, and record how it compares with the `guess`."""
    uniform = simulate(guess, run.device, run.budgets.precision)
    winner = Winner(
        architecture=describe(pruned.selection),
        predicted_latency_ms=pruned.predicted_latency_ms,
        uniform_latency_ms=latency_by_section(zip(uniform.names, uniform.layer_ms, strict=True)),
    )
    return winner, extract(pruned.supernet, pruned.selection)

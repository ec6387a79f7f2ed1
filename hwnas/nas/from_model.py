"""Choose a part of a user's network by the usual gradient search, and fine-tune it."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from hwnas.models.export import add_metadata, for_compiler
from hwnas.nas.candidates import highest_level
from hwnas.nas.costs import SpaceCosts
from hwnas.nas.migration import SampledSearch
from hwnas.nas.strategies import Strategy, Winner, Workload, conclude, following, search_schedule
from hwnas.nas.supernet import Pruned, train_supernet
from hwnas.runs.budgets import Budgets
from hwnas.runs.records import run_outputs
from hwnas.runs.result import SUPERNET_MODEL
from hwnas.runs.run import Run
from hwnas.training.pretrained import folded_on_training_images, inherited
from hwnas.training.recipe import PEAK_LEARNING_RATE, Schedule
from latency.graph.choices import Selection
from latency.graph.ir import Graph
from latency.placement import runs_on_npu
from search_spaces.architecture import Architecture
from search_spaces.imported.architecture import ImportedArchitecture
from search_spaces.imported.offers import LEAST_SHARE, Offers
from search_spaces.imported.space import part_of, with_choices
from search_spaces.spaces import max_subnet, min_subnet
from search_spaces.supernet.module import Supernet
from search_spaces.supernet.transfer import extract

_SEARCH_SHARE, _FIRST_CUT = 0.3, 0.2
_PEAK_RATE = PEAK_LEARNING_RATE / 3


def fits(network: Graph, budgets: Budgets) -> bool:
    return runs_on_npu(network, budgets.device) and budgets.usage(budgets.judge(network)) <= 1


@dataclass(frozen=True)
class Pruning(Strategy):
    """`space` is of the parts of `network`, and `typical` is one that keeps the budgets."""

    network: Graph
    budgets: Budgets
    space: Graph
    typical: Graph
    search: Schedule

    @classmethod
    def over(cls, network: Graph, offers: Offers, budgets: Budgets, steps: int) -> Self:
        """The smallest network that `offers` allow must keep the budgets.

        Widths reach down to half of the share that just fits. Far narrower ones would only wear out the weights.
        """

        def ends(share: float) -> tuple[Graph, Graph, Graph]:
            space = with_choices(network, offers.down_to(max(LEAST_SHARE, share)))
            return space, space.select(min_subnet(space)), space.select(max_subnet(space))

        space, _, whole = ends(LEAST_SHARE)
        if fits(whole, budgets):
            return cls(network, budgets, space, whole, Schedule("search", 0, _PEAK_RATE, after=steps))
        share = highest_level(lambda share: budgets.usage(budgets.simulate(ends(share)[1])) <= 1) or 0.0
        narrowed, smallest, _ = ends(share / 2)
        search = search_schedule(steps, _SEARCH_SHARE)._replace(peak_rate=_PEAK_RATE)
        space = narrowed if fits(smallest, budgets) else space
        return cls(network, budgets, space, ends(share)[1], search)

    @property
    def workload(self) -> Workload:
        searching = [(self.space.select(max_subnet(self.space)), self.search.steps)] if self.search.steps else []
        return [*searching, (self.typical, self.search.after)]

    @property
    def fine_tuning(self) -> Schedule:
        return following(self.search)

    def choose(self, run: Run) -> tuple[Winner, Supernet]:
        supernet = inherited(run, self.space, self.network)
        describe = functools.partial(imported_architecture, run)
        if not self.search.steps:
            return Winner(architecture=describe(whole := max_subnet(self.space))), extract(supernet, whole)
        costs, teacher = SpaceCosts(self.space, self.budgets), self.teacher(run) if run.settings.distil else None
        done, sampled = 0, SampledSearch.read(run.folder)
        if sampled and (trained := sampled.supernet(self.space)):
            done, supernet = sampled.done, trained
        on_winner = functools.partial(self.begin_fine_tuning, run)
        pruned = train_supernet(
            run, costs, supernet, self.search, _FIRST_CUT, done, teacher, on_winner, pretrained=True
        )
        _store(run, pruned)
        return conclude(run, pruned, self.typical, describe)

    def graph_of(self, architecture: Architecture | ImportedArchitecture) -> Graph:
        return part_of(self.network, architecture.choices)

    def teacher(self, run: Run) -> Supernet:
        return Supernet(self.network)


def _store(run: Run, pruned: Pruned) -> None:
    """Keep the supernet as a model, within which a later search can choose as within any other.

    It has every channel and block again, but the winner's activations, to which its weights have adapted.
    """
    activations = {name: option for name, option in pruned.selection.items() if isinstance(option, str)}
    largest = extract(pruned.supernet, {**max_subnet(pruned.supernet.graph), **activations})
    network = folded_on_training_images(run, largest)
    assert run.dataset is not None
    network = replace(network, metadata={**network.metadata, **run.dataset.metadata})
    model = for_compiler(add_metadata(network, run.device, run.classes), run.device)
    run_outputs(run.folder).write(run.folder / SUPERNET_MODEL, model.SerializeToString())


def imported_architecture(run: Run, selection: Selection) -> ImportedArchitecture:
    """A part of the run's model. An empty selection is all of it."""
    settings, classes = run.settings, len(run.classes)
    assert settings.model is not None and settings.input_size is not None
    return ImportedArchitecture(
        source=Path(settings.model).name, input_size=settings.input_size, classes=classes, choices=dict(selection)
    )

"""The search stage, and `search` in a space or in a stored supernet."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from hardware.errors import InputError
from hardware.schema import Device
from hwnas.datasets import Dataset, Sample
from hwnas.nas.candidates import (
    Candidate,
    Range,
    candidate,
    candidates_of,
    member_at_budget,
    reachable_ranges,
    within_budgets,
)
from hwnas.nas.migration import space_as_begun
from hwnas.nas.selection import best_candidate, select_space
from hwnas.nas.stored import Parent, run_identity, supernet_folder, timing_correction
from hwnas.nas.strategies import Baseline, Gradient, Strategy, Winner
from hwnas.pipeline.board import Board
from hwnas.pipeline.job import Job, Model
from hwnas.pipeline.train import train_stage
from hwnas.pipeline.verification import require_runnable
from hwnas.runs.budgets import LEAST_USAGE, Budgets
from hwnas.runs.checkpoints import Checkpoints
from hwnas.runs.history import add_to_front
from hwnas.runs.records import read_record, write_record
from hwnas.runs.result import Result
from hwnas.runs.run import Run, finished_run
from hwnas.runs.settings import Settings, block_digests, digest, load_inputs, total_steps
from latency.graph.ir import Graph
from latency.placement import runs_on_npu
from latency.simulator import simulate
from latency.tables import table_latency
from search_spaces.spaces import SPACES, load_space, min_subnet
from search_spaces.supernet.module import Supernet

_EXPECTED_TABLE_SHARE = 0.9
_BASELINE_ROUNDS = 3
_PROBES, _PROBE_ROUNDS, _SETTLED = 3, 2, 0.15


@dataclass(frozen=True, kw_only=True)
class SearchJob(Job):
    """`source` names the searched networks in words, and `ranges` are the costs that they span."""

    source: str
    ranges: list[Range]
    strategy: Strategy

    @property
    def workload(self) -> list[tuple[Graph, int]]:
        return self.strategy.workload


def prepare(settings: Settings, board: Board) -> SearchJob:
    if settings.distil and settings.strategy != "gradient":
        raise InputError(f"The {settings.strategy} strategy trains no supernet to distil from. Leave out --distil.")
    if settings.supernet and settings.task is None:
        settings = replace(settings, task=finished_run(supernet_folder(Path(settings.supernet))).settings.task)
    settings, dataset, device = load_inputs(settings)
    parent = None if settings.supernet is None else Parent.of(settings, dataset.classes)
    settings, budgets = budgets_for(
        settings, device, timing_correction(settings, parent.result if parent else None, device)
    )

    def offered(budgets: Budgets) -> tuple[str, list[Candidate]]:
        if parent is None:
            space, candidates = select_space(settings, dataset, budgets)
            return space, _fitting_app(space, candidates, settings, budgets)
        outline = parent.outline
        graph = parent.graph_for(budgets)
        return "", [candidate(graph, outline.layout, outline.input_size, outline.classes, budgets, outline.scale)]

    budgets = corrected_by(board, settings, budgets, lambda budgets: offered(budgets)[1])
    space, candidates = offered(budgets)
    if parent is None:
        described = space_as_begun(space, settings).model_dump_json(exclude_defaults=True)
        identity = space if space in SPACES else digest(described)
        settings, source = settings.updated({"space": identity}, space=space), f"the {space} space"
    else:
        # A trained supernet names its own block.
        settings = settings.updated({"supernet": run_identity(parent.result.folder)}, blocks=None)
        source = f"the supernet of {parent.folder}"

    feasible, steps = within_budgets(candidates, budgets, source), total_steps(settings, dataset)
    strategy: Strategy
    if settings.strategy == "gradient":
        # A built-in space only places the guess, unless the budgets have room for all of it.
        bounded = space not in SPACES or all(budgets.usage(each.most) < LEAST_USAGE for each in feasible)
        strategy = Gradient(feasible, budgets, dataset.splits["train"], steps, parent, bounded)
    else:
        strategy = _baseline(settings, feasible, budgets, dataset.splits["train"], steps)
    require_runnable(strategy.workload[-1][0], device)
    settings = settings.updated(block_digests((c.layout, c.graph) for c in candidates))
    return search_job(settings, dataset, budgets, source, candidates, strategy)


def _fitting_app(name: str, candidates: list[Candidate], settings: Settings, budgets: Budgets) -> list[Candidate]:
    """The layouts that the app can run: square if it needs that, and without DFL if the NPU lacks its softmax."""
    if (app := budgets.app) is None:
        return candidates

    def smallest(each: Candidate) -> Graph:
        return each.graph.select(min_subnet(each.graph))

    if not (fitting := [each for each in candidates if not app.misfit(smallest(each))]):
        raise InputError(
            f"No layout of the {name} space fits {app.name}: {app.misfit(smallest(candidates[0]))}. "
            "Search a built-in space, without --input-size, --channels 1 and --nms-free."
        )
    sizes, layouts = [each.size for each in fitting], [each.layout for each in fitting]
    if app.square and not settings.input_size:
        sizes = [(max(size), max(size)) for size in sizes]
    if not app.box_bins and not all(runs_on_npu(app.form(smallest(each)), budgets.device) for each in fitting):
        layouts = [layout.model_copy(update={"box_bins": 1}) for layout in layouts]
    if (sizes, layouts) == ([each.size for each in fitting], [each.layout for each in fitting]):
        return fitting
    open_traits = dict.fromkeys(("blocks", "poolings", "necks", "heads", "strides", "box_bins", "nms", "channels"))
    space = load_space(name).model_copy(update=open_traits | {"layouts": tuple(layouts)})
    return [each for size in sorted(set(sizes)) for each in candidates_of(space, size, fitting[0].classes, budgets)]


def corrected_by(
    board: Board, settings: Settings, budgets: Budgets, offered: Callable[[Budgets], Sequence[Candidate]]
) -> Budgets:
    """`budgets`, corrected by timings of untrained networks that just keep them, and judged by the board from then on.

    If the correction is large, other networks are now at the budget, so it is made once more.
    """
    if not board.steers or not (settings.max_latency_ms or settings.min_fps):
        return budgets
    for _ in range(_PROBE_ROUNDS if board.timings.correction is None else 0):
        ratios = [
            ms / simulate(budgets.deployed(network), budgets.device, budgets.precision).latency_ms
            for network in _probes(offered(budgets), budgets, np.random.default_rng(settings.seed))
            if (ms := board.time(network, budgets, required=True))
        ]
        board.timings.correction, before = float(np.median(ratios)), budgets.correction
        budgets = Budgets.of(settings, budgets.device, board.timings.correction)
        if abs(math.log(budgets.correction / before)) < _SETTLED:
            break
    return board.judging(Budgets.of(settings, budgets.device, board.timings.correction or 1.0))


def _probes(candidates: Sequence[Candidate], budgets: Budgets, random: np.random.Generator) -> list[Graph]:
    """Networks at the budgets, or else the nearest, each of another candidate while there are enough."""
    misses = [max(budgets.usage(each.least), LEAST_USAGE / budgets.usage(each.most), 1) for each in candidates]
    nearest = [each for each, miss in zip(candidates, misses, strict=True) if miss == min(misses)]
    drawn = (nearest[index] for index in np.resize(random.permutation(len(nearest)), _PROBES))
    return [
        each.graph.select(member_at_budget(each, budgets, random if turn >= len(nearest) else None))
        for turn, each in enumerate(drawn)
    ]


def _baseline(
    settings: Settings, candidates: Sequence[Candidate], budgets: Budgets, samples: Sequence[Sample], steps: int
) -> Baseline:
    """Without the entrants that a board finds over budget. If that is all of them, smaller ones are drawn."""
    untimed = replace(budgets, timer=None)  # A baseline draws many more networks than it enters.
    best, sizes = best_candidate(candidates, untimed, samples), [each.size for each in candidates]
    for _ in range(_BASELINE_ROUNDS):
        drawn = Baseline.named(str(settings.strategy), best, sizes, untimed, steps, settings.seed)
        usages = [budgets.usage(budgets.judge(each.graph())) if budgets.timer else 0 for each in drawn.entrants]
        if kept := [each for each, usage in zip(drawn.entrants, usages, strict=True) if usage <= 1]:
            return replace(drawn, entrants=kept)
        tighter = (m._replace(limit=m.limit / min(usages)) if m.unit == "ms" else m for m in untimed.measures)
        untimed = replace(untimed, measures=tuple(tighter))
    return drawn


def budgets_for(settings: Settings, device: Device, correction: float = 1.0) -> tuple[Settings, Budgets]:
    """A search's budgets, and its settings with the digest of their latency table."""
    budgets = Budgets.of(settings, device, correction)
    if math.isinf(budgets.limits.min()):
        raise InputError(
            "A search needs a budget. Give --max-latency-ms, --min-fps, --max-memory-kib, --max-weights-kib, "
            "--max-energy-mj or --on-chip."
        )
    if settings.latency_table is not None:
        settings = settings.updated({"latency_table": digest(Path(settings.latency_table).read_bytes())})
    return settings, budgets


def search_job(
    settings: Settings,
    dataset: Dataset,
    budgets: Budgets,
    source: str,
    candidates: Sequence[Candidate],
    strategy: Strategy,
) -> SearchJob:
    """The job in which `strategy` chooses among the networks of `candidates`, and its choice is fine-tuned."""
    typical, _ = strategy.workload[-1]
    reach = max(budgets.usage(c.most) for c in within_budgets(candidates, budgets, source))
    warnings = list(dataset.warnings)
    if reach < LEAST_USAGE:
        warnings.append(
            f"the largest network of {source} uses only {reach:.0%} of the budget, so there is little to choose; "
            "a larger --input-size, --space or model would use more"
        )
    if (
        budgets.table
        and (share := table_latency(typical, budgets.device, budgets.table).table_share) < _EXPECTED_TABLE_SHARE
    ):
        warnings.append(
            f"the latency table supplies {share:.0%} of a typical network's latency, and the cost model the rest; "
            f"`hwnas table` lists every layer, given this input size, class count and {source}"
        )
    return SearchJob(
        settings=settings,
        budgets=budgets,
        classes=dataset.classes,
        dataset=dataset,
        start=Model(typical),
        stages=(partial(search_stage, strategy), partial(train_stage, strategy.fine_tuning)),
        trains=tuple(graph for graph, _ in strategy.workload),
        warnings=tuple(warnings),
        review=partial(_review_usage, reach),
        source=source,
        ranges=reachable_ranges(candidates, budgets),
        strategy=strategy,
    )


def search_stage(strategy: Strategy, run: Run, model: Model) -> Model:
    """Let `strategy` choose a network, which `winner.json` keeps while it is fine-tuned.

    A checkpoint of the fine-tuning belongs to that winner, even if a newly fitted device would now favour another.
    """
    path = run.folder / "winner.json"
    if Checkpoints(run.folder, "train").exist:
        winner = read_record(path, Winner)
        network = Supernet(strategy.graph_of(winner.architecture))
    else:
        winner, network = strategy.choose(run)
        write_record(path, winner)
        add_to_front(run.folder, [])
        if run.budgets.timer:
            run.budgets.timer(network.graph)  # Mostly known by now. It stands in if the last timing fails.
    teacher = strategy.teacher(run) if run.settings.distil else None
    return replace(model, graph=network.graph, network=network, teacher=teacher, **dict(winner))


def _review_usage(reach: float, run: Run, model: Model, result: Result) -> Result:
    """Costs rise in steps, and at a spill or a plateau of memory the next step may be over the budget."""
    usage = run.budgets.usage(run.budgets.simulate(model.graph, result.measured_latency_ms))
    if usage >= LEAST_USAGE or reach < LEAST_USAGE:
        return result
    return result.with_warnings(
        f"the winner uses only {usage:.0%} of its tightest budget, as the next larger networks break one; "
        "another --input-size may use more"
    )

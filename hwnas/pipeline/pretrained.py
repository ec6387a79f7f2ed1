"""`search --from` and `train MODEL.onnx`: fine-tune a user's model, pruned or whole."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Self

from hardware.errors import InputError
from hardware.schema import Device
from hwnas.adapting.optimising import apply_rewrites
from hwnas.adapting.rewrites import split_slices
from hwnas.datasets import Dataset
from hwnas.datasets.classes import Renaming, respelling, spelled_as, stated_renaming
from hwnas.datasets.dataset import stated_white_level
from hwnas.models.detector import as_detector
from hwnas.models.evaluation import evaluate_on
from hwnas.models.inputs import PREPROCESSING_KEY
from hwnas.models.pretrained import read_pretrained
from hwnas.nas.candidates import Candidate, candidate, within_budgets
from hwnas.nas.from_model import Pruning, fits, imported_architecture
from hwnas.nas.stored import as_front, require_same_classes, timing_correction
from hwnas.nas.trials import scores_of, split_for_search
from hwnas.pipeline.board import Board
from hwnas.pipeline.job import Job, Model
from hwnas.pipeline.search import SearchJob, budgets_for, corrected_by, search_job
from hwnas.pipeline.sizing import best_size, fits_whole, without_idle_strides
from hwnas.pipeline.train import train_stage
from hwnas.pipeline.verification import require_runnable
from hwnas.runs.budgets import Budgets
from hwnas.runs.history import add_to_front
from hwnas.runs.hosts import broadcast
from hwnas.runs.result import Original, Result
from hwnas.runs.run import Run, finished_run, supernet_model
from hwnas.runs.settings import Settings, branch_options, digest, load_inputs, total_steps
from hwnas.tasks import TASKS, task_named, task_of
from hwnas.tasks.detect import Detect
from hwnas.tasks.detect.families import ANCHORS_KEY, name_classes
from hwnas.training.pretrained import inherited
from hwnas.training.recipe import PEAK_LEARNING_RATE, Schedule
from latency.graph.builder import GraphBuilder
from latency.graph.ir import Graph
from latency.graph.metadata import ONE_TO_ONE, head_outputs
from latency.graph.size import Size
from latency.placement import off_npu, runs_on_npu
from latency.simulator import simulate
from search_spaces.imported.classes import with_classes
from search_spaces.imported.coupling import mixes_channels
from search_spaces.imported.head import up_to_stride, with_branches, with_new_head
from search_spaces.imported.offers import LEAST_SHARE, Offers
from search_spaces.imported.pyramid import BACKBONE
from search_spaces.imported.resizing import resized
from search_spaces.imported.space import with_choices
from search_spaces.imported.weights import untrained
from search_spaces.layout import Layout
from search_spaces.spaces import min_subnet
from search_spaces.supernet.trainable import require_trainable

_PEAK_RATE = PEAK_LEARNING_RATE / 3
_EPOCH_SHARE = 0.5
"""By default, of the epochs that random weights get."""
_LONGEST_SIDE = 640
"""For a classifier, whose own size says nothing about what a detector needs."""


@dataclass(frozen=True)
class PretrainedModel:
    """A user's model, read for one run.

    Attributes:
        original: the model as it came, up to its raw head, or else to the feature maps that are kept.
        names: of its classes. A model that names none has the dataset's, if their number agrees.
        adapted: with the dataset's classes, and the rewrites that suit the device.
        new_classes: those of the dataset that the model does not know, or all if it gets a new head.
        new_shapes: the run learns keypoints or masks that the model does not have.
        keeps_function: `adapted` detects all that the run asks for, just as `original` does.
    """

    path: Path
    original: Graph
    names: tuple[str, ...]
    adapted: Graph
    new_classes: tuple[str, ...]
    new_shapes: bool
    keeps_function: bool
    warnings: tuple[str, ...]

    @classmethod
    def read(cls, settings: Settings, dataset: Dataset, budgets: Budgets) -> Self:
        path, classes = Path(str(settings.model)), dataset.classes
        original, stated, assumptions, _ = read_pretrained(path, settings.input_size, settings.hints)
        require_trainable(original)
        task = task_of(original)
        names, about_names = name_classes(stated, task.classes, classes) if task else ((), [])
        names = spelled_as(names, classes)
        keeps_head, warnings = isinstance(task, Detect), [*assumptions]
        new = tuple(name for name in classes if not keeps_head or name not in names)
        graph = original if keeps_head else with_new_head(original)
        # Training centres its pictures, wherever the model had them.
        outdated = (ANCHORS_KEY, PREPROCESSING_KEY)
        graph = replace(graph, metadata={key: text for key, text in graph.metadata.items() if key not in outdated})
        change = ", and gets a new neck and head" if _is_backbone(original) else " and neck, and gets a new head"
        warnings += about_names if keeps_head else [f"{path.name} keeps its backbone{change}"]
        if not (task or _is_backbone(original) or task_named(settings.task).shapes):
            warnings.append(f"{path.name} has an unknown head, and learns only boxes unless you give --task")
        renaming = stated_renaming(dataset.origin, classes)
        rows = [_row_for(name, names, renaming) if keeps_head else None for name in classes]
        if keeps_head and (unknown := [name for name, row in zip(classes, rows, strict=True) if row is None]):
            listed = ", ".join(f"{name!r:.40}" for name in unknown[:5]) + (" and more" if len(unknown) > 5 else "")
            warnings.append(f"{path.name} has no class named {listed}; what it lacks is learnt from the start")
        graph = with_classes(graph, rows)
        graph, with_own_branches = with_branches(graph, branch_options(settings, dataset)[0]), graph
        if new_shapes := graph is not with_own_branches and task_named(settings.task).shapes is not None:
            warnings.append(f"{path.name} has no {settings.task} outputs for this dataset, so it learns new ones")
        graph = _for_channels(graph, settings.channels)
        graph = _with_free_splits(apply_rewrites(graph, budgets.device, budgets.precision)[0], budgets.device)
        if settings.nms_free:
            graph = replace(graph, metadata={**graph.metadata, **ONE_TO_ONE})
        keeps_function = graph.input_shape == original.input_shape and not new and not settings.nms_free
        return cls(path, original, names, graph, new, new_shapes, keeps_function and not new_shapes, tuple(warnings))

    @property
    def identity(self) -> str:
        """A digest of the weights, which may lie in other files than `path`."""
        return digest(b"".join(t.value.tobytes() for t in self.original.tensors.values() if t.value is not None))


def _row_for(name: str, known: Sequence[str], renaming: Renaming) -> int | None:
    """The model's class from whose weights a dataset's class starts: itself, or one that was merged into it.

    >>> [_row_for(name, ["car", "sign"], {"Car": "vehicle"}) for name in ("sign", "vehicle", "cat")]
    [1, 0, None]
    """
    members = [old for old, new in renaming.items() if new == name]
    wanted = (name, *members, *respelling(known, members))
    return next((known.index(each) for each in wanted if each in known), None)


def _is_backbone(network: Graph) -> bool:
    return bool(head_outputs(network, BACKBONE))


def _for_channels(network: Graph, channels: int | None) -> Graph:
    """For one channel, the stem's filters are summed over the colours, which keeps the function on grey images."""
    image, tensors = network.tensors[network.inputs[0]], dict(network.tensors)
    if image.shape[1] in (1, 3) and channels in (None, image.shape[1]):
        return network
    stems = [node for node in network.nodes if image.name in node.inputs]
    if (image.shape[1], channels) != (3, 1) or not all(node.op == "Conv" and mixes_channels(node) for node in stems):
        raise InputError(
            f"The model reads {image.shape[1]} channels at node {stems[0].name!r}, and cannot be made to read "
            f"{channels or 3}. Give a model for RGB or grey images, and leave out --channels."
        )
    for weight in (tensors[node.inputs[1]] for node in stems):
        assert weight.value is not None
        summed = weight.value.sum(1, keepdims=True)
        tensors[weight.name] = replace(weight, shape=summed.shape, value=summed)
    return replace(network, tensors=tensors | {image.name: replace(image, shape=(1, 1, *image.shape[2:]))})


def _with_free_splits(network: Graph, device: Device) -> Graph:
    """The parts of a split get widths of their own, so a chip that takes only even splits gets slices."""
    g, step = GraphBuilder(), device.channel_alignment
    if not runs_on_npu(g.build(*g.split(g.conv(g.input(step, 16, 16), [step, 2 * step]))).select({}), device):
        for (name,) in split_slices.places(network):
            network = split_slices.rewrite(network, name, device)
    return network


def prepare(given: Settings, board: Board, begun: Settings | None) -> Job:
    """`begun` are the settings of the run that is continued, if there is one."""
    if given.model is None:
        given = replace(given, model=str(supernet_model(given.supernet)))
    elif given.supernet:
        raise InputError("--from and --supernet each name the weights to start from. Give one of them.")
    if given.task is None:
        stated = read_pretrained(str(given.model), given.input_size, given.hints).task
        given = replace(given, task=stated if stated in {task.name for task in TASKS.values()} else None)
    return _search_job(given, board, begun) if given.command == "search" else _training_job(given)


def _training_job(given: Settings) -> Job:
    settings, dataset, device = load_inputs(given)
    budgets = Budgets.of(settings, device)
    start = PretrainedModel.read(settings, dataset, budgets)
    require_runnable(start.adapted, device)
    settings, dataset = _fitted_to(start, given, settings, dataset)
    schedule = Schedule("train", total_steps(settings, dataset), _PEAK_RATE)
    return Job(
        settings=settings,
        budgets=budgets,
        classes=dataset.classes,
        dataset=dataset,
        start=Model(start.adapted),
        stages=(_inherit, partial(train_stage, schedule), partial(_keep_the_better, start)),
        trains=(untrained(start.adapted),),
        warnings=(*dataset.warnings, *start.warnings),
        review=partial(_with_original, start),
    )


def _inherit(run: Run, model: Model) -> Model:
    """The model's weights in a trainable network, with batch norm put back."""
    network = inherited(run, untrained(model.graph), model.graph)
    return replace(model, graph=network.graph, architecture=imported_architecture(run, {}), network=network)


def _fitted_to(
    start: PretrainedModel, given: Settings, settings: Settings, dataset: Dataset
) -> tuple[Settings, Dataset]:
    """The settings with the model's digest, its size and a shorter training, and the dataset at its white level."""
    epochs = given.epochs or math.ceil(_EPOCH_SHARE * (settings.epochs or 1))
    settings = settings.updated({"model": start.identity}, epochs=epochs, input_size=start.adapted.input_size)
    return settings, dataset.with_white_level(stated_white_level(start.original.metadata), widen=True)


def _search_job(given: Settings, board: Board, begun: Settings | None) -> SearchJob:
    if given.space or given.blocks or given.strategy != "gradient":
        raise InputError(f"The search space is {given.model}. Leave out --space, --blocks and --strategy.")
    settings, dataset, device = load_inputs(given)
    if parent := (finished_run(Path(given.supernet)) if given.supernet else None):
        require_same_classes(parent, dataset.classes)
    settings, budgets = budgets_for(settings, device, timing_correction(settings, parent, device))
    start = PretrainedModel.read(settings, dataset, budgets)
    if settings.distil and start.new_classes:
        cause = "to a new head" if start.new_classes[0] in start.names else "which it lacks"
        raise InputError(f"{start.path} cannot teach the class {start.new_classes[0]!r} {cause}. Leave out --distil.")
    if settings.distil and start.new_shapes:
        raise InputError(f"{start.path} cannot teach {settings.task} outputs that it lacks. Leave out --distil.")

    offers, source = Offers(start.adapted, device), f"the space of {start.path.name}"
    space = with_choices(start.adapted, offers.down_to(LEAST_SHARE))
    for name, reason in off_npu(space.select(min_subnet(space)), device).items():
        raise InputError(
            f"{device.name} cannot run node {name!r} of {start.path} on its NPU: {reason}. No search can remove it: "
            "replace that layer, or use `hwnas adapt`, which may leave it to the CPU."
        )

    @cache
    def sized(correction: float) -> Graph:
        if begun is None:
            return _sized(start, offers, Budgets.of(settings, device, correction), dataset, settings.input_size)
        network = resized(start.adapted, settings.input_size or begun.input_size or start.adapted.input_size)
        return up_to_stride(network, begun.coarsest_stride or math.inf)

    def only(budgets: Budgets) -> list[Candidate]:
        """A layout only tells the supernets of one space apart, and here there is one."""
        space = with_choices(sized(budgets.correction), offers.down_to(LEAST_SHARE))
        return [candidate(space, Layout(), space.input_size, len(dataset.classes), budgets)]

    budgets = corrected_by(board, settings, budgets, only)
    network, candidates = sized(budgets.correction), only(budgets)
    if network.outputs != start.adapted.outputs:
        settings = replace(settings, coarsest_stride=head_outputs(network)[-1].stride)
        start = replace(start, keeps_function=False)
    start = replace(start, adapted=network)
    settings, dataset = _fitted_to(start, given, settings, dataset)
    within_budgets(candidates, budgets, source)
    strategy = Pruning.over(start.adapted, offers, budgets, total_steps(settings, dataset))
    dropped = (
        f"the residual block that ends at {name} is left out, since {device.name}'s NPU cannot run {reason}"
        for name, reason in offers.dropped.items()
    )
    job = search_job(settings, dataset, budgets, source, candidates, strategy)
    job = replace(job, warnings=(*job.warnings, *start.warnings, *dropped))
    if parent:
        return replace(job, stages=(*job.stages, partial(_beside, parent)))
    return replace(
        job,
        stages=(*job.stages, partial(_keep_the_better, start)),
        review=lambda run, model, result: _with_original(start, run, model, job.review(run, model, result)),
    )


def _sized(start: PretrainedModel, offers: Offers, budgets: Budgets, dataset: Dataset, size: Size | None) -> Graph:
    """The model at `size`, or else at the best one. It keeps its own if it is a detector that fits, or for a table."""
    network, is_backbone, samples = start.adapted, _is_backbone(start.original), dataset.splits["train"]
    if size is None and not budgets.table and (is_backbone or not fits_whole(network, budgets)):
        longest = max(*network.input_size, _LONGEST_SIDE * is_backbone)
        size = best_size(network, offers.down_to(LEAST_SHARE), budgets, samples, longest)
    return without_idle_strides(resized(network, size or network.input_size), budgets, samples)


def _beside(parent: Result, run: Run, model: Model) -> Model:
    """A derived run is compared with its parent. The supernet that it began with is no model of the user's."""
    add_to_front(run.folder, as_front(parent, run.device))
    return model


def _keep_the_better(start: PretrainedModel, run: Run, model: Model) -> Model:
    """The user's model, if it fits and scores higher on a slice of the training split. Both may have seen it."""
    if start.keeps_function and fits(start.adapted, run.budgets):
        _, samples = split_for_search(run, run.settings.seed)
        theirs, ours = (scores_of(run, graph, samples).fitness for graph in (start.adapted, model.graph))
        if broadcast(theirs > ours):
            return Model(start.adapted, imported_architecture(run, {}))
    return model


def _with_original(start: PretrainedModel, run: Run, model: Model, result: Result) -> Result:
    """Adds the model as it came, costed up to its raw head. It has no scores if it knows none of the classes."""
    scores = None
    if run.dataset is not None and not set(start.names).isdisjoint(run.classes):
        scores = evaluate_on(as_detector(start.original, run.device, start.names), run.dataset)
    plan = simulate(start.original, run.device, run.budgets.precision)
    return result.model_copy(update={"original": Original.of(plan, scores, returned=model.graph is start.adapted)})

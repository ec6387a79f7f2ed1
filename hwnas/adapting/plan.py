"""What will be done to a detector, settled before its run starts, so that a refusal leaves nothing behind."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hardware.errors import InputError
from hardware.schema import Device
from hwnas.adapting.activations import replace_slow_activations
from hwnas.adapting.optimising import cost_of, round_trip
from hwnas.datasets import Dataset
from hwnas.datasets.classes import spelled_as
from hwnas.models.detector import ADAPTED
from hwnas.models.inputs import InputForm
from hwnas.models.reader import CutDetector, kept_metadata
from hwnas.models.splicing import Postprocess, has_nms, selects_boxes, with_tail
from hwnas.runs.result import Rewrite
from hwnas.runs.settings import Settings
from hwnas.tasks.detect import Detect
from hwnas.tasks.detect.families import name_classes
from hwnas.tasks.detect.head import OUTPUT, with_decoding
from latency.graph.ir import Graph
from latency.graph.onnx_runner import run, runnable
from latency.graph.rewrites.editing import remove_dead_nodes


@dataclass(frozen=True)
class AdaptPlan:
    """The work on one detector for one device.

    Attributes:
        body: the original's, as the device's compiler would read it.
        student: `body` with other activations, if it is to be distilled.
        postprocess: adds the user's own tail to the head. Without it, `model.onnx` gets our decoding.
        keeps_outputs: `model.onnx` is to have the outputs of the user's file.
        rewrites: those that gave `body`.
        swaps: those that give `student`.
    """

    detector: CutDetector
    body: Graph
    student: Graph | None
    classes: tuple[str, ...]
    postprocess: Postprocess | None
    keeps_outputs: bool
    rewrites: tuple[Rewrite, ...]
    swaps: tuple[Rewrite, ...]
    warnings: tuple[str, ...]


def plan_for(
    detector: CutDetector, settings: Settings, device: Device, precision: str | None, dataset: Dataset | None
) -> AdaptPlan:
    if dataset is not None and (unfit := detector.input.unfit_for_pictures(detector.body.input_shape[1])):
        raise InputError(f"{settings.model} takes {unfit}, and --data gives RGB or grey pictures. Leave --data out.")
    body = round_trip(replace(detector.body, metadata=kept_metadata(detector.body) | ADAPTED), device)
    postprocess, keeps_outputs, about_tail = _choose_postprocess(detector)
    classes, about_classes = _classes(detector, settings, dataset)
    rewrites, warnings = _import_rewrites(detector, body, device, precision), [*about_tail, *about_classes]
    warnings += detector.assumptions
    student, swaps = (body, []) if settings.keep_activations else replace_slow_activations(body, device, precision)
    if swaps and dataset is None:
        gains = " and ".join(swap.title for swap in swaps)
        warnings.append(f"with --data, adapt would {gains}, for {swaps[-1].latency_ms:.3g} ms before other rewrites")
        swaps = []
    if swaps:
        _require_trainable(body, student)
    changed = student if swaps else None
    return AdaptPlan(
        detector, body, changed, classes, postprocess, keeps_outputs, (*rewrites,), (*swaps,), (*warnings,)
    )


def _choose_postprocess(detector: CutDetector) -> tuple[Postprocess | None, bool, list[str]]:
    """The postprocess (None for our decoding), whether the file's outputs are kept, and warnings."""
    body, tail, source = detector.body, detector.tail, detector.source
    is_plain = isinstance(detector.task, Detect) and detector.input == InputForm() and len(source.inputs) == 1
    if is_plain and has_nms(tail):
        return None, False, ["model.onnx ends before the original's NMS, with every box and its scores"]
    if is_plain and not tail.graph.node:
        return None, False, []
    # Our decoding would make a grey model take RGB.
    if is_plain and body.input_shape[1] != 1 and _decodes_as_ours(detector):
        return None, True, []
    postprocess = partial(with_tail, tail=tail, source=source, form=detector.input)
    if custom := next((node for node in tail.graph.node if node.domain not in ("", "ai.onnx")), None):
        warning = f"model.onnx keeps the custom operator {custom.op_type}, so only its head was checked"
        return postprocess, False, [warning]
    return postprocess, True, []


def _decodes_as_ours(detector: CutDetector) -> bool:
    """Whether the tail has the one output of our decoding, with the same values for a random head."""
    body, tail, rng = detector.body, detector.tail, np.random.default_rng(0)
    if not detector.decodes or selects_boxes(tail) or [value.name for value in tail.graph.output] != [OUTPUT]:
        return False
    heads = {name: rng.normal(0, 2, body.shape(name)).astype(np.float32) for name in body.outputs}
    theirs, ours = (run(model, [OUTPUT], [heads])[0][OUTPUT] for model in (tail, runnable(with_decoding(body))))
    return theirs.shape == ours.shape and np.allclose(theirs, ours, rtol=1e-3, atol=1e-3)


def _classes(detector: CutDetector, settings: Settings, dataset: Dataset | None) -> tuple[tuple[str, ...], list[str]]:
    """The class names, and what was assumed about them."""
    if (task := detector.task) is None:
        return detector.names, []
    names, assumed = name_classes(detector.names, task.classes, dataset.classes if dataset else ())
    if dataset and isinstance(task, Detect) and set(spelled_as(names, dataset.classes)).isdisjoint(dataset.classes):
        found = f"detects {names[0]!r:.40}" if detector.names else f"has {task.classes} classes without names"
        raise InputError(
            f"{settings.model} {found}, but no class of the dataset. Classes match by name: give the model's own "
            "dataset, or its classes with --names."
        )
    return names, assumed


def _import_rewrites(detector: CutDetector, body: Graph, device: Device, precision: str | None) -> list[Rewrite]:
    """The changes that importing made: the cut, batch norms, the input's form, transposes and the opset."""
    whole = detector.source.graph
    as_written = remove_dead_nodes(replace(whole, outputs=body.outputs))
    removed = Counter(node.op for node in as_written.nodes) - Counter(node.op for node in detector.body.nodes)
    cut, opset = len(remove_dead_nodes(whole).nodes) - len(as_written.nodes), device.operators.export_opset
    title = "cut decoding and NMS off" if has_nms(detector.tail) else "cut decoding off"
    refusal = device.operators.format_refusal(whole.opset, whole.ir_version)
    rewrites = [
        Rewrite(title=title, places=cut, latency_ms=cost_of(body, device, precision).latency_ms),
        Rewrite(title="fold batch norm", places=removed["BatchNormalization"]),
        Rewrite(title="take RGB from 0 to 1", places=(detector.input.colours, detector.input.top) != ("RGB", 1)),
        Rewrite(title="cancel transposes", places=removed["Transpose"]),
        Rewrite(title=f"convert opset {whole.opset} to {opset}", places=whole.opset != opset, needed=bool(refusal)),
    ]
    return [rewrite for rewrite in rewrites if rewrite.places]


def _require_trainable(*graphs: Graph) -> None:
    from search_spaces.supernet.trainable import require_trainable  # It imports JAX, which only training needs.

    try:
        for graph in graphs:
            require_trainable(graph)
    except InputError as error:
        raise InputError(f"{error} With --keep-activations, adapt needs no training.") from None

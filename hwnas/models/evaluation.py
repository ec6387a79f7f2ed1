"""Scoring an ONNX detector on a dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from hardware.device_files import DeviceLike
from hardware.errors import InputError
from hwnas.datasets.classes import ClassesLike, entries_of, renamed, renaming_for
from hwnas.datasets.dataset import Dataset, Sample
from hwnas.datasets.reading import load_split, split_for, with_any_shapes
from hwnas.models.detector import Detector
from hwnas.models.hints import Hints
from hwnas.models.predictor import checked_min_score
from hwnas.profiling import Profile, profile
from hwnas.tasks.detect.curves import Matches, OperatingPoint, operating_point
from hwnas.tasks.detect.metrics import Scores, score_detections
from hwnas.tasks.scores import ClassScores, Scored, ShapeScores

_NOTHING_MAP50, _POOR_MAP50 = 0.01, 0.25
"""A model fails below the first. Below the second it fails if it does far better on another form of input."""
_IMAGES_FOR_CAUSE = 8


@dataclass(frozen=True)
class Evaluation(OperatingPoint, Scored):
    """COCO scores from 0 to 1, and the figures of an `OperatingPoint`: precision, recall, their curves and confusion.

    `synthetic` marks scores on generated shapes, which say nothing about real data. `cost` is the simulation of the
    same file on a device, if one was given. `failure` says that the model finds nothing, and the likely cause.
    All of these are of boxes. `shape_scores` are of keypoints or masks, also as `pose_map50` and the like.
    """

    map50: float
    map50_95: float
    per_class: Mapping[str, ClassScores]
    split: str
    images: int
    synthetic: bool
    warnings: tuple[str, ...]
    cost: Profile | None = None
    failure: str | None = None
    shape_scores: ShapeScores | None = None


def evaluate(
    model: str | Path,
    data: str | Path | Dataset,
    *,
    split: str | None = None,
    device: DeviceLike | None = None,
    min_score: float | None = None,
    agnostic_nms: bool = False,
    classes: ClassesLike | None = None,
    colours: str | None = None,
    input_range: int | None = None,
    names: str | Path | Sequence[str] | None = None,
    anchors: str | Sequence[float] | None = None,
) -> Evaluation:
    """Score an ONNX detector, matching classes by name. The last four options say what its file may not.

    `split` is `val` by default, but a lone COCO file is scored whole, unless hwnas trained the model on it. `device`
    adds the simulated cost of the whole file, box decoding included. It does not change the scores, which come from
    ONNX Runtime on the CPU. Precision, recall and confusion are at `min_score`, by default the threshold of best F1.
    `agnostic_nms` lets a box suppress those of other classes too. `classes` keeps, drops or merges those of both the
    dataset and the model; by default the dataset's are treated as in the model's training.
    """
    min_score = min_score and checked_min_score(min_score)
    detector = Detector(model, Hints.of(colours, input_range, names, anchors))
    cost = None if device is None else profile(model, device, input_size=detector.size)
    return replace(evaluate_on(detector, data, split, min_score, agnostic_nms, entries_of(classes)), cost=cost)


def evaluate_on(
    detector: Detector,
    data: str | Path | Dataset,
    split: str | None = None,
    min_score: float | None = None,
    agnostic_nms: bool = False,
    classes: Sequence[str] | None = None,
) -> Evaluation:
    """`evaluate`, for a detector that is open already."""
    if isinstance(data, Dataset):
        dataset, split = data, split_for(split, list(data.splits))
    else:
        load = partial(load_split, data, split, detector.trained_on)
        kind = detector.task.shapes if detector.task else None
        dataset = with_any_shapes(load, kind).with_white_level(detector.white_level)
        (split,) = dataset.splits
        dataset = dataset if classes else renamed(dataset, detector.renaming)
    detector = detector.for_classes(dataset.classes)
    known, detector = list(dict.fromkeys([*dataset.classes, *detector.names])), detector.spelled_as(dataset.classes)
    if classes:
        renaming = renaming_for(classes, known)
        dataset, detector = renamed(dataset, renaming), detector.renamed(renaming)
    if set(detector.names).isdisjoint(dataset.classes):
        raise InputError(
            f"{detector.label} detects {listed(detector.names)}, but the dataset's classes are "
            f"{listed(dataset.classes)}. Classes match by name: pass the model's own dataset, or give --names."
        )

    samples = dataset.splits[split]
    misfit = detector.task and samples[0].shapes and detector.task.misfit(samples[0].shapes)
    found = detector.detect_all(samples, dataset.classes, agnostic_nms, bool(samples[0].shapes) and not misfit)
    scores, matches, failure = score_detections(found, samples, dataset.classes), Matches(found, samples), None
    warnings = (*dataset.warnings, *detector.assumptions, *([f"{misfit}, so only boxes are scored"] if misfit else []))
    if (map50 := _known_map50(detector, scores)) is not None and map50 < _POOR_MAP50:
        if not detector.trained_here:
            failure = _diagnose(detector, map50, samples, dataset.classes)
        elif map50 < _NOTHING_MAP50:
            warnings += ("the model finds next to nothing; train it for longer",)
    if (own := scores.shape_scores) and own.per_class and own.map50 < _NOTHING_MAP50 and scores.map50 >= _POOR_MAP50:
        finding = f"its boxes are found, but its {own.metric} mAP50 is {own.map50:.3f}"
        if detector.trained_here:
            warnings += (f"{finding}; train it for longer",)
        else:
            failure = failure or f"{finding}; check that the labels mean what the model's did, and are in that order"
    if unknown := [name for name in scores.per_class if name not in detector.names]:
        warnings += (f"the model has no class named {listed(unknown)}, and scores zero there",)
    point = operating_point(matches, dataset.classes, scores.precision_by_recall, min_score)
    rates = matches.rates([point.min_score])
    per_class = {
        name: replace(own, precision=rates.precision[row].item(), recall=rates.recall[row].item())
        for row, (name, own) in enumerate(scores.per_class.items())
    }
    facts = (split, len(samples), dataset.synthetic, warnings)
    evaluation = Evaluation(scores.map50, scores.map50_95, per_class, *facts, failure=failure, **vars(point))
    return replace(evaluation, shape_scores=scores.shape_scores)


def _score(detector: Detector, samples: Sequence[Sample], classes: Sequence[str]) -> Scores:
    return score_detections(detector.detect_all(samples, classes), samples, classes)


def _known_map50(detector: Detector, scores: Scores) -> float | None:
    """The mean AP50 of the classes that the model has and the images show, if there are any."""
    known = [each.ap50 for name, each in scores.per_class.items() if name in detector.names]
    return sum(known) / len(known) if known else None


def _diagnose(detector: Detector, map50: float, samples: Sequence[Sample], classes: Sequence[str]) -> str | None:
    """Why a model with that poor score fails, if it does. Other inputs are tried on a few images, then any class."""
    few = [sample for sample in samples if len(sample.boxes)][:_IMAGES_FOR_CAUSE]
    forms = [replace(detector.input, colours=colours, top=top) for colours in ("RGB", "BGR") for top in (1, 255)]
    tried = {form: _known_map50(detector, _score(detector.taking(form), few, classes)) or 0 for form in forms}
    best, own = max(forms, key=tried.__getitem__), tried[detector.input]
    verdict = f"it finds next to nothing in {len(samples)} labelled images (mAP50 {map50:.3f})"
    if tried[best] > max(_POOR_MAP50, 3 * own):
        flags = f"--colours {best.colours.lower()} --input-range {best.top}"
        return f"{verdict}: with {flags} it reaches {tried[best]:.2f} on {len(few)} of them, so give those"
    if map50 >= _NOTHING_MAP50:
        return None
    unlabelled = [replace(sample, labels=0 * sample.labels, crowd_labels=0 * sample.crowd_labels) for sample in few]
    found = [each._replace(labels=0 * each.labels) for each in detector.detect_all(few, detector.names)]
    if score_detections(found, unlabelled, ["any"]).map50 > _POOR_MAP50:
        return f"{verdict}: its boxes fit but their classes do not, so give --names in the model's own order"
    return (
        f"{verdict}: no other range or order of colours helps, so it is untrained, was trained on other pictures, or "
        "needs a mean and deviation or --anchors that its file does not hold"
    )


def listed(names: Sequence[str]) -> str:
    listed = ", ".join(f"{name!r:.40}" for name in names[:5])
    return f"{listed} and {len(names) - 5} more" if len(names) > 5 else listed

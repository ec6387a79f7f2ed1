"""COCO mean average precision of a detector on labelled images."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from hwnas.datasets.classes import spelled_as
from hwnas.datasets.dataset import Sample
from hwnas.datasets.images import GREY, read_sample
from hwnas.datasets.letterbox import Letterbox, letterbox
from hwnas.datasets.shapes import Shapes
from hwnas.tasks.detect.nms import Detections, split_output, suppress
from hwnas.tasks.scores import ClassScores, Scored, ShapeScores
from hwnas.tasks.task import Decoded, Task

MIN_SCORE = 0.001
KEPT_PER_CLASS = 100


@dataclass(frozen=True)
class Scores(Scored):
    """Means over the classes in `per_class`, which are those that have boxes to find.

    `precision_by_recall` has each one's precision at IoU 0.5 and 101 levels of recall.
    """

    map50: float
    map50_95: float
    per_class: Mapping[str, ClassScores]
    precision_by_recall: Mapping[str, Sequence[float]] = field(default_factory=dict)
    shape_scores: ShapeScores | None = None


def score(
    run: Callable[[np.ndarray], np.ndarray],
    size: tuple[int, int],
    class_names: Sequence[str],
    samples: Sequence[Sample],
    dataset_classes: Sequence[str],
    *,
    nms: bool = True,
) -> Scores:
    """The scores of what `detect_all` finds. A class that the detector lacks scores zero."""
    found = detect_all(run, size, class_names, samples, dataset_classes, nms=nms)
    return score_detections(found, samples, dataset_classes)


def detect_all(
    run: Callable[[np.ndarray], np.ndarray],
    size: tuple[int, int],
    class_names: Sequence[str],
    samples: Sequence[Sample],
    dataset_classes: Sequence[str],
    *,
    nms: bool = True,
    padding: int = GREY,
    agnostic: bool = False,
    centred: bool = True,
) -> list[Detections]:
    """Each sample's detections, in its pixels and the dataset's class numbers. Classes match by name.

    `run` maps one image (1, 3, H, W), RGB in 0..1, to an output (1, 4 + classes, N), and `size` is (H, W).
    """
    rule = {"min_score": MIN_SCORE, "per_class": KEPT_PER_CLASS, "nms": nms, "agnostic": agnostic}
    boxed = (letterbox(read_sample(sample), size, padding, centred) for sample in samples)
    found = (detections_in([np.asarray(run(each.pixels))], each, len(class_names), None, **rule) for each in boxed)
    return renumbered(found, class_names, dataset_classes)


def detections_in(outputs: Decoded, boxed: Letterbox, classes: int, task: Task | None, **rule: Any) -> Detections:
    """What `suppress` keeps by that `rule`, in the picture's pixels. A `task` adds its shapes."""
    (rows,), *maps = outputs
    rows, end = rows[:, np.isfinite(rows).all(0)], 4 + classes
    found = suppress(*split_output(rows[None, :end]), **rule)
    boxes = boxed.restore(found.boxes)
    shapes = task.shapes_of(rows[end:, found.anchors].T, maps, boxes, boxed) if task else None
    return found._replace(boxes=boxes, shapes=shapes)


def renumbered(found: Iterable[Detections], names: Sequence[str], classes: Sequence[str]) -> list[Detections]:
    """Detections of the classes `names`, numbered as in `classes`, and without those that it lacks."""
    index_of_name = {name: index for index, name in enumerate(classes)}
    numbers, result = np.array([index_of_name.get(name, -1) for name in spelled_as(names, classes)]), []
    for boxes, scores, labels, _, shapes in found:
        kept = np.flatnonzero(numbers[labels] >= 0)
        result.append(
            Detections(boxes[kept], scores[kept], numbers[labels[kept]], None, shapes and shapes.select(kept))
        )
    return result


def score_detections(detections: Sequence[Detections], samples: Sequence[Sample], classes: Sequence[str]) -> Scores:
    """`detections` holds one item for each sample, in the sample's pixels and the dataset's class numbers.

    Their shapes are scored too, if both have some.
    """
    scores, shapes = _scores(detections, samples, classes, None), samples[0].shapes if samples else None
    if shapes is None or type(detections[0].shapes) is not type(shapes):
        return scores
    own = _scores(detections, samples, classes, shapes)
    return replace(scores, shape_scores=ShapeScores(shapes.metric, own.map50, own.map50_95, own.per_class))


def _scores(
    detections: Sequence[Detections], samples: Sequence[Sample], classes: Sequence[str], kind: Shapes | None
) -> Scores:
    """Of the boxes, or of shapes of that `kind`."""
    per_class, by_recall = {}, {}
    counted = [s.labels[~s.difficult & (s.shapes.known if kind and s.shapes else True)] for s in samples]
    # Class by class, as the evaluator needs a Python object for every box.
    for label, name in enumerate(classes):
        if wanted := sum(np.count_nonzero(labels == label) for labels in counted):
            truth, found = list(_truth(samples, label, bool(kind))), list(_found(detections, label, bool(kind)))
            precision = _precision(truth, found, samples, kind)
            per_class[name] = ClassScores(int(wanted), float(precision[0].mean()), float(precision.mean()))
            by_recall[name] = precision[0].tolist()
    count = max(1, len(per_class))
    return Scores(
        sum(scores.ap50 for scores in per_class.values()) / count,
        sum(scores.ap50_95 for scores in per_class.values()) / count,
        per_class,
        by_recall,
    )


def _truth(samples: Sequence[Sample], label: int, with_shapes: bool) -> Iterator[dict[str, Any]]:
    for image, sample in enumerate(samples):
        # COCO ignores a box whose area is out of range, in just the way that VOC ignores a difficult one.
        for index, record in _records(image, sample.boxes, sample.labels == label, with_shapes and sample.shapes):
            yield record | {"area": -1.0} if sample.difficult[index] else record
        crowds = _records(image, sample.crowd_boxes, sample.crowd_labels == label, with_shapes and sample.crowd_shapes)
        yield from (record | {"iscrowd": 1} for _, record in crowds)


def _found(detections: Sequence[Detections], label: int, with_shapes: bool) -> Iterator[dict[str, Any]]:
    for image, found in enumerate(detections):
        for index, record in _records(image, found.boxes, found.labels == label, with_shapes and found.shapes):
            yield record | {"score": float(found.scores[index])}


def _records(
    image: int, boxes: np.ndarray, chosen: np.ndarray, shapes: Shapes | Literal[False] | None
) -> Iterator[tuple[int, dict[str, Any]]]:
    """The index and the COCO annotation of each `chosen` object."""
    for index, (x1, y1, x2, y2) in zip(np.flatnonzero(chosen).tolist(), boxes[chosen].tolist(), strict=True):
        record = {"image_id": image, "category_id": 1, "bbox": [x1, y1, x2 - x1, y2 - y1], "area": 1.0, "iscrowd": 0}
        yield index, record | shapes.coco_record(index) if shapes else record


def _precision(
    truth: list[dict[str, Any]], found: list[dict[str, Any]], samples: Sequence[Sample], kind: Shapes | None
) -> np.ndarray:
    """One class's precision at 10 IoU thresholds and 101 levels of recall."""
    if not found:
        return np.zeros((10, 101))

    def indexed(records: list[dict[str, Any]]) -> COCO:
        for number, record in enumerate(records, 1):
            record["id"] = number
        images = [{"id": index, "width": each.width, "height": each.height} for index, each in enumerate(samples)]
        return COCO({"images": images, "categories": [{"id": 1}], "annotations": records})

    iou_type, options = (kind.iou_type, kind.evaluator_options) if kind else ("bbox", {})
    evaluation = COCOeval_faster(indexed(truth), indexed(found), iou_type, print_function=lambda *_: None, **options)
    evaluation.params.areaRng, evaluation.params.areaRngLbl = [[0, 1e10]], ["all"]
    evaluation.params.maxDets = [KEPT_PER_CLASS]
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation.eval["precision"][:, :, 0, 0, 0]


def drift(expected: Iterable[np.ndarray], found: Iterable[np.ndarray]) -> float:
    """The mean of two shares: overlap that boxes lose, and score that moves. Anchors count by their float score.

    The arguments have a decoded output (1, 4 + classes, anchors) for each image.
    """
    sums = []
    for (a,), (b,) in zip(expected, found, strict=True):
        weights = a[4:].max(0)
        sums.append(
            [(weights * (1 - _iou(a[:4], b[:4]))).sum(), weights.sum(), np.abs(a[4:] - b[4:]).sum(), a[4:].sum()]
        )
    lost, weight, moved, total = np.sum(sums, axis=0)
    return float(np.nan_to_num((lost / (weight + 1) + moved / (total + 1)) / 2, nan=1.0))


def _iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of boxes (4, anchors), as centre and size. Two empty boxes agree."""
    sides = np.minimum(a[:2] + a[2:] / 2, b[:2] + b[2:] / 2) - np.maximum(a[:2] - a[2:] / 2, b[:2] - b[2:] / 2)
    shared = sides.clip(0).prod(0)
    return np.asarray((shared + 1e-6) / (a[2:].prod(0) + b[2:].prod(0) - shared + 1e-6))

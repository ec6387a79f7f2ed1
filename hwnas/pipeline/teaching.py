"""`--teacher`: another detector labels each picture once, at its own size, before training begins.

So its head and strides do not matter, and it costs one inference for each picture, not one for each epoch.
"""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel

from hardware.errors import InputError
from hwnas.datasets import Dataset, Sample
from hwnas.datasets.classes import stated_renaming
from hwnas.models.detector import Detector
from hwnas.models.evaluation import evaluate_on, listed
from hwnas.models.hints import NO_HINTS
from hwnas.models.onnx_model import load_with_weights
from hwnas.runs.hosts import broadcast
from hwnas.runs.options import OnProgress, Progress
from hwnas.runs.records import FORMAT_VERSION, as_json, read_record, run_outputs
from hwnas.runs.settings import Settings, digest
from hwnas.tasks.detect.curves import best_threshold
from hwnas.tasks.detect.nms import DEFAULT_MIN_SCORE, Detections
from hwnas.tasks.detect.pseudo_labels import labelled_by, refined_by, typical_hit

LABELS = "teacher.json"

_IMAGES_TO_CHECK, _IMAGES_FOR_THRESHOLD = 32, 256
_LEAST_MAP50 = 0.1
_LABELLED_SHARE = 0.25
"""Of the pictures that training draws, at least. Many unlabelled ones would otherwise drown the true labels."""


class TeacherLabels(BaseModel):
    """`teacher.json`.

    Attributes:
        min_score: the teacher's threshold of best F1 on the training split.
        sure_score: the median score of its hits there.
        found: for each training and then each unlabelled picture, its path and the detections over `min_score`: corners
            in its pixels, score and class number.
    """

    min_score: float
    sure_score: float
    found: list[tuple[str, list[tuple[float, float, float, float, float, int]]]]


@dataclass(frozen=True)
class Teacher:
    """A detector that knows classes of a run's dataset, under their names there."""

    detector: Detector
    identity: str
    warnings: tuple[str, ...]

    @classmethod
    def open(cls, settings: Settings, dataset: Dataset) -> Self:
        """Raises if it cannot teach this dataset, which a few of the training pictures show."""
        path = Path(str(settings.teacher))
        if any(sample.shapes for sample in dataset.splits["train"]):
            raise InputError("A teacher gives only boxes, and this run learns more than those. Leave out --teacher.")
        detector = Detector(path, NO_HINTS if settings.model else settings.hints).for_classes(dataset.classes)
        warnings = [f"the teacher: {text}" for text in detector.assumptions]
        renaming = stated_renaming(dataset.origin, dataset.classes)
        detector = detector.spelled_as([*renaming, *dataset.classes])
        if renaming and renaming != detector.renaming:
            detector = detector.renamed(renaming)
        present = {dataset.classes[label] for sample in dataset.splits["train"] for label in sample.labels.tolist()}
        lacking = sorted(present - set(detector.names))
        remedy = f"Fine-tune it first with `hwnas train {path} --data {settings.data}`, and let that model teach."
        if len(lacking) == len(present) or (lacking and dataset.unlabelled):
            effect = "can teach nothing" if len(lacking) == len(present) else "would teach that those are background"
            raise InputError(
                f"The teacher detects {listed(detector.names)}, but not {listed(lacking)}, so it {effect}. Classes "
                f"match by name, which --names and --classes can change. {remedy}"
            )
        warnings += [f"the teacher does not know {listed(lacking)}, which only the labels teach"] if lacking else []

        known = [number for number, name in enumerate(dataset.classes) if name in detector.names]
        few = _spread([s for s in dataset.splits["train"] if np.isin(s.labels, known).any()], _IMAGES_TO_CHECK)
        scores = evaluate_on(detector, replace(dataset, splits={"train": _as_seen_by(detector, few)}), "train")
        map50 = np.mean([each.ap50 for name, each in scores.per_class.items() if name in detector.names] or 1)
        if scores.failure:
            raise InputError(f"{path} cannot teach: {scores.failure}. {remedy}")
        if map50 < _LEAST_MAP50:
            raise InputError(f"{path} cannot teach: its mAP50 on {len(few)} training images is {map50:.3f}. {remedy}")
        return cls(detector, digest(load_with_weights(path).SerializeToString()), tuple(warnings))

    def teach(
        self, folder: Path, dataset: Dataset, on_progress: OnProgress | None
    ) -> Callable[[Sequence[Sample]], Sequence[Sample]]:
        """A function from training samples to those to learn from in their place. The run's `folder` keeps the work."""
        train, path = dataset.splits["train"], folder / LABELS
        if not path.exists():
            content = {"format_version": FORMAT_VERSION} | broadcast(as_json(self._label(dataset, on_progress)))
            run_outputs(folder).write(path, json.dumps(content, separators=(",", ":")).encode())
        labels = read_record(path, TeacherLabels)
        if len(labels.found) != len(train) + len(dataset.unlabelled):
            raise InputError(f"{path} is for other pictures. Restore it, or use another --out.")
        found = [_detections(rows) for _, rows in labels.found]
        refined = {s: refined_by(each, s, labels.sure_score) for s, each in zip(train, found, strict=False)}
        return partial(_mixed, refined, list(map(labelled_by, found[len(train) :], _unlabelled(dataset))))

    def _label(self, dataset: Dataset, on_progress: OnProgress | None) -> TeacherLabels:
        pictures, done = [*dataset.splits["train"], *_unlabelled(dataset)], 0

        def detect(sample: Sample) -> Detections:
            nonlocal done
            (found,) = self.detector.detect_all(_as_seen_by(self.detector, [sample]), dataset.classes)
            done += 1
            if on_progress:
                on_progress(Progress("label", done, len(pictures), math.nan))
            return found

        first = {sample: detect(sample) for sample in _spread(dataset.splits["train"], _IMAGES_FOR_THRESHOLD)}
        min_score = best_threshold(list(first.values()), list(first)) or DEFAULT_MIN_SCORE
        sure_score = max(min_score, typical_hit(list(first.values()), list(first)))
        rows = [(str(each.image), _rows(first.get(each) or detect(each), min_score)) for each in pictures]
        return TeacherLabels(min_score=min_score, sure_score=sure_score, found=rows)


def _mixed(refined: dict[Sample, Sample], unlabelled: Sequence[Sample], samples: Sequence[Sample]) -> list[Sample]:
    repeats = max(1, math.ceil(len(unlabelled) / len(refined) * _LABELLED_SHARE / (1 - _LABELLED_SHARE)))
    return [*[refined[sample] for sample in samples] * repeats, *unlabelled]


def _unlabelled(dataset: Dataset) -> list[Sample]:
    return _on_scale(dataset.unlabelled, dataset.white_level)


def _as_seen_by(detector: Detector, samples: Sequence[Sample]) -> list[Sample]:
    return _on_scale(samples, detector.white_level)


def _on_scale(samples: Sequence[Sample], white_level: int | None) -> list[Sample]:
    return [replace(s, white_level=white_level) if s.white_level and white_level else s for s in samples]


def _spread(samples: Sequence[Sample], count: int) -> Sequence[Sample]:
    return samples[:: -(-len(samples) // count)]


def _rows(found: Detections, min_score: float) -> list[tuple[float, float, float, float, float, int]]:
    table = np.column_stack([found.boxes, found.scores, found.labels]).astype(float).round(3)
    return list(map(tuple, table[found.scores > min_score].tolist()))


def _detections(rows: Sequence[tuple[float, ...]]) -> Detections:
    table = np.reshape(rows, (-1, 6))
    return Detections(table[:, :4], table[:, 4], table[:, 5].astype(int))

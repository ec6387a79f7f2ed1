"""A dataset after cleaning, whatever form it came in."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

SPLITS = ("train", "val", "test")


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """One image. Sizes and boxes (x1, y1, x2, y2) are in pixels of the upright picture."""

    image: Path
    width: int
    height: int
    checksum: int
    boxes: np.ndarray  # (N, 4) float32
    labels: np.ndarray  # (N,) int32
    difficult: np.ndarray  # (N,) bool: trained on, but neither a hit nor a miss when scored
    crowd_boxes: np.ndarray  # (K, 4) float32: not trained on, and detections inside them are not scored
    crowd_labels: np.ndarray  # (K,) int32


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labels in memory and images on disk. `warnings` counts everything that cleaning changed."""

    format: str
    classes: tuple[str, ...]
    splits: Mapping[str, Sequence[Sample]]
    warnings: tuple[str, ...] = ()
    synthetic: bool = False

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the classes, training images and their boxes, which does not depend on where they lie."""
        digest = hashlib.sha256(ascii(self.classes).encode())
        for sample in self.splits["train"]:
            digest.update(f"{sample.checksum},{len(sample.labels)};".encode())
            digest.update(sample.boxes.tobytes() + sample.labels.tobytes())
        return digest.hexdigest()[:16]

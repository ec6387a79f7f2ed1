"""A sheet of samples with their boxes drawn, which shows at a glance whether the labels were read as meant."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from hardware.errors import InputError
from hwnas.datasets.dataset import Sample
from hwnas.datasets.drawing import caption, draw_boxes
from hwnas.datasets.folders import is_image
from hwnas.datasets.images import GREY, fitted_size, read_image, resize

SAMPLES = 16
CELL_PX = 400
GAP_PX = 4


def check_sheet_path(path: Path) -> None:
    if not is_image(path):
        raise InputError(f"The sheet {path} needs an image suffix. End its name with .jpg or .png.")


def write_sheet(samples: Sequence[Sample], classes: Sequence[str], path: Path) -> None:
    shown = choose_samples(samples)
    columns = math.ceil(math.sqrt(len(shown)))
    pitch = CELL_PX + GAP_PX
    sheet = Image.new("RGB", (columns * pitch, math.ceil(len(shown) / columns) * pitch), (GREY,) * 3)
    for index, sample in enumerate(shown):
        width, height = fitted_size(sample.width, sample.height, (CELL_PX, CELL_PX))
        cell = Image.fromarray(resize(read_image(sample.image, shrink_to_side=CELL_PX), width, height))
        labels = sample.labels.tolist()
        boxes = sample.boxes * ((width / sample.width, height / sample.height) * 2)
        draw_boxes(cell, boxes, labels, [caption(label, classes[label]) for label in labels])
        row, column = divmod(index, columns)
        sheet.paste(cell, (column * pitch + (pitch - width) // 2, row * pitch + (pitch - height) // 2))
    path.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(path, quality=90)


def choose_samples(samples: Sequence[Sample]) -> list[Sample]:
    """A seeded draw in which images that add a class come first, so that rare classes show too."""
    order = np.random.default_rng(0).permutation(len(samples)).tolist()
    seen: set[int] = set()
    first = []
    for index in order:
        if not seen.issuperset(labels := samples[index].labels.tolist()):
            seen.update(labels)
            first.append(index)
    return [samples[index] for index in list(dict.fromkeys(first + order))[:SAMPLES]]

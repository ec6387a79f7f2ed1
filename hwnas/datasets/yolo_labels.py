"""YOLO label files: one text file for each image, and one object on each line."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np

from hardware.errors import InputError
from hwnas.datasets.documents import read_lines
from hwnas.datasets.folders import IMAGE_SUFFIXES, composed, names_in, subfolders
from hwnas.datasets.source import Entry, Kind, Row, as_array, number

# A fraction may overshoot the image; beyond this it is in other units.
MAX_OVERSHOOT = 0.5

_ROW_FORM = "Write `class centre-x centre-y width height`, or a class and the x y points of a polygon."


def read_label_file(path: Path, index_of_id: Mapping[int, int]) -> np.ndarray:
    """Rows (N, 6) in fractions of the image."""
    lines = [(line, text.partition("#")[0].split()) for line, text in read_lines(path)]
    return as_array(_parse_row(words, index_of_id, f"{path}, line {line}") for line, words in lines if words)


def _parse_row(words: list[str], index_of_id: Mapping[int, int], place: str) -> Row:
    if len(words) < 5 or len(words) % 2 == 0:
        raise InputError(f"{place}: {len(words)} values make neither a box nor a polygon. {_ROW_FORM}")
    class_id, *values = [number(word, place) for word in words]
    if not class_id.is_integer() or int(class_id) not in index_of_id:
        raise InputError(
            f"{place}: class {words[0]} is not in the list of classes, which runs from {min(index_of_id)} to "
            f"{max(index_of_id)}. Correct the label, or add the class to the list."
        )
    worst = min(values) if min(values) < -MAX_OVERSHOOT else max(values)
    if not -MAX_OVERSHOOT <= worst <= 1 + MAX_OVERSHOOT:
        raise InputError(
            f"{place}: {worst:g} is not a fraction from 0 to 1. If these are pixels, divide them by the image's "
            "width and height."
        )
    label = index_of_id[int(class_id)]
    if len(values) == 4:
        x, y, width, height = values
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2, label, Kind.ORDINARY
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]), label, Kind.ORDINARY


def label_images(images: Iterable[Path], index_of_id: Mapping[int, int]) -> list[Entry]:
    """Each image with the labels of the text file that shares its name."""
    folders: dict[Path, dict[str, Path]] = {}
    entries = []
    for image in images:
        folder = image.parent
        if folder not in folders:
            folders[folder] = _label_files(folder)
        file = folders[folder].get(composed(image.stem))
        entries.append(Entry(image, file, read_label_file(file, index_of_id) if file else as_array([])))
    return entries


def first_label_line(path: Path) -> int | None:
    """Where the labels of a text file start, or None if it is empty or something else, such as a README."""
    try:
        line, text = next(iter(read_lines(path)), (0, ""))
        values = [float(word) for word in text.split()]
    except ValueError:
        return None
    return line if len(values) >= 5 else None


def _label_files(image_folder: Path) -> dict[str, Path]:
    """The label files for a folder of images, by name. One that has no image is refused."""
    stems = _names_by_stem(image_folder, IMAGE_SUFFIXES).keys()
    for folder in _label_folders(image_folder):
        texts = {stem: folder / name for stem, name in _names_by_stem(folder, {".txt"}).items()}
        for stem, file in texts.items():
            if stem not in stems and (line := first_label_line(file)):
                raise InputError(
                    f"{file}, line {line}: these labels match no image, as {image_folder} has none named "
                    f"{file.stem!r}. Restore or rename the image, or remove the label file."
                )
        if not stems.isdisjoint(texts):
            return texts
    return {}


def _names_by_stem(folder: Path, suffixes: Collection[str]) -> dict[str, str]:
    parted = ((name, *name.rpartition(".")) for name in names_in(folder)[1])
    return {composed(stem): name for name, stem, dot, suffix in parted if dot + suffix.lower() in suffixes}


def _label_folders(image_folder: Path) -> list[Path]:
    """The same path with `labels` for its last `images`; failing that, the folder itself, or `labels` near it."""
    for folder in (image_folder, *image_folder.parents):
        if folder.name.lower() in ("images", "image", "imgs", "img", "jpegimages"):
            twins = [twin for twin in subfolders(folder.parent) if twin.name.lower() in ("labels", "label")]
            return [*(twin / image_folder.relative_to(folder) for twin in twins), image_folder]
    beside = image_folder.parent / "labels"
    return [image_folder, image_folder / "labels", beside / image_folder.name, beside]

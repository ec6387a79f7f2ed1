"""YOLO datasets: a yaml file that names the classes and the splits, or a bare folder with `classes.txt`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from hardware.errors import InputError
from hwnas.datasets.documents import read_lines, read_yaml
from hwnas.datasets.folders import exists, is_image, locate, split_named, split_of, walk
from hwnas.datasets.source import MAX_CLASSES, Flaw, Flaws, Source, class_list
from hwnas.datasets.yolo_labels import label_images

_NOTHING: tuple[object, ...] = (None, [], "", "~", "null", "Null", "NULL", "None")
_NAMES_FORM = "Write them as `names: [cat, dog]` or `names: {0: cat, 1: dog}`."


def is_class_file(path: Path) -> bool:
    return path.name.lower() in ("classes.txt", "_darknet.labels") or path.suffix.lower() == ".names"


def read_yolo_yaml(path: Path) -> Source:
    document = read_yaml(path)
    if not isinstance(document, dict):
        raise InputError(f"{path} does not describe a dataset. It needs the keys `train` and `names`.")
    settings = {key.lower(): value for key, value in document.items() if value not in _NOTHING}
    names = _names(settings, path)

    bases = _bases(settings.get("path"), path.parent)
    flaws = Flaws()
    images: dict[str, list[Path]] = defaultdict(list)
    for key, value in settings.items():
        split = split_named([key]) if key.isalpha() else None
        if split is None:
            continue
        for written in value if isinstance(value, list) else [value]:
            if not isinstance(written, str):
                raise InputError(f"{path}: `{key}` must be a folder, a text file of image paths, or a list of those.")
            if place := _find(written, bases):
                images[split] += _images_at(place, bases)
            elif split == "test":  # Roboflow writes this line whether or not it exports the split.
                flaws.add(Flaw.NO_TEST, written)
            else:
                raise InputError(f"{path}: `{key}: {written:.200}` was not found from {bases[0]}. Correct the path.")
    if not images:
        raise InputError(f"{path} names no images. Add a line such as `train: images/train`.")
    return replace(_label(images, names, path, flaws), synthetic=settings.get("synthetic") == "true")


def read_yolo_folder(root: Path, class_file: Path, files: Sequence[Path]) -> Source:
    """Splits come from lists such as `train.txt`, else from the folders' names."""
    names = dict(enumerate(name for _, name in read_lines(class_file)))
    images: dict[str, list[Path]] = defaultdict(list)
    for file in files:
        is_list = file.suffix.lower() == ".txt" and file.stem.isalpha() and file.parent == root
        if is_list and (split := split_named([file.stem])):
            images[split] += _listed_images(file, [root])
    if not images:
        found = [file for file in files if is_image(file)]
        # Where the images have folders of their own, one at the top is a preview.
        for image in [image for image in found if image.parent != root] or found:
            images[split_of(image, root) or "train"].append(image)
    return _label(images, names, class_file, Flaws())


def _label(images: Mapping[str, list[Path]], names: dict[int, str], place: Path, flaws: Flaws) -> Source:
    classes = class_list(names.values(), place)
    index_of_name = {name: index for index, name in enumerate(classes)}
    index_of_id = {class_id: index_of_name[name] for class_id, name in names.items()}
    splits = {split: label_images(found, index_of_id) for split, found in images.items()}
    flaws.add(Flaw.SAME_NAME, place, len(names) - len(classes))
    return Source("yolo", classes, splits, in_fractions=True, flaws=flaws)


def _names(settings: Mapping[str, Any], path: Path) -> dict[int, str]:
    """Class names by their ids in the label files."""
    names, count = settings.get("names"), _whole_number(settings.get("nc"))
    if names is None and count and count <= MAX_CLASSES:
        names = [f"class{index}" for index in range(count)]
    elif isinstance(names, str) and (file := locate(names, [path.parent])):
        names = [name for _, name in read_lines(file)]
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict):
        raise InputError(f"{path} has no list of class names. {_NAMES_FORM}")

    by_id = {}
    for key, name in names.items():
        class_id = _whole_number(key)
        if class_id is None or not isinstance(name, str) or not name.strip():
            raise InputError(f"{path}: entry {key!r:.40} of `names` is not a class id with a name. {_NAMES_FORM}")
        by_id[class_id] = name.strip()
    if count not in (None, len(by_id)):
        raise InputError(f"{path}: `nc` is {count}, but `names` has {len(by_id)} classes. Correct one of them.")
    return dict(sorted(by_id.items()))


def _whole_number(text: object) -> int | None:
    digits = text.removesuffix(".0") if isinstance(text, str) else ""
    return int(digits) if digits.isdecimal() and len(digits) < 10 else None


def _bases(root: object, folder: Path) -> list[Path]:
    """Where the splits' paths may start, likeliest first. A stale `path:` yields to the yaml file's own folder."""
    if not isinstance(root, str):
        return [folder]
    if exists(folder / root):
        return [folder / root, folder]
    moved = locate(root, [folder, folder.parent])
    return [folder, moved] if moved else [folder]


def _find(written: str, bases: Sequence[Path]) -> Path | None:
    # Roboflow's `../train/images` means the folder beside the yaml file, even if there is another one above it.
    if written.startswith("../") and exists(beside := bases[0] / written[3:]):
        return beside
    place = locate(written, bases)
    # A missing `valid/images` must not be shortened to some other `images`.
    split = split_named([PureWindowsPath(written).parent.name])
    if place and place.is_dir() and split not in (None, split_named([place.parent.name])):
        return None
    return place


def _images_at(place: Path, bases: Sequence[Path]) -> list[Path]:
    """The images that a split's path stands for: a folder, a text file that lists them, or one image."""
    if place.is_dir():
        return [file for file in walk(place) if is_image(file)]
    return [place] if is_image(place) else _listed_images(place, bases)


def _listed_images(list_file: Path, bases: Sequence[Path]) -> list[Path]:
    images = []
    for line, written in read_lines(list_file):
        if written.startswith("#"):
            continue
        image = locate(written, [list_file.parent, *bases])
        if image is None or not is_image(image):
            raise InputError(f"{list_file}, line {line}: there is no image {written!r:.200}. Correct or remove it.")
        images.append(image)
    return images

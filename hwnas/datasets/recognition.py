"""Recognising a dataset's form, and handing it to that form's reader."""

import os
from collections.abc import Sequence
from pathlib import Path

from hardware.errors import InputError
from hwnas.datasets.coco import read_coco_file, read_coco_folder
from hwnas.datasets.documents import read_yaml
from hwnas.datasets.folders import exists, is_image, listing, split_named, walk
from hwnas.datasets.source import Source
from hwnas.datasets.voc import read_voc_folder
from hwnas.datasets.yolo import is_class_file, read_yolo_folder, read_yolo_yaml
from hwnas.datasets.yolo_labels import first_label_line

_YAML_SUFFIXES = (".yaml", ".yml")


def read_source(written: str | Path) -> Source:
    # `Path.expanduser` raises on an unknown user, and `Path.resolve` would follow links out of the dataset.
    path = Path(os.path.abspath(os.path.expanduser(written)))  # noqa: PTH100, PTH111
    if not exists(path):
        raise InputError(f"There is no dataset at {written}. Pass its folder, or its yaml or json file.")
    if path.is_dir():
        source = _read_folder(path)
    elif path.suffix.lower() in _YAML_SUFFIXES:
        source = read_yolo_yaml(path)
    elif path.suffix.lower() == ".json":
        source = read_coco_file(path)
    else:
        raise InputError(f"{written} is not a dataset. Pass an unpacked folder, or a yaml or json file.")
    for name in [name for name, entries in source.splits.items() if not entries]:
        del source.splits[name]
    if not source.splits:
        raise InputError(f"{written} leads to no JPEG, PNG, BMP, WebP or TIFF image. Check its paths.")
    return source


def _read_folder(root: Path) -> Source:
    folders, top_files = listing(root)
    if yaml_file := _dataset_yaml(top_files):
        return read_yolo_yaml(yaml_file)
    # An archive often unpacks into a folder of its own.
    if len(folders) == 1 and not top_files and not split_named([folders[0].name]) and not folders[0].is_symlink():
        return _read_folder(folders[0])

    files = walk(root)
    class_file = min(filter(is_class_file, files), key=lambda file: len(file.parts), default=None)
    labels = next((file for file in files if file.suffix.lower() == ".txt" and first_label_line(file)), None)
    if class_file and labels:
        return read_yolo_folder(root, class_file, files)
    if source := read_coco_folder(root, files) or read_voc_folder(root, files):
        return source
    if labels:
        raise InputError(
            f"{root} has YOLO labels, such as {labels}, but no class names. Add a classes.txt with one name on each "
            "line, or pass the dataset's yaml file."
        )
    raise InputError(
        f"{root} holds {sum(map(is_image, files))} images and no labels. Pass a folder with a YOLO data.yaml or "
        "classes.txt, COCO json files, or Pascal VOC xml files."
    )


def _dataset_yaml(files: Sequence[Path]) -> Path | None:
    yamls = [file for file in files if file.suffix.lower() in _YAML_SUFFIXES]
    usual = [file for file in yamls if file.stem.lower() in ("data", "dataset")]
    found = usual or [file for file in yamls if _names_classes(read_yaml(file))]
    if len(found) > 1:
        raise InputError(f"{found[0]} and {found[1].name} both describe a dataset. Pass the one that you mean.")
    return found[0] if found else None


def _names_classes(document: object) -> bool:
    return isinstance(document, dict) and ("names" in document or {"nc", "train"} <= document.keys())

"""Recognising a dataset's form, and giving it the splits that training and scoring need."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from hardware.errors import InputError, suggest
from hwnas.datasets.cleaning import clean_split
from hwnas.datasets.coco import read_coco_file, read_coco_folder
from hwnas.datasets.dataset import SPLITS, Dataset, Sample
from hwnas.datasets.documents import read_yaml
from hwnas.datasets.folders import exists, is_image, listing, split_named, walk
from hwnas.datasets.source import Flaw, Source
from hwnas.datasets.voc import read_voc_folder
from hwnas.datasets.yolo import is_class_file, read_yolo_folder, read_yolo_yaml
from hwnas.datasets.yolo_labels import first_label_line

HELD_OUT_SHARE = 0.2
MAX_HELD_OUT = 5000

_YAML_SUFFIXES = (".yaml", ".yml")


def load_dataset(path: str | Path) -> Dataset:
    """Read and clean a YOLO, COCO or Pascal VOC dataset, from its folder or its yaml or json file.

    The result always has `train` and `val`: without a validation split, a seeded one is held out.
    """
    return _for_training(_read_source(path), path)


def load_split(path: str | Path, name: str | None) -> Dataset:
    """One split alone, for scoring, without opening the other splits' images.

    By default that is `val`, but a lone COCO file is taken whole, under the name `all`.
    """
    source = _read_source(path)
    whole = name is None and Path(path).suffix.lower() == ".json"
    name = "all" if whole else split_for(name, _splits_on_offer(source))
    if whole or "val" in source.splits or name == "test":
        samples = _usable(source, "train" if whole else name, path)
        warnings = tuple(source.flaws.warnings())
    else:
        dataset = _for_training(source, path)
        samples, warnings = list(dataset.splits[name]), dataset.warnings
    return Dataset(source.format, source.classes, {name: samples}, warnings, source.synthetic)


def split_for(name: str | None, available: Sequence[str]) -> str:
    """The split that a user means by `name`, such as `valid` for `val`."""
    split = "val" if name is None else split_named([name])
    if split is None or split not in available:
        raise InputError(f"The dataset has no split {name or 'val'!r}. {suggest(name or '', available)}")
    return split


def _splits_on_offer(source: Source) -> list[str]:
    return [name for name in SPLITS if name in source.splits or (name == "val" and "train" in source.splits)]


def _for_training(source: Source, path: str | Path) -> Dataset:
    if "train" not in source.splits:
        raise InputError(
            f"{path} has no training images, only {' and '.join(source.splits)}. Add a `train` split, or pass a "
            "COCO file itself to train on it."
        )
    splits = {name: _usable(source, name, path) for name in SPLITS if name in source.splits and name != "test"}
    if "test" in source.splits:  # It is often published without its labels.
        splits["test"] = clean_split(source, "test")
    _count_leaks(splits, source)

    notes = []
    if "val" not in splits:
        splits["train"], splits["val"] = _hold_out(splits["train"], path)
        notes.append(
            f"no validation split: {len(splits['val'])} of the {len(splits['train']) + len(splits['val'])} training "
            "images are held out as one, chosen with a fixed seed"
        )
    ordered = {name: splits[name] for name in SPLITS if splits.get(name)}
    return Dataset(source.format, source.classes, ordered, (*source.flaws.warnings(), *notes), source.synthetic)


def _usable(source: Source, name: str, path: str | Path) -> list[Sample]:
    samples = clean_split(source, name)
    if not any(len(sample.boxes) for sample in samples):
        causes = "".join(f" {warning.rstrip('.')}." for warning in source.flaws.warnings())
        raise InputError(
            f"{path}: the {name} split has no usable box.{causes} Check that labels and images share their names, "
            "and that YOLO labels lie in a `labels` folder beside `images`."
        )
    return samples


def _count_leaks(splits: Mapping[str, Sequence[Sample]], source: Source) -> None:
    # By content, since copies get new names. The first box guards against checksums that agree by chance.
    def identity(sample: Sample) -> tuple[int, bytes]:
        return sample.checksum, sample.boxes[:1].tobytes()

    trained = set(map(identity, splits["train"]))
    for name in ("val", "test"):
        for sample in splits.get(name, ()):
            source.flaws.add(Flaw.LEAKED, sample.image, identity(sample) in trained)


def _hold_out(samples: Sequence[Sample], path: str | Path) -> tuple[list[Sample], list[Sample]]:
    """Images with and without objects are drawn apart, so that both splits get boxes however rare those are."""
    labelled = [index for index, sample in enumerate(samples) if len(sample.boxes)]
    empty = [index for index, sample in enumerate(samples) if not len(sample.boxes)]
    if len(labelled) < 2:
        raise InputError(f"{path} has one image with boxes, too few for training and validation. Add more.")
    share = min(HELD_OUT_SHARE, MAX_HELD_OUT / len(samples))
    rng = np.random.default_rng(0)
    held = {
        *rng.permutation(labelled)[: max(1, round(share * len(labelled)))].tolist(),
        *rng.permutation(empty)[: round(share * len(empty))].tolist(),
    }
    return [sample for i, sample in enumerate(samples) if i not in held], [samples[i] for i in sorted(held)]


def _read_source(written: str | Path) -> Source:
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

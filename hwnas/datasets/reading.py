"""Loading a dataset with the splits that training and scoring need."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from hardware.errors import InputError, suggest
from hwnas.datasets.cleaning import clean_split
from hwnas.datasets.dataset import SPLITS, Dataset, Sample
from hwnas.datasets.folders import split_named
from hwnas.datasets.recognition import read_source
from hwnas.datasets.source import Flaw, Source

HELD_OUT_SHARE = 0.2
MAX_HELD_OUT = 5000


def load_dataset(path: str | Path) -> Dataset:
    """Read and clean a YOLO, COCO or Pascal VOC dataset, from its folder or its yaml or json file.

    The result always has `train` and `val`: without a validation split, a seeded one is held out.
    """
    return _for_training(read_source(path), path)


def load_split(path: str | Path, name: str | None) -> Dataset:
    """One split alone, for scoring, without opening the other splits' images.

    By default that is `val`, but a lone COCO file is taken whole, under the name `all`.
    """
    source = read_source(path)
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

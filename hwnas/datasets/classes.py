"""`--classes`: keep, drop, rename and merge classes.

It acts on a dataset that has been split, so that every choice of classes is scored on the same images.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hardware.errors import InputError, suggest
from hwnas.datasets.dataset import TRAINED_ON_KEY, Dataset, Sample
from hwnas.datasets.raw import Flaw, Flaws
from hwnas.datasets.splits import has_boxes

CLASSES_KEY = "hwnas.classes"
_REST = "*"

ClassesLike = str | Sequence[str | int] | Mapping[str, str | Sequence[str]]
Renaming = Mapping[str, str | None]
"""Each class's new name, or None if it is dropped, in the order of the new names. A class that it lacks stays."""


def entries_of(given: ClassesLike | None) -> tuple[str, ...] | None:
    """From entries between commas, a list of them, or a mapping of new names to old ones.

    >>> entries_of("person, vehicle=car+bus") == entries_of(["person", "vehicle=car+bus"])
    True
    >>> entries_of({"vehicle": ["car", "bus"]})
    ('vehicle=car+bus',)
    """
    if given is None:
        return None
    if isinstance(given, Mapping):
        olds = {new: old if isinstance(old, list | tuple) else [old] for new, old in given.items()}
        given = [f"{new}={'+'.join(map(str, old))}" for new, old in olds.items()]
    items = given.split(",") if isinstance(given, str) else given
    if not (entries := tuple(filter(None, (str(item).strip() for item in items)))):
        raise InputError("--classes holds no class. Give names between commas, as in person,vehicle=car+truck.")
    return entries


def renaming_for(entries: Sequence[str], names: Sequence[str]) -> Renaming:
    """What `entries` make of each of the classes `names`.

    >>> renaming_for(["vehicle=car+2", "cat"], ["cat", "car", "bus", "dog"])
    {'car': 'vehicle', 'bus': 'vehicle', 'cat': 'cat', 'dog': None}
    >>> renaming_for(["-cat"], ["cat", "dog"])
    {'cat': None, 'dog': 'dog'}
    """
    renaming: dict[str, str | None] = {}
    rest: str | None = None
    for entry in entries:
        new, olds = _parse(entry, names)
        for old in olds:
            if old == _REST and old not in names:
                rest = new
            elif renaming.setdefault(old, new) != new:
                raise InputError(f"--classes names {old!r:.40} twice. Give each class one place.")
    targets = set(renaming.values())
    rest = _REST if rest is None and targets == {None} else rest
    # A class that already has the name of a merged one belongs to it.
    renaming |= {name: name if name in targets or rest == _REST else rest for name in names if name not in renaming}
    if not any(renaming.values()):
        raise InputError("--classes drops every class. Keep at least one.")
    return renaming


def _parse(entry: str, names: Sequence[str]) -> tuple[str | None, list[str]]:
    """The new name and the old ones. A class's own name wins over the signs, so `C++` and `-5` can be named."""
    if entry not in names and entry.startswith("-"):
        return None, [_known(entry[1:], names)]
    if entry in names or "=" not in entry:
        return (name := _known(entry, names)), [name]
    new, _, olds = (part.strip() for part in entry.partition("="))
    if not new or new == _REST:
        raise InputError(f"--classes has {entry!r:.40}. Put the new name before the =, as in vehicle=car+truck.")
    return new, [_known(old, names) for old in ([olds] if olds in names else olds.split("+"))]


def _known(word: str, names: Sequence[str]) -> str:
    if (word := word.strip()) in names or word == _REST:
        return word
    if word.isdecimal() and len(word) < 9 and int(word) < len(names):
        return names[int(word)]
    raise InputError(f"--classes names {word!r:.40}, but there is no such class. {suggest(word, names):.400}")


def respelling(names: Sequence[str], known: Sequence[str]) -> Renaming:
    """Those of `names` that stand for one of the `known` classes, and for one only, but for case and separators.

    >>> respelling(["Traffic_Light", "cat", "Cat", "DOG"], ["traffic light", "cat", "dog", "Dog"])
    {'Traffic_Light': 'traffic light'}
    """

    def unmatched(own: Sequence[str], others: Sequence[str]) -> dict[str, str]:
        plain = {name: re.sub(r"[\s_-]", "", name.casefold()) for name in dict.fromkeys(own)}
        counts, taken = Counter(plain.values()), set(others)
        return {key: name for name, key in plain.items() if counts[key] == 1 and name not in taken}

    spellings = unmatched(known, names)
    return {name: spellings[key] for key, name in unmatched(names, known).items() if key in spellings}


def spelled_as(names: Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    """`names` after their `respelling`."""
    changes = respelling(names, known)
    return tuple(changes.get(name) or name for name in names)


def renumbering(renaming: Renaming, names: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """The classes that `names` become, and the new number of each, which is -1 if it is dropped."""
    present = set(names)
    ordered = [new for old, new in renaming.items() if old in present] + [n for n in names if n not in renaming]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(filter(None, ordered)))}
    return tuple(numbers), np.array([numbers.get(renaming.get(name, name) or "", -1) for name in names], np.int32)


def with_classes(dataset: Dataset, entries: Sequence[str] | None) -> Dataset:
    return renamed(dataset, renaming_for(entries, dataset.classes)) if entries else dataset


def renamed(dataset: Dataset, renaming: Renaming) -> Dataset:
    """An image that loses all its boxes stays, as background."""
    if not renaming:
        return dataset
    classes, numbers = renumbering(renaming, dataset.classes)
    splits = {name: [_renumbered(sample, numbers) for sample in samples] for name, samples in dataset.splits.items()}
    for name, samples in splits.items():
        if not has_boxes(samples) and (name != "test" or len(splits) == 1):
            raise InputError(f"The {name} split has no box of the classes that are kept. Give --classes others.")
    changed = {old: new for old, new in renaming.items() if old != new}
    origin = {CLASSES_KEY: json.dumps(changed)} | ({TRAINED_ON_KEY: dataset.fingerprint} if "train" in splits else {})
    result, stale = replace(dataset, classes=classes, splits=splits, origin=origin), absent_class_warnings(dataset)
    return replace(result, warnings=(*(w for w in dataset.warnings if w not in stale), *absent_class_warnings(result)))


def _renumbered(sample: Sample, numbers: np.ndarray) -> Sample:
    labels, crowds = numbers[sample.labels], numbers[sample.crowd_labels.astype(int)]
    # One box that was labelled with two of the merged classes is one object.
    first: dict[tuple[int, bytes], int] = {}
    keys = zip(labels.tolist(), map(np.ndarray.tobytes, sample.boxes), strict=True)
    is_first = np.array([first.setdefault(key, index) == index for index, key in enumerate(keys)], bool)
    return replace(sample, labels=labels, crowd_labels=crowds).select(is_first & (labels >= 0), crowds >= 0)


def stated_renaming(metadata: Mapping[str, str], own: Sequence[str]) -> Renaming:
    """How a model's training data was renamed, as far as that leads to the model's `own` classes."""
    try:
        stated = dict(json.loads(metadata.get(CLASSES_KEY, "{}")))
    except (ValueError, TypeError, RecursionError):
        return {}
    return {str(old): new for old, new in stated.items() if new in own or (new is None and old not in own)}


def absent_class_warnings(dataset: Dataset) -> list[str]:
    """For the classes that the scored split lacks, or has alone. That is `val`, or else the only split."""
    val = dataset.splits.get("val") or next(iter(dataset.splits.values()))
    scored = {label for sample in val for label in sample.labels[~sample.difficult].tolist()}
    trained = {label for sample in dataset.splits.get("train", val) for label in sample.labels.tolist()}
    unscored = [name for label, name in enumerate(dataset.classes) if label not in scored]
    untrained, flaws = [dataset.classes[label] for label in sorted(scored - trained)], Flaws()
    for flaw, names in ((Flaw.UNSCORED, unscored), (Flaw.UNTRAINED, untrained)):
        flaws.add(flaw, ", ".join(f"{name:.40}" for name in names[:10]), len(names))
    return flaws.warnings()

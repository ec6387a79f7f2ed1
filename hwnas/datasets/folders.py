"""Finding a dataset's files, and the splits that their paths name."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".bmp", ".webp", ".tif", ".tiff"})

_SPLIT_OF_WORD = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def walk(folder: Path) -> list[Path]:
    """Every file under `folder` that is not hidden, in a fixed order. Links are followed, but never in a circle."""
    files: list[Path] = []
    pending: list[tuple[Path, frozenset[Path]]] = [(folder, frozenset())]
    while pending:
        current, above = pending.pop()
        real = current.resolve()
        if real not in above:
            inner, found = listing(current)
            files += found
            pending += [(subfolder, above | {real}) for subfolder in reversed(inner)]
    return files


def listing(folder: Path) -> tuple[list[Path], list[Path]]:
    """The folders and the files directly in `folder`."""
    folders, files = names_in(folder)
    return [folder / name for name in folders], [folder / name for name in files]


def subfolders(folder: Path) -> list[Path]:
    return [folder / name for name in names_in(folder)[0]]


def names_in(folder: Path) -> tuple[list[str], list[str]]:
    """The names of the folders and of the files, sorted, without hidden ones and macOS's archive litter."""
    if not os.path.isdir(folder):  # noqa: PTH112 (see `exists`)
        return [], []
    with os.scandir(folder) as scan:
        found = sorted((item.name, item.is_dir()) for item in scan if not item.name.startswith((".", "__MACOSX")))
    return [name for name, inner in found if inner], [name for name, inner in found if not inner]


def exists(path: Path) -> bool:
    """Unlike `Path.exists`, this never raises for a name from a file that is too long to be a path."""
    return os.path.exists(path)  # noqa: PTH110


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def composed(name: str) -> str:
    """One spelling for the accented letters that macOS stores apart and other systems together."""
    return unicodedata.normalize("NFC", name)


def split_named(names: Iterable[str]) -> str | None:
    """The split in the first of `names` that has one, as in `valid`, `train2017` or `instances_val`."""
    for name in names:
        splits = {_SPLIT_OF_WORD[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLIT_OF_WORD}
        if len(splits) == 1:
            return splits.pop()
    return None


def split_of(file: Path, root: Path) -> str | None:
    """The split that the folders between `root` and `file` name; the innermost decides."""
    return split_named(reversed(file.parts[len(root.parts) : -1]))


def locate(written: str, bases: Iterable[Path]) -> Path | None:
    """Find a path that was written down elsewhere.

    It is tried against each of `bases` as it stands, and then without more and more of its leading folders, which
    mends Roboflow's `../train/images` and absolute paths from another machine.
    """
    parts = Path(written.replace("\\", "/")).parts
    folders = list(bases)
    for start in range(max(len(parts), 1)):
        for base in folders:
            candidate = Path(os.path.normpath(base.joinpath(*parts[start:])))
            if exists(candidate):
                return candidate
    return None

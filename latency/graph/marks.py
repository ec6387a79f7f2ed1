"""What a detector's metadata says of its head, its classes and its size."""

import ast
from collections.abc import Mapping

from latency.graph.size import Size

ONE_TO_ONE = {"hwnas.nms": "false"}
"""The head scores one anchor for each object."""

UNPAIRED = {"hwnas.head": "other"}
"""The outputs are not a box map and a class map for each stride."""

MAX_METADATA_CHARACTERS = 2**20


def needs_nms(metadata: Mapping[str, str]) -> bool:
    return not ONE_TO_ONE.items() <= dict(metadata).items()


def is_paired(metadata: Mapping[str, str]) -> bool:
    return not UNPAIRED.items() <= dict(metadata).items()


def _literal(text: str) -> object:
    try:
        return ast.literal_eval(text) if len(text) <= MAX_METADATA_CHARACTERS else None
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None


def class_names(text: str) -> tuple[str, ...]:
    """From a mapping of numbers to names, in Python's or JSON's spelling, or from a list."""
    names = _literal(text)
    if isinstance(names, dict):
        by_number = {str(key): name for key, name in names.items()}
        names = [by_number.get(str(number)) for number in range(len(names))]
    if isinstance(names, list | tuple) and all(isinstance(name, str | int) for name in names):
        return tuple(str(name).strip() for name in names)
    return ()


def stated_size(text: str) -> Size | None:
    """The height and width in `imgsz` metadata."""
    match _literal(text):
        case [int(height), int(width)] if height > 0 and width > 0:
            return height, width
    return None

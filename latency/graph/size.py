"""An input size as users write it."""

import re

from hardware.errors import InputError

Size = tuple[int, int]
"""Height and width in pixels."""

SizeLike = int | str | Size


def parse_size(size: SizeLike) -> Size:
    """Height and width from `256`, `"192x256"` or `(192, 256)`."""
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    match = re.fullmatch(r"\s*([1-9]\d{0,4})\s*(?:x\s*([1-9]\d{0,4})\s*)?", text.lower())
    if not match:
        raise InputError(f"{size!r} is not an input size. Write 256, or 192x256 with the height first.")
    return int(match[1]), int(match[2] or match[1])

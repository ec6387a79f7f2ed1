"""Numbers as spreadsheets write them, with a point or a comma for the decimal mark."""

import math
import re
from collections.abc import Iterable

# 1,234 and 1.234 are each a thousand in some countries and a little over one in the others.
AMBIGUOUS = re.compile(r"\+?[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL_MARK = re.compile(r"[+-]?[\d.,]*?([.,])\d+(?:e[+-]?\d+)?", re.IGNORECASE)


def without_spacing(text: str) -> str:
    """Spaces and apostrophes group thousands in some countries."""
    return re.sub(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))", "", text)


def own_decimal_mark(digits: str) -> str | None:
    """The decimal mark of a number that shows it beyond doubt."""
    match = _DECIMAL_MARK.fullmatch(digits)
    if not match or AMBIGUOUS.fullmatch(digits):
        return None
    return match[1] if digits.count(match[1]) == 1 else _other(match[1])


def marks_in(cells: Iterable[str]) -> set[str]:
    return {mark for cell in set(cells) if (mark := own_decimal_mark(without_spacing(cell)))}


def _other(mark: str) -> str:
    return "," if mark == "." else "."


def parse_decimal(digits: str, mark: str) -> float:
    """NaN for anything but a number."""
    whole, _, fraction = digits.partition(mark)
    if re.fullmatch(rf"[+-]?\d{{1,3}}(\{_other(mark)}\d{{3}})+", whole):
        whole = whole.replace(_other(mark), "")
    try:
        return float(f"{whole}.{fraction}" if mark in digits else whole)
    except ValueError:
        return math.nan

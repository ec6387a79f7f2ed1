"""The one error that bad input raises, in the lowest package so that all can raise it."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input or an unreachable budget. The message names the cause and the remedy."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for a misspelt `word`: the nearest known spelling, or else all of them."""
    names = list(known)
    nearest = difflib.get_close_matches(word.lower(), [name.lower() for name in names], n=1)
    if nearest:
        return f"Did you mean {next(name for name in names if name.lower() == nearest[0])!r}?"
    return f"Choose from: {', '.join(names)}."

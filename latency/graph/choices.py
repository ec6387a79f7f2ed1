"""Values that depend on an architecture decision: widths, kernels, operators and the existence of a node."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

Option = int | str
Selection = Mapping[str, Option]
"""One option for each choice, by the choice's name."""


@dataclass(frozen=True)
class Choice:
    """A decision among `options`, read as `values[i]` when `options[i]` is selected.

    Choices of one name are one decision: a kernel size and its padding differ only in `values`.
    """

    name: str
    options: tuple[Option, ...]
    values: tuple[Any, ...]

    def map(self, function: Callable[[Any], Any]) -> Choice:
        """The same decision, read through `function`."""
        return Choice(self.name, self.options, tuple(function(value) for value in self.values))

    def at_least(self, count: int) -> Choice:
        """The condition that the value is `count` or more."""
        return self.map(lambda value: value >= count)


When = tuple[Choice, ...]
"""Choices with boolean values, all of which must hold. Empty means always."""


@dataclass(frozen=True)
class Segment:
    """A run of channels that exists `when` its conditions hold."""

    size: int | Choice
    when: When = ()


@dataclass(frozen=True)
class Channels:
    """A channel axis as segments laid end to end, so that concatenations and splits keep their parts."""

    segments: tuple[Segment, ...]


Dim = int | Choice | Channels


def as_channels(dim: Dim) -> Channels:
    return dim if isinstance(dim, Channels) else Channels((Segment(dim),))


def apply(function: Callable[[Any], Any], value: Any) -> Any:
    """`function` of a value that may be a choice."""
    return value.map(function) if isinstance(value, Choice) else function(value)


def possible_values(value: Any) -> tuple[Any, ...]:
    return value.values if isinstance(value, Choice) else (value,)


def largest(dim: Dim) -> int:
    """The size of an axis that has room for every option."""
    return sum(max(possible_values(segment.size)) for segment in as_channels(dim).segments)


def holds(when: When, selection: Selection) -> bool:
    return all(resolve(condition, selection) for condition in when)


def resolve(value: Any, selection: Selection) -> Any:
    """`value` with each choice in it, also inside tuples, replaced by its selected value."""
    if isinstance(value, Choice):
        return value.values[value.options.index(selection[value.name])]
    if isinstance(value, Channels):
        return sum(resolve(part.size, selection) for part in value.segments if holds(part.when, selection))
    if isinstance(value, tuple):
        return tuple(resolve(item, selection) for item in value)
    return value


def choices_in(value: Any) -> Iterator[Choice]:
    """Every choice that `resolve` may read in `value`, with repeats."""
    if isinstance(value, Choice):
        yield value
    elif isinstance(value, Channels):
        for segment in value.segments:
            yield from choices_in((segment.size, segment.when))
    elif isinstance(value, tuple):
        for item in value:
            yield from choices_in(item)

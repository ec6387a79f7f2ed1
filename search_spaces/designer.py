"""The builder that blocks draw on: it asks an offer for the options of each decision."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from latency.graph.builder import GraphBuilder
from latency.graph.choices import Choice, Option

Kind = Literal["width", "depth", "kernel", "activation"]


class Slot(NamedTuple):
    """A place for a decision, with the value that the stock network has there."""

    name: str
    kind: Kind
    stock: Option


Offer = Callable[[Slot], tuple[Option, ...]]
"""The options for a slot: several in a search space, one in a finished network."""


class Designer(GraphBuilder):
    def __init__(self, offer: Offer) -> None:
        super().__init__()
        self._offer = offer

    def decide(self, kind: Kind, stock: Option, name: str | None = None) -> Choice:
        """A choice in the current scope, named after its kind unless it has a `name`."""
        name = name or kind
        return self.choice(name, self._offer(Slot(self._prefix + name, kind, stock)))

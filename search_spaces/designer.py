"""The builder that blocks draw on: it asks an offer for the options of each decision."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from latency.graph.builder import GraphBuilder
from latency.graph.choices import Choice, Option

Kind = Literal["width", "depth", "kernel", "activation"]


class Slot(NamedTuple):
    """A place for a decision, with the value that the stock network has there, and the least that makes sense."""

    name: str
    kind: Kind
    stock: Option
    least: int = 1


Offer = Callable[[Slot], tuple[Option, ...]]
"""The options for a slot: several in a search space, one in a finished network."""


class Designer(GraphBuilder):
    """A builder whose choices take their options from the search space, and so obey the device."""

    def __init__(self, offer: Offer) -> None:
        super().__init__()
        self._offer = offer

    def width(self, stock: int, name: str = "width") -> Choice:
        """Aligned channel counts, from a quarter of `stock` to all of it."""
        return self._decide(name, "width", stock)

    def depth(self, stock: int, name: str = "depth", least: int = 1) -> Choice:
        """A number of repeats, from `least` to `stock`."""
        return self._decide(name, "depth", stock, least)

    def kernel(self, name: str = "kernel", least: int = 1) -> Choice:
        """The space's kernel sizes, from `least` up."""
        return self._decide(name, "kernel", 3, least)

    def nonlinearity(self, name: str = "activation") -> Choice:
        """The space's activations."""
        return self._decide(name, "activation", "silu")

    def _decide(self, name: str, kind: Kind, stock: Option, least: int = 1) -> Choice:
        return self.choice(name, self._offer(Slot(self._prefix + name, kind, stock, least)))

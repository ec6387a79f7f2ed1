"""Gates: a vector that switches each optional part of a supernet on (1) or off (0).

The parts of a width are its channels, any of which may go. The parts of another choice are the steps from one option to
the next: a unit, the outer ring of a kernel, a costlier activation. Of those, the open ones are always the first.
A unit or a ring has a gate for each channel too, so that the gradients of all gates are of one kind.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from latency.graph.choices import Choice, Dim, Selection, When, as_channels, choices_in, largest
from latency.graph.ir import Graph


class Parts:
    """Where the gates of each choice of a graph lie.

    Attributes:
        widths: the choices whose parts are interchangeable channels.
        counts: for each choice, how many of its parts each option has, (options,).
        gates: for each choice, the places of its gates in the vector, (parts, gates of a part).
    """

    def __init__(self, graph: Graph) -> None:
        widths, spans = _widths(graph), _spans(graph)
        self._choices, self.widths, self.size = graph.choices, frozenset(widths), 0
        self.counts = {c.name: np.array(widths.get(c.name, range(len(c.options)))) for c in graph.choices}
        self.gates: dict[str, np.ndarray] = {}
        for name, counts in self.counts.items():
            shape = counts[-1], spans.get(name, 1)
            self.gates[name] = self.size + np.arange(math.prod(shape)).reshape(shape)
            self.size += math.prod(shape)

    def opened(self, selection: Selection, orders: Mapping[str, np.ndarray] | None = None) -> np.ndarray:
        """The gates of one network. Each choice keeps its first parts, or the first in its order."""
        gates = np.zeros(self.size, np.float32)
        for choice in self._choices:
            places = self.gates[choice.name][orders[choice.name] if orders else slice(None)]
            gates[places[: self.counts[choice.name][choice.options.index(selection[choice.name])]]] = 1
        return gates

    def network(self, gates: np.ndarray) -> np.ndarray:
        """The index of the option that `gates` give each choice, (choices,)."""
        is_open = {name: gates[places[:, 0]] > 0 for name, places in self.gates.items()}
        return np.array([np.searchsorted(counts, is_open[name].sum()) for name, counts in self.counts.items()], int)


def _widths(graph: Graph) -> dict[str, tuple[int, ...]]:
    """The choices that do nothing but set one rising count of channels, with that count under each option."""
    counts: dict[str, set[tuple[Any, ...]]] = defaultdict(set)
    for name in (name for node in graph.nodes for name in node.outputs) if graph.choices else ():
        for segment in as_channels(_channels(graph, name)).segments:
            if isinstance(segment.size, Choice):
                counts[segment.size.name].add(segment.size.values)
    others = _spans(graph)
    alike = {name: values for name, (values, *rest) in counts.items() if not rest and name not in others}
    return {name: values for name, values in alike.items() if list(values) == sorted(set(values))}


def _spans(graph: Graph) -> dict[str, int]:
    """For each choice of a node's existence or window, the most channels that such a node reads or writes."""
    spans: dict[str, int] = {}
    for node in graph.nodes:
        for choice in choices_in((node.when, node.attrs.get("kernel_shape"))):
            channels = (largest(_channels(graph, name)) for name in (node.inputs[0], *node.outputs))
            spans[choice.name] = max(spans.get(choice.name, 1), *channels)
    return spans


def resolutions(graph: Graph) -> dict[str, int]:
    """For each choice, the height of the largest feature map that it shapes or computes."""
    heights = dict.fromkeys((choice.name for choice in graph.choices), 0)
    for node in graph.nodes:
        if len(shape := graph.tensors[node.outputs[0]].shape) == 4:
            for choice in choices_in((node.op, node.when, node.attrs.get("kernel_shape"), shape[1])):
                heights[choice.name] = max(heights[choice.name], largest(shape[2]))
    return heights


def _channels(graph: Graph, name: str) -> Dim:
    shape = graph.tensors[name].shape
    return shape[1] if len(shape) == 4 else 1


class Gates:
    """Reads the gates of `graph` as masks. Every mask is linear in them, so the loss has a gradient for each."""

    def __init__(self, graph: Graph, gates: jax.Array | None) -> None:
        self._parts, self._gates = Parts(graph), gates

    def row(self, choice: Choice) -> jax.Array:
        """The weight of each option, (options,)."""
        return self._weights(choice, 1)[:, 0]

    def presence(self, when: When, channels: int) -> Any:
        """1 where all conditions hold and 0 where one fails, (channels,)."""
        return math.prod(self._mix(condition, float, channels) for condition in when)

    def channel_mask(self, dim: Dim) -> Any:
        """1 for each channel that exists, (largest(dim),)."""
        segments = as_channels(dim).segments
        return jnp.concatenate([self._width_mask(s.size) * self.presence(s.when, largest(s.size)) for s in segments])

    def kernel_mask(self, size: Choice, channels: int) -> Any:
        """1 for each tap that exists, (k, k, channels). A small kernel is the centre of a larger one."""
        side = largest(size)
        return self._mix(size, lambda option: np.pad(np.ones((option, option)), (side - option) // 2), channels)

    def _width_mask(self, size: int | Choice) -> Any:
        if not isinstance(size, Choice):
            return np.ones(size, np.float32)
        if size.name in self._parts.widths:
            return self._of(size)[:, 0]
        return self._mix(size, np.arange(largest(size)).__lt__, 1)[:, 0]

    def _mix(self, choice: Choice, function: Callable[[Any], Any], channels: int) -> Any:
        """The sum over options of their weight * function(their value), (..., channels)."""
        table = np.array([function(value) for value in choice.values], np.float32)
        if len(table) == 1:
            return table[0][..., None]
        return jnp.tensordot(table, self._weights(choice, channels), (0, 0), precision="highest")

    def _weights(self, choice: Choice, channels: int) -> jax.Array:
        """Of each option in each channel, (options, channels)."""
        gates = self._of(choice)
        gates = gates[:, :channels] if gates.shape[1] >= channels else jnp.repeat(gates[:, :1], channels, 1)
        return -jnp.diff(gates, axis=0, prepend=1.0, append=0.0)

    def _of(self, choice: Choice) -> jax.Array:
        if self._gates is None:
            raise ValueError(f"the graph has the choice {choice.name}, so it needs gates")
        places = self._parts.gates[choice.name]
        first = places.min(initial=self._parts.size)
        return jnp.asarray(self._gates)[first : first + places.size].reshape(places.shape)

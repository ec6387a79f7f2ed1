"""The cost of a space's networks as a pure JAX function."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hardware.errors import InputError, suggest
from hardware.schema import Device
from latency.costs.common import KIB, Constants
from latency.differentiable.batching import chunked
from latency.differentiable.catalogue import catalogue
from latency.differentiable.relaxation import relax
from latency.differentiable.twin import Twin
from latency.graph.choices import Choice, Option
from latency.graph.ir import Graph
from latency.tables import LatencyTable
from latency.tables.keys import start_key


class Cost(NamedTuple):
    """`peak_memory_kib` counts activations and scratch, on and off chip, and no weights."""

    latency_ms: jax.Array
    peak_memory_kib: jax.Array
    weights_kib: jax.Array


class CostModel:
    """Latency, peak memory and weight size as functions of a graph's choices, for `jit`, `vmap` and `grad`.

    Arrays have a row for each of `choices` and a column for each of its options, padded at the end.

    Attributes:
        option_mask: (choices, options), false for the padding.
        constants: the device's numbers. Any of them may be replaced in a call, also by traced values.
    """

    choices: tuple[Choice, ...]
    option_mask: np.ndarray
    constants: dict[str, float]

    def __init__(self, graph: Graph, device: Device, table: LatencyTable | None, precision: str | None) -> None:
        self.choices, self.constants = graph.choices, device.values
        counts = np.array([len(choice.options) for choice in graph.choices], int)
        self.option_mask = np.arange(counts.max(initial=1)) < counts[:, None]
        precision = device.precision(precision)
        layers = catalogue(graph, device, precision)
        self._twin = Twin(layers, device)
        keys = [*(variant.key for variant in layers.variants), start_key(precision)]
        self._table_us = table.latencies_ms(keys, device) * 1e3 if table else None
        costs = jax.jit(self._costs)
        on_this_device = chunked(lambda indices: costs(indices, {}))
        self._discrete = jax.jit(lambda indices, c: costs(indices, c) if c else on_this_device(indices))
        self._relaxed = jax.jit(relax(self._discrete, self.option_mask))

    def __call__(self, probabilities: ArrayLike, constants: Mapping[str, ArrayLike] | None = None) -> Cost:
        """The expected cost of a network whose options are drawn with (choices, options) `probabilities`.

        For one-hot rows this is that network's cost, and the gradient is what each other option would add to it.
        Padding is ignored, and each row is scaled to sum to one.
        """
        probabilities = _checked(probabilities, self.option_mask.shape, "probabilities").astype(float)
        return Cost(*self._relaxed(probabilities, self._with(constants)))

    def discrete(self, indices: ArrayLike, constants: Mapping[str, ArrayLike] | None = None) -> Cost:
        """The cost of the network that takes option `indices[i]` of choice `i`. NaN if there is no such option."""
        indices = _checked(indices, self.option_mask.shape[:1], "indices")
        if indices.size and not jnp.issubdtype(indices.dtype, jnp.integer):
            raise InputError(
                f"indices must be integers, not {indices.dtype}. For probabilities, call the model itself."
            )
        return Cost(*self._discrete(indices.astype(int), self._with(constants)))

    def probabilities(self, logits: ArrayLike) -> jax.Array:
        """The softmax of (choices, options) `logits` over each choice's own options."""
        return jax.nn.softmax(_checked(logits, self.option_mask.shape, "logits"), where=self.option_mask)

    def selection(self, indices: ArrayLike) -> dict[str, Option]:
        """The options at (choices,) `indices` by name, for `Graph.select`."""
        pairs = zip(self.choices, np.asarray(indices).tolist(), strict=True)
        return {choice.name: choice.options[index] for choice, index in pairs}

    def _with(self, constants: Mapping[str, ArrayLike] | None) -> Constants:
        for name in constants or ():
            if name not in self.constants:
                raise InputError(f"The device has no constant {name!r}. {suggest(name, self.constants)}")
        return {name: jnp.asarray(value, float) for name, value in (constants or {}).items()}

    def _costs(self, indices: jax.Array, replaced: Constants) -> jax.Array:
        c = {**self.constants, **replaced}
        rows = self._twin.rows(indices, c)
        row_us, start_us = rows.latency_us, c["fixed_us"]
        if self._table_us is not None:
            listed = jnp.asarray(self._table_us)[rows.variant]
            row_us = jnp.where(jnp.isnan(listed), row_us, listed)
            start_us = start_us if np.isnan(self._table_us[-1]) else self._table_us[-1]
        # Whole KiB and the rest apart, since float32 counts bytes exactly only up to 16 MiB.
        whole_kib = jnp.floor(rows.weight_bytes / KIB)
        weights_kib = whole_kib.sum() + (rows.weight_bytes - whole_kib * KIB).sum() / KIB
        memory_kib = c["memory_slack"] * rows.memory_bytes.max() / KIB
        costs = jnp.stack([(row_us.sum() + start_us) / 1e3, memory_kib, weights_kib])
        return jnp.where(jnp.all((indices >= 0) & (indices < self.option_mask.sum(axis=-1))), costs, jnp.nan)


def cost_model(
    graph: Graph, device: Device, table: LatencyTable | None = None, *, precision: str | None = None
) -> CostModel:
    """The cost model of a graph on a device. Layers that `table` lists take their latency from it."""
    return CostModel(graph, device, table, precision)


def _checked(values: ArrayLike, shape: tuple[int, ...], name: str) -> jax.Array:
    array = jnp.asarray(values)
    if array.shape != shape:
        raise InputError(
            f"{name} has the shape {array.shape}, and this model needs {shape}. For a batch, use jax.vmap."
        )
    return array

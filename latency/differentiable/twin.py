"""The simulator in JAX: one network of a space, from its options' indices, by gathers and the shared formulas."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hardware.schema import Device
from latency.costs import Costs, layer_costs
from latency.costs.common import Constants, Namespace
from latency.costs.memory import kept_bytes, reserved_bytes, residence_of
from latency.costs.overlap import latency_us, prefetched_us
from latency.differentiable.catalogue import Catalogue
from latency.differentiable.decisions import Diagram
from latency.differentiable.lives import Lives
from latency.layers import Array, Layer, Residence, stack


class Rows(NamedTuple):
    """One network, with an entry for each row of the catalogue."""

    variant: jax.Array
    costs: Costs
    prefetched_us: jax.Array
    latency_us: jax.Array
    memory_bytes: jax.Array


class Twin:
    """`layers` has an entry for each variant of the catalogue."""

    def __init__(self, catalogue: Catalogue, device: Device) -> None:
        self._catalogue, self._device = catalogue, device
        self.layers = stack([variant.layer for variant in catalogue.variants])
        self._output_bytes = np.zeros((len(catalogue.variants), catalogue.buffers[:, 1].max() + 1))
        for sizes, variant in zip(self._output_bytes, catalogue.variants, strict=True):
            sizes[: len(variant.output_bytes)] = variant.output_bytes

    def rows(self, indices: jax.Array, c: Constants) -> Rows:
        """Cost each row of the network that takes option `indices[i]` of choice `i`."""
        catalogue = self._catalogue
        variant = _walk(catalogue.rows, indices)
        layers = Layer(*(jnp.asarray(column)[variant] for column in self.layers))
        lives = Lives(catalogue, jnp.asarray(catalogue.is_read)[_walk(catalogue.edges, indices)])
        size = jnp.asarray(self._output_bytes)[lives.at_birth(variant), catalogue.buffers[:, 1]]
        costs = layer_costs(jnp, self._device.machine, c, layers, self._residence(size, lives, c))
        prefetched = prefetched_us(jnp, costs)
        latency = latency_us(jnp, c, costs, prefetched)
        return Rows(variant, costs, prefetched, latency, reserved_bytes(jnp, c, size, costs.scratch_bytes, lives))

    def alone_us(self, xp: Namespace, c: Constants) -> Array:
        """Each variant's latency if nothing spills and nothing is fetched ahead."""
        return latency_us(xp, c, layer_costs(xp, self._device.machine, c, self.layers, Residence()), 0.0)

    def expected_sum(self, per_variant: Array, probabilities: jax.Array) -> jax.Array:
        """The exact mean, over networks drawn with (choices, options) `probabilities`, of a sum over their rows."""
        roots, choice, child, depth = self._catalogue.rows
        branches = slice(len(per_variant), None)

        def step(_: int, means: jax.Array) -> jax.Array:
            return means.at[branches].set((probabilities[choice[branches]] * means[child[branches]]).sum(axis=-1))

        leaves = jnp.pad(jnp.asarray(per_variant), (0, len(choice) - len(per_variant)))
        return (jax.lax.fori_loop(0, depth, step, leaves) if depth else leaves)[roots].sum()

    def _residence(self, size: jax.Array, lives: Lives, c: Constants) -> Residence:
        return residence_of(jnp, size, kept_bytes(jnp, self._device.spills, c, size, lives), lives)


def _walk(diagram: Diagram, indices: jax.Array) -> jax.Array:
    """The leaf that each root leads to."""
    # Unsigned indices spare each gather its test for negative ones.
    roots, choice, child, indices = (jnp.asarray(array).astype(jnp.uint32) for array in (*diagram[:3], indices))
    if not diagram.depth:
        return roots
    return jax.lax.fori_loop(0, diagram.depth, lambda _, node: child[node, indices[choice[node]]], roots)

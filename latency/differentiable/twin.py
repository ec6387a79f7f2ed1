"""The simulator in JAX: one network of a space, from its options' indices, by gathers and the shared formulas."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hardware.schema import Device
from latency.costs import Costs, layer_costs
from latency.costs.common import KIB, Constants
from latency.costs.memory import kept_part, kept_whole
from latency.costs.overlap import latency_us, prefetched_us
from latency.differentiable.catalogue import Catalogue
from latency.differentiable.decisions import Diagram
from latency.differentiable.lives import Lives
from latency.layers import Layer, Residence, stack


class Rows(NamedTuple):
    """One network, with an entry for each row of the catalogue."""

    variant: jax.Array
    costs: Costs
    prefetched_us: jax.Array
    latency_us: jax.Array
    memory_bytes: jax.Array
    weight_bytes: jax.Array


class Twin:
    def __init__(self, catalogue: Catalogue, device: Device) -> None:
        self._catalogue, self._device = catalogue, device
        self._layers = stack([variant.layer for variant in catalogue.variants])
        self._output_bytes = np.zeros((len(catalogue.variants), catalogue.buffers[:, 1].max() + 1))
        for sizes, variant in zip(self._output_bytes, catalogue.variants, strict=True):
            sizes[: len(variant.output_bytes)] = variant.output_bytes

    def rows(self, indices: jax.Array, c: Constants) -> Rows:
        """Cost each row of the network that takes option `indices[i]` of choice `i`."""
        catalogue = self._catalogue
        variant = _walk(catalogue.rows, indices)
        layers = Layer(*(jnp.asarray(column)[variant] for column in self._layers))
        lives = Lives(catalogue, jnp.asarray(catalogue.is_read)[_walk(catalogue.edges, indices)])
        size = jnp.asarray(self._output_bytes)[lives.at_birth(variant), catalogue.buffers[:, 1]]
        costs = layer_costs(jnp, self._device.machine, c, layers, self._residence(size, lives, c))
        prefetched = prefetched_us(jnp, costs)
        latency = latency_us(jnp, c, costs, prefetched)
        return Rows(variant, costs, prefetched, latency, lives.live(size) + costs.scratch_bytes, layers.weight_bytes)

    def _residence(self, size: jax.Array, lives: Lives, c: Constants) -> Residence:
        capacity = c["onchip_kib"] * KIB
        if self._device.spills == "whole":
            kept = kept_whole(jnp, size, lives.at_birth(lives.live(size * (size <= capacity))), capacity)
        else:
            kept = kept_part(jnp, size, lives.peak(lives.live(size)), capacity)
        return Residence(
            read_offchip=lives.read(size - kept) / jnp.maximum(lives.read(size), 1),
            write_offchip=lives.written(size - kept) / jnp.maximum(lives.written(size), 1),
            onchip_bytes=lives.live(kept),
        )


def _walk(diagram: Diagram, indices: jax.Array) -> jax.Array:
    """The leaf that each root leads to."""
    # Unsigned indices spare each gather its test for negative ones.
    roots, choice, child, indices = (jnp.asarray(array).astype(jnp.uint32) for array in (*diagram[:3], indices))
    if not diagram.depth:
        return roots
    return jax.lax.fori_loop(0, diagram.depth, lambda _, node: child[node, indices[choice[node]]], roots)

"""Sums and maxima between buffers and rows, for lifetimes that are known only when the program runs."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from latency.differentiable.catalogue import Catalogue


class Ragged(NamedTuple):
    """Lists of indices, padded to one length."""

    index: np.ndarray
    valid: np.ndarray

    @classmethod
    def of(cls, count: int, pairs: Iterable[tuple[int, int]]) -> "Ragged":
        """`count` lists, from (list, entry) pairs."""
        lists: list[list[int]] = [[] for _ in range(count)]
        for owner, entry in pairs:
            lists[owner].append(entry)
        lengths = np.array([len(entries) for entries in lists])
        valid = np.arange(max(lengths.max(), 1)) < lengths[:, None]
        index = np.zeros(valid.shape, np.int32)
        index[valid] = [entry for entries in lists for entry in entries]
        return cls(index, valid)

    def take(self, values: jax.Array) -> jax.Array:
        return jnp.where(self.valid, values[self.index], 0)


class Links(NamedTuple):
    """All that is known of lifetimes before any choice is made."""

    first: np.ndarray
    edge_row: np.ndarray
    edge_buffer: np.ndarray
    edges_of_buffer: Ragged
    edges_of_row: Ragged
    written_by_row: Ragged
    maybe_live_at_row: Ragged

    @classmethod
    def of(cls, catalogue: Catalogue) -> "Links":
        rows, first = len(catalogue.rows.roots), catalogue.buffers[:, 0]
        edge_row, edge_buffer = catalogue.edge_ends.T
        latest = first.copy()
        np.maximum.at(latest, edge_buffer, edge_row)
        spans = ((row, buffer) for buffer, start in enumerate(first) for row in range(start, latest[buffer] + 1))
        return cls(
            first,
            edge_row,
            edge_buffer,
            edges_of_buffer=Ragged.of(len(first), ((buffer, edge) for edge, buffer in enumerate(edge_buffer))),
            edges_of_row=Ragged.of(rows, ((row, edge) for edge, row in enumerate(edge_row))),
            written_by_row=Ragged.of(rows, ((row, buffer) for buffer, row in enumerate(first))),
            maybe_live_at_row=Ragged.of(rows, spans),
        )


class Lives:
    """The lifetimes of one network's buffers. Absent buffers must have a size of zero."""

    def __init__(self, links: Links, is_read: jax.Array) -> None:
        self._links, self._is_read = links, is_read
        self._rows = np.arange(len(links.edges_of_row.index))
        self._last = jnp.maximum(links.edges_of_buffer.take(is_read * links.edge_row).max(axis=-1), links.first)

    def live(self, per_buffer: jax.Array) -> jax.Array:
        """For each row, the sum over the buffers that are alive while it runs."""
        candidates = self._links.maybe_live_at_row
        return (candidates.take(per_buffer) * (self._last[candidates.index] >= self._rows[:, None])).sum(axis=-1)

    def read(self, per_buffer: jax.Array) -> jax.Array:
        return self._links.edges_of_row.take(self._is_read * per_buffer[self._links.edge_buffer]).sum(axis=-1)

    def written(self, per_buffer: jax.Array) -> jax.Array:
        return self._links.written_by_row.take(per_buffer).sum(axis=-1)

    def at_birth(self, per_row: jax.Array) -> jax.Array:
        return per_row[self._links.first]

    def peak(self, per_row: jax.Array) -> jax.Array:
        """For each buffer, the greatest value during its life."""
        alive = (self._rows >= self._links.first[:, None]) & (self._rows <= self._last[:, None])
        return jnp.where(alive, per_row, 0).max(axis=-1)

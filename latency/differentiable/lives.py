"""Sums and maxima between buffers and rows, for lifetimes that are known only when the program runs."""

import jax
import jax.numpy as jnp
import numpy as np

from latency.differentiable.catalogue import Catalogue


class Lives:
    """The lifetimes of one network's buffers. Absent buffers must have a size of zero.

    A buffer's edges cut its longest possible life into stretches, each of which ends at a row that may read it.
    Sums are products with 0/1 matrices, which XLA runs ten times as fast as scatters or short reductions.
    """

    def __init__(self, catalogue: Catalogue, is_read: jax.Array) -> None:
        self._first, self._rows = catalogue.buffers[:, 0], jnp.arange(len(catalogue.rows.roots))
        self._row, self._buffer = catalogue.edge_ends.T
        self._is_read = is_read
        follows = np.diff(self._buffer, prepend=-1) == 0
        self._after = np.where(follows, np.roll(self._row, 1), self._first[self._buffer])
        row, buffer = jnp.asarray(self._row), jnp.asarray(self._buffer)
        self._is_alive = _sum(is_read, (buffer[:, None] == buffer) & (row[:, None] >= row)) > 0

    def live(self, per_buffer: jax.Array) -> jax.Array:
        """For each row, the sum over the buffers that are alive while it runs."""
        covers = (self._after[:, None] < self._rows) & (self._rows <= self._row[:, None])
        return self.written(per_buffer) + _sum(self._is_alive * per_buffer[self._buffer], covers)

    def read(self, per_buffer: jax.Array) -> jax.Array:
        return _sum(self._is_read * per_buffer[self._buffer], self._rows == self._row[:, None])

    def written(self, per_buffer: jax.Array) -> jax.Array:
        return _sum(per_buffer, self._rows == self._first[:, None])

    def at_birth(self, per_row: jax.Array) -> jax.Array:
        return per_row[self._first]

    def peak(self, per_row: jax.Array) -> jax.Array:
        """For each buffer, the greatest value during its life."""
        owns = jnp.arange(len(self._first)) == self._buffer[:, None]
        length = 1 + _sum(self._is_alive * (self._row - self._after), owns).astype(jnp.int32)
        # Level k holds the maxima of 2**k rows in a run, and two such runs cover any life.
        _, runs = jax.lax.scan(_double, per_row, 1 << jnp.arange(len(self._rows).bit_length()))
        level = 31 - jax.lax.clz(length)
        return jnp.maximum(runs[level, self._first], runs[level, self._first + length - (1 << level)])


def _double(maxima: jax.Array, length: jax.Array) -> tuple[jax.Array, jax.Array]:
    """From the maxima of runs of `length` rows to those of twice the length."""
    return jnp.maximum(maxima, jnp.roll(maxima, -length)), maxima


def _sum(values: jax.Array, belongs: jax.Array) -> jax.Array:
    return jnp.matmul(values.astype(float), belongs.astype(float), precision="highest")

"""Run batches of networks cheaply."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

# On a CPU the scratch arrays of a chunk stay in the cache. Those of a whole batch are mapped afresh at each call,
# and the page faults then take twice as long as the arithmetic.
_CPU_CHUNK = 128
_ACCELERATOR_CHUNK = 16384


def jit_briefly(function: Callable) -> Callable:
    """`jax.jit` for a program that runs for less time than optimising it would take."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def chunked(function: Callable[[jax.Array], jax.Array]) -> Callable[[jax.Array], jax.Array]:
    """A `function` of the columns of a matrix as a function of one vector, whose `vmap`s fill those columns.

    Its scratch memory is bounded under any number of them. It has no reverse mode.
    """

    @jax.custom_batching.custom_vmap
    def of_batch(batch: jax.Array) -> jax.Array:
        count, width = batch.shape
        chunks = -(-count // (_CPU_CHUNK if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNK))
        if chunks <= 1:
            return function(batch.T).T
        size = -(-count // chunks)
        padded = jnp.pad(batch, ((0, chunks * size - count), (0, 0)))
        results = jax.lax.map(lambda chunk: function(chunk.T).T, padded.reshape(chunks, size, width))
        return results.reshape(chunks * size, -1)[:count]

    @of_batch.def_vmap
    def of_batches(outer: int, _: list[bool], batches: jax.Array) -> tuple[jax.Array, bool]:
        inner, width = batches.shape[1:]
        results = of_batch(batches.reshape(outer * inner, width))
        return results.reshape(outer, inner, results.shape[-1]), True

    return lambda vector: of_batch(vector[None])[0]

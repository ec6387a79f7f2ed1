"""The Flax module of a graph."""

import functools
from collections import Counter
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from latency.graph.activations import ACTIVATIONS
from latency.graph.choices import Choice, largest, possible_values, resolve
from latency.graph.ir import Graph, Node
from search_spaces.supernet import operations
from search_spaces.supernet.branches import Branch, BranchWeights, branches
from search_spaces.supernet.gates import Gates
from search_spaces.supernet.operations import Elementwise, Moments

Statistics = dict[str, Moments]
"""Batch-norm moments, by the name of the branch."""

Activation = tuple[tuple[Elementwise, ...], Any]
"""The function of each option, and their weights."""

_NO_ACTIVATION: Activation = ((), np.ones(1, np.float32))


class _Static:
    """Holds a graph by identity, since Flax hashes whatever is not an array."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph


class Supernet(nnx.Module):
    """Runs any network of a graph in one compiled program, on the weights of the largest.

    Absent channels are computed, and masked in the weights of the convolutions that read them. That is after batch
    norm, costs no pass over a feature map, and leaves a gradient that says what they would have added.
    A graph without choices gives a plain network.

    The module keeps no running statistics, since they would fit no network in it: see `statistics`.
    """

    def __init__(self, graph: Graph, seed: int = 0) -> None:
        # NumPy's generator, because JAX would compile a program for each distinct shape.
        random = np.random.default_rng(seed)
        self._static = _Static(graph)
        self.layers = nnx.Dict(
            {
                branch.name: BranchWeights(branch, node.normalized, random)
                for node in graph.nodes
                for branch in branches(graph, node)
            }
        )

    @property
    def graph(self) -> Graph:
        return self._static.graph

    def __call__(
        self, images: jax.Array, gates: jax.Array | None = None, statistics: Statistics | None = None
    ) -> list[jax.Array]:
        """The graph's outputs, NHWC, for `images` (batch, height, width, channels).

        Batch norm uses `statistics`, or without them the moments of this batch.
        """
        return self._run(images, Gates(self.graph.choices, gates), statistics)[0]

    def statistics(self, images: jax.Array, gates: jax.Array | None = None) -> Statistics:
        """The moments of one batch at each batch norm."""
        _, convolved = self._run(images, Gates(self.graph.choices, gates), None)
        return {name: operations.moments(x) for name, x in convolved.items() if self.layers[name].scale is not None}

    def _run(
        self, images: jax.Array, gates: Gates, statistics: Statistics | None
    ) -> tuple[list[jax.Array], dict[str, jax.Array]]:
        """The outputs, and each branch's result before its batch norm."""
        values = {self.graph.inputs[0]: images}
        convolved: dict[str, jax.Array] = {}
        followers = _activation_after(self.graph)
        for node in self.graph.nodes:
            if node.outputs[0] in values:
                continue
            if not (parts := branches(self.graph, node)):
                outputs = self._apply(node, [values[name] for name in node.inputs], gates)
                values |= zip(node.outputs, outputs, strict=True)
                continue
            follower = None if node.branched else followers.get(node.name)
            activation = _NO_ACTIVATION if follower is None else _activation(follower, gates)
            convolved |= {part.name: self._convolve(node, part, values[node.inputs[0]], gates) for part in parts}
            finished = [self._finish(part.name, convolved[part.name], activation, statistics) for part in parts]
            values[(follower or node).outputs[0]] = functools.reduce(jnp.add, finished)
        return [values[name] for name in self.graph.outputs], convolved

    def _convolve(self, node: Node, branch: Branch, x: jax.Array, gates: Gates) -> jax.Array:
        parameter = self.layers[branch.name].kernel
        if parameter is None or branch.inputs is None:
            return x
        kernel = parameter[...]
        if self.graph.choices:
            kernel = kernel * (gates.kernel_mask(branch.side)[..., None] * gates.channel_mask(branch.inputs))[..., None]
        if node.op == "ConvTranspose":
            return operations.convolve_transposed(x, kernel)
        return operations.convolve(x, kernel, node.attrs["strides"][0], x.shape[-1] // kernel.shape[2])

    def _finish(self, name: str, x: jax.Array, activation: Activation, statistics: Statistics | None) -> jax.Array:
        """Bias or batch norm, then the activation."""
        layer, (functions, weights) = self.layers[name], activation
        if layer.scale is None:
            return operations.activate(functions, x + layer.bias[...], weights)
        if statistics is None:
            return operations.normalize_and_activate(functions, x, layer.scale[...], layer.bias[...], weights)
        normalized = operations.normalize(x, statistics[name], layer.scale[...], layer.bias[...])
        return operations.activate(functions, normalized, weights)

    def _apply(self, node: Node, inputs: list[jax.Array], gates: Gates) -> list[jax.Array]:
        x = inputs[0]
        match node.op:
            case "Add":
                return [x + inputs[1]]
            case "Mul":
                return [x * inputs[1]]
            case "Concat":
                return [jnp.concatenate(inputs, -1)]
            case "Split":
                return jnp.split(x, np.cumsum([largest(size) for size in node.attrs["split"]])[:-1], -1)
            case "Resize":
                return [operations.upsample(x)]
            case "GlobalAveragePool":
                return [x.mean((1, 2), keepdims=True)]
            case "MaxPool":
                side, stride = node.attrs["kernel_shape"][0], node.attrs["strides"][0]
                pooled = [operations.max_pool(x, option, stride) for option in possible_values(side)]
                return [pooled[0] if len(pooled) == 1 else jnp.tensordot(gates.row(side), jnp.stack(pooled), 1)]
            case "Bypass":
                present = gates.presence(self.graph.tensors[node.inputs[0]].when)
                return [present * x + (1 - present) * inputs[1]]
        functions, weights = _activation(node, gates)
        return [operations.activate(functions, x, weights)]


def _activation_after(graph: Graph) -> Mapping[str, Node]:
    """For each tensor that only an activation reads, that activation."""
    ops = {activation.op for activation in ACTIVATIONS.values()}
    readers = Counter([*(name for node in graph.nodes for name in node.inputs), *graph.outputs])
    activations = (node for node in graph.nodes if possible_values(node.op)[0] in ops)
    return {node.inputs[0]: node for node in activations if readers[node.inputs[0]] == 1}


def _activation(node: Node, gates: Gates) -> Activation:
    if not isinstance(node.op, Choice):
        return (operations.elementwise(node.op, dict(node.attrs)),), _NO_ACTIVATION[1]
    functions = []
    for option, op in zip(node.op.options, node.op.values, strict=True):
        attrs = {key: resolve(value, {node.op.name: option}) for key, value in node.attrs.items()}
        functions.append(operations.elementwise(op, attrs))
    return tuple(functions), gates.row(node.op)

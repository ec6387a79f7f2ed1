"""The Flax module of a graph."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from latency.graph.choices import Choice, largest, resolve
from latency.graph.ir import Graph, Node
from search_spaces.supernet import operations
from search_spaces.supernet.gates import Gates
from search_spaces.supernet.operations import Elementwise, Moments

Statistics = dict[str, Moments]
"""Batch-norm moments, by the name of the convolution."""

_ACTIVATION_OPS = {"Relu", "Clip", "LeakyRelu", "HardSwish", "Swish", "Sigmoid"}


class ConvWeights(nnx.Module):
    """`kernel` is (k, k, inputs / groups, outputs). With batch norm, `scale` and `bias` are its two vectors."""

    def __init__(self, shape: tuple[int, ...], normalized: bool, random: np.random.Generator) -> None:
        bound = 1 / math.sqrt(math.prod(shape[:3]))
        self.kernel = nnx.Param(jax.device_put(random.uniform(-bound, bound, shape).astype(np.float32)))
        self.bias = nnx.Param(jax.device_put(np.zeros(shape[3], np.float32)))
        self.scale = nnx.Param(jax.device_put(np.ones(shape[3], np.float32))) if normalized else None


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
        convs = {}
        for node in graph.nodes:
            if node.op == "Conv":
                outputs, inputs, *window = map(largest, graph.tensors[node.inputs[1]].shape)
                convs[node.name] = ConvWeights((*window, inputs, outputs), node.normalized, random)
        self.convs = nnx.Dict(convs)

    @property
    def graph(self) -> Graph:
        return self._static.graph

    def __call__(
        self, images: jax.Array, gates: jax.Array | None = None, statistics: Statistics | None = None
    ) -> list[jax.Array]:
        """The graph's outputs, NHWC, for `images` (batch, height, width, channels).

        Batch norm uses `statistics`, or without them the moments of this batch.
        """
        values = self._run(images, Gates(self.graph.choices, gates), statistics)
        return [values[name] for name in self.graph.outputs]

    def statistics(self, images: jax.Array, gates: jax.Array | None = None) -> Statistics:
        """The moments of one batch at each batch norm."""
        values = self._run(images, Gates(self.graph.choices, gates), None)
        return {
            node.name: operations.moments(values[f"{node.name}:raw"]) for node in self.graph.nodes if node.normalized
        }

    def _run(self, images: jax.Array, gates: Gates, statistics: Statistics | None) -> dict[str, jax.Array]:
        values = {self.graph.inputs[0]: images}
        followers = _activation_after(self.graph)
        for node in self.graph.nodes:
            if node.outputs[0] in values:
                continue
            if node.op != "Conv":
                outputs = self._apply(node, [values[name] for name in node.inputs], gates)
                values |= zip(node.outputs, outputs, strict=True)
                continue
            follower = followers.get(node.name)
            raw = values[f"{node.name}:raw"] = self._convolve(node, values[node.inputs[0]], gates)
            values[(follower or node).outputs[0]] = self._finish(node, follower, raw, gates, statistics)
        return values

    def _convolve(self, node: Node, x: jax.Array, gates: Gates) -> jax.Array:
        _, inputs, side, _ = self.graph.tensors[node.inputs[1]].shape
        kernel = self.convs[node.name].kernel[...]
        groups = x.shape[-1] // kernel.shape[2]
        if self.graph.choices:
            if groups > 1 and inputs != 1:
                raise NotImplementedError(f"{node.name}: a supernet shares only dense and depthwise convolutions")
            kernel = kernel * (gates.kernel_mask(side)[:, :, None] * gates.channel_mask(inputs))[..., None]
        return operations.convolve(x, kernel, node.attrs["strides"][0], groups)

    def _finish(
        self, node: Node, follower: Node | None, x: jax.Array, gates: Gates, statistics: Statistics | None
    ) -> jax.Array:
        """Bias or batch norm, then the activation that follows."""
        conv = self.convs[node.name]
        functions, weights = _activations(follower, gates)
        if conv.scale is None:
            return operations.activate(functions, x + conv.bias[...], weights)
        if statistics is None:
            return operations.normalize_and_activate(functions, x, conv.scale[...], conv.bias[...], weights)
        normalized = operations.normalize(x, statistics[node.name], conv.scale[...], conv.bias[...])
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
                return [operations.max_pool(x, node.attrs["kernel_shape"][0], node.attrs["strides"][0])]
            case "Bypass":
                present = gates.presence(self.graph.tensors[node.inputs[0]].when)
                return [present * x + (1 - present) * inputs[1]]
        functions, weights = _activations(node, gates)
        return [operations.activate(functions, x, weights)]


def _activation_after(graph: Graph) -> Mapping[str, Node]:
    """For each tensor that only an activation reads, that activation."""
    readers = Counter([*(name for node in graph.nodes for name in node.inputs), *graph.outputs])
    activations = (node for node in graph.nodes if isinstance(node.op, Choice) or node.op in _ACTIVATION_OPS)
    return {node.inputs[0]: node for node in activations if readers[node.inputs[0]] == 1}


def _activations(node: Node | None, gates: Gates) -> tuple[tuple[Elementwise, ...], Any]:
    """The function of each option of an activation node, and their weights."""
    if node is None:
        return (), jnp.ones(1)
    if not isinstance(node.op, Choice):
        return (operations.elementwise(node.op, dict(node.attrs)),), jnp.ones(1)
    functions = []
    for option, op in zip(node.op.options, node.op.values, strict=True):
        attrs = {key: resolve(value, {node.op.name: option}) for key, value in node.attrs.items()}
        functions.append(operations.elementwise(op, attrs))
    return tuple(functions), gates.row(node.op)

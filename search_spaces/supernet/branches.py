"""The weights of a convolution: one branch, or for RepVGG up to three that are summed."""

import math
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx

from hardware.errors import InputError
from latency.graph.choices import Dim, as_channels, largest, possible_values
from latency.graph.ir import Graph, Node


class Branch(NamedTuple):
    """Axes of a kernel, (side, side, inputs, outputs). An identity branch has only `outputs`."""

    name: str
    outputs: Dim
    inputs: Dim | None = None
    side: Dim = 1


class BranchWeights(nnx.Module):
    """With batch norm, `scale` and `bias` are its two vectors."""

    def __init__(self, branch: Branch, normalized: bool, random: np.random.Generator) -> None:
        channels = largest(branch.outputs)
        self.bias = _parameter(np.zeros(channels))
        self.scale = _parameter(np.ones(channels)) if normalized else None
        self.kernel = (
            None if branch.inputs is None else _parameter(_uniform(branch.side, branch.inputs, channels, random))
        )


def branches(graph: Graph, node: Node) -> list[Branch]:
    """The first is the node's own. A node without weights has none."""
    if node.op not in ("Conv", "ConvTranspose"):
        return []
    outputs, inputs, side, _ = graph.tensors[node.inputs[1]].shape
    if node.op == "ConvTranspose":
        return [Branch(node.name, inputs, outputs, side)]
    _require_shareable(graph, node)
    found = [Branch(node.name, outputs, inputs, side)]
    if node.branched:
        found.append(Branch(f"{node.name}:pointwise", outputs, inputs))
        if node.attrs["strides"][0] == 1 and as_channels(inputs) == as_channels(outputs):
            found.append(Branch(f"{node.name}:identity", outputs))
    return found


def _require_shareable(graph: Graph, node: Node) -> None:
    """Groups stay groups under masks only if each is a segment of its own."""
    groups = node.attrs["group"]
    if not isinstance(groups, int) or groups == 1:
        return
    for name in (node.inputs[0], node.outputs[0]):
        segments = as_channels(graph.tensors[name].shape[1]).segments
        varies = any(part.when or len(possible_values(part.size)) > 1 for part in segments)
        if varies and segments != segments[: len(segments) // groups] * groups:
            raise InputError(f"{node.name}: to search the width of {groups} groups, write it as [width] * {groups}.")


def _uniform(side: Dim, inputs: Dim, outputs: int, random: np.random.Generator) -> np.ndarray:
    shape = (largest(side), largest(side), largest(inputs))
    return random.uniform(-1, 1, (*shape, outputs)) / math.sqrt(math.prod(shape))


def _parameter(value: np.ndarray) -> nnx.Param:
    return nnx.Param(jax.device_put(value.astype(np.float32)))

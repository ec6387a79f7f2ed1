"""Take one network out of a supernet, and fold its batch norm for export."""

from dataclasses import replace

import jax
import numpy as np

from latency.graph.choices import Dim, Selection, as_channels, holds, largest, resolve
from latency.graph.ir import Graph
from search_spaces.supernet.module import Statistics, Supernet
from search_spaces.supernet.operations import EPSILON


def extract(supernet: Supernet, selection: Selection) -> Supernet:
    """The plain network that `selection` picks, with a copy of the weights that it uses."""
    network = Supernet(supernet.graph.select(selection))
    for name, target in network.convs.items():
        outputs, inputs, side, _ = supernet.graph.tensors[f"{name}.weight"].shape
        kept, source = kept_channels(outputs, selection), supernet.convs[name]
        taps = np.arange(resolve(side, selection)) + (largest(side) - resolve(side, selection)) // 2
        window = np.ix_(taps, taps, kept_channels(inputs, selection), kept)
        target.kernel.set_value(jax.device_put(np.asarray(source.kernel[...])[window]))
        target.bias.set_value(jax.device_put(np.asarray(source.bias[...])[kept]))
        if target.scale is not None:
            target.scale.set_value(jax.device_put(np.asarray(source.scale[...])[kept]))
    return network


def kept_channels(dim: Dim, selection: Selection) -> np.ndarray:
    """Where the selected network's channels lie on the supernet's axis."""
    indices: list[int] = []
    start = 0
    for segment in as_channels(dim).segments:
        if holds(segment.when, selection):
            indices.extend(range(start, start + resolve(segment.size, selection)))
        start += largest(segment.size)
    return np.array(indices)


def fold(network: Supernet, statistics: Statistics) -> Graph:
    """A plain network's graph with its weights, in ONNX's layout, and batch norm folded into them."""
    tensors = dict(network.graph.tensors)
    for name, conv in network.convs.items():
        kernel, bias = np.asarray(conv.kernel[...], np.float64), np.asarray(conv.bias[...], np.float64)
        if conv.scale is not None:
            mean, variance = (np.asarray(moment, np.float64) for moment in statistics[name])
            gain = np.asarray(conv.scale[...]) / np.sqrt(variance + EPSILON)
            kernel, bias = kernel * gain, bias - mean * gain
        for key, value in {f"{name}.weight": kernel.transpose(3, 2, 0, 1), f"{name}.bias": bias}.items():
            tensors[key] = replace(tensors[key], value=np.ascontiguousarray(value, np.float32))
    return replace(network.graph, tensors=tensors)

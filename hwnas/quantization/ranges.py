"""What a network's activations are like on the calibration images."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import onnx
from scipy.cluster.hierarchy import DisjointSet

from hardware.schema import Quantization
from latency.graph.ir import Graph
from latency.graph.onnx_runner import runner
from latency.graph.rewrites.editing import Wiring

Ranges = dict[str, tuple[float, float]]
"""The lowest and the highest value, by the tensor's name."""

_LOWEST_LOGIT = -8.0
"""A score of 0.0003, under any threshold. Background goes far lower, and would take most of the integers."""
_FLAT_BELOW = {"Swish": _LOWEST_LOGIT, "Sigmoid": _LOWEST_LOGIT, "HardSwish": -3.0}
MOVES = ("Concat", "MaxPool", "Resize", "Slice", "Split")
"""Operators that can move integers without rescaling them."""


class Observed(NamedTuple):
    """The `ranges` that each activation's integers must cover, and the `means` of its channels."""

    ranges: Ranges
    means: dict[str, np.ndarray]


def observe(
    network: Graph, model: onnx.ModelProto, feeds: Iterable[np.ndarray], logits: Sequence[str], scheme: Quantization
) -> Observed:
    """For every float activation of `model`, which is `network` as written. `logits` names its class outputs."""
    ranges, means = _measured(model, feeds)
    wiring, floors = Wiring(network), dict.fromkeys(logits, _LOWEST_LOGIT)
    for name in network.tensors:
        if name in ranges and (activation := wiring.only_reader(name, *_FLAT_BELOW)):
            floors[name] = _FLAT_BELOW[str(activation.op)]
    ranges |= {name: (max(ranges[name][0], floor), max(ranges[name][1], floor)) for name, floor in floors.items()}
    # So that a camera's bytes are the input.
    ranges[network.inputs[0]] = (0.0, 1.0)
    return Observed(_shared(network, ranges) if scheme.shared_scales else ranges, means)


def _measured(model: onnx.ModelProto, feeds: Iterable[np.ndarray]) -> Observed:
    """Ranges are the extremes. In trials, clipping them lost more than its finer steps won."""
    probe = onnx.shape_inference.infer_shapes(model)
    outputs = {value.name for value in probe.graph.output}
    floats = (value for value in probe.graph.value_info if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT)
    probe.graph.output.extend([value for value in floats if value.name not in outputs])
    run, names = runner(probe), [value.name for value in (*probe.graph.input, *probe.graph.output)]
    by_image = [[_summary(x) for x in (pixels, *run(pixels))] for pixels in feeds]
    observed = Observed({}, {})
    for name, summaries in zip(names, zip(*by_image, strict=True), strict=True):
        lows, highs, means = zip(*summaries, strict=True)
        observed.ranges[name], observed.means[name] = (min(lows), max(highs)), np.mean(means, axis=0)
    return observed


def _summary(x: np.ndarray) -> tuple[float, float, np.ndarray]:
    return float(x.min()), float(x.max()), x.mean(tuple(axis for axis in range(x.ndim) if axis != 1))


def _shared(network: Graph, ranges: Ranges) -> Ranges:
    """Tensors between which values are only moved take one range, which covers them all."""
    sharing = DisjointSet(ranges)
    for node in (node for node in network.nodes if node.op in MOVES):
        for pair in pairwise(name for name in (*node.inputs, *node.outputs) if name in ranges):
            sharing.merge(*pair)
    shared = dict(ranges)
    for group in sharing.subsets():
        lows, highs = zip(*(ranges[name] for name in group), strict=True)
        shared |= dict.fromkeys(group, (min(lows), max(highs)))
    return shared

"""Checks of a network before its training, and of its file after."""

import jax
import numpy as np
import onnx
from flax import nnx

from hardware.errors import InputError
from hardware.schema import Device
from hwnas.datasets import Sample
from hwnas.inference.frames import pixels_of
from hwnas.training.steps import Trained
from latency.graph.ir import Graph
from latency.graph.onnx_runner import runner
from latency.placement import off_npu

_TOLERANCE = 1e-3


def require_runnable(network: Graph, device: Device) -> None:
    """Refuse now what verification would refuse after training."""
    for name, reason in off_npu(network, device).items():
        raise InputError(
            f"{device.name} cannot run {name} on its NPU: {reason}. "
            "Use a search for this device, which offers only what it runs."
        )


def output_mismatches(model: onnx.ModelProto, trained: Trained, sample: Sample) -> list[str]:
    """Outputs on which ONNX Runtime's run of `model` and the trained network disagree, for one image."""
    graph = trained.network.graph
    pixels = pixels_of(sample.image, graph.shape(graph.inputs[0]))
    definition, weights = nnx.split(trained.network)
    forward = jax.jit(lambda weights, statistics, x: nnx.merge(definition, weights)(x, None, statistics))
    # A GPU multiplies in reduced precision unless told otherwise.
    with jax.default_matmul_precision("highest"):
        expected = jax.device_get(forward(weights, trained.statistics, pixels.transpose(0, 2, 3, 1)))
    reasons = []
    for name, ours, theirs in zip(graph.outputs, expected, runner(model)(pixels), strict=True):
        error = np.abs(ours.transpose(0, 3, 1, 2) - theirs).max() / max(1.0, np.abs(ours).max())
        if not error <= _TOLERANCE:
            reasons.append(f"the exported output {name} differs from the trained network's by {error:.2g}")
    return reasons

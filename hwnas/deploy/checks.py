"""Checks of a network before its training, and of its file after."""

from pathlib import Path

import jax
import numpy as np
import onnxruntime
from flax import nnx

from hardware.errors import InputError
from hardware.schema import Device
from latency.graph.ir import Graph
from latency.placement import place
from search_spaces.supernet.module import Statistics, Supernet

_TOLERANCE = 1e-3


def require_runnable(network: Graph, device: Device) -> None:
    """Refuse now what verification would refuse after training."""
    for name, verdict in place(network, device).items():
        if verdict.refused or verdict.unit == "cpu":
            raise InputError(
                f"{device.name} cannot run {name} on its NPU: {verdict.reason}. "
                "Use a search for this device, which offers only what it runs."
            )


def output_mismatches(path: Path, network: Supernet, statistics: Statistics, pixels: np.ndarray) -> list[str]:
    """Outputs on which ONNX Runtime and the trained network disagree, for `pixels` (1, channels, height, width)."""
    definition, weights = nnx.split(network)
    forward = jax.jit(lambda weights, statistics, x: nnx.merge(definition, weights)(x, None, statistics))
    # A GPU multiplies in reduced precision unless told otherwise.
    with jax.default_matmul_precision("highest"):
        expected = jax.device_get(forward(weights, statistics, pixels.transpose(0, 2, 3, 1)))
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    found = session.run(None, {session.get_inputs()[0].name: pixels})
    reasons = []
    for name, ours, theirs in zip(network.graph.outputs, expected, found, strict=True):
        error = np.abs(ours.transpose(0, 3, 1, 2) - theirs).max() / max(1.0, np.abs(ours).max())
        if not error <= _TOLERANCE:
            reasons.append(f"output {name} of {path.name} differs from the trained network's by {error:.2g}")
    return reasons

"""The form in which a network's detections are scored and drawn."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from hardware.schema import Device
from hwnas.deploy.export import described, own_host, with_own_decoding
from hwnas.inference.detector import Detector
from hwnas.quantization.qdq import sealed
from hwnas.runs.result import MODEL, NPU_MODEL, QUANTIZED_MODEL
from hwnas.runs.settings import Settings
from latency.graph.ir import Graph
from latency.graph.marks import is_paired
from latency.graph.onnx_reader import read_onnx


def as_detector(network: Graph, device: Device, classes: Sequence[str]) -> Detector:
    """A graph with weights that ends at its raw head, as it would be exported."""
    return Detector(with_own_decoding(described(network, device, classes), device))


def run_detector(folder: Path, settings: Settings, device: Device, qdq: onnx.ModelProto | None = None) -> Detector:
    """A run's `model.onnx`; or, given the `qdq` form of its NPU graph, its `model.int8.onnx`.

    An adapted model may end in its owner's tail, whose boxes can have the usual shape and another meaning. So a head
    that we can decode gets our decoding in that tail's place.
    """
    if settings.command == "adapt" and is_paired((network := read_onnx(folder / NPU_MODEL)).metadata):
        return Detector(with_own_decoding(network, device) if qdq is None else own_host(network, device)(sealed(qdq)))
    return Detector(folder / (MODEL if qdq is None else QUANTIZED_MODEL))

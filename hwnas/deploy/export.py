"""A trained network as ONNX files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from hardware.schema import Device
from hwnas.deploy.splicing import Host, host_of
from hwnas.detection.decoding import with_decoding
from hwnas.detection.head import describe_head
from hwnas.runs.files import write_atomically
from latency.graph.ir import Graph
from latency.graph.marks import is_paired
from latency.graph.onnx_writer import to_onnx
from latency.precision import METADATA_KEY

BOX_BINS_KEY = "hwnas.box_bins"
"""In the metadata of every network whose head is the one that `hwnas.detection.head` describes."""


def for_compiler(graph: Graph, device: Device) -> onnx.ModelProto:
    """`graph` at the opset and IR version that the device's compiler reads."""
    graph = replace(graph, metadata={METADATA_KEY: device.default_precision, **graph.metadata})
    return to_onnx(graph, device.operators.export_opset, device.operators.export_ir_version)


def write_onnx(graph: Graph, device: Device, path: Path) -> None:
    write_atomically(path, for_compiler(graph, device).SerializeToString())


def described(network: Graph, device: Device, classes: Sequence[str]) -> Graph:
    """`network` with the metadata of its files. Keys without a prefix are those that YOLO clients look for."""
    _, channels, height, width = network.shape(network.inputs[0])
    metadata = {"batch": "1", "channels": str(channels), "imgsz": str([height, width]), "hwnas.device": device.name}
    if classes:
        metadata["names"] = repr(dict(enumerate(classes)))
    if is_paired(network.metadata):
        head = describe_head(network)
        metadata |= {
            "task": "detect",
            "stride": str(int(head.strides.max())),
            BOX_BINS_KEY: str(head.box_bins),
            "hwnas.preprocessing": "RGB, 0 to 1, scaled to fit and centred on grey 114",
        }
    return replace(network, metadata={**network.metadata, **metadata})


def with_own_decoding(network: Graph, device: Device) -> onnx.ModelProto:
    """The whole detector of a `described` network. It takes RGB, whatever the NPU graph takes."""
    return for_compiler(replace(with_decoding(network), metadata={**network.metadata, "channels": "3"}), device)


def own_host(network: Graph, device: Device) -> Host:
    """Puts any form of a `described` network before our decoding."""
    return host_of(with_own_decoding(network, device), network)

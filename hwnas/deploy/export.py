"""A trained network as ONNX files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hardware.schema import Device
from hwnas.detection.decoding import with_decoding
from hwnas.detection.head import describe_head
from hwnas.runs.files import write_atomically
from latency.graph.ir import Graph
from latency.graph.onnx_writer import to_onnx


def write_onnx(graph: Graph, device: Device, path: Path) -> None:
    """Write `graph` at the opset and IR version that the device's compiler reads."""
    graph = replace(graph, metadata={**graph.metadata, "hwnas.precision": device.default_precision})
    model = to_onnx(graph, device.operators.export_opset, device.operators.export_ir_version)
    write_atomically(path, model.SerializeToString())


def export(graph: Graph, device: Device, classes: Sequence[str], folder: Path) -> tuple[Path, Path]:
    """Write `model.npu.onnx`, which ends at the raw head, and `model.onnx`, which also decodes boxes."""
    head = describe_head(graph)
    _, channels, height, width = graph.shape(graph.inputs[0])
    # The first six keys are those that YOLO clients look for.
    metadata = {
        "task": "detect",
        "batch": "1",
        "channels": str(channels),
        "imgsz": str([height, width]),
        "stride": str(int(head.strides.max())),
        "names": repr(dict(enumerate(classes))),
        "hwnas.device": device.name,
        "hwnas.box_bins": str(head.box_bins),
        "hwnas.preprocessing": "RGB, 0 to 1, scaled to fit and centred on grey 114",
    }
    graph = replace(graph, metadata=metadata)
    raw, decoded = folder / "model.npu.onnx", folder / "model.onnx"
    write_onnx(graph, device, raw)
    write_onnx(with_decoding(graph), device, decoded)
    return raw, decoded

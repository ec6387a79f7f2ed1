"""The part of a bundle that is the same for every vendor: the model's facts, the decoders, and an example."""

import json
from collections.abc import Mapping
from importlib import resources
from typing import Any

import numpy as np

from hwnas.datasets.images import GREY
from hwnas.deploy.bundles.reference import decode
from hwnas.deploy.bundles.rendering import render
from hwnas.deploy.bundles.source import Recipe, Source
from hwnas.detection.head import describe_head
from hwnas.inference.frames import PICTURE_CHANNELS, png
from latency.graph.ir import Graph
from latency.graph.marks import class_names, is_paired, needs_nms
from latency.graph.onnx_runner import runner

FORMAT_VERSION = 1
DECODERS = ("decode.py", "decode.h", "decode.c", "example.c")


def description(source: Source, recipe: Recipe) -> dict[str, Any]:
    """The content of `model.json`. Its `head` is None if the decoders do not fit this network."""
    graph, (_, channels, height, width) = source.graph, source.input_shape
    steps = {name: {"scale": scale, "zero_point": zero} for name, (scale, zero) in recipe.steps.items()}
    return {
        "format_version": FORMAT_VERSION,
        "input": {
            "name": graph.inputs[0],
            "height": height,
            "width": width,
            "channels": channels,
            "colours": {1: "grey", 3: "RGB"}.get(channels),
            "padding": GREY,
            "divisor": 255,
        },
        "outputs": [{"name": name, "shape": graph.shape(name), **steps.get(name, {})} for name in graph.outputs],
        "head": _head(graph),
    }


def host_files(source: Source, facts: Mapping[str, Any]) -> dict[str, str | bytes]:
    frame = source.frames[0] if source.frames else _ramp(source.input_shape)
    outputs = runner(source.model)(frame.transpose(2, 0, 1)[None] / np.float32(255))
    files: dict[str, str | bytes] = {"example/input.bin": frame.tobytes()}
    if source.channels in PICTURE_CHANNELS:
        files["example/input.png"] = png(frame)
    files |= {f"example/output{index}.bin": output.astype("<f4").tobytes() for index, output in enumerate(outputs)}
    if facts["head"]:
        files |= {name: resources.files(__package__).joinpath("reference", name).read_bytes() for name in DECODERS}
        files["model.h"] = render("model.h", facts=facts)
        files["example/detections.json"] = json.dumps(decode.as_records(decode.decode(outputs, facts), facts)) + "\n"
    return files


def _head(graph: Graph) -> dict[str, Any] | None:
    if not is_paired(graph.metadata):
        return None
    head = describe_head(graph)
    return {
        "classes": class_names(graph.metadata.get("names", "")) or tuple(map(str, range(head.classes))),
        "strides": [graph.shape(graph.inputs[0])[2] // graph.shape(name)[2] for name in graph.outputs[::2]],
        "box_bins": head.box_bins,
        "nms": needs_nms(graph.metadata),
    }


def _ramp(shape: tuple[int, ...]) -> np.ndarray:
    """A stand-in for a picture, in which swapped axes or colours change every output."""
    rows, columns, colours = np.indices((*shape[2:], shape[1]))
    return ((rows + 2 * columns + 85 * colours) % 256).astype(np.uint8)

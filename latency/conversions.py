"""The precision of each tensor, and the conversions where a tensor passes from one part to another."""

from dataclasses import replace

import onnx

from hardware.schema import PRECISION_BYTES, Precision
from latency.fusion import CONVERT
from latency.graph.ir import Graph, Node
from latency.parts import parts_of
from latency.precision import Precisions

ACTIVATION_TYPES: dict[Precision, str] = {"int8": "int8", "w4a8": "int8", "int16": "int16", "fp16": "float16"}
"""A tensor is converted where it passes from one of these to another."""


def with_conversions(graph: Graph, precisions: Precisions) -> tuple[Graph, dict[str, Precision]]:
    """`graph` with a `CONVERT` node wherever a tensor changes its type, and the precision of every activation.

    A node runs in the precision of its outputs. The graph may have choices.
    """
    by_tensor = dict.fromkeys(graph.tensors, precisions["backbone"])
    if len(set(precisions.values())) == 1:
        return graph, by_tensor
    parts, tensors, nodes = parts_of(graph), dict(graph.tensors), []

    def converted(name: str, precision: Precision) -> str:
        if not name or tensors[name].constant or ACTIVATION_TYPES[by_tensor[name]] == ACTIVATION_TYPES[precision]:
            return name
        if (new := f"{name}/{ACTIVATION_TYPES[precision]}") not in tensors:
            tensors[new], by_tensor[new] = replace(tensors[name], name=new), precision
            attrs = {"source_bytes": PRECISION_BYTES[by_tensor[name]][1]}
            nodes.append(Node(new, CONVERT, (name,), (new,), attrs, when=tensors[name].when))
        return new

    for node in graph.nodes:
        precision = precisions[parts[node.name]]
        inputs = tuple(converted(name, precision) for name in node.inputs)
        nodes.append(replace(node, inputs=inputs))
        by_tensor |= dict.fromkeys(node.outputs, precision)
    return replace(graph, nodes=tuple(nodes), tensors=tensors), by_tensor


def written_precisions(model: onnx.ModelProto, graph: Graph, precisions: Precisions) -> dict[str, Precision]:
    """The precision of every tensor of `model`, which is `graph` as a file spells it.

    An input, a constant and a step inside one of `graph`'s nodes take the precision of their reader.
    """
    parts = parts_of(graph)
    by_tensor = {name: precisions[parts[node.name]] for node in graph.nodes for name in node.outputs}
    for node in reversed(model.graph.node):
        own = by_tensor.setdefault(node.output[0], precisions["head"])
        by_tensor |= {name: own for name in node.input if name not in by_tensor}
    return by_tensor

"""The precision that a file asks for."""

from collections import Counter
from math import prod

from latency.fusion import PRODUCTS
from latency.graph.ir import Graph


def file_precision(graph: Graph) -> str | None:
    """The precision in which most of a file's quantised weights are used, or else the one in its metadata."""
    weights: Counter[str] = Counter()
    for node in graph.nodes:
        if node.op in PRODUCTS and len(node.inputs) > 1:
            types = [graph.tensors[name].quantized for name in node.inputs[:2]]
            if any(types):
                name = "int16" if "int16" in types else "w4a8" if "int4" in types else "int8"
                weights[name] += prod(graph.shape(node.inputs[1]))
    return max(weights, key=weights.__getitem__, default=graph.metadata.get("hwnas.precision"))

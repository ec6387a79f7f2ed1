"""Recognise a detector by its structure, and estimate the decoding and NMS that it leaves to the host."""

from math import prod

from hardware.schema import Device
from hwnas.profiling.report import HostCost
from latency.graph.ir import Graph, Node
from latency.graph.rewrites.editing import Wiring

CANDIDATES = 100
"""Boxes assumed to pass the score threshold, as in a busy scene."""
_BOX_VALUES = 64
"""Four sides of 16 bins, the most that a common head has."""
_STEPS_PER_OVERLAP = 4

_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "Pow", "Exp"})
# A walk back from an output that meets one of these is in a backbone, a classifier or a mask.
_NOT_IN_A_HEAD = frozenset(
    """AveragePool ConvTranspose Gelu Gemm GlobalAveragePool HardSwish LayerNormalization LeakyRelu MatMul MaxPool Mish
    Relu Resize Swish""".split()  # noqa: SIM905
)


def host_cost(graph: Graph, device: Device) -> HostCost | None:
    """One pass over the outputs to threshold them, then decoding and NMS of the candidates alone."""
    heads, tail = head_convolutions(graph)
    grids = {graph.shape(node.outputs[0])[2:] for node in heads}
    if not _is_detector(graph, heads, grids):
        return None
    cells, c = sum(map(prod, grids)), device.values
    candidates = min(cells, CANDIDATES)
    decode_ns = sum(prod(graph.shape(name)) for name in graph.outputs) * c["cpu_ns_per_value"]
    if not any(node.op in _ARITHMETIC for node in tail):
        per_cell = sum(prod(graph.shape(node.outputs[0])) for node in heads) / cells
        decode_ns += candidates * min(per_cell, _BOX_VALUES) * c["cpu_softmax_ns_per_value"]
    selects = any(node.op in ("NonMaxSuppression", "TopK") or "NMS" in str(node.op) for node in tail)
    nms_ns = 0 if selects else candidates * (candidates - 1) / 2 * _STEPS_PER_OVERLAP * c["cpu_ns_per_value"]
    return HostCost(cells, candidates, decode_ns / 1e6, nms_ns / 1e6)


def head_convolutions(graph: Graph) -> tuple[list[Node], list[Node]]:
    """The last convolutions before the outputs, and the nodes between. DFL's fixed product belongs to the latter."""
    producer = Wiring(graph).producer
    heads, tail, seen, names = [], [], set(), list(graph.outputs)
    for name in names:
        node = producer.get(name)
        if node is None or node.name in seen:
            continue
        seen.add(node.name)
        is_dfl = node.op in ("Conv", "MatMul", "Gemm") and _follows_softmax(node, graph, producer)
        if node.op == "Conv" and not is_dfl:
            heads.append(node)
        elif is_dfl or node.op not in _NOT_IN_A_HEAD:
            tail.append(node)
            names += node.inputs
    return heads, tail


def _follows_softmax(node: Node, graph: Graph, producer: dict[str, Node]) -> bool:
    sources = [name for name in node.inputs if not graph.tensors[name].constant]
    before = producer.get(sources[0]) if len(sources) == 1 else None
    while before and before.op in ("Transpose", "Reshape"):
        before = producer.get(before.inputs[0])
    return before is not None and before.op == "Softmax"


def _is_detector(graph: Graph, heads: list[Node], grids: set[tuple[int, ...]]) -> bool:
    """Heads on several coarse grids; or on one, with a box and a score, behind a whole backbone."""
    image = graph.shape(graph.inputs[0])
    if len(image) != 4 or image[1] > 4 or not grids or any(len(grid) != 2 for grid in grids):
        return False
    if any(4 * grid[0] > image[2] for grid in grids):
        return False
    channels = sum(graph.shape(node.outputs[0])[1] for node in heads)
    deep = sum(node.op == "Conv" for node in graph.nodes) >= 6
    return channels >= 5 and (len(grids) > 1 or (deep and min(map(prod, grids)) > 1))

"""Where a device's compiler would run each node, and why."""

from typing import Literal, NamedTuple

from hardware.operators import PLACES, Operators, Place, onnx_operators
from hardware.rules import Operation
from hardware.schema import Device
from latency.graph.ir import Graph, Node

_PARTS = {"Swish": ("Sigmoid", "Mul"), "HardSwish": ("Add", "Clip", "Mul", "Div")}
"""How export spells what an opset lacks."""


class Verdict(NamedTuple):
    """A node's place.

    Attributes:
        unit: where it is costed. A refused node is costed where its operator runs, or else on the CPU.
        rule: `operator` if its type decided, `limit` if its attributes did, `unknown` if ONNX does not define it.
        reason: why it is refused, on the CPU, or off its usual unit. Otherwise empty.
    """

    unit: Literal["accelerator", "vector", "cpu"]
    refused: bool = False
    rule: Literal["operator", "limit", "unknown"] = "operator"
    reason: str = ""


def place(graph: Graph, device: Device) -> dict[str, Verdict]:
    """The verdict on each node of a graph without choices, by the node's name."""
    return {node.name: place_node(node, graph, device.operators) for node in graph.nodes}


def runs_on_npu(graph: Graph, device: Device) -> bool:
    """Whether no node is refused or left to the CPU."""
    return not any(verdict.refused or verdict.unit == "cpu" for verdict in place(graph, device).values())


def place_node(node: Node, graph: Graph, operators: Operators) -> Verdict:
    op = str(node.op)
    if node.domain or op not in onnx_operators():
        return Verdict("cpu", True, "unknown", f"{node.domain or 'ONNX'} {op} is not a standard operator")
    if op == "Identity":
        return Verdict("accelerator")
    written = _as_written(node, graph, operators)
    # A compiler that has no fused form runs the parts, and one that has it must still read them.
    judged = (op,) if op in operators.places and operators.places[op] != "refused" else written
    blamed = max(judged, key=lambda name: PLACES.index(operators.places.get(name, operators.default_place)))
    usual = operators.places.get(blamed, operators.default_place)
    if usual == "refused":
        return Verdict("cpu", True, "operator", f"the compiler does not take {blamed}")
    if unreadable := next((name for name in written if name in operators.refused), None):
        return Verdict(usual, True, "operator", f"the compiler does not take {unreadable}")
    verdict = Verdict(usual, reason=f"the NPU does not run {blamed}" if usual == "cpu" else "")
    return _within_limits(verdict, node, graph, operators)


def _as_written(node: Node, graph: Graph, operators: Operators) -> tuple[str, ...]:
    """The operators that the compiler sees: the file's, or for a built graph those that export would write."""
    op = str(node.op)
    if graph.opset is None and op in _PARTS and (op == "Swish" or operators.export_opset < 14):
        return _PARTS[op]
    return node.attrs.get("spelling", (op,))


def _within_limits(verdict: Verdict, node: Node, graph: Graph, operators: Operators) -> Verdict:
    limits = [limit for limit in operators.limits if node.op in limit.ops]
    if not limits:
        return verdict
    operation = Operation(
        str(node.op),
        node.attrs,
        tuple(map(graph.shape, node.inputs)),
        tuple(map(graph.shape, node.outputs)),
        tuple(graph.tensors[name].constant for name in node.inputs),
    )
    worst: Place = verdict.unit
    for limit in limits:
        if PLACES.index(limit.otherwise) > PLACES.index(worst) and (reason := limit.broken_by(operation)):
            worst = limit.otherwise
            unit = verdict.unit if worst == "refused" else worst
            verdict = Verdict(unit, worst == "refused", "limit", reason)
    return verdict

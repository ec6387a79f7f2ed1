"""Where a device's compiler would run each node, and why."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from hardware.operators import PLACES, Operators, Place
from hardware.rules import Operation
from hardware.schema import Device
from latency.graph.ir import Graph, Node

_PARTS = {
    "Gelu": ("Div", "Erf", "Add", "Mul"),
    "HardSigmoid": ("Add", "Clip", "Div"),
    "HardSwish": ("Add", "Clip", "Mul", "Div"),
    "LayerNormalization": ("ReduceMean", "Sub", "Pow", "Add", "Sqrt", "Div", "Mul"),
    "Mish": ("Softplus", "Tanh", "Mul"),
    "Swish": ("Sigmoid", "Mul"),
}
"""How these operators are spelt where an opset or a compiler lacks them."""


class Verdict(NamedTuple):
    """A node's place.

    Attributes:
        unit: where it is costed. A refused node is costed where its operator or that operator's parts run, or else
            on the CPU.
        rule: `operator` if its type decided, `limit` if its attributes did, `unknown` if ONNX does not define it.
        reason: why it is refused, on the CPU, or off its usual unit. Otherwise empty.
    """

    unit: Literal["accelerator", "vector", "cpu"]
    refused: bool = False
    rule: Literal["operator", "limit", "unknown"] = "operator"
    reason: str = ""


def place(graph: Graph, device: Device) -> dict[str, Verdict]:
    """The verdict on each node of a graph without choices, by the node's name."""
    return {node.name: _place_node(node, graph, device.operators) for node in graph.nodes}


def off_npu(graph: Graph, device: Device) -> dict[str, str]:
    """The nodes that the device refuses or leaves to its CPU, with the reason."""
    return {name: v.reason for name, v in place(graph, device).items() if v.refused or v.unit == "cpu"}


def runs_on_npu(graph: Graph, device: Device) -> bool:
    return not off_npu(graph, device)


def _place_node(node: Node, graph: Graph, operators: Operators) -> Verdict:
    op = str(node.op)
    if node.domain:
        return Verdict("cpu", True, "unknown", "it is not a standard operator")
    if op == "Identity":
        return Verdict("accelerator")
    written = _as_written(node, graph, operators)
    # The compiler runs the fused form or else the parts, whichever it can do better.
    blamed = min(_worst(written, operators), op, key=lambda name: PLACES.index(operators.place_of(name)))
    usual = operators.place_of(blamed)
    if usual == "refused":
        respelt = operators.place_of(_worst(_PARTS.get(op, (op,)), operators))
        unit = "cpu" if respelt == "refused" else respelt
        return Verdict(unit, True, "operator", f"the compiler does not take {blamed}")
    if unreadable := next((name for name in written if name in operators.refused), None):
        return Verdict(usual, True, "operator", f"the compiler does not take {unreadable}")
    verdict = Verdict(usual, reason=f"the NPU does not run {blamed}" if usual == "cpu" else "")
    if not any(op in limit.ops for limit in operators.limits):
        return verdict
    inputs, outputs = (tuple(map(graph.shape, names)) for names in (node.inputs, node.outputs))
    constant = tuple(graph.tensors[name].constant for name in node.inputs)
    return _within_limits(verdict, Operation(op, node.attrs, inputs, outputs, constant), operators)


def added_cpu_reshapes(graph: Graph, device: Device) -> dict[str, str]:
    """The tensors after which the compiler adds a `Reshape` of its own that runs on the CPU, with the reason."""
    if not device.operators.four_dimensional:
        return {}
    reasons = {}
    for name in _reshaped_tensors(graph):
        batch, channels, length = shape = graph.shape(name)
        reshape = Operation("Reshape", {}, ((batch, channels, 1, length),), (shape,), (False,))
        if (verdict := _within_limits(Verdict("accelerator"), reshape, device.operators)).unit == "cpu":
            reasons[name] = verdict.reason
    return reasons


def _reshaped_tensors(graph: Graph) -> Iterator[str]:
    """Tensors of three dimensions that must change their form in four.

    Grids that are joined end to end stay folded into rows, through activations, until an operator needs them flat.
    A Concat of channels takes the form that most of its inputs have.
    """
    folded: set[str] = set()
    for node in graph.nodes:
        inputs = [name for name in node.inputs if len(graph.shape(name)) == 3 and not graph.tensors[name].constant]
        in_rows = [name for name in inputs if name in folded]
        if node.op == "Concat" and inputs and (node.attrs["axis"] == 2 or 2 * len(in_rows) > len(inputs)):
            folded.update(node.outputs)
            yield from (name for name in inputs if node.attrs["axis"] != 2 and name not in folded)
        elif node.op in ("Sigmoid", "Relu") and in_rows:
            folded.update(node.outputs)
        else:
            yield from in_rows
    yield from (name for name in graph.outputs if len(graph.shape(name)) == 3)


def _worst(ops: tuple[str, ...], operators: Operators) -> str:
    return max(ops, key=lambda op: PLACES.index(operators.place_of(op)))


def _as_written(node: Node, graph: Graph, operators: Operators) -> tuple[str, ...]:
    """The operators that the compiler sees: the file's, or for a built graph those that export would write."""
    op = str(node.op)
    if graph.opset is None and (op == "Swish" or (op == "HardSwish" and operators.export_opset < 14)):
        return _PARTS[op]
    return node.attrs.get("spelling", (op,))


def _within_limits(verdict: Verdict, operation: Operation, operators: Operators) -> Verdict:
    worst: Place = verdict.unit
    for limit in (limit for limit in operators.limits if operation.op in limit.ops):
        if PLACES.index(limit.otherwise) > PLACES.index(worst) and (reason := limit.broken_by(operation)):
            worst = limit.otherwise
            unit = verdict.unit if worst == "refused" else worst
            verdict = Verdict(unit, worst == "refused", "limit", reason)
    return verdict

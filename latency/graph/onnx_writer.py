"""Write a graph without choices as ONNX, in the spelling of the opset that a vendor's compiler takes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hardware.errors import InputError
from latency.graph.ir import Graph, Node, Tensor
from latency.graph.reading.attributes import SETTINGS
from latency.graph.reading.constants import placeholder
from latency.graph.reading.shapes import element_type

OLDEST_OPSET = 11
_FLOAT_SETTINGS = ("min", "max", "constant_value", "roi", "scales")


def to_onnx(graph: Graph, opset: int, ir_version: int, *, seed: int | None = None) -> onnx.ModelProto:
    """`graph` as a float model, which reads back as the same graph.

    Weights without a value become `ConstantOfShape` nodes, which cost the same and take no space. With a `seed` they
    are random instead, at a scale that keeps activations near 1, because real compilers compress or drop constants.
    """
    if graph.choices:
        raise InputError("A graph with choices is a space, not a network. Call select() on it first.")
    if opset < OLDEST_OPSET:
        raise InputError(f"Opset {opset} is too old to write. Use {OLDEST_OPSET} or later.")
    writer = _Writer(graph, opset)
    rng = None if seed is None else np.random.default_rng(seed)
    used = dict.fromkeys((*(name for node in graph.nodes for name in node.inputs), *graph.outputs))
    for tensor in (graph.tensors[name] for name in used if graph.tensors[name].constant):
        writer.weight(tensor, rng)
    for node in graph.nodes:
        writer.node(node)
    inputs, outputs = (
        [helper.make_tensor_value_info(n, element_type(graph.tensors[n].dtype), graph.shape(n)) for n in names]
        for names in (graph.inputs, graph.outputs)
    )
    domains = sorted({node.domain for node in graph.nodes} - {""})
    model = helper.make_model(
        helper.make_graph(writer.nodes, "hwnas", inputs, outputs, writer.initializers),
        opset_imports=[helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in domains)],
        ir_version=ir_version,
        producer_name="hwnas",
    )
    helper.set_model_props(model, dict(graph.metadata))
    return model


class _Writer:
    """Collects ONNX nodes and initializers. Helper tensors are named after the node that needs them."""

    def __init__(self, graph: Graph, opset: int) -> None:
        self.graph, self.opset = graph, opset
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def weight(self, tensor: Tensor, rng: np.random.Generator | None) -> None:
        shape, value = self.graph.shape(tensor.name), tensor.value
        scale = 1 / max(1, math.prod(shape[1:]))
        if value is None and rng:
            # Vectors are positive, since one may be a variance.
            value = rng.normal(0, math.sqrt(scale), shape) if len(shape) > 1 else rng.uniform(0.01, 0.1, shape)
        if value is not None and not (placeholder(value) and value.size > 4096):
            self.constant(tensor.name, value, tensor.dtype)
            return
        fill = np.array([scale if value is None else value.flat[0]], tensor.dtype)
        sizes = self.constant(f"{tensor.name}/shape", shape, "int64")
        self.nodes.append(
            helper.make_node("ConstantOfShape", [sizes], [tensor.name], value=numpy_helper.from_array(fill))
        )

    def constant(self, name: str, value: Any, dtype: str = "float32") -> str:
        self.initializers.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def node(self, node: Node) -> None:
        op = str(node.op)
        attrs = {key: value for key, value in node.attrs.items() if key not in ("spelling", "auto_pad")}
        if node.domain:
            op = op.removeprefix(f"{node.domain}.")
            self.nodes.append(helper.make_node(op, node.inputs, node.outputs, node.name, domain=node.domain, **attrs))
        elif op in _SPELLINGS and self.opset < _SPELLINGS[op][0]:
            _SPELLINGS[op][1](self, node)
        else:
            self.emit(node.name, op, node.inputs, node.outputs, attrs)

    def step(self, node: Node, op: str, *inputs: str | float, last: bool = False, **attrs: Any) -> str:
        """One part of a node that takes several. The last part has the node's name and output."""
        name = node.name if last else f"{node.name}/{op}{len(self.nodes)}"
        names = [x if isinstance(x, str) else self.constant(f"{name}/{i}", x) for i, x in enumerate(inputs)]
        output = node.outputs[0] if last else name
        self.emit(name, op, names, [output], attrs)
        return output

    def emit(self, name: str, op: str, inputs: Sequence[str], outputs: Sequence[str], attrs: dict[str, Any]) -> None:
        """One node, with each setting as an attribute or an input, as the opset has it."""
        if not onnx.defs.has(op, self.opset):
            raise InputError(f"Node {name!r} is a {op}, which opset {self.opset} lacks. Export at a later opset.")
        known = onnx.defs.get_schema(op, self.opset).attributes
        if op == "Resize" and "sizes" in attrs:
            del attrs["scales"]
        settings = []
        for key in SETTINGS.get(op, ()) if len(inputs) == 1 else ():
            # Resize before opset 13 wants empty tensors for what it does not use.
            required = op == "Resize" and self.opset < 13 and key != "sizes"
            if key in known or not (key in attrs or required):
                settings.append("")
                continue
            value, dtype = attrs.pop(key, ()), "float32" if key in _FLOAT_SETTINGS else "int64"
            settings.append(self.constant(f"{name}/{key}", [value] if key == "K" else value, dtype))
        while settings and not settings[-1]:
            settings.pop()
        if op == "AveragePool" and "dilations" not in known and set(attrs.get("dilations", ())) == {1}:
            del attrs["dilations"]
        proto = helper.make_node(op, [*inputs, *settings], outputs, name)
        for key, value in attrs.items():
            if key not in known:
                raise InputError(f"{op} has no attribute {key!r} at opset {self.opset}. Export {name!r} at another.")
            kind = int(known[key].type)  # type: ignore[call-overload]
            value = float(value) if kind == onnx.AttributeProto.FLOAT else value
            proto.attribute.append(helper.make_attribute(key, value, attr_type=kind))
        self.nodes.append(proto)


def _swish(out: _Writer, node: Node) -> None:
    x = node.inputs[0]
    gate = x if node.attrs.get("alpha", 1) == 1 else out.step(node, "Mul", x, node.attrs["alpha"])
    out.step(node, "Mul", x, out.step(node, "Sigmoid", gate), last=True)


def _hard_swish(out: _Writer, node: Node) -> None:
    """In the order that both RKNN and OpenVINO fuse, and not by HardSigmoid, which the Myriad X refuses."""
    gate = out.step(node, "Clip", out.step(node, "Add", node.inputs[0], 3.0), min=0.0, max=6.0)
    out.step(node, "Mul", node.inputs[0], out.step(node, "Div", gate, 6.0), last=True)


def _hard_sigmoid(out: _Writer, node: Node) -> None:
    """As the file had it, since a compiler may take only that spelling."""
    if "Clip" not in node.attrs.get("spelling", ()):
        out.step(node, "HardSigmoid", node.inputs[0], last=True, alpha=node.attrs["alpha"], beta=node.attrs["beta"])
        return
    gate = out.step(node, "Clip", out.step(node, "Add", node.inputs[0], 3.0), min=0.0, max=6.0)
    out.step(node, "Div", gate, 6.0, last=True)


def _mish(out: _Writer, node: Node) -> None:
    out.step(node, "Mul", node.inputs[0], out.step(node, "Tanh", out.step(node, "Softplus", node.inputs[0])), last=True)


def _gelu(out: _Writer, node: Node) -> None:
    x = node.inputs[0]
    if node.attrs.get("approximate") == "tanh":
        cubic = out.step(node, "Add", x, out.step(node, "Mul", out.step(node, "Pow", x, 3.0), 0.044715))
        curve = out.step(node, "Tanh", out.step(node, "Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        curve = out.step(node, "Erf", out.step(node, "Div", x, math.sqrt(2)))
    out.step(node, "Mul", out.step(node, "Mul", x, out.step(node, "Add", curve, 1.0)), 0.5, last=True)


def _layer_norm(out: _Writer, node: Node) -> None:
    x, scale, *bias = node.inputs
    axes = tuple(range(len(out.graph.shape(x))))[node.attrs.get("axis", -1) :]
    centred = out.step(node, "Sub", x, out.step(node, "ReduceMean", x, axes=axes))
    variance = out.step(node, "ReduceMean", out.step(node, "Pow", centred, 2.0), axes=axes)
    deviation = out.step(node, "Sqrt", out.step(node, "Add", variance, node.attrs.get("epsilon", 1e-5)))
    scaled = out.step(node, "Mul", out.step(node, "Div", centred, deviation), scale, last=not bias)
    if bias:
        out.step(node, "Add", scaled, bias[0], last=True)


def _softmax(out: _Writer, node: Node) -> None:
    """Before opset 13 a softmax covers all axes from `axis` on, so any but the last is moved there and back."""
    order = list(range(len(out.graph.shape(node.inputs[0]))))
    axis, last = order[node.attrs.get("axis", -1)], order[-1]
    if axis == last:
        out.step(node, str(node.op), node.inputs[0], last=True, axis=last)
        return
    order[axis], order[last] = last, axis
    result = out.step(node, str(node.op), out.step(node, "Transpose", node.inputs[0], perm=order), axis=last)
    out.step(node, "Transpose", result, last=True, perm=order)


_SPELLINGS: dict[str, tuple[float, Callable[[_Writer, Node], None]]] = {
    "Gelu": (20, _gelu),
    "HardSigmoid": (math.inf, _hard_sigmoid),
    "HardSwish": (14, _hard_swish),
    "LayerNormalization": (17, _layer_norm),
    "LogSoftmax": (13, _softmax),
    "Mish": (18, _mish),
    "Softmax": (13, _softmax),
    "Swish": (math.inf, _swish),
}
"""The first opset in which an operator is written as it is, and how to spell it before."""

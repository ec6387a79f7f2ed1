"""Integer operators and ONNX Runtime's own, as the float operators that they stand for."""

from collections.abc import Iterator

import onnx
from onnx import helper

from latency.graph.reading.attributes import plain_attributes

RUNTIME_DOMAIN = "com.microsoft"

INTEGER_FORMS: dict[str, tuple[str, slice | tuple[int, ...]]] = {
    "ConvInteger": ("Conv", (0, 1)),
    "MatMulInteger": ("MatMul", (0, 1)),
    "QGemm": ("Gemm", (0, 3, 6)),
    "QLinearAdd": ("Add", (0, 3)),
    "QLinearAveragePool": ("AveragePool", (0,)),
    "QLinearConcat": ("Concat", slice(2, None, 3)),
    "QLinearConv": ("Conv", (0, 3, 8)),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", (0,)),
    "QLinearLeakyRelu": ("LeakyRelu", (0,)),
    "QLinearMatMul": ("MatMul", (0, 3)),
    "QLinearMul": ("Mul", (0, 3)),
    "QLinearSigmoid": ("Sigmoid", (0,)),
    "QLinearSoftmax": ("Softmax", (0,)),
}
"""The float operator, and the positions of its operands among the scales and zero points."""


def float_form(node: onnx.NodeProto) -> onnx.NodeProto:
    """One of `INTEGER_FORMS` without its scales and zero points."""
    op, positions = INTEGER_FORMS[node.op_type]
    names = list(node.input)
    inputs = names[positions] if isinstance(positions, slice) else [names[i] for i in positions if i < len(names)]
    result = helper.make_node(op, inputs, node.output, node.name)
    result.attribute.extend(a for a in node.attribute if a.name not in ("channels_last", "opset"))
    return result


def standard_form(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The standard nodes for one that ONNX Runtime's optimiser has fused, if it is a known one."""
    attrs, (output, *_) = plain_attributes(node), node.output
    inner = f"{output}/unfused"
    if node.op_type in ("FusedConv", "FusedGemm"):
        own = {key: value for key, value in attrs.items() if not key.startswith("activation")}
        yield helper.make_node(node.op_type.removeprefix("Fused"), node.input[:3], [inner], node.name, **own)
        if len(node.input) > 3:
            yield helper.make_node("Add", [inner, node.input[3]], [inner := f"{inner}/sum"])
        op, values = attrs.get("activation", "Identity"), attrs.get("activation_params", ())
        if op == "Clip":
            for key, value in zip(("min", "max"), values, strict=True):
                yield helper.make_node("Constant", [], [f"{inner}/{key}"], value_float=value)
            yield helper.make_node(op, [inner, f"{inner}/min", f"{inner}/max"], [output])
        else:
            yield helper.make_node(op, [inner], [output], **dict(zip(("alpha", "beta"), values, strict=False)))
    elif node.op_type == "QuickGelu" and attrs.get("alpha") == 1:
        yield helper.make_node("Sigmoid", node.input, [inner], node.name)
        yield helper.make_node("Mul", [node.input[0], inner], [output])
    elif node.op_type in ("Gelu", "FastGelu") and len(node.input) == 1:
        approximate = "tanh" if node.op_type == "FastGelu" else "none"
        yield helper.make_node("Gelu", node.input, [output], node.name, approximate=approximate)

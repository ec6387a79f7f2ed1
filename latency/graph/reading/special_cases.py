"""Operators that do not become nodes of their own.

Each function takes over a node, or returns False to leave it to `Importer.add_operator`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import onnx

from latency.graph.ir import Tensor
from latency.graph.reading.attributes import plain_attributes
from latency.graph.reading.constants import dtype_name
from latency.graph.reading.dialects import float_form
from latency.graph.reading.file import MAX_NODES
from latency.graph.reading.shapes import MAX_ELEMENTS, ShapeError
from latency.graph.reading.walking import label, rename_locals

if TYPE_CHECKING:
    from latency.graph.reading.importer import Importer


def _literal(model: Importer, node: onnx.NodeProto) -> bool:
    (attribute,), (name,) = node.attribute, node.output
    if attribute.name == "value":
        model.tensors[name] = model.constants.read(name, attribute.t)
    elif attribute.name == "sparse_value":
        sparse = attribute.sparse_tensor
        model.add_constant(name, tuple(sparse.dims), dtype_name(sparse.values.data_type))
    else:
        dtype = {"f": "float32", "i": "int64", "s": "object"}[attribute.name.removeprefix("value_")[0]]
        value = np.array(onnx.helper.get_attribute_value(attribute), dtype)
        model.add_constant(name, value.shape, dtype, value)
    return True


def _filled(model: Importer, node: onnx.NodeProto) -> bool:
    """A view of one number, so that a file without weights takes no memory."""
    sizes = model.tensors[node.input[0]].value
    if sizes is None or sizes.size > 32:
        return False
    shape = tuple(sizes.tolist())
    if math.prod(shape) > MAX_ELEMENTS:
        raise ShapeError(f"a constant of shape {shape} is beyond any chip")
    fill = model.constants.read(label(node), node.attribute[0].t).value if node.attribute else np.zeros(1, "float32")
    value = None if fill is None else np.broadcast_to(fill.reshape(()), shape)
    model.add_constant(node.output[0], shape, "float32" if fill is None else fill.dtype.name, value)
    return True


def _measure(model: Importer, node: onnx.NodeProto) -> bool:
    attrs, shape = plain_attributes(node), np.array(model.tensors[node.input[0]].shape, "int64")
    value = np.array(shape.prod()) if node.op_type == "Size" else shape[attrs.get("start") : attrs.get("end")]
    model.add_constant(node.output[0], value.shape, "int64", value)
    if node.input[0] in model.guessed:
        model.guessed.add(node.output[0])
    return True


def _positions(model: Importer, node: onnx.NodeProto) -> bool:
    """`NonZero` of a constant, which is how `arange` is written before opset 11."""
    value = model.tensors[node.input[0]].value
    if value is None or not value.ndim or not model.constants.afford(value.size * value.ndim):
        return False
    positions = np.array(np.nonzero(value), "int64")
    model.add_constant(node.output[0], positions.shape, "int64", positions)
    return True


def _identity(model: Importer, node: onnx.NodeProto) -> bool:
    if node.input[0] in model.sequences:
        model.sequences[node.output[0]] = model.sequences[node.input[0]]
        return True
    model.pass_on(node, node.input[0], node.output[0])
    for mask in node.output[1:]:
        model.add_constant(mask, model.tensors[node.input[0]].shape, "bool")  # type: ignore[arg-type]
    return True


def _cast(model: Importer, node: onnx.NodeProto) -> bool:
    """Casts between floats vanish, as does that of a camera's bytes, which every toolchain takes as they are."""
    source = model.tensors[node.input[0]]
    like = node.op_type == "CastLike"
    dtype = model.tensors[node.input[1]].dtype if like else dtype_name(plain_attributes(node)["to"])
    if source.dtype in ("uint8", "int8") and dtype == "float32" and not source.constant:
        model.pass_on(node, source.name, node.output[0])
        model.tensors[node.output[0]] = replace(model.tensors[node.output[0]], dtype=dtype)
        return True
    return source.dtype == dtype and _identity(model, node)


def _quantizer(model: Importer, node: onnx.NodeProto) -> bool:
    """Quantising leaves only its type on a tensor. The graph stays in floats."""
    source, attrs = model.tensors[node.input[0]], plain_attributes(node)
    if node.op_type == "DequantizeLinear":
        stored = source.quantized or source.dtype
    elif len(node.input) > 2 and node.input[2]:
        stored = model.tensors[node.input[2]].dtype
    else:
        stored = dtype_name(attrs.get("output_dtype") or onnx.TensorProto.UINT8)
    quantized, name = _integer_type(stored), node.output[0]
    if not source.constant:
        model.tensors[source.name] = replace(source, dtype="float32", quantized=source.quantized or quantized)
        model.pass_on(node, source.name, name)
    else:
        tensor = Tensor(name, source.shape, "float32" if node.op_type == "DequantizeLinear" else stored, True)
        operands = [model.tensors[operand] for operand in node.input if operand]
        (value,) = model.constants.fold(node, operands, [tensor], model.opsets)
        model.tensors[name] = replace(tensor, quantized=quantized, value=value)
    for measured, dtype in zip(node.output[1:], ("float32", "uint8"), strict=False):
        model.add_constant(measured, (), dtype)
    return True


def add_integer_operator(model: Importer, node: onnx.NodeProto) -> None:
    plain = float_form(node)
    for tensor in (model.tensors[name] for name in plain.input if name):
        if tensor.dtype != "float32":
            model.tensors[tensor.name] = replace(
                tensor, dtype="float32", quantized=_integer_type(tensor.dtype), value=None
            )
    model.add_operator(plain, spelling=(node.op_type,))
    quantized = model.tensors[plain.input[0]].quantized or "int8"
    model.tensors[node.output[0]] = replace(model.tensors[node.output[0]], quantized=quantized)


def _branch(model: Importer, node: onnx.NodeProto) -> bool:
    """An `If` on shapes or constants is the branch that it takes."""
    condition = model.tensors[node.input[0]].value
    if condition is None or node.input[0] in model.guessed:
        return False
    graph = {a.name: a.g for a in node.attribute}["then_branch" if condition.item() else "else_branch"]
    rename_locals(graph, f"{node.output[0]}/")
    model.walk(graph)
    for value, name in zip(graph.output, node.output, strict=True):
        model.pass_on(node, value.name, name)
    return True


def _sequence(model: Importer, node: onnx.NodeProto) -> bool:
    """Lists of tensors, as exporters write `chunk` and `cat`, where their lengths and indices are constants."""
    attrs, name = plain_attributes(node), node.output[0]
    if node.op_type == "SequenceConstruct":
        model.sequences[name] = list(node.input)
        return True
    setting = model.tensors[node.input[1]].value if len(node.input) > 1 else None
    if node.op_type == "SplitToSequence" and setting is not None:
        axis = attrs.get("axis", 0)
        length = np.int64(model.tensors[node.input[0]].shape[axis])  # type: ignore[arg-type]
        if setting.size > MAX_NODES or (not setting.ndim and length > setting * MAX_NODES):
            return False
        sizes = setting if setting.ndim else np.diff([*range(0, length, setting.item()), length])
        model.sequences[name] = [f"{name}/{index}" for index in range(len(sizes))]
        model.add_constant(f"{name}/sizes", sizes.shape, "int64", sizes.astype("int64"))
        operands, extra = ([f"{name}/sizes"], {}) if model.opsets[""] >= 13 else ([], {"split": sizes.tolist()})
        inputs = [node.input[0], *operands]
        model.add_operator(onnx.helper.make_node("Split", inputs, model.sequences[name], node.name, axis=axis, **extra))
    elif node.op_type == "SequenceAt" and setting is not None and node.input[0] in model.sequences:
        model.pass_on(node, model.sequences[node.input[0]][setting.item()], name)
    elif node.op_type == "ConcatFromSequence" and not attrs.get("new_axis") and node.input[0] in model.sequences:
        parts = model.sequences[node.input[0]]
        model.add_operator(onnx.helper.make_node("Concat", parts, [name], node.name, axis=attrs["axis"]))
    else:
        return False
    return True


SPECIAL_CASES: dict[str, Callable[[Importer, onnx.NodeProto], bool]] = {
    "Constant": _literal,
    "ConstantOfShape": _filled,
    "If": _branch,
    "NonZero": _positions,
    **dict.fromkeys(("Shape", "Size"), _measure),
    **dict.fromkeys(("Identity", "Dropout"), _identity),
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"), _quantizer),
    **dict.fromkeys(("SequenceConstruct", "SplitToSequence", "SequenceAt", "ConcatFromSequence"), _sequence),
}


def _integer_type(dtype: str) -> str | None:
    """Signed and unsigned types cost the same. Biases, in 32 bits, say nothing of a network's precision."""
    signed = dtype.removeprefix("u")
    return signed if signed in ("int4", "int8", "int16") else None

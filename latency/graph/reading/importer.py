"""Walk a model once, inferring shapes and folding constants as they appear."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from hardware.errors import InputError
from latency.graph.ir import Graph, Node, Tensor
from latency.graph.reading.attributes import canonical, plain_attributes
from latency.graph.reading.constants import Constants, dtype_name
from latency.graph.reading.dialects import INTEGER_FORMS, RUNTIME_DOMAIN, float_form, standard_form
from latency.graph.reading.file import MAX_NODES, captured, execution_order, label, opsets, rename_locals
from latency.graph.reading.inputs import declared_shape, fix_input
from latency.graph.reading.shapes import Inferred, ShapeError, Shapes, schema
from latency.graph.size import Size

MAX_ELEMENTS = 2**40
"""Of one tensor. It keeps every count of bytes and operations within 64 bits."""
DATA_DEPENDENT = ("NonMaxSuppression", "NonZero", "Unique", "Compress", "If", "Loop", "Scan")
"""Operators whose work or output size is known only when they run."""


class Importer:
    """Turns one model into a graph. Nodes that compute nothing are left as `Identity`.

    Attributes:
        guessed: tensors whose shape rests on a guess about an unknown or data-dependent operator.
        resized: inputs whose shape is not the file's own.
    """

    def __init__(self, model: onnx.ModelProto, folder: Path, size: Size | None) -> None:
        self.constants = Constants(folder)
        self.guessed: set[str] = set()
        self.resized: list[str] = []
        self._model, self._size, self._opsets = model, size, opsets(model)
        self._shapes = Shapes(self._opsets)
        self._declared = {value.name: value for value in (*model.graph.value_info, *model.graph.output)}
        self._tensors: dict[str, Tensor] = {}
        self._nodes: dict[str, Node] = {}
        self._sequences: dict[str, list[str]] = {}
        self._visited = 0

    def run(self) -> Graph:
        proto = self._model.graph
        weights = {tensor.name for tensor in proto.initializer} | {t.values.name for t in proto.sparse_initializer}
        inputs = [value for value in proto.input if value.name not in weights]
        for index, value in enumerate(inputs):
            # Later inputs may be caches or masks, whose fixed shapes have nothing to do with the image's.
            is_image = index == 0 or None in (declared_shape(value) or ())[1:]
            self._tensors[value.name] = fix_input(value, self._size if is_image else None)
            if self._tensors[value.name].shape != declared_shape(value):
                self.resized.append(value.name)
        self._walk(proto)
        outputs = tuple(name for value in proto.output for name in self._sequences.get(value.name, [value.name]))
        if absent := [name for name in outputs if name not in self._tensors]:
            raise InputError(f"nothing makes the output {absent[0]!r}. Export the model again.")
        for tensor in self._tensors.values():
            if math.prod(tensor.shape) > MAX_ELEMENTS:  # type: ignore[arg-type]
                raise InputError(f"tensor {tensor.name!r} of shape {tensor.shape} is beyond any chip. Check its size.")
        return Graph(
            tuple(self._nodes.values()),
            self._tensors,
            tuple(value.name for value in inputs),
            outputs,
            metadata={str(entry.key): str(entry.value) for entry in self._model.metadata_props},
            opset=self._opsets[""],
            ir_version=self._model.ir_version,
        )

    def _walk(self, graph: onnx.GraphProto) -> None:
        self._visited += len(graph.node)
        if self._visited > MAX_NODES:
            raise InputError(f"the model has more than the limit of {MAX_NODES:,} nodes. Cost it in parts.")
        for tensor in graph.initializer:
            self._tensors[tensor.name] = self.constants.read(tensor.name, tensor)
        for sparse in graph.sparse_initializer:
            self._constant(sparse.values.name, tuple(sparse.dims), dtype_name(sparse.values.data_type))
        for node in execution_order(graph.node, {*self._tensors, *self._sequences}):
            try:
                self._visit(node)
            except InputError:
                raise
            except (ValueError, LookupError, TypeError, ArithmeticError, AttributeError) as error:
                raise InputError(self._misfit(node, error)) from None

    def _visit(self, node: onnx.NodeProto) -> None:
        if node.domain == "ai.onnx" or (node.domain == RUNTIME_DOMAIN and node.op_type.endswith("uantizeLinear")):
            node.domain = ""
        special = None if node.domain else _SPECIAL.get(node.op_type)
        if special and special(self, node):
            return
        if node.op_type in INTEGER_FORMS and node.domain in ("", RUNTIME_DOMAIN):
            self._integer_operator(node)
        elif node.domain == RUNTIME_DOMAIN and (parts := list(standard_form(node))):
            for part in parts:
                self._visit(part)
        elif any(node.output):
            self._operator(node)

    def _operator(self, node: onnx.NodeProto, spelling: tuple[str, ...] = ()) -> None:
        names = [part for name in (*node.input, *captured(node)) for part in self._sequences.get(name, [name])]
        slots = [self._tensors[name] if name else None for name in names]
        inputs = [tensor for tensor in slots if tensor is not None]
        standard = not node.domain and schema(node.op_type, self._opsets[""]) is not None
        doubtful = not standard or node.op_type in DATA_DEPENDENT or "Sequence" in node.op_type
        doubtful = doubtful or not self.guessed.isdisjoint(names)
        inferred: Sequence[Inferred] = [(None, None)] * sum(map(bool, node.output))
        try:
            inferred = self._shapes.infer(node, inputs) if standard else inferred
        except (ShapeError, KeyError):
            if not doubtful:
                raise
        outputs = [
            self._output(node, name, found, inputs, doubtful)
            for name, found in zip(filter(None, node.output), inferred, strict=True)
        ]
        if standard and all(tensor.constant for tensor in inputs) and not node.op_type.startswith("Random"):
            values = self.constants.fold(node, inputs, outputs, self._opsets)
            quantized = inputs[0].quantized if inputs else None
            for tensor, value in zip(outputs, values, strict=True):
                self._tensors[tensor.name] = replace(tensor, constant=True, quantized=quantized, value=value)
            return
        self._tensors |= {tensor.name: tensor for tensor in outputs}
        op, reads, attrs = str(node.op_type), tuple(tensor.name for tensor in inputs), {}
        try:
            if standard:
                op, reads, attrs = canonical(node, slots, outputs, self._opsets[""])
        except (LookupError, ValueError):
            if not doubtful:
                raise
        attrs = attrs if standard else plain_attributes(node)
        attrs |= {"spelling": spelling} if spelling else {}
        self._add(Node(label(node), op, reads, tuple(t.name for t in outputs), attrs, domain=str(node.domain)))

    def _output(
        self, node: onnx.NodeProto, name: str, found: Inferred, inputs: Sequence[Tensor], doubtful: bool
    ) -> Tensor:
        """What inference found; else what the file declares; else the first input's shape, with open sizes as 1."""
        shape, dtype = found
        if shape is not None and None not in shape and dtype:
            if inputs and doubtful and not self.guessed.isdisjoint(tensor.name for tensor in inputs):
                self.guessed.add(name)
            return Tensor(name, shape, dtype)  # type: ignore[arg-type]
        value = self._declared.get(name, onnx.ValueInfoProto())
        declared = None if self._size and self.resized else declared_shape(value)
        if value.type.tensor_type.elem_type:
            dtype = dtype or dtype_name(value.type.tensor_type.elem_type)
        if declared is None or None in declared[1:] or (None in declared and not self.resized):
            settings_are_constant = all(tensor.constant for tensor in inputs[1:])
            if not doubtful and settings_are_constant and any(tensor.value is None for tensor in inputs[1:]):
                raise ShapeError("its output shape depends on a constant that is unknown or too large to compute")
            self.guessed.add(name)
        like = inputs[0].shape if inputs else ()
        shape = shape if declared is None else declared
        if shape is None:
            return Tensor(name, like, dtype or (inputs[0].dtype if inputs else "float32"))
        if len(shape) != len(like) or node.op_type in DATA_DEPENDENT or node.op_type == "Reshape":
            like = (1,) * len(shape)
        return Tensor(name, tuple(size or other for size, other in zip(shape, like, strict=True)), dtype or "float32")

    def _add(self, node: Node) -> None:
        name = node.name
        while name in self._nodes:
            name = f"{name}_{len(self._nodes)}"
        self._nodes[name] = node if name == node.name else replace(node, name=name)

    def _constant(self, name: str, shape: tuple[int, ...], dtype: str, value: np.ndarray | None = None) -> None:
        self._tensors[name] = Tensor(name, shape, dtype, constant=True, value=value)

    def _pass_on(self, node: onnx.NodeProto, source: str, name: str) -> None:
        self._tensors[name] = replace(self._tensors[source], name=name)
        if source in self.guessed:
            self.guessed.add(name)
        if not self._tensors[name].constant:
            self._add(Node(label(node), "Identity", (source,), (name,)))

    def _misfit(self, node: onnx.NodeProto, error: Exception) -> str:
        shapes = ", ".join(str(self._tensors[name].shape) for name in node.input if name in self._tensors)
        reason = str(error) if isinstance(error, ShapeError) else "its inputs or attributes are malformed"
        remedy = "Export the model again."
        if self.constants.missing:
            remedy = f"Put its external data, {next(iter(self.constants.missing))!r}, beside the model."
        elif self._size and self.resized:
            nearest = "x".join(str(max(64, round(side / 64) * 64)) for side in self._size)
            remedy = (
                f"Try an --input-size that its strides divide, such as {nearest}, or export it at the size you need."
            )
        return f"node {label(node)!r} ({node.op_type}) does not fit inputs of shape {shapes}: {reason}. {remedy}"

    # Each of the following takes over an operator, or returns False to leave it to `_operator`.

    def _literal(self, node: onnx.NodeProto) -> bool:
        (attribute,), (name,) = node.attribute, node.output
        if attribute.name == "value":
            self._tensors[name] = self.constants.read(name, attribute.t)
        elif attribute.name == "sparse_value":
            sparse = attribute.sparse_tensor
            self._constant(name, tuple(sparse.dims), dtype_name(sparse.values.data_type))
        else:
            dtype = {"f": "float32", "i": "int64", "s": "object"}[attribute.name.removeprefix("value_")[0]]
            value = np.array(onnx.helper.get_attribute_value(attribute), dtype)
            self._constant(name, value.shape, dtype, value)
        return True

    def _filled(self, node: onnx.NodeProto) -> bool:
        """A view of one number, so that a file without weights takes no memory."""
        sizes = self._tensors[node.input[0]].value
        if sizes is None or sizes.size > 32:
            return False
        shape = tuple(sizes.tolist())
        if math.prod(shape) > MAX_ELEMENTS:
            raise ShapeError(f"a constant of shape {shape} is beyond any chip")
        fill = self.constants.read(label(node), node.attribute[0].t).value if node.attribute else np.zeros(1, "float32")
        value = None if fill is None else np.broadcast_to(fill.reshape(()), shape)
        self._constant(node.output[0], shape, "float32" if fill is None else fill.dtype.name, value)
        return True

    def _measure(self, node: onnx.NodeProto) -> bool:
        attrs, shape = plain_attributes(node), np.array(self._tensors[node.input[0]].shape, "int64")
        value = np.array(shape.prod()) if node.op_type == "Size" else shape[attrs.get("start") : attrs.get("end")]
        self._constant(node.output[0], value.shape, "int64", value)
        if node.input[0] in self.guessed:
            self.guessed.add(node.output[0])
        return True

    def _identity(self, node: onnx.NodeProto) -> bool:
        if node.input[0] in self._sequences:
            self._sequences[node.output[0]] = self._sequences[node.input[0]]
            return True
        self._pass_on(node, node.input[0], node.output[0])
        for mask in node.output[1:]:
            self._constant(mask, self._tensors[node.input[0]].shape, "bool")  # type: ignore[arg-type]
        return True

    def _cast(self, node: onnx.NodeProto) -> bool:
        """Casts between floats vanish, as does that of a camera's bytes, which every toolchain takes as they are."""
        source = self._tensors[node.input[0]]
        like = node.op_type == "CastLike"
        dtype = self._tensors[node.input[1]].dtype if like else dtype_name(plain_attributes(node)["to"])
        if source.dtype in ("uint8", "int8") and dtype == "float32" and not source.constant:
            self._pass_on(node, source.name, node.output[0])
            self._tensors[node.output[0]] = replace(self._tensors[node.output[0]], dtype=dtype)
            return True
        return source.dtype == dtype and self._identity(node)

    def _quantizer(self, node: onnx.NodeProto) -> bool:
        """Quantising leaves only its type on a tensor. The graph stays in floats."""
        source, attrs = self._tensors[node.input[0]], plain_attributes(node)
        if node.op_type == "DequantizeLinear":
            stored = source.quantized or source.dtype
        elif len(node.input) > 2 and node.input[2]:
            stored = self._tensors[node.input[2]].dtype
        else:
            stored = dtype_name(attrs.get("output_dtype") or onnx.TensorProto.UINT8)
        quantized, name = _integer_type(stored), node.output[0]
        if not source.constant:
            self._tensors[source.name] = replace(source, dtype="float32", quantized=source.quantized or quantized)
            self._pass_on(node, source.name, name)
        else:
            tensor = Tensor(name, source.shape, "float32" if node.op_type == "DequantizeLinear" else stored, True)
            operands = [self._tensors[operand] for operand in node.input if operand]
            (value,) = self.constants.fold(node, operands, [tensor], self._opsets)
            self._tensors[name] = replace(tensor, quantized=quantized, value=value)
        for measured, dtype in zip(node.output[1:], ("float32", "uint8"), strict=False):
            self._constant(measured, (), dtype)
        return True

    def _integer_operator(self, node: onnx.NodeProto) -> None:
        plain = float_form(node)
        for tensor in (self._tensors[name] for name in plain.input if name):
            if tensor.dtype != "float32":
                self._tensors[tensor.name] = replace(
                    tensor, dtype="float32", quantized=_integer_type(tensor.dtype), value=None
                )
        self._operator(plain, spelling=(node.op_type,))
        quantized = self._tensors[plain.input[0]].quantized
        self._tensors[node.output[0]] = replace(self._tensors[node.output[0]], quantized=quantized)

    def _branch(self, node: onnx.NodeProto) -> bool:
        """An `If` on shapes or constants is the branch that it takes."""
        condition = self._tensors[node.input[0]].value
        if condition is None or node.input[0] in self.guessed:
            return False
        graph = {a.name: a.g for a in node.attribute}["then_branch" if condition.item() else "else_branch"]
        rename_locals(graph, f"{node.output[0]}/")
        self._walk(graph)
        for value, name in zip(graph.output, node.output, strict=True):
            self._pass_on(node, value.name, name)
        return True

    def _sequence(self, node: onnx.NodeProto) -> bool:
        """Lists of tensors, as exporters write `chunk` and `cat`, where their lengths and indices are constants."""
        attrs, name = plain_attributes(node), node.output[0]
        if node.op_type == "SequenceConstruct":
            self._sequences[name] = list(node.input)
            return True
        setting = self._tensors[node.input[1]].value if len(node.input) > 1 else None
        if node.op_type == "SplitToSequence" and setting is not None:
            axis = attrs.get("axis", 0)
            length = np.int64(self._tensors[node.input[0]].shape[axis])  # type: ignore[arg-type]
            if setting.size > MAX_NODES or (not setting.ndim and length > setting * MAX_NODES):
                return False
            sizes = setting if setting.ndim else np.diff([*range(0, length, setting.item()), length])
            self._sequences[name] = [f"{name}/{index}" for index in range(len(sizes))]
            self._constant(f"{name}/sizes", sizes.shape, "int64", sizes.astype("int64"))
            operands, extra = ([f"{name}/sizes"], {}) if self._opsets[""] >= 13 else ([], {"split": sizes.tolist()})
            inputs = [node.input[0], *operands]
            self._operator(onnx.helper.make_node("Split", inputs, self._sequences[name], node.name, axis=axis, **extra))
        elif node.op_type == "SequenceAt" and setting is not None and node.input[0] in self._sequences:
            self._pass_on(node, self._sequences[node.input[0]][setting.item()], name)
        elif node.op_type == "ConcatFromSequence" and not attrs.get("new_axis") and node.input[0] in self._sequences:
            parts = self._sequences[node.input[0]]
            self._operator(onnx.helper.make_node("Concat", parts, [name], node.name, axis=attrs["axis"]))
        else:
            return False
        return True


_SPECIAL: dict[str, Callable[[Importer, onnx.NodeProto], bool]] = {
    "Constant": Importer._literal,
    "ConstantOfShape": Importer._filled,
    "If": Importer._branch,
    **dict.fromkeys(("Shape", "Size"), Importer._measure),
    **dict.fromkeys(("Identity", "Dropout"), Importer._identity),
    **dict.fromkeys(("Cast", "CastLike"), Importer._cast),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"), Importer._quantizer),
    **dict.fromkeys(("SequenceConstruct", "SplitToSequence", "SequenceAt", "ConcatFromSequence"), Importer._sequence),
}


def _integer_type(dtype: str) -> str | None:
    """Signed and unsigned types cost the same. Biases, in 32 bits, say nothing of a network's precision."""
    signed = dtype.removeprefix("u")
    return signed if signed in ("int4", "int8", "int16") else None

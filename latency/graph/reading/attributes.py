"""Bring a node of any opset into the one form that `ir` describes."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx

from latency.graph.ir import Tensor

Attrs = dict[str, Any]
Shape = tuple[int, ...]

REDUCTIONS = tuple(
    f"Reduce{kind}" for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
)
SETTINGS: dict[str, tuple[str, ...]] = {
    "Clip": ("min", "max"),
    "CumSum": ("axis",),
    "Expand": ("shape",),
    "Pad": ("pads", "constant_value", "axes"),
    "Reshape": ("shape",),
    "Resize": ("roi", "scales", "sizes"),
    "Slice": ("starts", "ends", "axes", "steps"),
    "Split": ("split",),
    "Squeeze": ("axes",),
    "Tile": ("repeats",),
    "TopK": ("K",),
    "Unsqueeze": ("axes",),
    "Upsample": ("scales",),
} | dict.fromkeys(REDUCTIONS, ("axes",))
"""The inputs after the first that only configure an operator."""

_SCALARS = ("min", "max", "constant_value", "axis", "K")
_DEFAULTS: dict[str, Attrs] = {
    "ArgMax": {"axis": 0, "keepdims": 1},
    "ArgMin": {"axis": 0, "keepdims": 1},
    "AveragePool": {"count_include_pad": 0},
    "DepthToSpace": {"mode": "DCR"},
    "Gather": {"axis": 0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LayerNormalization": {"axis": -1, "epsilon": 1e-5},
    "LeakyRelu": {"alpha": 0.01},
    "LpNormalization": {"axis": -1, "p": 2},
    "Split": {"axis": 0},
    "TopK": {"axis": -1},
}
# Attributes that change nothing at these values, and that only some exporters write.
_NEUTRAL = {
    "allowzero": 0,
    "antialias": 0,
    "auto_pad": "NOTSET",
    "ceil_mode": 0,
    "cubic_coeff_a": -0.75,
    "exclude_outside": 0,
    "extrapolation_value": 0.0,
    "keep_aspect_ratio_policy": "stretch",
    "noop_with_empty_axes": 0,
    "select_last_index": 0,
    "spatial": 1,
    "stash_type": 1,
    "storage_order": 0,
    "training_mode": 0,
}


def plain_attributes(node: onnx.NodeProto) -> Attrs:
    """Numbers, strings and tuples of them. Tensors and subgraphs are left out."""
    attrs: Attrs = {}
    for attribute in node.attribute:
        match attribute.type:
            case attribute.INTS:
                attrs[attribute.name] = tuple(attribute.ints)
            case attribute.INT:
                attrs[attribute.name] = attribute.i
            case attribute.FLOAT:
                attrs[attribute.name] = _short(attribute.f)
            case attribute.FLOATS:
                attrs[attribute.name] = tuple(map(_short, attribute.floats))
            case attribute.STRING:
                attrs[attribute.name] = attribute.s.decode(errors="replace")
    return attrs


def canonical(
    node: onnx.NodeProto, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], opset: int
) -> tuple[str, tuple[str, ...], Attrs]:
    """The operator, inputs and attributes of a standard node. An input that is left out is None."""
    op = node.op_type
    attrs = _DEFAULTS.get(op, {}) | {k: v for k, v in plain_attributes(node).items() if _NEUTRAL.get(k) != v}
    if op == "Upsample" or (op == "Resize" and opset < 11):
        op, settings = "Resize", SETTINGS["Upsample"]
        attrs |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    else:
        settings = SETTINGS.get(op, ())
    names = []
    for key, tensor in zip((None, *settings, *[None] * len(inputs)), inputs, strict=False):
        if tensor is None or (key and 0 in tensor.shape):
            continue
        if key and tensor.value is not None and tensor.value.size <= max(64, len(outputs)):
            values = tuple(_short(v) if isinstance(v, float) else v for v in tensor.value.ravel().tolist())
            attrs[key] = values[0] if key in _SCALARS else values
        else:
            names.append(tensor.name)
    if inputs and inputs[0] is not None:
        x, ys = _shape(inputs[0]), [_shape(output) for output in outputs]
        if op in ("Softmax", "LogSoftmax", "Hardmax"):
            attrs.setdefault("axis", -1 if opset >= 13 else 1)
        if op in ("Conv", "ConvTranspose") and inputs[1] is not None:
            attrs = {"group": 1} | attrs | {"kernel_shape": inputs[1].shape[2:]}
        if op in ("Flatten", "Squeeze", "Unsqueeze", "Reshape") and len(names) == 1:
            return "Reshape", tuple(names), {"shape": ys[0]}
        if attrs.get("axis", 0) < 0:
            attrs["axis"] += len(x)
        if "axes" in attrs:
            attrs["axes"] = tuple(axis + len(x) if axis < 0 else axis for axis in attrs["axes"])
        if op in _COMPLETIONS:
            attrs = _COMPLETIONS[op](op, attrs, x, ys)
        if op == "ReduceMean" and len(x) == 4 and attrs == {"axes": (2, 3), "keepdims": 1}:
            return "GlobalAveragePool", tuple(names), {}
    return op, tuple(names), attrs


def _short(number: float) -> float:
    """The decimal that a float32 stands for, so that 0.1 reads back as 0.1."""
    return float(f"{number:.7g}")


def _shape(tensor: Tensor) -> Shape:
    return tensor.shape  # type: ignore[return-value]


def _window(op: str, attrs: Attrs, x: Shape, ys: list[Shape]) -> Attrs:
    """`auto_pad` stays beside the pads that it stands for, because some compilers refuse it."""
    rank = len(attrs["kernel_shape"])
    attrs = {"strides": (1,) * rank, "pads": (0,) * 2 * rank, "dilations": (1,) * rank} | attrs
    if attrs.get("auto_pad", "").startswith("SAME") or "output_shape" in attrs:
        wide, narrow = (ys[0], x) if op == "ConvTranspose" else (x, ys[0])
        extra = attrs.get("output_padding", (0,) * rank)
        spans = [(k - 1) * attrs["dilations"][i] + 1 + extra[i] for i, k in enumerate(attrs["kernel_shape"])]
        totals = [max((narrow[2 + i] - 1) * attrs["strides"][i] + spans[i] - wide[2 + i], 0) for i in range(rank)]
        less, more = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
        attrs["pads"] = less + more if attrs.get("auto_pad") == "SAME_UPPER" else more + less
    return attrs


def _resize(op: str, attrs: Attrs, x: Shape, ys: list[Shape]) -> Attrs:
    """`scales` covers every axis. `sizes` stays only where the scales are not whole numbers."""
    attrs = {
        "mode": "nearest",
        "coordinate_transformation_mode": "half_pixel",
        "nearest_mode": "round_prefer_floor",
    } | attrs
    scales = tuple(new / max(old, 1) for old, new in zip(x, ys[0], strict=False))
    unused = {"axes", "sizes"} | ({"roi"} if attrs["coordinate_transformation_mode"] != "tf_crop_and_resize" else set())
    if attrs["mode"] != "nearest":
        unused.add("nearest_mode")
    sizes = {} if all(scale.is_integer() for scale in scales) else {"sizes": ys[0]}
    return {key: value for key, value in attrs.items() if key not in unused} | {"scales": scales} | sizes


def _slice(op: str, attrs: Attrs, x: Shape, ys: list[Shape]) -> Attrs:
    if "starts" not in attrs or "ends" not in attrs:
        return attrs
    count = len(attrs["starts"])
    attrs = {"axes": tuple(range(count)), "steps": (1,) * count} | attrs
    rows = []
    for axis, start, end, step in sorted(zip(*(attrs[k] for k in ("axes", "starts", "ends", "steps")), strict=True)):
        if step > 0:
            start, end, _ = slice(start, end, step).indices(x[axis])
        rows.append((axis, start, end, step))
    return dict(zip(("axes", "starts", "ends", "steps"), zip(*rows, strict=True), strict=False))


def _pad(op: str, attrs: Attrs, x: Shape, ys: list[Shape]) -> Attrs:
    result = {
        "mode": attrs.get("mode", "constant"),
        "constant_value": attrs.get("constant_value", attrs.get("value", 0.0)),
    }
    if "pads" in attrs:
        axes, pads = attrs.get("axes", range(len(x))), [0] * 2 * len(x)
        for index, axis in enumerate(axes):
            pads[axis], pads[axis + len(x)] = attrs["pads"][index], attrs["pads"][index + len(axes)]
        result["pads"] = tuple(pads)
    return result


def _split(op: str, attrs: Attrs, x: Shape, ys: list[Shape]) -> Attrs:
    return {"axis": attrs["axis"], "split": tuple(y[attrs["axis"]] for y in ys)}


def _reduce(op: str, attrs: Attrs, x: Shape, ys: list[Shape]) -> Attrs:
    everything = () if "noop_with_empty_axes" in attrs else range(len(x))
    return {"keepdims": 1} | attrs | {"axes": tuple(sorted(attrs.get("axes") or everything))}


_COMPLETIONS: dict[str, Callable[[str, Attrs, Shape, list[Shape]], Attrs]] = {
    **dict.fromkeys(("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"), _window),
    **dict.fromkeys(REDUCTIONS, _reduce),
    "Pad": _pad,
    "Resize": _resize,
    "Slice": _slice,
    "Split": _split,
    "TopK": lambda op, attrs, x, ys: {"K" if key == "k" else key: value for key, value in attrs.items()},
    "Transpose": lambda op, attrs, x, ys: {"perm": tuple(reversed(range(len(x))))} | attrs,
}

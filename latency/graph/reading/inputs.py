"""Give the inputs of a model a fixed size."""

import onnx

from hardware.errors import InputError
from latency.graph.ir import Tensor
from latency.graph.reading.constants import dtype_name
from latency.graph.size import Size

PartialShape = tuple[int | None, ...]
_COLOUR_CHANNELS = (1, 2, 3, 4)


def partial_shape(proto: onnx.TypeProto, smallest: int = 0) -> PartialShape | None:
    """A type's shape with None for each open dimension, or None if even its rank is open."""
    if not proto.tensor_type.HasField("shape"):
        return None
    dims = proto.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= smallest else None for dim in dims)


def declared_shape(value: onnx.ValueInfoProto) -> PartialShape | None:
    """Exporters write an open dimension as a name, as nothing, as -1 or as 0."""
    return partial_shape(value.type, smallest=1)


def fix_input(value: onnx.ValueInfoProto, size: Size | None) -> Tensor:
    """An input with an open batch as 1 and, if it is an image, with the height and width of `size`."""
    declared = declared_shape(value)
    if not value.type.tensor_type.elem_type:
        raise InputError(f"input {value.name!r} is not a tensor. Export the model with tensors as inputs.")
    shape = [None, 3, None, None] if declared is None else list(declared)
    if shape and shape[0] is None:
        shape[0] = 1
    if len(shape) == 4:
        channels_last = shape[3] in _COLOUR_CHANNELS and shape[1] not in _COLOUR_CHANNELS
        sides = slice(1, 3) if channels_last else slice(2, 4)
        if size:
            shape[sides] = size
        elif None in shape[sides]:
            raise InputError(
                f"input {value.name!r} has a dynamic height or width. Give --input-size, such as 640 or 384x640."
            )
        shape[1] = shape[1] or 3
    if None in shape:
        raise InputError(
            f"dimension {shape.index(None)} of input {value.name!r} is dynamic, and --input-size sets only the height "
            "and width of images. Export the model with a fixed shape."
        )
    return Tensor(value.name, tuple(shape), dtype_name(value.type.tensor_type.elem_type))  # type: ignore[arg-type]

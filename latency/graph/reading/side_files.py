"""External data: weights that a model keeps in files beside it."""

import math
from pathlib import Path
from typing import NamedTuple

import onnx

from hardware.errors import InputError
from latency.graph.reading.file import MAX_FILE_BYTES
from latency.graph.reading.walking import all_tensors


class Extent(NamedTuple):
    """The bytes of one tensor. `location` is the file's name as the model spells it."""

    location: str
    path: Path
    offset: int
    length: int

    @property
    def present(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size >= self.offset + self.length

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.length)


def locate(tensor: onnx.TensorProto, folder: Path) -> Extent:
    """Where a tensor's data are. They must be inside the model's `folder`, and no longer than its shape needs."""
    entries = {entry.key: str(entry.value) for entry in tensor.external_data}
    location = entries.get("location", "")
    try:
        path = (folder / location.replace("\\", "/").replace("\0", "")).resolve()
        path.exists()
    except (OSError, RuntimeError):  # too long a name, or links in a loop
        raise InputError(f"the external data of {tensor.name!r} has no valid path. Export the model again.") from None
    if not path.is_relative_to(folder.resolve()) or location[1:2] == ":":
        raise InputError(
            f"the external data of {tensor.name!r} is at {location!r}, outside the model's folder. "
            "Put the file beside the model, or save the model as one file."
        )
    if min(tensor.dims, default=0) < 0 or not all(entries.get(key, "0").isdecimal() for key in ("offset", "length")):
        raise InputError(f"the external data of {tensor.name!r} has no valid extent. Export the model again.")
    elements, dtype = math.prod(tensor.dims), onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    most_bytes = elements * dtype.itemsize
    packed_bytes = (elements + 1) // 2 if dtype.name.endswith("int4") else most_bytes
    length = min(most_bytes, int(entries.get("length", packed_bytes)))
    return Extent(location, path, int(entries.get("offset", 0)), length)


def embed_side_files(model: onnx.ModelProto, folder: Path) -> None:
    """Move all external data into `model`, so that whatever runs it opens no file."""
    tensors = [tensor for tensor in all_tensors(model.graph) if tensor.data_location == tensor.EXTERNAL]
    extents = [locate(tensor, folder) for tensor in tensors]
    if absent := next((extent for extent in extents if not extent.present), None):
        raise InputError(f"its external data, {absent.location!r}, is missing or short. Put it beside the model.")
    if extents and model.ByteSize() + sum(extent.length for extent in extents) >= MAX_FILE_BYTES:
        raise InputError("its weights are beyond the limit of 2 GiB. Use a smaller model.")
    for tensor, extent in zip(tensors, extents, strict=True):
        tensor.raw_data = extent.read()
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")

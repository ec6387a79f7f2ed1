"""A picture as the input of an NPU graph, which may be grey."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from hardware.errors import InputError
from hwnas.datasets.images import read_image
from hwnas.inference.letterbox import letterbox
from latency.graph.ir import Graph

PICTURE_CHANNELS = (1, 3)
"""Grey and RGB. No picture can feed a network with another number of input channels."""


def require_picture_input(model: str | Path, inputs: Sequence[onnx.ValueInfoProto], network: Graph) -> None:
    """Refuse a dataset for a `model` whose file, with these `inputs`, takes its `network`'s image in another form."""
    image = next(value for value in inputs if value.name == network.inputs[0])
    channels, is_float = network.shape(image.name)[1], image.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    if channels not in PICTURE_CHANNELS or not is_float:
        raise InputError(
            f"{model} takes {f'{channels} channels' if is_float else 'bytes'}, and --data gives RGB or grey images as "
            "floats from 0 to 1. Leave --data out, or adapt a model with such an input."
        )


def pixels_of(image: Path, shape: Sequence[int]) -> np.ndarray:
    """The image as an input of `shape`, which is (1, channels, height, width): RGB or grey, from 0 to 1."""
    (_, channels, height, width), picture = shape, read_image(image)
    if channels == 1:
        picture = picture.convert("L").convert("RGB")
    return letterbox(picture, (height, width)).pixels[:, :channels]


def frame_of(image: Path, shape: Sequence[int]) -> np.ndarray:
    """`pixels_of` as a camera gives them: bytes, (height, width, channels)."""
    return np.rint(255 * pixels_of(image, shape)[0]).astype(np.uint8).transpose(1, 2, 0)


def png(frame: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(frame[..., 0] if frame.shape[2] == 1 else frame).save(file, "PNG", compress_level=1)
    return file.getvalue()

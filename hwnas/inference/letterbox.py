"""Fitting a picture into a network's input, and bringing boxes back."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from hwnas.datasets.images import GREY, fitted_size, resize


@dataclass(frozen=True, eq=False)
class Letterbox:
    pixels: np.ndarray  # (1, 3, H, W) float32, RGB in 0..1
    scale: float
    corner: tuple[int, int]  # where the picture starts: x, y
    original: tuple[int, int]  # width, height

    def restore(self, boxes: np.ndarray) -> np.ndarray:
        """Boxes (N, 4) from input pixels to the picture's, clipped to it."""
        return ((boxes - self.corner * 2) / self.scale).clip(0, self.original * 2)


def letterbox(image: Image.Image, size: tuple[int, int]) -> Letterbox:
    """Scale `image` to fit `size` (height, width), keeping its shape, and centre it on grey."""
    width, height = fitted_size(image.width, image.height, size)
    left, top = (size[1] - width) // 2, (size[0] - height) // 2
    frame = np.full((1, 3, *size), GREY, np.float32)
    frame[0, :, top : top + height, left : left + width] = resize(image, width, height).transpose(2, 0, 1)
    return Letterbox(frame / 255, min(size[0] / image.height, size[1] / image.width), (left, top), image.size)

"""Boxes with captions on pictures."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_GOLDEN_RATIO = 0.618034


def class_colour(label: int) -> tuple[int, ...]:
    """A bright colour, far in hue from those of the neighbouring classes."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.33 + label * _GOLDEN_RATIO) % 1, 0.65, 1))


def caption(label: int, name: str) -> str:
    """The class's name, or its number where the built-in font lacks the letters."""
    return name[:32] if name.isascii() and name.isprintable() else f"class {label}"


def draw_boxes(image: Image.Image, boxes: np.ndarray, labels: Sequence[int], captions: Sequence[str]) -> None:
    """Draw boxes (N, 4), in the picture's pixels, onto it. Earlier boxes end up on top."""
    draw = ImageDraw.Draw(image)
    line_px = max(1, round(max(image.size) / 400))
    font = ImageFont.load_default(max(10, round(max(image.size) / 50)))
    items = list(zip(boxes.tolist(), labels, captions, strict=True))[::-1]
    for (x1, y1, x2, y2), label, _ in items:
        draw.rectangle((x1, y1, max(x1, x2), max(y1, y2)), outline=class_colour(label), width=line_px)
    for (x1, y1, _, _), label, text in items:
        _, _, width, height = draw.textbbox((2, 1), text, font)
        left, top = max(0, min(x1, image.width - width - 1)), max(0, y1 - height - 1)
        draw.rectangle((left, top, left + width + 1, top + height + 1), fill=class_colour(label))
        draw.text((left + 2, top), text, fill="black", font=font)

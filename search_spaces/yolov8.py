"""The YOLOv8 layout: a C2f backbone, a path-aggregation neck and an anchor-free head."""

import math
from typing import NamedTuple

from hardware.errors import InputError
from latency.graph.ir import Graph, Tensor
from latency.graph.size import Size
from search_spaces import blocks
from search_spaces.designer import Designer, Offer

STRIDES = (8, 16, 32)
DFL_BINS = 16


class Scale(NamedTuple):
    """The stock network's channels at strides 2 to 32, and bottlenecks in each backbone stage and neck block."""

    widths: tuple[int, int, int, int, int]
    stage_depths: tuple[int, int, int, int]
    neck_depth: int


REFERENCES = {
    "yolov8n": Scale((16, 32, 64, 128, 256), (1, 2, 2, 1), 1),
    "yolov8s": Scale((32, 64, 128, 256, 512), (1, 2, 2, 1), 1),
    "yolov8m": Scale((48, 96, 192, 384, 576), (2, 4, 4, 2), 2),
    "yolov8l": Scale((64, 128, 256, 512, 512), (3, 6, 6, 3), 3),
    "yolov8x": Scale((80, 160, 320, 640, 640), (3, 6, 6, 3), 3),
}


def yolov8(offer: Offer, scale: Scale, size: Size, classes: int, box_bins: int) -> Graph:
    """A graph whose outputs are, for each stride in turn, 4 * `box_bins` box values and `classes` logits a pixel."""
    _check_size(size)
    g = Designer(offer)
    x = g.input(3, *size)
    with g.scope("backbone"):
        features = _backbone(g, x, scale)
    with g.scope("neck"):
        features = _neck(g, features, scale)
    with g.scope("head"):
        return g.build(*_head(g, features, scale, classes, box_bins))


def _backbone(g: Designer, x: Tensor, scale: Scale) -> list[Tensor]:
    with g.scope("stem"):
        x = blocks.downsample(g, x, scale.widths[0])
    features = []
    for level, width, depth in zip((2, 3, 4, 5), scale.widths[1:], scale.stage_depths, strict=True):
        with g.scope(f"down{level}"):
            x = blocks.downsample(g, x, width)
        with g.scope(f"p{level}"):
            x = blocks.c2f(g, x, width, depth, residual=True)
        features.append(x)
    with g.scope("sppf"):
        return [*features[1:3], blocks.sppf(g, x, scale.widths[4])]


def _neck(g: Designer, features: list[Tensor], scale: Scale) -> list[Tensor]:
    p3, p4, p5 = features
    w3, w4, w5 = scale.widths[2:]

    def top_down(name: str, coarse: Tensor, fine: Tensor, width: int) -> Tensor:
        with g.scope(name):
            return blocks.c2f(g, g.concat([g.upsample(coarse), fine], "join"), width, scale.neck_depth, residual=False)

    def bottom_up(name: str, fine: Tensor, fine_width: int, coarse: Tensor, width: int) -> Tensor:
        with g.scope(name):
            with g.scope("down"):
                fine = blocks.downsample(g, fine, fine_width)
            return blocks.c2f(g, g.concat([fine, coarse], "join"), width, scale.neck_depth, residual=False)

    p4 = top_down("up4", p5, p4, w4)
    p3 = top_down("p3", p4, p3, w3)
    p4 = bottom_up("p4", p3, w3, p4, w4)
    return [p3, p4, bottom_up("p5", p4, w4, p5, w5)]


def _head(g: Designer, features: list[Tensor], scale: Scale, classes: int, box_bins: int) -> list[Tensor]:
    finest = scale.widths[2]
    branches = {
        "box": (max(finest // 4, min(finest, 4 * DFL_BINS)), 4 * box_bins),
        "class": (max(finest, min(classes, 100)), classes),
    }
    outputs = []
    for level, x in enumerate(features, start=3):
        with g.scope(f"p{level}"):
            activation = g.decide("activation", "silu")
            for name, (width, channels) in branches.items():
                with g.scope(name):
                    outputs.append(blocks.head_branch(g, x, width, 2, channels, activation))
    return outputs


def _check_size(size: Size) -> None:
    step = STRIDES[-1]
    if any(side % step for side in size):
        nearest = "x".join(str(step * max(1, math.floor(side / step + 0.5))) for side in size)
        raise InputError(f"The input size {size[0]}x{size[1]} is not a multiple of {step}. Use {nearest}.")

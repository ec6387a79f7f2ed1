"""A YOLO-style detector: a backbone, a neck and an anchor-free head."""

import math
from dataclasses import replace

from hardware.errors import InputError
from latency.graph.choices import Choice, largest
from latency.graph.ir import Graph, Tensor
from latency.graph.metadata import ONE_TO_ONE, PROTOTYPE, HeadOutput, shape_key, with_roles
from latency.graph.size import Size, checked_size
from search_spaces.blocks import BLOCKS, Designer, Offer, repeat
from search_spaces.layout import DFL_BINS, Layout, Scale

Pyramid = dict[int, Tensor]
"""Feature maps by their stride."""

SIZE_STEP = 32


def yolo(offer: Offer, scale: Scale, layout: Layout, size: Size, classes: int) -> Graph:
    """A graph whose outputs are, for each stride in turn, 4 * `box_bins` box values and `classes` logits a pixel.

    The values of the layout's branches follow those of each stride, and prototypes come last.
    """
    if any(side % SIZE_STEP for side in checked_size(size)):
        nearest = "x".join(str(SIZE_STEP * max(1, math.floor(side / SIZE_STEP + 0.5))) for side in size)
        raise InputError(f"The input size {size[0]}x{size[1]} is not a multiple of {SIZE_STEP}. Use {nearest}.")
    g = Designer(offer)
    x = g.input(layout.channels, *size)
    with g.scope("backbone"):
        stages = _backbone(g, x, scale, layout)
    features = {stride: x for stride, x in stages.items() if stride >= layout.strides[0]}
    with g.scope("neck"):
        features = (_path_aggregation if layout.neck == "pan" else _additive_pyramid)(g, features, scale, layout)
    with g.scope("head"):
        head = _head(g, stages | features, scale, layout, classes)
    metadata = {shape_key(each.role): str(list(each.shape)) for each in layout.branches if len(each.shape) > 1}
    graph = replace(g.build(*head.values()), metadata=metadata | ({} if layout.nms else ONE_TO_ONE))
    return with_roles(graph, (HeadOutput(output.name, role, stride) for (role, stride), output in head.items()))


def _backbone(g: Designer, x: Tensor, scale: Scale, layout: Layout) -> Pyramid:
    """From stride 4 to the head's coarsest, but at least to 16 so that the pooling has something to see."""
    with g.scope("stem"):
        x = _downsample(g, x, scale.widths[0])
    features, coarsest = {}, max(16, *layout.strides)
    for stride, depth in zip((4, 8, 16, 32), scale.stage_depths, strict=True):
        if stride <= coarsest:
            with g.scope(f"down{stride}"):
                x = _downsample(g, x, scale.width_at(stride))
            with g.scope(f"stage{stride}"):
                x = features[stride] = BLOCKS[layout.block](g, x, scale.width_at(stride), depth, True)
    with g.scope("sppf"):
        pooling = _serial_pooling if layout.pooling == "serial" else _residual_pooling
        features[coarsest] = pooling(g, x, scale.width_at(coarsest), layout.pool_kernel)
    return features


def _downsample(g: Designer, x: Tensor, width: int) -> Tensor:
    return g.conv(x, g.width(width), kernel=3, stride=2, activation=g.nonlinearity())


def _serial_pooling(g: Designer, x: Tensor, width: int, kernel: int) -> Tensor:
    """SPPF, as in YOLOv8."""
    activation = g.nonlinearity()
    return g.conv(_pooled(g, x, width, kernel, activation), g.width(width), activation=activation, name="merge")


def _residual_pooling(g: Designer, x: Tensor, width: int, kernel: int) -> Tensor:
    """SPPF beside the features. They keep their detail, and a search can tell what the context is worth."""

    def unit(x: Tensor) -> Tensor:
        return g.add(x, g.conv(_pooled(g, x, width, kernel, g.nonlinearity()), x.shape[1], name="merge"))

    return repeat(g, x, g.depth(1, least=0), unit)


def _pooled(g: Designer, x: Tensor, width: int, kernel: int, activation: Choice) -> Tensor:
    """Pools in a row, tapped where they see 1, 5, 9 and 13 pixels."""
    pools_per_tap = 4 // (kernel - 1)
    pooled = [g.conv(x, g.width(width // 2, "half"), activation=activation, name="reduce")]
    for index in range(1, 3 * pools_per_tap + 1):
        pooled.append(g.max_pool(pooled[-1], kernel=kernel, name=f"pool{index}"))
    return g.concat(pooled[::pools_per_tap])


def _path_aggregation(g: Designer, features: Pyramid, scale: Scale, layout: Layout) -> Pyramid:
    """Join neighbouring strides from the coarsest to the finest, and back."""
    features = dict(features)

    def merge(stride: int, neighbour: Tensor) -> Tensor:
        joined = g.concat([neighbour, features[stride]], "join")
        return BLOCKS[layout.block](g, joined, scale.width_at(stride), scale.neck_depth, False)

    for stride in sorted(features, reverse=True)[1:]:
        with g.scope(f"top_down{stride}"):
            features[stride] = merge(stride, g.upsample(features[2 * stride]))
    for stride in layout.strides[1:]:
        with g.scope(f"down{stride}"):
            finer = _downsample(g, features[stride // 2], scale.width_at(stride // 2))
        with g.scope(f"bottom_up{stride}"):
            features[stride] = merge(stride, finer)
    return features


def _additive_pyramid(g: Designer, features: Pyramid, scale: Scale, layout: Layout) -> Pyramid:
    """Bring each stride to one width, and add the coarser one to it. Nothing is concatenated."""
    width, activation = g.width(scale.width_at(layout.strides[0])), g.nonlinearity()
    merged: Pyramid = {}
    for stride in sorted(features, reverse=True):
        with g.scope(f"top_down{stride}"):
            if 2 * stride not in merged:
                merged[stride] = g.conv(features[stride], width, activation=activation, name="lateral")
                continue
            coarser = merged[2 * stride]
            coarser = g.upsample(coarser) if layout.neck == "fpn" else g.transposed_conv(coarser, width)
            total = g.add(g.conv(features[stride], width, activation=activation, name="lateral"), coarser)
            merged[stride] = g.conv(total, width, kernel=g.kernel(), activation=activation, name="smooth")
    return merged


def _head(g: Designer, features: Pyramid, scale: Scale, layout: Layout, classes: int) -> dict[tuple[str, int], Tensor]:
    """The raw outputs, by their role and stride. Below the head's finest stride, `features` are the backbone's."""
    finest = scale.width_at(8)
    branches: dict[str, tuple[int, int | Choice]] = {
        "box": (max(finest // 4, min(finest, 4 * DFL_BINS)), 4 * layout.box_bins),
        "class": (max(finest, min(classes, 100)), classes),
    }
    for branch in layout.branches:
        values = math.prod(branch.shape)
        count = g.width(values, f"{PROTOTYPE}.count") if branch.prototype_stride else values
        branches[branch.role] = (max(finest // 2, values), count)
    outputs, activations = {}, {}
    for stride in layout.strides:
        with g.scope(f"stride{stride}"):
            activation = activations[stride] = g.nonlinearity()
            x, shared = features[stride], {}
            if layout.head == "coupled":
                shared = dict.fromkeys(("box", "class"), _head_features(g, x, branches["class"][0], activation))
            for role, (width, channels) in branches.items():
                with g.scope(role):
                    own = shared.get(role) or _head_features(g, x, width, activation)
                    outputs[role, stride] = g.conv(own, channels, normalized=False, name="out")
    for branch in layout.branches:
        if branch.prototype_stride:
            with g.scope(PROTOTYPE):
                start, end = max(8, layout.strides[0]), branch.prototype_stride
                maps = _prototype_features(g, features, start, end, finest // 2, activations[layout.strides[0]])
                prototypes = g.conv(maps, branches[branch.role][1], normalized=False, name="out")
            outputs[PROTOTYPE, largest(features[8].shape[2]) * 8 // largest(prototypes.shape[2])] = prototypes
    return outputs


def _prototype_features(g: Designer, features: Pyramid, start: int, end: int, width: int, activation: Choice) -> Tensor:
    """The features of stride `start`, enlarged to stride 8. Whether they go on to an `end` of 4 is a choice.

    At each step the backbone adds its finer detail. The last is residual, so that a search can remove it gradually.
    """
    channels = g.width(width)

    def conv(x: Tensor, name: str) -> Tensor:
        return g.conv(x, channels, kernel=g.kernel(f"{name}.kernel"), activation=activation, name=name)

    def with_detail(x: Tensor, stride: int) -> Tensor:
        return conv(g.add(x, g.conv(features[stride], channels, activation=activation, name="lateral")), "smooth")

    x = conv(features[start], "reduce")
    for stride in (each for each in (16, 8) if each < start):
        with g.scope(f"stride{stride}"):
            x = with_detail(g.upsample(x), stride)
    with g.scope("stride4"):
        if end > 4 or not max((depth := g.depth(1, least=0)).values):
            return x
        with g.only_if(depth.at_least(1)):
            larger = g.upsample(x)
            refined = g.add(larger, with_detail(larger, 4), "refined")
        return g.bypass(refined, x)


def _head_features(g: Designer, x: Tensor, width: int, activation: Choice) -> Tensor:
    """One or two convolutions."""
    channels, depth = g.width(width), g.depth(2)
    x = g.conv(x, channels, kernel=g.kernel(), activation=activation, name="conv1")
    for index in range(2, max(depth.values) + 1):
        with g.only_if(depth.at_least(index)):
            y = g.conv(x, channels, kernel=3, activation=activation, name=f"conv{index}")
        x = g.bypass(y, x)
    return x

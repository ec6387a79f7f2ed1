"""Search spaces, cut to a device's channel alignment and operators."""

import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import BeforeValidator, Field, model_validator

from hardware.errors import InputError, suggest
from hardware.files import Section, read_toml
from hardware.schema import Device
from latency.graph.builder import GraphBuilder
from latency.graph.choices import Option, Selection
from latency.graph.ir import Graph
from latency.graph.size import Size, parse_size
from latency.placement import runs_on_npu
from latency.simulator import simulate
from search_spaces.blocks import BLOCKS, GROUPS, Slot, SlotKind, is_built_in
from search_spaces.layout import (
    REFERENCES,
    BlockName,
    BoxBins,
    HeadBranches,
    HeadKind,
    Layout,
    Neck,
    Pooling,
    Scale,
    Strides,
)
from search_spaces.yolo import SIZE_STEP, yolo

FORMAT_VERSION = 1

Item = TypeVar("Item")
Some = Annotated[tuple[Item, ...], Field(min_length=1)]
Width = Annotated[int, Field(ge=2, le=4096)]
ActivationName = Literal["relu", "relu6", "leaky_relu", "hardswish", "silu"]
Depth = Annotated[int, Field(ge=1, le=16)]


class Space(Section):
    """The widest and deepest member, and what may vary. Each layer may keep a quarter of its width or more.

    Kernels and activations are chosen layer by layer inside one supernet. Each layout at each input size is a supernet
    of its own. Each key from `blocks` to `branches`, where given, replaces that trait in
    every one of `layouts` by each of its values. Without `input_sizes`, each of `long_sides` takes the data's shape.
    """

    format_version: int = FORMAT_VERSION
    base: str | None = None
    widths: tuple[Width, Width, Width, Width, Width]
    stage_depths: tuple[Depth, Depth, Depth, Depth]
    neck_depth: Depth
    kernels: Some[Literal[1, 3, 5, 7]] = (1, 3)
    activations: Some[ActivationName] = get_args(ActivationName)
    layouts: Some[Layout] = (Layout(),)
    blocks: Some[BlockName] | None = None
    poolings: Some[Pooling] | None = None
    necks: Some[Neck] | None = None
    heads: Some[HeadKind] | None = None
    strides: Some[Strides] | None = None
    box_bins: Some[BoxBins] | None = None
    nms: Some[bool] | None = None
    channels: Literal[1, 3] | None = None
    branches: Some[HeadBranches] | None = None
    input_sizes: tuple[Annotated[Size, BeforeValidator(parse_size)], ...] = ()
    long_sides: tuple[Annotated[int, Field(ge=SIZE_STEP, le=4096, multiple_of=SIZE_STEP)], ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _inherit(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("base") is None:
            return data
        if str(data["base"]).lower() not in SPACES:
            raise ValueError(f"there is no built-in space {data['base']!r}. {suggest(str(data['base']), SPACES)}")
        return SPACES[data["base"].lower()].model_dump() | data

    @classmethod
    def of(cls, scale: Scale, **values: Any) -> Self:
        return cls(**scale._asdict(), **values)

    @property
    def scale(self) -> Scale:
        return Scale(self.widths, self.stage_depths, self.neck_depth)

    def each_layout(self) -> list[Layout]:
        given: dict[str, Any] = {"block": self.blocks, "neck": self.necks, "strides": self.strides}
        given |= {"box_bins": self.box_bins, "nms": self.nms, "channels": self.channels and (self.channels,)}
        given |= {"pooling": self.poolings, "head": self.heads, "branches": self.branches}
        traits = {name: values for name, values in given.items() if values}
        changes = [dict(zip(traits, values, strict=True)) for values in itertools.product(*traits.values())]
        return list(dict.fromkeys(layout.model_copy(update=change) for layout in self.layouts for change in changes))


LEAN = Layout(block="vgg", neck="fpn", pooling="residual", head="coupled")
"""Few and wide layers, which suit most NPUs."""

_LAYOUTS = (
    Layout(),
    Layout(block="c3", neck="fpn"),
    Layout(block="grouped_c2f", neck="fpn_transposed"),
    LEAN,
    LEAN.model_copy(update={"strides": (8, 16)}),
    Layout(block="fused_inverted", neck="fpn", strides=(16, 32)),
    Layout(block="inverted", neck="fpn", strides=(8, 16), box_bins=1),
)
"""Few, since each costs a compiled cost model, but with every block, neck and kind of head among them."""

SPACES = {
    "micro": Space.of(
        Scale((16, 32, 32, 64, 64), (1, 2, 2, 1), 1), layouts=_LAYOUTS, long_sides=(96, 128, 160, 192, 256)
    ),
    "nano": Space.of(REFERENCES["yolov8n"], layouts=_LAYOUTS, long_sides=(192, 256, 320)),
    "small": Space.of(REFERENCES["yolov8s"], layouts=_LAYOUTS, long_sides=(256, 384, 512), kernels=(1, 3, 5)),
    "medium": Space.of(REFERENCES["yolov8m"], layouts=_LAYOUTS, long_sides=(384, 512, 640), kernels=(1, 3, 5)),
}
"""From the cheapest to the costliest."""

DEFAULT_SPACE = "nano"

SpaceLike = str | Path | Space


def load_space(space: SpaceLike) -> Space:
    """The space of a built-in name or in a TOML file."""
    if isinstance(space, Space):
        return space
    if str(space).lower() in SPACES:
        return SPACES[str(space).lower()]
    if not os.path.isfile(space):  # noqa: PTH113 (the method raises on an over-long name)
        raise InputError(f"{str(space)!r} is neither a space file nor a built-in space. {suggest(str(space), SPACES)}")
    return read_toml(Path(space), Space, FORMAT_VERSION, 'Begin with a built-in space, as in base = "nano".')


def with_blocks(space: Space, blocks: Sequence[str] | None) -> Space:
    """`blocks` in place of the space's, unless it already says where a user's blocks go."""
    if not blocks:
        return space
    if unknown := [name for name in blocks if name not in BLOCKS]:
        raise InputError(f"There is no block {unknown[0]!r}. {suggest(str(unknown[0]), BLOCKS)}")
    names_own_block = not all(is_built_in(layout.block) for layout in space.each_layout())
    return space if names_own_block else space.model_copy(update={"blocks": tuple(blocks)})


def supernets(space: Space, device: Device, input_size: Size, classes: int) -> dict[Layout, Graph]:
    """The graph, with choices, of each layout that `device` runs without its CPU, with its faster kind of pool."""
    found: dict[Layout, Graph] = {}
    kernels = [5, 3]
    for plain in space.each_layout():
        timed = []
        for layout in (plain.model_copy(update={"pool_kernel": kernel}) for kernel in kernels):
            graph = supernet_graph(space, device, layout, input_size, classes)
            if runs_on_npu(network := graph.select(max_subnet(graph)), device):
                timed.append((simulate(network, device).latency_ms if len(kernels) > 1 else 0, layout, graph))
        if timed:
            _, layout, found[layout] = min(timed, key=lambda entry: entry[0])
            kernels = [layout.pool_kernel]
    if not found:
        raise InputError(
            f"{device.name} cannot run any network of this space at {input_size[0]}x{input_size[1]}. Its device file "
            "must admit Conv, Add, Concat, Split, MaxPool and Resize at this size; or choose other blocks or necks."
        )
    return found


def supernet_graph(space: Space, device: Device, layout: Layout, input_size: Size, classes: int) -> Graph:
    """The graph, with choices, of one layout's networks: aligned widths, and only operators that `device` runs."""
    kernels = tuple(kernel for kernel in sorted(set(space.kernels)) if allows(device, "kernel", kernel))
    activations = tuple(name for name in dict.fromkeys(space.activations) if allows(device, "activation", name))
    if not kernels or not activations:
        raise InputError(
            f"{device.name} runs no convolution of size {' or '.join(map(str, space.kernels))} followed by "
            f"{' or '.join(space.activations)}. Add another kernel or activation to the space, or to the device file."
        )
    alignment = width_step(device)

    def offer(slot: Slot) -> tuple[Option, ...]:
        if slot.kind == "width":
            return tuple(sorted({aligned(int(slot.stock) * quarters / 4, alignment) for quarters in (1, 2, 3, 4)}))
        if slot.kind == "depth":
            return tuple(range(slot.least, int(slot.stock) + 1))
        if slot.kind == "kernel":
            return tuple(kernel for kernel in kernels if kernel >= slot.least) or (slot.least,)
        return activations

    return yolo(offer, space.scale, layout, input_size, classes)


def min_subnet(graph: Graph) -> Selection:
    """The smallest network of a space: the first option of every choice."""
    return {choice.name: choice.options[0] for choice in graph.choices}


def max_subnet(graph: Graph) -> Selection:
    """The largest network of a space: the last option of every choice."""
    return {choice.name: choice.options[-1] for choice in graph.choices}


def width_step(device: Device) -> int:
    """Searched widths are multiples of this, so that they are aligned and divide into groups."""
    return math.lcm(device.channel_alignment, GROUPS)


def aligned(channels: float, alignment: int) -> int:
    return max(1, math.ceil(channels / alignment)) * alignment


def allows(device: Device, kind: SlotKind, option: Any) -> bool:
    """Whether `device` takes an option without padding it or leaving it to its CPU."""
    if kind in ("width", "depth"):
        return kind == "depth" or option % device.channel_alignment == 0
    g = GraphBuilder()
    x = g.input(device.channel_alignment, 16, 16)
    return runs_on_npu(g.build(g.conv(x, device.channel_alignment, **{kind: option})), device)

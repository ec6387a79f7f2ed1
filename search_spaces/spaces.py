"""Search spaces, cut to a device's channel alignment and operators."""

import itertools
import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from hardware.errors import InputError, suggest
from hardware.schema import Device
from hardware.toml_files import read_toml
from latency.graph.builder import GraphBuilder
from latency.graph.choices import Option, Selection
from latency.graph.ir import Graph
from latency.graph.size import Size, parse_size
from latency.placement import runs_on_npu
from latency.simulator import simulate
from search_spaces.blocks import GROUPS
from search_spaces.designer import Kind, Slot
from search_spaces.layout import DFL_BINS, REFERENCES, BlockName, BoxBins, Layout, Neck, Scale, Strides
from search_spaces.yolo import yolo

FORMAT_VERSION = 1

Item = TypeVar("Item")
Some = Annotated[tuple[Item, ...], Field(min_length=1)]
Width = Annotated[int, Field(ge=2, le=4096)]
Depth = Annotated[int, Field(ge=1, le=16)]


class Space(BaseModel):
    """The widest and deepest member, and what may vary. Each layer may keep a quarter of its width or more.

    Kernels and activations are chosen layer by layer inside one supernet. Each combination of `blocks`, `necks`,
    `strides`, `box_bins` and `input_sizes` is a supernet of its own.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    base: str | None = None
    widths: tuple[Width, Width, Width, Width, Width]
    stage_depths: tuple[Depth, Depth, Depth, Depth]
    neck_depth: Depth
    kernels: Some[Literal[1, 3, 5, 7]] = (1, 3)
    activations: Some[Literal["relu", "relu6", "leaky_relu", "hardswish", "silu"]] = ("relu", "hardswish", "silu")
    blocks: Some[BlockName] = ("c2f",)
    necks: Some[Neck] = ("pan",)
    strides: Some[Strides] = ((8, 16, 32),)
    box_bins: Some[BoxBins] = (DFL_BINS,)
    input_sizes: tuple[Annotated[Size, BeforeValidator(parse_size)], ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _inherit(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("base") is None:
            return data
        if not isinstance(data["base"], str) or data["base"] not in SPACES:
            raise ValueError(f"there is no built-in space {data['base']!r}. {suggest(str(data['base']), SPACES)}")
        return SPACES[data["base"]].model_dump() | data

    @classmethod
    def of(cls, scale: Scale, **values: Any) -> Self:
        return cls(**scale._asdict(), **values)

    @property
    def scale(self) -> Scale:
        return Scale(self.widths, self.stage_depths, self.neck_depth)


SPACES = {
    "micro": Space.of(Scale((16, 32, 32, 64, 64), (1, 2, 2, 1), 1)),
    "nano": Space.of(REFERENCES["yolov8n"]),
    "small": Space.of(REFERENCES["yolov8s"], kernels=(1, 3, 5)),
}
"""From the cheapest to the costliest."""

DEFAULT_SPACE = "nano"

SpaceLike = str | Path | Space


def load_space(space: SpaceLike) -> Space:
    """The space of a built-in name or in a TOML file."""
    if isinstance(space, Space):
        return space
    if str(space) in SPACES:
        return SPACES[str(space)]
    if not Path(space).is_file():
        raise InputError(f"{str(space)!r} is neither a space file nor a built-in space. {suggest(str(space), SPACES)}")
    return read_toml(Path(space), Space, FORMAT_VERSION, 'Begin with a built-in space, as in base = "nano".')


def layouts(space: Space, device: Device, input_size: Size, classes: int) -> list[Layout]:
    """The space's layouts that `device` runs without its CPU, each with the pools that are faster there."""
    found = []
    for block, neck, strides, bins in itertools.product(space.blocks, space.necks, space.strides, space.box_bins):
        timed = {}
        for kernel in (5, 3):
            layout = Layout(block=block, neck=neck, pool_kernel=kernel, strides=strides, box_bins=bins)
            graph = supernet_graph(space, device, layout, input_size, classes)
            if runs_on_npu(network := graph.select(corner(graph, -1)), device):
                timed[layout] = simulate(network, device).latency_ms
        found += sorted(timed, key=timed.__getitem__)[:1]
    if not found:
        raise InputError(
            f"{device.name} cannot run any network of this space at {input_size[0]}x{input_size[1]}. Its device file "
            "must admit Conv, Add, Concat, Split, MaxPool and Resize at this size; or choose other blocks or necks."
        )
    return found


def build_space(space: SpaceLike, device: Device, input_size: Size, classes: int) -> Graph:
    """The graph, with choices, of the space's first layout."""
    space = load_space(space)
    return supernet_graph(space, device, layouts(space, device, input_size, classes)[0], input_size, classes)


def supernet_graph(space: Space, device: Device, layout: Layout, input_size: Size, classes: int) -> Graph:
    """The graph, with choices, of one layout's networks: aligned widths, and only operators that `device` runs."""
    kernels = tuple(kernel for kernel in sorted(set(space.kernels)) if allows(device, "kernel", kernel))
    activations = tuple(name for name in dict.fromkeys(space.activations) if allows(device, "activation", name))
    if not kernels or not activations:
        raise InputError(
            f"{device.name} runs no convolution of size {' or '.join(map(str, space.kernels))} followed by "
            f"{' or '.join(space.activations)}. Add another kernel or activation to the space, or to the device file."
        )
    alignment = math.lcm(device.channel_alignment, GROUPS)

    def offer(slot: Slot) -> tuple[Option, ...]:
        if slot.kind == "width":
            return tuple(sorted({aligned(int(slot.stock) * quarters / 4, alignment) for quarters in (1, 2, 3, 4)}))
        if slot.kind == "depth":
            return tuple(range(slot.least, int(slot.stock) + 1))
        if slot.kind == "kernel":
            return tuple(kernel for kernel in kernels if kernel >= slot.least) or (slot.least,)
        return activations

    return yolo(offer, space.scale, layout, input_size, classes)


def corner(graph: Graph, end: Literal[0, -1]) -> Selection:
    """The smallest network, which takes each choice's first option, or the largest, which takes its last."""
    return {choice.name: choice.options[end] for choice in graph.choices}


def aligned(channels: float, alignment: int) -> int:
    return max(1, math.ceil(channels / alignment)) * alignment


def allows(device: Device, kind: Kind, option: Any) -> bool:
    """Whether `device` takes an option without padding it or leaving it to its CPU."""
    if kind in ("width", "depth"):
        return kind == "depth" or option % device.channel_alignment == 0
    g = GraphBuilder()
    x = g.input(device.channel_alignment, 16, 16)
    return runs_on_npu(g.build(g.conv(x, device.channel_alignment, **{kind: option})), device)

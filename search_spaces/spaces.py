"""The built-in search spaces, cut to a device's channel alignment and operators."""

from typing import NamedTuple

from hardware.errors import InputError, suggest
from hardware.schema import Device
from latency.graph.builder import GraphBuilder
from latency.graph.choices import Option
from latency.graph.ir import Graph
from latency.graph.size import Size
from latency.placement import runs_on_npu
from search_spaces.designer import Slot
from search_spaces.yolov8 import DFL_BINS, REFERENCES, Scale, yolov8


class Space(NamedTuple):
    """A YOLOv8 of `scale` is the widest and deepest member; each layer may keep a quarter of its width or more."""

    scale: Scale
    kernels: tuple[int, ...] = (1, 3)
    activations: tuple[str, ...] = ("relu", "hardswish", "silu")


SPACES = {
    "micro": Space(Scale((16, 32, 32, 64, 64), (1, 2, 2, 1), 1)),
    "nano": Space(REFERENCES["yolov8n"]),
    "small": Space(REFERENCES["yolov8s"], kernels=(1, 3, 5)),
}
"""From the cheapest to the costliest."""

DEFAULT_SPACE = "nano"


def build_space(name: str, device: Device, input_size: Size, classes: int, box_bins: int = DFL_BINS) -> Graph:
    """The graph, with choices, of every network in the space that `device` runs without padding or its CPU."""
    if name not in SPACES:
        raise InputError(f"There is no search space {name!r}. {suggest(name, SPACES)}")
    space = SPACES[name]
    kernels = tuple(kernel for kernel in space.kernels if _runs(device, kernel=kernel))
    activations = tuple(activation for activation in space.activations if _runs(device, activation=activation))
    if not kernels or not activations:
        raise InputError(
            f"{device.name} runs no convolution followed by one of {', '.join(space.activations)}. "
            "List Conv and one of these among the operators in its device file."
        )

    def offer(slot: Slot) -> tuple[Option, ...]:
        if slot.kind == "width":
            return _widths(int(slot.stock), device.channel_alignment)
        if slot.kind == "depth":
            return tuple(range(1, int(slot.stock) + 1))
        return kernels if slot.kind == "kernel" else activations

    graph = yolov8(offer, space.scale, input_size, classes, box_bins)
    if not runs_on_npu(graph.select({choice.name: choice.options[-1] for choice in graph.choices}), device):
        raise InputError(
            f"{device.name} cannot run the layers that all networks of {name!r} share. List Conv, Add, Concat, Split, "
            "MaxPool and Resize in its device file, with limits that admit 3x3 kernels, 5x5 pools and this input size."
        )
    return graph


def _widths(stock: int, alignment: int) -> tuple[int, ...]:
    """Each quarter of `stock`, rounded up to the alignment."""
    return tuple(sorted({-(-stock * quarters // (4 * alignment)) * alignment for quarters in (1, 2, 3, 4)}))


def _runs(device: Device, kernel: int = 1, activation: str | None = None) -> bool:
    g = GraphBuilder()
    x = g.input(device.channel_alignment, 16, 16)
    return runs_on_npu(g.build(g.conv(x, device.channel_alignment, kernel=kernel, activation=activation)), device)

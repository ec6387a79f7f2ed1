"""What the cost commands share: a space's graphs where no dataset fixes a size or a class count, and their label."""

from collections.abc import Sequence

from hardware.errors import InputError
from hardware.schema import Device
from latency.graph.ir import Graph
from latency.graph.size import SizeLike, parse_size
from search_spaces.spaces import SpaceLike, load_space, supernets, with_blocks

DEFAULT_SIZE = (256, 256)
DEFAULT_CLASSES = 80


def calibration_cell(device: Device) -> str:
    """What a written file says of the figures in it."""
    return "calibrated" if device.calibrated else "uncalibrated"


def graphs_of(
    space: SpaceLike, device: Device, input_size: SizeLike | None, classes: int, blocks: Sequence[str] | None = None
) -> list[Graph]:
    """A graph with choices for each input size and layout."""
    if not isinstance(classes, int) or classes < 1:
        raise InputError(f"classes is {classes!r}. Give a whole number of 1 or more.")
    space = with_blocks(load_space(space), blocks)
    sizes = space.input_sizes or (DEFAULT_SIZE,) if input_size is None else (parse_size(input_size),)
    return [graph for size in sizes for graph in supernets(space, device, size, classes).values()]

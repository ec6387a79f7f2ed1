"""The blocks that fill a backbone's stages and a path-aggregation neck.

A block adds nodes to a graph. `width` and `depth` are the stock network's, below which a space varies. In the
backbone a block is `residual`, and reads a tensor that is already about `width` wide; in the neck it reads a join.
"""

import functools
import inspect
import runpy
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from hardware.errors import InputError
from latency.graph.builder import GraphBuilder
from latency.graph.choices import Choice, Option
from latency.graph.ir import Tensor

SlotKind = Literal["width", "depth", "kernel", "activation"]


class Slot(NamedTuple):
    """One decision in a network, such as a layer's width. `stock` is its unsearched value, and `least` its minimum."""

    name: str
    kind: SlotKind
    stock: Option
    least: int = 1


Offer = Callable[[Slot], tuple[Option, ...]]
"""The options for a slot: several in a search space, one in a finished network."""


class Designer(GraphBuilder):
    """A builder whose choices take their options from the search space, and so obey the device."""

    def __init__(self, offer: Offer) -> None:
        super().__init__()
        self._offer = offer

    def width(self, stock: int, name: str = "width") -> Choice:
        """Aligned channel counts, from a quarter of `stock` to all of it."""
        return self._decide(name, "width", stock)

    def depth(self, stock: int, name: str = "depth", least: int = 1) -> Choice:
        """A number of repeats, from `least` to `stock`."""
        return self._decide(name, "depth", stock, least)

    def kernel(self, name: str = "kernel", least: int = 1) -> Choice:
        """The space's kernel sizes, from `least` up."""
        return self._decide(name, "kernel", 3, least)

    def nonlinearity(self, name: str = "activation") -> Choice:
        """The space's activations."""
        return self._decide(name, "activation", "silu")

    def _decide(self, name: str, kind: SlotKind, stock: Option, least: int = 1) -> Choice:
        return self.choice(name, self._offer(Slot(self._prefix + name, kind, stock, least)))


Block = Callable[[Designer, Tensor, int, int, bool], Tensor]

BLOCKS: dict[str, Block] = {}
GROUPS = 4


def block(function: Block) -> Block:
    """Offer `function(g, x, width, depth, residual)` to search spaces as a block, under its own name."""
    if is_built_in(function.__name__):
        raise InputError(f"There is a built-in block named {function.__name__!r}. Give yours another name.")
    BLOCKS[function.__name__] = function if function.__module__ == __name__ else _checked(function)
    return function


def load_blocks(path: Path | None) -> tuple[str, ...]:
    """Run a user's Python file, and name the blocks that it defines. No stored file can ask for this, only the user."""
    if path is None:
        return ()
    remedy = "Give --blocks a Python file with @hwnas.block functions."
    if not path.is_file():
        raise InputError(f"There is no file {path}. {remedy}")
    before = dict(BLOCKS)
    with _as_input_error(str(path)):
        runpy.run_path(str(path))
    if not (names := tuple(name for name, function in BLOCKS.items() if before.get(name) is not function)):
        raise InputError(f"{path} defines no block. {remedy}")
    return names


def _checked(function: Block) -> Block:
    """A user's block, whose mistakes are bad input."""

    @functools.wraps(function)
    def checked(g: Designer, x: Tensor, width: int, depth: int, residual: bool) -> Tensor:
        with _as_input_error(inspect.getfile(function)):
            output = function(g, x, width, depth, residual)
        if not isinstance(output, Tensor):
            raise InputError(f"The block {function.__name__!r} returns {output!r:.40}. Return its last layer's tensor.")
        return output

    return checked


@contextmanager
def _as_input_error(file: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        place = f"{file}:{lines[-1]}" if lines else file
        fault = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}. Mend the file."
        raise InputError(f"{place}: {fault}") from error


def is_built_in(name: str) -> bool:
    return name in BLOCKS and BLOCKS[name].__module__ == __name__


@block
def c2f(g: Designer, x: Tensor, width: int, depth: int, residual: bool) -> Tensor:
    """Split in two, run a chain of bottlenecks on one half, and merge both halves with every link of the chain."""
    activation, half = g.nonlinearity(), g.width(width // 2, "half")

    def bottleneck(x: Tensor) -> Tensor:
        y = g.conv(x, g.width(width // 2), kernel=g.kernel(), activation=activation, name="conv1")
        y = g.conv(y, half, kernel=3, activation=activation, name="conv2")
        return g.add(x, y) if residual else y

    first, second = g.split(g.conv(x, [half, half], activation=activation, name="expand"))
    links = _links(g, second, g.depth(depth), bottleneck)
    return g.conv(g.concat([first, *links]), g.width(width), activation=activation, name="merge")


@block
def grouped_c2f(g: Designer, x: Tensor, width: int, depth: int, residual: bool) -> Tensor:
    """A C2f without the split, whose bottlenecks convolve in four groups."""
    activation = g.nonlinearity()
    groups = [g.width(width // 2, "half").map(lambda channels: -(-channels // GROUPS))] * GROUPS

    def bottleneck(x: Tensor) -> Tensor:
        y = g.conv(x, groups, kernel=g.kernel(), groups=GROUPS, activation=activation, name="conv1")
        y = g.conv(y, groups, kernel=3, groups=GROUPS, activation=activation, name="conv2")
        return g.add(x, y) if residual else y

    links = _links(g, g.conv(x, groups, activation=activation, name="expand"), g.depth(depth), bottleneck)
    return g.conv(g.concat(links), g.width(width), activation=activation, name="merge")


@block
def c3(g: Designer, x: Tensor, width: int, depth: int, residual: bool) -> Tensor:
    """Two projections, one of which passes through bottlenecks, merged again."""
    activation, half = g.nonlinearity(), g.width(width // 2, "half")

    def bottleneck(x: Tensor) -> Tensor:
        y = g.conv(x, g.width(width // 2), activation=activation, name="conv1")
        y = g.conv(y, half, kernel=g.kernel(least=3), activation=activation, name="conv2")
        return g.add(x, y) if residual else y

    main = repeat(g, g.conv(x, half, activation=activation, name="main"), g.depth(depth), bottleneck)
    side = g.conv(x, g.width(width // 2, "side_width"), activation=activation, name="side")
    return g.conv(g.concat([main, side]), g.width(width), activation=activation, name="merge")


@block
def vgg(g: Designer, x: Tensor, width: int, depth: int, residual: bool) -> Tensor:
    """Plain 3x3 convolutions."""
    return _plain_stack(g, x, width, depth, residual, branched=False)


@block
def repvgg(g: Designer, x: Tensor, width: int, depth: int, residual: bool) -> Tensor:
    """Plain 3x3 convolutions, which train with 1x1 and identity branches (Ding et al. 2021)."""
    return _plain_stack(g, x, width, depth, residual, branched=True)


def _plain_stack(g: Designer, x: Tensor, width: int, depth: int, residual: bool, *, branched: bool) -> Tensor:
    activation = g.nonlinearity()

    def unit(x: Tensor) -> Tensor:
        return g.conv(x, x.shape[1], kernel=3, branched=branched, activation=activation)

    return repeat(g, _stream(g, x, width, residual, activation), g.depth(depth, least=0), unit)


@block
def fused_inverted(g: Designer, x: Tensor, width: int, depth: int, residual: bool) -> Tensor:
    """Inverted bottlenecks that expand with a dense convolution and project back."""
    activation = g.nonlinearity()

    def unit(x: Tensor) -> Tensor:
        y = g.conv(x, g.width(2 * width), kernel=g.kernel(), activation=activation, name="expand")
        return g.add(x, g.conv(y, x.shape[1], name="project"))

    return repeat(g, _stream(g, x, width, residual, activation), g.depth(depth, least=0), unit)


@block
def inverted(g: Designer, x: Tensor, width: int, depth: int, residual: bool) -> Tensor:
    """Inverted bottlenecks with a depthwise convolution in the middle (Sandler et al. 2018)."""
    activation = g.nonlinearity()

    def unit(x: Tensor) -> Tensor:
        y = g.conv(x, g.width(3 * width), activation=activation, name="expand")
        y = g.depthwise(y, kernel=g.kernel(least=3), activation=activation)
        return g.add(x, g.conv(y, x.shape[1], name="project"))

    return repeat(g, _stream(g, x, width, residual, activation), g.depth(depth, least=0), unit)


def repeat(g: Designer, x: Tensor, depth: Choice, unit: Callable[[Tensor], Tensor]) -> Tensor:
    """`unit`, which keeps its input's shape, `depth` times in a row."""
    for index in range(1, max(depth.values) + 1):
        with g.scope(f"unit{index}"):
            with g.only_if(depth.at_least(index)):
                y = unit(x)
            x = g.bypass(y, x)
    return x


def _links(g: Designer, x: Tensor, depth: Choice, unit: Callable[[Tensor], Tensor]) -> list[Tensor]:
    """`x` and the result of each of `depth` units in a row."""
    links = [x]
    for index in range(1, max(depth.values) + 1):
        with g.scope(f"unit{index}"), g.only_if(depth.at_least(index)):
            links.append(unit(links[-1]))
    return links


def _stream(g: Designer, x: Tensor, width: int, residual: bool, activation: Choice) -> Tensor:
    """What a stack of units reads: a neck's join is first brought down to `width`."""
    return x if residual else g.conv(x, g.width(width), activation=activation, name="reduce")

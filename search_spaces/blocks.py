"""Blocks. Each adds nodes to a graph; `width` and `depth` are the stock network's, around which a space varies."""

from latency.graph.choices import Choice
from latency.graph.ir import Tensor
from search_spaces.designer import Designer


def downsample(g: Designer, x: Tensor, width: int) -> Tensor:
    """Half the height and width."""
    return g.conv(x, g.decide("width", width), kernel=3, stride=2, activation=g.decide("activation", "silu"))


def c2f(g: Designer, x: Tensor, width: int, depth: int, *, residual: bool) -> Tensor:
    """Split in two, run a chain of bottlenecks on one half, and merge both halves with every link of the chain."""
    activation = g.decide("activation", "silu")
    half, repeats = g.decide("width", width // 2, "half"), g.decide("depth", depth)
    parts = list(g.split(g.conv(x, [half, half], activation=activation, name="expand")))
    for index in range(1, max(repeats.values) + 1):
        with g.scope(f"bottleneck{index}"), g.only_if(repeats.at_least(index)):
            hidden = g.decide("width", width // 2)
            y = g.conv(parts[-1], hidden, kernel=g.decide("kernel", 3), activation=activation, name="conv1")
            y = g.conv(y, half, kernel=3, activation=activation, name="conv2")
            parts.append(g.add(parts[-1], y) if residual else y)
    return g.conv(g.concat(parts), g.decide("width", width), activation=activation, name="merge")


def sppf(g: Designer, x: Tensor, width: int) -> Tensor:
    """Spatial pyramid pooling: three 5x5 pools in a row see 5, 9 and 13 pixels."""
    activation = g.decide("activation", "silu")
    parts = [g.conv(x, g.decide("width", width // 2, "half"), activation=activation, name="reduce")]
    for index in (1, 2, 3):
        parts.append(g.max_pool(parts[-1], kernel=5, name=f"pool{index}"))
    return g.conv(g.concat(parts), g.decide("width", width), activation=activation, name="merge")


def head_branch(g: Designer, x: Tensor, width: int, depth: int, outputs: int, activation: Choice) -> Tensor:
    """A stack of convolutions that ends in `outputs` raw values for each pixel."""
    channels, repeats = g.decide("width", width), g.decide("depth", depth)
    x = g.conv(x, channels, kernel=g.decide("kernel", 3), activation=activation, name="conv1")
    for index in range(2, max(repeats.values) + 1):
        with g.only_if(repeats.at_least(index)):
            y = g.conv(x, channels, kernel=3, activation=activation, name=f"conv{index}")
        x = g.bypass(y, x)
    return g.conv(x, outputs, normalized=False, name="out")

"""From the lanes' times to a layer's latency: overlap inside a layer, and weights fetched ahead of it."""

from latency.costs.common import Constants, Namespace
from latency.costs.layer import Costs
from latency.layers import Array


def latencies_us(xp: Namespace, c: Constants, costs: Costs) -> Array:
    """Each layer's share of the network's time. The whole is their sum and `fixed_us`."""
    return latency_us(xp, c, costs, prefetched_us(xp, costs))


def latency_us(xp: Namespace, c: Constants, costs: Costs, prefetched: Array) -> Array:
    """A layer lasts as long as its longest lane, and the share of the other lanes that does not hide behind it."""
    bus = costs.offchip_us + costs.weights_us - prefetched
    longest = xp.maximum(_busy_us(xp, costs), bus)
    serial = costs.matrix_us + costs.vector_us + costs.onchip_us + bus
    return costs.overhead_us + costs.host_us + longest + (1 - c["overlap"]) * (serial - longest)


def prefetched_us(xp: Namespace, costs: Costs) -> Array:
    """The part of each layer's `weights_us` that is done before it starts, while the bus is idle.

    The lead after a layer is `clip(lead + idle - weights_us, 0, prefetch_us)`. Such maps compose into maps of the
    same form, so all leads come from log2(layers) array steps. Empty layers pass the lead on.
    """
    idle = xp.maximum(_busy_us(xp, costs) - costs.offchip_us, 0) + costs.overhead_us
    gain = idle - costs.weights_us
    low, high = xp.zeros_like(gain), costs.prefetch_us + xp.zeros_like(gain)
    step = 1
    while step < gain.shape[-1]:
        gain, low, high = (
            gain + _earlier(xp, gain, step),
            xp.clip(_earlier(xp, low, step) + gain, low, high),
            xp.clip(_earlier(xp, high, step) + gain, low, high),
        )
        step *= 2
    return xp.minimum(_earlier(xp, xp.clip(gain, low, high), 1), costs.weights_us)


def _busy_us(xp: Namespace, costs: Costs) -> Array:
    return xp.maximum(xp.maximum(costs.matrix_us, costs.vector_us), costs.onchip_us)


def _earlier(xp: Namespace, values: Array, step: int) -> Array:
    return xp.concatenate([xp.zeros_like(values[..., :step]), values[..., :-step]], axis=-1)

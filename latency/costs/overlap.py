"""From the lanes' times to a layer's latency: overlap inside a layer, and weights fetched ahead of it."""

import numpy as np

from latency.costs.common import Constants, Namespace
from latency.costs.layer import Costs
from latency.layers import Array


def latencies_us(xp: Namespace, c: Constants, costs: Costs) -> Array:
    """Each layer's share of the network's time. The whole is their sum and `fixed_us`."""
    return latency_us(xp, c, costs, prefetched_us(xp, costs))


def latency_us(xp: Namespace, c: Constants, costs: Costs, prefetched: Array) -> Array:
    """The longer of computing and transfers, and the share of the shorter that does not hide behind it."""
    busiest = _busiest_us(xp, costs)
    compute = busiest + (1 - c["unit_overlap"]) * (costs.matrix_us + costs.vector_us + costs.onchip_us - busiest)
    bus = costs.offchip_us + costs.weights_us - prefetched
    return costs.overhead_us + costs.host_us + compute + bus - c["overlap"] * xp.minimum(compute, bus)


def prefetched_us(xp: Namespace, costs: Costs) -> Array:
    """The part of each layer's `weights_us` that is done before it starts, while the bus is idle."""
    idle = xp.maximum(_busiest_us(xp, costs) - costs.offchip_us, 0) + costs.overhead_us
    gain, limit = xp.broadcast_arrays(idle - costs.weights_us, costs.prefetch_us)
    return xp.minimum(_leads(xp, gain, limit), costs.weights_us)


def _busiest_us(xp: Namespace, costs: Costs) -> Array:
    return xp.maximum(xp.maximum(costs.matrix_us, costs.vector_us), costs.onchip_us)


def _leads(xp: Namespace, gain: Array, limit: Array) -> Array:
    """How far the weights are ahead as each layer starts. An empty layer passes the lead on."""

    def step(lead: Array, layer: tuple[Array, Array]) -> tuple[Array, Array]:
        return xp.minimum(xp.maximum(lead + layer[0], 0), layer[1]), lead

    layers = (xp.moveaxis(gain, -1, 0), xp.moveaxis(limit, -1, 0))
    lead = xp.zeros_like(layers[0][0])
    if xp is np:
        leads = np.empty_like(layers[0])
        for index, layer in enumerate(zip(*layers, strict=True)):
            lead, leads[index] = step(lead, layer)
    else:
        from jax.lax import scan

        leads = scan(step, lead, layers)[1]
    return xp.moveaxis(leads, 0, -1)

"""The table of every layer configuration that some graphs can contain."""

from collections.abc import Iterable, Iterator

import jax
import numpy as np
import pandas as pd

from hardware.schema import Device, Precision
from latency.costs import Costs
from latency.costs.common import KIB
from latency.differentiable.catalogue import Catalogue, catalogue
from latency.differentiable.twin import Twin
from latency.graph.ir import Graph
from latency.layers import Layer
from latency.simulator.plan import bounds
from latency.tables.keys import Key, start_key

_RANDOM_NETWORKS = 2048
_BATCH = 256


def build_table(graphs: Iterable[Graph], device: Device, precision: Precision) -> pd.DataFrame:
    """A row for each distinct configuration: its `Key`, `latency_ms`, `memory_kib`, `weights_kib` and `bound`.

    Whether a layer's tensors spill, and how early its weights load, depend on the layers around it. So its latency
    is its mean over random networks that contain it.
    """
    totals = pd.concat([_totals(graph, device, precision) for graph in graphs]).groupby(list(Key._fields)).sum()
    means = totals.div(totals["count"], axis="index")
    layers = Layer(*(means[f"layer.{name}"].to_numpy() for name in Layer._fields))
    costs = Costs(*(means[name].to_numpy() for name in Costs._fields))
    values = layers.in_values + layers.side_values + layers.out_values / layers.pooling
    columns = {
        "latency_ms": means["latency_us"] / 1e3,
        "memory_kib": ((layers.kind > 0) * values * layers.value_bytes + costs.scratch_bytes) / KIB,
        "weights_kib": layers.weight_bytes / KIB,
        "bound": bounds(layers, costs, means["prefetched_us"].to_numpy()),
    }
    start = start_key(precision)._asdict() | {"latency_ms": device.values["fixed_us"] / 1e3, "bound": "overhead"}
    frames = pd.DataFrame(columns).reset_index(), pd.DataFrame([start | {"memory_kib": 0.0, "weights_kib": 0.0}])
    return pd.concat(frames, ignore_index=True)


def _totals(graph: Graph, device: Device, precision: Precision) -> pd.DataFrame:
    """For each of a graph's variants, its key, how often it occurred, and the sum of its numbers over those times."""
    listing = catalogue(graph, device, precision)
    twin, size = Twin(listing, device), len(listing.variants)
    evaluate = jax.jit(jax.vmap(lambda indices: twin.rows(indices, device.values)))
    totals: dict[str, np.ndarray] = {}
    for batch in _networks(listing, [len(choice.options) for choice in graph.choices]):
        rows = jax.device_get(evaluate(batch))
        numbers = {"count": 1, "latency_us": rows.latency_us, "prefetched_us": rows.prefetched_us}
        for name, values in (numbers | rows.costs._asdict()).items():
            weights = np.broadcast_to(values, rows.variant.shape)
            totals[name] = totals.get(name, 0) + np.bincount(rows.variant.ravel(), weights.ravel(), size)
    layers = pd.DataFrame([variant.layer for variant in listing.variants], dtype=float).add_prefix("layer.")
    keys = pd.DataFrame([variant.key or start_key(precision) for variant in listing.variants])
    frame = pd.concat([keys, layers.mul(totals["count"], axis="index"), pd.DataFrame(totals)], axis="columns")
    return frame[[variant.key is not None for variant in listing.variants]]


def _networks(listing: Catalogue, option_counts: list[int]) -> np.ndarray:
    """(batches, _BATCH, choices) random networks, among which every row takes each of its variants."""
    required = [path for root in listing.rows.roots for path in _paths(listing, option_counts, root, {}, set())]
    batches = -(-(len(required) + _RANDOM_NETWORKS) // _BATCH)
    indices = np.random.default_rng(0).integers(option_counts, size=(batches * _BATCH, len(option_counts)))
    for network, path in zip(indices, required, strict=False):
        network[list(path)] = list(path.values())
    return indices.reshape(batches, _BATCH, len(option_counts))


def _paths(
    listing: Catalogue, option_counts: list[int], node: int, path: dict[int, int], seen: set[int]
) -> Iterator[dict[int, int]]:
    """For each variant below `node`, options that lead to it."""
    if node in seen:
        return
    seen.add(node)
    if node < len(listing.variants):
        yield path
        return
    choice = listing.rows.choice[node]
    for option in range(option_counts[choice]):
        yield from _paths(listing, option_counts, listing.rows.child[node, option], path | {choice: option}, seen)

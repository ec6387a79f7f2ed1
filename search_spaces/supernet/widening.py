"""Give a trained supernet wider options than it was trained with."""

import numpy as np

from latency.graph.choices import Dim, as_channels, largest
from latency.graph.ir import Graph
from search_spaces.supernet.branches import branches
from search_spaces.supernet.module import Supernet


def widened(supernet: Supernet, graph: Graph) -> Supernet:
    """The supernet of `graph`, which has the same layers and options, and some greater widths.

    New channels start from random weights, and no old channel reads them, so every network computes what it did.
    """
    wide = Supernet(graph)
    for old_node, node in zip(supernet.graph.nodes, graph.nodes, strict=True):
        for old, new in zip(branches(supernet.graph, old_node), branches(graph, node), strict=True):
            source, target = supernet.layers[old.name], wide.layers[new.name]
            outputs = _places(old.outputs, new.outputs)
            for key in ("bias",) if source.scale is None else ("bias", "scale"):
                vector = np.array(getattr(target, key)[...])
                vector[outputs] = getattr(source, key)[...]
                target.assign(**{key: vector})
            if old.inputs is not None and new.inputs is not None:
                assert source.kernel is not None and target.kernel is not None
                kernel = np.array(target.kernel[...])
                kernel[..., outputs] = 0
                kernel[:, :, _places(old.inputs, new.inputs)[:, None], outputs] = source.kernel[...]
                target.assign(kernel=kernel)
    return wide


def _places(old: Dim, new: Dim) -> np.ndarray:
    """Where the channels of an axis lie once its segments have grown."""
    before, after = ([largest(segment.size) for segment in as_channels(dim).segments] for dim in (old, new))
    starts = np.cumsum(after) - after
    return np.concatenate([start + np.arange(size) for start, size in zip(starts, before, strict=True)])

"""Which buffers stay on chip, from their sizes and lifetimes alone.

Under either rule the bytes kept on chip never exceed the capacity, at any layer.
"""

from latency.costs.common import Namespace
from latency.layers import Array


def kept_part(xp: Namespace, size: Array, peak_live: Array, capacity: Array) -> Array:
    """Bytes kept where a tensor can leave in part: all that are alive at its fullest moment give up a like share."""
    return xp.floor(size * xp.minimum(1, capacity / xp.maximum(peak_live, 1)))


def kept_whole(xp: Namespace, size: Array, live_at_birth: Array, capacity: Array) -> Array:
    """Bytes kept where a tensor leaves whole: all, if there is room when it is made.

    `live_at_birth` includes the buffer itself, and leaves out those that are larger than the capacity.
    """
    return xp.where((size <= capacity) & (live_at_birth <= capacity), size, 0)

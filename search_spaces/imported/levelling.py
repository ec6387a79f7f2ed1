"""Bring the channels that a depthwise convolution reads to like sizes, so that they can share one int8 scale.

Training lets them drift far apart, since the reader's batch norm undoes any factor. Equalising the weights afterwards
(Nagel et al. 2019) mends that only for ReLU. This serves any activation, since fine-tuning makes up for the change.
"""

from dataclasses import replace

import numpy as np

from latency.graph.ir import Graph
from latency.graph.rewrites.editing import Wiring
from search_spaces.imported.coupling import is_depthwise
from search_spaces.imported.space import RECTIFIERS
from search_spaces.imported.weights import Survey
from search_spaces.supernet.branches import with_own_weights
from search_spaces.supernet.kernels.xla import Moments

_DEAD = 1e-3
_DEVIATIONS = 0.4, 1.5
"""Below that range a smooth activation is about linear, and above it about a ReLU. Either way a factor passes through."""


def levelled(network: Graph, moments: Survey) -> tuple[Graph, Survey]:
    """The kernels and moments to inherit: level in each map that only a depthwise layer reads, which makes up for it."""
    network = with_own_weights(network)
    wiring, tensors, changed = Wiring(network), dict(network.tensors), dict(moments)
    for node in (node for node in network.nodes if node.op == "Conv"):
        activation = wiring.only_reader(result := node.outputs[0], *RECTIFIERS)
        reader = wiring.only_reader(activation.outputs[0] if activation else result, "Conv")
        if reader and is_depthwise(reader, network) and reader.outputs[0] not in network.outputs:
            gain, changed[result] = _level(moments[result])
            for kernel, factor in ((tensors[node.inputs[1]], gain), (tensors[reader.inputs[1]], 1 / gain)):
                tensors[kernel.name] = replace(kernel, value=np.float32(factor[:, None, None, None]) * kernel.value)
    return replace(network, tensors=tensors), changed


def _level(moments: Moments) -> tuple[np.ndarray, Moments]:
    """Each channel's gain, and its moments after it. A dead channel is left so, or its noise would grow."""
    deviation = np.sqrt(moments.variance)
    gain = np.divide(deviation.clip(*_DEVIATIONS), deviation, out=np.ones_like(deviation), where=deviation > _DEAD)
    reach = np.maximum(np.abs(moments.mean), _DEVIATIONS[0])  # A faint channel stays on its part of the curve.
    return gain, Moments((gain * moments.mean).clip(-reach, reach), (gain * deviation) ** 2)

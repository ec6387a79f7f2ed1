"""Keep the channels that a depthwise convolution reads at like sizes, so that they can share one int8 scale.

Left alone they drift far apart, since the reader's batch norm undoes any factor. Equalising the weights afterwards
(Nagel et al. 2019) mends that only for ReLU. Here a model starts level and stays so, whatever its activation.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from latency.graph.choices import largest, possible_values
from latency.graph.ir import Graph, Node
from latency.graph.rewrites.editing import Wiring
from search_spaces.supernet.branches import with_own_weights
from search_spaces.supernet.kernels.xla import Moments
from search_spaces.supernet.module import ACTIVATION_OPS

_LEAST, _MOST = 0.5, 1.5
"""Deviations. Below them a smooth activation is about linear, and above them about a ReLU: either passes a gain on."""
_DEAD, _CLEAR = 1e-3, 4 * _LEAST
_KINKED = ("Relu", "LeakyRelu", "Clip")


def before_depthwise(graph: Graph) -> Iterator[tuple[Node, Node]]:
    """Each convolution whose result, with any activation, only a hidden depthwise one reads; and that reader."""
    wiring = Wiring(graph)
    for node in (node for node in graph.nodes if node.op == "Conv"):
        reader = wiring.only_reader(node.outputs[0])
        if reader and possible_values(reader.op)[0] in ACTIVATION_OPS - {"Sigmoid", "HardSigmoid"}:
            reader = wiring.only_reader(reader.outputs[0])
        if reader and reader.op == "Conv" and reader.outputs[0] not in wiring.outputs:
            widths = (graph.tensors[name].shape[1] for name in (node.outputs[0], reader.outputs[0]))
            if set(map(largest, widths)) == {largest(reader.attrs["group"])}:
                yield node, reader


def levelled(network: Graph, moments: Mapping[str, Moments]) -> tuple[Graph, dict[str, Moments]]:
    """The kernels and moments with which to inherit a trained `network`. Each depthwise kernel undoes the gains.

    With ReLU that keeps the function. With a smooth activation it does so only roughly, until fine-tuning.
    """
    network = with_own_weights(network)
    tensors, changed, producer = dict(network.tensors), dict(moments), Wiring(network).producer
    for node, reader in before_depthwise(network):
        if network.shape(result := node.outputs[0])[2:] == (1, 1):  # Such a map gets no batch norm.
            continue
        gain, changed[result] = _level(moments[result], producer[reader.inputs[0]].op in _KINKED)
        for kernel, factor in ((tensors[node.inputs[1]], gain), (tensors[reader.inputs[1]], 1 / gain)):
            tensors[kernel.name] = replace(kernel, value=(factor[:, None, None, None] * kernel.value).astype("float32"))
    return replace(network, tensors=tensors), changed


def _level(moments: Moments, is_kinked: bool) -> tuple[np.ndarray, Moments]:
    """Each channel's gain, and its moments after it. A dead channel is left so, or its noise would grow."""
    deviation = np.sqrt(moments.variance)
    gain = np.divide(deviation.clip(_LEAST, _MOST), deviation, out=np.ones_like(deviation), where=deviation > _DEAD)
    # A faint channel's mean grows only until it is clear of a kink, and stays on its part of a smooth curve.
    reach = np.maximum(np.abs(moments.mean), _CLEAR if is_kinked else _LEAST)
    return gain, Moments((gain * moments.mean).clip(-reach, reach), (gain * deviation) ** 2)


def kept_level(old: jax.Array, new: jax.Array) -> jax.Array:
    """Batch norm's scales after a step, which may not take any of them further from the level."""
    return jnp.clip(new, jnp.minimum(old, _LEAST), jnp.maximum(old, _MOST))

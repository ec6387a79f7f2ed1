"""How a detector is trained: initial biases, optimiser, learning rate, weight average and augmentation."""

import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import optax

from hwnas.datasets.loader import Augmentation
from hwnas.detection.head import describe_head
from latency.graph.ir import Graph
from search_spaces.supernet.module import Supernet

_PEAK_LEARNING_RATE = 0.03
_WEIGHT_DECAY = 0.02
_WARM_UP_SHARE = 0.05
_PLAIN_SHARE = 0.15
_OBJECTS_EXPECTED = 5


def new_detector(graph: Graph, seed: int) -> Supernet:
    """Random weights, with a head that starts from a few objects an image, each about three strides wide."""
    network, head = Supernet(graph, seed), describe_head(graph)
    side = -0.5 * np.arange(head.box_bins) if head.box_bins > 1 else np.array([1.5])
    prior = np.full(head.classes, math.log(_OBJECTS_EXPECTED / head.classes / len(head.strides)))
    for index, name in enumerate(graph.outputs):
        network.layers[name].bias.set_value(
            jax.device_put((prior if index % 2 else np.tile(side, 4)).astype("float32"))
        )
    return network


def optimizer() -> optax.GradientTransformation:
    """Updates for a learning rate of 1: Muon for the hidden kernels, and Adam for the rest."""
    muon = optax.contrib.muon(
        1.0,
        beta=0.9,
        weight_decay=_WEIGHT_DECAY,
        adam_b2=0.99,
        muon_weight_dimension_numbers=_hidden_matrices,
        consistent_rms=0.2,
    )
    return optax.chain(optax.clip_by_global_norm(10.0), muon)


def _hidden_matrices(weights: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Marks the kernels that mix channels and feed a batch norm: neither depthwise ones nor the head's last."""
    matrix = optax.contrib.MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3)

    def mark(layer: dict[str, Any], x: Any) -> Any:
        return matrix if "scale" in layer and np.ndim(x) == 4 and x.shape[2] > 1 else None

    return {name: {key: mark(layer, x) for key, x in layer.items()} for name, layer in weights.items()}


def learning_rate(step: int, steps: int, final_share: float = 0.02) -> float:
    """A linear warm-up, then a linear decay to `final_share` of the peak."""
    warm_up = min(1.0, (step + 1) / (_WARM_UP_SHARE * steps + 1))
    return _PEAK_LEARNING_RATE * warm_up * (1 - (1 - final_share) * step / steps)


def ema_decay(step: int) -> float:
    """The weight average spans about the last twentieth of the steps so far, however short the run."""
    return min(0.9999, step / (step + 20))


def augmentation(step: int, steps: int) -> Augmentation:
    """Mosaics stop near the end, so that training finishes on images like those that the detector will see."""
    return Augmentation() if step < (1 - _PLAIN_SHARE) * steps else replace(Augmentation(), mosaic=0.0)

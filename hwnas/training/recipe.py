"""How a network is trained: initial biases, optimiser, learning rate, weight average and augmentation."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from hwnas.datasets.augmentation import Augmentation
from hwnas.runs.settings import Settings
from hwnas.runs.tuning import BASE_BATCH
from hwnas.tasks import task_of
from hwnas.training.muon import Packed, Weights, hidden_shapes, pack, scale_by_orthogonalizing
from latency.graph.ir import Graph
from search_spaces.supernet.module import Supernet

PEAK_LEARNING_RATE = 0.03
_LEAST_DECAY, _MOST_DECAY, _DECAY_EPOCHS = 0.02, 0.3, 5
_WARM_UP_SHARE, _HANDOVER_STEPS, _FINAL_SHARE = 0.05, 10, 0.02
_PLAIN_SHARE = 0.15
_MOST_OUTPUT_RATE = 0.0045


class Schedule(NamedTuple):
    """One stage of training. Its `name` labels its progress and its checkpoints.

    `peak_rate` suits batches of `BASE_BATCH`. If it is `fixed`, no setting changes it.
    Stages that hand their weights on share one course of learning rate and batches, with steps `before` and `after`.
    """

    name: str
    steps: int
    peak_rate: float = PEAK_LEARNING_RATE
    fixed: bool = False
    before: int = 0
    after: int = 0

    @property
    def total(self) -> int:
        return self.before + self.steps + self.after

    def under(self, settings: Settings) -> "Schedule":
        """With the user's rate, or else one that grows with the root of a larger batch, as suits Adam and Muon.

        Warm-up, decay and the weight average are shares of the steps, so they need no scaling.
        """
        if self.fixed or settings.revision == 1:
            return self
        scaled = self.peak_rate * math.sqrt(max(1, settings.images_per_step / BASE_BATCH))
        return self._replace(peak_rate=settings.learning_rate or scaled)

    def learning_rate(self, step: int) -> float:
        """A linear warm-up, then a linear decay. A later stage has a new optimiser, which warms up in a few steps."""
        warm_up_steps = min(_WARM_UP_SHARE * self.total, _HANDOVER_STEPS if self.before else np.inf)
        decay = 1 - (1 - _FINAL_SHARE) * (self.before + step) / self.total
        return self.peak_rate * min(1.0, (step + 1) / (warm_up_steps + 1)) * decay


def new_network(graph: Graph, seed: int) -> Supernet:
    """Random weights, with the biases from which its task's head starts."""
    network, task = Supernet(graph, seed), task_of(graph)
    for name, bias in (task.initial_biases() if task else {}).items():
        network.layers[name].bias.set_value(jax.device_put(bias.astype(np.float32)))
    return network


def weight_decay(steps_per_epoch: float) -> float:
    """Filters forget in about as many epochs on any dataset, so a small one, which they could memorise, gets more.

    >>> [round(weight_decay(steps), 3) for steps in (10, 28, 100, 1000)]
    [0.3, 0.238, 0.067, 0.02]
    """
    return min(_MOST_DECAY, max(_LEAST_DECAY, 1 / (PEAK_LEARNING_RATE * _DECAY_EPOCHS * steps_per_epoch)))


def optimizer(weights: Weights, decay: Any = 0.0) -> optax.GradientTransformation:
    """Updates of the packed `weights` for a learning rate of 1: Muon for the hidden kernels, and Adam for the rest."""
    muon = optax.chain(
        optax.trace(0.9, nesterov=True),
        scale_by_orthogonalizing(hidden_shapes(weights)),
        optax.add_decayed_weights(decay),
    )
    adam = optax.scale_by_adam(b2=0.99, nesterov=True)
    both = optax.partition({"muon": muon, "adam": adam}, {"hidden": "muon", "other": "adam"})
    return optax.chain(optax.clip_by_global_norm(10.0), both, optax.scale(-1.0))


def output_share(peak_rate: float) -> float:
    """The share of the learning rate for the convolutions that write the outputs.

    No batch norm absorbs their steps. At the full rate they throw the scores so far that the channels before them
    switch off for good.

    >>> [round(output_share(rate), 2) for rate in (0.03, 0.01, 0.004)]
    [0.15, 0.45, 1.0]
    """
    return min(1.0, _MOST_OUTPUT_RATE / peak_rate)


def in_output_layers(weights: Weights, graph: Graph) -> Packed:
    """1 for each packed weight of a convolution that writes an output, and else 0."""
    last = {node.name for node in graph.nodes if set(node.outputs) & set(graph.outputs)}
    marks = {name: {key: np.full(x.shape, name in last) for key, x in layer.items()} for name, layer in weights.items()}
    return pack(marks, np)


def ema_decay(step: int) -> float:
    """The weight average spans about the last twentieth of the steps so far, however short the run."""
    return min(0.9999, step / (step + 20))


def augmentation(usual: Augmentation, step: int, steps: int) -> Augmentation:
    """Mosaics stop near the end, so that training finishes on images like those that the detector will see."""
    return usual if step < (1 - _PLAIN_SHARE) * steps else replace(usual, mosaic=0.0)

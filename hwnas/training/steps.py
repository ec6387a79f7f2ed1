"""The compiled steps of training. Each batch is split over the local devices, and batch norm spans all of it."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from hwnas.datasets.loader import Batch
from hwnas.detection.head import describe_head
from hwnas.detection.loss import detection_loss
from hwnas.training.recipe import ema_decay, optimizer
from search_spaces.supernet.module import Statistics, Supernet
from search_spaces.supernet.operations import Moments

Weights = dict[str, dict[str, Any]]
"""Each layer's `kernel`, `scale` and `bias`, by the layer's name."""


class TrainState(NamedTuple):
    weights: Weights
    average: Weights
    optimizer: optax.OptState


class Learner:
    """Pure steps for one network or supernet. Gradient and update compile apart, so that a search can skip either."""

    def __init__(self, network: Supernet, batch_size: int) -> None:
        self._definition, parameters = nnx.split(network)
        self._initial = nnx.to_pure_dict(parameters)["layers"]
        self._head = describe_head(network.graph)
        devices = jax.local_devices()[: math.gcd(batch_size, jax.local_device_count())]
        mesh = jax.sharding.Mesh(np.array(devices), "batch")
        self._split = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("batch"))
        self._whole = jax.NamedSharding(mesh, jax.sharding.PartitionSpec())
        self._gradients = jax.jit(jax.value_and_grad(self._loss, (0, 1)), out_shardings=self._whole)
        self._statistics = jax.jit(lambda weights, images: self.network(weights).statistics(images / 255))

    def start(self) -> TrainState:
        """The state before the first step, on the host."""
        return jax.device_get(TrainState(self._initial, self._initial, jax.jit(optimizer().init)(self._initial)))

    def place(self, state: TrainState) -> TrainState:
        """A copy of `state` on every device."""
        return jax.device_put(jax.tree.map(np.array, state), self._whole)

    def network(self, weights: Weights) -> Supernet:
        return nnx.merge(self._definition, {"layers": weights})

    def gradients(self, weights: Weights, gates: np.ndarray | None, batch: Batch) -> tuple[float, Weights, Any]:
        """The loss, and its gradients for the weights and for the gates."""
        loss, (for_weights, for_gates) = self._gradients(weights, gates, jax.device_put(batch, self._split))
        return float(loss), for_weights, for_gates

    def statistics(self, weights: Weights, batches: Iterable[Batch]) -> Statistics:
        """The moments at each batch norm of a plain network, pooled over `batches`."""
        each = [jax.device_get(self._statistics(weights, jax.device_put(b.images, self._split))) for b in batches]
        stacked = jax.tree.map(lambda *values: np.stack(values), *each)
        return {
            name: Moments(mean.mean(0), variance.mean(0) + mean.var(0)) for name, (mean, variance) in stacked.items()
        }

    def _loss(self, weights: Weights, gates: jax.Array | None, batch: Batch) -> jax.Array:
        outputs = self.network(weights)(jnp.asarray(batch.images) / 255, gates)
        return detection_loss(self._head, outputs, jnp.asarray(batch.boxes), jnp.asarray(batch.labels))


def update(state: TrainState, gradients: Weights, step: int, learning_rate: float) -> TrainState:
    """The next state. It takes over the arrays of the given one."""
    return _update(state, gradients, np.float32(learning_rate), np.float32(ema_decay(step)))


@jax.jit(donate_argnums=0)
def _update(state: TrainState, gradients: Weights, learning_rate: jax.Array, decay: jax.Array) -> TrainState:
    direction, optimizer_state = optimizer().update(gradients, state.optimizer, state.weights)
    weights = optax.apply_updates(state.weights, optax.tree.scale(learning_rate, direction))
    return TrainState(weights, optax.incremental_update(weights, state.average, 1 - decay), optimizer_state)

"""The compiled step of training. Each batch is split over all devices, and batch norm spans all of it."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from hwnas.datasets.loader import Batch
from hwnas.tasks import task_of
from hwnas.tasks.task import feature_loss
from hwnas.training.accelerators import Placement, compute_type
from hwnas.training.gating import Gating, step_gates
from hwnas.training.muon import Packed, Weights, pack, unpack
from hwnas.training.recipe import in_output_layers, optimizer
from hwnas.training.resident import Pictures, paint
from search_spaces.supernet.gates import Parts
from search_spaces.supernet.kernels.xla import Moments
from search_spaces.supernet.levelling import before_depthwise, kept_level
from search_spaces.supernet.module import Statistics, Supernet
from search_spaces.supernet.sharding import gathered


class TrainState(NamedTuple):
    weights: Weights
    packed_average: Packed
    optimizer: optax.OptState
    gating: Gating | None = None

    @property
    def average(self) -> Weights:
        """The running average of the weights, on the host."""
        return unpack(jax.device_get(self.packed_average), self.weights)


class StepInputs(NamedTuple):
    """What changes from step to step, besides the batch.

    Attributes:
        progress: through training, from 0 to 1.
        gate_rate: for a supernet; see `step_gates`.
    """

    learning_rate: Any
    ema_decay: Any
    progress: Any
    gate_rate: Any = 0.0
    weight_decay: Any = 0.0
    output_share: Any = 1.0


class Trainer:
    """Pure steps for one network or supernet.

    With a `teacher`, the loss also draws the outputs towards the teacher's; if not `labelled`, it does only that.
    """

    def __init__(
        self, network: Supernet, batch_size: int, teacher: Supernet | None = None, labelled: bool = True
    ) -> None:
        self._definition, self._initial, self._graph = nnx.graphdef(network), network, network.graph
        self._task, self._labelled = task_of(network.graph), labelled
        self.placement = placement = Placement(batch_size)
        self._teacher_definition: Any
        self._teacher_definition, teacher_weights = (None, None) if teacher is None else nnx.split(teacher)
        self._teacher_weights = placement.copy(teacher_weights)
        self._train_step = placement.compiled(self._step, out_shardings=placement.whole, donate_argnums=0)
        self._statistics = placement.compiled(
            lambda weights, images: self.network(weights).statistics(_scaled(images)), out_shardings=placement.whole
        )
        self._ahead: dict[Any, Future[Any]] = {}

    def compile_ahead(self, batch: Batch, inputs: StepInputs, pictures: Pictures | None = None) -> None:
        """Compile `step` for arguments of these shapes in the background, and then a plain network's `statistics`."""
        whole, rows = self.placement.copy_shapes, self.placement.split_shapes
        state = whole(self.start())
        step_shapes = state, self._teacher_weights, whole(pictures), rows(batch), whole(inputs)
        jobs: dict[Any, tuple[Any, ...]] = {self._train_step: step_shapes}
        if state.gating is None:
            _, channels, *size = self._graph.shape(self._graph.inputs[0])
            images = jax.ShapeDtypeStruct((len(batch.boxes), *size, channels), np.uint8)
            jobs[self._statistics] = state.weights, rows(images)
        compiler = ThreadPoolExecutor(1, thread_name_prefix="compiler")
        self._ahead = {f: compiler.submit(lambda f, shapes: f.lower(*shapes).compile(), f, jobs[f]) for f in jobs}
        compiler.shutdown(wait=False)

    def start(self, network: Supernet | None = None) -> TrainState:
        """The state before the first step, on the host. The weights may be those of another `network` of this graph."""
        weights = jax.device_get(nnx.to_pure_dict(nnx.state(self._initial if network is None else network))["layers"])
        moments = jax.eval_shape(optimizer(weights).init, packed := pack(weights, np))
        gating = Gating.opened(Parts(self._graph).size) if self._graph.choices else None
        return TrainState(weights, packed, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), moments), gating)

    def place(self, state: TrainState) -> TrainState:
        """A copy of `state` on every device."""
        return self.placement.copy(state)

    def network(self, weights: Weights) -> Supernet:
        return nnx.merge(self._definition, {"layers": weights})

    def step(
        self, state: TrainState, batch: Batch, inputs: StepInputs, pictures: Pictures | None = None
    ) -> tuple[TrainState, jax.Array]:
        """The next state and the loss, both of which the device has yet to compute.

        It takes over the arrays of the given state. Given `pictures`, the batch is a plan, which the step paints.
        """
        batch, inputs = self.placement.split(batch), self.placement.copy(inputs)
        return self._executable(self._train_step)(state, self._teacher_weights, pictures, batch, inputs)

    def statistics(self, weights: Weights, batches: Iterable[Batch]) -> Statistics:
        """The moments at each batch norm of a plain network, pooled over `batches`."""
        weights, measure = self.placement.copy(weights), self._executable(self._statistics)
        each = jax.device_get([measure(weights, self.placement.split(batch.images)) for batch in batches])
        stacked = jax.tree.map(lambda *values: np.stack(values), *each)
        return {
            name: Moments(mean.mean(0), variance.mean(0) + mean.var(0)) for name, (mean, variance) in stacked.items()
        }

    def loss(self, weights: Weights, gates: Any, teacher_weights: Any, batch: Batch, progress: jax.Array) -> jax.Array:
        images, teacher_outputs = _scaled(batch.images), None
        outputs = named_outputs(self.network(weights), images, gates)
        if self._teacher_definition is not None:
            teacher_outputs = named_outputs(nnx.merge(self._teacher_definition, teacher_weights), images)
        outputs, teacher_outputs, labels = gathered((outputs, teacher_outputs, batch._replace(images=None)))
        loss = jnp.zeros(())
        if teacher_outputs is not None:
            loss += (self._task.distillation_loss if self._task else feature_loss)(outputs, teacher_outputs)
        if self._labelled and self._task:
            loss += self._task.loss(outputs, labels, progress)
        return loss

    def _executable(self, function: Any) -> Any:
        return self._ahead[function].result() if function in self._ahead else function

    def _step(
        self, state: TrainState, teacher_weights: Any, pictures: Pictures | None, batch: Batch, inputs: StepInputs
    ) -> tuple[TrainState, jax.Array]:
        if pictures is not None:
            grey = self._graph.shape(self._graph.inputs[0])[1] == 1
            batch = batch._replace(images=paint(batch.images, self._graph.input_size, pictures, grey))
        loss, (gradients, gate_gradient) = jax.value_and_grad(self.loss, (0, 1))(
            state.weights, state.gating and state.gating.gates, teacher_weights, batch, inputs.progress
        )
        weights, packed = pack(state.weights), pack(gradients)
        direction, moments = optimizer(state.weights, inputs.weight_decay).update(packed, state.optimizer, weights)
        direction["other"] *= jnp.where(in_output_layers(state.weights, self._graph)["other"], inputs.output_share, 1)
        if gating := state.gating:
            gating = step_gates(gating, gate_gradient, inputs.gate_rate)
            # A weight behind a closed gate has no gradient. Muon would scale its old momentum to a full step.
            direction = jax.tree.map(lambda step, gradient: jnp.where(gradient == 0, 0, step), direction, packed)
        stepped: Any = optax.apply_updates(weights, optax.tree.scale(inputs.learning_rate, direction))
        stepped = self._levelled(state.weights, stepped)
        average: Any = optax.incremental_update(stepped, state.packed_average, 1 - inputs.ema_decay)
        return TrainState(unpack(stepped, state.weights), average, moments, gating), loss

    def _levelled(self, old: Weights, stepped: Packed) -> Packed:
        names = [node.name for node, _ in before_depthwise(self._graph) if node.normalized and not node.branched]
        if not (names and self._labelled):  # A mere copy of a teacher must be free to keep its scales.
            return stepped
        new = unpack(stepped, old)
        for name in names:
            new[name]["scale"] = kept_level(old[name]["scale"], new[name]["scale"])
        return stepped | {"other": pack(new)["other"]}


def named_outputs(network: Supernet, images: jax.Array, gates: Any = None) -> dict[str, jax.Array]:
    """The raw outputs, NHWC, with batch norm on the moments of `images`."""
    return dict(zip(network.graph.outputs, network(images, gates), strict=True))


def _scaled(images: Any) -> jax.Array:
    """From bytes to 0..1. The network computes in the type of its input."""
    return (jnp.asarray(images) / 255).astype(compute_type())

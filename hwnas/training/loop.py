"""The training loop, for plain networks and for supernets."""

import math
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import numpy as np

from hwnas.datasets import Sample
from hwnas.datasets.augmentation import Augmentation
from hwnas.datasets.loader import Batch, Loader
from hwnas.runs.checkpoints import Checkpoints, diverged, snapshot
from hwnas.runs.hosts import broadcast
from hwnas.runs.options import Progress
from hwnas.runs.run import Run
from hwnas.training.accelerators import own_rows
from hwnas.training.gating import Gating, Pruner
from hwnas.training.memory import room_for_pictures
from hwnas.training.recipe import Schedule, augmentation, ema_decay, output_share, weight_decay
from hwnas.training.resident import shapes_of, upload
from hwnas.training.trainer import StepInputs, Trainer, TrainState
from hwnas.training.validation import IMAGES_FOR_STATISTICS, Point, Validation
from latency.graph.ir import Graph
from search_spaces.supernet.module import Statistics, Supernet
from search_spaces.supernet.transfer import fold

STEPS_AHEAD = 4
"""Queued on the device, so that it has work while the host reports a step or prepares one."""
_IMAGES_FOR_FINAL_STATISTICS = 256


class Trained(NamedTuple):
    """The averaged weights, with batch-norm statistics if the network is plain, and else with its gates."""

    network: Supernet
    statistics: Statistics
    gating: Gating | None = None

    def folded(self) -> Graph:
        """The graph with its weights, as it is exported."""
        return fold(self.network, self.statistics)


class _Queued(NamedTuple):
    """A step that the device has been given. `checkpoint` is the state after it, if that is to be saved."""

    done: int
    loss: jax.Array
    latency_ms: float | None
    checkpoint: Any
    scores: Future[Point] | None

    @property
    def is_ready(self) -> bool:
        return self.scores is None or self.scores.done()


class Training:
    """One stage of training on `samples`, by default the training split.

    Its step begins to compile at once, in the background. A supernet needs a `pruner`. For `teacher` and `labelled`,
    see `Trainer`. A plain network that `validates` reports a validation curve.
    """

    def __init__(
        self,
        run: Run,
        network: Supernet,
        schedule: Schedule,
        samples: Sequence[Sample] | None = None,
        *,
        teacher: Supernet | None = None,
        labelled: bool = True,
        pruner: Pruner | None = None,
        validates: bool = False,
    ) -> None:
        self._run, self._schedule, self._pruner = run, schedule.under(run.settings), pruner
        self._output_share = output_share(schedule.peak_rate)
        self._loader = loader = loader_for(run, network.graph, samples or run.training_samples, run.settings.seed)
        self._trainer = Trainer(network, loader.batch_size, teacher, labelled)
        self._checkpoints = Checkpoints(run.folder, "pruning" if pruner else schedule.name)
        self._validation = Validation(run, network.graph.input_size, schedule.steps) if validates else None
        self._resident = False
        if self._checkpoints.step != schedule.steps:
            pictures, batch = shapes_of(loader), loader.plan(0, self._augmentation(0))
            self._resident = broadcast(pictures.nbytes <= room_for_pictures(network.graph, loader))
            if not self._resident:
                batch = batch._replace(images=jax.ShapeDtypeStruct(loader.images_shape, np.uint8))
            self._trainer.compile_ahead(batch, self._inputs(0), pictures if self._resident else None)

    def fit(self, network: Supernet | None = None, done: int = 0) -> Trained:
        """Train, continuing from the stage's last checkpoint.

        `network` gives other weights for the same graph, and `done` the steps that the weights have behind them.
        """
        start, state = self._checkpoints.restore(self._trainer.start(network))
        try:
            state = self._steps(self._trainer.place(state), start or done)
        finally:
            self._checkpoints.wait()
        if self._pruner:
            return Trained(self._trainer.network(state.average), {}, jax.device_get(state.gating))
        return self._with_statistics(state, self._schedule.steps, _IMAGES_FOR_FINAL_STATISTICS)

    def _steps(self, state: TrainState, start: int) -> TrainState:
        """The host stays a few steps ahead of the device. It waits only for a cut or a point of validation."""
        trainer, pruner, checkpoints, steps = self._trainer, self._pruner, self._checkpoints, self._schedule.steps
        pictures, queue = upload(self._loader, trainer.placement) if self._resident else None, deque[_Queued]()
        latency_ms = pruner.latency_ms(jax.device_get(state.gating).goal) if pruner else None
        for step, batch in enumerate(self._batches(start), start):
            state, loss = trainer.step(state, batch, self._inputs(step), pictures)
            loss.copy_to_host_async()
            if pruner and state.gating and step + 1 in pruner.cuts:
                if not np.isfinite((gating := jax.device_get(state.gating)).sensitivity).all():
                    raise diverged(step)
                latency_ms = pruner.latency_ms(goal := pruner.cut(gating, step + 1))
                state = state._replace(gating=state.gating._replace(goal=trainer.placement.copy(goal)))
            checkpoint = snapshot(state) if checkpoints.is_due(step + 1, steps) else None
            queue.append(_Queued(step + 1, loss, latency_ms, checkpoint, self._validate(state, step + 1)))
            # Reports wait for a validation in the background, and so do checkpoints, which would pass it over.
            while queue and (step + 1 == steps or (len(queue) > STEPS_AHEAD and queue[0].is_ready)):
                self._settle(queue.popleft())
        return state

    def _validate(self, state: TrainState, done: int) -> Future[Point] | None:
        if self._validation is None or done not in self._validation.steps:
            return None
        trained = self._with_statistics(state, done, IMAGES_FOR_STATISTICS)
        # Training is about to stop, with a better message than an export of these weights would give.
        is_finite = all(np.isfinite(x).all() for x in jax.tree.leaves(trained[:2]))
        return self._validation.begin(trained.folded) if is_finite else None

    def _with_statistics(self, state: TrainState, done: int, images: int) -> Trained:
        # Augmented as in the last steps: the weights have learnt to expect those moments, not those of clean images.
        done += self._schedule.before
        weights, count = state.average, min(done, -(-images // self._loader.batch_size))
        batches = self._loader.batches(done, done + count, self._augmentation)
        return Trained(self._trainer.network(weights), self._trainer.statistics(weights, batches))

    def _settle(self, queued: _Queued) -> None:
        """Report a step. Its checkpoint is written only now, when every loss up to it is known to be finite."""
        if not math.isfinite(loss := float(jax.device_get(queued.loss))):
            raise diverged(queued.done - 1)
        name, steps = self._schedule.name, self._schedule.steps
        scores = queued.scores.result() if queued.scores else ()
        self._run.on_progress(Progress(name, queued.done, steps, loss, queued.latency_ms, *scores))
        if queued.checkpoint is not None:
            self._checkpoints.save_behind(queued.done, queued.checkpoint)

    def _batches(self, start: int) -> Iterator[Batch]:
        first, end = self._schedule.before + start, self._schedule.before + self._schedule.steps
        if self._resident:
            return (self._loader.plan(step, self._augmentation(step)) for step in range(first, end))
        return self._loader.batches(first, end, self._augmentation)

    def _inputs(self, step: int) -> StepInputs:
        schedule, gate_rate = self._schedule, min(1, 2 / self._pruner.period) if self._pruner else 0
        overall = schedule.before + step
        values = schedule.learning_rate(step), ema_decay(overall), overall / schedule.total, gate_rate
        decay = weight_decay(len(self._loader.samples) / self._loader.batch_size)
        return StepInputs(*map(np.float32, (*values, decay, self._output_share)))

    def _augmentation(self, step: int) -> Augmentation:
        """`step` counts from the start of the whole schedule."""
        return augmentation(self._run.augmentation, step, self._schedule.total)


def fit(
    run: Run, network: Supernet, schedule: Schedule, samples: Sequence[Sample] | None = None, **how: Any
) -> Trained:
    """Fit a `Training`, which `begin_early` may have made already."""
    early = run.early_stages.pop(_identity(network, schedule, samples, how), None)
    return (early or Training(run, network, schedule, samples, **how)).fit(network)


def begin_early(
    run: Run, network: Supernet, schedule: Schedule, samples: Sequence[Sample] | None = None, **how: Any
) -> None:
    """Compile in the background for a later `fit` with these arguments, but for the values of the weights."""
    run.early_stages[_identity(network, schedule, samples, how)] = Training(run, network, schedule, samples, **how)


def _identity(network: Supernet, schedule: Schedule, samples: Sequence[Sample] | None, how: dict[str, Any]) -> Hashable:
    graph, given = network.graph, {name: value for name, value in how.items() if value is not None}
    return repr((graph.nodes, graph.tensors, graph.metadata, given)), schedule, tuple(samples or ())


def loader_for(run: Run, graph: Graph, samples: Sequence[Sample], seed: int) -> Loader:
    grey, batch_size = graph.shape(graph.inputs[0])[1] == 1, run.settings.images_per_step
    size, samples = graph.input_size, run.taught(samples)
    return Loader(samples, size, batch_size, seed, grey=grey, rows=own_rows(batch_size), cache=run.pictures(size))

"""Train one plain network."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hwnas.datasets import Sample
from hwnas.datasets.loader import Loader
from hwnas.runs.checkpoints import Checkpoints, diverged
from hwnas.runs.progress import Progress
from hwnas.runs.run import Run
from hwnas.training import recipe
from hwnas.training.steps import Learner, update
from latency.graph.ir import Graph
from search_spaces.supernet.module import Statistics, Supernet

_IMAGES_FOR_STATISTICS = 256


class Trained(NamedTuple):
    """A network with its averaged weights, and batch-norm statistics computed for those weights."""

    network: Supernet
    statistics: Statistics


def fit(
    run: Run, network: Supernet, steps: int, stage: str = "train", samples: Sequence[Sample] | None = None
) -> Trained:
    """Train for `steps` on `samples`, by default the training split. `stage` names the progress and the checkpoints."""
    loader = loader_for(run, network.graph, samples or run.dataset.splits["train"], run.settings.seed)
    learner, checkpoints = Learner(network, loader.batch_size), Checkpoints(run.folder, stage)
    start, state = checkpoints.restore(learner.start())
    state = learner.place(state)
    for step, batch in enumerate(loader.batches(start, steps, lambda step: recipe.augmentation(step, steps)), start):
        loss, gradients, _ = learner.gradients(state.weights, None, batch)
        if not math.isfinite(loss):
            raise diverged(step)
        state = update(state, gradients, step, recipe.learning_rate(step, steps))
        checkpoints.save_if_due(step + 1, steps, state)
        run.on_progress(Progress(stage, step + 1, steps, loss))
    # Augmented as in the last steps: the weights have learnt to expect those moments, not those of clean images.
    count = min(steps, -(-_IMAGES_FOR_STATISTICS // loader.batch_size))
    batches = loader.batches(steps, steps + count, lambda step: recipe.augmentation(step, steps))
    return Trained(learner.network(state.average), learner.statistics(state.average, batches))


def loader_for(run: Run, graph: Graph, samples: Sequence[Sample], seed: int) -> Loader:
    _, _, height, width = graph.shape(graph.inputs[0])
    return Loader(samples, (height, width), run.settings.batch_size, seed)

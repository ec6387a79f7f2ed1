"""Train one plain network."""

import math
from collections.abc import Sequence

from hwnas.datasets import Sample
from hwnas.datasets.loader import Loader
from hwnas.runs.checkpoints import Checkpoints, diverged
from hwnas.runs.progress import Progress
from hwnas.runs.run import Run
from hwnas.training import recipe
from hwnas.training.accelerators import own_rows
from hwnas.training.steps import Learner, Trained, update
from latency.graph.ir import Graph
from search_spaces.supernet.module import Supernet

_IMAGES_FOR_STATISTICS = 256


def fit(
    run: Run,
    network: Supernet,
    steps: int,
    stage: str = "train",
    samples: Sequence[Sample] | None = None,
    *,
    teacher: Trained | None = None,
    labelled: bool = True,
    peak_rate: float = recipe.PEAK_LEARNING_RATE,
) -> Trained:
    """The averaged weights after `steps` on `samples`, by default the training split, with statistics for them.

    `stage` names the progress and the checkpoints. For `teacher` and `labelled`, see `Learner`.
    """
    loader = loader_for(run, network.graph, samples or run.dataset.splits["train"], run.settings.seed)
    learner, checkpoints = Learner(network, loader.batch_size, teacher, labelled), Checkpoints(run.folder, stage)
    start, state = checkpoints.restore(learner.start())
    state = learner.place(state)
    for step, batch in enumerate(loader.batches(start, steps, lambda step: recipe.augmentation(step, steps)), start):
        loss, gradients, _ = learner.gradients(state.weights, None, batch, step / steps)
        if not math.isfinite(loss):
            raise diverged(step)
        state = update(state, gradients, step, recipe.learning_rate(step, steps, peak=peak_rate))
        run.on_progress(Progress(stage, step + 1, steps, loss))
        checkpoints.save_if_due(step + 1, steps, state)
    # Augmented as in the last steps: the weights have learnt to expect those moments, not those of clean images.
    count = min(steps, -(-_IMAGES_FOR_STATISTICS // loader.batch_size))
    batches = loader.batches(steps, steps + count, lambda step: recipe.augmentation(step, steps))
    return Trained(learner.network(state.average), learner.statistics(state.average, batches))


def loader_for(run: Run, graph: Graph, samples: Sequence[Sample], seed: int) -> Loader:
    _, channels, height, width = graph.shape(graph.inputs[0])
    batch_size = run.settings.batch_size
    return Loader(samples, (height, width), batch_size, seed, grey=channels == 1, rows=own_rows(batch_size))

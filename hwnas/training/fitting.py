"""Train one plain network."""

import math

from hwnas.datasets.loader import Loader
from hwnas.runs.checkpoints import Checkpoints, diverged
from hwnas.runs.progress import Progress
from hwnas.runs.run import Run
from hwnas.training import recipe
from hwnas.training.steps import Learner
from search_spaces.supernet.module import Statistics, Supernet

_IMAGES_FOR_STATISTICS = 256


def fit(run: Run, network: Supernet, steps: int) -> tuple[Supernet, Statistics]:
    """The network with its averaged weights after `steps`, and batch-norm statistics computed for those weights."""
    settings = run.settings
    loader = Loader(run.dataset.splits["train"], settings.input_size, settings.batch_size, settings.seed)
    learner, checkpoints = Learner(network, settings.batch_size), Checkpoints(run.folder / "checkpoints" / "train")
    start, state = checkpoints.restore(learner.start())
    state = learner.place(state)
    for step, batch in enumerate(loader.batches(start, steps, lambda step: recipe.augmentation(step, steps)), start):
        loss, gradients, _ = learner.gradients(state.weights, None, batch)
        if not math.isfinite(loss):
            raise diverged(step)
        state = learner.update(state, gradients, step, recipe.learning_rate(step, steps))
        checkpoints.save_if_due(step + 1, steps, state)
        run.on_progress(Progress("train", step + 1, steps, loss))
    count = min(steps, -(-_IMAGES_FOR_STATISTICS // settings.batch_size))
    batches = loader.batches(steps, steps + count, lambda step: recipe.augmentation(step, steps))
    return learner.network(state.average), learner.statistics(state.average, batches)

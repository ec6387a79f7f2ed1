"""Start training from the weights of a user's model."""

import numpy as np

from hwnas.datasets.loader import Loader
from hwnas.runs.hosts import broadcast
from hwnas.runs.run import Run
from hwnas.training.loop import fit, loader_for
from hwnas.training.recipe import Schedule
from hwnas.training.trainer import Trainer
from latency.graph.ir import Graph
from search_spaces.imported.weights import Survey, inherit, survey, untrained
from search_spaces.supernet.kernels.xla import Moments
from search_spaces.supernet.levelling import levelled
from search_spaces.supernet.module import Supernet
from search_spaces.supernet.trainable import require_trainable
from search_spaces.supernet.transfer import fold

_IMAGES = 96

_PEAK_RATE = 0.004


def inherited(run: Run, space: Graph, network: Graph) -> Supernet:
    """The supernet of `space`, with the weights of `network`, from which to learn the run's labels."""
    return inherit(space, *levelled(network, _survey_on_training_images(run, network)))


def _survey_on_training_images(run: Run, network: Graph) -> Survey:
    """Augmented as in training, so that batch norm finds the moments that it was set up for."""
    _, channels, height, width = network.shape(network.inputs[0])
    loader = Loader(run.training_samples, (height, width), 1, run.settings.seed, grey=channels == 1)
    batches = loader.batches(0, _IMAGES, lambda _: run.augmentation)
    found = survey(network, (batch.images[0].transpose(2, 0, 1) / 255 for batch in batches))
    shared = broadcast({name: np.array(moments).tolist() for name, moments in found.items()})
    return {name: Moments(*np.array(values)) for name, values in shared.items()}


def folded_on_training_images(run: Run, network: Supernet) -> Graph:
    """A plain network's graph with its weights, and its batch norms set from images that are augmented as usual."""
    loader = loader_for(run, network.graph, run.training_samples, run.settings.seed)
    trainer = Trainer(network, loader.batch_size)
    batches = loader.batches(0, -(-_IMAGES // loader.batch_size), lambda _: run.augmentation)
    return fold(network, trainer.statistics(trainer.start().weights, batches))


def distil(run: Run, original: Graph, changed: Graph, steps: int) -> Graph:
    """`changed` with new weights, after `steps` on the run's training images. Their labels play no part.

    Both graphs end at a raw head, and have the same feature maps, by name. Batch norm holds each convolution of
    `changed` to the moments that it has in `original`, which undoes the drift from layer to layer before any training.
    """
    for graph in (original, changed):
        require_trainable(graph)
    student = inherit(untrained(changed), changed, _survey_on_training_images(run, original), rate_share=1)
    return fit(run, student, Schedule("distil", steps, _PEAK_RATE), teacher=Supernet(original), labelled=False).folded()

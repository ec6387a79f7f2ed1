"""Train the supernet, and with it the architecture parameters."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hwnas.datasets import Sample
from hwnas.datasets.loader import Augmentation, Loader
from hwnas.nas import controller as control
from hwnas.nas.budgets import SpaceCosts
from hwnas.nas.controller import Controller
from hwnas.nas.reach import corners
from hwnas.runs.checkpoints import Checkpoints, diverged
from hwnas.runs.progress import Progress
from hwnas.runs.run import Run
from hwnas.training import recipe
from hwnas.training.steps import Learner, TrainState
from search_spaces.supernet.module import Supernet

_WARM_UP_SHARE = 0.3
_ARCHITECTURE_PERIOD = 3
_HELD_OUT_SHARE = 0.15
_FINAL_LEARNING_RATE_SHARE = 0.5


class SearchState(NamedTuple):
    training: TrainState
    controller: Controller


def explore(run: Run, costs: SpaceCosts, steps: int) -> tuple[Supernet, np.ndarray]:
    """The trained supernet, and each option's probability, (choices, options).

    Every step runs one sampled network. After a warm-up, every third step moves the architecture instead of the
    weights, on a slice of the training split that the supernet does not learn from.
    """
    seed, mask = run.settings.seed, costs.option_mask
    warm_up = int(_WARM_UP_SHARE * steps)
    moves_architecture = (np.arange(steps) >= warm_up) & (np.arange(steps)[::-1] % _ARCHITECTURE_PERIOD == 0)
    learner = Learner(recipe.new_detector(costs.space, seed), run.settings.batch_size)
    checkpoints = Checkpoints(run.folder / "checkpoints" / "search")
    start, state = checkpoints.restore(SearchState(learner.start(), control.start(mask, len(costs.budgets.measures))))
    training, controller = learner.place(state.training), state.controller
    weight_batches, architecture_batches = (
        loader.batches(int(turns[:start].sum()), int(turns.sum()), lambda _: Augmentation())
        for loader, turns in zip(_loaders(run), (~moves_architecture, moves_architecture), strict=True)
    )
    for step in range(start, steps):
        random, p = np.random.default_rng((seed, step)), control.probabilities(controller, mask)
        networks = control.sample(p, random, costs.batch)
        # The largest options fade out over the warm-up. Else narrow ones would win by having been trained more.
        network = np.where(random.random(len(p)) * warm_up > step, corners(costs)[1], networks[0])
        batch = next(architecture_batches if moves_architecture[step] else weight_batches)
        loss, for_weights, for_gates = learner.gradients(training.weights, costs.gates(network), batch)
        if not math.isfinite(loss):
            raise diverged(step)
        expected = costs.predict(networks).mean(0)
        if moves_architecture[step]:
            updates = int(moves_architecture.sum())
            controller = steer(controller, costs, network, np.asarray(for_gates), expected, updates)
        else:
            rate = recipe.learning_rate(step, steps, _FINAL_LEARNING_RATE_SHARE)
            training = learner.update(training, for_weights, step, rate)
        checkpoints.save_if_due(step + 1, steps, SearchState(training, controller))
        run.on_progress(Progress("search", step + 1, steps, loss, float(expected[[0, *range(3, len(expected))]].max())))
    return learner.network(training.average), control.probabilities(controller, mask)


def steer(
    controller: Controller,
    costs: SpaceCosts,
    network: np.ndarray,
    gate_gradient: np.ndarray,
    expected: np.ndarray,
    total_updates: int,
) -> Controller:
    """One architecture step, from the gradients of the loss and of the costs at the sampled `network`."""
    p, limits = control.probabilities(controller, costs.option_mask), costs.budgets.limits
    gradient = control.loss_gradient(p, costs.gates(network), gate_gradient)
    cost_gradients = costs.gradient(network) / limits[:, None, None]
    return control.update(controller, p, gradient, cost_gradients, expected / limits, total_updates)


def _loaders(run: Run) -> tuple[Loader, Loader]:
    """For the weights and for the architecture, with batches of one shape so that they share a compiled step."""
    settings = run.settings
    first, second = (
        Loader(samples, settings.input_size, settings.batch_size, settings.seed + 1)
        for samples in split_for_search(run.dataset.splits["train"], settings.seed)
    )
    first.max_boxes = second.max_boxes = max(first.max_boxes, second.max_boxes)
    return first, second


def split_for_search(samples: Sequence[Sample], seed: int) -> tuple[list[Sample], list[Sample]]:
    """Images for the weights and images for the architecture. A lone image has to serve both."""
    shuffled = [samples[index] for index in np.random.default_rng(seed).permutation(len(samples))]
    held_out = math.ceil(_HELD_OUT_SHARE * len(samples))
    return shuffled[held_out:] or shuffled, shuffled[:held_out]

"""Train the supernet, and with it the architecture parameters."""

import math
from typing import NamedTuple

import numpy as np

from hwnas.datasets.loader import Augmentation, Loader
from hwnas.nas import controller as control
from hwnas.nas.controller import Controller
from hwnas.nas.costs import SpaceCosts
from hwnas.nas.trials import split_for_search
from hwnas.runs.checkpoints import Checkpoints, diverged
from hwnas.runs.hosts import agreed
from hwnas.runs.progress import Progress
from hwnas.runs.run import Run
from hwnas.training import recipe
from hwnas.training.fitting import loader_for
from hwnas.training.steps import Learner, Trained, TrainState, update
from latency.graph.ir import Graph
from search_spaces.supernet.gates import one_hot
from search_spaces.supernet.module import Supernet

_WARM_UP_SHARE = 0.3
_ARCHITECTURE_PERIOD = 3
_FINAL_LEARNING_RATE_SHARE = 0.3


class SearchState(NamedTuple):
    training: TrainState
    controller: Controller


def explore(
    run: Run,
    costs: SpaceCosts,
    supernet: Supernet,
    steps: int,
    trained_with_seed: int | None = None,
    *,
    teacher: Trained | None = None,
    peak_rate: float = recipe.PEAK_LEARNING_RATE,
) -> tuple[Supernet, np.ndarray]:
    """The trained supernet, and the probability of each option of `costs.space`, (choices, options).

    Every step runs one sampled network. After a warm-up, every third step moves the architecture instead of the
    weights, on a slice of the training split that the supernet does not learn from. In a supernet that is already
    trained, every step does, and the seed of its run gives the slice.
    """
    mask, columns = costs.option_mask, _columns(costs, supernet.graph)
    warm_up, period = (int(_WARM_UP_SHARE * steps), _ARCHITECTURE_PERIOD) if trained_with_seed is None else (0, 1)
    split_seed = run.settings.seed if trained_with_seed is None else trained_with_seed
    steers = (np.arange(steps) >= warm_up) & (np.arange(steps)[::-1] % period == 0)
    # A largest network that is to teach the winner gets every other weight step. Else it would hardly be sampled.
    trains_largest = (np.arange(steps)[::-1] % period == 1) & (run.settings.distil and teacher is None)
    learner, checkpoints = Learner(supernet, run.settings.batch_size, teacher), Checkpoints(run.folder, "search")
    start, state = checkpoints.restore(SearchState(learner.start(), control.start(mask, len(costs.budgets.measures))))
    training, controller = learner.place(state.training), state.controller
    weight_batches, architecture_batches = (
        loader.batches(int(turns[:start].sum()), int(turns.sum()), lambda _: Augmentation())
        for loader, turns in zip(_loaders(run, costs.space, split_seed), (~steers, steers), strict=True)
    )
    expected = None
    for step in range(start, steps):
        random, p = np.random.default_rng((run.settings.seed, step)), control.probabilities(controller, mask)
        networks = control.sample(p, random, costs.batch)
        # The largest options fade out over the warm-up. Else narrow ones would win by having been trained more.
        network = np.where((random.random(len(p)) * warm_up > step) | trains_largest[step], costs.largest, networks[0])
        gates = one_hot(supernet.graph.choices, costs.selection(network))
        batch = next(architecture_batches if steers[step] else weight_batches)
        loss, for_weights, for_gates = learner.gradients(training.weights, gates, batch)
        if not math.isfinite(loss):
            raise diverged(step)
        if steers[step] or expected is None:
            expected = costs.predict(networks).mean(0)
        if steers[step]:
            gate_gradient = np.take_along_axis(np.asarray(for_gates), columns, 1)
            controller = steer(controller, costs, network, gate_gradient, expected, int(steers.sum()))
        else:
            rate = recipe.learning_rate(step, steps, _FINAL_LEARNING_RATE_SHARE, peak_rate)
            training = update(training, for_weights, step, rate)
        run.on_progress(Progress("search", step + 1, steps, loss, float(expected[0])))
        checkpoints.save_if_due(step + 1, steps, SearchState(training, controller))
    return learner.network(training.average), np.array(agreed(control.probabilities(controller, mask).tolist()))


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


def _columns(costs: SpaceCosts, supernet: Graph) -> np.ndarray:
    """Where each option lies among the supernet's, which are more if it was trained for another device."""
    columns = np.zeros(costs.option_mask.shape, int)
    for row, (choice, whole) in enumerate(zip(costs.space.choices, supernet.choices, strict=True)):
        columns[row, : len(choice.options)] = [whole.options.index(option) for option in choice.options]
    return columns


def _loaders(run: Run, space: Graph, split_seed: int) -> tuple[Loader, Loader]:
    """For the weights and for the architecture, with batches of one shape so that they share a compiled step."""
    first, second = (
        loader_for(run, space, samples, run.settings.seed + 1) for samples in split_for_search(run, split_seed)
    )
    first.max_boxes = second.max_boxes = max(first.max_boxes, second.max_boxes)
    return first, second

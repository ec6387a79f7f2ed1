"""The architecture parameters: a logit for each option, moved down the loss gradient and held to the budgets.

A step goes against the loss gradient plus each cost's gradient times a multiplier. The multipliers are solved for
at every step, so that each expected cost closes a fixed share of its gap to the budget. No penalty needs tuning.
"""

import math
from typing import NamedTuple

import numpy as np

_STEP_SCALE = 1.5
"""Over a whole search, noise alone moves a logit about this far."""
_GAP_FOLDINGS = 8
"""Over a whole search, the gap to a budget shrinks by e to this power."""
_LARGEST_STEP = 1.0
_MEMORY = 0.9


class Controller(NamedTuple):
    """Attributes:
    logits: (choices, options).
    multipliers: all the pressure that each budget has applied so far, (measures,); zero while it is slack.
    option_costs: running mean of each option's share of each budget, (measures, choices, options).
    noise: running mean square of each choice's loss gradient, (choices,).
    """

    logits: np.ndarray
    multipliers: np.ndarray
    option_costs: np.ndarray
    noise: np.ndarray
    updates: np.ndarray


def start(option_mask: np.ndarray, measures: int) -> Controller:
    shape = option_mask.shape
    return Controller(
        np.zeros(shape), np.zeros(measures), np.zeros((measures, *shape)), np.zeros(shape[0]), np.zeros(())
    )


def probabilities(controller: Controller, option_mask: np.ndarray) -> np.ndarray:
    logits = np.where(option_mask, controller.logits, -np.inf)
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def sample(p: np.ndarray, random: np.random.Generator, count: int) -> np.ndarray:
    """`count` networks, (count, choices), drawn with the probabilities `p`, (choices, options)."""
    return (p / random.exponential(size=(count, *p.shape))).argmax(-1)


def loss_gradient(p: np.ndarray, gates: np.ndarray, gate_gradient: np.ndarray) -> np.ndarray:
    """The expected loss's gradient for the logits, estimated at one hard sample; all (choices, options).

    This is ReinMax (Liu et al. 2023), which unlike the plain straight-through rule is unbiased for a quadratic loss.
    That matters here, since a trained channel has almost no gradient while it is switched on.
    """
    return 2 * _through_softmax((p + gates) / 2, gate_gradient) - _through_softmax(p, gate_gradient) / 2


def update(
    controller: Controller,
    p: np.ndarray,
    gradient: np.ndarray,
    cost_gradients: np.ndarray,
    usage: np.ndarray,
    total_updates: int,
) -> Controller:
    """One step of `total_updates`.

    Args:
        gradient: of the loss for the logits, (choices, options).
        cost_gradients: of each cost, as a share of its budget, for the gates, (measures, choices, options).
        usage: each expected cost as a share of its budget, (measures,).
    """
    rate = max(1 - _MEMORY, 1 / (float(controller.updates) + 1))
    option_costs = controller.option_costs + rate * (cost_gradients - controller.option_costs)
    noise = controller.noise + rate * ((gradient**2).max(1) - controller.noise)
    # Loss and costs share this scaling of each choice, so it changes their speed and not where they balance.
    gain = 1 / (np.sqrt(noise) + 0.3 * math.sqrt(noise.mean()) + 1e-12)[:, None]
    step = -_STEP_SCALE / math.sqrt(total_updates) * gain * gradient

    slopes = _through_softmax(p, option_costs)
    directions = slopes * gain / gain.mean()
    wanted_change = min(1.0, _GAP_FOLDINGS / total_updates) * (1 - usage)
    excess = np.einsum("kco,co->k", slopes, step) - wanted_change
    pressure = _solve(np.einsum("kco,jco->kj", slopes, directions), excess, -controller.multipliers)
    step = step - np.einsum("k,kco->co", pressure, directions)
    shrink = _LARGEST_STEP / np.maximum(_LARGEST_STEP, np.abs(step).max(1, keepdims=True))
    logits = controller.logits + shrink * step
    return Controller(logits, controller.multipliers + pressure, option_costs, noise, controller.updates + 1)


def _through_softmax(p: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    return p * (gradient - (p * gradient).sum(-1, keepdims=True))


def _solve(response: np.ndarray, excess: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """The least `pressure` >= `floor` for which `response @ pressure` >= `excess`, by projected Gauss-Seidel."""
    pressure = np.zeros_like(excess)
    active = np.flatnonzero(response.diagonal() > 1e-12)
    for k in np.tile(active, 10):
        pressure[k] = max(floor[k], pressure[k] + (excess[k] - response[k] @ pressure) / response[k, k])
    return pressure

"""The usual ways to share a prediction out among events. Each gives priorities, [W, H]."""

import numpy as np

from chd_jax.errors import InputError
from chd_jax.search.problem import Problem

_ORDERS = 16
_PATH_POINTS, _PATH_POWER = 16, 4


def compute_leave_one_out(problem: Problem) -> np.ndarray:
    """L(all∖{e}) − L(all)."""
    return problem.leave_one_out


def estimate_shapley_values(problem: Problem) -> np.ndarray:
    """The mean fall in L as an event joins the others, over 8 random orders and their reverses.

    All windows share the orders, so that no answer depends on its batch.
    """
    count, history = problem.valid.shape
    rng, values = np.random.default_rng(0), np.zeros((count, history))
    orders = [rng.permutation(history) for _ in range(_ORDERS // 2)]
    for order in [*orders, *(x[::-1] for x in orders)]:
        window_indices, steps = np.nonzero(problem.valid[:, order])
        joined = (order.argsort() <= steps[:, None]) & problem.valid[window_indices]
        after = problem.log_perplexity(window_indices, joined)
        # The paper's L(∅) is infinite, so there the first event to join gains nothing.
        empty = np.where(
            np.isfinite(problem.empty[window_indices]), problem.empty[window_indices], after
        )
        before = np.where(np.diff(window_indices, prepend=-1), empty, np.roll(after, 1))
        values[window_indices, order[steps]] += before - after
    return values / _ORDERS


def integrate_gradients(problem: Problem) -> np.ndarray:
    """−∫ ∂L/∂maskₑ, as a float mask rises from 0 to 1 for all events at once.

    The mask gates a recurrent model's state and clock, and scales an event's traces.
    """
    if problem.gradient is None:
        raise InputError(
            "integrated_gradients needs the gradient of a JAX model on windows. Use shapley."
        )
    roots, weights = np.polynomial.legendre.leggauss(_PATH_POINTS)
    # Under a baseline near 0, log λ is steepest near the empty mask, so the points crowd there.
    masks = ((roots + 1) / 2) ** _PATH_POWER
    steps = weights * _PATH_POWER * masks / (roots + 1)
    window_indices = np.arange(len(problem))
    slopes = [
        step * problem.gradient(window_indices, np.float32(mask) * problem.valid)
        for mask, step in zip(masks, steps, strict=True)
    ]
    return -np.sum(slopes, axis=0)

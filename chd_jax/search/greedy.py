"""The paper's greedy search (GS)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from chd_jax.data.stream import Array
from chd_jax.search.problem import Problem, enumerate_flips


def _find_best_slot(distilled: Array, left: Array, free: Array) -> Array:
    """The free slot that maximises L(all∖S) − L(S), in NumPy or in JAX."""
    return free.__array_namespace__().where(free, left - distilled, -np.inf).argmax(axis=-1)


def greedy_step(
    score: Callable[[jax.Array], jax.Array], kept: jax.Array, valid: jax.Array
) -> jax.Array:
    """Adds greedy search's next event to one window's subset. It is pure JAX.

    Args:
      score: maps a bool[H] mask to L.
      kept: bool[H], the events chosen so far.
      valid: bool[H], false for padding.

    Returns:
      bool[H]: `kept`, with one more event.
    """
    kept, valid = jnp.asarray(kept), jnp.asarray(valid)
    candidates = (kept | jnp.eye(len(kept), dtype=bool)) & valid
    distilled, left = jax.vmap(score)(candidates), jax.vmap(score)(valid & ~candidates)
    return candidates[_find_best_slot(distilled, left, valid & ~kept)]


def greedy(problem: Problem) -> np.ndarray:
    """Repeats `greedy_step` until both constraints hold, on all unfinished windows at once.

    Args:
      problem: W windows of H history slots.

    Returns:
      bool[W, H]: the explanation of each window.
    """
    kept = np.zeros_like(problem.valid)
    window_indices = np.arange(len(problem))
    while len(window_indices):
        free = problem.valid[window_indices] & ~kept[window_indices]
        scores = np.zeros((2, *free.shape))
        scores[:, free] = problem.score_both_sides(
            *enumerate_flips(window_indices, kept[window_indices], free)
        )
        slots = _find_best_slot(scores[0], scores[1], free)
        kept[window_indices, slots] = True
        unmet = (
            problem.compute_worst_violation(window_indices, scores[:, np.arange(len(slots)), slots])
            > 0
        )
        window_indices = window_indices[unmet & (free.sum(axis=1) > 1)]
    return kept

"""The shortest prefix of a ranking that is an explanation: Algorithm 2, and `recency`."""

import numpy as np

from chd_jax.search.problem import SUFFICIENCY, Problem


def compute_ranks(priorities: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Each event's place, from 0, by falling priority. Padding comes last."""
    return np.lexsort((-priorities, ~valid)).argsort(axis=-1)


def shortest_prefix(
    problem: Problem,
    priorities: np.ndarray,
    known: np.ndarray | None = None,
    fewest: np.ndarray | int = 1,
) -> np.ndarray:
    """Algorithm 2: takes events by falling priority until both constraints hold.

    Args:
      problem: the windows.
      priorities: [W, H], higher for events to take sooner.
      known: explanations to fall back on where no prefix is shorter. The default is all events.
      fewest: the size to start from, in all windows or in each.

    Returns:
      bool[W, H]: the explanation of each window.
    """
    best = (problem.valid if known is None else known).copy()
    limits = best.sum(axis=1)
    ranks = compute_ranks(priorities, problem.valid)
    # The constraint that stopped one prefix mostly stops the next, so it is checked first.
    blockers = np.full(len(problem), SUFFICIENCY)
    size = np.maximum(np.full(len(problem), fewest), 1)
    while len(active := np.flatnonzero(size < limits)):
        # Few windows try several sizes at once, to save calls.
        ahead = np.clip(problem.min_batch_size // (2 * len(active)), 1, (limits - size).max())
        result = size[active, None] + np.arange(ahead)
        which, steps = np.nonzero(result < limits[active, None])
        window_indices, sizes = active[which], result[which, steps]
        prefixes = ranks[window_indices] < sizes[:, None]
        met, blockers[window_indices] = problem.check_constraints(
            window_indices, prefixes, blockers[window_indices]
        )
        np.minimum.at(limits, window_indices[met], sizes[met])
        shortest = met & (sizes == limits[window_indices])
        best[window_indices[shortest]] = prefixes[shortest]
        size += ahead
    return best


def compute_recency_priorities(problem: Problem) -> np.ndarray:
    """[W, H]: the priorities of `recency`."""
    return problem.valid.cumsum(axis=1)


def recency(problem: Problem, known: np.ndarray | None = None) -> np.ndarray:
    """The shortest run of latest events that meets both constraints.

    Args:
      problem: W windows of H history slots.
      known: bool[W, H], explanations that stand unless a shorter one is found.

    Returns:
      bool[W, H]: the explanation of each window.
    """
    return shortest_prefix(problem, compute_recency_priorities(problem), known)

"""Finding the best few of each window's candidate subsets, with as few scorings as will do."""

import numpy as np

from chd_jax.search.problem import Problem


def compute_best_violations(
    problem: Problem, window_indices: np.ndarray, subsets: np.ndarray, sides: np.ndarray, width: int
) -> np.ndarray:
    """`compute_both_violations`, where the second may be +∞ outside each window's `width` best.

    A subset is as bad as its worse constraint. If the one that `sides` names already puts it behind
    the leaders, the other need not be scored. `window_indices` is sorted.
    """
    if len(window_indices) <= problem.min_batch_size:
        return problem.compute_both_violations(window_indices, subsets, sides)
    own, other = (
        problem.compute_violation(window_indices, subsets, sides),
        np.full(len(window_indices), np.inf),
    )
    leaders = select_smallest(window_indices, own, width)
    other[leaders] = problem.compute_violation(
        window_indices[leaders], subsets[leaders], ~sides[leaders]
    )
    to_beat = np.full(len(problem), -np.inf)
    np.maximum.at(to_beat, window_indices[leaders], np.maximum(own, other)[leaders])
    rivals = np.setdiff1d(
        np.flatnonzero(own <= to_beat[window_indices]), leaders, assume_unique=True
    )
    other[rivals] = problem.compute_violation(
        window_indices[rivals], subsets[rivals], ~sides[rivals]
    )
    return np.stack([own, other])


def select_smallest(window_indices: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The indices of each window's `count` least values, in order. `window_indices` is sorted."""
    begins = np.flatnonzero(np.diff(window_indices, prepend=-1))
    lengths = np.diff(begins, append=len(window_indices))
    # A row a window, since many short sorts are quicker than one long one.
    filled = np.arange(lengths.max(initial=0)) < lengths[:, None]
    table = np.full(filled.shape, np.nan)
    table[filled] = values
    return (begins[:, None] + table.argsort(kind="stable")[:, :count])[filled[:, :count]]

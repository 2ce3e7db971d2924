"""The searches that start from a quick answer, and make it smaller. Each gives bool[W, H]."""

import numpy as np
from scipy.special import expit

from chd_jax.search import beam
from chd_jax.search.prefix import recency, shortest_prefix
from chd_jax.search.problem import Problem
from chd_jax.search.trim import trim_subsets

# A trusted ranking is checked from this share of the size that it expects.
_EARLY = 0.8
_SURE = 4.0  # An event whose logit is further from 0 stays on its side.


def refined(
    problem: Problem, priorities: np.ndarray | None = None, trusted: bool = False
) -> np.ndarray:
    """The shorter of Algorithm 2's answer and `recency`'s, shrunk by dropping and swapping.

    Args:
      problem: W windows of H history slots.
      priorities: `[W, H]`, a distiller's ranking. By default, each event's leave-one-out effect.
      trusted: whether `priorities` are the logits of a well-trained distiller. Its shortest
        prefixes then go unchecked, and only the events that it is unsure of are moved.

    Returns:
      bool[W, H]: the explanation of each window.
    """
    if trusted and priorities is not None:
        fewest = (_EARLY * expit(priorities).sum(axis=1, where=problem.valid)).astype(int)
        start = recency(problem, shortest_prefix(problem, priorities, fewest=fewest))
        return trim_subsets(problem, start, priorities, np.where(start, 1, -1) * priorities < _SURE)
    effects = problem.leave_one_out
    start = recency(
        problem, shortest_prefix(problem, effects if priorities is None else priorities)
    )
    return trim_subsets(problem, start, effects, problem.valid)


def search_from_empty(problem: Problem, width: int = 1, max_stalled_moves: int = 7) -> np.ndarray:
    """A beam grown from nothing, then shrunk. It needs no ranking, so it teaches the distiller."""
    start = beam.run_forward_beam(problem, width, recency(problem))
    return beam.run_tabu_search(problem, start, width, max_stalled_moves, problem.valid)


def thorough(
    problem: Problem, priorities: np.ndarray | None = None, trusted: bool = False
) -> np.ndarray:
    """The better of two wide searches: one from `refined`'s answer, and one from nothing.

    Args:
      problem: W windows of H history slots.
      priorities: as for `refined`.
      trusted: as for `refined`.

    Returns:
      bool[W, H]: the explanation of each window.
    """
    near = beam.run_tabu_search(
        problem, refined(problem, priorities, trusted), 8, 11, problem.valid
    )
    # A beam costs its width times H², so short histories get a wider one for the same work.
    far = search_from_empty(problem, 4 * max(1, 40 // problem.valid.shape[1]) ** 2)
    return np.where((far.sum(axis=1) < near.sum(axis=1))[:, None], far, near)

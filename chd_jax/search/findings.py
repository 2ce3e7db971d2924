"""Explanations with their scores, for any model that can score subsets."""

from typing import NamedTuple

import numpy as np

from chd_jax.config import Criterion
from chd_jax.search.checks import check_scorer
from chd_jax.search.methods import get_method
from chd_jax.search.problem import Problem, Score


class Findings(NamedTuple):
    """Explanations and their scores, a row a window. NaN stands where a figure has no meaning."""

    distilled: np.ndarray  # bool[W, H]
    importance: np.ndarray  # [W, H]: the nats that deleting one event alone costs the targets.
    informative: np.ndarray
    information: np.ndarray  # n · I, in nats.
    kept_share: np.ndarray  # Of the information, what S alone keeps.
    lost_share: np.ndarray  # Of the information, what removing S loses.
    score_all: np.ndarray
    score_distilled: np.ndarray
    score_left: np.ndarray


def compute_findings(problem: Problem, subsets: np.ndarray) -> Findings:
    """Scores the `subsets` that a method has found."""
    distilled, left = problem.score_both_sides(np.arange(len(problem)), subsets)
    information = np.where(np.isfinite(problem.empty), problem.empty - problem.whole, np.nan)
    informative = problem.bounds.informative
    to_share = np.where(informative, information, np.nan)
    return Findings(
        subsets,
        problem.leave_one_out * problem.targets[:, None],
        informative,
        information * problem.targets,
        1 - (distilled - problem.whole) / to_share,
        (left - problem.whole) / to_share,
        problem.whole,
        distilled,
        left,
    )


def search_subsets(
    score: Score,
    valid: np.ndarray,
    targets: np.ndarray | int,
    criterion: Criterion | None = None,
    method: str = "refined",
    *,
    check: bool = True,
) -> Findings:
    """Explains any model, in any framework, through a function that scores subsets.

    Args:
      score: `score(windows, subsets)` gives the mean NLL of the targets of window `windows[i]`,
        given the history events that the bool mask `subsets[i]` keeps. Both are NumPy arrays.
      valid: bool[W, H], the slots of each window's history that hold an event, oldest first.
      targets: the number of targets, of all windows or of each.
      criterion: by default `conditional`, under which the empty subset is scored too.
      method: any but `distiller`, `random` and `integrated_gradients`.
      check: whether to refuse a `score` that is plainly wrong.

    Returns:
      Each window's subset, with its scores.
    """
    search = get_method(method, subsets=True)
    problem = Problem.pose(score, valid, targets, criterion or Criterion())
    if check:
        check_scorer(problem)
    problem = problem.with_effects()
    return compute_findings(problem, search.find_subsets(problem))

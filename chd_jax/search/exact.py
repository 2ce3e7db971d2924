"""The true minimum, by trying every subset in order of size."""

import numpy as np

from chd_jax.errors import InputError
from chd_jax.search.problem import SUFFICIENCY, Problem

EXACT_LIMIT = 20
_BLOCK = 4096


def check_history(length: int) -> None:
    """Refuses a history with too many subsets to try."""
    if length > EXACT_LIMIT:
        raise InputError(
            f"exact takes histories of up to {EXACT_LIMIT} events, not {length}. "
            "Use thorough, or train with a shorter --config.window.history."
        )


def exact(problem: Problem) -> np.ndarray:
    """Finds a smallest explanation of each window, by enumeration.

    Args:
      problem: W windows of H history slots.

    Returns:
      bool[W, H]: the explanation of each window.
    """
    lengths = problem.valid.sum(axis=1)
    check_history(lengths.max(initial=0))
    best = problem.valid.copy()
    for length in np.unique(lengths):
        codes = np.arange(2**length)[::-1]  # Subsets of later events come first.
        codes = codes[np.argsort(np.bitwise_count(codes), kind="stable")][1:-1]
        for window in np.flatnonzero(lengths == length).tolist():
            best[window] = _find_first_explanation(problem, window, codes)
    return best


def _find_first_explanation(problem: Problem, window: int, codes: np.ndarray) -> np.ndarray:
    valid = problem.valid[window]
    side = SUFFICIENCY
    for begin in range(0, len(codes), _BLOCK):
        block = codes[begin : begin + _BLOCK]
        subsets = np.zeros((len(block), len(valid)), bool)
        subsets[:, valid] = block[:, None] >> np.arange(valid.sum()) & 1
        met, failed = problem.check_constraints(
            np.full(len(block), window), subsets, np.full(len(block), side)
        )
        if met.any():
            return subsets[met.argmax()]
        side = failed.mean() > 0.5
    return valid

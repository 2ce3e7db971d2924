"""Whether a mark is distilled more or less often than by chance, when windows overlap."""

import itertools
from typing import NamedTuple

import numpy as np

_FLIPS = 2**14


class MarkShares(NamedTuple):
    """A value for each mark. The shares are NaN for a mark that no history holds."""

    distilled: np.ndarray  # Of the mark's history events, the share that is distilled.
    random: np.ndarray  # What that share would be, on average, in random subsets of equal sizes.
    p_value: np.ndarray


def compare_marks(
    marks: np.ndarray, subsets: np.ndarray, sequences: np.ndarray, num_marks: int
) -> MarkShares:
    """Compares the marks in `subsets` with those in random subsets of the same sizes.

    Args:
      marks: int[W, H], the marks of full histories.
      subsets: bool[W, H], the distilled events.
      sequences: [W], the sequence that each window comes from.
      num_marks: how many marks there are.
    """
    names, window_indices = np.unique(sequences, return_inverse=True)

    def sum_by_sequence(weights: np.ndarray | float) -> np.ndarray:
        totals = np.zeros((len(names), num_marks))
        np.add.at(totals, (window_indices[:, None], marks), weights)
        return totals

    distilled, expected = (
        sum_by_sequence(subsets),
        sum_by_sequence(subsets.mean(axis=1, keepdims=True)),
    )
    present = sum_by_sequence(1.0).sum(axis=0)
    present[present == 0] = np.nan
    return MarkShares(
        distilled.sum(axis=0) / present,
        expected.sum(axis=0) / present,
        run_sign_flip_test(distilled - expected),
    )


def run_sign_flip_test(excess: np.ndarray) -> np.ndarray:
    """Two-sided p-values for each column of `[groups, columns]` being symmetric about 0.

    Only the groups have to be independent. With few of them, all flips are tried.
    """
    groups = len(excess)
    if 2**groups <= _FLIPS:
        signs = np.array(list(itertools.product((1.0, -1.0), repeat=groups)))
    else:
        signs = np.random.default_rng(0).choice((1.0, -1.0), (_FLIPS, groups))
        signs[0] = 1  # What was observed counts too, so that p is never 0.
    totals = np.abs(signs @ excess)
    return (totals >= totals[0] - 1e-9).mean(axis=0)

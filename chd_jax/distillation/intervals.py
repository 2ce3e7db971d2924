"""Confidence intervals for windows that are not independent, since a sequence's overlap."""

import numpy as np
from scipy import special


def estimate_ratio(
    parts: np.ndarray, wholes: np.ndarray, sequences: np.ndarray
) -> tuple[float | None, list[float] | None]:
    """Σ parts / Σ wholes, and its 95% interval, with each sequence as one trial.

    The ratio needs a sum above 0, and the interval two sequences.
    """
    if not wholes.sum() > 0:
        return None, None
    ratio = float(parts.sum() / wholes.sum())
    counted = (parts != 0) | (wholes != 0)
    trials = np.unique(sequences[counted], return_inverse=True)[1]
    errors = np.bincount(trials, (parts - ratio * wholes)[counted])
    if (count := len(errors)) < 2:
        return ratio, None
    deviation = np.sqrt(count / (count - 1) * (errors**2).sum()) / wholes.sum()
    reach = float(special.stdtrit(count - 1, 0.975) * deviation)
    return ratio, [ratio - reach, ratio + reach]


def with_interval(name: str, *sums: np.ndarray) -> dict[str, float | list[float] | None]:
    """`estimate_ratio`, as two fields of `eval`'s results."""
    return dict(zip((name, f"{name}_interval"), estimate_ratio(*sums), strict=True))

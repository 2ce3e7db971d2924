"""Piecewise-constant Poisson rates, by merging adjacent cells that the data cannot tell apart."""

import numpy as np
from scipy.special import kl_div, xlogy

_PRIOR_COUNT = 0.5  # So that a segment without events has a rate above 0.


def compute_log_likelihood(counts: np.ndarray, exposures: np.ndarray) -> np.ndarray:
    """Returns the Poisson log likelihood at the rate counts / exposures, up to linear terms."""
    return xlogy(counts, np.maximum(counts, 1e-300) / np.maximum(exposures, 1e-30))


def find_segments(
    counts: np.ndarray,
    exposures: np.ndarray,
    groups: np.ndarray,
    penalty: float,
    widths: np.ndarray | None = None,
) -> np.ndarray:
    """Returns the index of the first cell of each segment.

    Each round merges the adjacent segments whose loss of log likelihood is a local minimum and is
    below `penalty`, so the total work is linear in the number of cells.

    Args:
      counts: `[cells]`, which may be fractional.
      exposures: `[cells]`.
      groups: `[cells]`, ascending labels. No segment spans two groups.
      penalty: the cost of a boundary, in nats.
      widths: `[cells]`. If given, segments merge until their summed width is at least 1.
    """
    starts = np.arange(len(counts))
    sums = np.stack([counts, exposures, np.ones(len(counts)) if widths is None else widths])
    while len(starts) > 1:
        own = compute_log_likelihood(sums[0], sums[1])
        losses = own[:-1] + own[1:] - compute_log_likelihood(*(sums[:2, :-1] + sums[:2, 1:]))
        # Without this perturbation, a run of equal losses would merge one pair in each round.
        losses += 1e-6 * (starts[1:] * 0.618034 % 1)
        is_allowed = (losses < penalty) | (np.minimum(sums[2, :-1], sums[2, 1:]) < 1)
        losses[~is_allowed | (groups[starts[:-1]] != groups[starts[1:]])] = np.inf
        padded = np.pad(losses, 1, constant_values=np.inf)
        merges = (losses < padded[:-2]) & (losses <= padded[2:])
        if not merges.any():
            break
        kept = np.flatnonzero(np.append(True, ~merges))
        starts, sums = starts[kept], np.add.reduceat(sums, kept, axis=1)
    return starts


def fit_step_rates(
    counts: np.ndarray, exposures: np.ndarray, penalty: float, widths: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Fits a step function to each row of `counts` and `exposures`, both `[rows, cells]`.

    Returns:
      The rates `[rows, cells]`, and each row's log likelihood less `penalty` for each segment.
    """
    row_count, cell_count = counts.shape
    rows = np.repeat(np.arange(row_count), cell_count)
    widths = None if widths is None else np.tile(widths, row_count)
    starts = find_segments(counts.ravel(), exposures.ravel(), rows, penalty, widths)
    totals, exposed = (np.add.reduceat(x.ravel(), starts) for x in (counts, exposures))
    means = (counts.sum(axis=1) + _PRIOR_COUNT) / (exposures.sum(axis=1) + _PRIOR_COUNT)
    rates = (totals + _PRIOR_COUNT) / (exposed + _PRIOR_COUNT / means[rows[starts]])
    scores = np.bincount(rows[starts], compute_log_likelihood(totals, exposed) - penalty)
    return np.repeat(rates, np.diff(starts, append=counts.size)).reshape(counts.shape), scores


def fit_factors(
    counts: np.ndarray,
    exposures: np.ndarray,
    penalty: float,
    widths: np.ndarray | None = None,
    keep_level: bool = False,
) -> np.ndarray:
    """Fits a step function to each row, either by itself or as a multiple of a common one.

    The common function pools the rows that follow it, so a row with few events inherits it.

    Args:
      counts: `[rows, cells]`.
      exposures: `[rows, cells]`, the expected counts under a factor of 1.
      penalty: the cost of a boundary, in nats.
      widths: `[cells]`, as in `find_segments`.
      keep_level: whether a row whose count clearly differs from its exposure keeps that ratio.
        Otherwise each row has a mean of 1.

    Returns:
      The factors, `[rows, cells]`.
    """
    if counts.shape[1] == 1 and not keep_level:
        return np.ones(counts.shape)
    own, own_scores = fit_step_rates(counts, exposures, penalty, widths)
    factors, follows_common = own, np.ones(len(counts), bool)
    for _ in range(2):
        pooled, exposed = (
            x[follows_common].sum(axis=0, keepdims=True) for x in (counts, exposures)
        )
        common = fit_step_rates(pooled, exposed, penalty, widths)[0]
        relative, scores = fit_step_rates(counts, exposures * common, penalty, widths)
        follows_common = scores + xlogy(counts, common).sum(axis=1) >= own_scores - 1e-6
        factors = np.where(follows_common[:, None], relative * common, own)
    factors /= np.average(factors, axis=1, weights=exposures + 1e-30)[:, None]
    if not keep_level:
        return factors
    # First all rows together, and then each by itself, take a new level if the evidence is clear.
    totals, expected, levels = counts.sum(axis=1), exposures.sum(axis=1), np.ones(len(counts))
    for observed, predicted in ((totals.sum(), expected.sum()), (totals, expected)):
        ratios = (observed + _PRIOR_COUNT) / (predicted + _PRIOR_COUNT / levels)
        levels = np.where(kl_div(observed, predicted * levels) > penalty, ratios, levels)
    return factors * levels[:, None]

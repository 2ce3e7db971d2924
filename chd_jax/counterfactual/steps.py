"""Whether a rate steps up or down at some time, by more than it varies anyway.

The data are counts and exposures `[blocks, phases]`. A block is a range of time, and a phase is an
hour of the week, or the only one. Periods are compared within phases, so a rhythm is no step.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr, stdtr

from chd_jax.models.links.effects import HOURS

_MIN_SHARED_EXPOSURE = 0.5  # Of the shorter period, in phases that the other one has too.
_MIN_REFERENCE_DEGREES = 10
_MAX_AUTOCORRELATION = 0.8
_SCALING_STEPS = 20


class Cells(NamedTuple):
    """One part's events, and the time or the causes from which they could have come."""

    counts: np.ndarray  # [blocks, phases], sums of probabilities.
    exposures: np.ndarray  # [blocks, phases]
    squares: np.ndarray  # [blocks], sums of squared probabilities.
    # The variance of the part's count over that of as many certain events. It is large where other
    # parts could account for the same events.
    inflation: float

    def list_cycles(self) -> list["Cells"]:
        """Returns the cells by the hour of the week, by the hour of the day, and without phases."""
        if self.counts.shape[1] == 1:
            return [self]
        by_day = [x.reshape(len(x), -1, HOURS).sum(axis=1) for x in self[:2]]
        plain = [x.sum(axis=1, keepdims=True) for x in by_day]
        return [self, *(self._replace(counts=x[0], exposures=x[1]) for x in (by_day, plain))]


class Step(NamedTuple):
    p_value: float
    expected_count: float  # In the later period, at each phase's earlier rate.


def compute_deviances(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Returns the deviance of a step before each block but the first, and the cycle of each.

    That is the index, in `list_cycles`, of the longest cycle whose phases both periods share.
    """
    deviances, is_usable = [], []
    for counts, exposures, *_ in cells.list_cycles():
        earlier, later = exposures.cumsum(axis=0)[:-1], exposures[::-1].cumsum(axis=0)[-2::-1]
        is_shared, totals = (earlier > 0) & (later > 0), counts.sum(axis=0)
        count = is_shared @ totals
        observed = (counts[::-1].cumsum(axis=0)[-2::-1] * is_shared).sum(axis=1)
        expected = (later * is_shared / (earlier + later).clip(1e-300)) @ totals
        rest = (count - x for x in (observed, expected))
        divergences = rel_entr(observed, expected) + rel_entr(*(x.clip(1e-12) for x in rest))
        deviances.append(2 * divergences.clip(0))
        shares = [
            (x * is_shared).sum(axis=1) / x.sum(axis=1).clip(1e-300) for x in (earlier, later)
        ]
        is_usable.append(np.maximum(*shares) >= _MIN_SHARED_EXPOSURE)
    cycles = np.argmax(is_usable, axis=0)
    return np.choose(cycles, deviances), cycles


def score_steps(cells: Cells) -> np.ndarray:
    """Returns `compute_deviances` over a dispersion that one step hardly changes."""
    residuals, variances, _ = _fit_blocks(
        cells.counts, cells.exposures, np.zeros(len(cells.counts), int)
    )
    dispersion = np.square(np.diff(residuals)).sum() / (2 * variances.sum() + 1e-30)
    return compute_deviances(cells)[0] / max(dispersion, 1) / cells.inflation


def measure_step(cells: Cells, split: int) -> Step:
    """Tests for a step before the block `split`, by a quasi-likelihood ratio.

    The dispersion comes from the earlier period, so that a brief change does not hide itself. If
    that is much the shorter it comes from the later one, and if it shows too little, from both.
    """
    deviances, cycles = compute_deviances(cells)
    cells, periods = cells.list_cycles()[cycles[split - 1]], np.arange(len(cells.counts)) >= split
    earlier, later = (cells.exposures[x].sum(axis=0) for x in (~periods, periods))
    is_reference = periods == (2 * earlier.sum() < later.sum())
    for is_used in is_reference, np.ones_like(periods):
        counts, exposures, squares = (x[is_used] for x in cells[:3])
        residuals, variances, means = _fit_blocks(counts, exposures, periods[is_used].astype(int))
        degrees = variances.sum() ** 2 / (variances @ means + 1e-30)
        if degrees >= _MIN_REFERENCE_DEGREES:
            break
    # Blocks that rise and fall together count as fewer.
    spread = residuals @ residuals + 1e-30
    correlation = np.clip(residuals[1:] @ residuals[:-1] / spread, 0, _MAX_AUTOCORRELATION)
    certainty = (squares.sum() + 1e-30) / (counts.sum() + 1e-30)
    dispersion = spread / (certainty * variances.sum() + 1e-20)
    dispersion *= (1 + correlation) / (1 - correlation)
    degrees *= (1 - correlation**2) / (1 + correlation**2)
    statistic = np.sqrt(deviances[split - 1] / max(dispersion, 1) / cells.inflation)

    counts = cells.counts[:split].sum(axis=0)
    mean_rate = counts.sum() / max(earlier.sum(), 1e-300)
    rates = np.where(earlier > 0, counts / earlier.clip(1e-300), mean_rate)
    return Step(float(2 * stdtr(max(degrees, 1), -statistic)), float(rates @ later))


def _fit_blocks(
    counts: np.ndarray, exposures: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fits a factor to each phase and each group of blocks, by iterative scaling.

    Returns:
      Each block's residual, its variance under a Poisson process, and its fitted count.
    """
    means = exposures
    for _ in range(_SCALING_STEPS if np.ptp(groups) else 1):
        ratios = np.bincount(groups, counts.sum(axis=1)) / (
            np.bincount(groups, means.sum(axis=1)) + 1e-300
        )
        means = means * ratios[groups, None]
        means = means * counts.sum(axis=0) / (means.sum(axis=0) + 1e-300)
    variances = (means * (1 - means / (means.sum(axis=0) + 1e-300))).sum(axis=1)
    return (counts - means).sum(axis=1), variances, means.sum(axis=1)

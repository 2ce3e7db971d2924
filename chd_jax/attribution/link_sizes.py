"""How much a cause does to a mark, and after how long."""

from typing import NamedTuple

import numpy as np

from chd_jax.attribution.rate_sample import RateSample

DELAY_QUANTILES = (0.5, 0.1, 0.9)
_MIN_EVIDENCE = 3.0  # In nats. No null distribution makes less significant.
_MAX_PARTNERS = 4
_PROFILE_BINS = 14


class LinkSize(NamedTuple):
    """One link from a kind to a mark. Delays are in the model's unit."""

    raises: bool
    event_count: float  # The effect's events that it accounts for, or holds back.
    delays: np.ndarray | None = None  # At `DELAY_QUANTILES`.
    factor: float = 1.0
    partner: int | None = None


def measure_link(
    sample: RateSample, cause: int, evidence: np.ndarray, min_raising_share: float = 0.25
) -> LinkSize:
    """Returns the direction and the count of a link and, if it could be significant, its figures.

    A link lowers only if both its `evidence` and the model's counts say so.

    Args:
      sample: of the effect.
      cause: a kind.
      evidence: from `compute_evidence`.
      min_raising_share: a link that accounts for this share of the effect raises, despite any dip.
    """
    count = sample.event_count
    attributed = float(sample.attributed_counts[sample.causes.searchsorted(cause)])
    changes = sample.integrate_rates() - sample.integrate_rates(cause)
    held_back = (-changes).clip(0)
    raises = attributed >= min(held_back.sum(), min_raising_share * count / sample.sampled_share)
    raises |= evidence.max() >= -evidence.min()
    size = LinkSize(bool(raises), attributed if raises else float(held_back.sum()))
    if np.abs(evidence).max() < _MIN_EVIDENCE or size.event_count == 0:
        return size

    ratios = sample.compute_rates(()) / sample.compute_rates((cause,))
    if raises:
        delays, weights = sample.sample_delays(cause)
        factor = _compute_quantiles(ratios[:count], (1 - 1 / ratios[:count]).clip(0), 0.5)
    else:
        delays, weights = _get_control_delays(sample, cause), held_back
        factor = _compute_quantiles(ratios[count:], held_back, 0.5)

    quantiles = _compute_quantiles(delays, weights, DELAY_QUANTILES)
    size = size._replace(delays=quantiles, factor=float(factor))
    found = _find_partner(sample, cause, quantiles[-1]) if raises else None
    return size._replace(partner=found[0], factor=found[1]) if found else size


def _find_partner(
    sample: RateSample,
    cause: int,
    window: float,
    max_share_alone: float = 0.2,
    max_model_share_alone: float = 2 / 3,
) -> tuple[int, float] | None:
    """Returns a cause without which `cause` does next to nothing, and the factor with it.

    The model proposes it, and the log must confirm it: a deletion can leave what the log has shown.

    Args:
      sample: of the effect.
      cause: a kind.
      window: the longest delay of the link, in the model's unit.
      max_share_alone: the most of the link's effect that plain counts may show without the partner.
      max_model_share_alone: the same under the model, whose gate is smooth.
    """

    def count_added(*deleted: int) -> float:
        changes = sample.integrate_rates(*deleted) - sample.integrate_rates(*deleted, cause)
        return changes.clip(0).sum()

    def classify_points(kind: int, window: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns whether each point is within `window` after `kind`, and whether far beyond."""
        near, far = (sample.index.count_events(kind, sample.points, 0, x * window) for x in (1, 2))
        return near > 0, far == 0

    def measure_rate(is_chosen: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
        """Returns the mark's rate at the chosen points, and its standard error."""
        count = is_chosen[: sample.event_count].sum() + 0.5
        duration = weights @ is_chosen[sample.event_count :] + 1e-30
        return count / duration, np.sqrt(count) / duration

    ranked = sample.causes[np.argsort(-sample.attributed_counts)]
    ranked = ranked[: np.count_nonzero(sample.attributed_counts >= 1)]
    alone = {x: count_added(x) for x in ranked[ranked != cause][:_MAX_PARTNERS].tolist()}
    partner = min(alone, key=alone.__getitem__, default=None)
    if partner is None or alone[partner] > max_model_share_alone * count_added():
        return None
    weights = sample.weights * sample.estimate_susceptibilities(partner)
    partner_window = _compute_quantiles(*sample.sample_delays(partner), DELAY_QUANTILES)[-1]
    cells = [
        x & y
        for x in classify_points(partner, partner_window)
        for y in classify_points(cause, window)
    ]
    (both, _), (partner_only, _), (cause_only, error), (neither, _) = (
        measure_rate(x, weights) for x in cells
    )
    # No link can be confirmed to need a partner that is never absent.
    excess_alone = cause_only + 2 * error - min(neither, partner_only)
    if excess_alone >= max_share_alone * (both - partner_only) or both <= partner_only:
        return None
    # The susceptibilities take up some of a real conjunction, so the factor leaves them out.
    both, partner_only = (measure_rate(x, sample.weights)[0] for x in cells[:2])
    return partner, both / partner_only


def compute_delay_profile(sample: RateSample, causes: list[int]) -> dict[str, np.ndarray]:
    """Returns the events at each range of delays after `causes`, over those expected otherwise.

    "Otherwise" is without the one cause event that a delay is measured from, and with all others.
    The columns are `delay_from` and `delay_to` in the model's unit, `factor`, and its 95% interval
    `factor_low` to `factor_high`. Ranges in which the sample has no control are left out.
    """
    index, count = sample.index, sample.event_count
    edges = np.append(0, np.geomspace(2 * index.scales[0], 3 * index.scales[-2], _PROFILE_BINS))
    within = [
        np.sum([index.count_events(x, sample.points, 0, edge) for x in causes], 0) for edge in edges
    ]
    counts = np.diff(within, axis=0)
    modelled, fitted = np.intersect1d(causes, sample.causes).tolist(), sample.integrate_rates()
    totals, observed = counts[:, count:] @ fitted, counts[:, :count].sum(axis=1) + 0.5
    children, held_back = sum(
        (_count_by_delay(sample, x, edges) for x in modelled), np.zeros((2, _PROFILE_BINS))
    )
    # The pairs that are not parent and child. A difference with `totals` would be far noisier.
    others = np.maximum(observed - children * sample.sampled_share, 0.5)
    expected = (totals * others / observed + held_back) * sample.sampled_share
    is_known, expected = expected > 0, expected + 0.5
    variances = (np.square(counts[:, :count]).sum(axis=1) + 0.5) / observed / others
    variances += np.square(counts[:, count:]) @ np.square(fitted) / (totals + held_back + 0.5) ** 2
    factors, margins = observed / expected, np.exp(1.96 * np.sqrt(variances))
    columns = {"delay_from": edges[:-1], "delay_to": edges[1:], "factor": factors}
    columns |= {"factor_low": factors / margins, "factor_high": factors * margins}
    return {name: values[is_known] for name, values in columns.items()}


def _get_control_delays(sample: RateSample, cause: int) -> np.ndarray:
    """Returns `[controls]`: the time since the latest event of kind `cause`."""
    controls = sample.points.take(slice(sample.event_count, None))
    return sample.index.compute_latest_ages(cause, controls).clip(max=sample.index.log.ends[-1])


def _count_by_delay(sample: RateSample, cause: int, edges: np.ndarray) -> np.ndarray:
    """Returns `[2, bins]`: the children of `cause`, and the events that it holds back."""
    counts = np.zeros((2, len(edges) - 1))
    held_back = (sample.integrate_rates(cause) - sample.integrate_rates()).clip(0)
    counts[1] = np.histogram(_get_control_delays(sample, cause), edges, weights=held_back)[0]
    if (attributed := sample.attributed_counts[sample.causes.searchsorted(cause)]) > 0:
        delays, weights = sample.sample_delays(cause)
        counts[0] = attributed * np.histogram(delays, edges, weights=weights / weights.sum())[0]
    return counts


def _compute_quantiles(
    values: np.ndarray, weights: np.ndarray, quantiles: float | tuple[float, ...]
) -> np.ndarray:
    return np.quantile(values, quantiles, weights=weights + 1e-30, method="inverted_cdf")

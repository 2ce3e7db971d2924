"""When slow effects arrive: factors on slow kernels for the hour, the weekday and the date.

A step of a workflow waits for office hours, or for the next batch. Without these factors only the
background could follow such timing, and it would take the step's events from their cause.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from chd_jax.models.links.effects import HOURS, Effect, KernelExposures, is_slow
from chd_jax.models.links.history import HistoryIndex
from chd_jax.models.links.profile_fit import BOUNDARY_PENALTY, choose_drift_cells
from chd_jax.models.links.profiles import WEEKDAYS, Calendar, compute_calendar_means
from chd_jax.models.links.segmentation import fit_factors

_MAX_EFFECTS = 128  # Those with the most slow children. The others keep factors of 1.
_MIN_CHILDREN = 10


def fit_responses(
    effects: Sequence[Effect],
    index: HistoryIndex,
    exposures: KernelExposures,
    weights: np.ndarray,
    fit_calendar: bool = True,
) -> list[Effect]:
    """Returns `effects` with new `response` profiles, which share the edges of their drift.

    Args:
      effects: the current estimates.
      index: the log.
      exposures: of the same log.
      weights: `[scored events]`, the probability that each is the child of a slow kernel.
      fit_calendar: whether to fit the hour and the weekday too, or only the drift.
    """
    log = index.log
    slow, marks = is_slow(index.scales, log.scale * log.dated), log.marks[log.scored]
    own_marks = np.array([effect.mark for effect in effects], int)
    children = np.bincount(marks, weights, own_marks.max(initial=0) + 1)[own_marks]
    chosen = np.argsort(-children, kind="stable")[:_MAX_EFFECTS]
    chosen = chosen[children[chosen] >= _MIN_CHILDREN]
    results = [dataclasses.replace(x, response=x.response.remove_drift()) for x in effects]
    if len(chosen) == 0 or not slow.any():
        return results
    mark_rows = np.full(max(own_marks.max(), marks.max()) + 1, -1)
    mark_rows[own_marks[chosen]] = np.arange(len(chosen))
    is_used = mark_rows[marks] >= 0
    events, rows, weights = log.scored[is_used], mark_rows[marks[is_used]], weights[is_used]
    # A random point of each tick, so that a coarse clock does not look like an hourly profile.
    clock = log.get_clock(log.get_points(events, np.random.default_rng(0).random(len(events))))

    def count_children(cells: np.ndarray, size: int) -> np.ndarray:
        return np.bincount(rows * size + cells, weights, len(chosen) * size).reshape(-1, size)

    def sum_exposures(row: int, shares: Sequence[np.ndarray]) -> np.ndarray:
        """Spreads the expected slow children of an effect by each cause's `shares` of its mass."""
        effect = effects[row]
        masses = [exposures.get_masses(kind) for kind in effect.causes] * slow * effect.weights
        return np.sum([np.tensordot(*pair) for pair in zip(masses, shares, strict=True)], axis=0)

    calendars = [effects[row].response.calendar for row in chosen]
    edges = calendars[0].edges
    hourly, weekly = (np.vstack([x[field] for x in calendars]) for field in (1, 2))
    if fit_calendar:
        counts = count_children((clock // 3600 % (WEEKDAYS * HOURS)).astype(int), WEEKDAYS * HOURS)
        counts = counts.reshape(-1, WEEKDAYS, HOURS)
        expected = np.stack(
            [
                sum_exposures(x, [*map(exposures.get_hourly_shares, effects[x].causes)])
                for x in chosen
            ]
        )
        weekly = fit_factors(counts.sum(axis=2), expected.sum(axis=2), BOUNDARY_PENALTY / 2)
        expected = np.einsum("rw,rwh->rh", weekly, expected)
        hourly = fit_factors(counts.sum(axis=1), expected, BOUNDARY_PENALTY / 2)

    calendar = Calendar(edges, hourly, weekly)
    clock = log.get_clock(log.get_points(events))
    drift_edges, widths = choose_drift_cells(log, calendar, rows, clock, weights)
    expected = compute_calendar_means(calendar, drift_edges) * np.stack(
        [
            sum_exposures(
                x, [exposures.get_drift_shares(k, drift_edges) for k in effects[x].causes]
            )
            for x in chosen
        ]
    )
    counts = count_children(drift_edges.searchsorted(clock, "right"), len(drift_edges) + 1)
    drifts = fit_factors(counts, expected, BOUNDARY_PENALTY, widths, keep_level=not fit_calendar)
    for position, row in enumerate(chosen):
        response = dataclasses.replace(
            results[row].response,
            calendar=Calendar(edges, hourly[position, None], weekly[position, None]),
            drift_edges=drift_edges,
            drift=drifts[position, None],
        )
        results[row] = dataclasses.replace(results[row], response=response)
    return results

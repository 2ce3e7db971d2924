"""Chooses the cells of the profiles from the data, and fits their factors."""

import dataclasses

import numpy as np
import scipy.sparse

from chd_jax.data.observed_log import DAY_SECONDS, ObservedLog
from chd_jax.data.timeline import subsample_evenly
from chd_jax.models.links.profiles import (
    WEEKDAYS,
    Calendar,
    Profiles,
    find_week_position,
    get_interval_bounds,
    integrate_calendar,
)
from chd_jax.models.links.segmentation import find_segments, fit_factors

BOUNDARY_PENALTY = 8.0  # In nats. Chance seldom gains more from one of some thousand boundaries.
_MAX_EDGES = 512
_MAX_GRID_CELLS = 2**21
_MAX_PROPOSAL_CELLS = 4096  # For each row.
_UNIFORM_DRIFT_CELLS = 16


def fit_profiles(
    profiles: Profiles,
    log: ObservedLog,
    row_rates: np.ndarray,
    event_weights: np.ndarray,
    interval_weights: np.ndarray,
    fit_calendar: bool = True,
) -> Profiles:
    """Chooses new cells, and fits the factors by coordinate ascent.

    Args:
      profiles: gives the rows, and the calendar if that is not fitted.
      log: the events.
      row_rates: `[classes, rows]`, the background rates under factors of 1.
      event_weights: `[scored events]`, the probability that each is a background event.
      interval_weights: `[classes, intervals]`, the sequence's activity.
      fit_calendar: if False, only the drift is fitted, and it absorbs any change of `row_rates`.
    """
    row_count, fits_calendar = len(profiles.drift), fit_calendar and log.dated
    rows, clock = profiles.rows[log.marks[log.scored]], log.get_clock(log.get_points(log.scored))
    # The weighted time under observation up to any clock value is piecewise linear.
    knots = np.concatenate(get_interval_bounds(log))
    order = np.argsort(knots)
    knots = knots[order]
    slopes = np.hstack([interval_weights, -interval_weights])[:, order].cumsum(axis=1).clip(0)
    observed = np.pad(
        (slopes[:, :-1] * np.diff(knots) / log.scale).cumsum(axis=1), [(0, 0), (1, 0)]
    )

    def fit_cells(
        profiles: Profiles, weights: np.ndarray, sweep_count: int, widths: np.ndarray | None = None
    ) -> Profiles:
        """A slow cell is a pair of a drift cell and a weekday."""
        calendar, drift = profiles.calendar, profiles.drift
        shape = drift.shape[1] * WEEKDAYS, calendar.daily.shape[1]
        grid = profiles.build_grid(knots[0], knots[-1], log.dated)
        grid_cells = _find_cells(profiles, (grid[:-1] + grid[1:]) / 2)
        exposures = [
            (rates[:, None], scipy.sparse.csr_array((masses, grid_cells), shape))
            for rates, integral in zip(row_rates, observed, strict=True)
            for masses in [np.diff(np.interp(grid, knots, integral))]
        ]
        flat_counts, daily_counts = (
            np.bincount(rows * size + cells, weights, row_count * size).reshape(-1, size)
            for cells, size in zip(_find_cells(profiles, clock), shape, strict=True)
        )
        slow_counts = flat_counts.reshape(row_count, -1, WEEKDAYS)
        for _ in range(sweep_count):
            slow = np.sum([rates * (calendar.daily @ x.T) for rates, x in exposures], axis=0)
            slow = slow.reshape(slow_counts.shape)
            expected = np.einsum("rdw,rw->rd", slow, calendar.weekly)
            drift = fit_factors(
                slow_counts.sum(2), expected, BOUNDARY_PENALTY, widths, not fit_calendar
            )
            if not fits_calendar:
                break
            expected = np.einsum("rdw,rd->rw", slow, drift)
            weekly = fit_factors(slow_counts.sum(axis=1), expected, BOUNDARY_PENALTY / 2)
            slow = (drift[:, :, None] * weekly[:, None, :]).reshape(row_count, -1)
            expected = np.sum([rates * (slow @ x) for rates, x in exposures], axis=0)
            daily = fit_factors(daily_counts, expected, BOUNDARY_PENALTY)
            calendar = Calendar(calendar.edges, daily, weekly)
        return dataclasses.replace(profiles, calendar=calendar, drift=drift)

    profiles = profiles.remove_drift()
    if fits_calendar:
        recurring = _limit_to_recurring(rows, clock, event_weights)
        edges = _choose_daily_edges(log, rows, clock, recurring)
        flat = Calendar(edges, np.ones((row_count, len(edges) - 1)), np.ones((row_count, WEEKDAYS)))
        profiles = fit_cells(dataclasses.replace(profiles, calendar=flat), recurring, 1)
    if not log.has_shared_clock:
        return profiles
    edges, widths = choose_drift_cells(log, profiles.calendar, rows, clock, event_weights)
    drift = np.ones((row_count, len(edges) + 1))
    return fit_cells(
        dataclasses.replace(profiles, drift_edges=edges, drift=drift), event_weights, 2, widths
    )


def _limit_to_recurring(rows: np.ndarray, clock: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns `weights`, scaled so that no hour exceeds what the same hour has on other days.

    So a first estimate of the calendar takes a nightly job, and leaves an incident to the drift.
    """
    days, hours = np.divmod((clock // 3600).astype(int), 24)
    days -= days.min()
    day_count, groups = days.max() + 1, rows.astype(int) * 24 + hours
    cells, indices = np.unique(groups * day_count + days, return_inverse=True)
    counts, cell_groups = np.bincount(indices, weights), cells // day_count
    ranked = np.append(counts[np.lexsort((-counts, cell_groups))], 0)
    # A weekly job fills a seventh of the days, so the limit is at a tenth.
    positions = cell_groups.searchsorted(cell_groups) + max(day_count // 10, 1)
    limits = np.where(
        positions < cell_groups.searchsorted(cell_groups, "right"),
        ranked.take(positions, mode="clip"),
        0,
    )
    return weights * np.minimum((limits + 1) / (counts + 1e-30), 1)[indices]


def _find_cells(profiles: Profiles, clock: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the flat index into `[drift cells, weekdays]`, and the cell of the day."""
    _, weekdays, daily_cells, _ = find_week_position(profiles.calendar, clock)
    return profiles.drift_edges.searchsorted(clock, "right") * WEEKDAYS + weekdays, daily_cells


def _choose_daily_edges(
    log: ObservedLog, rows: np.ndarray, clock: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Returns `Calendar.edges`."""
    step = log.resolution
    seconds = (np.ceil(clock % DAY_SECONDS / step) * step).clip(max=DAY_SECONDS)
    edges = _find_change_points(seconds, rows, weights, (0, DAY_SECONDS), step)
    day_count = np.ptp(np.concatenate(get_interval_bounds(log))) / DAY_SECONDS + 1
    edges = subsample_evenly(edges, min(_MAX_EDGES, int(_MAX_GRID_CELLS / day_count)))
    if step >= DAY_SECONDS / 2:
        edges = edges[:0]
    milliseconds = 1000 * np.append(edges, [0, DAY_SECONDS])
    return np.unique(milliseconds.round()).astype(np.int32)


def choose_drift_cells(
    log: ObservedLog, calendar: Calendar, rows: np.ndarray, clock: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `Profiles.drift_edges`, and each cell's width over the minimum width of a step.

    A brief rise belongs to the whole log only if several sequences can show it. So the minimum
    width falls with the square of the mean number of sequences under observation.
    """
    begins, ends = get_interval_bounds(log)
    low, high = begins.min(), ends.max()
    concurrency = max(1.0, (ends - begins).sum() / (high - low))
    min_width = (high - low) / (_UNIFORM_DRIFT_CELLS * concurrency**2)
    edges = _find_change_points(
        clock + log.resolution / 2, rows, weights, (low, high), log.resolution, calendar, min_width
    )
    uniform = np.linspace(low, high, _UNIFORM_DRIFT_CELLS + 1)[1:-1]
    edges = np.union1d(subsample_evenly(edges, _MAX_EDGES), uniform)
    return edges, np.diff(edges, prepend=low, append=high) / min_width + 1e-6


def _find_change_points(
    values: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    bounds: tuple[float, float],
    step: float,
    calendar: Calendar | None = None,
    min_width: float = 0.0,
) -> np.ndarray:
    """Returns the `values` at which the density of any row, or of all together, changes.

    A value stands for the `step` that ends at it. Densities are relative to `calendar`, if given.
    """
    order = np.argsort(values)
    by_row = order[np.argsort(rows[order].astype(np.int16), kind="stable")]
    subsets = [order, *np.split(by_row, np.flatnonzero(np.diff(rows[by_row])) + 1)]
    cells = []
    for group, subset in enumerate(subsets):
        own = values[subset]
        edges = subsample_evenly(own, _MAX_PROPOSAL_CELLS)
        repeated = edges[3:][edges[3:] == edges[:-3]]  # A point mass needs an edge below it too.
        edges = np.unique(np.concatenate([bounds, edges, repeated - step]).clip(*bounds))
        counts = np.append(0, np.cumsum(weights[subset]))[own.searchsorted(edges, "right")]
        exposures = edges
        if calendar is not None:
            # All rows together follow row 0, which has the common calendar.
            exposures = integrate_calendar(calendar, rows[subset[0]] * (group > 0), edges)
        groups = np.full(len(edges) - 1, group)
        cells.append((edges[:-1], np.diff(edges), np.diff(counts), np.diff(exposures), groups))
    lows, widths, counts, exposures, groups = map(np.concatenate, zip(*cells, strict=True))
    relative_widths = widths / min_width if min_width else None
    edges = lows[find_segments(counts, exposures, groups, BOUNDARY_PENALTY, relative_widths)]
    edges = np.unique(edges)
    return edges[(edges > bounds[0]) & (edges < bounds[1])]

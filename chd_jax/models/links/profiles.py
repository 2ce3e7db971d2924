"""How each mark's background rate varies over the whole log: time of day, weekday and drift.

The three factors are step functions of the local clock, and multiply. Marks share a common
profile unless their own events contradict it. Steps adapt to the data, so a profile resolves a job
that runs at 02:30:00 and an incident that lasts for an hour.
"""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse

from chd_jax.data.observed_log import DAY_SECONDS, ObservedLog
from chd_jax.data.stream import Array
from chd_jax.runtime.threads import map_on_host

WEEKDAYS = 7
_MIN_ROWS, _MAX_ROWS = 16, 128
_MAX_TABLE_SIZE = 50_000_000  # Rows times events.
_CHUNK_SIZE = 2**19  # Rows times intervals that one thread holds at once.
_MIN_EVENTS_FOR_OWN_ROW = 10


class Calendar(NamedTuple):
    """Factors with a period of a week, for several rows. Fields are NumPy or JAX arrays."""

    edges: Array  # [cells + 1] int32, in milliseconds of the day.
    daily: Array  # [rows, cells]
    weekly: Array  # [rows, 7]


def init_calendar(row_count: int) -> Calendar:
    """Returns a calendar whose factors are all 1."""
    edges = np.array([0, 1000 * DAY_SECONDS], np.int32)
    return Calendar(edges, np.ones((row_count, 1)), np.ones((row_count, WEEKDAYS)))


def get_calendar_factors(calendar: Calendar, rows: Array, clock: Array) -> Array:
    """Returns the factor of `rows` at `clock`, in seconds. The two arguments broadcast."""
    _, weekdays, cells, _ = find_week_position(calendar, clock)
    return calendar.daily[rows, cells] * calendar.weekly[rows, weekdays]


def integrate_calendar(calendar: Calendar, rows: Array, clock: Array) -> Array:
    """Returns the integral of `get_calendar_factors` from 0 to `clock`. `rows` may be a slice."""
    xp = clock.__array_namespace__()
    weeks, weekdays, cells, remainders = find_week_position(calendar, clock)
    cell_masses = calendar.daily * xp.diff(calendar.edges) / 1000
    day_masses = calendar.weekly * cell_masses.sum(axis=1, keepdims=True)
    before_cell, before_day = (xp.cumsum(x, axis=1) - x for x in (cell_masses, day_masses))
    in_day = before_cell[rows, cells] + calendar.daily[rows, cells] * remainders
    in_week = before_day[rows, weekdays] + calendar.weekly[rows, weekdays] * in_day
    return weeks * day_masses.sum(axis=1, keepdims=True)[rows, 0 * cells] + in_week


def compute_calendar_means(calendar: Calendar, edges: np.ndarray) -> np.ndarray:
    """Returns `[rows, cells]`: the mean factor between `edges`, and 1 in the two outer cells."""
    if len(edges) == 0:
        return np.ones((len(calendar.daily), 1))
    means = np.diff(integrate_calendar(calendar, np.s_[:], edges)) / np.diff(edges)
    return np.pad(means, [(0, 0), (1, 1)], constant_values=1)


def find_week_position(calendar: Calendar, clock: Array) -> tuple[Array, Array, Array, Array]:
    """Returns the week, the weekday, the cell of the day, and the seconds into that cell."""
    xp, edges = clock.__array_namespace__(), calendar.edges / 1000
    days = xp.floor(clock / DAY_SECONDS)
    seconds = xp.clip(clock - days * DAY_SECONDS, 0, DAY_SECONDS)
    cells = xp.searchsorted(edges[1:-1], seconds, side="right")
    weeks = xp.floor(days / WEEKDAYS)
    return weeks, (days - WEEKDAYS * weeks).astype(int) % WEEKDAYS, cells, seconds - edges[cells]


@dataclasses.dataclass(frozen=True, eq=False)
class Profiles:
    """The factors of all marks, on the host.

    Attributes:
      rows: `[marks]`, each mark's row of the factors. Rare marks share row 0.
      calendar: the periodic factors. They are 1 in an undated log.
      drift_edges: `[cells - 1]`, the `clock` values between the cells of `drift`.
      drift: `[rows, cells]`. The first and last cells extend without limit.
    """

    rows: np.ndarray
    calendar: Calendar
    drift_edges: np.ndarray
    drift: np.ndarray

    def remove_drift(self) -> Self:
        return dataclasses.replace(
            self, drift_edges=np.zeros(0), drift=np.ones_like(self.drift[:, :1])
        )

    def get_drift(self, rows: np.ndarray, clock: np.ndarray) -> np.ndarray:
        return self.drift[rows, self.drift_edges.searchsorted(clock, "right")]

    def get_factors(self, marks: np.ndarray | int, clock: np.ndarray) -> np.ndarray:
        """Returns the product of the three factors for `marks` at `clock`."""
        rows = self.rows[marks]
        return self.get_drift(rows, clock) * get_calendar_factors(self.calendar, rows, clock)

    def build_grid(self, low: float, high: float, dated: bool) -> np.ndarray:
        """Returns the `clock` values from `low` to `high` between which factors are constant."""
        edges = [np.array([low, high]), self.drift_edges]
        if dated:
            days = np.arange(low // DAY_SECONDS, high // DAY_SECONDS + 1) * DAY_SECONDS
            edges.append((days[:, None] + self.calendar.edges[:-1] / 1000).ravel())
        return np.unique(np.concatenate(edges).clip(low, high))

    def integrate_factors(self, clock: np.ndarray, rows: slice = np.s_[:]) -> np.ndarray:
        """Returns `[rows, times]`: an antiderivative of `get_factors`, at `clock`."""
        cells = self.drift_edges.searchsorted(clock, "right")
        # The constants make the antiderivative continuous at the edges of the drift.
        drift = self.drift[rows].astype(float)
        jumps = -np.diff(drift) * integrate_calendar(self.calendar, rows, self.drift_edges)
        constants = np.pad(jumps.cumsum(axis=1), [(0, 0), (1, 0)])
        periodic = integrate_calendar(self.calendar, rows, clock)
        return drift[:, cells] * periodic + constants[:, cells]

    def integrate_intervals(self, log: ObservedLog) -> np.ndarray:
        """Returns float32 `[rows, intervals]`: the integral over each, in the model's unit."""
        bounds = np.stack(get_interval_bounds(log), axis=1)
        grid = self.build_grid(bounds.min(), bounds.max() + 1, log.dated)
        masses = np.empty((len(log), len(self.drift)), np.float32)
        size = _CHUNK_SIZE // len(self.drift)

        def integrate_chunk(start: int) -> None:
            """The antiderivative is linear between knots, so an interval reads four of those."""
            chunk = bounds[start : start + size]
            cells = grid[1:-1].searchsorted(chunk, "right")
            shares = (chunk - grid[cells]) / (grid[cells + 1] - grid[cells])
            knots, columns = np.unique(np.hstack([cells, cells + 1]), return_inverse=True)
            weights = np.hstack([1 - shares, shares]) * [-1, 1, -1, 1] / log.scale
            entries = weights.ravel(), columns.ravel(), np.arange(0, weights.size + 1, 4)
            integrals = scipy.sparse.csr_array(entries) @ self.integrate_factors(grid[knots]).T
            masses[start : start + size] = integrals * (chunk[:, 1:] > chunk[:, :1])

        map_on_host(integrate_chunk, range(0, len(log), size))
        return np.abs(masses, out=masses).T  # Rounding can leave a tiny mass below 0.


def init_profiles(mark_counts: np.ndarray) -> Profiles:
    """Returns flat profiles, with a row for each of the most frequent marks."""
    row_limit = np.clip(_MAX_TABLE_SIZE // max(mark_counts.sum(), 1), _MIN_ROWS, _MAX_ROWS)
    frequent = np.argsort(-mark_counts, kind="stable")[: row_limit - 1]
    frequent = frequent[mark_counts[frequent] >= _MIN_EVENTS_FOR_OWN_ROW]
    rows, row_count = np.zeros(len(mark_counts), np.int32), len(frequent) + 1
    rows[frequent] = np.arange(1, row_count)
    return Profiles(rows, init_calendar(row_count), np.zeros(0), np.ones((row_count, 1)))


def get_interval_bounds(log: ObservedLog) -> tuple[np.ndarray, np.ndarray]:
    """Returns the `clock` at the beginning and at the end of each interval."""
    return log.clock, log.clock + log.durations * log.scale

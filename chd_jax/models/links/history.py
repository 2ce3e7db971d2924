"""The exact sum over one kind's earlier events at any point of a log, by binary search.

With a topology there are twice as many kinds: kind K + k stands for the events of kind k in the
neighbours of a point's sequence.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from chd_jax.data.indexing import expand_ranges
from chd_jax.data.observed_log import ObservedLog, Points
from chd_jax.models.links.basis import ORDERS, accumulate_traces, decay_traces

_ROUNDING = 1e-4  # A difference of traces below this share of them is float32's error.
_CHUNK_SIZE = 2**14  # Points at once. With fewer, threads mostly wait for the interpreter.
_MAX_EXCLUDED_RUN = 16  # Excluded events that the search for the latest one goes past.


class Ranges(NamedTuple):
    """Slices `first:stop` of a list of events in time order, each in the history of some point."""

    events: np.ndarray  # [entries], indices into the log.
    times: np.ndarray  # [entries]
    indices: np.ndarray  # [slices], the point of each. A point can have several, or none.
    first: np.ndarray
    stop: np.ndarray
    now: np.ndarray  # [slices], the point's time on the axis of `times`.
    # [slices], a sequence whose events are in the slice but not in the history, or None.
    excluded: np.ndarray | None = None

    def restrict_ages(self, min_age: float, max_age: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns the part of each slice with an age in that range."""
        bounds = (self.times.searchsorted(self.now - x, "right") for x in (max_age, min_age))
        begin, end = (x.clip(self.first, self.stop) for x in bounds)
        return begin, end


class HistoryIndex:
    """The events of a log by kind, with the traces just after each. Those are built on demand.

    Attributes:
      own_kind_count: K, the kinds of a sequence's own events.
      kind_counts: `[kinds]`, the log's events of each kind.
    """

    def __init__(self, log: ObservedLog, scales: np.ndarray, kind_count: int) -> None:
        self.log, self.scales = log, scales
        self.own_kind_count = kind_count if log.neighbours is None else kind_count // 2
        self._order = np.argsort(log.kinds, kind="stable")
        self._offsets = log.kinds[self._order].searchsorted(np.arange(self.own_kind_count + 1))
        self.kind_counts = np.resize(np.diff(self._offsets), kind_count)
        self._times = log.times[self._order]
        self._traces: dict[int, np.ndarray] = {}
        self._entries: dict[int, tuple[np.ndarray, ...]] = {}

    def is_neighbour_kind(self, kind: int) -> bool:
        return bool(kind >= self.own_kind_count)

    def get_events(self, kind: int) -> np.ndarray:
        """Returns the ascending indices of the events of `kind`, in any sequence."""
        kind %= self.own_kind_count
        return self._order[self._offsets[kind] : self._offsets[kind + 1]]

    def count_readers(self, kind: int) -> np.ndarray:
        """Returns, for each of `get_events`, the number of sequences in whose history it is."""
        events, neighbours = self.get_events(kind), self.log.neighbours
        if neighbours is None or not self.is_neighbour_kind(kind):
            return np.ones(len(events), int)
        return neighbours.count_neighbours(self.log.sequences[events])

    def find_ranges(self, kind: int, points: Points) -> Ranges:
        """Returns the events of `kind` in the history of each point."""
        events = self.get_events(kind)
        if not self.is_neighbour_kind(kind):
            times = self._times[self._offsets[kind] : self._offsets[kind + 1]]
            bounds = events.searchsorted(points.first), events.searchsorted(points.stop)
            return Ranges(events, times, np.arange(len(points.stop)), *bounds, points.times)
        if kind not in self._entries:
            self._entries[kind] = self.list_neighbour_entries(events)
        return self.find_neighbour_ranges(self._entries[kind], points)

    def list_neighbour_entries(self, events: np.ndarray) -> tuple[np.ndarray, ...]:
        assert self.log.neighbours
        return self.log.neighbours.list_entries(events, self.log.sequences[events])

    def find_neighbour_ranges(self, entries: tuple[np.ndarray, ...], points: Points) -> Ranges:
        """Returns the slices of `list_neighbour_entries` that each point reads."""
        log, neighbours, (events, channels, times) = self.log, self.log.neighbours, entries
        assert neighbours
        sequences, (now, limits) = log.sequences[points.first], log.get_shared_times(points)
        offsets = neighbours.reads.indptr
        indices, positions = expand_ranges(offsets[sequences], offsets[sequences + 1])
        read = neighbours.reads.indices[positions]
        first, origins = channels.searchsorted(read), read * neighbours.stride
        stop = times.searchsorted(origins + limits[indices].clip(0, neighbours.stride * 0.75))
        excluded = sequences if neighbours.adjacency is None else None
        return Ranges(events, times, indices, first, stop, origins + now[indices], excluded)

    def get_ages(self, ranges: Ranges, slices: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Returns the age of one entry of each of `slices`, or infinity if that is excluded."""
        ages = np.maximum(ranges.now[slices] - ranges.times[positions], 0)
        if ranges.excluded is not None:
            ages[self.log.sequences[ranges.events[positions]] == ranges.excluded[slices]] = np.inf
        return ages

    def compute_traces(self, kinds: Sequence[int] | np.ndarray, points: Points) -> np.ndarray:
        """Returns `[points, kinds, orders, scales]`: the traces of the history of each point."""
        traces = np.zeros((len(points.stop), len(kinds), ORDERS, len(self.scales)), np.float32)
        for start in range(0, len(traces), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            for column, kind in enumerate(kinds):
                if self.kind_counts[kind]:
                    rows, values = self._read_traces(kind, points.take(chunk))
                    traces[chunk, column][rows] = values
        return traces

    def filter_traces(self, kinds: Collection[int]) -> None:
        """Frees the stored traces of all other kinds, which take up to 156 bytes for each event."""
        self._traces = {kind: x for kind, x in [*self._traces.items()] if kind in kinds}

    def _read_traces(self, kind: int, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Returns the points that have `kind` in their history, and `[those, orders, scales]`."""
        ranges, is_neighbour = self.find_ranges(kind, points), self.is_neighbour_kind(kind)
        if (table := self._traces.get(kind)) is None:
            groups = self._entries[kind][1] if is_neighbour else self.log.sequences[ranges.events]
            table = self._traces[kind] = accumulate_traces(ranges.times, groups, self.scales)
        slices = np.flatnonzero(ranges.stop > ranges.first)
        latest, rows = ranges.stop[slices] - 1, ranges.indices[slices]
        ages = np.maximum(ranges.now[slices] - ranges.times[latest], 0).astype(np.float32)
        stored = table.take(latest, axis=1)
        decayed = np.ascontiguousarray(decay_traces(stored, ages, self.scales).swapaxes(0, 1))
        if is_neighbour and (np.diff(rows) == 0).any():
            starts = np.flatnonzero(np.diff(rows, prepend=-1))
            rows, decayed = rows[starts], np.add.reduceat(decayed, starts)
        if ranges.excluded is not None:
            own = self.compute_traces([kind - self.own_kind_count], points.take(rows))[:, 0]
            differences = decayed - own
            decayed = differences * (differences > _ROUNDING * decayed)
        return rows, decayed

    def integrate_kernels(self, kind: int, points: Points) -> np.ndarray:
        """Returns `[points, orders, scales]`: the mass so far of each density over the history."""
        traces = self.compute_traces([kind], points)[:, 0].astype(float)
        return np.maximum(traces[:, :1, -1:] - traces.cumsum(axis=1), 0)

    def compute_latest_ages(self, kind: int, points: Points) -> np.ndarray:
        """Returns the age of the latest event of `kind` in each history, or infinity."""
        ranges, ages = self.find_ranges(kind, points), np.full(len(points.stop), np.inf)
        for offset in range(1, 2 if ranges.excluded is None else _MAX_EXCLUDED_RUN):
            slices = np.flatnonzero(ranges.stop - ranges.first >= offset)
            found = self.get_ages(ranges, slices, ranges.stop[slices] - offset)
            np.minimum.at(ages, ranges.indices[slices], found)
            if np.isfinite(found).all():
                break
        return ages

    def count_events(
        self, kind: int, points: Points, min_age: float = 0.0, max_age: float = np.inf
    ) -> np.ndarray:
        """Returns the events of `kind` in each history with an age in that range."""
        ranges = self.find_ranges(kind, points)
        begin, end = ranges.restrict_ages(min_age, max_age)
        if not self.is_neighbour_kind(kind):
            return end - begin
        counts = np.bincount(ranges.indices, end - begin, len(points.stop)).astype(int)
        if ranges.excluded is not None:
            counts -= self.count_events(kind - self.own_kind_count, points, min_age, max_age)
        return counts.clip(0)

    def compute_echo_densities(
        self, kinds: np.ndarray, ranges: np.ndarray, points: Points
    ) -> np.ndarray:
        """Returns `[points, echoes]`: events per unit time in each range of ages `[echoes, 2]`."""
        densities = np.zeros((len(points.stop), len(kinds)), np.float32)
        for kind in np.unique(kinds).tolist():
            history, columns = self.find_ranges(kind, points), np.flatnonzero(kinds == kind)
            # Few points have any event in the ranges, and adjacent ranges share a bound.
            own_ranges = ranges.take(columns, axis=0)
            edges = np.unique(own_ranges)
            begins, ends = history.restrict_ages(edges.item(0), edges.item(-1))
            rows = np.flatnonzero(begins < ends)
            limits: np.ndarray = history.now.take(rows) - edges[:, None]
            bounds = history.times.searchsorted(limits, "right")
            bounds = bounds.clip(history.first.take(rows), history.stop.take(rows))
            ends, begins = bounds.take(edges.searchsorted(own_ranges.T), axis=0)
            values: np.ndarray = (ends - begins) / np.diff(own_ranges)
            densities[rows, columns[:, None]] = values
        return densities

"""Windows: a history and the targets that follow it, as indices into the flat store."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from chd_jax.config import WindowSettings
from chd_jax.data.encoding import Encoding
from chd_jax.data.events import Events
from chd_jax.data.observation import with_observation_ends
from chd_jax.data.observed_log import ObservedLog
from chd_jax.data.stream import Array, EventFeatures, Stream, map_arrays


class Window(NamedTuple):
    """One window, or a batch along a leading axis. `history` and `targets` give its events.

    The history is padded on the left and the targets on the right, so the cut is always at the
    last history slot. Each gap is the time since the event before: 0 for the first history event,
    and since the cut for the first target.
    """

    history_marks: Array  # int32[H]
    history_gaps: Array  # float32[H]
    history_valid: Array  # bool[H]
    target_marks: Array  # int32[n]
    target_gaps: Array  # float32[n]
    target_valid: Array  # bool[n]: the targets that the model reads.
    target_scored: Array | None = None  # bool[n]: those of them that count in L. By default, all.
    history_details: EventFeatures = EventFeatures()
    target_details: EventFeatures = EventFeatures()
    background: Any = None  # The events before the window, for a model that keeps them.

    @classmethod
    def from_streams(
        cls, history: Stream, history_valid: Array, targets: Stream, target_valid: Array
    ) -> Self:
        """The window of these padded events."""
        return cls(
            *(history.marks, history.gaps, history_valid),
            *(targets.marks, targets.gaps, target_valid),
            history_details=history.details,
            target_details=targets.details,
        )

    @property
    def history(self) -> Stream:
        return Stream(self.history_marks, self.history_gaps, self.history_details)

    @property
    def targets(self) -> Stream:
        return Stream(self.target_marks, self.target_gaps, self.target_details)

    @property
    def scored(self) -> Array:
        """bool[n]: the targets that count in L."""
        return self.target_valid & (True if self.target_scored is None else self.target_scored)

    def with_targets(self, targets: Stream) -> Self:
        """The same history, before other targets, all of which are real."""
        return self._replace(
            target_marks=targets.marks,
            target_gaps=targets.gaps,
            target_valid=targets.marks >= 0,
            target_scored=None,
            target_details=targets.details,
        )

    def drop_ticks(self) -> Self:
        """Without the ticks, for targets that are asked about at exact times."""
        before, after = (
            x._replace(ticks=None) for x in (self.history_details, self.target_details)
        )
        return self._replace(history_details=before, target_details=after)

    def take_first_target(self) -> Self:
        """One window, without its later targets."""
        return self.with_targets(self.targets.take(slice(1)))

    def take(self, index: Any) -> Self:
        """Indexes a batch of windows."""
        return map_arrays(lambda x: x[index], self)


class Spans(NamedTuple):
    """Where windows lie: events `begin:split` are the history, and `split:end` the targets."""

    begin: np.ndarray
    split: np.ndarray
    end: np.ndarray

    def take(self, index: Any) -> Self:
        """Indexes the windows."""
        return type(self)(*(field[index] for field in self))

    @property
    def cuts(self) -> np.ndarray:
        """The last event of each history or, if it is empty, the first target."""
        return np.maximum(self.split - 1, self.begin)

    def get_slots(self, history: int, targets: int) -> tuple[np.ndarray, np.ndarray]:
        """The event in each of the `history + targets` padded slots, and whether it is real."""
        indices = self.split[:, None] + np.arange(-history, targets)
        valid = (indices >= self.begin[:, None]) & (indices < self.end[:, None])
        return np.where(valid, indices, self.begin[:, None]), valid


class WindowIndex:
    """Numbers the windows of a log.

    A sequence of at least `history + targets` events gives its full windows, at stride 1. A shorter
    one of m ≥ 2 events gives one, with min(targets, m // 2) targets, unless `full_only` is set.

    No cut falls between events that are `tied`. Where that leaves a sequence without a window, the
    cut of its last one moves to the start of its tick or, in the first tick, to the end.
    """

    def __init__(
        self,
        events: Events,
        history: int,
        targets: int,
        full_only: bool = False,
        tied: np.ndarray | None = None,
    ):
        self._offsets, self.history, self.targets = events.offsets, history, targets
        first, stop = events.offsets[:-1], events.offsets[1:]
        opens = np.ones(len(events), bool) if tied is None else ~tied
        positions = np.arange(len(events)) - np.repeat(first, events.lengths)
        cuts = (
            opens
            & (positions >= history)
            & (positions <= np.repeat(events.lengths - targets, events.lengths))
        )
        if not full_only:
            counts = np.diff(np.searchsorted(np.flatnonzero(cuts), events.offsets))
            lacking = (counts == 0) & (events.lengths >= 2)
            first, stop, ticks = (
                first[lacking],
                stop[lacking],
                np.append(np.flatnonzero(opens), len(events)),
            )
            tick = (
                np.searchsorted(ticks, stop - np.minimum(targets, (stop - first) // 2), "right") - 1
            )
            moved = ticks[tick + (ticks[tick] == first)]
            cuts[moved[moved < stop]] = True
        self._splits = np.flatnonzero(cuts)
        self.counts = np.diff(np.searchsorted(self._splits, events.offsets))

    def __len__(self) -> int:
        return len(self._splits)

    def find_last_windows(self) -> np.ndarray:
        """The number of the last window of each sequence that has one."""
        return np.cumsum(self.counts)[self.counts > 0] - 1

    def sample(self, count: int, seed: int) -> np.ndarray:
        """The numbers of up to `count` distinct windows, in random order."""
        return np.random.default_rng(seed).choice(len(self), min(count, len(self)), replace=False)

    def get_spans(self, numbers: np.ndarray) -> Spans:
        """Where the windows with these numbers lie."""
        split = self._splits[numbers]
        following = np.searchsorted(self._offsets, split, side="right")
        first, stop = self._offsets[following - 1], self._offsets[following]
        return Spans(
            np.maximum(first, split - self.history), split, np.minimum(stop, split + self.targets)
        )


@dataclasses.dataclass(frozen=True)
class WindowSource:
    """A log's windows, gathered on demand.

    Attributes:
      events: those of the log that the model reads, in its order. Spans count these.
      origins: where each of them stands in the log.
      backgrounds: gives what the model keeps of the events before windows, from their `begin` and
        `split`.
    """

    events: Events
    origins: np.ndarray
    stream: Stream
    index: WindowIndex
    backgrounds: Callable[[np.ndarray, np.ndarray], Any] | None = None

    @classmethod
    def from_events(cls, log: Events, encoding: Encoding, sizes: WindowSettings) -> Self:
        origins = encoding.sort_events(log)
        is_arranged = np.array_equal(origins, np.arange(len(log)))
        events = log if is_arranged else with_observation_ends(log).take(origins)
        stream = encoding.encode_events(events)
        index = WindowIndex(events, sizes.history, sizes.targets, sizes.full_only, stream.tied)
        return cls(events, origins, stream, index)

    @functools.cached_property
    def openers(self) -> np.ndarray:
        """The events that are not simultaneous with the one before."""
        return np.flatnonzero(~self.stream.tied)

    def to_observed_log(self, encoding: Encoding) -> ObservedLog:
        """Returns the events with their observation periods and their local clock."""
        return ObservedLog.from_events(self.events, self.stream, encoding)

    def windows(self, numbers: np.ndarray) -> Window:
        """The padded batch of the windows with these numbers."""
        return self.gather_windows(self.index.get_spans(numbers))

    def gather_windows(self, spans: Spans, history: int = 0, targets: int = 0) -> Window:
        """The padded batch of the windows at `spans`, with the index's sizes or these."""
        history = history or self.index.history
        indices, valid = spans.get_slots(history, targets or self.index.targets)
        events = self.stream.take(indices)
        has_gap = valid & (indices > spans.begin[:, None])
        marks, gaps = np.where(valid, events.marks, 0), np.where(has_gap, events.gaps, 0)
        events = events._replace(marks=marks, gaps=gaps)
        before, after = np.s_[:, :history], np.s_[:, history:]
        window = Window.from_streams(
            events.take(before), valid[before], events.take(after), valid[after]
        )
        return window._replace(
            background=self.backgrounds and self.backgrounds(spans.begin, spans.split)
        )

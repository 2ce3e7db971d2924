"""A log with its observation periods and its local clock, as the `links` model reads it."""

import dataclasses
import functools
from typing import NamedTuple, Self

import numpy as np

from chd_jax.data.encoding import Encoding
from chd_jax.data.events import Events
from chd_jax.data.neighbours import Neighbours
from chd_jax.data.observation import compute_observation_ends, has_shared_clock
from chd_jax.data.stream import Stream
from chd_jax.data.timeline import Timeline

DAY_SECONDS = 86_400.0
_FIRST_MONDAY_SECONDS = 4 * DAY_SECONDS  # After 1970 began.
_RESOLUTIONS = (60.0, 1.0, 0.001)  # In seconds.
_MIN_AGE = 1e-6  # In mean gaps, above the rounding error of a float32 gap.


class Points(NamedTuple):
    """Times within sequences. The history of each is the log's events `first:stop`."""

    first: np.ndarray
    stop: np.ndarray
    times: np.ndarray  # On the axis of `ObservedLog.times`.

    def take(self, index: np.ndarray | slice) -> Self:
        return type(self)(*(field[index] for field in self))


@dataclasses.dataclass(frozen=True, eq=False)
class ObservedLog:
    """Non-empty sequences, end to end. Events at equal times are simultaneous.

    Each event opens an *interval*, which lasts until the next event of its sequence or the end of
    observation. Arrays over intervals are therefore indexed like events.

    Attributes:
      marks: `[events]` int32.
      kinds: `[events]`, the marks as divided by attributes.
      times: `[events]` float64 in the model's unit, ascending over the whole log.
      stops: `[events]`, the first event of each event's tick, where its history stops.
      offsets: sequence `s` is events `offsets[s]:offsets[s + 1]`.
      ends: `[sequences]`, the end of observation on the axis of `times`.
      clock: `[events]` in the data's unit. For dates, local seconds since a Monday at 0:00.
      scale: the model's unit of time, in the data's.
      tick: the width of the period in which an event happened, in the model's unit, or 0.
      resolution: the smallest step of `clock`, or 0.
      dated: whether `clock` is a calendar.
      has_shared_clock: whether equal `clock` values of two sequences are the same moment.
      neighbours: the events that each sequence reads from others, if there is a topology.
    """

    marks: np.ndarray
    kinds: np.ndarray
    times: np.ndarray
    stops: np.ndarray
    offsets: np.ndarray
    ends: np.ndarray
    clock: np.ndarray
    scale: float
    tick: float
    resolution: float
    dated: bool
    has_shared_clock: bool
    neighbours: Neighbours | None = None

    @classmethod
    def from_events(cls, events: Events, stream: Stream, encoding: Encoding) -> Self:
        """Builds the log from arranged `events` and their encoded `stream`."""
        timeline = Timeline.from_stream(stream)
        last = timeline.offsets[1:] - 1
        tails = compute_observation_ends(events)[events.lengths > 0] - events.times[last]
        durations = timeline.times[last] + tails / encoding.scale
        strides = durations + 1 + 2 * timeline.tick
        starts = np.cumsum(strides) - strides
        clock, resolution = events.times, encoding.tick
        if encoding.dated:
            steps = (x for x in _RESOLUTIONS if not np.any(np.abs(clock - x * (clock / x).round())))
            resolution = max(resolution, next(steps, _RESOLUTIONS[-1]))
            utc_offsets = 0 if events.utc_offsets is None else events.utc_offsets
            clock = clock + utc_offsets - _FIRST_MONDAY_SECONDS
        neighbours = None
        if encoding.reads_neighbours and events.topology:
            adjacency = events.topology.build_adjacency(
                events.sequence_ids.filter(events.lengths > 0)
            )
            times = (events.times - events.times.min()) / encoding.scale
            end = (times[last] + tails / encoding.scale).max()
            neighbours = Neighbours.from_adjacency(adjacency, np.diff(timeline.offsets), times, end)
        return cls(
            neighbours=neighbours,
            marks=timeline.marks,
            kinds=timeline.kinds,
            times=timeline.times + np.repeat(starts, np.diff(timeline.offsets)),
            stops=np.maximum.accumulate(np.arange(len(events)) * ~stream.tied),
            offsets=timeline.offsets,
            ends=starts + durations,
            clock=clock,
            scale=encoding.scale,
            tick=timeline.tick,
            resolution=resolution,
            dated=encoding.dated,
            has_shared_clock=has_shared_clock(events),
        )

    def __len__(self) -> int:
        return len(self.times)

    @functools.cached_property
    def sequences(self) -> np.ndarray:
        """`[events]`: the index of each event's sequence."""
        return np.repeat(np.arange(len(self.ends)), np.diff(self.offsets))

    @functools.cached_property
    def durations(self) -> np.ndarray:
        """`[events]`: the length of each interval, in the model's unit."""
        following = np.append(self.times[1:], 0)
        following[self.offsets[1:] - 1] = self.ends
        return np.maximum(following - self.times, 0)

    @functools.cached_property
    def scored(self) -> np.ndarray:
        """The indices of the events that have a history, so that a model can predict them."""
        return np.flatnonzero(self.stops > self.offsets[self.sequences])

    def get_points(self, events: np.ndarray, fractions: np.ndarray | float = 0.5) -> Points:
        """Returns the points that lie these `fractions` of a tick before scored `events`."""
        stop, times = self.stops[events], self.times[events]
        leads = fractions * np.minimum(self.tick, times - self.times[stop - 1])
        return Points(self.offsets[self.sequences[events]], stop, times - leads)

    def find_points(self, times: np.ndarray) -> Points:
        """Returns the points at `times`, each of which lies after its sequence's first event."""
        stop = np.maximum(self.times.searchsorted(times), 1)
        return Points(self.offsets[self.sequences[stop - 1]], stop, times)

    def get_clock(self, points: Points) -> np.ndarray:
        """Returns the `clock` at `points`.

        A calendar attributes the step of `resolution` that ends at a recorded time to that time.
        """
        # The nearer event gives the offset from UTC, which can change within an interval.
        nearest = self._find_nearest_events(points)
        clock = self.clock[nearest] + (points.times - self.times[nearest]) * self.scale
        # A scored event of a log with ticks is already placed within its step.
        return clock - self.resolution / 2 * ((points.stop == points.first) | (self.tick == 0))

    def convert_times(self, times: np.ndarray, event_times: np.ndarray) -> np.ndarray:
        """Returns `times` in the data's unit, in which the log's events are at `event_times`."""
        latest = self.times.searchsorted(times, "right") - 1
        return event_times[latest] + (times - self.times[latest]) * self.scale

    def get_shared_times(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Returns each point on the axis of `neighbours.times`, and where its history stops.

        A neighbour's event with the same recorded time is simultaneous, so it is left out.
        """
        assert self.neighbours
        nearest = self._find_nearest_events(points)
        times = self.neighbours.times[nearest] + (points.times - self.times[nearest])
        is_recorded = (points.stop == points.first) | (self.tick == 0)
        return times, times - is_recorded * max(self.resolution / self.scale / 2, _MIN_AGE)

    def convert_shared_times(self, sequences: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Returns `times` of the neighbours' axis on that of `times`, or NaN where unobserved."""
        assert self.neighbours
        first = self.offsets[sequences]
        own = self.times[first] + (times - self.neighbours.times[first])
        return np.where((own > self.times[first]) & (own < self.ends[sequences]), own, np.nan)

    def _find_nearest_events(self, points: Points) -> np.ndarray:
        before = np.maximum(points.stop - 1, points.first)
        after = np.minimum(points.stop, self.offsets[self.sequences[points.first] + 1] - 1)
        is_later = self.times[after] - points.times < points.times - self.times[before]
        return np.where(is_later, after, before)

"""A stream with times in place of gaps, so that the age of any earlier event is one subtraction."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

from chd_jax.data.stream import Stream


class Timeline(NamedTuple):
    """Sequences end to end, in the model's unit of time. Events at equal times are simultaneous.

    Attributes:
      marks: `[events]` int32.
      kinds: likewise. They are the marks, unless attributes divide those.
      times: `[events]` float64, ascending within a sequence, from any origin.
      offsets: sequence `s` is events `offsets[s]:offsets[s + 1]`.
      clock: `[events]`, the fraction of the week that has passed. Zeros without a calendar.
      week: the length of a week; 0 without a calendar.
      tick: the resolution of the times, or 0.
    """

    marks: np.ndarray
    kinds: np.ndarray
    times: np.ndarray
    offsets: np.ndarray
    clock: np.ndarray
    week: float
    tick: float

    @classmethod
    def from_stream(cls, stream: Stream) -> Self:
        ticks, calendar, first = stream.details.ticks, stream.details.calendar, stream.gaps == 0
        gaps = pl.DataFrame({"gap": np.where(stream.tied, 0, stream.gaps.astype(float))})
        # Summed by sequence, so that not even rounding depends on the sequences' order.
        times = gaps.select(pl.col("gap").cum_sum().over(pl.Series(np.cumsum(first))))
        return cls(
            stream.marks,
            stream.kinds,
            times.to_series().to_numpy(),
            np.append(np.flatnonzero(first), len(first)),
            np.zeros(len(first), np.float32) if calendar is None else calendar.clock,
            0.0 if calendar is None else float(calendar.week.max(initial=0)),
            0.0 if ticks is None else 2 * float(ticks.leads.max(initial=0)),
        )

    def get_sequence_bounds(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the sequence of each of `events` begins and ends."""
        following = np.searchsorted(self.offsets, events, side="right")
        return self.offsets[following - 1], self.offsets[following]

    def compute_gaps(self) -> np.ndarray:
        """The time since the previous event, which is 0 for a sequence's first."""
        gaps = np.diff(self.times, prepend=self.times[:1])
        gaps[self.offsets[self.offsets < len(gaps)]] = 0
        return gaps

    def sample(self, kind: int, most: int) -> np.ndarray:
        """The events of one kind or, if there are over `most`, that many evenly spaced ones."""
        return subsample_evenly(np.flatnonzero(self.kinds == kind), most)


def subsample_evenly(values: np.ndarray, most: int) -> np.ndarray:
    """All of `values` or, if there are over `most`, that many evenly spaced ones."""
    count = min(len(values), most)
    return values[np.arange(count) * len(values) // max(count, 1)]


def compute_max_min_cap(counts: np.ndarray, total: int) -> int:
    """The largest cap on the counts under which they sum to `total` at most."""
    counts = np.sort(counts)
    caps = (total - np.cumsum(counts) + counts) // np.arange(len(counts), 0, -1)
    return int(caps.max())

"""The flat event store."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from chd_jax.data.indexing import expand_ranges
from chd_jax.data.topology import Topology
from chd_jax.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Events:
    """Sequences of marked events, end to end in flat arrays.

    Attributes:
      times: float64, ascending within each sequence. Dates are seconds since 1970, UTC.
      marks: int32 indices into `mark_names`.
      offsets: sequence `s` is events `offsets[s]:offsets[s + 1]`, which may be none.
      sequence_ids: the text that names each sequence.
      mark_names: the text that names each mark.
      rows: each event's position in the input, from 0.
      given: the input's own `time` and `mark` of each event, where they differ from the above.
      splits: each sequence's index into `SPLITS`, if the data set brings its own.
      parents: the index of the event that caused each event, or -1. Only simulators know it.
      dated: whether the times were dates.
      simulated: whether a simulator made the events.
      options: the arguments of `read_events` that were given, as JSON values.
      columns: the input's column for each of `sequence`, `time` and `mark`, or "" for none.
        Simulators leave it empty.
      sources: the resolved path of each file that was read.
      attributes: the columns for a model to read, in event order. Each is Float64 or String,
        with null where a value is missing.
      kept: the columns that are only carried into the output, in event order and as given.
      hidden: the attributes that the output leaves out, unless they are also kept.
      unused: the names of the input's other columns.
      ends: the time until which each sequence was observed, if the input or the caller gave it.
      utc_offsets: int32 seconds from UTC to each event's local time. None means 0 for all.
      timezone: the IANA name of the zone that `utc_offsets` follow, or "" if it is unknown.
      epoch_unit: if the dates were read from epoch numbers, how many make a second; else 0.
      topology: which sequences are neighbours, if that was given.
    """

    times: np.ndarray
    marks: np.ndarray
    offsets: np.ndarray
    sequence_ids: pl.Series
    mark_names: tuple[str, ...]
    rows: np.ndarray
    given: Mapping[str, pl.Series] = dataclasses.field(default_factory=dict)
    splits: np.ndarray | None = None
    parents: np.ndarray | None = None
    dated: bool = False
    simulated: bool = False
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)
    sources: tuple[Path, ...] = ()
    attributes: Mapping[str, pl.Series] = dataclasses.field(default_factory=dict)
    kept: Mapping[str, pl.Series] = dataclasses.field(default_factory=dict)
    unused: tuple[str, ...] = ()
    ends: np.ndarray | None = None
    utc_offsets: np.ndarray | None = None
    timezone: str = ""
    epoch_unit: int = 0
    hidden: tuple[str, ...] = ()
    topology: Topology | None = None

    def __len__(self) -> int:
        return len(self.times)

    def __repr__(self) -> str:
        counts = {"sequence": len(self.lengths), "event": len(self), "mark": len(self.mark_names)}
        parts = [f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items()]
        return f"Events({', '.join(parts + ['simulated'] * self.simulated)})"

    @property
    def lengths(self) -> np.ndarray:
        """The number of events in each sequence."""
        return np.diff(self.offsets)

    def get_output_columns(self) -> dict[str, pl.Series]:
        """The input's own columns that results carry: the attributes and the kept ones."""
        shown = {name: x for name, x in self.attributes.items() if name not in self.hidden}
        return shown | dict(self.kept)

    def is_first(self) -> np.ndarray:
        """Whether each event opens its sequence."""
        first = np.zeros(len(self), bool)
        first[self.offsets[:-1][self.lengths > 0]] = True
        return first

    def compute_gaps(self) -> np.ndarray:
        """The time from each event to the next in its sequence."""
        return np.diff(self.times)[~self.is_first()[1:]]

    def find_sequences(self, indices: np.ndarray) -> np.ndarray:
        """The sequence that holds each of the events at `indices`."""
        return np.searchsorted(self.offsets, indices, side="right") - 1

    def select(
        self, sequences: np.ndarray, begin: np.ndarray | None = None, end: np.ndarray | None = None
    ) -> Self:
        """The given sequences, in that order, each cut to its positions `begin:end`."""
        begin = np.zeros_like(sequences) if begin is None else begin
        end = self.lengths[sequences] if end is None else end
        offsets = np.concatenate([[0], np.cumsum(end - begin)])
        _, indices = expand_ranges(self.offsets[sequences] + begin, self.offsets[sequences] + end)
        ends = None
        if self.ends is not None:  # A sequence that is cut short is observed until its last event.
            last_times = self.times[np.maximum(self.offsets[sequences] + end - 1, 0)]
            ends = np.where(end < self.lengths[sequences], last_times, self.ends[sequences])
        return dataclasses.replace(
            self._take_events(indices),
            offsets=offsets,
            ends=ends,
            sequence_ids=self.sequence_ids.gather(sequences),
            splits=None if self.splits is None else self.splits[sequences],
        )

    def select_period(self, begin: float, end: float) -> Self:
        """The events after `begin` and up to `end`, in the sequences that have any."""
        period = self.take(np.flatnonzero((self.times > begin) & (self.times <= end)))
        ends = None if self.ends is None else self.ends.clip(max=end)
        return dataclasses.replace(period, ends=ends).select(np.flatnonzero(period.lengths))

    def take(self, indices: np.ndarray) -> Self:
        """The events at `indices`, which go through the sequences in order."""
        offsets = np.searchsorted(self.find_sequences(indices), np.arange(len(self.offsets)))
        return dataclasses.replace(self._take_events(indices), offsets=offsets)

    def _take_events(self, indices: np.ndarray) -> Self:
        parents = None
        if self.parents is not None:
            moved = np.full(len(self) + 1, -1)  # The extra last entry maps -1 to itself.
            moved[indices] = np.arange(len(indices))
            parents = moved[self.parents[indices]]
        return dataclasses.replace(
            self,
            times=self.times[indices],
            marks=self.marks[indices],
            rows=self.rows[indices],
            given=_gather_columns(self.given, indices),
            attributes=_gather_columns(self.attributes, indices),
            kept=_gather_columns(self.kept, indices),
            parents=parents,
            utc_offsets=None if self.utc_offsets is None else self.utc_offsets[indices],
        )

    def convert_to_times(self, values: np.ndarray) -> pl.Series:
        """`values` on the clock of `times`, as dates in UTC if the log has dates."""
        if not self.dated:
            return pl.Series(values, dtype=pl.Float64)
        return pl.Series(values * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us", "UTC"))

    def to_frame(self, indices: np.ndarray | None = None) -> pl.DataFrame:
        """The `sequence`, `row`, `time` and `mark`, as given, of the events at `indices` or all."""
        indices = np.arange(len(self)) if indices is None else indices
        columns = {
            "sequence": self.sequence_ids.gather(self.find_sequences(indices)),
            "row": self.rows[indices].astype(np.int64),
            "time": self.times[indices],
            "mark": pl.Series(self.mark_names, dtype=pl.String).gather(self.marks[indices]),
        }
        return pl.DataFrame(columns | _gather_columns(self.given, indices))


def check_is_events(log: object) -> None:
    if not isinstance(log, Events):
        raise InputError(f"A log is Events, not {type(log).__name__}. Use chd.read_events.")


def _gather_columns(columns: Mapping[str, pl.Series], indices: np.ndarray) -> dict[str, pl.Series]:
    return {name: values.gather(indices) for name, values in columns.items()}

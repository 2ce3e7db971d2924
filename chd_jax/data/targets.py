"""What `why` is asked about: events of a log, or marks at any moment."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from chd_jax.data.encoding import Encoding
from chd_jax.data.events import Events
from chd_jax.data.stream import MIN_GAP, map_arrays
from chd_jax.data.windows import WindowSource
from chd_jax.errors import InputError


class Targets(NamedTuple):
    """Marks at times. The history of each is a source's events `first:stop`."""

    first: np.ndarray
    stop: np.ndarray
    marks: np.ndarray  # The model's.
    waits: np.ndarray  # Since the `anchors`, in the model's unit.

    @property
    def anchors(self) -> np.ndarray:
        """The last event of each history or, if it is empty, its sequence's first."""
        return np.maximum(self.stop - 1, self.first)

    def take(self, index: Any) -> Self:
        return map_arrays(lambda x: x[index], self)


def create_event_targets(source: WindowSource, indices: np.ndarray) -> Targets:
    """These events of `source`. Events of the same tick are no part of their histories."""
    events, targets = source.events, source.stream.take(indices)
    waits, stop = targets.waits, indices
    if (ticks := targets.details.ticks) is not None:
        stop = source.openers[np.searchsorted(source.openers, indices, side="right") - 1]
        waits = waits - ticks.leads
    return Targets(events.offsets[events.find_sequences(indices)], stop, targets.marks, waits)


def create_moment_targets(
    source: WindowSource,
    encoding: Encoding,
    sequences: np.ndarray,
    times: np.ndarray,
    marks: np.ndarray,
) -> Targets:
    """The model's `marks` at `times`, given all that came before in their sequences."""
    events = source.events
    first, end = events.offsets[sequences], events.offsets[sequences + 1]
    if (empty := first == end).any():
        name = events.sequence_ids[int(sequences[empty.argmax()])]
        raise InputError(f"The sequence {name!r} has no event that the model reads. Name another.")
    moments = zip(first, end, times, strict=True)
    stop = first + np.array([events.times[a:b].searchsorted(time) for a, b, time in moments])
    waits = times - events.times[np.maximum(stop - 1, first)]
    if encoding.simultaneous:  # The middle of its tick, as for an event.
        waits = waits - np.clip(waits, 0, encoding.tick) / 2
    waits = np.where(
        stop > first, np.maximum(waits / encoding.scale, MIN_GAP), waits / encoding.scale
    )
    return Targets(first, stop, marks, waits.astype(np.float32))


def find_rows(events: Events, rows: int | Iterable[int]) -> np.ndarray:
    """The indices of the events at these rows of the input."""
    requested = np.array(list(rows) if isinstance(rows, Iterable) else [rows])
    if requested.dtype.kind not in "iu" or len(requested) == 0:
        raise InputError("Rows are one or more whole numbers, counted from 0.")
    matches = np.flatnonzero(
        events.rows == requested[0] if len(requested) == 1 else np.isin(events.rows, requested)
    )
    positions = dict(zip(events.rows[matches].tolist(), matches, strict=True))
    if missing := [row for row in requested.tolist() if row not in positions]:
        raise InputError(
            f"Row {missing[0]} holds no event. Rows run from 0 to {events.rows.max()}."
        )
    return np.array([positions[row] for row in requested.tolist()])


def find_names(kind: str, requested: Sequence[str], known: Sequence[str] | pl.Series) -> np.ndarray:
    """Where each of the `requested` marks or sequences stands among the `known`."""
    positions = {name: position for position, name in enumerate(known)}
    names = [unicodedata.normalize("NFC", str(name).strip()) for name in requested]
    for name in names:
        if name not in positions:
            close = difflib.get_close_matches(name, list(positions)[:10_000], n=3, cutoff=0)
            raise InputError(
                f"There is no {kind} {name!r}. The closest are {', '.join(map(repr, close))}."
            )
    return np.array([positions[name] for name in names], int)

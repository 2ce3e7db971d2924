"""The counts and gaps that show whether a log was read as meant."""

from typing import Any

import numpy as np
import polars as pl

from chd_jax.data.events import Events
from chd_jax.io.tables import BY_ROW, SPLITS


def describe(events: Events) -> dict[str, Any]:
    """A summary of `events`, as JSON values.

    Gaps are within sequences, in the data's own unit, which is seconds for dates. They are None
    where no sequence has two events. A tie is an event at the same time as the one before it.
    A duplicate repeats an earlier event's sequence, time, mark and attributes.
    """
    gaps, lengths = events.compute_gaps(), events.lengths
    counts = np.bincount(events.marks, minlength=len(events.mark_names))
    splits = None
    if events.splits is not None:
        splits = {name: int(np.sum(events.splits == i)) for i, name in enumerate(SPLITS)}
    return {
        "sequences": len(lengths),
        "events": len(events),
        "marks": len(events.mark_names),
        "ties": int(np.sum(gaps == 0)),
        "duplicates": _count_duplicates(events),
        "mean_gap": float(np.mean(gaps)) if len(gaps) else None,
        "median_gap": float(np.median(gaps)) if len(gaps) else None,
        "dated": events.dated,
        "first_time": _format_time(events, int(events.times.argmin())),
        "last_time": _format_time(events, int(events.times.argmax())),
        "simulated": events.simulated,
        "empty_sequences": int(np.sum(lengths == 0)),
        "single_event_sequences": int(np.sum(lengths == 1)),
        "min_length": int(lengths.min()),
        "median_length": float(np.median(lengths)),
        "max_length": int(lengths.max()),
        "splits": splits,
        "mark_counts": dict(zip(events.mark_names, counts.tolist(), strict=True)),
        "columns": dict(events.columns),
        "attributes": {
            name: "number" if values.dtype == pl.Float64 else "category"
            for name, values in events.attributes.items()
        },
        "topology": events.topology and events.topology.describe_edges(),
        "kept": list(events.kept),
        "unused_columns": list(events.unused),
    }


def _format_time(events: Events, index: int) -> str | float:
    """An event's time as a number, or as an ISO 8601 date in local time."""
    if not events.dated:
        return float(events.times[index])
    offset = 0 if events.utc_offsets is None else int(events.utc_offsets[index])
    local_time = np.datetime64(round(1e6 * (events.times[index] + offset)), "us")
    hours, minutes = divmod(abs(offset) // 60, 60)
    zone = f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}" if offset else ""
    return str(local_time).rstrip("0").removesuffix(".") + zone


def _count_duplicates(events: Events) -> int:
    """Only tied events can be duplicates, and they are usually few."""
    same = np.diff(events.times, prepend=np.nan, append=np.nan) == 0
    tied = np.flatnonzero(same[:-1] | same[1:])
    keys: list[Any] = [events.find_sequences(tied), events.times[tied], events.marks[tied]]
    keys += [values.gather(tied) for values in events.attributes.values()]
    return len(tied) - len(pl.DataFrame({str(i): key for i, key in enumerate(keys)}).unique())


def describe_columns(events: Events) -> str:
    """Which column took which role, in one line. It is empty for simulated events.

    >>> describe_columns(read_events({"Date": [1, 2], "user": ["a", "b"]}))
    "sequence from 'user', time from 'Date', no mark"
    """
    special = {"": "no {}", BY_ROW: "a {} a row"}
    roles = [
        special[name].format(role) if name in special else f"{role} from {name!r}"
        for role, name in events.columns.items()
    ]
    attributes = [f"attribute {name!r}" for name in events.attributes]
    return ", ".join([*roles, *attributes, *(f"kept {name!r}" for name in events.kept)])

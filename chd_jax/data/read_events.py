"""Reads event logs: tables, arrays and the field's formats."""

import contextlib
import dataclasses
import datetime
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from chd_jax.data.events import Events
from chd_jax.data.observation import LAST_EVENT, get_last_times, has_shared_clock
from chd_jax.data.topology import ALL, Topology
from chd_jax.errors import InputError
from chd_jax.io import cells
from chd_jax.io.arrays import is_array, is_pandas, read_arrays, read_pandas
from chd_jax.io.columns import ROLES, Columns
from chd_jax.io.extras import read_attributes, read_kept, read_names
from chd_jax.io.files import read_path
from chd_jax.io.labels import read_edges, read_marks, read_sequences
from chd_jax.io.order import compute_event_order, is_jumbled
from chd_jax.io.tables import END, SPLITS, Log, as_table, read_table
from chd_jax.io.templates import mine_templates
from chd_jax.io.text_logs import LINE
from chd_jax.io.times import NUMBER, read_plausible_times, read_times, to_float

_HINTS = ("sheet", "sequence_pattern", "time_format", "mark_bins")


def read_events(
    source: Any,
    *,
    sequence: str | None = None,
    time: str | None = None,
    mark: str | None = None,
    time_format: str | None = None,
    timezone: str | None = None,
    observed_until: Any = None,
    mark_bins: Iterable[float | str] | str | None = None,
    attributes: Iterable[str] | str | None = None,
    keep: Iterable[str] | str | None = None,
    outliers: str | None = None,
    sheet: str | None = None,
    sequence_pattern: str | None = None,
    topology: Any = None,
    like: Mapping[str, Any] | None = None,
) -> Events:
    """Reads an event log. Sequences and marks come out in the natural order of their names.

    >>> read_events({"user": ["a", "a", "b"], "time": [3, 1, 2], "mark": ["x", "y", "x"]})
    Events(2 sequences, 3 events, 2 marks)

    Args:
      source: a file or directory, a pandas or Polars frame, a mapping of column names to arrays,
        an array of times, or a list of such arrays with one for each sequence.
      sequence: the column of sequence ids, or "" for none. By default, one with a customary name.
      time: the column of times, likewise. "DAY+HOUR" joins two columns.
      mark: the column of marks, likewise, or "" for none. "A+B" joins several.
      time_format: the strptime format of dates, or "number". By default it is worked out.
      timezone: the IANA name of the zone whose local time the calendar follows. Dates without an
        offset are wall-clock times there. By default the calendar follows the dates' own offsets.
      observed_until: the time until which all sequences were observed, or "last_event" for each
        one's own last event. By default, the ends that the format stores or the log's last time.
      mark_bins: rising edges at which to bin a numeric mark.
      attributes: columns of numbers or categories, for a model to read.
      keep: columns that are only carried into the output. By default, a text log's `line`.
      outliers: "drop" or "keep", for rows with impossible dates. By default they are an error.
      sheet: the sheet of a workbook. By default, the only one that holds a log.
      sequence_pattern: a regular expression whose group finds the sequence id in a text log's line.
      topology: the sequences that are neighbours: a file or a table with the columns `source` and
        `target`, a list of such pairs, or "all".
      like: the `columns` and `options` of other events, as defaults. Their bins and attributes
        apply, and so do their templates. Their other options apply where they fit.

    Returns:
      The events, sorted by sequence and time.

    Raises:
      InputError: if the log cannot be read, or could be read in two ways.
    """
    like = like or {}
    names = {"sequence": sequence, "time": time, "mark": mark, "time_format": time_format}
    names |= {"timezone": timezone, "observed_until": observed_until}
    names |= {"outliers": outliers, "sheet": sheet, "sequence_pattern": sequence_pattern}
    options: dict[str, Any] = {key: str(name) for key, name in names.items() if name is not None}
    if mark_bins is not None:
        options["mark_bins"] = read_edges(mark_bins)
    lists = {"attributes": attributes, "keep": keep}
    options |= {key: read_names(listed) for key, listed in lists.items() if listed is not None}
    edges = options.get("mark_bins", () if mark == "" else like.get("mark_bins", ()))
    log = _read_source(source, columns := _build_column_spec(options, like))
    if log.events.is_empty():
        raise InputError("The data holds no events. It needs a header and a row for each event.")
    if sequence_pattern and LINE not in log.default_keep:
        raise InputError("--sequence_pattern is for text logs. Name a column with --sequence.")

    with _add_column_to_errors(log, "time"):
        zone = options.get("timezone", like.get("timezone", ""))
        outliers = options.get("outliers", like.get("outliers"))
        parsed, kept_rows = read_plausible_times(log, time_format, zone, outliers, like)
        if timezone and not parsed.dated:
            raise InputError("The times are not dates, so they have no timezone. Omit --timezone.")
    times, stored_ends = parsed.values, log.events.get_column(END, default=None)
    if kept_rows is not None:
        log = log._replace(events=log.events[kept_rows])
    if log.has_messages:
        templates, options["templates"] = mine_templates(
            log.events["mark"], like.get("templates", ())
        )
        log = log._replace(events=log.events.with_columns(templates))
    with _add_column_to_errors(log, "mark"):
        marks, mark_names, given_marks = read_marks(log, edges, columns)
    with _add_column_to_errors(log, "sequence"):
        sequences, ids = read_sequences(log)
    if log.sequences is not None and is_jumbled(sequences, times):
        doubt = "The lists of times are not in order. If they hold gaps, give their running sums."
        columns.report_doubt("time", log.columns["time"], doubt)
    described = read_attributes(log, _get_column_names("attributes", options, like))
    kept = read_kept(log, _get_column_names("keep", options, {"keep": log.default_keep, **like}))
    log = log._replace(events=pl.DataFrame())  # Its text can outweigh all the rest.

    rows = compute_event_order(sequences, times)
    offsets = np.concatenate([[0], np.cumsum(np.bincount(sequences, minlength=len(ids)))])
    splits = ids.str.extract("^([a-z]+)/").cast(pl.Enum(SPLITS), strict=False)
    events = Events(
        times=to_float(times[rows], offsets),
        marks=marks[rows],
        offsets=offsets,
        sequence_ids=ids,
        mark_names=tuple(mark_names),
        rows=rows if kept_rows is None else kept_rows[rows],
        given=_sort_columns({"time": parsed.given, "mark": given_marks}, rows),
        splits=splits.to_physical().cast(pl.Int32).to_numpy() if log.has_splits else None,
        dated=parsed.dated,
        options=options,
        columns=log.columns,
        sources=log.sources,
        attributes=_sort_columns(described, rows),
        kept=_sort_columns(kept, rows),
        unused=log.unused,
        utc_offsets=None if parsed.utc_offsets is None else parsed.utc_offsets[rows],
        timezone=parsed.timezone,
        epoch_unit=parsed.epoch_unit,
    )
    if topology is not None:
        events = _add_topology(events, topology)
    # A time describes one export, so only `last_event` carries over from `like`.
    if observed_until is None and like.get("observed_until") == LAST_EVENT:
        observed_until = LAST_EVENT
    return dataclasses.replace(events, ends=_read_ends(events, observed_until, stored_ends, like))


def read_moment(events: Events, time: Any, sequence: int, like: Mapping[str, Any]) -> float:
    """Reads one time, and returns it on the clock of `events.times`.

    Args:
      events: the log. A date without an offset is in its local time.
      time: a number, a date, or text that is spelled as the log's times are.
      sequence: the index of the sequence that `time` refers to.
      like: reading options, which apply where `events.options` lacks them.
    """
    text = time.isoformat() if isinstance(time, datetime.date) else str(time)
    time_format = {**like, **events.options}.get("time_format") if events.dated else NUMBER
    log = Log(pl.DataFrame({"time": [text]}), {})
    try:
        moment = read_times(log, None, events.timezone, {"time_format": time_format})
    except InputError:
        moment = None
    if moment is None or moment.dated != events.dated:
        expected = "a number, as the log's times are"
        expected = "a date such as 2024-03-14T09:30" if events.dated else expected
        raise InputError(f"Cannot read the time {text!r}. Give {expected}.")
    value, (first, stop) = moment.values[0], events.offsets[sequence : sequence + 2]
    if first == stop:
        return float(value)
    if events.utc_offsets is not None and moment.utc_offsets is None and not moment.epoch_unit:
        offsets = events.utc_offsets[first:stop]  # The nearest event gives the offset.
        return float(value - offsets[np.abs(events.times[first:stop] + offsets - value).argmin()])
    if events.dated or (given := events.given.get("time")) is None or not given.dtype.is_integer():
        return float(value)
    # Integers too large for floats count from the start of their sequence.
    return float(value - given[int(first)] + events.times[first])


def convert_epoch_to_numbers(events: Events) -> Events:
    """Returns `events` as `time_format="number"` reads them, if they were read as epoch dates."""
    if not events.epoch_unit:
        return events
    return dataclasses.replace(
        events,
        times=to_float(events.given["time"].to_numpy(), events.offsets),
        dated=False,
        ends=None if events.ends is None else events.ends * events.epoch_unit,
        utc_offsets=None,
        timezone="",
        epoch_unit=0,
    )


def _add_topology(events: Events, source: Any) -> Events:
    if len(events.lengths) < 2:
        raise InputError("--topology needs several sequences. Name their column with --sequence.")
    if not has_shared_clock(events):
        raise InputError("--topology needs one clock for all sequences, but each starts at time 0.")
    if isinstance(source, str) and source == ALL:
        return dataclasses.replace(events, topology=Topology(None))
    try:
        if isinstance(source, list | tuple):
            source = {
                name: [str(x[i]) for x in source] for i, name in enumerate(("source", "target"))
            }
        # The readers of logs take the two columns as they are, in any format and spelling.
        roles = {"sequence": "", "time": "source", "mark": "target"}
        table = _read_source(source, _build_column_spec(roles, {}))
    except (InputError, TypeError, IndexError) as error:
        cause = re.split(r"\. |: correct --", str(error))[0].removesuffix(".")
        raise InputError(
            f"Cannot read the topology: {cause}. "
            "Give a table with the columns source and target, or all."
        ) from error
    if table.events.is_empty():
        raise InputError("The topology has no edge. Add a row for each, or omit --topology.")
    topology = Topology.from_columns(
        table.events["time"], table.events["mark"], events.sequence_ids
    )
    return dataclasses.replace(events, topology=topology, sources=events.sources + table.sources)


def _read_ends(
    events: Events, observed_until: Any, stored_ends: pl.Series | None, like: Mapping[str, Any]
) -> np.ndarray | None:
    """Returns `Events.ends`. `stored_ends` has the end of each input row's sequence."""
    last_times = get_last_times(events)
    if observed_until is None:
        if stored_ends is None:
            return None
        row_ends = cells.as_text(stored_ends).cast(pl.Float64, strict=False).to_numpy()
        last_events = np.maximum(events.offsets[1:] - 1, 0)
        ends = row_ends.take(events.rows.take(last_events))
        return np.fmax(ends / (events.epoch_unit or 1), last_times)
    if str(observed_until) == LAST_EVENT:
        return last_times
    latest = int(events.times.argmax())
    end = read_moment(events, observed_until, int(events.find_sequences(np.array(latest))), like)
    if end < events.times[latest]:
        raise InputError(
            f"observed_until is {observed_until}, but row {events.rows[latest]} is later. "
            f"Give a time at or after the last event, or {LAST_EVENT}."
        )
    return np.full(len(last_times), end)


def _get_column_names(key: str, options: Mapping[str, Any], like: Mapping[str, Any]) -> list[str]:
    return options.get(key, read_names(like.get(key) or ()))


def _build_column_spec(options: Mapping[str, Any], like: Mapping[str, Any]) -> Columns:
    kept = dict.fromkeys(
        _get_column_names("keep", options, like), "keep" if "keep" in options else ""
    )
    hints = {key: name for key, name in {**like, **options}.items() if key in _HINTS}
    return Columns(
        named={role: options[role] for role in ROLES if role in options},
        preferred=[(role, like[role]) for role in ROLES if like.get(role) is not None],
        extras=kept | dict.fromkeys(_get_column_names("attributes", options, like), "attributes"),
        hints=hints,
        given_hints=hints.keys() & options.keys(),
    )


def _sort_columns(
    columns: Mapping[str, pl.Series | None], rows: np.ndarray
) -> dict[str, pl.Series]:
    return {name: x.rechunk().gather(rows) for name, x in columns.items() if x is not None}


@contextlib.contextmanager
def _add_column_to_errors(log: Log, role: str) -> Iterator[None]:
    """Bad values are often those of the wrong column."""
    try:
        yield
    except InputError as error:
        if (name := log.columns[role]) in (role, "") or repr(name) in str(error):
            raise
        raise InputError(f"{error} The column is {name!r}; --{role}=NAME takes another.") from None


def _read_source(source: Any, columns: Columns) -> Log:
    if isinstance(source, str | os.PathLike):
        return read_path(Path(source).expanduser(), columns)
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return read_table(as_table(source.lazy()), columns)
    if is_pandas(source, "DataFrame") or is_pandas(source, "Series"):
        return read_pandas(source, columns)
    if isinstance(source, Mapping):
        return read_arrays(source.items(), columns)
    if isinstance(source, np.ndarray) and source.dtype.names:
        return read_arrays([(name, source[name]) for name in source.dtype.names], columns)
    if is_array(source):
        return read_arrays([("time", source)], columns)
    raise InputError(f"Events come from a path, a frame or arrays, not {type(source).__name__}.")

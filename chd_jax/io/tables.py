"""Turns the table that a reader found into a log: columns by role, not yet interpreted."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from chd_jax.errors import InputError
from chd_jax.io.cells import (
    as_text,
    collect_streaming,
    find_first_true,
    format_names,
    make_cell_error,
    warn,
)
from chd_jax.io.columns import (
    ROLES,
    Columns,
    Peek,
    find_unused_columns,
    format_choice,
    normalize_name,
)

SPLITS = ("train", "validation", "test")
MAX_EVENTS = 200_000_000
BY_ROW = "(row)"  # The sequence column of an input with a sequence a row, and no ids.
ONLY_SEQUENCE = "0"
SAMPLE_ROWS = 10_000
END = "end"  # The column of `Log.events` with the time until which a sequence was observed.
TEMPLATE = "template"  # A column that any table with messages has: their templates.
_MESSAGES = ("message", "msg", "bodystringvalue", "content")
_STORED_END = "t_end"  # Its name in ifl-tpp's files.
_LIFECYCLE = ("lifecycle", "lifecycletransition")


class Table(NamedTuple):
    """Columns by position, since names can repeat. Only those that are asked for are read."""

    header: Sequence[str]
    peek: Peek
    fetch: Callable[[Sequence[int]], Iterable[pl.Series]]  # Whole columns.


class Log(NamedTuple):
    """Events in the order of the input."""

    events: pl.DataFrame  # Their `time` and, if the input has them, `sequence`, `mark` and extras.
    columns: Mapping[str, str]  # The input's name for each role.
    sequences: pl.Series | None = None  # If a row was a sequence. Only this shows the empty ones.
    has_splits: bool = False  # Whether each sequence's id starts with the name of its split.
    decimal_comma: bool = False  # Whether the file's layout says that 1,234 is a little over one.
    sources: tuple[Path, ...] = ()
    unused: tuple[str, ...] = ()  # The input's other columns.
    has_messages: bool = False  # Whether `mark` holds messages, whose templates are the marks.
    time_format: str = ""  # The format that the file's layout implies.
    default_keep: tuple[str, ...] = ()  # The columns to keep if the user names none.


def get_extra_label(name: str) -> str:
    """The name in `Log.events` of an attribute or a kept column, which no role's can equal."""
    return f"[{name}]"


def check_size(count: int) -> None:
    """Refuses more events than the store holds."""
    if count > MAX_EVENTS:
        problem = f"The data has {count:,} events or more, and the limit is {MAX_EVENTS:,}."
        raise InputError(f"{problem} Keep a sample of its sequences.")


def as_table(frame: pl.LazyFrame) -> Table:
    """A Polars frame's columns."""

    def fetch_columns(requested: Sequence[int]) -> pl.DataFrame:
        check_size(collect_streaming(frame.select(pl.len())).item())
        return collect_streaming(frame.select(pl.nth(requested)))

    top = functools.cache(lambda: collect_streaming(frame.head(SAMPLE_ROWS)))
    return Table(frame.collect_schema().names(), lambda i: top().to_series(i), fetch_columns)


def read_table(table: Table, columns: Columns) -> Log:
    """Reads a table with an event a row, or with a sequence a row and its events in lists."""
    if columns.hints.get("is_text_log") and not columns.find_candidates(table.header)["mark"]:
        columns = columns.with_preferences(mark=TEMPLATE)
    message_index = _find_messages(table.header, columns)
    if message_index is not None:
        table = _add_alias(table, message_index, TEMPLATE)
    header, located = table.header, columns.find_roles(table.header, table.peek)
    has_messages = message_index is not None and len(header) - 1 in located.get("mark", ())
    # In process logs, an activity's start and its completion are different events.
    guessed = located.get("mark") and columns.is_guess(
        "mark", format_choice(located["mark"], header)
    )
    stages = [
        i
        for i in find_unused_columns(header, located)
        if guessed and normalize_name(header[i]) in _LIFECYCLE
    ]
    extras = columns.find_extras(header)
    requested = sorted({*stages, *extras.values(), *sum(located.values(), ())})
    fetched = dict(zip(requested, table.fetch(requested), strict=True))
    if stages and fetched[stages[0]].drop_nulls().n_unique() > 1:
        located["mark"] += (stages[0],)
    parts = {role + "+" * n: fetched[i] for role in located for n, i in enumerate(located[role])}
    parts |= {get_extra_label(name): fetched[i] for name, i in extras.items()}
    names = {role: format_choice(located.get(role, ()), header) for role in ROLES}
    log = Log(pl.DataFrame(parts).with_columns(pl.selectors.array().arr.to_list()), names)
    if log.events["time"].dtype == pl.List:
        if _STORED_END in header:
            (ends,) = table.fetch([header.index(_STORED_END)])
            log = log._replace(events=log.events.with_columns(ends.alias(END)))
        log = _flatten_sequences(log.events, names, names["mark"] == "type_event")
    used = {*extras.values(), *([] if message_index is None else [len(header) - 1])}
    unused = [header[i] for i in find_unused_columns(header, located) if i not in used]
    for role in (role for role in ROLES if unused and not (role in located or log.columns[role])):
        remedy = f"pass --{role}=NAME; if there is none, --{role}= hides this."
        warn(f"No {role} column was recognised. If it is among {format_names(unused)}, {remedy}")
    events = _join_parts(log.events)
    return log._replace(events=events, unused=(*dict.fromkeys(unused),), has_messages=has_messages)


def _find_messages(header: Sequence[str], columns: Columns) -> int | None:
    """The index of the column of messages, if their templates are asked for as the marks."""
    asked = [name for role, name in (*columns.named.items(), *columns.preferred) if role == "mark"]
    names = [normalize_name(name) for name in header]
    if TEMPLATE not in "+".join(asked).split("+") or TEMPLATE in names:
        return None
    return next((names.index(name) for name in _MESSAGES if name in names), None)


def _add_alias(table: Table, index: int, name: str) -> Table:
    """`table` with its column at `index` once more, as a last column called `name`."""
    sources = [*range(len(table.header)), index]

    def fetch_columns(indices: Sequence[int]) -> list[pl.Series]:
        distinct = sorted({sources[i] for i in indices})
        fetched = dict(zip(distinct, table.fetch(distinct), strict=True))
        return [fetched[sources[i]] for i in indices]

    return Table([*table.header, name], lambda i: table.peek(sources[i]), fetch_columns)


def _join_parts(events: pl.DataFrame) -> pl.DataFrame:
    """One plain column a role, where `mark+` and `mark++` are the further parts of `mark`."""
    for role, dtype in events.schema.items():
        if role.rstrip("+") in ROLES and (dtype.is_nested() or dtype == pl.Object):
            raise InputError(f"Each event needs one plain value as its {role}, not {dtype}.")
    for part in [name for name in events.columns if name.endswith("+")]:
        first, rest = events[part.rstrip("+")], events[part]
        if first.name == "time":
            joined = _join_day_and_clock(first, rest)
        else:
            joined = as_text(first) + "+" + as_text(rest).fill_null("")
        events = events.with_columns(joined).drop(part)
    return events


def _join_day_and_clock(day: pl.Series, clock: pl.Series) -> pl.Series:
    """pandas and spreadsheets give a day as its midnight, and a time of day as a duration."""
    if clock.dtype == pl.Duration:
        clock = clock.dt.total_nanoseconds().cast(pl.Time, strict=False)
    return as_text(day).str.replace(r"[ T]00:00:00(\.0+)?$", "") + " " + as_text(clock)


def _flatten_sequences(table: pl.DataFrame, names: Mapping[str, str], has_end_marks: bool) -> Log:
    lengths = table["time"].list.len().fill_null(0).cast(pl.Int64)
    check_size(int(lengths.sum()))
    lists = [role for role in table.columns if role != "sequence" and table[role].dtype == pl.List]
    for role in lists:
        if (row := find_first_true(table[role].list.len().fill_null(0) != lengths)) is not None:
            problem = f"has {lengths[row]} times but another number of {role}s."
            raise InputError(f"Sequence {row} (from 0) {problem} Give one for each time.")
    if has_end_marks and "mark" in lists:  # A last mark of -1 only says when observation ended.
        has_end = as_text(table["mark"].list.last()).eq_missing("-1")
        if has_end.any():
            table = table.with_columns(table["time"].list.last().alias(END))
        lengths -= has_end
        table = table.with_columns(pl.col(lists).list.head(pl.lit(lengths)))
    if "sequence" not in table.columns:
        table, names = table.with_row_index("sequence"), {**names, "sequence": BY_ROW}
    elif (row := find_first_true(~table["sequence"].is_first_distinct())) is not None:
        problem = "repeats an earlier id. Correct it, or pass --sequence= to number the sequences."
        raise make_cell_error(table["sequence"], row, problem)
    return Log(table.filter(lengths > 0).explode(lists), names, sequences=table["sequence"])


def join_splits(parts: Mapping[str, Log]) -> Log:
    """One log from those of its splits, whose names go before the sequences' ids."""
    parts = {x: parts[x] for x in SPLITS if x in parts and len(parts[x].events)}
    first = next(iter(parts.values()), Log(pl.DataFrame(), {}))
    if len(parts) < 2:
        return first
    if len({"mark" in part.events.columns for part in parts.values()}) > 1:
        raise InputError("Only some of the splits have marks. Give them all the same columns.")
    check_size(sum(len(part.events) for part in parts.values()))
    tables, listed = [], []
    for name, part in parts.items():
        only = pl.repeat(ONLY_SEQUENCE, len(part.events), eager=True)
        ids = part.events.get_column("sequence", default=only)
        tables.append(part.events.with_columns(sequence=f"{name}/" + as_text(ids)))
        if part.sequences is not None:
            listed.append(f"{name}/" + as_text(part.sequences))
    return first._replace(
        events=pl.concat(tables, how="diagonal_relaxed"),
        sequences=pl.concat(listed) if listed else None,
        has_splits=True,
        decimal_comma=all(part.decimal_comma for part in parts.values()),
    )

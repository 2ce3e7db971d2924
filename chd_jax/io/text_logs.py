"""Reads raw text logs: a line with a timestamp is an event, and other lines continue it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl

from chd_jax.errors import InputError
from chd_jax.io.cells import quote_value, warn
from chd_jax.io.columns import Columns
from chd_jax.io.dates import convert_format_to_regex
from chd_jax.io.tables import TEMPLATE, Log, as_table, check_size, read_table

LINE = "line"
NO_SEQUENCE = "(none)"
_SAMPLE_LINES, _BATCH_BYTES, _MAX_MASKED_IDS = 1000, 2**24, 1000
_MAX_OTHER_TIMES = 0.02  # Of the events. A message may quote a few lines of another log.

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLOCK = r"\d\d?:\d\d:\d\d(?:[.,]\d{1,9})?"
_ZONE = r"(?: ?[AP]M\b)?(?:Z|(?: ?(?:UTC|GMT))?(?: ?[+-](?:0\d|1[0-4]):?[0134][05]\b|[+-]\d\d\b)?)"
_DAY = (
    rf"(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?[-/ ]{_MONTH}[-/ ]\d{{2,4}}"
    rf"|{_MONTH} \d\d?, \d{{4}})"
)
_WEEKDAY = "(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?"
# Each pattern with its strptime format. "" leaves the spelling to `read_times`.
_TIMESTAMPS = {
    rf"{_WEEKDAY}(?:{_DAY}(?:[-T_:]|,? +|\t)(?:{_CLOCK}|\d\d\.\d\d\.\d\d(?:\.\d+)?|\d\d?:\d\d\b)"
    rf"{_ZONE}|{_MONTH} +\d\d? (?:{_CLOCK} \d{{4}}\b|\d{{4}} {_CLOCK}{_ZONE})"
    rf"|\d{{8}}[T -](?:\d{{6}}(?:\.\d+)?|{_CLOCK}){_ZONE})": "",
    rf"{_MONTH} +\d\d? {_CLOCK}": "%b %d %H:%M:%S%.f",  # syslog
    rf"[01]\d-\d\d {_CLOCK}": "%m-%d %H:%M:%S%.f",  # logcat
    rf"[01]\d\.\d\d {_CLOCK}": "%m.%d %H:%M:%S%.f",
    rf"[01]\d[0-3]\d {_CLOCK}": "%m%d %H:%M:%S%.f",  # glog
    r"\d\d[01]\d[0-3]\d [0-2]\d[0-5]\d[0-5]\d\b": "%y%m%d %H%M%S",  # HDFS
    r"1\d{9}(?:\.\d+|\d{3}|\d{6}|\d{9})?\b": "",  # Epoch time
    r"\d+\.\d{6}\]": "number",  # dmesg
}
_TERMINAL_ESCAPE = r"\x1b\[[0-9;]*[A-Za-z]"
_SYSLOG_HOST = r"^[\w.-]*[a-z0-9][\w.-]* ([^\s:\[]+(?:\[\d+\])?: )"


class TimestampLayout(NamedTuple):
    """Where a log's lines have their time."""

    pattern: str  # Its groups are the text before the time, the time, and the text after it.
    time_format: str


def read_top_lines(path: Path) -> pl.Series:
    """The first non-empty lines, from which the layout is inferred."""
    lines = next(_read_lines(path, 2**20), pl.Series(LINE, dtype=pl.String))
    return lines.head(_SAMPLE_LINES)


def find_timestamps(top: pl.Series, time_format: str) -> TimestampLayout | None:
    """The layout that `time_format` gives, or else the one that fits the most lines."""
    shapes = {convert_format_to_regex(time_format): time_format} if "%" in time_format else {}
    layouts = [_fit_layout(top, *shape) for shape in [*shapes.items(), *_TIMESTAMPS.items()]]
    counts = [int(top.str.contains(layout.pattern).sum()) for layout in layouts]
    if shapes and counts[0]:
        return layouts[0]
    # Earlier shapes are more specific, and win unless they miss a tenth of the lines.
    fits = (x for x, count in zip(layouts, counts, strict=True) if count > 0.9 * max(counts))
    return next(fits, None)


def _fit_layout(top: pl.Series, shape: str, time_format: str) -> TimestampLayout:
    """If most times start their line, one in the middle of a stack trace starts no event."""
    leading, anywhere = (
        f"^(|{prefix})({shape})(.*)" for prefix in (r"\S*?[^\d.\s]|\[ +", r"[^\d\s]|\S.*?[^\d.]")
    )
    is_leading = 2 * top.str.contains(leading).sum() > top.str.contains(anywhere).sum()
    return TimestampLayout(leading if is_leading else anywhere, time_format)


def read_text_log(path: Path, layout: TimestampLayout, columns: Columns) -> Log:
    """Reads the columns `time`, `line` and `message`, and `sequence` if a pattern gives it."""
    batches, line_count = [], 0
    for lines in _read_lines(path, _BATCH_BYTES):
        check_size(line_count := line_count + len(lines))
        batches.append(_split_lines(lines, layout))
    table = _join_continuations(pl.concat(batches))
    messages = table["message"].head(_SAMPLE_LINES)
    if messages.str.contains(_SYSLOG_HOST).sum() > 0.9 * len(messages):
        table = table.with_columns(pl.col("message").str.replace(_SYSLOG_HOST, "${1}"))
    if pattern := columns.hints.get("sequence_pattern"):
        table = _extract_sequences(table, pattern)
    columns = columns.with_preferences(
        sequence="sequence" if pattern else "", time="time", mark=TEMPLATE
    )
    columns = columns._replace(extras={LINE: "", **columns.extras})
    log = read_table(as_table(table.lazy()), columns)
    return log._replace(time_format=layout.time_format, default_keep=(LINE,), unused=())


def _read_lines(path: Path, batch_bytes: int) -> Iterator[pl.Series]:
    """Batches of the non-empty lines, without terminal escapes or no-break spaces."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        while batch := file.readlines(batch_bytes):
            lines = pl.Series(LINE, batch).str.replace_all(_TERMINAL_ESCAPE, "")
            lines = lines.str.replace_all("[\xa0\u202f]", " ")
            yield (lines := lines.str.strip_chars_end()).filter(lines != "")


def _split_lines(lines: pl.Series, layout: TimestampLayout) -> pl.DataFrame:
    before, time, after = (pl.col("groups").struct[index] for index in range(3))
    # The brackets or the key around a time go with it.
    before = before.str.replace(r'(?:\b(?:time|ts|timestamp)=)?["\[]? *$', "").str.strip_chars_end()
    after = after.str.replace(r'^["\]]', "").str.replace(r"^([^\s:])", " ${1}")
    return (
        lines.to_frame()
        .lazy()
        .with_columns(groups=pl.col(LINE).str.extract_groups(layout.pattern))
        .select(LINE, time=time.str.strip_suffix("]"), message=before + after)
        .with_columns(pl.col("message").str.strip_chars())
        .collect(engine="streaming")
    )


def _join_continuations(table: pl.DataFrame) -> pl.DataFrame:
    """Appends each line without a time to the event before it. Any before the first is dropped."""
    if not table["time"].has_nulls():
        return table
    table = table.with_columns(event=pl.col("time").is_not_null().cum_sum())
    continuations = table.filter(pl.col("time").is_null())
    any_time = "|".join(shape for shape, spelling in _TIMESTAMPS.items() if spelling != "number")
    any_time += r"|(?:19|20)\d\d[-/.]?\d\d[-/.]?\d\d\D\d\d?:"
    others = continuations.filter(pl.col(LINE).str.contains(rf"^\[?(?:{any_time})"))[LINE]
    if len(others) > _MAX_OTHER_TIMES * table["time"].count():
        raise InputError(
            f"{len(others):,} lines spell their time otherwise than the first ones, such as "
            f"{quote_value(others[0])}. Give --time_format, or read them as two logs."
        )
    tails = continuations.group_by("event").agg(tail=pl.col(LINE).str.join("\n"))
    table = table.drop_nulls("time").join(tails, "event", "left", maintain_order="left")
    line = pl.concat_str(LINE, "tail", separator="\n", ignore_nulls=True)
    return table.select(line, "time", "message")


def _extract_sequences(table: pl.DataFrame, pattern: str) -> pl.DataFrame:
    """Adds the text of the pattern's first group that matched, or else of its whole match."""
    try:
        group_count = re.compile(pattern).groups
        groups = range(1, group_count + 1) if group_count else [0]
        first_match = pl.coalesce(pl.col(LINE).str.extract(pattern, group) for group in groups)
        ids = table.select(first_match.replace("", None)).to_series()
    except (re.error, pl.exceptions.PolarsError):
        raise InputError(
            f"--sequence_pattern={quote_value(pattern)} is no valid regular expression. "
            "Correct it, and use a group in place of look-around, as in 'user=(\\w+)'."
        ) from None
    if ids.null_count() == len(ids):
        example = quote_value(table[LINE][0])
        raise InputError(
            f"--sequence_pattern={quote_value(pattern)} matches no line, such as {example}."
        )
    if ids.has_nulls():
        warn(f"{ids.null_count():,} lines lack an id, and form the sequence {NO_SEQUENCE!r}.")
    # An id is a parameter of its message. The miner masks those that have a digit.
    words = ids.filter(~ids.str.contains(r"\d")).unique().sort().head(_MAX_MASKED_IDS)
    if len(words):
        any_id = rf"\b(?:{'|'.join(map(pl.escape_regex, words))})\b"
        table = table.with_columns(pl.col("message").str.replace_all(any_id, "0"))
    return table.with_columns(sequence=ids.fill_null(NO_SEQUENCE))

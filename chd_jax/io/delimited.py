"""Reads CSV and its kin, whatever the separator and wherever the header is."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from chd_jax.errors import InputError
from chd_jax.io.cells import collect_streaming, find_first_true, warn
from chd_jax.io.columns import Columns, can_be_time
from chd_jax.io.tables import Log, as_table, check_size, read_table

_SEPARATORS = "\t;|,"
HEADER_WITHIN = 50


class _Header(NamedTuple):
    lines: int  # Those above the first row of data.
    separator: str
    names: list[str]


def read_delimited(path: Path, columns: Columns) -> Log:
    """Reads the rows below the header as text, less the empty ones and repeats of the header."""
    csv.field_size_limit(2**31 - 1)
    lines = pl.scan_lines(path, glob=False)
    top = list(
        itertools.islice(
            _split_lines([collect_streaming(lines.head(HEADER_WITHIN))]), HEADER_WITHIN
        )
    )
    if not "".join(top).strip(_SEPARATORS + ' "\n'):
        return Log(pl.DataFrame(), {})
    header = max(_iter_possible_headers(top), key=lambda header: _score_header(header, columns))
    if not _score_header(header, columns)[0] and any(map(can_be_time, header.names)):
        header, columns = _assign_positional_names(top, header.separator, columns)
    below = [row for row in csv.reader(top[header.lines :], delimiter=header.separator) if any(row)]
    # A last field that every row has, and that had to be quoted, is no accident of splitting.
    if {len(row) for row in below} == {len(header.names) + 1} and any(
        {header.separator, "\n"} & set(row[-1]) for row in below
    ):
        header.names.append(f"column_{len(header.names) + 1}")
    rows = _scan_rows(path, lines, header)

    def fetch_columns(requested: Sequence[int]) -> pl.DataFrame:
        table = collect_streaming(rows.select(pl.nth(requested), overlong=pl.last().is_not_null()))
        if (row := find_first_true(table["overlong"])) is not None:
            raise InputError(
                f"Row {row} (from 0) has more fields than the header's {len(header.names)}. "
                f"Name every column, and put values that hold {header.separator!r} in quotes."
            )
        return table.drop("overlong")

    log = read_table(as_table(rows)._replace(header=header.names, fetch=fetch_columns), columns)
    # Spreadsheets separate by semicolons where the comma is the decimal mark.
    return log._replace(decimal_comma=header.separator == ";")


def has_time_header(lines: Sequence[str], columns: Columns) -> bool:
    """Whether one of `lines` is a header with a column of times."""
    try:
        return any(
            _score_header(header, columns)[0] for header in _iter_possible_headers(list(lines))
        )
    except csv.Error:
        return False


def is_tabular(lines: Sequence[str]) -> bool:
    """Whether the lines below any title split into equally many fields, two at least."""
    rows = lines[len(lines) // 2 :]
    widths = ({len(row) for row in csv.reader(rows, delimiter=mark)} for mark in _SEPARATORS)
    return any(len(width) == 1 and min(width) > 1 for width in widths)


def _split_lines(batches: Iterable[pl.DataFrame]) -> Iterator[str]:
    """The lines in batches of them, where a carriage return alone also ends one."""
    for line in (line for batch in batches for line in batch.to_series()):
        yield from (part + "\n" for part in line.removeprefix("\ufeff").split("\r"))


def _iter_possible_headers(lines: list[str]) -> Iterator[_Header]:
    """The row that starts at each line, split in each way that it can be."""
    for first, line in enumerate(lines):
        for separator in [mark for mark in _SEPARATORS if mark in line] or _SEPARATORS[0]:
            reader = csv.reader(lines[first:], delimiter=separator, skipinitialspace=True)
            if names := [name.strip() for name in next(reader)]:
                yield _Header(first + reader.line_num, separator, names)


def _score_header(header: _Header, columns: Columns) -> tuple[int, int, int]:
    """A title has fewer of the wanted names than the header has, and data has fewer words."""
    found = columns.find_candidates(header.names)
    words = sum(bool(name) and not name[0].isdigit() for name in header.names)
    # A number that was asked for is a name only in a first line like pandas' 0,1,2.
    counts = [name for name in header.names if name] == [*map(str, range(len(header.names)))]
    named = any(not header.names[i].isdigit() for choice in found["time"] for i in choice)
    fits = any(found["time"]) and (named or counts)
    return sum(map(any, found.values())) * fits, words, len(header.names) * (not fits)


def _assign_positional_names(
    top: list[str], separator: str, columns: Columns
) -> tuple[_Header, Columns]:
    """Names for a file without a header. If only one column can hold times, it does."""
    rows = ([cell.strip() for cell in row] for row in csv.reader(top, delimiter=separator))
    cells = {f"column_{i}": c for i, c in enumerate(zip(*filter(any, rows), strict=False), 1)}
    times = [n for n, c in cells.items() if all(map(can_be_time, c)) and 2 * len(set(c)) > len(c)]
    if len(times) == 1 and not any(columns.find_candidates(list(cells))["time"]):
        others = [name for name in cells if name not in times and any(cells[name])]
        guess = {"time": times[0]} | ({"mark": others[0]} if len(others) == 1 else {})
        flags = " ".join(f"--{role}={name}" for role, name in guess.items())
        warn(f"The file has no header. The guess is {flags}.")
        columns = columns.with_preferences(**guess)
    return _Header(0, separator, list(cells)), columns


def _scan_rows(path: Path, lines: pl.LazyFrame, header: _Header) -> pl.LazyFrame:
    """The rows, with one more field than the header, which catches overlong ones."""
    line, cell = pl.first(), rf'("([^"\r]|"")*"|[^"\r{header.separator}]*)'
    suspects = line.filter(line.str.contains('["\r]'))
    strict = suspects.str.contains(f"^\ufeff?{cell}([{header.separator}]{cell})*$").all()
    count, is_strict = collect_streaming(lines.select(pl.len(), strict)).row(0)
    check_size(count - header.lines)
    rows = pl.scan_csv(
        path if is_strict else _normalize_quotes(lines, header),
        glob=False,
        has_header=False,
        skip_lines=header.lines if is_strict else 0,
        separator=header.separator,
        schema={str(i): pl.String for i in range(len(header.names) + 1)},
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
    ).select(pl.all().str.strip_chars().replace("", None))
    repeats = [pl.nth(i).eq_missing(name) for i, name in enumerate(header.names) if name]
    return rows.filter(
        pl.any_horizontal(pl.all().is_not_null()), ~pl.all_horizontal(repeats or False)
    )


def _normalize_quotes(lines: pl.LazyFrame, header: _Header) -> bytes:
    """The rows in strict CSV. Polars assumes it, and loses rows at a stray quote unawares."""
    text = itertools.islice(_split_lines(lines.collect_batches()), header.lines, None)
    reader = csv.reader(text, delimiter=header.separator, skipinitialspace=True, strict=True)
    output = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")
    writer, done = csv.writer(output, delimiter=header.separator), 0
    try:
        for row in reader:
            if reader.line_num > done + 1 and _has_merged_rows(row, header):
                raise csv.Error
            writer.writerow(row)
            done = reader.line_num
    except csv.Error:
        raise InputError(
            f'Line {header.lines + done + 1} has a stray ". Inside a value, write it as "" '
            '(not as \\") and put the value in quotes.'
        ) from None
    return output.detach().getvalue()


def _has_merged_rows(row: list[str], header: _Header) -> bool:
    """Whether each line of a row of several is as wide as a row, with a time in the same place."""
    text = header.separator.join(row)
    lines = [line.split(header.separator) for line in text.split("\n") if line.strip()]
    wide = len(lines) > 1 and min(map(len, lines)) >= len(header.names)
    return wide and any(all(map(can_be_time, column)) for column in zip(*lines, strict=False))

"""Reads a column of times, which are numbers or dates."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from chd_jax.errors import InputError
from chd_jax.io import cells
from chd_jax.io.dates import read_dates, read_dates_as
from chd_jax.io.local_time import compute_utc_offsets, convert_local_to_utc
from chd_jax.io.outliers import find_outliers
from chd_jax.io.tables import Log

NUMBER = "number"
_SAMPLE = 100
_LARGEST_EXACT_FLOAT = 2**53
_SERIAL_DATES = (32_874, 54_789)  # 1990 to 2050, in a spreadsheet's days.
_EPOCH_FORMAT = "%s"
_EPOCH_RANGE = (631_152_000, 4_102_444_800)  # 1990 to 2100, in seconds.
_EPOCH_UNITS = (1, 10**3, 10**6, 10**9)
_ZONE = (
    r"(?i)(?:\d[:.]\d\d|[T\s_-]\d{4,6}|\d{12})(?:[.,]\d+)?\s*(?:[ap]\.?m\.?\s*)?"
    r"((?:UTC|GMT)?[+-]\d\d(?::?\d\d)?|Z|UTC|GMT)(?:\s|$)"
)
# From 202401 to 20240131093000.125: numbers whose differences are not gaps.
_COMPACT_DAY = r"(19|20)\d\d(0[1-9]|1[012])([012]\d|3[01]|$)"
_COMPACT = rf"^{_COMPACT_DAY}(([01]\d|2[0-3])(\d\d|\d{{4}}(\.\d+|\d{{3}})?)?)?$"


class Times(NamedTuple):
    """A column of times. The fields are those of `Events`, in the order of the input."""

    values: np.ndarray  # float64 or int64.
    given: pl.Series | None  # The input's own, unless they are floats.
    dated: bool
    utc_offsets: np.ndarray | None = None
    timezone: str = ""
    epoch_unit: int = 0


def read_plausible_times(
    log: Log, time_format: str | None, timezone: str, outliers: str | None, like: Mapping[str, Any]
) -> tuple[Times, np.ndarray | None]:
    """Like `read_times`, but refuses impossible dates unless `outliers` is "drop" or "keep".

    Returns:
      The times, and the rows that they are of if any row was dropped.
    """
    if outliers not in (None, "drop", "keep"):
        raise InputError(f"--outliers takes drop or keep, not {outliers!r}.")
    times, column = read_times(log, time_format, timezone, like), log.events["time"]
    is_number = NUMBER in (time_format or like.get("time_format"), log.time_format)
    if outliers == "keep" or (is_number and not times.dated):
        return times, None
    # Epoch numbers with a few impossible ones were read as plain numbers.
    median = np.median(times.values[:: len(column) // _SAMPLE + 1])
    unit = 1 if times.dated else _find_epoch_unit(median, median)
    if not unit or not len(rows := find_outliers(times.values / unit)):
        return times, None
    kept_rows = np.delete(np.arange(len(column)), rows)
    kept = read_times(log._replace(events=log.events[kept_rows]), time_format, timezone, like)
    if not kept.dated or not (times.dated or len(kept_rows) > 1):
        return times, None
    listed = ", ".join(
        f"{cells.quote_value(column[row])} in row {row}" for row in rows[:5].tolist()
    )
    first, last = (
        np.datetime64(int(x), "s").astype("M8[D]") for x in (kept.values.min(), kept.values.max())
    )
    problem = (
        f"{len(rows):,} of {len(column):,} times lie far from the others ({first} to {last}): "
        f"{listed}{', ...' * (len(rows) > 5)} (from 0)."
    )
    if outliers is None:
        raise InputError(
            f"{problem} They may be placeholders, or in another unit. Correct them, or pass "
            "--outliers=drop to drop their rows. If they are right, pass --outliers=keep."
        )
    cells.warn(f"{problem} Their rows are dropped.")
    return kept, kept_rows


def read_times(log: Log, time_format: str | None, timezone: str, like: Mapping[str, Any]) -> Times:
    """Reads the column `time`, and finds the local time of dates.

    With a `timezone`, dates without an offset are wall-clock times in that zone.
    """
    times = _parse_times(log, time_format, like)
    if not times.dated:
        return times
    column = log.events["time"]
    column_timezone = getattr(column.dtype, "time_zone", None)
    is_absolute, utc_offsets = bool(column_timezone or times.epoch_unit), None
    if column.dtype == pl.String and not is_absolute:
        utc_offsets = _parse_utc_offsets(column)
        is_absolute = utc_offsets is not None
    if not (timezone := timezone or column_timezone or ""):
        return times._replace(utc_offsets=utc_offsets)
    values = times.values if is_absolute else convert_local_to_utc(times.values, timezone)
    return times._replace(
        values=values, utc_offsets=compute_utc_offsets(values, timezone), timezone=timezone
    )


def _parse_utc_offsets(column: pl.Series) -> np.ndarray | None:
    """Returns the offset in seconds that each date spells out, or None if they have none."""
    if not column.head(1).str.contains(_ZONE).item():
        return None
    zones = column.str.extract(_ZONE).fill_null("Z")
    seconds = {}
    for zone in zones.unique():
        digits = re.sub(r"\D", "", zone).ljust(4, "0")
        seconds[zone] = (-60 if "-" in zone else 60) * (60 * int(digits[:2]) + int(digits[2:]))
    return zones.replace_strict(seconds, return_dtype=pl.Int32).to_numpy()


def _parse_times(log: Log, time_format: str | None, like: Mapping[str, Any]) -> Times:
    if time_format is None and like.get("time_format"):
        with contextlib.suppress(InputError):  # Another log's format applies only where it fits.
            return _parse_times(log, like["time_format"], like)
    time_format = time_format or log.time_format
    if (column := log.events["time"]).dtype in (pl.Date, pl.Datetime, pl.Duration):
        cells.require_filled(column)
        return Times(_to_seconds(column), column, column.dtype != pl.Duration)
    column = cells.as_numbers_or_text(column)
    if time_format and time_format not in (NUMBER, _EPOCH_FORMAT):
        sequences = log.events.get_column("sequence", default=None)
        dates = read_dates_as(cells.as_text(column), time_format, sequences)
        return Times(_to_seconds(dates), column, True)
    # Most of a sample decides, so that an error blames the odd value.
    sample = cells.as_text(column.gather_every(len(column) // _SAMPLE + 1))
    if (
        not time_format
        and column.dtype == pl.String
        and np.mean([*map(cells.is_number, sample)]) < 0.5
    ):
        return Times(_to_seconds(read_dates(column)), column, True)
    if time_format != NUMBER and column.dtype == pl.String and sample.str.contains("[eE]").any():
        cells.require_unrounded(column)
    numbers = cells.read_numbers(column, log.decimal_comma)
    integers = numbers if numbers.dtype.is_integer() else None
    if not time_format and 2 * sample.str.contains(_COMPACT).sum() > len(sample):
        given = column if integers is None else integers
        try:
            return Times(_to_seconds(read_dates(cells.as_text(column))), given, True)
        except InputError as error:
            formats = f"--time_format=%Y%m reads 202401, and --time_format={NUMBER} numbers."
            raise InputError(f"The times look like dates. {error} {formats}") from None
    values = numbers.to_numpy()
    unit = _find_epoch_unit(values.min(), values.max()) or int(time_format == _EPOCH_FORMAT)
    if unit and time_format != NUMBER:
        # Dividing the remainder separately keeps the precision of nanosecond integers.
        return Times(values // unit + values % unit / unit, numbers, True, epoch_unit=unit)
    if not time_format and numbers.is_between(*_SERIAL_DATES).all():
        cells.warn(
            "The times look like a spreadsheet's dates, and are read as plain numbers, so gaps "
            f"are in days. Export them as dates, or pass --time_format={NUMBER} to hide this."
        )
    return Times(values, integers, False)


def _find_epoch_unit(low: float, high: float) -> int:
    """The ticks a second with which `low` and `high` are both plausible dates, or 0."""
    earliest, latest = _EPOCH_RANGE
    return next((x for x in _EPOCH_UNITS if earliest <= low / x and high / x < latest), 0)


def to_float(times: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Sorted sequences as float64. Integers too large for it count from their sequence's start."""
    if times.dtype.kind == "i" and max(int(times.max()), -int(times.min())) > _LARGEST_EXACT_FLOAT:
        lengths = np.diff(offsets)
        starts = np.repeat(times[offsets[:-1][lengths > 0]], lengths[lengths > 0])
        times = (times - starts).view(np.uint64)  # Right even where the difference overflows.
    return times.astype(np.float64, copy=False)


def _to_seconds(column: pl.Series) -> np.ndarray:
    elapsed = column.dtype == pl.Duration
    return (column.dt.total_microseconds() if elapsed else column.dt.epoch("us")).to_numpy() / 1e6

"""Gives years to dates that were written without one."""

import numpy as np
import polars as pl

from chd_jax.errors import InputError
from chd_jax.io.cells import make_cell_error

_MIN_REVERSAL = np.timedelta64(7, "D")  # Late and merged lines step back by less than this.
_MIN_CLOCK_REVERSAL = np.timedelta64(2, "h")  # More than the end of summer time.
_MAX_DISORDER = 0.25  # Past this share of reversed steps, the order of rows is no evidence.


def assign_years(dates: pl.Series, text: pl.Series, sequences: pl.Series | None) -> pl.Series:
    """Moves dates to 1970, or to a year that keeps their 29 February, and rolls the year over.

    Args:
      dates: in the leap year 1972, in the order of the input.
      text: the same dates as written, for error messages.
      sequences: each row's sequence id, if there are any.
    """
    years = pl.zeros(len(dates), pl.Int32, eager=True)
    if (row := _find_reversal(dates, sequences)) is not None:
        # If the log crosses New Year, it starts after the longest stretch without events.
        days = dates.dt.ordinal_day().unique().sort().to_numpy()
        first_day = days[np.diff(days, prepend=days[-1] - 366).argmax()]
        years = (dates.dt.ordinal_day() < first_day).cast(pl.Int32)
        if _find_reversal(_add_years(dates, years), sequences) is not None:
            problem = "is out of order, so it may be in another year. Add the years to the dates."
            raise make_cell_error(text, row, f"{problem} If all are in one year, sort the rows.")
    elif {1, 12} <= set(months := dates.dt.month().unique()) and len(months) < 12:
        raise InputError("Dates in both December and January have no order. Add their years.")
    leap_day_years = years.filter(dates.dt.ordinal_day() == 60)
    return _add_years(dates, years - (leap_day_years[0] if len(leap_day_years) else 2))


def check_no_wraparound(dates: pl.Series, text: pl.Series, sequences: pl.Series | None) -> None:
    """Refuses times without a month that start over, as a time of day does at midnight."""
    if (row := _find_reversal(dates, sequences, _MIN_CLOCK_REVERSAL)) is not None:
        raise make_cell_error(text, row, "starts over. Add the full dates to the times.")


def _add_years(dates: pl.Series, years: pl.Series) -> pl.Series:
    return dates.dt.offset_by(years.cast(pl.String) + "y")


def _find_reversal(
    dates: pl.Series, sequences: pl.Series | None, min_step: np.timedelta64 = _MIN_REVERSAL
) -> int | None:
    """The first row that steps far against the direction in which its log runs, if it has one."""
    step = pl.col("date").diff()
    frame = pl.DataFrame({"date": dates, "sequence": 0 if sequences is None else sequences})
    steps = frame.select(step.over("sequence")).to_series().to_numpy()
    is_rise, is_fall = steps > np.timedelta64(0, "s"), steps < np.timedelta64(0, "s")
    is_reversed = min(is_fall, is_rise, key=np.sum)
    if is_reversed.sum() > _MAX_DISORDER * (is_rise | is_fall).sum():
        return None
    return next(iter(np.flatnonzero(is_reversed & (np.abs(steps) > min_step)).tolist()), None)

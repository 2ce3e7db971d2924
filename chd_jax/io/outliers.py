"""Finds impossible dates: placeholders, overflows, and epoch numbers in another unit."""

import numpy as np
import polars as pl

_DAY_SECONDS, _YEAR_DAYS = 86_400, 365
# A date is impossible beyond a gap of both this many years, and this many times the rest's span.
_MIN_GAP_YEARS, _MIN_GAP_RATIO = 10, 3
# What systems write for "no date". These are impossible from one year off the other dates.
_PLACEHOLDERS = np.array(
    ["1899-12-30", "1900-01-01", "1904-01-01", "1970-01-01", "2038-01-19", "2099-12-31"], "M8[D]"
).astype(int)


def find_outliers(seconds: np.ndarray) -> np.ndarray:
    """Returns the indices of the dates that a long gap separates from the others.

    Args:
      seconds: float64[events], since 1970.
    """
    if np.ptp(seconds) <= _YEAR_DAYS * _DAY_SECONDS:
        return np.zeros(0, int)
    table = (pl.Series("day", seconds) // _DAY_SECONDS).value_counts().sort("day")
    days, counts = table["day"].to_numpy(), table["count"].to_numpy()
    # An era is a run of days without a gap of a year. The largest absorbs those near enough.
    starts = np.flatnonzero(np.diff(days, prepend=-np.inf) > _YEAR_DAYS)
    first_days, last_days = days[starts], days[np.append(starts[1:], len(days)) - 1]
    distances = np.abs(np.stack([first_days, last_days])[..., None] - _PLACEHOLDERS)
    is_plausible = ~(distances <= 1).all(axis=0).any(axis=-1)
    largest = np.argmax(np.add.reduceat(counts, starts) * is_plausible)
    low, high = first_days[largest], last_days[largest]
    while True:
        gaps = np.maximum(first_days - high, low - last_days)
        max_gap = max(_MIN_GAP_YEARS * _YEAR_DAYS, _MIN_GAP_RATIO * (high - low))
        if not (is_near := is_plausible & (gaps > 0) & (gaps <= max_gap)).any():
            break
        low, high = min(low, first_days[is_near][0]), max(high, last_days[is_near][-1])
    return np.flatnonzero((seconds < low * _DAY_SECONDS) | (seconds >= (high + 1) * _DAY_SECONDS))

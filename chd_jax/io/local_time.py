"""Offsets from UTC, which turn the times of a dated log into local time."""

import numpy as np
import polars as pl

from chd_jax.errors import InputError


def compute_utc_offsets(seconds: np.ndarray, timezone: str) -> np.ndarray:
    """Returns the int32 offset from UTC, in seconds, of `timezone` at each epoch time."""
    instants = pl.Series((seconds * 1e3).astype(np.int64)).cast(pl.Datetime("ms", "UTC"))
    try:
        local = instants.dt.convert_time_zone(timezone).dt.replace_time_zone(None)
    except pl.exceptions.PolarsError:
        raise InputError(
            f"Unknown timezone {timezone!r}. Give an IANA name, such as Europe/Berlin."
        ) from None
    return ((local.dt.epoch("ms") - instants.dt.epoch("ms")) // 1000).to_numpy().astype(np.int32)


def convert_local_to_utc(seconds: np.ndarray, timezone: str) -> np.ndarray:
    """Returns the epoch times at which the wall clock of `timezone` shows `seconds`.

    A time that daylight saving skips or repeats takes one of the two adjacent offsets.
    """
    estimate = seconds - compute_utc_offsets(seconds, timezone)
    return seconds - compute_utc_offsets(estimate, timezone)

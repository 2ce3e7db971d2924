"""Where a window's events go on a timeline, for both the plot and the page."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import polars as pl

from chd_jax.report import wording

MAX_LANES = 14
LANE_NAME_WIDTH = 26
SPACING = "Gaps are drawn on a log scale, and tied events side by side."

_TIE_STEP = 0.5
_CHARACTERS_ACROSS = 110
_MIN_TICK_DISTANCE = 0.13
_NARROW_TICK_DISTANCE = 0.22


class Layout(NamedTuple):
    """One entry an event in `x`, `lane`, `times` and `lags`."""

    x: list[float]  # From 0 to 1.
    lane: list[int]  # Indices into `lane_names`.
    times: list[str]
    lags: list[str]
    lane_names: list[str]
    cut: int  # The index of the event that lags count from.
    ticks: list[int]  # The events whose times label the axis.
    narrow_ticks: list[int]  # The same for a narrow axis, which has room only for lags.


def compute_layout(window: pl.DataFrame, dated: bool, cut: int | None = None) -> Layout:
    """Places each event of one window: a lane for its mark, and a position for its time.

    `cut` is the event that lags count from. By default it is the last of the history.
    """
    roles = window["role"].to_list()
    cut = len(roles) - roles.count("target") - 1 if cut is None else cut
    x = compute_positions(window["lag"].to_numpy()).round(4).tolist()
    lane, lane_names = assign_lanes(window["model_mark"].to_list(), roles)
    times = wording.format_times(window)
    lags = [wording.format_lag(lag, dated) for lag in window["lag"]]
    distance = max(_MIN_TICK_DISTANCE, (max(map(len, times)) + 2) / _CHARACTERS_ACROSS)
    ticks, narrow_ticks = (choose_ticks(x, cut, each) for each in (distance, _NARROW_TICK_DISTANCE))
    return Layout(x, lane, times, lags, lane_names, cut, ticks, narrow_ticks)


def compute_positions(lags: np.ndarray) -> np.ndarray:
    """Positions from 0 to 1 that keep a burst readable beside a gap a million times longer."""
    if len(lags) == 1:
        return np.ones(1)
    gaps = np.diff(lags)
    typical = np.median(gaps[gaps > 0]) if gaps.any() else 1.0
    positions = np.cumsum(_TIE_STEP + np.log1p(gaps / typical))
    return np.append(0.0, positions / positions[-1])


def assign_lanes(marks: list[str], roles: list[str]) -> tuple[list[int], list[str]]:
    """Each event's lane, and the lanes' names. Past `MAX_LANES`, minor marks share the last."""
    counts = Counter(zip(marks, roles, strict=True))
    ranked = sorted(
        dict.fromkeys(marks),
        key=lambda mark: [-counts[mark, role] for role in ("distilled", "target", "left")],
    )
    named = ranked if len(ranked) <= MAX_LANES else ranked[: MAX_LANES - 1]
    lane_of = {mark: lane for lane, mark in enumerate(sorted(named))}
    names = [wording.truncate_text(mark, LANE_NAME_WIDTH) for mark in lane_of]
    if len(named) < len(ranked):
        names.append(f"{len(ranked) - len(named)} more marks")
    return [lane_of.get(mark, len(named)) for mark in marks], names


def choose_ticks(x: list[float], cut: int, distance: float) -> list[int]:
    """Events at least `distance` apart: the cut, then both ends, then whatever fits between."""
    ticks = [cut]
    for event in (len(x) - 1, *range(len(x))):
        if all(abs(x[event] - x[tick]) >= distance for tick in ticks):
            ticks.append(event)
    return sorted(ticks)

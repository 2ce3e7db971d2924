"""Ties: events that have the same time, because the clock only counts whole ticks.

Left alone, a tie is a gap of zero, and a model could earn unbounded likelihood by putting a spike
of intensity there. So each event is taken to have happened at a random moment of its tick. Where
the rows' order is real, `compute_jittered_gaps` keeps it.
Otherwise `compute_ticks` makes them simultaneous.
"""

import numpy as np

from chd_jax.data.events import Events
from chd_jax.data.hashing import draw_event_uniforms
from chd_jax.data.stream import Ticks

_CANDIDATES = 64
_NEAR = 100  # Rounding error grows with a gap's length in ticks, so longer ones are not tested.


def infer_tick(events: Events) -> float:
    """The resolution at which times were recorded, or 0 if none tie.

    That is mostly the smallest gap. But a daily log may have a few rows with an hour as well. So a
    larger gap is taken if nine gaps in ten are multiples of it, and there are ten times as many
    ties as gaps below it.
    """
    gaps = events.compute_gaps()
    positive = np.sort(gaps[gaps > 0])
    ties = len(gaps) - len(positive)
    if ties == 0 or len(positive) == 0:
        return 0.0
    rounding = 2 * np.spacing(np.abs(events.times).max())
    for tick in np.unique(positive[: ties // 10 + 1])[::-1][:_CANDIDATES]:
        multiples = positive[: np.searchsorted(positive, _NEAR * tick)] / tick
        errors = np.abs(multiples - np.round(multiples)) * tick
        if np.mean(errors <= rounding * (1 + multiples)) >= 0.9:
            return float(tick)
    return float(positive[0])


def compute_jittered_gaps(events: Events, tick: float, seed: int) -> np.ndarray:
    """Each event's float64 gap once every time is moved to a uniform point of its tick.

    Events keep their order. The first of a sequence gets 0.
    """
    first = events.is_first()
    gaps = np.where(first, 0.0, np.diff(events.times, prepend=events.times[:1]))
    if tick == 0:
        return gaps
    # Offsets are added to gaps, not to times, where a large origin would round them away.
    offsets = tick * draw_event_uniforms(events, seed)
    overlaps = ~first & (gaps < 0.95 * tick)
    group = np.cumsum(~overlaps) - 1
    crowded = np.flatnonzero(overlaps | np.append(overlaps[1:], False))
    # Events that share a tick take their group's new times in ascending order.
    lead = events.times[crowded] - events.times[np.flatnonzero(~overlaps)[group[crowded]]]
    moved = lead + offsets[crowded]
    offsets[crowded] = moved[np.lexsort((moved, group[crowded]))] - lead
    return np.where(first, 0.0, np.abs(gaps + np.diff(offsets, prepend=0.0)))


def infer_coarse_tick(events: Events) -> float:
    """`infer_tick`, or else a common smallest gap that divides most, as with one row a day."""
    if tick := infer_tick(events):
        return tick
    multiples = events.compute_gaps() / (smallest := events.compute_gaps().min())
    common = (multiples < 1.001).sum() > 4 + len(multiples) / 1000
    whole = np.mean(np.abs(multiples - multiples.round()) < 0.001) >= 0.9
    return float(smallest) if common and whole else 0.0


def is_tied_to_previous(events: Events) -> np.ndarray:
    """Whether each event has the time of the one before it in its sequence."""
    return (np.diff(events.times, prepend=np.nan) == 0) & ~events.is_first()


def compute_canonical_order(events: Events) -> np.ndarray:
    """The events' indices, with those of each tick sorted by what they are, not by their rows."""
    tied, order = is_tied_to_previous(events), np.arange(len(events))
    crowded = np.flatnonzero(tied | np.append(tied[1:], False))
    values = (
        x.gather(crowded).rank("dense").fill_null(0).to_numpy() for x in events.attributes.values()
    )
    keys = [*values, events.marks[crowded], np.cumsum(~tied[crowded])]
    order[crowded] = crowded[np.lexsort(keys)]
    return order


def compute_ticks(gaps: np.ndarray, tied: np.ndarray, tick: float) -> Ticks:
    """How to score events with these gaps, each in the middle of its tick."""
    opens = np.flatnonzero(~tied)
    sizes = np.diff(opens, append=len(tied))
    waits = np.repeat(gaps[opens], sizes)
    shares = np.repeat(np.float32(1 / sizes), sizes)
    return Ticks(tied, waits, shares, np.minimum(waits, np.float32(tick)) / 2)

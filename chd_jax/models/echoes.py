"""Finds sharp delays, such as timeouts and daily cycles, which smooth traces would blur.

For each pair of marks, a run of neighbouring delays is an echo if it is far denser than the delays
on both sides of it, and if that is seen on enough separate occasions.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from chd_jax.data.timeline import Timeline, compute_max_min_cap

_MAX_DELAYS = 2_000_000  # Over all marks. Only common marks are thinned to keep to it.
_SHORTEST_RUN = 6
_FLANK = 2.0  # The width of the surroundings on each side, in widths of the run.
_MIN_CONTRAST = 1.5
_MIN_EVIDENCE = 16.0  # In nats. Chance gives a few million runs about 14 at most.
_MAX_TRIALS = 48  # For each cause.
_NESTING = 3.0  # Overlapping echoes must differ in width by this factor.
NARROWEST_ECHO = 4e-6  # As a share of the delay, since ages are float32.
_DEVIATIONS = 3.3  # In an echo's half-width.


class Echoes(NamedTuple):
    """Bumps in the delay after each cause, as `[kinds, slots]`. An unused slot has no masses."""

    centres: np.ndarray
    widths: np.ndarray  # From the centre to either end. No bump begins before its cause.
    masses: np.ndarray  # `[kinds, slots, marks]`: rough numbers of events that follow a cause.


class Delays(NamedTuple):
    """From one mark to later events, sorted by their mark and then by the delay."""

    values: np.ndarray
    marks: np.ndarray
    moments: np.ndarray  # When the later event came, on one axis for all sequences.


class _Runs(NamedTuple):
    """Intervals of the delay in which one mark is common."""

    begins: np.ndarray  # Indices into the delays.
    ends: np.ndarray
    low: np.ndarray
    high: np.ndarray
    background: np.ndarray  # Delays per unit of time, on the denser side.
    evidence: np.ndarray


def find_echoes(log: Timeline, num_kinds: int, num_marks: int, slots: int, reach: int) -> Echoes:
    """The strongest sharp delays from each kind to the `reach` events that follow it."""
    centres, widths = np.ones((2, num_kinds, slots))
    masses = np.zeros((num_kinds, slots, num_marks))
    moments = np.cumsum(log.compute_gaps())
    most = compute_max_min_cap(np.bincount(log.kinds), _MAX_DELAYS // reach)
    for kind in range(num_kinds):
        causes = log.sample(kind, most)
        delays = _collect_delays(log, moments, causes, reach)
        for slot, (centre, width) in enumerate(find_bumps(delays, log.tick, slots)):
            centres[kind, slot], widths[kind, slot] = centre, width
            masses[kind, slot] = count_excess(delays, centre, width, num_marks) / len(causes)
    return Echoes(centres, widths, masses)


def _collect_delays(log: Timeline, moments: np.ndarray, causes: np.ndarray, reach: int) -> Delays:
    later = causes[:, None] + np.arange(1, reach + 1)
    rows, columns = np.nonzero(later < log.get_sequence_bounds(causes)[1][:, None])
    later = later[rows, columns]
    values = log.times[later] - log.times[causes[rows]]
    return sort_delays(values, log.marks[later], moments[later], log.tick)


def sort_delays(values: np.ndarray, marks: np.ndarray, moments: np.ndarray, tick: float) -> Delays:
    """Returns the positive delays, each moved to a random point of its tick."""
    # As in the likelihood. It also keeps the clock's own grid from looking like echoes.
    values = values - tick * np.random.default_rng(0).random(len(values))
    order = np.argsort(values)[np.count_nonzero(values <= 0) :]
    order = order[np.argsort(marks[order].astype(np.uint16), kind="stable")]
    return Delays(values[order], marks[order], moments[order])


def find_bumps(delays: Delays, tick: float, slots: int) -> list[tuple[float, float]]:
    """The centres and widths of distinct bumps, from the best supported down."""
    if len(delays.values) < _SHORTEST_RUN:
        return []
    runs = _find_dense_runs(delays, tick)
    evidence, checked = runs.evidence.copy(), np.zeros(len(runs.low), bool)
    spans, marks = runs.high - runs.low, delays.marks[runs.begins]
    bumps: list[tuple[float, float]] = []
    for _ in range(_MAX_TRIALS):
        if len(bumps) == slots or evidence.max(initial=0) < _MIN_EVIDENCE:
            break
        best = evidence.argmax()
        overlaps = (runs.low < runs.high[best]) & (runs.high > runs.low[best])
        similar = overlaps & (np.abs(np.log(spans / spans[best])) < np.log(_NESTING))
        if checked[best]:
            bumps.append(_fit_bump(delays, _Runs(*(field[best] for field in runs)), tick))
            evidence[similar] = 0
        else:
            # Two bursts give many equal delays, but they are one coincidence.
            begin, end = runs.begins.item(best), runs.ends.item(best)
            moments: np.ndarray = np.sort(delays.moments[begin:end])
            occasions = 1 + np.count_nonzero(np.diff(moments) > spans[best])
            same = similar & (marks == marks[best]) & ~checked
            evidence[same] *= occasions / len(moments)
            checked |= same
    return bumps


def _find_dense_runs(delays: Delays, tick: float) -> _Runs:
    """The runs, of any length, that would be significant if the delays were independent."""
    values, marks, _ = delays
    lengths = _SHORTEST_RUN * 2 ** np.arange(int(np.log2(len(values) / _SHORTEST_RUN)) + 1)
    # A broad bump stands out only within a narrow range of lengths.
    lengths = np.append(lengths, lengths[5:] * 3 // 4)
    starts = [np.arange(0, len(values) - length + 1, length // 2) for length in lengths]
    first = np.concatenate(starts)
    last = first + np.repeat(lengths - 1, [len(x) for x in starts])
    middle = (values[first] + values[last]) / 2
    span: np.ndarray = values[last] - values[first]
    span = span.clip(min=NARROWEST_ECHO * middle).clip(min=tick)
    narrow = (marks[first] == marks[last]) & (span < middle / 2)
    first, middle, span = first[narrow], middle[narrow], span[narrow]

    # Each mark has a stretch of one sorted axis, so that one search serves them all.
    stretch = 4 * values.max()
    low, high = middle - span / 2, middle + span / 2
    left, right = np.minimum(_FLANK * span, low), _FLANK * span
    edges = np.stack([low - left, low, high, high + right]) + stretch * marks[first]
    positions = np.searchsorted(values + stretch * marks, edges)
    before, inside, after = np.diff(positions, axis=0)
    background = np.maximum(before / left, after / right)
    dense = np.flatnonzero(inside > _MIN_CONTRAST * background * span)
    evidence = np.minimum(
        _log_ratio(inside[dense], before[dense], (left / span)[dense]),
        _log_ratio(inside[dense], after[dense], _FLANK),
    )
    strong = evidence >= _MIN_EVIDENCE
    fields = positions[1], positions[2], low, high, background
    return _Runs._make([*(field[dense[strong]] for field in fields), evidence[strong]])


def _log_ratio(inside: np.ndarray, beside: np.ndarray, flank: np.ndarray | float) -> np.ndarray:
    """The log likelihood ratio of two rates against one, with `beside` `flank` times as wide."""
    expected = (inside + beside) / (1 + flank)
    return xlogy(inside, inside / expected) + xlogy(beside, beside / (flank * expected))


def _fit_bump(delays: Delays, run: _Runs, tick: float) -> tuple[float, float]:
    """Fits a Gaussian over a flat background by EM, since a run's ends are coarse."""
    centre, span = (run.low + run.high) / 2, run.high - run.low
    near = (delays.marks == delays.marks[run.begins]) & (np.abs(delays.values - centre) < 2 * span)
    values, deviation, count = delays.values[near], span / 3, run.ends - run.begins
    narrowest = max(tick, NARROWEST_ECHO * centre)
    for _ in range(8):
        peak = count / (deviation * np.sqrt(2 * np.pi))
        bump = peak * np.exp(-0.5 * ((values - centre) / deviation) ** 2)
        shares = bump / (bump + max(run.background, 1e-3 * peak))
        count, centre = shares.sum(), np.average(values, weights=shares)
        variance = np.average((values - centre) ** 2, weights=shares)
        deviation = max(np.sqrt(variance), narrowest / _DEVIATIONS)
    return centre, min(_DEVIATIONS * deviation, centre)


def count_excess(delays: Delays, centre: float, width: float, num_marks: int) -> np.ndarray:
    """How many more events of each mark are in a bump's core than around it, and a few at least."""
    distances = np.abs(delays.values - centre) / width
    core, around = (
        np.bincount(delays.marks[chosen], minlength=num_marks)
        for chosen in (distances < 0.6, (distances > 1) & (distances < 1.6))
    )
    return np.maximum(core - around - 2 * np.sqrt(core + around), 0.1)

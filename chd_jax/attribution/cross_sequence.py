"""Whether links act across sequences, so that the log is clearer when read as one sequence."""

import math

import numpy as np
from scipy.special import rel_entr

from chd_jax.data.events import Events
from chd_jax.data.observation import has_shared_clock
from chd_jax.data.timeline import subsample_evenly

_MAX_EVENTS = 200_000
_SUCCESSORS = 8
_MAX_DELAY = 2.0  # In median gaps of the merged log.
_MIN_EVIDENCE = 5.0  # In nats, beyond log(possible pairs).


def count_ordered_pairs(events: Events, marks: np.ndarray) -> tuple[int, int]:
    """Counts the pairs of marks that come in one order far more often than in the other.

    Events are neighbours if they are close in time. A busy period or an incident puts two marks
    close together too, but in no fixed order.

    Returns:
      The count among neighbours of the same sequence, and that among those of different sequences.
    """
    if not has_shared_clock(events) or np.count_nonzero(events.lengths) < 2:
        return 0, 0
    order, mark_count = np.argsort(events.times, kind="stable"), int(marks.max()) + 1
    min_evidence = _MIN_EVIDENCE + 2 * math.log(mark_count)
    positions = subsample_evenly(np.arange(len(order) - _SUCCESSORS), _MAX_EVENTS)[:, None]
    earlier, later = np.broadcast_arrays(
        order[positions], order[positions + np.arange(1, _SUCCESSORS + 1)]
    )
    gaps, delays = np.diff(events.times[order]), events.times[later] - events.times[earlier]
    is_ordered = (delays > 0) & (marks[earlier] != marks[later])
    if not is_ordered.any():
        return 0, 0
    is_ordered &= delays <= _MAX_DELAY * np.median(gaps[gaps > 0])
    is_within, counts = events.find_sequences(earlier) == events.find_sequences(later), []
    for is_chosen in (is_ordered & is_within, is_ordered & ~is_within):
        # Each event counts once for each mark that follows it, so that a burst adds little.
        distinct = np.unique(earlier[is_chosen] * mark_count + marks[later[is_chosen]])
        first, second = marks[distinct // mark_count].astype(int), distinct % mark_count
        keys = np.minimum(first, second) * mark_count + np.maximum(first, second)
        indices = np.unique(keys, return_inverse=True)[1]
        totals, forward = np.bincount(indices), np.bincount(indices, first < second)
        evidence = rel_entr(forward, totals / 2) + rel_entr(totals - forward, totals / 2)
        is_lopsided = np.abs(forward - totals / 2) > totals / 4
        counts.append(int(np.sum(is_lopsided & (evidence > min_evidence))))
    return counts[0], counts[1]

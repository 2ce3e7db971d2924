"""Marks that share a tick far beyond chance. The clock cannot say which of them causes which."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.special import rel_entr

from chd_jax.data.events import Events
from chd_jax.data.ties import is_tied_to_previous


class Simultaneity(NamedTuple):
    """The pairs of marks that come together, and the events in which they do."""

    pairs: np.ndarray  # [pairs, 3]: two marks and the number of ticks with both, the most first.
    partners: np.ndarray  # [events]: an event of the same tick with a paired mark, or −1.


def find_simultaneous_marks(
    events: Events,
    marks: np.ndarray,
    tick: float,
    link_evidence: float = 5.0,
    min_ratio: float = np.e,
) -> Simultaneity:
    """Compares how often two marks share a tick with how often they are one tick apart.

    Busy periods and schedules raise both counts alike. A cause that is faster than the clock raises
    only the first, and at most one of the two orders of the second.

    Args:
      events: the log.
      marks: `[events]`, the model's marks.
      tick: the resolution of `events.times`, or 0 if no events are simultaneous.
      link_evidence: the nats that a pair must gain, beyond log(possible pairs).
      min_ratio: how many times as often as by chance a pair must share a tick.
    """
    is_tied, partners = is_tied_to_previous(events), np.full(len(events), -1)
    if not (tick and is_tied.any()):
        return Simultaneity(np.zeros((0, 3), int), partners)
    tick_indices, openers, mark_count = (
        np.cumsum(~is_tied) - 1,
        np.flatnonzero(~is_tied),
        marks.max() + 1,
    )
    # One entry for each tick and mark, which holds the index of such an event, plus 1.
    _, distinct = np.unique(tick_indices * mark_count + marks, return_index=True)
    members = scipy.sparse.csr_array((distinct + 1, (tick_indices[distinct], marks[distinct])))
    presence = (members > 0).astype(np.int64)
    gaps = np.diff(events.times[openers])
    adjacent = np.flatnonzero((gaps < 1.5 * tick) & ~events.is_first()[openers[1:]])
    shared = scipy.sparse.triu(presence.T @ presence, 1).tocoo()
    if shared.nnz == 0:
        return Simultaneity(np.zeros((0, 3), int), partners)
    first, second, counts = shared.row, shared.col, shared.data
    successive = (presence[adjacent].T @ presence[adjacent + 1]).tocsr()
    chance = np.minimum(successive[first, second], successive[second, first])
    means = (counts + chance) / 2
    evidence = rel_entr(counts, means) + rel_entr(chance, means)
    is_paired = (counts > min_ratio * chance) & (evidence > link_evidence + np.log(shared.nnz))
    pairs = np.column_stack([first, second, counts])[is_paired]
    pairs = pairs[np.argsort(-pairs[:, 2], kind="stable")]
    if len(pairs) == 0:
        return Simultaneity(pairs, partners)

    # Each event takes the mark of its tick with which it is paired most often.
    strengths = scipy.sparse.csr_array((pairs[:, 2], pairs[:, :2].T), (mark_count, mark_count))
    tied = np.flatnonzero(is_tied | np.append(is_tied[1:], False))
    options = members[tick_indices[tied]].tocoo()
    scores = (strengths + strengths.T)[marks[tied[options.row]], options.col]
    order = np.argsort(scores, kind="stable")[np.count_nonzero(scores == 0) :]
    partners[tied[options.row[order]]] = options.data[order] - 1
    return Simultaneity(pairs, partners)

"""Beam search over subsets: growing one from nothing, and shrinking one that is known."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

from chd_jax.data.hashing import hash_integers
from chd_jax.search.contest import compute_best_violations, select_smallest
from chd_jax.search.problem import SUFFICIENCY, Problem

# After each success, `shrink` drops two events and then adds two, over and over. So it keeps
# passing through subsets that are one event smaller than its best.
_ADDS = np.array([False, False, True, True])


class Beam(NamedTuple):
    """Subsets, sorted by window and then from best to worst."""

    window_indices: np.ndarray
    subsets: np.ndarray
    violations: np.ndarray  # Of the constraint that is further from holding.
    sides: np.ndarray  # Which constraint that is.

    def take(self, index: np.ndarray) -> Self:
        return type(self)(*(field[index] for field in self))

    def select_best(self) -> Self:
        """Each window's best subset, where that is an explanation."""
        return self.take((np.diff(self.window_indices, prepend=-1) != 0) & (self.violations <= 0))


def run_forward_beam(problem: Problem, width: int, known: np.ndarray) -> np.ndarray:
    """Adds events to ∅ until both constraints hold, or it is as large as the `known` answer."""
    best = known.copy()
    beam = _init_beam(np.zeros_like(known))
    while len(beam.window_indices):
        beam = beam.take(beam.subsets.sum(axis=1) + 1 < best.sum(axis=1)[beam.window_indices])
        beam = _advance_beam(
            problem, beam, problem.valid[beam.window_indices] & ~beam.subsets, width
        )
        winners = beam.select_best()
        best[winners.window_indices] = winners.subsets
    return best


def run_tabu_search(
    problem: Problem, known: np.ndarray, width: int, max_stalled_moves: int, addable: np.ndarray
) -> np.ndarray:
    """Looks for smaller explanations near the `known` ones: a tabu search that drops and adds.

    Args:
      problem: the windows.
      known: an explanation of each.
      width: the subsets that a window keeps after each move.
      max_stalled_moves: the moves without a smaller explanation after which a window stops.
      addable: [W, H], the events that may be added.
    """
    best = known.copy()
    beam = _init_beam(known)
    idle = np.zeros(len(known), int)
    visited = _hash_subsets(beam.window_indices, beam.subsets)
    while len(beam.window_indices):
        beam = beam.take(((idle < max_stalled_moves) & (best.sum(axis=1) > 1))[beam.window_indices])
        adding = _ADDS[idle[beam.window_indices] % len(_ADDS), None]
        allowed = np.where(adding, addable[beam.window_indices] & ~beam.subsets, beam.subsets)
        beam = _advance_beam(problem, beam, allowed, width, visited)
        visited = np.append(visited, _hash_subsets(beam.window_indices, beam.subsets))
        idle += 1
        winners = beam.select_best()
        winners = winners.take(
            winners.subsets.sum(axis=1) < best.sum(axis=1)[winners.window_indices]
        )
        best[winners.window_indices], idle[winners.window_indices] = winners.subsets, 0
    return best


def _init_beam(subsets: np.ndarray) -> Beam:
    count = len(subsets)
    return Beam(np.arange(count), subsets, np.zeros(count), np.full(count, SUFFICIENCY))


def _hash_slots(history: int) -> np.ndarray:
    return hash_integers(np.arange(history))


def _hash_subsets(window_indices: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    """A hash of each subset: the XOR of its events' keys, so one more XOR gives a neighbour's."""
    history = subsets.shape[1]
    return hash_integers(window_indices + history) ^ np.bitwise_xor.reduce(
        subsets * _hash_slots(history), 1
    )


def _advance_beam(
    problem: Problem, beam: Beam, allowed: np.ndarray, width: int, visited: np.ndarray | None = None
) -> Beam:
    """Each window's `width` best new subsets among those one allowed flip away."""
    parents, slots = np.nonzero(allowed)
    keys = (
        _hash_subsets(beam.window_indices, beam.subsets)[parents]
        ^ _hash_slots(allowed.shape[1])[slots]
    )
    seen = keys[:0] if visited is None else visited
    firsts = pl.Series(np.concatenate([seen, keys])).is_first_distinct().to_numpy()
    fresh = np.flatnonzero(firsts[len(seen) :])
    window_indices, subsets, _, sides = beam.take(parents[fresh])
    subsets[np.arange(len(fresh)), slots[fresh]] ^= True
    own, other = compute_best_violations(problem, window_indices, subsets, sides, width)
    scored = Beam(window_indices, subsets, np.maximum(own, other), sides ^ (other > own))
    return scored.take(select_smallest(scored.window_indices, scored.violations, width))

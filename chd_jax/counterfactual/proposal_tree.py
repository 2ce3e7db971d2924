"""The proposals of one replay, which grow as the replay accepts them."""

import numpy as np

from chd_jax.counterfactual.proposals import Proposals, Proposer
from chd_jax.counterfactual.segments import Segments
from chd_jax.data.observed_log import ObservedLog

_MAX_LOOKBACK = 4096  # Events before a segment that can have children in it.
_SPECULATION_SHARE, _MIN_SPECULATION = 0.5, 1000  # Of the replayed events, and in proposals.
_MAX_SPECULATIVE_GENERATIONS = 30


class ProposalTree:
    """Proposals, whose ids follow those of the log's events.

    Attributes:
      proposals: each comes after its parent.
      kinds: `[proposals]`.
      roots: `[proposals]`, the index of each one's ancestor in the first generation.
      is_replayed: `[events]`, whether a segment holds each.
    """

    def __init__(
        self, log: ObservedLog, proposer: Proposer, segments: Segments, is_sparse: bool
    ) -> None:
        def build_range_mask(begins: np.ndarray) -> np.ndarray:
            opened, closed = (
                np.bincount(x, minlength=len(log) + 1) for x in (begins, segments.ends)
            )
            return (opened - closed).cumsum()[:-1] > 0

        self._log, self._proposer = log, proposer
        self.is_replayed = is_parent = np.full(len(log), len(segments.begins) > 0)
        if log.neighbours is None:  # Otherwise each segment is a period of all sequences.
            firsts = log.offsets[log.sequences[segments.begins]]
            self.is_replayed = build_range_mask(segments.begins)
            is_parent = build_range_mask(np.maximum(firsts, segments.begins - _MAX_LOOKBACK))
        self.proposals = proposer.draw_first_generation(self.is_replayed, is_parent, is_sparse)
        self.kinds = proposer.draw_kinds(self.proposals.marks)
        self.roots, self._is_expanded = np.arange(len(self.kinds)), np.zeros(len(self.kinds), bool)
        self._expand_speculatively(self.roots)

    def is_unexpanded(self, ids: np.ndarray) -> np.ndarray:
        """Returns whether each point is a proposal whose children were not drawn yet."""
        return ~np.append(self._is_expanded, True)[(ids - len(self._log)).clip(-1)]

    def estimate_child_count(self, ids: np.ndarray) -> float:
        """Returns about how many children these proposals have. In a hub, each has thousands."""
        indices = ids - len(self._log)
        return self._proposer.estimate_child_count(
            self.proposals.times[indices], self.kinds[indices]
        )

    def expand_points(self, ids: np.ndarray) -> np.ndarray:
        """Draws the children of these proposals, and returns the times of all new ones."""
        count = len(self.kinds)
        self._expand_speculatively(self._add_children(ids - len(self._log)))
        return self.proposals.times[count:]

    def _expand_speculatively(self, indices: np.ndarray) -> None:
        """Draws further generations while they cost less than the pass that they may save."""
        budget = max(_SPECULATION_SHARE * self.is_replayed.sum(), _MIN_SPECULATION)
        for _ in range(_MAX_SPECULATIVE_GENERATIONS):
            budget -= self.estimate_child_count(len(self._log) + indices)
            if budget < 0 or len(indices) == 0:
                break
            indices = self._add_children(indices)

    def _add_children(self, indices: np.ndarray) -> np.ndarray:
        count, offset = len(self.kinds), len(self._log)
        children = self._proposer.draw_children(
            offset + indices, self.proposals.times[indices], self.kinds[indices], self.is_replayed
        )
        self._is_expanded[indices] = True
        self._is_expanded = np.append(self._is_expanded, np.zeros(len(children.times), bool))
        self.roots = np.append(self.roots, self.roots[children.parents - offset])
        self.kinds = np.append(self.kinds, self._proposer.draw_kinds(children.marks))
        self.proposals = Proposals.from_parts([self.proposals, children])
        return np.arange(count, len(self.kinds))

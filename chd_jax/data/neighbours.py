"""The events that each sequence can read from its neighbours, on a clock that all share.

A sequence reads a few *channels*, each a list of events in time order. Most sequences copy their
events into one channel for each neighbour. A hub would make too many copies, so it has a channel of
its own, which its neighbours read as well. If all sequences are joined, there is a single channel.
"""

import dataclasses
from typing import Self

import numpy as np
import scipy.sparse

_COPIES_PER_EVENT, _MIN_COPIES = 3, 1_000_000


@dataclasses.dataclass(frozen=True, eq=False)
class Neighbours:
    """The channels of one log.

    Attributes:
      adjacency: `[sequences, sequences]`, or None if all are joined.
      times: `[events]`, since the log's first event, in the model's unit.
      stride: a time beyond the end of observation.
      writes: `[sequences, channels]`, the channels that hold each sequence's events.
      reads: `[sequences, channels]`, those that each sequence reads.
    """

    adjacency: scipy.sparse.csr_array | None
    times: np.ndarray
    stride: float
    writes: scipy.sparse.csr_array
    reads: scipy.sparse.csr_array

    @classmethod
    def from_adjacency(
        cls,
        adjacency: scipy.sparse.csr_array | None,
        lengths: np.ndarray,
        times: np.ndarray,
        end: float,
    ) -> Self:
        """Builds the channels of sequences with `lengths` events, observed until `end`."""
        if adjacency is None:
            single = scipy.sparse.csr_array(np.ones((len(lengths), 1), np.int32))
            return cls(None, times, 2 * end + 1, single, single)
        degrees = np.diff(adjacency.indptr)
        order, is_hub = np.argsort(degrees, kind="stable"), np.zeros(len(lengths), bool)
        budget = max(_COPIES_PER_EVENT * len(times), _MIN_COPIES)
        is_hub[order] = (degrees * lengths)[order].cumsum() > budget
        identity = scipy.sparse.eye_array(len(lengths), dtype=np.int32, format="csr")
        copied = scipy.sparse.diags_array(~is_hub, dtype=np.int32) @ adjacency
        writes = scipy.sparse.hstack([copied, identity[:, is_hub]], "csr")
        reads = scipy.sparse.hstack([identity, adjacency[:, is_hub]], "csr")
        writes.eliminate_zeros()
        return cls(adjacency, times, 2 * end + 1, writes, reads)

    def count_neighbours(self, sequences: np.ndarray) -> np.ndarray:
        if self.adjacency is None:
            return np.full(len(sequences), self.reads.shape[0] - 1)
        return np.diff(self.adjacency.indptr)[sequences]

    def draw_neighbours(self, sequences: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Returns a uniform neighbour of each of `sequences`, all of which must have one."""
        ranks = rng.integers(self.count_neighbours(sequences))
        if self.adjacency is None:
            return ranks + (ranks >= sequences)
        return self.adjacency.indices[self.adjacency.indptr[sequences] + ranks]

    def list_entries(self, events: np.ndarray, sequences: np.ndarray) -> tuple[np.ndarray, ...]:
        """Returns each copy of `events` as its event, channel and time, sorted by the last two.

        Channels lie end to end on the axis of those times, `stride` apart.
        """
        rows, channels = self.writes[sequences].nonzero()
        keys = channels * self.stride + self.times[events[rows]]
        order = np.argsort(keys, kind="stable")
        return events[rows[order]], channels[order], keys[order]

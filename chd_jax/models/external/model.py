"""A trained model that is known only by its intensities."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from chd_jax.data.stream import Stream
from chd_jax.errors import InputError

# `intensities(marks, times, gaps, elapsed)`: of B sequences of L events, λ of every mark at K times
# after each of the last n events. The shapes are [B, L] thrice and [B, n, K], giving [B, n, K, M].
Intensities = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]

_CELLS = 2**16  # Events times points in time, a call. More would leave the cache.
_LEAST_RATE = 1e-30
# Gauss-Legendre's rule in the cube root of time, since λ changes fastest just after an event.
_ROOTS, _SHARES = np.polynomial.legendre.leggauss(16)
_NODES, _WEIGHTS = ((_ROOTS + 1) / 2) ** 3, 1.5 * _SHARES * ((_ROOTS + 1) / 2) ** 2


class Sequences(NamedTuple):
    """B sequences of one length."""

    marks: np.ndarray
    times: np.ndarray  # float64, since the first event of the whole sequence.

    @classmethod
    def from_stream(cls, log: Stream) -> "Sequences":
        """A whole log, flat, from which to `take` sequences."""
        return cls(log.marks.astype(np.int64), log.compute_times())

    def take(self, index: Any) -> "Sequences":
        return Sequences(self.marks[index], self.times[index])


@dataclasses.dataclass(frozen=True, eq=False)
class ExternalModel:
    """Gives `intensities` our unit of time, which is `unit` of its own."""

    name: str
    intensities: Intensities
    num_marks: int
    unit: float = 1.0

    def compute_rates(self, events: Sequences, elapsed: np.ndarray) -> np.ndarray:
        """[B, n, K, marks]: λ, each time `elapsed` after each of the last n events."""
        size = max(1, _CELLS // (events.marks.shape[1] * elapsed.shape[2]))
        parts = [slice(begin, begin + size) for begin in range(0, len(elapsed), size)]
        return np.concatenate([self._call_model(events.take(x), elapsed[x]) for x in parts])

    def compute_hazard_and_rates(
        self, events: Sequences, count: int, skipped: np.ndarray | float | None = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Σₖ Λₖ [B, count] and λ [B, count, marks] at each of the last `count` events.

        Λ leaves out the first `skipped` of each wait. With None, it is not wanted.
        """
        waits, before = np.diff(events.times)[:, -count:, None], events.take(np.s_[:, :-1])
        if skipped is None:
            return np.zeros(waits.shape[:2]), self.compute_rates(before, waits)[:, :, 0]
        lengths = waits - np.asarray(skipped)[..., None]
        rates = self.compute_rates(before, np.dstack([waits - lengths * (1 - _NODES), waits]))
        return lengths[..., 0] * (rates[:, :, :-1].sum(axis=-1) @ _WEIGHTS), rates[:, :, -1]

    def _call_model(self, events: Sequences, elapsed: np.ndarray) -> np.ndarray:
        times = self.unit * events.times
        gaps = np.diff(times, prepend=times[:, :1])
        rates = np.asarray(self.intensities(events.marks, times, gaps, self.unit * elapsed))
        if rates.shape != (*elapsed.shape, self.num_marks):
            raise InputError(
                f"The model gave intensities of shape {rates.shape}. For `elapsed` of shape "
                f"{elapsed.shape}, it must add an axis of {self.num_marks} marks."
            )
        if not (rates.min() >= 0 and rates.max() < np.inf):
            raise InputError(
                "The model gave intensities that are negative or not finite. They must be rates, "
                "not their logarithms. Check time_unit too."
            )
        return np.maximum(self.unit * rates, _LEAST_RATE)


def group_by_length(
    events: Sequences, present: np.ndarray
) -> Iterator[tuple[np.ndarray, Sequences]]:
    """The rows that have the same number of `present` events, and those events. None is padding."""
    lengths = present.sum(axis=1)
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        yield rows, Sequences(*(x[rows][present[rows]].reshape(len(rows), length) for x in events))

"""One mark's rate at its events and at control points, with any causes deleted.

Every figure of a link is computed from this, so it is the same code for every model.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Protocol

import numpy as np
import scipy.sparse

from chd_jax.data.observed_log import Points
from chd_jax.models.links.background import estimate_susceptibilities
from chd_jax.models.links.history import HistoryIndex

_MIN_CONTROLS_PER_EVENT, _MAX_CONTROLS_PER_EVENT, _MIN_CONTROLS = 2, 12, 1500
_MAX_SPARE_CONTROLS = 10_000
_MAX_BLOCK_SIZE, _MIN_BLOCK_COUNT = 256, 30
_PERIOD_COUNT = 128


def choose_control_count(event_count: int, max_events: int) -> int:
    """Returns the number of controls. A mark with few events spends its spare budget on more."""
    spare = min(_MAX_CONTROLS_PER_EVENT * event_count, max_events, _MAX_SPARE_CONTROLS)
    return max(_MIN_CONTROLS_PER_EVENT * event_count, spare, _MIN_CONTROLS)


@dataclasses.dataclass(frozen=True, eq=False)
class RateSample:
    """A sample of one mark's events, followed by control points that integrate its rate.

    Attributes:
      index: the log.
      mark: the effect.
      points: the events, and then the controls.
      event_count: how many of `points` are events.
      sampled_share: their share of the mark's scored events.
      weights: `[controls]`, such that Σ weights · λ estimates the integral of λ over the log.
      causes: `[causes]`, the ascending kinds on which the rate can depend.
      attributed_counts: `[causes]`, parent probabilities summed over all of the mark's events.
      compute_rates: maps some `causes` to λ `[points]` without their events.
      sample_delays: maps a cause to the delays of its children, and a weight for each.
      sharp_ranges: for some causes, disjoint delays `[ranges, 2]` that traces cannot resolve.
    """

    index: HistoryIndex
    mark: int
    points: Points
    event_count: int
    sampled_share: float
    weights: np.ndarray
    causes: np.ndarray
    attributed_counts: np.ndarray
    compute_rates: Callable[[tuple[int, ...]], np.ndarray]
    sample_delays: Callable[[int], tuple[np.ndarray, np.ndarray]]
    sharp_ranges: dict[int, np.ndarray] = dataclasses.field(default_factory=dict)

    def integrate_rates(self, *deleted: int) -> np.ndarray:
        """Returns `[controls]`: the events that each stands for, without the `deleted` kinds."""
        return self.weights * self.compute_rates(deleted)[self.event_count :]

    def estimate_susceptibilities(self, *deleted: int) -> np.ndarray:
        """Returns `[controls]`: each sequence's own factor, without the `deleted` kinds."""
        events, controls = np.split(self.index.log.sequences[self.points.first], [self.event_count])
        return estimate_susceptibilities(events, controls, self.integrate_rates(*deleted))[1]

    @functools.cached_property
    def fitted_counts(self) -> np.ndarray:
        """`[controls]`: `integrate_rates` times the susceptibilities, with no kind deleted."""
        return self.integrate_rates() * self.estimate_susceptibilities()

    @functools.cached_property
    def blocks(self) -> np.ndarray:
        """`[points]`: the first event of each point's block of consecutive events.

        Blocks stay within a sequence, and count as independent of each other. With a topology, a
        block is a period of all sequences, and is named by a number below the log's length.
        """
        if (log := self.index.log).neighbours:
            periods = log.get_shared_times(self.points)[0] / log.neighbours.stride * 2
            return (periods * min(_PERIOD_COUNT, len(log) - 1)).astype(int).clip(0, len(log) - 1)
        size = np.clip(len(self.index.log) // _MIN_BLOCK_COUNT, 1, _MAX_BLOCK_SIZE)
        first, stop, _ = self.points
        return first + (stop - 1 - first) // size * size

    @functools.cached_property
    def block_sums(self) -> scipy.sparse.csr_array:
        """`[blocks, points]`: the matrix that sums values within each of `blocks`."""
        rows = np.unique(self.blocks, return_inverse=True)[1]
        return scipy.sparse.csr_array(
            (np.ones(len(rows), np.float32), (rows, np.arange(len(rows))))
        )


class RateSampler(Protocol):
    """Draws the `RateSample` of any mark of one log, under one model."""

    index: HistoryIndex
    events_by_mark: list[np.ndarray]  # The scored events.
    work_budget: int  # Events times causes that the samples of all marks may have together.

    @property
    def linked_marks(self) -> np.ndarray:
        """The marks whose rates can depend on the history."""

    def draw_sample(self, mark: int, max_events: int, focus: int | None = None) -> RateSample:
        """Returns a sample with up to `max_events` events, and controls soon after `focus`."""

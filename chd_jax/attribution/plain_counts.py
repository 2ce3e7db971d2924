"""How often an effect follows a cause, and comparable moments without it. No model is involved."""

from typing import NamedTuple

import numpy as np

from chd_jax.data.observed_log import Points
from chd_jax.data.timeline import subsample_evenly
from chd_jax.models.links.history import HistoryIndex

_MAX_MATCHED_EVENTS, _CONTROL_DRAWS = 4000, 16_000
_MIN_CONTROLS, _MAX_INSTANCES = 10, 5
_TOLERANCE = 1e-6  # Gaps are float32, and a delay of exactly the window must count.


class PlainCounts(NamedTuple):
    """Shares of moments that the effect follows within a window."""

    cause_count: int
    with_cause: float
    without_cause: float | None  # None if the log has too few comparable moments.
    z_score: float  # Of `with_cause` − `without_cause`, or 0.
    followed: np.ndarray  # A few of the cause events that the effect follows.
    unfollowed: np.ndarray  # A few of the others.

    def is_contrary_to(self, raises: bool, min_z_score: float = 2.0) -> bool:
        """Returns whether the counts go against a link's direction by `min_z_score` or more."""
        if raises and self.with_cause == 0:
            return True
        return self.z_score * (1 if raises else -1) < -min_z_score


class PlainCounter:
    """Counts in one log.

    A moment is comparable with a cause event if it lies as long after an event of the same kind as
    the cause lies after its predecessor, with no event between. So it is at the same step of a
    workflow, or in as busy a period. It counts only if no cause lies within the window of it.
    """

    def __init__(self, index: HistoryIndex) -> None:
        self._index, self._log, log = index, index.log, index.log
        self._sorted_durations = np.sort(log.durations)
        self._cumulative_durations = log.durations.cumsum()
        keys = self._compute_keys(log.kinds, log.durations)
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]

    def count_pairs(
        self, causes: np.ndarray, effect_kinds: list[int], window: float
    ) -> PlainCounts:
        """Counts how often an event of one of `effect_kinds` lies within `window` after `causes`.

        Those are ascending indices into the log, and `window` is in the model's unit.
        """
        is_followed = self.find_followed(causes, effect_kinds, window)
        with_cause = float(is_followed.mean())
        instances = [subsample_evenly(causes[is_followed == x], _MAX_INSTANCES) for x in (1, 0)]
        log, window = self._log, window * (1 + _TOLERANCE)
        anchors, times = self._draw_comparable_moments(
            subsample_evenly(causes, _MAX_MATCHED_EVENTS)
        )
        sequences = log.sequences[anchors]
        # For a link of a mark with itself, a later cause is the effect.
        ends = times if log.kinds[causes[0]] in effect_kinds else times + window
        is_free = self._count_events(causes, sequences, times - window, ends) == 0
        if (control_count := len(np.unique(anchors[is_free]))) < _MIN_CONTROLS:
            return PlainCounts(len(causes), with_cause, None, 0.0, *instances)
        without = np.mean(self._has_effect(sequences, times, effect_kinds, window)[is_free])
        mean = (with_cause + without) / 2
        error = np.sqrt(mean * (1 - mean) * (1 / len(causes) + 1 / control_count)) + 1e-9
        z_score = (with_cause - without) / error
        return PlainCounts(len(causes), with_cause, float(without), z_score, *instances)

    def find_followed(
        self, causes: np.ndarray, effect_kinds: list[int], window: float
    ) -> np.ndarray:
        """Returns whether an effect follows each of `causes`, as in `count_pairs`."""
        sequences, times = self._log.sequences[causes], self._log.times[causes]
        return self._has_effect(sequences, times, effect_kinds, window * (1 + _TOLERANCE))

    def _has_effect(
        self, sequences: np.ndarray, times: np.ndarray, effect_kinds: list[int], window: float
    ) -> np.ndarray:
        log = self._log
        first, end, counts = log.offsets[sequences], log.offsets[sequences + 1], 0 * sequences
        for kind in effect_kinds:
            if not self._index.is_neighbour_kind(kind):
                counts += self._count_events(
                    self._index.get_events(kind), sequences, times, times + window
                )
                continue
            # The history just after the window holds all of it, without the cause's own tick.
            later = times + window + max(log.tick / 2, log.resolution / log.scale * 0.75)
            points = Points(first, log.times.searchsorted(later).clip(first + 1, end), later)
            age = later[0] - times[0] if len(times) else 0
            counts += self._index.count_events(kind, points, 0, age - window * _TOLERANCE * 10)
        return counts > 0

    def _count_events(
        self, events: np.ndarray, sequences: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> np.ndarray:
        log = self._log
        bounds = (events.searchsorted(log.offsets[sequences + x]) for x in (0, 1))
        begin, end = log.times[events].searchsorted([low, high], "right").clip(*bounds)
        return end - begin

    def _compute_keys(self, kinds: np.ndarray, durations: np.ndarray) -> np.ndarray:
        """Returns integers that order intervals by the kind that opens them, then by duration."""
        ranks = self._sorted_durations.searchsorted(durations)
        return kinds.astype(int) * (len(self._log) + 1) + ranks

    def _draw_comparable_moments(self, causes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the event before each moment, and its time."""
        log, rng = self._log, np.random.default_rng(0)
        causes = np.sort(np.resize(causes, _CONTROL_DRAWS))  # Sorted keys are found sooner.
        previous = log.stops[causes] - 1
        gaps = (log.times[causes] - log.times[previous]).clip(0)
        low, high = (
            self._keys.searchsorted(self._compute_keys(log.kinds[previous], x))
            for x in (gaps, np.full(len(gaps), np.inf))
        )
        anchors = self._order.take(
            low + (rng.random(len(low)) * (high - low)).astype(np.int64), mode="clip"
        )
        # A cause that opens its sequence is compared with any observed moment.
        is_first = previous < log.offsets[log.sequences[causes]]
        cumulative = self._cumulative_durations
        anchors[is_first] = cumulative[:-1].searchsorted(
            rng.uniform(0, cumulative[-1], is_first.sum())
        )
        gaps[is_first] = log.durations[anchors[is_first]] * rng.random(is_first.sum())
        return anchors, log.times[anchors] + gaps

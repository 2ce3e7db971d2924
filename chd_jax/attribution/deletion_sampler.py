"""`RateSample`s under any model, from deletions among the events that `why` may list."""

import functools
from collections.abc import Callable

import numpy as np

from chd_jax.attribution.rate_sample import RateSample, choose_control_count
from chd_jax.data.observed_log import ObservedLog, Points
from chd_jax.data.stream import MIN_GAP
from chd_jax.data.targets import Targets
from chd_jax.data.timeline import subsample_evenly
from chd_jax.models.links.additive_fit import group_by_mark
from chd_jax.models.links.basis import choose_scales
from chd_jax.models.links.history import HistoryIndex
from chd_jax.scoring.candidates import PADDING, Candidates, compute_parent_probabilities


class DeletionSampler:
    """A `RateSampler`.

    Args:
      log: observed until each sequence's last event, since only `links` models the silence after.
      mark_count: the number of the model's marks.
      kind_count: the number of its kinds.
      choose_candidates: gives the events that may explain some targets, and a scorer of subsets.
    """

    work_budget = 150_000

    def __init__(
        self,
        log: ObservedLog,
        mark_count: int,
        kind_count: int,
        choose_candidates: Callable[[Targets], Candidates],
    ) -> None:
        self.index = HistoryIndex(log, choose_scales(log), kind_count)
        self.events_by_mark, self._choose_candidates = (
            group_by_mark(log, mark_count),
            choose_candidates,
        )

    @property
    def linked_marks(self) -> np.ndarray:
        return np.arange(len(self.events_by_mark))

    def draw_sample(self, mark: int, max_events: int, focus: int | None = None) -> RateSample:
        log, all_events = self.index.log, self.events_by_mark[mark]
        events = subsample_evenly(all_events, max_events)
        count = choose_control_count(len(events), max_events)
        controls, weights = self._draw_controls(count, np.random.default_rng(mark))
        points = Points(*map(np.append, log.get_points(events), controls))
        waits = np.maximum(points.times - log.times[points.stop - 1], MIN_GAP).astype(np.float32)
        marks = np.full(len(waits), mark, np.int32)
        candidates = self._choose_candidates(Targets(points.first, points.stop, marks, waits))
        is_valid, rows = candidates.events != PADDING, np.arange(len(waits))
        kinds = np.where(candidates.events >= 0, log.kinds[candidates.events.clip(0)], -1)
        causes, rates = np.unique(kinds[kinds >= 0]), np.exp(-candidates.score(rows, is_valid))

        @functools.cache
        def compute_rates(deleted: tuple[int, ...]) -> np.ndarray:
            is_deleted = is_valid if len(deleted) == len(causes) else np.isin(kinds, deleted)
            results, changed = rates.astype(float), np.flatnonzero(is_deleted.any(axis=1))
            if len(changed):
                results[changed] = np.exp(
                    -candidates.score(changed, (is_valid & ~is_deleted)[changed])
                )
            return results

        probabilities = compute_parent_probabilities(candidates, rows[: len(events)])
        event_kinds, share = (
            kinds[: len(events)],
            len(events) / len(all_events) if len(events) else 1.0,
        )

        def sample_delays(cause: int) -> tuple[np.ndarray, np.ndarray]:
            children, slots = np.nonzero(event_kinds == cause)
            delays = log.times[events[children]] - log.times[candidates.events[children, slots]]
            return delays, probabilities[children, slots]

        return RateSample(
            index=self.index,
            mark=mark,
            points=points,
            event_count=len(events),
            sampled_share=share,
            weights=weights,
            causes=causes,
            attributed_counts=np.array([probabilities[event_kinds == x].sum() for x in causes])
            / share,
            compute_rates=compute_rates,
            sample_delays=sample_delays,
        )

    def _draw_controls(self, count: int, rng: np.random.Generator) -> tuple[Points, np.ndarray]:
        """Draws half of the points uniformly in time, and half uniformly in the log of the wait."""
        log, fastest = self.index.log, self.index.scales[0]
        durations, half = log.durations, count // 2
        spans, total = np.log1p(durations / fastest), durations.sum()
        uniform = durations.cumsum()[:-1].searchsorted(rng.uniform(0, total, half))
        early = rng.choice(np.flatnonzero(durations), half)
        intervals, draws = np.append(uniform, early), rng.random((2, half))
        waits = np.append(
            draws[0] * durations[uniform], fastest * np.expm1(draws[1] * spans[early])
        )
        densities = 1 / total + 1 / (
            np.count_nonzero(durations) * (waits + fastest) * spans[intervals]
        )
        first = log.offsets[log.sequences[intervals]]
        return Points(first, intervals + 1, log.times[intervals] + waits), 1 / (half * densities)

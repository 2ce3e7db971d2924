"""Tells a link from the background by its kernel's values at control points.

The likelihood alone is not enough, since a kernel gains from any flaw of the background: the tails
of a schedule, or the period of a busy spell. So a link must pass two comparisons of plain means.

- Its kernel is higher at its effect than at points drawn from a background that was fitted to all
  of the effect's events. That rules out schedules, drift, incidents and frailty.
- It is higher at its effect than at other marks' events, or higher from its cause than from other
  kinds, or higher than with time reversed. That rules out activity, under which any event predicts
  any other, in either order.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from chd_jax.data.observed_log import Points
from chd_jax.data.timeline import subsample_evenly
from chd_jax.models.links.activity import STEADY
from chd_jax.models.links.background import (
    NO_FRAILTY,
    Background,
    BackgroundModel,
    choose_frailty_shapes,
)
from chd_jax.models.links.effects import Effect
from chd_jax.models.links.history import HistoryIndex
from chd_jax.models.links.sampling import IntegralSampler

_MAX_CONTROLS = 6  # The most frequent marks.
_MAX_CONTROL_EVENTS, _MAX_EFFECT_EVENTS, _NULL_POINTS = 4000, 8000, 2000
_MIN_CONTROL_EVENTS = 20
_MAX_CACHED_KINDS = 32
_MAX_FLAT_DEVIATION = 0.2  # Of a profile's logarithm.
# A difference counts if it is either this large or this significant.
_MIN_RATIO, _MIN_Z_SCORE = 2.0, 4.0
_BURST_LENGTH = 16  # Consecutive points, whose values may share one burst of the cause.
_CHANCE_PAIRS = 2  # So many close pairs can occur by chance among all candidate links.

# Maps a kind and points to the kernel's value at each point, had that kind been the cause.
_Kernel = Callable[[int, Points], np.ndarray]


class Controls:
    """Control points of a log.

    Args:
      index: the log.
      unlinked: a background that was fitted without any link.
      events_by_mark: the scored events of each mark.
    """

    def __init__(
        self, index: HistoryIndex, unlinked: Background, events_by_mark: list[np.ndarray]
    ) -> None:
        self._index, self._events_by_mark = index, events_by_mark
        self._sampler = IntegralSampler(index, _remove_bursts_and_frailty(unlinked))
        self._kind_counts = self._index.kind_counts
        counts = np.array([len(events) for events in events_by_mark])
        self._marks, self._kinds = (
            [
                i
                for i in np.argsort(-x, kind="stable")[:_MAX_CONTROLS]
                if x[i] >= _MIN_CONTROL_EVENTS
            ]
            for x in (counts, self._kind_counts[: index.own_kind_count])
        )
        samples = [
            subsample_evenly(events_by_mark[mark], _MAX_CONTROL_EVENTS) for mark in self._marks
        ]
        self._points = self._index.log.get_points(np.concatenate([np.zeros(0, int), *samples]))
        self._bounds = np.cumsum([len(sample) for sample in samples])[:-1]
        self._get_frailties = functools.cache(self._estimate_frailties)
        self._get_null_points = functools.cache(self._draw_null_points)
        self._get_kind_points = functools.cache(self._select_kind_points)
        self._get_control_traces = functools.lru_cache(_MAX_CACHED_KINDS)(
            lambda kind: index.compute_traces([kind], self._points)
        )

    def find_specific_terms(
        self, effect: Effect, model: BackgroundModel, is_tested: np.ndarray
    ) -> np.ndarray:
        """Returns whether each smooth kernel, and then each echo's bump, passes both tests.

        Only the smooth kernels in `is_tested` `[causes]` can fail.
        """
        bumps = effect.compute_bump_labels()
        labels, firsts = np.unique(bumps, return_index=True)
        kernels = self._create_smooth_kernels(effect.weights / self._index.scales)
        kernels += [functools.partial(self._sum_echoes, effect, bumps == x) for x in labels]
        causes = np.append(effect.causes, effect.echo_causes[firsts])
        passes, tested = (
            np.ones(len(causes), bool),
            np.flatnonzero(np.append(is_tested, labels >= 0)),
        )
        kernels, is_sharp = [kernels[x] for x in tested], tested >= len(effect.causes)
        passes[tested] = self._check_kernels(
            effect.mark, causes[tested], kernels, np.ones(len(tested)), is_sharp, model
        )
        smooth, by_bump = np.split(passes, [len(effect.causes)])
        return np.append(smooth, by_bump[bumps])

    def find_specific_traces(
        self,
        mark: int,
        causes: np.ndarray,
        weights: np.ndarray,
        signs: np.ndarray,
        model: BackgroundModel,
    ) -> np.ndarray:
        """Returns whether each link from `causes` to `mark` passes both comparisons.

        Args:
          mark: the effect.
          causes: `[causes]`, kinds.
          weights: `[causes, orders, scales]`, on their traces.
          signs: `[causes]`, −1 for a link that lowers the rate, and 1 for one that raises it.
          model: gives the class of each mark.
        """
        kernels, is_sharp = self._create_smooth_kernels(weights), np.zeros(len(causes), bool)
        return self._check_kernels(mark, causes, kernels, signs, is_sharp, model)

    def _create_smooth_kernels(self, weights: np.ndarray) -> list[_Kernel]:
        # An entry holds its points, so that their `id` is not reused.
        cache: dict[tuple[int, int], tuple[Points, np.ndarray]] = {}

        def evaluate(weights: np.ndarray, kind: int, points: Points) -> np.ndarray:
            if points is self._points:
                traces = self._get_control_traces(kind)
            elif (key := (kind, id(points))) in cache:
                traces = cache[key][1]
            else:
                cache[key] = points, (traces := self._index.compute_traces([kind], points))
            return traces.reshape(len(traces), weights.size) @ weights.ravel()

        return [functools.partial(evaluate, x) for x in weights.astype(np.float32)]

    def _sum_echoes(
        self, effect: Effect, is_chosen: np.ndarray, kind: int, points: Points
    ) -> np.ndarray:
        ranges = effect.echo_ranges[is_chosen]
        densities = self._index.compute_echo_densities(np.full(len(ranges), kind), ranges, points)
        return densities @ effect.echo_weights[is_chosen]

    def has_frailty(self, mark: int) -> bool:
        """Returns whether sequences differ in their share of `mark`, by more than chance."""
        return self._get_frailties(mark) is not None

    def _estimate_frailties(self, mark: int) -> np.ndarray | None:
        """Returns `[sequences]`, without shrinkage, or None if all sequences are alike."""
        log, row = self._index.log, self._sampler.background.model.profiles.rows[mark]
        counts = np.bincount(log.sequences[self._events_by_mark[mark]], minlength=len(log.ends))
        masses = self._sampler.get_sequence_masses(int(row))
        shape = choose_frailty_shapes(counts[None], masses[None])[0]
        return counts / (masses + 1e-30) if shape < NO_FRAILTY else None

    def _select_kind_points(self, kind: int) -> Points:
        return self._index.log.get_points(
            subsample_evenly(self._index.get_events(kind), _MAX_CONTROL_EVENTS)
        )

    def _draw_null_points(self, mark: int) -> Points | None:
        """Returns None for a background so flat that no kernel could gain from following it.

        If sequences differ in their share of `mark`, each gets points in proportion to its count.
        Only the timing within sequences is then evidence of a link.
        """
        log, profiles = self._index.log, self._sampler.background.model.profiles
        frailties, rng = self._get_frailties(mark), np.random.default_rng(0)
        times = self._sampler.draw_background(
            int(profiles.rows[mark]), _NULL_POINTS, rng, frailties
        )
        points = log.find_points(np.sort(times))
        deviation = np.log(profiles.get_factors(mark, log.get_clock(points))).std()
        return None if frailties is None and deviation <= _MAX_FLAT_DEVIATION else points

    def _check_kernels(
        self,
        mark: int,
        causes: np.ndarray,
        kernels: Sequence[_Kernel],
        signs: np.ndarray,
        is_sharp: np.ndarray,
        model: BackgroundModel,
    ) -> np.ndarray:
        log, rows = self._index.log, model.profiles.rows
        events = self._events_by_mark[mark]
        points = log.get_points(subsample_evenly(events, _MAX_EFFECT_EVENTS))
        # A steady mark does not follow the activity, so it is no control for one that does.
        is_control = (model.classes[rows] != STEADY) | (model.classes[rows[mark]] == STEADY)
        kinds = [x for x in self._kinds if is_control[log.marks[self._index.get_events(x)[0]]]]

        # A kernel can gain its likelihood from a frailty, so its ratio must rest on several pairs.
        null, trim_count = self._get_null_points(mark), _CHANCE_PAIRS * self.has_frailty(mark)

        def is_specific(cause: int, kernel: _Kernel, sign: float, is_echo: bool) -> bool:
            own = kernel(cause, points)
            # An echo's delay was chosen among hundreds, so a few bursts can fake its evidence.
            block_length = _BURST_LENGTH if is_echo else 1
            is_beyond = functools.partial(
                _is_beyond_median, own, sign=sign, block_length=block_length
            )
            if null and not is_beyond([kernel(cause, null)], trim_count=trim_count):
                return False
            groups = zip(
                self._marks, np.split(kernel(cause, self._points), self._bounds), strict=False
            )
            other_effects = [values for x, values in groups if x != mark and is_control[x]]
            if not other_effects or is_beyond(other_effects):
                return True
            scale = self._kind_counts[cause] / self._kind_counts.clip(1)
            shift = cause - cause % self._index.own_kind_count  # To the neighbours' kinds, or 0.
            other_causes = [
                kernel(x + shift, points) * scale[x] for x in kinds if x + shift != cause
            ]
            if other_causes and is_beyond(other_causes):
                return True
            cause_points = self._get_kind_points(cause)
            reverse = np.sum(
                [kernel(x + shift, cause_points) for x in np.unique(log.kinds[events])], axis=0
            )
            return is_beyond([reverse * self._kind_counts[cause] / len(events)])

        links = zip(causes, kernels, signs, is_sharp, strict=True)
        return np.array([is_specific(*x) for x in links], bool)


def _remove_bursts_and_frailty(background: Background) -> Background:
    """Holds the activity at each sequence's geometric mean over its events, until it stops.

    A higher level may be a burst that a link causes, and would put the control points inside it.
    """
    log, levels = background.log, background.activity.mean
    means = np.add.reduceat(np.log(levels + 1e-3), log.offsets[:-1], axis=1) / np.diff(log.offsets)
    activity = background.activity._replace(mean=levels[STEADY] * np.exp(means)[:, log.sequences])
    frailties = np.ones_like(background.frailties)
    return dataclasses.replace(background, activity=activity, frailties=frailties)


def _is_beyond_median(
    values: np.ndarray,
    controls: list[np.ndarray],
    sign: float,
    block_length: int,
    trim_count: int = 0,
) -> bool:
    """Returns whether the mean of `values` is clearly beyond that of the median control.

    The ratio leaves out the `trim_count` largest values of the higher side.
    """
    control = sorted(controls, key=lambda x: sign * x.mean())[(len(controls) - 1) // 2]
    high, low = (values, control) if sign > 0 else (control, values)
    error = np.sqrt(sum(_estimate_mean_variance(x, block_length) for x in (high, low)))
    trimmed_mean = np.sort(high)[: max(len(high) - trim_count, 0)].sum() / len(high)
    is_significant = high.mean() > low.mean() + _MIN_Z_SCORE * error
    return bool(is_significant or trimmed_mean > _MIN_RATIO * low.mean())


def _estimate_mean_variance(values: np.ndarray, block_length: int) -> float:
    """Returns the variance of the mean of `values` in time order, whose blocks are independent."""
    sums = np.add.reduceat(values - values.mean(), np.arange(0, len(values), block_length))
    return max(float(sums @ sums) / len(values), float(values.var())) / len(values)

"""The events and integration points of each effect, on which its gate is trained."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from chd_jax.data.stream import Array
from chd_jax.data.timeline import compute_max_min_cap, subsample_evenly
from chd_jax.models.links.additive_fit import group_by_mark
from chd_jax.models.links.background import estimate_susceptibilities
from chd_jax.models.links.effects import Effect
from chd_jax.models.links.sampling import IntegralSampler
from chd_jax.runtime.threads import map_on_host

_MIN_BUNDLE_SIZE, _MAX_BUNDLE_SIZE = 32, 64
_BUNDLE_CAUSES = 640  # Points times causes in a bundle, within those sizes.
_SAMPLES_PER_EVENT, _MIN_SAMPLES = 8, 1024  # With 4, a certain outcome is learned too weakly.
_DEFENSIVE_SHARE = 0.15
_MAX_EVENTS = 20_000  # Of each effect.


class Bundle(NamedTuple):
    """Events and integration points of one effect. Fields have the points on their first axis."""

    traces: Array  # bfloat16 [points, causes × orders × scales]
    echoes: Array  # [points, echoes]
    responses: Array
    background_rates: Array
    log_noise_rates: Array  # Of the process that drew the points, over the sequence's factor.
    signs: Array  # 1 for an event and −1 for an integration point.


class Example(NamedTuple):
    bundle: Bundle
    row: Array  # The effect.
    weight: Array  # Its share of the events, over its probability of being drawn.
    points_per_event: Array
    mean_traces: Array  # [causes, orders, scales], over all of the effect's points.


class Dataset:
    """The shuffled points of each effect. Frequent effects are subsampled to `max_values` traces.

    Attributes:
      event_counts: `[effects]`, in the whole log.
      sampled_counts: `[effects]`, those in the sample.
      point_counts: `[effects]`, those and the integration points.
      mean_traces: for each effect, `[causes, orders, scales]`.
    """

    def __init__(self, effects: list[Effect], sampler: IntegralSampler, max_values: int) -> None:
        events_by_mark = group_by_mark(sampler.index.log, len(sampler.background.model.rates))
        self.event_counts = np.array([len(events_by_mark[x.mark]) for x in effects]).clip(1)
        costs = np.array([x.weights.size for x in effects]) * (1 + _SAMPLES_PER_EVENT)
        value_limit = compute_max_min_cap(
            self.event_counts.clip(max=_MAX_EVENTS) * costs, max_values
        )
        min_samples = max(min(_MIN_SAMPLES, max_values // int(costs.sum())), _MAX_BUNDLE_SIZE)

        def build_points(row: int) -> tuple[Bundle, np.ndarray, int, int]:
            max_events = min(-(-value_limit // int(costs[row])), _MAX_EVENTS)
            events = subsample_evenly(events_by_mark[effects[row].mark], max_events)
            count = max(_SAMPLES_PER_EVENT * len(events), min_samples)
            share, rng = max(len(events), 1) / self.event_counts[row], np.random.default_rng(row)
            points = _draw_points(effects[row], sampler, events, share, count, rng)
            count = len(points.signs)
            means = points.traces.sum(axis=0) / max(count, 1)
            points = points._replace(
                traces=points.traces.reshape(count, means.size).astype(jnp.bfloat16)
            )
            # The first points are repeated at the end, so that a bundle can begin at any point.
            order = np.resize(rng.permutation(count), count + _MAX_BUNDLE_SIZE * bool(count))
            shuffled = Bundle(*(x.take(order, axis=0) for x in points))
            return shuffled, means, count, max(len(events), 1)

        self._points, self.mean_traces, point_counts, sampled_counts = zip(
            *map_on_host(build_points, range(len(effects))), strict=True
        )
        self.point_counts, self.sampled_counts = np.array(point_counts), np.array(sampled_counts)
        self._points_per_event = np.float32(self.point_counts / self.sampled_counts)
        # Rare effects are drawn more often than their share, so that they are trained too.
        probabilities = np.sqrt(self.event_counts) / np.sqrt(self.event_counts).sum()
        self._quantile_edges = probabilities.cumsum()[:-1]
        self._weights = np.float32(self.event_counts / self.event_counts.sum() / probabilities)
        self._mean_shape = max(x.weights.shape for x in effects)
        self._bundle_size = int(
            np.clip(_BUNDLE_CAUSES // self._mean_shape[0], _MIN_BUNDLE_SIZE, _MAX_BUNDLE_SIZE)
        )
        self._shapes = [
            np.max([x.shape[1:] for x in field], axis=0).clip(1).astype(int)
            for field in zip(*self._points, strict=True)
        ]

    def draw_batch(self, size: int, rng: np.random.Generator) -> Example:
        """Returns `size` examples, padded to the most causes and echoes of any effect."""
        quantiles = (np.arange(size) + rng.random()) / size
        rows = self._quantile_edges.searchsorted(quantiles)
        starts = rng.integers(self.point_counts.take(rows).clip(1))
        pairs = zip(self._shapes, self._points[0], strict=True)
        batch = Bundle(
            *(np.zeros((size, self._bundle_size, *shape), x.dtype) for shape, x in pairs)
        )
        means = np.zeros((size, *self._mean_shape), np.float32)
        for example, (row, start) in enumerate(zip(rows.tolist(), starts.tolist(), strict=True)):
            means[example, : len(self.mean_traces[row])] = self.mean_traces[row]
            for padded, field in zip(batch, self._points[row], strict=True):
                values = field[start : start + self._bundle_size]
                padded[example, *map(slice, values.shape)] = values
        scalars = rows.astype(np.int32), self._weights[rows], self._points_per_event[rows]
        return Example(batch, *scalars, means)


def _draw_points(
    effect: Effect,
    sampler: IntegralSampler,
    events: np.ndarray,
    sampled_share: float,
    count: int,
    rng: np.random.Generator,
) -> Bundle:
    """Returns the sampled `events` of an effect, and then about `count` integration points."""
    index, log, background = sampler.index, sampler.index.log, sampler.background
    samples = sampler.draw_samples(effect, count, _DEFENSIVE_SHARE, rng)
    points = log.get_points(events, rng.random(len(events)))
    features = effect.compute_features(index, points)
    multiples = background.multiples[log.scored.searchsorted(events)]
    densities = np.append(samples.compute_densities(points, features)[0], 1 / samples.weights)
    # The gate must not stand in for a sequence's own factor, which no replay changes.
    sequences = log.sequences[events], log.sequences[samples.points.first]
    densities /= np.append(
        *estimate_susceptibilities(*sequences, samples.integrate_rates(effect, index))
    )
    fields = (
        *map(np.concatenate, zip(features, samples.features, strict=True)),
        np.append(background.model.rates[effect.mark] * multiples, samples.background_rates),
        np.log(densities / sampled_share),
        np.where(np.arange(len(densities)) < len(events), 1, -1),
    )
    return Bundle(*(x.astype(np.float32, copy=False) for x in fields))

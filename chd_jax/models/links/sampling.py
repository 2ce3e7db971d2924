"""Importance sampling of the integral of one effect's rate over the observed time."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from chd_jax.data.observed_log import Points
from chd_jax.models.links.background import Background
from chd_jax.models.links.effects import Effect, Features, KernelExposures, is_slow
from chd_jax.models.links.history import HistoryIndex
from chd_jax.models.links.profiles import get_interval_bounds

_MAX_CHILDREN = 10  # Of one kernel, in multiples of all expected events. Most would be unobserved.
_MAX_RESPONSE = 16.0  # Up to this factor, the proposal follows the response.


class Samples(NamedTuple):
    """Points such that Σ weights · λ estimates the integral of any rate λ."""

    points: Points
    features: Features
    background_rates: np.ndarray
    weights: np.ndarray
    # Gives the rate at which points were drawn, and the background's rate, at any other points.
    compute_densities: Callable[[Points, Features], tuple[np.ndarray, np.ndarray]]

    def integrate_rates(self, effect: Effect, index: HistoryIndex) -> np.ndarray:
        """Returns `[points]`: the events that each stands for, under the additive model."""
        kernels = effect.sum_kernels(index, self.features).sum(axis=0)
        return self.weights * (self.background_rates + kernels)


def compute_child_times(
    index: HistoryIndex,
    kind: int,
    origins: np.ndarray,
    delays: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Returns the times `delays` after the events `origins`, or NaN where those are unobserved.

    For a neighbour's `kind`, each time lies in a random neighbour of its origin.
    """
    log = index.log
    if log.neighbours and index.is_neighbour_kind(kind):
        sequences = log.neighbours.draw_neighbours(log.sequences[origins], rng)
        return log.convert_shared_times(sequences, log.neighbours.times[origins] + delays)
    times = log.times[origins] + delays
    is_observed = (times < log.ends[log.sequences[origins]]) & (times > log.times[origins])
    return np.where(is_observed, times, np.nan)


class IntegralSampler:
    """Draws points from the additive model itself, so sharp delays and schedules are covered."""

    def __init__(self, index: HistoryIndex, background: Background) -> None:
        self.index, self.background = index, background
        self._exposures, self._mark_masses = (
            KernelExposures(index),
            background.compute_mark_masses(),
        )
        self._get_row_tables = functools.lru_cache(maxsize=2)(self._compute_row_tables)

    def draw_samples(
        self, effect: Effect, count: int, defensive_share: float, rng: np.random.Generator
    ) -> Samples:
        """Returns about `count` samples.

        Args:
          effect: the mark and its links.
          count: the expected number of points.
          defensive_share: the extra share that is drawn from the background, and again evenly from
            all kernels, where a gate could raise the rate.
          rng: the source of randomness.
        """
        index, log, model = self.index, self.index.log, self.background.model
        readers = [index.count_readers(kind) for kind in effect.causes]
        cause_counts = np.array([x.sum() for x in readers]).reshape(-1, 1, 1).clip(1)
        masses = np.reshape(
            [self._exposures.get_masses(x) for x in effect.causes], effect.weights.shape
        )
        echo_children = effect.echo_weights @ self._exposures.get_echo_masses(effect)
        rate, mass = model.rates[effect.mark], self._mark_masses[effect.mark]
        total = rate * mass + (effect.weights * masses).sum() + echo_children
        weights = np.minimum(effect.weights, _MAX_CHILDREN * total / cause_counts)
        weights = weights + defensive_share * total / cause_counts / max(weights.size, 1)
        weights[..., -1] = 0
        density = count / (total * (1 + 2 * defensive_share))
        proposal_rate = density * (rate + defensive_share * total / mass)
        proposal = dataclasses.replace(
            effect, weights=density * weights, echo_weights=density * effect.echo_weights
        )

        row = int(model.profiles.rows[effect.mark])
        times = [self.draw_background(row, rng.poisson(proposal_rate * mass), rng)]
        slow, slow_times = is_slow(index.scales, log.scale * log.dated), [np.zeros(0)]
        _, hourly, weekly = effect.response.calendar
        max_response = min(hourly.max() * weekly.max() * effect.response.drift.max(), _MAX_RESPONSE)
        for cause, kernel, own_readers in zip(
            effect.causes, proposal.weights, readers, strict=True
        ):
            counts = rng.poisson(kernel * own_readers.sum() * np.where(slow, max_response, 1))
            traces = np.repeat(np.arange(kernel.size), counts.ravel())
            orders, scales = np.unravel_index(traces, kernel.shape)
            delays = rng.gamma(orders + 1, index.scales[scales])
            times.append(self._draw_child_times(cause, delays[~slow[scales]], rng))
            slow_times.append(self._draw_child_times(cause, delays[slow[scales]], rng))
        # Slow kernels are drawn at the greatest response, and thinned to the actual one.
        drawn = np.sort(np.concatenate(slow_times))
        responses = effect.get_response(log, log.find_points(drawn))
        times.append(drawn[rng.uniform(0, max_response, len(drawn)) < responses])
        echoes = effect.echo_causes, effect.echo_ranges, proposal.echo_weights
        for cause, (low, high), weight in zip(*echoes, strict=True):
            delays = rng.uniform(low, high, rng.poisson(weight * index.kind_counts[cause]))
            times.append(self._draw_child_times(cause, delays, rng))

        def compute_densities(points: Points, features: Features) -> tuple[np.ndarray, np.ndarray]:
            multiples = self.background.get_multiples(effect.mark, points)
            multiples *= np.exp(self.background.summed_endings[points.stop - 1])
            capped = features._replace(response=features.response.clip(max=max_response))
            densities = proposal.sum_kernels(index, capped).sum(axis=0) + proposal_rate * multiples
            return densities + 1e-20, rate * multiples

        points = log.find_points(np.sort(np.concatenate(times)))
        features = effect.compute_features(index, points)
        densities, background_rates = compute_densities(points, features)
        return Samples(points, features, background_rates, 1 / densities, compute_densities)

    def _draw_child_times(
        self, kind: int, delays: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Returns the observed times that lie `delays` after random events of `kind`."""
        if len(delays) == 0:
            return delays
        events, readers = self.index.get_events(kind), self.index.count_readers(kind)
        shares = readers / readers.sum() if self.index.is_neighbour_kind(kind) else None
        origins = rng.choice(events, len(delays), p=shares)
        times = compute_child_times(self.index, kind, origins, delays, rng)
        return times[~np.isnan(times)]

    def get_sequence_masses(self, row: int) -> np.ndarray:
        """Returns `[sequences]`: the integral of the background of `row`, for a rate of 1."""
        return np.diff(self._get_row_tables(row)[0][self.index.log.offsets[1:] - 1], prepend=0)

    def draw_background(
        self, row: int, count: int, rng: np.random.Generator, factors: np.ndarray | None = None
    ) -> np.ndarray:
        """Returns times in proportion to the background of `row` times `factors` `[sequences]`."""
        log, (cumulative, grid, integral) = self.background.log, self._get_row_tables(row)
        masses = self.get_sequence_masses(row)
        scaled = masses if factors is None else masses * factors
        weighted, plain = (np.append(0, x.cumsum()) for x in (scaled, masses))
        positions = np.interp(weighted[-1] * rng.random(count), weighted, plain)
        intervals = cumulative[:-1].searchsorted(positions)
        begins, durations = log.clock[intervals], log.durations[intervals]
        bounds = (np.interp(x, grid, integral) for x in (begins, begins + durations * log.scale))
        low, high = bounds
        clock = np.interp(low + (high - low) * rng.random(count), integral, grid)
        times = log.times[intervals] + np.clip((clock - begins) / log.scale, 0, durations)
        return times[times > log.times[intervals]]

    def _compute_row_tables(self, row: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the cumulative mass of the intervals, and the profile's integral on a grid."""
        background, log = self.background, self.background.log
        profiles, frailties = background.model.profiles, background.frailties[row, log.sequences]
        weights = background.interval_weights[background.model.classes[row]] * frailties
        begins, ends = get_interval_bounds(log)
        grid = profiles.build_grid(begins.min(), ends.max(), log.dated)
        integral = profiles.integrate_factors(grid, slice(row, row + 1))[0]
        return np.cumsum(background.masses[row] * weights, dtype=float), grid, integral

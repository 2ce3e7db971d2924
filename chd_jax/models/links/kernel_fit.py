"""Maximum likelihood for the additive kernels of one effect, given the background's shape."""

import dataclasses

import numpy as np

from chd_jax.data.observed_log import Points
from chd_jax.models.links.effects import Effect, Features, KernelExposures, is_slow
from chd_jax.models.links.history import HistoryIndex
from chd_jax.models.links.kernel_selection import Estimate, KernelProblem
from chd_jax.models.links.profiles import compute_calendar_means

_INITIAL_SHARE = 0.3  # Of the effect's events, which all kernels together account for at first.
_ECHO_COST = 6.0  # In nats, since its delay and width were chosen among some hundreds.
_PERIOD_COUNT = 8  # In which the background may replace a slow kernel.
_MIN_TRACE = 1e-8
_MIN_MASS = 0.01  # A kernel with less observed mass is not identified, and gets weight 0.


class KernelFit:
    """The state of EM for one effect. It holds the features of a sample of the effect's events.

    Attributes:
      effect: the current estimate.
      events: the sample, as indices into the log.
    """

    def __init__(
        self,
        effect: Effect,
        index: HistoryIndex,
        exposures: KernelExposures,
        events: np.ndarray,
        points: Points,
        sampled_share: float,
    ) -> None:
        self.effect, self.events = effect, events
        self._index, self._exposures, self._points = index, exposures, points
        self._sampled_share, self._is_started, self._is_pruned = sampled_share, False, False
        self._slow = is_slow(index.scales, index.log.scale * index.log.dated)
        self._traces, self._echoes, _ = effect.compute_features(index, points)
        self._traces *= self._traces > _MIN_TRACE
        self._echo_masses = exposures.get_echo_masses(effect)

    def get_features(self) -> Features:
        response = self.effect.get_response(self._index.log, self._points)
        return Features(self._traces, self._echoes, response)

    def update(
        self,
        rate: float,
        multiples: np.ndarray,
        mass: float,
        min_evidence: float | None,
        refit: bool = False,
    ) -> float:
        """Runs EM steps, and then removes the terms that the data does not support.

        Args:
          rate: the background's rate under a multiple of 1.
          multiples: `[events]`, the background at the sampled events as a multiple of `rate`.
          mass: the integral of that multiple over the log.
          min_evidence: the log likelihood that a term must gain, in nats. None keeps all terms.
          refit: whether to also test the weakest causes against a refit of all others, and the
            slowest scales against the background.

        Returns:
          The new `rate`.
        """
        effect, count = self.effect, len(self.events)
        if len(effect.causes) == 0:
            return rate
        masses = np.append(self._get_smooth_masses(), self._echo_masses)
        is_identified = masses > _MIN_MASS
        masses = np.maximum(masses, _MIN_MASS) * self._sampled_share
        weights = np.append(effect.weights, effect.echo_weights)
        if not self._is_started:
            weights = _INITIAL_SHARE * count / len(masses) / np.maximum(masses, masses.mean())
            self._is_started = True
        term_causes = np.append(effect.causes, effect.echo_causes)
        term_sizes = [effect.weights[0].size] * len(effect.causes) + [1] * len(effect.echo_causes)
        problem = KernelProblem(
            design=self._build_design(),
            masses=masses,
            is_identified=is_identified,
            terms=np.arange(len(term_causes)).repeat(term_sizes),
            causes=effect.causes.searchsorted(term_causes),
            costs=_ECHO_COST * (np.arange(len(term_causes)) >= len(effect.causes)),
            multiples=multiples,
            background_mass=mass * self._sampled_share,
        )
        is_kept = np.append(effect.weights.any(axis=(1, 2)), effect.echo_weights >= 0)
        is_kept |= not effect.weights.any() and not effect.echo_weights.any()
        estimate = problem.run_em(Estimate(weights, rate, is_kept))
        if min_evidence is not None:
            if not self._is_pruned:
                delays, self._is_pruned = effect.echo_ranges.mean(axis=1), True
                bumps = np.append(0 * effect.causes, effect.compute_bump_labels() + 1)
                for groups in problem.causes, bumps:
                    estimate = problem.remove_ancestors(estimate, groups, delays, min_evidence)
            estimate = problem.prune_terms(estimate, min_evidence, refit)
            if refit:
                log = self._index.log
                ranks = log.clock[self.events].argsort().argsort() * log.has_shared_clock
                periods = ranks * _PERIOD_COUNT // count
                estimate = problem.truncate_kernels(estimate, effect.weights.shape, periods)
        smooth, echoes = np.split(estimate.weights, [effect.weights.size])
        self.effect = dataclasses.replace(
            effect, weights=smooth.reshape(effect.weights.shape), echo_weights=echoes
        )
        self.filter_terms(estimate.is_kept)
        return estimate.rate

    def count_children(self) -> np.ndarray:
        """Returns `[causes]`: the events that each smooth kernel accounts for."""
        return (self.effect.weights * self._get_smooth_masses()).sum(axis=(1, 2))

    def limit_causes(self, max_count: int) -> None:
        """Keeps the `max_count` causes with the most children."""
        effect = self.effect
        if len(effect.causes) > max_count:
            children = self.count_children()
            columns = effect.causes.searchsorted(effect.echo_causes)
            np.add.at(children, columns, effect.echo_weights * self._echo_masses)
            is_kept = np.argsort(-children).argsort() < max_count
            self.filter_terms(np.append(is_kept, is_kept[columns]))

    def filter_terms(self, is_kept: np.ndarray) -> None:
        """Removes terms. `is_kept` covers each cause's smooth kernel, and then each echo."""
        if is_kept.all():
            return
        effect = self.effect
        has_smooth, has_echo = np.split(is_kept, [len(effect.causes)])
        is_cause = has_smooth | np.isin(effect.causes, effect.echo_causes[has_echo])
        self.effect = dataclasses.replace(
            effect,
            causes=effect.causes[is_cause],
            weights=(effect.weights * has_smooth[:, None, None])[is_cause],
            echo_causes=effect.echo_causes[has_echo],
            echo_ranges=effect.echo_ranges[has_echo],
            echo_weights=effect.echo_weights[has_echo],
        )
        if not is_cause.all():
            self._traces = self._traces.compress(is_cause, axis=1)
        self._echoes, self._echo_masses = self._echoes[:, has_echo], self._echo_masses[has_echo]

    def _build_design(self) -> np.ndarray:
        """Returns `[events, weights]`: the rate that each kernel adds at a weight of 1."""
        densities = self._traces / self._index.scales
        densities[..., -1] = 0
        if self._slow.any():  # The slow scales come last.
            responses = self.get_features().response
            densities[..., self._slow.argmax() :] *= responses[:, None, None, None]
        design = densities.reshape(len(densities), -1)
        return np.hstack([design, self._echoes]) if self._echoes.size else design

    def _get_smooth_masses(self) -> np.ndarray:
        effect, exposures = self.effect, self._exposures
        masses = np.stack([exposures.get_masses(kind) for kind in effect.causes])
        if self._slow.any():
            calendar, edges = effect.response.calendar, effect.response.drift_edges
            hourly, weights = (
                calendar.weekly.T * calendar.daily,
                compute_calendar_means(calendar, edges)[0],
            )
            for kind, mass in zip(effect.causes, masses, strict=True):
                means = np.tensordot(exposures.get_hourly_shares(kind), hourly)
                if len(edges):
                    shares = exposures.get_drift_shares(kind, edges) * weights + 1e-20
                    means = means * (shares @ effect.response.drift[0]) / shares.sum(axis=-1)
                mass *= np.where(self._slow, means, 1)
        masses[..., -1] = 0
        return masses

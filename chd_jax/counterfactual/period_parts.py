"""Each mark's events, shared out among its background and its causes, in two periods.

The kernels and the background come from one fit to the whole log. Each *part* of a mark's rate then
gets a factor of its own in each period, by EM on the parent probabilities.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from chd_jax.counterfactual.replay_model import iter_cause_parts
from chd_jax.data.events import Events
from chd_jax.models.links.effects import Effect, is_slow
from chd_jax.models.links.inference import LinkInference
from chd_jax.models.links.sampling import IntegralSampler, compute_child_times
from chd_jax.scoring.link_parts import RATE

_MIN_DRAWS, _MIN_DRAWS_PER_CAUSE = 20_000, 4
_EM_STEPS = 50
_PRIOR_COUNT = 0.1  # Of each part's events in each period, which EM shrinks towards one factor.


class Exposure(NamedTuple):
    """Draws of when a part's events would come, had nothing changed. Fields are `[draws]`."""

    times: np.ndarray  # On the clock of the log's `times`.
    weights: np.ndarray  # They sum to the part's expected events.
    steady_weights: np.ndarray  # Without the drift that the fit gave to slow kernels.


class MarkParts(NamedTuple):
    """The parts of one mark's rate. The background is the first, and each cause has another."""

    mark: int
    causes: list[int]  # Marks.
    events: np.ndarray  # All of the mark's, as indices into the log.
    rates: np.ndarray  # [parts, events]
    exposures: list[Exposure]  # [parts], or empty for a mark without causes.

    def compute_probabilities(self, times: np.ndarray, since: float | None = None) -> np.ndarray:
        """Returns `[parts, events]`, given the events' `times`. Without `since`, factors are 1."""
        probabilities = self.rates / self.rates.sum(axis=0)
        if since is None or not self.causes:
            return probabilities
        masses = np.stack(
            [np.bincount(x.times >= since, x.weights, 2) for x in self.exposures], axis=1
        )
        for is_member, mass in zip((times < since, times >= since), masses, strict=True):
            rates, factors = self.rates[:, is_member], np.ones(len(mass))
            for _ in range(_EM_STEPS):
                counts = factors * (rates @ (1 / (factors @ rates)))
                factors = (counts + _PRIOR_COUNT) / (mass + _PRIOR_COUNT)
            probabilities[:, is_member] = factors[:, None] * rates / (factors @ rates)
        return probabilities


def iter_mark_parts(inference: LinkInference, events: Events) -> Iterator[MarkParts]:
    """Yields the parts of each mark that the arranged `events` have."""
    log, background, index = inference.log, inference.background, inference.index
    sampler, rng = IntegralSampler(index, background), np.random.default_rng(0)
    masses = background.model.rates * background.compute_mark_masses()
    for mark, row in enumerate(inference.effect_rows.tolist()):
        own, effect = index.get_events(mark), inference.effects[row]
        rates = np.ones((1, len(own)))  # An event without a history belongs to the background.
        if row < 0 or not (effect.weights.any() or effect.echo_weights.any()):
            yield MarkParts(mark, [], own, rates, [])
            continue
        # Under a topology, a cause has one kernel within a sequence and one across an edge.
        causes, columns = np.unique(effect.causes % index.own_kind_count, return_inverse=True)
        rates, scored = np.pad(rates, [(0, len(causes)), (0, 0)]), inference.events_by_mark[mark]
        positions, multiples = own.searchsorted(scored), background.multiples
        rates[0, positions] = (
            background.model.rates[mark] * multiples[log.scored.searchsorted(scored)]
        )
        rates[0] += 1e-25
        for _, indices, parts, _ in iter_cause_parts(
            inference, log.marks[scored], log.get_points(scored)
        ):
            np.add.at(rates, (1 + columns[:, None], positions[indices]), parts[..., RATE].clip(0))

        times = sampler.draw_background(int(background.model.profiles.rows[mark]), _MIN_DRAWS, rng)
        first_events = np.setdiff1d(own, scored)
        weights = np.full(len(times), masses[mark] / max(len(times), 1))
        weights = np.append(weights, np.ones(len(first_events)))
        times = np.append(log.convert_times(times, events.times), events.times[first_events])
        exposures = [Exposure(times, weights, weights)]
        for cause in range(len(causes)):
            draws = [
                _draw_children(inference, effect, column, events.times, rng)
                for column in np.flatnonzero(columns == cause).tolist()
            ]
            exposures.append(Exposure(*map(np.concatenate, zip(*draws, strict=True))))
        yield MarkParts(mark, causes.tolist(), own, rates, exposures)


def _draw_children(
    inference: LinkInference,
    effect: Effect,
    column: int,
    event_times: np.ndarray,
    rng: np.random.Generator,
) -> Exposure:
    """Draws equally many children from each event of one cause, so a fast link has no noise."""
    log, index, kind = inference.log, inference.index, effect.causes.item(column)
    is_own, kernel = effect.echo_causes == kind, effect.weights[column, :, :-1]
    shares = np.append(kernel, effect.echo_weights[is_own]) + 1e-30
    readers = index.count_readers(kind)
    causes, readers = index.get_events(kind)[readers > 0], readers[readers > 0]
    repeats = max(_MIN_DRAWS // max(len(causes), 1), _MIN_DRAWS_PER_CAUSE)
    terms = rng.choice(len(shares), repeats * len(causes), p=shares / shares.sum())
    orders, scales = np.unravel_index(terms.clip(max=kernel.size - 1), kernel.shape)
    delays, is_echo = rng.gamma(orders + 1, index.scales[scales]), terms >= kernel.size
    echoes: np.ndarray = terms[is_echo] - kernel.size
    lows, highs = effect.echo_ranges[is_own].take(echoes, axis=0).T
    delays[is_echo] = rng.uniform(lows, highs)
    times = compute_child_times(index, kind, causes.repeat(repeats), delays, rng)

    is_observed = ~np.isnan(times)
    times, weights = (
        times[is_observed],
        readers.repeat(repeats)[is_observed] * shares.sum() / repeats,
    )
    has_response = (is_slow(index.scales, log.scale * log.dated)[scales] & ~is_echo)[is_observed]
    clock = log.get_clock(log.find_points(times))
    with_drift, without_drift = (
        weights * np.where(has_response, response.get_factors(0, clock), 1)
        for response in (effect.response, effect.response.remove_drift())
    )
    return Exposure(log.convert_times(times, event_times), with_drift, without_drift)

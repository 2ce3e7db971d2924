"""`RateSample`s under the `links` model, whose parent probabilities cover the whole history."""

import dataclasses
import functools

import numpy as np

from chd_jax.attribution.rate_sample import RateSample, choose_control_count
from chd_jax.data.observed_log import Points
from chd_jax.data.timeline import subsample_evenly
from chd_jax.models.links.basis import decay_traces
from chd_jax.models.links.effects import Effect
from chd_jax.models.links.inference import LinkInference
from chd_jax.models.links.params import get_effect_indices
from chd_jax.models.links.sampling import IntegralSampler
from chd_jax.scoring.link_parts import (
    ENDING,
    GATE,
    PART_SIZE,
    RATE,
    attribute_causes,
    compute_cause_parts,
    compute_log_rates,
)

_DEFENSIVE_SHARE = 0.15
_CHUNK_SIZE = 8192
_BISECTION_STEPS = 12
_DELAYS_PER_CHILD, _MIN_DELAYS, _MAX_DELAYS = 8, 200, 6000
_MAX_NEIGHBOUR_DELAYS = 2000  # Each takes a bisection over all neighbours.


class LinkSampler:
    """A `RateSampler`."""

    work_budget = 1_200_000

    def __init__(self, inference: LinkInference) -> None:
        self.index, self.events_by_mark = inference.index, inference.events_by_mark
        self._inference, log = inference, inference.log
        self._integral_sampler = IntegralSampler(inference.index, inference.background)
        self._endings = inference.background_model.endings
        self._ending_kinds = np.flatnonzero(self._endings * self.index.kind_counts)
        # The log does not show how long an ended sequence would have lasted, so an ending counts
        # as holding events back for the median length of a sequence.
        lengths = log.times[log.offsets[1:] - 1] - log.times[log.offsets[:-1]]
        self._ending_range = np.array([[0, max(np.median(lengths), self.index.scales[0])]])

    @property
    def linked_marks(self) -> np.ndarray:
        graph = self._inference.params.graph
        if len(self._ending_kinds):
            return np.arange(len(self.events_by_mark))
        return graph.effect_marks

    def draw_sample(self, mark: int, max_events: int, focus: int | None = None) -> RateSample:
        inference, index, log = self._inference, self.index, self.index.log
        row, all_events = int(inference.effect_rows[mark]), self.events_by_mark[mark]
        effect = (
            inference.effects[row] if row >= 0 else Effect.create_unlinked(mark, len(index.scales))
        )
        events, endings = subsample_evenly(all_events, max_events), self._ending_kinds
        causes = np.union1d(effect.causes, endings).astype(int)

        # Uniform delays after each ending cover the time in which it holds events back.
        ending_weights = _DEFENSIVE_SHARE * len(all_events) / index.kind_counts[endings]
        proposal = dataclasses.replace(
            effect.add_causes(np.array([] if focus is None else [focus])),
            echo_causes=np.append(effect.echo_causes, endings),
            echo_ranges=np.vstack([effect.echo_ranges, self._ending_range.repeat(len(endings), 0)]),
            echo_weights=np.append(effect.echo_weights, ending_weights / max(len(endings), 1)),
        )
        count, rng = (
            choose_control_count(len(events), max_events),
            np.random.default_rng(mark),
        )
        controls = self._integral_sampler.draw_samples(proposal, count, _DEFENSIVE_SHARE, rng)
        points = Points(*map(np.append, log.get_points(events), controls.points))
        parts, totals, baselines, exponents = self._compute_parts(mark, causes, points)

        @functools.cache
        def compute_rates(deleted: tuple[int, ...]) -> np.ndarray:
            kept = totals - parts[np.isin(causes, deleted)].sum(axis=0)
            if len(deleted) == len(causes):  # Exactly 0, where the subtraction leaves an error.
                kept[:, RATE], kept[:, GATE] = 0, 0
            return np.exp(compute_log_rates(kept, baselines, exponents))

        attribute_sample = functools.cache(
            lambda: attribute_causes(inference, row, log.get_points(events))
        )

        @functools.cache
        def sample_delays(cause: int) -> tuple[np.ndarray, np.ndarray]:
            own_parts, coefficients = (
                x[effect.causes.searchsorted(cause)] for x in attribute_sample()
            )
            # A later step that completes a conjunction is the parent, but `cause` is still needed.
            necessities = 1 - (compute_rates((cause,)) / compute_rates(()))[: len(events)]
            probabilities = np.maximum((own_parts * coefficients).sum(axis=1), necessities)
            limit = _MAX_NEIGHBOUR_DELAYS if index.is_neighbour_kind(cause) else _MAX_DELAYS
            count = int(np.clip(_DELAYS_PER_CHILD * probabilities.sum(), _MIN_DELAYS, limit))
            quantiles = (np.arange(count) + 0.5) / count * probabilities.sum()
            chosen = probabilities.cumsum()[:-1].searchsorted(quantiles)
            if index.is_neighbour_kind(cause):
                delays = self._draw_neighbour_delays(
                    row, cause, points.take(chosen), coefficients[chosen]
                )
                return delays + log.tick / 2, np.ones(len(chosen))
            parents = self._draw_parents(row, cause, points.take(chosen), coefficients[chosen])
            return log.times[events[chosen]] - log.times[parents], np.ones(len(chosen))

        chunks = np.split(all_events, range(_CHUNK_SIZE, len(all_events), _CHUNK_SIZE))
        attributed_counts = np.zeros(len(causes))
        if row >= 0:
            others = (attribute_causes(inference, row, log.get_points(x)) for x in chunks)
            attributions = [attribute_sample()] if len(events) == len(all_events) else others
            sums = sum(np.einsum("cnp,cnp->c", *x) for x in attributions)
            attributed_counts[causes.searchsorted(effect.causes)] = sums
        ranges = {x: effect.echo_ranges[effect.echo_causes == x] for x in causes.tolist()}
        ranges |= dict.fromkeys(endings.tolist(), self._ending_range)
        return RateSample(
            index=index,
            mark=mark,
            points=points,
            event_count=len(events),
            sampled_share=len(events) / len(all_events) if len(events) else 1.0,
            weights=controls.weights,
            causes=causes,
            attributed_counts=attributed_counts,
            compute_rates=compute_rates,
            sample_delays=sample_delays,
            sharp_ranges=ranges,
        )

    def _compute_parts(
        self, mark: int, causes: np.ndarray, points: Points
    ) -> tuple[np.ndarray, ...]:
        """Returns the part of each cause, that of the history, the baselines and the exponents."""
        inference, row = self._inference, int(self._inference.effect_rows[mark])
        parts = np.zeros((len(causes), len(points.stop), PART_SIZE))
        if row >= 0:
            effect = inference.effects[row]
            features = effect.compute_features(self.index, points)
            parts[causes.searchsorted(effect.causes)] = compute_cause_parts(
                inference, row, features
            )
        for kind in self._ending_kinds.tolist():
            counts = self.index.count_events(kind, points, *self._ending_range[0])
            parts[causes.searchsorted(kind), :, ENDING] = self._endings[kind] * counts
        totals = parts.sum(axis=0)
        totals[:, ENDING] = inference.get_endings(points)
        return (
            parts,
            totals,
            inference.get_baselines(mark, points),
            inference.weights.exponents[row],
        )

    def _compute_trace_probabilities(
        self, row: int, cause: int, points: Points, coefficients: np.ndarray
    ) -> np.ndarray:
        """Returns `[points, orders, scales]`: the parent probability that a unit of a trace has."""
        inference, effect = self._inference, self._inference.effects[row]
        link = get_effect_indices(inference.params.graph, row)[0][effect.causes == cause][0]
        mixing = coefficients.copy()
        mixing[:, ENDING] = coefficients[:, RATE] * effect.get_response(self.index.log, points)
        return np.einsum("osp,np->nos", inference.readout[link], mixing)

    def _draw_neighbour_delays(
        self, row: int, cause: int, points: Points, coefficients: np.ndarray
    ) -> np.ndarray:
        """Returns the age of a parent in a neighbour for each point, by bisection on that age."""
        index, log = self.index, self.index.log
        readouts = self._compute_trace_probabilities(row, cause, points, coefficients)

        def sum_older_probabilities(ages: np.ndarray) -> np.ndarray:
            times = points.times - ages
            stop = log.times.searchsorted(times).clip(points.first, points.stop)
            traces = index.compute_traces([cause], Points(points.first, stop, times))[:, 0]
            decayed = decay_traces(traces.swapaxes(0, 1), ages.astype(np.float32), index.scales)
            return np.einsum("ons,nos->n", decayed, readouts)

        goals = sum_older_probabilities(np.zeros(len(readouts))) * _compute_golden_sequence(
            len(readouts)
        )
        low, high = (np.full(len(goals), x) for x in (index.scales[0] / 16, 32 * index.scales[-2]))
        for _ in range(_BISECTION_STEPS):
            middle = np.sqrt(low * high)
            is_older = sum_older_probabilities(middle) > goals
            low, high = np.where(is_older, middle, low), np.where(is_older, high, middle)
        return np.sqrt(low * high)

    def _draw_parents(
        self, row: int, cause: int, points: Points, coefficients: np.ndarray
    ) -> np.ndarray:
        """Returns an event of kind `cause` for each point, drawn by its parent probability.

        The probability of the events up to any index comes from the traces stored there, so a
        binary search finds the parent without a list of the history.
        """
        inference, index, effect = self._inference, self.index, self._inference.effects[row]
        echoes = get_effect_indices(inference.params.graph, row)[1]
        events, is_own = index.get_events(cause), effect.echo_causes == cause
        readouts = self._compute_trace_probabilities(row, cause, points, coefficients)

        def sum_probabilities(last: np.ndarray) -> np.ndarray:
            earlier = points._replace(stop=events[last] + 1)
            smooth = np.einsum("nos,nos->n", index.compute_traces([cause], earlier)[:, 0], readouts)
            sharp = index.compute_echo_densities(
                effect.echo_causes[is_own], effect.echo_ranges[is_own], earlier
            )
            return smooth + sharp @ inference.weights.echoes[echoes[is_own]] * coefficients[:, RATE]

        history = index.find_ranges(cause, points)
        low, high = history.first, (history.stop - 1).clip(0)
        goals = sum_probabilities(high) * _compute_golden_sequence(len(low))
        while (is_open := low < high).any():
            middle = np.minimum((low + high) // 2, high)
            is_reached = sum_probabilities(middle) >= goals
            low, high = (
                np.where(is_open & ~is_reached, middle + 1, low),
                np.where(is_reached, middle, high),
            )
        return events[high]


def _compute_golden_sequence(count: int) -> np.ndarray:
    """Returns multiples of the golden ratio, which cover the unit interval evenly."""
    return (np.arange(count) + 0.5) * 0.618034 % 1

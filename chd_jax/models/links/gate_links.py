"""Finds the links that act only through the gate, such as inhibition, by a score test."""

import numpy as np
from scipy.special import rel_entr

from chd_jax.data.timeline import subsample_evenly
from chd_jax.models.links.additive_fit import AdditiveFit
from chd_jax.models.links.effects import Effect
from chd_jax.models.links.sampling import IntegralSampler
from chd_jax.runtime.threads import map_on_host

_MAX_PAIRS = 100_000  # Events times candidates, for each effect.
_SAMPLES_PER_EVENT, _MIN_SAMPLES = 3, 600
_MAX_SIBLINGS = 8


def add_gate_links(fit: AdditiveFit, sampler: IntegralSampler, max_causes: int) -> list[Effect]:
    """Returns all effects, with the further causes that the additive model fails to account for.

    Under the additive model, a cause's traces have the same distribution at the effect's events as
    at points drawn from its rate. A cause is added where the two differ by `fit.min_evidence`.
    """
    linked, children = {x.mark: x for x in fit.effects}, dict[int, list[int]]()
    for effect in fit.effects:
        for cause in effect.causes.tolist():
            children.setdefault(cause, []).append(effect.mark)

    def extend_effect(mark: int) -> Effect:
        effect = linked.get(mark) or Effect.create_unlinked(mark, len(fit.index.scales))
        # An alternative outcome of the same cause is the likeliest preventer.
        siblings = [x for cause in effect.causes.tolist() for x in children[cause][:_MAX_SIBLINGS]]
        candidates = np.setdiff1d(
            np.union1d(fit.candidates[mark], siblings).astype(int), effect.causes
        )
        if len(candidates) and len(fit.events_by_mark[mark]) and len(effect.causes) < max_causes:
            found = _select_candidates(
                fit, sampler, effect, candidates, np.random.default_rng(mark)
            )
            effect = effect.add_causes(found[: max_causes - len(effect.causes)])
        return effect

    return [x for x in map_on_host(extend_effect, range(len(fit.candidates))) if len(x.causes)]


def _select_candidates(
    fit: AdditiveFit,
    sampler: IntegralSampler,
    effect: Effect,
    candidates: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Returns the `candidates` that pass the score test, the strongest first."""
    index, log, mark = fit.index, fit.index.log, effect.mark
    events = subsample_evenly(fit.events_by_mark[mark], _MAX_PAIRS // len(candidates))
    count = max(_SAMPLES_PER_EVENT * len(events), _MIN_SAMPLES)
    samples = sampler.draw_samples(effect, count, 0.0, rng)
    weights = samples.integrate_rates(effect, index).astype(np.float32)
    if fit.controls.has_frailty(mark):  # Only the timing within sequences is evidence.
        sequences = log.sequences[samples.points.first]
        totals = np.bincount(sequences, weights, len(log.ends))
        counts = np.bincount(log.sequences[events], minlength=len(totals))
        weights *= (counts / (totals + 1e-30))[sequences]
        event_totals = totals.take(log.sequences.take(events))
        events = events[event_totals > 0]
    if not weights.any():
        return candidates[:0]
    weights /= weights.sum()
    # Presence is bounded in [0, 1], so the Bernoulli divergence is conservative.
    at_events, at_samples = (
        index.compute_traces(candidates, x).clip(max=1).reshape(len(x.stop), -1)
        for x in (log.get_points(events), samples.points)
    )
    sample_size = 1 / (weights @ weights)
    observed = at_events.mean(axis=0).clip(0, 1)
    expected = (sample_size * (weights @ at_samples).clip(0, 1) + 0.5) / (sample_size + 1)
    divergences = rel_entr(observed, expected) + rel_entr(1 - observed, 1 - expected)
    evidence = divergences.reshape(len(candidates), -1) / (1 / len(events) + 1 / sample_size)
    ranked = np.argsort(-evidence.max(axis=1), kind="stable")
    ranked = ranked[evidence.max(axis=1)[ranked] > fit.min_evidence]
    if len(effect.causes) or len(ranked) == 0:
        return candidates[ranked]
    best = evidence[ranked].argmax(axis=1)
    kernels = np.eye(evidence.shape[1])[best].reshape(-1, *effect.weights.shape[1:])
    signs = np.sign(observed - expected).reshape(evidence.shape)[ranked, best]
    causes, model = candidates[ranked], fit.background.model
    return causes[fit.controls.find_specific_traces(mark, causes, kernels, signs, model)]

"""Fits the background and the additive links together, by EM on the host.

The two compete for each event, so a link survives only where the background cannot account for
its events. The result depends on the data alone, and not on the training seed.
"""

import dataclasses
import functools

import numpy as np

from chd_jax.data.observed_log import ObservedLog
from chd_jax.data.timeline import compute_max_min_cap, subsample_evenly
from chd_jax.models.links.background import Background, BackgroundModel, init_background_model
from chd_jax.models.links.basis import ORDERS, choose_scales
from chd_jax.models.links.effects import Effect, KernelExposures
from chd_jax.models.links.history import HistoryIndex
from chd_jax.models.links.kernel_fit import KernelFit
from chd_jax.models.links.profile_fit import fit_profiles
from chd_jax.models.links.responses import fit_responses
from chd_jax.models.links.screening import add_echoes, screen_causes
from chd_jax.models.links.specificity import Controls
from chd_jax.runtime.progress import create_progress_bar
from chd_jax.runtime.threads import map_on_host

_ROUNDS = 12
_FIRST_PRUNED_ROUND = 2  # Until then the activity changes slowly, so that true links get a start.
_PROFILE_ROUNDS = (1, 3, 6, 9)
_REFIT_ROUNDS = (4, 10)
# The share of an effect's events from which a kernel is tested. Most smaller ones are soon pruned.
_SPECIFICITY_ROUNDS = {2: 0.02, 6: 0.0}
_MAX_FEATURE_VALUES = 40_000_000  # Frequent marks are subsampled to keep to it.


@dataclasses.dataclass(frozen=True)
class AdditiveFit:
    """The model without its gate, on the training log."""

    index: HistoryIndex
    background: Background
    effects: list[Effect]  # Those with links.
    events_by_mark: list[np.ndarray]  # The scored events.
    candidates: list[np.ndarray]  # For each mark, the kinds that passed the screening.
    controls: Controls
    min_evidence: float  # What a link must gain, in nats.


def group_by_mark(log: ObservedLog, mark_count: int) -> list[np.ndarray]:
    """Returns the ascending indices of the scored events of each mark."""
    events = log.scored[np.argsort(log.marks[log.scored], kind="stable")]
    return np.split(events, log.marks[events].searchsorted(np.arange(1, mark_count)))


def fit_additive(
    log: ObservedLog,
    mark_count: int,
    kind_count: int,
    link_evidence: float,
    max_echoes: int,
    max_causes: int,
) -> AdditiveFit:
    """Fits the model without its gate.

    Args:
      log: the training log.
      mark_count: the number of marks.
      kind_count: the number of kinds.
      link_evidence: the log likelihood that a link must gain beyond log(possible links), in nats.
      max_echoes: the most sharp delays after each kind.
      max_causes: the most links into one mark.
    """
    index = HistoryIndex(log, choose_scales(log), kind_count)
    events_by_mark = group_by_mark(log, mark_count)
    counts = np.array([len(events) for events in events_by_mark])
    candidates = screen_causes(index, events_by_mark)
    min_evidence = link_evidence + np.log(mark_count * kind_count)
    effects = [
        Effect.create_unlinked(mark, len(index.scales)).add_causes(causes)
        for mark, causes in enumerate(candidates)
        if len(causes)
    ]
    effects = add_echoes(index, effects, events_by_mark, max_echoes)

    # An event is fitted at a random point of its tick, so that spikes on the clock's grid gain
    # nothing. The arrays below are over all events of the log.
    fractions = np.random.default_rng(0).random(len(log))
    widths = np.array([len(x) for x in candidates]) * ORDERS * len(index.scales)
    value_limit = compute_max_min_cap(counts * widths, _MAX_FEATURE_VALUES)
    exposures = KernelExposures(index)

    def create_fit(effect: Effect) -> KernelFit:
        events = subsample_evenly(
            events_by_mark[effect.mark], -(-value_limit // int(widths[effect.mark]))
        )
        points, share = log.get_points(events, fractions[events]), len(events) / counts[effect.mark]
        return KernelFit(effect, index, exposures, events, points, share)

    fits = map_on_host(create_fit, effects)

    model = init_background_model(counts, kind_count, log.durations.sum())
    excitations, multiples = np.zeros((2, len(log))), np.zeros(len(log))
    excitation = excitations[0, log.scored]
    # The background starts with all events, so that a link must beat its best account of them.
    # The profiles come before the activity, which would otherwise take what all sequences share.
    weights = np.ones(len(log.scored)), np.ones((2, len(log)))
    model = model._replace(profiles=fit_profiles(model.profiles, log, model.row_rates, *weights))
    background = Background.estimate_latents(model, log, excitation)
    model = background.model._replace(classes=background.fit_classes())
    shapes = dataclasses.replace(background, model=model).fit_frailty_shapes()
    model = model._replace(frailty_shapes=shapes)
    background = _update_profiles(
        Background.estimate_latents(model, log, excitation, background), excitation
    )
    controls = Controls(index, background, events_by_mark)
    # A link into a rare mark must beat a frailty of that mark's own, which the model cannot store.
    own_frailties = background.estimate_own_frailties([events_by_mark[x.mark] for x in effects])

    def update_fit(
        round_index: int, model: BackgroundModel, masses: np.ndarray, fit: KernelFit
    ) -> float:
        """Writes one effect's `excitations`, and returns the rate of its background."""
        mark, events = fit.effect.mark, events_by_mark[fit.effect.mark]
        if round_index in _SPECIFICITY_ROUNDS:
            is_tested = fit.count_children() >= _SPECIFICITY_ROUNDS[round_index] * len(events)
            fit.filter_terms(controls.find_specific_terms(fit.effect, model, is_tested))
            fit.limit_causes(max_causes)
        rate = fit.update(
            model.rates[mark],
            multiples[fit.events] * own_frailties[fit.events],
            masses[mark],
            min_evidence if round_index >= _FIRST_PRUNED_ROUND else None,
            refit=round_index in _REFIT_ROUNDS,
        )
        if len(fit.effect.causes) == 0:
            excitations[:, events] = 0
            return (counts[mark] + 0.5) / masses[mark]
        if len(events) == len(fit.events):
            excitations[:, events] = fit.effect.sum_kernels(index, fit.get_features())
        else:
            points = log.get_points(events, fractions[events])
            excitations[:, events] = fit.effect.compute_excitation(index, points)
        return rate

    with create_progress_bar("background", _ROUNDS, "round") as bar:
        for round_index in range(_ROUNDS):
            model, masses = background.model, background.compute_mark_masses()
            rates, multiples[log.scored] = (counts + 0.5) / masses, background.multiples
            update = functools.partial(update_fit, round_index, model, masses)
            rates[[fit.effect.mark for fit in fits]] = map_on_host(update, fits)
            fits = [fit for fit in fits if len(fit.effect.causes)]

            model, excitation = model._replace(rates=rates), excitations.sum(axis=0)[log.scored]
            if round_index >= _FIRST_PRUNED_ROUND:
                model = model._replace(activity=background.activity.updated_model)
            background = Background.estimate_latents(model, log, excitation, background)
            if log.dated and (round_index == 0 or round_index in _PROFILE_ROUNDS):
                weights = (1 - background.responsibilities) / (excitation + 1e-30)
                weights *= excitations[1, log.scored]
                # At first the kernels get the timing of the background too, so both compete alike.
                weights += background.responsibilities * (round_index == 0)
                effects = fit_responses([fit.effect for fit in fits], index, exposures, weights)
                for fit, effect in zip(fits, effects, strict=True):
                    fit.effect = effect
            if round_index in _PROFILE_ROUNDS:
                model = model._replace(
                    classes=background.fit_classes(), endings=background.fit_endings(min_evidence)
                )
                background = dataclasses.replace(background, model=model)
                model = model._replace(frailty_shapes=background.fit_frailty_shapes())
                background = _update_profiles(
                    dataclasses.replace(background, model=model), excitation
                )
            bar.update()
    effects = [fit.effect for fit in fits]
    return AdditiveFit(
        index, background, effects, events_by_mark, candidates, controls, min_evidence
    )


def _update_profiles(background: Background, excitations: np.ndarray) -> Background:
    """Returns the background with new profiles, and with the rates that go with them."""
    log, profiles = background.log, background.fit_profiles()
    model, masses = background.model._replace(profiles=profiles), profiles.integrate_intervals(log)
    background = dataclasses.replace(background, model=model, masses=masses)
    counts = np.bincount(log.marks[log.scored], background.responsibilities, len(model.rates))
    model = model._replace(rates=(counts + 0.5) / background.compute_mark_masses())
    return Background.estimate_latents(model, log, excitations, background)

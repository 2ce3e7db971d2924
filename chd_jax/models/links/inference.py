"""A fitted `links` model applied to one log: its background, and its state at any event."""

import functools

import jax
import numpy as np

from chd_jax.data.observed_log import ObservedLog, Points
from chd_jax.data.stream import Array
from chd_jax.models.links.additive_fit import group_by_mark
from chd_jax.models.links.background import NO_FRAILTY, Background, sum_within_sequences
from chd_jax.models.links.effects import Effect, KernelExposures
from chd_jax.models.links.history import HistoryIndex
from chd_jax.models.links.model import (
    WEEK_SECONDS,
    Context,
    History,
    Links,
    LinkState,
    WeightedEvents,
    create_known_context,
)
from chd_jax.models.links.params import (
    LinkParams,
    compute_readout,
    compute_weights,
    unpack_background,
    unpack_effect,
)
from chd_jax.models.links.responses import fit_responses
from chd_jax.runtime.threads import limit_blas_threads, map_on_host

_INFERENCE_ROUNDS = 2
_TOLERANCE = 0.002  # The share of the events that a round moves to or from the background.


class LinkInference:
    """Host-side access to a model on a log.

    Attributes:
      params: the parameters, in NumPy.
      weights: their trained values.
      readout: as in `compute_readout`.
      effect_rows: `[marks]`, the index of each mark among the effects, or −1.
    """

    def __init__(self, model: Links, params: LinkParams, log: ObservedLog) -> None:
        self.model, self.log, self.params = model, log, jax.device_get(params)
        graph, self.weights = self.params.graph, compute_weights(self.params)
        self.readout = compute_readout(graph, self.weights)
        self.index = HistoryIndex(log, graph.scales, len(graph.kind_sources))
        self.background_model = unpack_background(self.params)
        self.effect_rows = np.full(len(self.background_model.rates), -1)
        self.effect_rows[graph.effect_marks] = np.arange(len(graph.effect_marks))
        self._stored_effects = [unpack_effect(graph, row) for row in range(len(graph.effect_marks))]
        self.events_by_mark = group_by_mark(log, len(self.effect_rows))
        self._endings = sum_within_sequences(log, self.background_model.endings[log.kinds])
        self._echoing = np.flatnonzero(np.isin(log.kinds, graph.echo_causes[:-1]))

    @functools.cached_property
    def excitations(self) -> np.ndarray:
        """`[2, scored events]`: the rates of the fast and the slow kernels, without the gate."""
        log, excitations = self.log, np.zeros((2, len(self.log)))

        def compute_excitation(effect: Effect) -> np.ndarray:
            points = log.get_points(self.events_by_mark[effect.mark])
            return effect.compute_excitation(self.index, points)

        with limit_blas_threads():
            rates = map_on_host(compute_excitation, self._stored_effects)
            for effect, values in zip(self._stored_effects, rates, strict=True):
                excitations[:, self.events_by_mark[effect.mark]] = values
        return excitations[:, log.scored]

    @property
    def background(self) -> Background:
        """The background, given the whole log."""
        return self._posterior[0]

    @property
    def effects(self) -> list[Effect]:
        """The effects before the gate was trained, with the drift that this log shows."""
        return self._posterior[1]

    @functools.cached_property
    @limit_blas_threads()
    def _posterior(self) -> tuple[Background, list[Effect]]:
        """Starts from the stored drifts, and fits them anew, since the log may be another one."""
        log, model, effects = self.log, self.background_model, self._stored_effects
        (fast, stored_slow), exposures = self.excitations, KernelExposures(self.index)
        slow = stored_slow.copy()
        background = Background.estimate_latents(model, log, fast + slow)
        for _ in range(_INFERENCE_ROUNDS * (len(log.scored) > 0)):
            if log.dated:
                weights = (1 - background.responsibilities) * slow / (fast + slow + 1e-30)
                effects = fit_responses(effects, self.index, exposures, weights, fit_calendar=False)
                for stored, effect in zip(self._stored_effects, effects, strict=True):
                    events = self.events_by_mark[effect.mark]
                    points, positions = log.get_points(events), log.scored.searchsorted(events)
                    ratios = effect.get_response(log, points) / stored.get_response(log, points)
                    slow[positions] = stored_slow[positions] * ratios
            model = model._replace(profiles=background.fit_profiles(fit_calendar=False))
            previous = background
            for _ in range(1 + (model.frailty_shapes < NO_FRAILTY).any()):
                background = Background.estimate_latents(model, log, fast + slow, background)
            if abs(background.responsibilities - previous.responsibilities).mean() < _TOLERANCE:
                break
        return background, effects

    def get_baselines(self, marks: Array, points: Points) -> np.ndarray:
        """Returns the rate of `marks` at `points`, given no earlier event."""
        rows = self.effect_rows[marks]
        rates = self.background_model.rates[marks] * np.where(rows >= 0, self.weights.base[rows], 1)
        return rates * self.background.get_multiples(marks, points)

    def get_endings(self, points: Points) -> np.ndarray:
        """Returns the sum of `endings` over the history of each point."""
        return np.where(points.stop > points.first, self._endings[points.stop - 1], 0)

    def gather_histories(self, points: Points) -> History:
        """Returns each point's history in its own sequence, with the points on the first axis."""
        log, reach = self.log, self.model.reach
        kinds = self.params.graph.source_kinds
        traces = self.index.compute_traces(kinds[kinds < self.index.own_kind_count], points)
        traces = np.pad(traces, [(0, 0), (0, len(kinds) - traces.shape[1]), (0, 0), (0, 0)])
        slots = self._echoing.searchsorted(points.stop)[:, None] + np.arange(-reach, 0)
        events = np.append(self._echoing, -1)[slots.clip(-1)]
        is_real = events >= points.first[:, None]
        ages = is_real * (points.times[:, None] - log.times[events])
        echoing = WeightedEvents(
            log.kinds[events], ages.astype(np.float32), is_real.astype(np.float32)
        )
        return History(traces.swapaxes(1, 2), self.get_endings(points).astype(np.float32), echoing)

    def gather_window_states(self, begins: np.ndarray, splits: np.ndarray) -> LinkState:
        """Returns the events before each of `begins`, and the background at each window's cut.

        The history is as of the event at `begins`. The cut is the last event before `splits`.
        """
        log, background = self.log, self.background
        first, cuts = log.offsets[log.sequences[begins]], np.maximum(splits - 1, begins)
        at_cut = Points(first[:, None], cuts[:, None] + 1, log.times[cuts, None])
        rows, clock = np.arange(len(background.frailties)), log.clock[cuts, None]
        # The state evaluates the stored drift, so it carries the ratio of this log's to that.
        factors = background.model.profiles.get_drift(rows, clock)
        profiles = [background.model.profiles, *(effect.response for effect in self.effects)]
        if has_drift := any(np.ptp(x.drift, axis=1).any() for x in profiles):
            factors /= self.background_model.profiles.get_drift(rows, clock)
        factors = (factors * background.get_latent_factors(rows, at_cut)).astype(np.float32)
        history = self.gather_histories(Points(first, begins, log.times[begins]))
        return LinkState(
            history,
            create_known_context(*self._get_clocks(cuts), np.full(len(cuts), has_drift), factors),
        )

    def gather_predictive_states(self, events: np.ndarray) -> LinkState:
        """Returns the state at the last tick before each scored event, which uses nothing later."""
        log, model = self.log, self.background_model
        stop, (prediction, frailties) = log.stops[events], self._filtered_background
        points = Points(log.offsets[log.sequences[events]], stop, log.times[stop - 1])
        factors = model.activity.factors.astype(np.float32)
        context = Context(
            *self._get_clocks(stop - 1),
            np.ones(len(events), bool),
            frailties[:, stop - 1].T,
            np.broadcast_to(factors, (len(events), *factors.shape)),
            prediction[stop - 1],
        )
        return LinkState(self.gather_histories(points), context)

    @functools.cached_property
    def _filtered_background(self) -> tuple[np.ndarray, np.ndarray]:
        return Background.predict_latents(
            self.background_model, self.log, self.excitations.sum(axis=0)
        )

    def _get_clocks(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns `Context.clock` and `Context.time` at `events`."""
        log = self.log
        clock = log.clock[events] - (0 if log.tick else log.resolution / 2)
        time = clock - float(self.params.graph.origin)
        return (clock % WEEK_SECONDS * log.dated).astype(np.float32), time.astype(np.float32)

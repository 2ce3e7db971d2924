"""The backend of `links`."""

import dataclasses
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from chd_jax.config import MAX_MARKS, Settings
from chd_jax.data.encoding import Encoding
from chd_jax.data.events import Events
from chd_jax.data.observed_log import ObservedLog, Points
from chd_jax.data.stream import Stream
from chd_jax.data.windows import WindowSource
from chd_jax.models.evidence import TILE_SIZE, Predictions
from chd_jax.models.likelihood import MIN_INTENSITY
from chd_jax.models.links.inference import LinkInference
from chd_jax.models.links.model import LinkState, is_links, summarize_wait
from chd_jax.models.links.task import create_links_task
from chd_jax.models.protocol import Params, State
from chd_jax.runtime.devices import fast_jit
from chd_jax.runtime.parts import map_windows
from chd_jax.runtime.tiles import map_tiles
from chd_jax.scoring import link_windows
from chd_jax.scoring.backends.generic import Backend
from chd_jax.scoring.candidates import CandidateSource
from chd_jax.scoring.link_candidates import LinkCandidates
from chd_jax.training.step import Task

_MAX_BRIEF_EVENTS = 4000  # Up to this many, optimization takes longer than it saves.


@dataclasses.dataclass(frozen=True)
class LinkBackgrounds:
    """What `links` keeps of the events before each window, and its background at the cut."""

    inference: LinkInference

    def __call__(self, begins: np.ndarray, splits: np.ndarray) -> LinkState:
        return self.inference.gather_window_states(begins, splits)


class LinksBackend(Backend):
    additive_path: ClassVar[ModuleType] = link_windows
    has_fixed_shapes = False  # They depend on the links that training found.
    uses_silence = True
    has_background = True
    max_marks = MAX_MARKS

    @staticmethod
    def can_score(model: Any) -> bool:
        return is_links(model)

    def get_param_shapes(self, encoding: Encoding) -> Params:
        return self.model.init(None, 1)

    def create_training_task(
        self, encoding: Encoding, train: WindowSource, validation: WindowSource, settings: Settings
    ) -> Task:
        sizes = len(encoding.mark_names), len(encoding.kind_marks)
        logs = train.to_observed_log(encoding), validation.to_observed_log(encoding)
        return create_links_task(self.model, *sizes, *logs, settings)

    def predict_events(
        self, params: Params, encoding: Encoding, events: Events, stream: Stream, jittered: Stream
    ) -> Predictions:
        log = ObservedLog.from_events(events, stream, encoding)
        return _predict_links(LinkInference(self.model, params, log), params, jittered)

    def attach_backgrounds(
        self, source: WindowSource, encoding: Encoding, params: Params, device: Any
    ) -> WindowSource:
        inference = LinkInference(self.model, params, source.to_observed_log(encoding))
        _ = inference.background  # Inferred here once, and not in each thread that needs it.
        return dataclasses.replace(source, backgrounds=LinkBackgrounds(inference))

    def create_candidate_source(
        self, params: Params, source: WindowSource, history: int, target_count: int, device: Any
    ) -> CandidateSource:
        return LinkCandidates(self.get_link_inference(source))

    def get_link_inference(self, source: WindowSource) -> LinkInference:
        return cast(LinkBackgrounds, source.backgrounds).inference


def _predict_links(inference: LinkInference, params: Params, stream: Stream) -> Predictions:
    """The background of each prediction is filtered, so it uses no later event."""
    scored = inference.log.scored
    inference.gather_predictive_states(scored[:1])  # Fills its caches before the threads start.
    predict_states = _compile_predictor(len(scored) <= _MAX_BRIEF_EVENTS)

    def predict_part(numbers: np.ndarray, _: Any) -> Predictions:
        states, events = (
            inference.gather_predictive_states(scored[numbers]),
            stream.take(scored[numbers]),
        )
        added = _sum_neighbour_kernels(inference, scored[numbers], events)
        predict_tile = functools.partial(predict_states, params)
        return map_tiles(predict_tile, TILE_SIZE // 2, states, events, added)

    found = map_windows(predict_part, len(scored), 8 * TILE_SIZE, "cpu", "scoring", "event")
    return Predictions(*np.array(found, float))


def _sum_neighbour_kernels(inference: LinkInference, indices: np.ndarray, events: Stream) -> Any:
    """Returns the neighbours' Σₖ Λₖ up to each event and to its tick's end, and their λ at it.

    A state cannot hold the events that come during a wait, so their kernels are added, ungated.
    """
    log, index, graph = inference.log, inference.index, inference.params.graph
    if log.neighbours is None:
        return None
    first, stop, _ = log.get_points(indices)
    leads = 0 if events.details.ticks is None else events.details.ticks.leads
    times = np.concatenate([log.times[stop - 1], log.times[indices] - leads, log.times[indices]])
    points = Points(np.tile(first, 3), np.tile(stop, 3), times)
    moments = points.take(slice(len(indices), 2 * len(indices)))
    masses, rates = np.zeros(len(times)), np.zeros((len(indices), len(inference.effect_rows)))
    for source in np.flatnonzero(graph.source_kinds >= index.own_kind_count):
        kind, links = graph.source_kinds[source], np.flatnonzero(graph.link_sources[:-1] == source)
        weights = inference.weights.kernels[links]
        masses += np.tensordot(index.integrate_kernels(kind, points), weights.sum(axis=0))
        traces, marks = (
            index.compute_traces([kind], moments)[:, 0],
            graph.effect_marks[graph.link_effects[links]],
        )
        rates[:, marks] += np.einsum("nos,los->nl", traces, weights / graph.scales)
    before, *after = masses.reshape(3, -1)
    return (after - before).T.clip(0).astype(np.float32), rates.astype(np.float32)


@functools.cache
def _compile_predictor(is_brief: bool) -> Callable[..., Predictions]:
    return fast_jit(_predict_states, in_threads=True, is_brief=is_brief)


@functools.partial(jax.vmap, in_axes=(None, 0, 0, 0))
def _predict_states(params: Params, state: State, event: Stream, added: Any) -> Predictions:
    """`predict_event` for `links`, from one evaluation of the model, which compiles far faster."""
    ticks = event.details.ticks
    share, lead = (1.0, 0.0) if ticks is None else (ticks.shares, ticks.leads)
    reached, hazard, rates, median = summarize_wait(params, state, event.waits - lead, event.waits)
    if added is not None:
        reached, hazard, rates = reached + added[0][0], hazard + added[0][1], rates + added[1]
    rates = jnp.maximum(rates, MIN_INTENSITY)
    log_total = jnp.log(rates.sum())
    mark_nll = log_total - jnp.log(rates[event.marks])
    return Predictions(reached, share * hazard - log_total, mark_nll, rates.argmax(), median)

"""The backend of `traces`."""

import dataclasses
import functools
from types import ModuleType
from typing import Any, ClassVar, cast

import jax
import numpy as np

from chd_jax.config import Settings
from chd_jax.data.encoding import Encoding
from chd_jax.data.events import Events
from chd_jax.data.stream import Stream
from chd_jax.data.timeline import Timeline
from chd_jax.data.windows import WindowSource
from chd_jax.models.evidence import TILE_SIZE, Predictions, predict_event
from chd_jax.models.protocol import Params
from chd_jax.models.traces.model import Traces, is_traces
from chd_jax.models.traces.task import Examples, create_traces_task
from chd_jax.models.traces.trace_cache import HistorySlice, TraceCache
from chd_jax.runtime.devices import fast_jit
from chd_jax.runtime.parts import map_windows
from chd_jax.runtime.tiles import map_tiles
from chd_jax.scoring import additive
from chd_jax.scoring.backends.generic import Backend
from chd_jax.scoring.candidates import CandidateSource
from chd_jax.scoring.full_history import MIN_TILE_SIZE, TraceCandidates
from chd_jax.training.step import Task


@dataclasses.dataclass(frozen=True)
class Backgrounds:
    """What `traces` keeps of the events before each of some indices, and at that event's time."""

    cache: TraceCache
    reach: int

    def __call__(self, begins: np.ndarray, _: np.ndarray) -> HistorySlice:
        return self.cache.gather_slices(begins, begins, self.reach)


class TracesBackend(Backend):
    additive_path: ClassVar[ModuleType] = additive

    @staticmethod
    def can_score(model: Any) -> bool:
        return is_traces(model)

    def get_param_shapes(self, encoding: Encoding) -> Params:
        sizes = len(encoding.mark_names), len(encoding.splits)
        return jax.eval_shape(lambda: self.model.init(jax.random.key(0), *sizes))

    def create_training_task(
        self, encoding: Encoding, train: WindowSource, validation: WindowSource, settings: Settings
    ) -> Task:
        mark_count = len(encoding.mark_names)
        return create_traces_task(self.model, mark_count, train.stream, validation.stream, settings)

    def predict_events(
        self, params: Params, encoding: Encoding, events: Events, stream: Stream, jittered: Stream
    ) -> Predictions:
        return predict_with_traces(self.model, params, jittered)

    def attach_backgrounds(
        self, source: WindowSource, encoding: Encoding, params: Params, device: Any
    ) -> WindowSource:
        cache = TraceCache(
            self.model, jax.device_put(params, device), Timeline.from_stream(source.stream)
        )
        return dataclasses.replace(source, backgrounds=Backgrounds(cache, self.model.reach))

    def create_candidate_source(
        self, params: Params, source: WindowSource, history: int, target_count: int, device: Any
    ) -> CandidateSource:
        cache = cast(Backgrounds, source.backgrounds).cache
        return TraceCandidates(self.model, params, cache, target_count <= MIN_TILE_SIZE)


def predict_with_traces(model: Traces, params: Params, stream: Stream) -> Predictions:
    """`traces` needs no lanes, since it has the past of any event at hand."""
    examples = Examples(model, params, stream)

    def predict_tile(events: np.ndarray) -> Predictions:
        return _predict_events(
            model, params, examples.gather_histories(events), stream.take(events)
        )

    def predict_part(
        numbers: np.ndarray, _: Any
    ) -> Predictions:  # On the device that `params` are on.
        return map_tiles(predict_tile, TILE_SIZE, examples.events[numbers])

    found = map_windows(
        predict_part, len(examples.events), 8 * TILE_SIZE, "cpu", "scoring", "event"
    )
    return Predictions(*np.array(found, float))


@functools.partial(fast_jit, static_argnums=0, in_threads=True)
def _predict_events(
    model: Traces, params: Params, cache: HistorySlice, events: Stream
) -> Predictions:
    def predict_single(history_slice: HistorySlice, event: Stream) -> Predictions:
        return predict_event(
            model, params, history_slice.to_state(model, params, model.reach), event
        )

    return jax.vmap(predict_single)(cache, events)

"""The interface of a backend, and its implementation for any model that JAX can run."""

import dataclasses
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, ClassVar

import jax
import numpy as np

from chd_jax.config import MAX_DENSE_MARKS, Settings
from chd_jax.data.encoding import Encoding
from chd_jax.data.events import Events
from chd_jax.data.stream import EventFeatures, Stream
from chd_jax.data.windows import Window, WindowSource
from chd_jax.models.evidence import Predictions, measure_fit, predict_sequences
from chd_jax.models.forecast import sample
from chd_jax.models.links.inference import LinkInference
from chd_jax.models.protocol import Params, SupportsUpdate
from chd_jax.models.task import create_model_task
from chd_jax.runtime.devices import fast_jit
from chd_jax.scoring.batches import (
    MaskedScores,
    compute_masked_terms,
    map_scorer,
)
from chd_jax.scoring.candidates import CandidateSource, WindowCandidates
from chd_jax.scoring.scorer import Question, Scorer
from chd_jax.training.step import Task


@dataclasses.dataclass(frozen=True)
class Backend:
    """How one model is trained, scored and asked about rates. A subclass overrides what differs.

    A backend is a static argument of `jax.jit`, so it holds no arrays.

    Attributes:
      additive_path: for a model whose state is a sum over all earlier events, the module with its
        `read`, `prepare`, `terms` and `compute_silence_hazard`. Such a model also reads attributes.
      is_jax: whether scores have gradients, and cost less in batches.
      has_fixed_shapes: whether `get_param_shapes` gives the trained parameters' shapes.
      uses_silence: whether training reads the time after each sequence's last event.
      has_background: whether `get_link_inference` gives one, so that a log can be replayed.
      max_marks: the most marks that training takes.
    """

    model: Any
    additive_path: ClassVar[ModuleType | None] = None
    is_jax: ClassVar[bool] = True
    has_fixed_shapes: ClassVar[bool] = True
    uses_silence: ClassVar[bool] = False
    has_background: ClassVar[bool] = False
    max_marks: ClassVar[int] = MAX_DENSE_MARKS

    @staticmethod
    def can_score(model: Any) -> bool:
        """Whether this backend computes what `model` defines."""
        return True

    @property
    def reads_whole_history(self) -> bool:
        return self.additive_path is not None

    @property
    def can_sample(self) -> bool:
        """A model that only reads whole sequences cannot."""
        return isinstance(self.model, SupportsUpdate)

    def get_param_shapes(self, encoding: Encoding) -> Params:
        return jax.eval_shape(lambda: self.model.init(jax.random.key(0), len(encoding.mark_names)))

    def create_training_task(
        self, encoding: Encoding, train: WindowSource, validation: WindowSource, settings: Settings
    ) -> Task:
        mark_count = len(encoding.mark_names)
        return create_model_task(self.model, mark_count, train.stream, validation.stream, settings)

    def measure_fit(
        self, params: Params, encoding: Encoding, train: Stream, events: Events, test: Stream
    ) -> dict[str, Any]:
        """Returns the evidence of fit on `events`, which `test` encodes."""
        predict_stream = functools.partial(self.predict_events, params, encoding, events, test)
        return measure_fit(self.model.name, predict_stream, encoding, train, test)

    def predict_events(
        self, params: Params, encoding: Encoding, events: Events, stream: Stream, jittered: Stream
    ) -> Predictions:
        """Predicts each event of `jittered` past its sequence's first tick.

        `stream` encodes `events`, and `jittered` is `stream` with each time drawn within its tick.
        """
        return predict_sequences(self.model, params, jittered)

    def attach_backgrounds(
        self, source: WindowSource, encoding: Encoding, params: Params, device: Any
    ) -> WindowSource:
        """Returns `source`, whose windows carry what the model keeps of the events before them."""
        return source

    def create_subset_scorer(
        self, scorer: Scorer, windows: Window, device: Any
    ) -> Callable[..., np.ndarray]:
        """Returns `score(window_indices, subsets)`: L of each mask, in its window."""
        return MaskedScores(scorer, windows, device)

    def compute_terms(
        self, scorer: Scorer, windows: Window, device: Any, subsets: np.ndarray, prepared: Any
    ) -> np.ndarray:
        """Returns `[subsets, W, n]`: `Scorer.compute_terms` of each mask in bool[subsets, W, H]."""
        return compute_masked_terms(scorer, windows, device, subsets, prepared)

    def create_candidate_source(
        self, params: Params, source: WindowSource, history: int, target_count: int, device: Any
    ) -> CandidateSource:
        """Returns what offers the events that may explain the rates of `target_count` targets."""
        return WindowCandidates(Scorer(self, params, Question.RATE), source, history, device)

    def get_link_inference(self, source: WindowSource) -> LinkInference | None:
        """Returns the background and parent probabilities of `source`, if the model has them."""
        return None

    def compute_forecasts(
        self, scorer: Scorer, window: Window, masks: np.ndarray, times: np.ndarray, seed: int
    ) -> np.ndarray:
        """Returns `[masks, times, marks]`. All share `seed`, so their sampling noise is alike."""
        return np.asarray(_compute_forecasts(scorer, window, masks, times, seed))

    def sample_targets(self, scorer: Scorer, windows: Window, device: Any, seed: int) -> Window:
        """Returns the histories, each before a future that is drawn given all of it."""
        seeds = np.random.default_rng(seed).integers(2**31, size=len(windows.target_valid))
        marks, gaps = map_scorer(_sample_future, scorer, device, windows, seeds)
        # Sampled times are exact, and a sampled event has its mark's usual attributes.
        return windows.drop_ticks().with_targets(
            Stream(marks, gaps, EventFeatures(calendar=windows.target_details.calendar))
        )


@fast_jit
def _compute_forecasts(
    scorer: Scorer, window: Window, masks: Any, times: jax.Array, seed: int
) -> Any:
    return jax.vmap(
        lambda mask: scorer.compute_forecast(window, mask, times, jax.random.key(seed))
    )(masks)


def _sample_future(scorer: Scorer, window: Window, seed: jax.Array) -> Any:
    known, count = scorer.read_history(window, window.history_valid), len(window.target_valid)
    return sample(scorer.model, scorer.params, jax.random.key(seed), count, known)

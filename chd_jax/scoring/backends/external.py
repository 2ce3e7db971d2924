"""The backend of a model from another framework, which is called with NumPy arrays."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from chd_jax.data.encoding import Encoding
from chd_jax.data.events import Events
from chd_jax.data.stream import Stream
from chd_jax.data.windows import Window, WindowSource
from chd_jax.models.evidence import Predictions
from chd_jax.models.external.curves import MIDDLES, Curve
from chd_jax.models.external.model import ExternalModel, Sequences
from chd_jax.models.protocol import Params
from chd_jax.scoring import external
from chd_jax.scoring.backends.generic import Backend
from chd_jax.scoring.batches import compute_plain_scores
from chd_jax.scoring.scorer import Scorer


class ExternalBackend(Backend):
    is_jax = False

    @staticmethod
    def can_score(model: Any) -> bool:
        return isinstance(model, ExternalModel)

    @property
    def can_sample(self) -> bool:
        return True

    def predict_events(
        self, params: Params, encoding: Encoding, events: Events, stream: Stream, jittered: Stream
    ) -> Predictions:
        return _predict_outside(self.model, jittered)

    def attach_backgrounds(
        self, source: WindowSource, encoding: Encoding, params: Params, device: Any
    ) -> WindowSource:
        times = (
            source.stream.compute_times()
        )  # The model may read the time since the sequence began.
        return dataclasses.replace(source, backgrounds=lambda begins, _: times[begins])

    def create_subset_scorer(
        self, scorer: Scorer, windows: Window, device: Any
    ) -> Callable[..., np.ndarray]:
        return lambda window_indices, masks: compute_plain_scores(
            scorer, windows.take(window_indices), device, masks
        )[0]

    def compute_terms(
        self, scorer: Scorer, windows: Window, device: Any, subsets: np.ndarray, prepared: Any
    ) -> np.ndarray:
        return np.stack([external.compute_terms(scorer, windows, masks) for masks in subsets])

    def compute_forecasts(
        self, scorer: Scorer, window: Window, masks: np.ndarray, times: np.ndarray, seed: int
    ) -> np.ndarray:
        return np.stack(
            [external.compute_forecast(scorer, window, mask, times, seed) for mask in masks]
        )

    def sample_targets(self, scorer: Scorer, windows: Window, device: Any, seed: int) -> Window:
        return windows.with_targets(external.sample_futures(scorer, windows, seed))


def _predict_outside(model: ExternalModel, stream: Stream) -> Predictions:
    firsts, log = (
        np.flatnonzero(stream.gaps == 0),
        Sequences.from_stream(stream),
    )
    lengths = np.diff(firsts, append=len(stream.gaps))
    fields = np.empty((len(Predictions._fields), len(stream.gaps)))
    for length in np.unique(lengths[lengths > 1]).tolist():
        indices = firsts[lengths == length, None] + np.arange(length)
        events = log.take(indices)
        hazard, rates = model.compute_hazard_and_rates(events, length - 1)
        total = np.log(rates.sum(axis=-1))
        own = np.take_along_axis(rates, events.marks[:, 1:, None], axis=-1)[..., 0]
        grid = np.broadcast_to(MIDDLES, (*hazard.shape, len(MIDDLES)))
        medians = Curve(model.compute_rates(events.take(np.s_[:, :-1]), grid)).invert_hazard(
            np.log([2.0])
        )
        fields[:, indices[:, 1:]] = (
            hazard,
            hazard - total,
            total - np.log(own),
            rates.argmax(-1),
            medians,
        )
    return Predictions(*fields[:, stream.gaps > 0])

"""The backend of a model that steps through events."""

from collections.abc import Callable
from typing import Any

import numpy as np

from chd_jax.data.windows import Window
from chd_jax.models.reading import can_read_sequence, is_recurrent
from chd_jax.scoring.backends.generic import Backend
from chd_jax.scoring.batches import MaskedScores
from chd_jax.scoring.recurrent import create_packed_scorer
from chd_jax.scoring.scorer import Scorer


class RecurrentBackend(Backend):
    """A CPU gains from stepping only through kept events. A GPU would wait for their sorting."""

    @staticmethod
    def can_score(model: Any) -> bool:
        return is_recurrent(model) and not can_read_sequence(model)

    def create_subset_scorer(
        self, scorer: Scorer, windows: Window, device: Any
    ) -> Callable[..., np.ndarray]:
        return (create_packed_scorer if device.platform == "cpu" else MaskedScores)(
            scorer, windows, device
        )

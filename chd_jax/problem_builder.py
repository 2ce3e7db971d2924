"""Where a model meets the searches."""

import dataclasses
import functools
from typing import Any

import numpy as np

from chd_jax.config import Criterion
from chd_jax.data.windows import Window
from chd_jax.runtime.tiles import get_tile_sizes
from chd_jax.scoring.batches import (
    MaskedScores,
    compute_batch_terms,
    create_subset_scorer,
    mask_gradients,
)
from chd_jax.scoring.scorer import Scorer
from chd_jax.search.problem import Problem, Traced


def pose(scorer: Scorer, criterion: Criterion, windows: Window, device: Any) -> Problem:
    """The problem of explaining a batch of windows."""
    valid, targets = windows.history_valid, windows.scored.sum(axis=1)
    small, _ = get_tile_sizes(device.platform, valid.shape[1])
    score, is_jax = create_subset_scorer(scorer, windows, device), scorer.backend.is_jax
    prepared, traced = None, None
    if isinstance(score, MaskedScores):
        prepared = score.prepared
        if score.traced:
            traced = Traced(score.traced, np.arange(len(valid)), score.capacity)
    # An outside model pays for every subset, and has no gradient.
    return dataclasses.replace(
        Problem.pose(score, valid, targets, criterion, small if is_jax else 1),
        gradient=functools.partial(mask_gradients, scorer, windows, device) if is_jax else None,
        terms=functools.partial(compute_batch_terms, scorer, windows, device, prepared=prepared),
        traced=traced,
    )

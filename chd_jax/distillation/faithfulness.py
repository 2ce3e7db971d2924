"""Two tests that an explanation was not made to pass: other sizes, and other futures."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from chd_jax.data.windows import Window
from chd_jax.distillation.intervals import with_interval
from chd_jax.runs.trained_model import TrainedModel
from chd_jax.runtime.parts import map_windows
from chd_jax.scoring.batches import create_subset_scorer
from chd_jax.scoring.scorer import Question
from chd_jax.search.methods import METHODS
from chd_jax.search.prefix import compute_ranks

SHARES = np.arange(1, 10) / 10
_DRAWS = 1024  # Futures in all, but at least one a window and at most 16.

Subsets = Mapping[str, np.ndarray]  # By method, of windows that are all informative.


def compute_curves(
    run: TrainedModel, windows: Window, subsets: Subsets, sequences: np.ndarray
) -> dict[str, Any]:
    """For each method, the nats a target that are lost with only its first events, or without them.

    A method that gives no ranking puts its subset first, and each part in order of importance.
    """

    def process_part(numbers: np.ndarray, device: Any) -> dict[str, np.ndarray]:
        problem, rank = run.pose(windows.take(numbers), device)
        problem, window_indices = (
            problem.with_effects(),
            np.arange(len(numbers)).repeat(len(SHARES)),
        )
        lengths = problem.valid.sum(axis=1, keepdims=True)
        counts = np.clip(np.round(SHARES * lengths), 1, lengths - 1).reshape(-1, 1)

        def get_priorities(name: str) -> np.ndarray:
            method, history = METHODS[name], problem.valid.shape[1]
            if method.sizes_only:
                return np.random.default_rng(numbers[0]).random(problem.valid.shape)
            if own := method.order or (method.needs_ranking and rank):
                return own(problem)
            return history * subsets[name][numbers] - compute_ranks(
                problem.leave_one_out, problem.valid
            )

        def compute_losses(name: str) -> np.ndarray:
            first = compute_ranks(get_priorities(name), problem.valid)[window_indices] < counts
            rises = problem.score_both_sides(window_indices, first) - problem.whole[window_indices]
            return rises.reshape(2, -1, len(SHARES)).swapaxes(0, 1)

        return {name: compute_losses(name) for name in subsets}

    # One event cannot be split in two.
    chosen = np.flatnonzero(windows.history_valid.sum(axis=1) > 1)
    if len(chosen) == 0:
        return {}
    size = METHODS["greedy"].get_batch_size(windows.history_valid.shape[1], run.config.platform)
    found = map_windows(
        lambda numbers, device: process_part(chosen[numbers], device),
        *(len(chosen), size, run.config.platform, "curves"),
    )
    return {name: _summarize_curves(losses, sequences[chosen]) for name, losses in found.items()}


def _summarize_curves(losses: np.ndarray, sequences: np.ndarray) -> dict[str, Any]:
    summary: dict[str, Any] = {"shares": SHARES.tolist()}
    for name, curve in zip(("insertion", "deletion"), losses.swapaxes(0, 1), strict=True):
        summary[name] = curve.mean(axis=0).tolist()
        summary |= with_interval(f"{name}_mean", curve.mean(axis=1), np.ones(len(curve)), sequences)
    return summary


def measure_futures(
    run: TrainedModel, windows: Window, subsets: Subsets, sequences: np.ndarray
) -> dict[str, Any]:
    """For each method, the share of the information about sampled futures that its subsets keep.

    Beside it stands that of as many of the latest events. A model that cannot sample has neither.
    """
    scorer = dataclasses.replace(run.scorer, question=Question.SINCE_CUT)
    draws = np.arange(len(sequences)).repeat(np.clip(_DRAWS // len(sequences), 1, 16))
    subsets = {name: x for name, x in subsets.items() if not METHODS[name].sizes_only}

    def process_part(numbers: np.ndarray, device: Any) -> dict[str, np.ndarray]:
        rows, window_indices = draws[numbers], np.arange(len(numbers))
        sampled = scorer.backend.sample_targets(scorer, windows.take(rows), device, numbers[0])
        score, valid = create_subset_scorer(scorer, sampled, device), sampled.history_valid
        empty, ages = score(window_indices, valid & False), np.arange(valid.shape[1])[::-1]
        masks = {"": [valid]} | {
            name: [x[rows], ages < x[rows].sum(axis=1, keepdims=True)]
            for name, x in subsets.items()
        }
        return {
            name: np.column_stack([empty - score(window_indices, mask) for mask in some])
            for name, some in masks.items()
        }

    if not scorer.backend.can_sample:
        return {}
    size = METHODS["greedy"].get_batch_size(windows.history_valid.shape[1], run.config.platform)
    gains = map_windows(process_part, len(draws), size, run.config.platform, "futures", "future")
    whole = gains.pop("")[:, 0], sequences[draws]
    return {
        name: with_interval("kept", own, *whole) | with_interval("latest_kept", latest, *whole)
        for name, (own, latest) in ((name, x.T) for name, x in gains.items())
    }

"""Scores a model from another framework. Its `params` come from `compute_prior_curve`."""

import itertools
from typing import cast

import numpy as np

from chd_jax.data.stream import Stream
from chd_jax.data.windows import Window
from chd_jax.models.external.curves import sample_continuations
from chd_jax.models.external.model import ExternalModel, Sequences, group_by_length
from chd_jax.scoring.scorer import Question, Scorer

_PATHS, _LONGEST_PATH = 128, 1000


def to_sequences(windows: Window) -> Sequences:
    """[W, H + n]. The `background` of such a window is the time of its first event."""
    gaps = np.hstack([windows.history_gaps, windows.target_gaps])
    marks = np.hstack([windows.history_marks, windows.target_marks]).astype(np.int64)
    return Sequences(marks, windows.background[:, None] + gaps.cumsum(axis=1, dtype=float))


def compute_terms(scorer: Scorer, windows: Window, subsets: np.ndarray) -> np.ndarray:
    """[W, n]: `Scorer.compute_terms` of one subset of each window, as a shorter sequence."""
    model, everything = cast(ExternalModel, scorer.model), to_sequences(windows)
    count, cuts = windows.target_valid.shape[1], everything.times[:, subsets.shape[1] - 1]
    waited = scorer.question is not Question.RATE
    hazards, rates = np.zeros((len(cuts), count)), np.ones((len(cuts), count, model.num_marks))
    present = np.pad(subsets & windows.history_valid, ((0, 0), (0, count)), constant_values=True)
    for rows, events in group_by_length(everything, present):
        kept, skipped = events.marks.shape[1] - count, np.zeros((len(rows), count))
        if kept and scorer.question is Question.SINCE_CUT:
            skipped[:, 0] = cuts[rows] - events.times[:, kept - 1]
        if not kept:
            waits = events.times[:, 0] - cuts[rows]
            hazards[rows, 0] = waited * scorer.params.compute_hazard(waits)
            rates[rows, 0] = scorer.params.get_rates(waits)
        if (first := int(not kept)) < count:
            hazards[rows, first:], rates[rows, first:] = model.compute_hazard_and_rates(
                events, count - first, skipped[:, first:] if waited else None
            )
    own = np.take_along_axis(rates, windows.target_marks[..., None], axis=-1)[..., 0]
    return np.where(windows.scored, hazards - np.log(own), 0.0)


def compute_forecast(
    scorer: Scorer, window: Window, keep: np.ndarray, times: np.ndarray, seed: int
) -> np.ndarray:
    """`Scorer.compute_forecast`."""
    copies, model = window.take(None).take(np.zeros(_PATHS, int)), cast(ExternalModel, scorer.model)
    events = to_sequences(copies).take(np.s_[:, : len(keep)])
    kept, rng = events.take(np.s_[:, keep & window.history_valid]), np.random.default_rng(seed)
    paths = sample_continuations(model, scorer.params, kept, events.times[:, -1], rng)
    since, seen = np.zeros(_PATHS), np.zeros((len(times), _PATHS, model.num_marks))
    for curve, waits, _ in itertools.islice(paths, _LONGEST_PATH):
        for position, time in enumerate(times):
            reached = since < time
            seen[position, reached] = curve.get_rates(np.maximum(time - since, 0))[reached]
        if ((since := since + waits) >= times[-1]).all():
            break
    return seen.mean(axis=1)


def sample_futures(scorer: Scorer, windows: Window, seed: int) -> Stream:
    """[W, n]: targets that are sampled after each whole history."""
    model, rng = cast(ExternalModel, scorer.model), np.random.default_rng(seed)
    future = Stream(np.zeros_like(windows.target_marks), np.zeros_like(windows.target_gaps))
    histories = to_sequences(windows).take(np.s_[:, : windows.history_valid.shape[1]])
    for rows, events in group_by_length(histories, windows.history_valid):
        paths = sample_continuations(model, scorer.params, events, events.times[:, -1], rng)
        for position in range(future.marks.shape[1]):
            _, future.gaps[rows, position], future.marks[rows, position] = next(paths)
    return future

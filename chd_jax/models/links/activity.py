"""How busy each sequence is: a hidden Markov model over a factor common to all marks.

The level is constant within an interval, and can change at each tick with events. Level 0 is
absorbing and has no events, which accounts for sequences that stop for no recorded reason.

A mark is in one of two classes. The rate of a `PROPORTIONAL` mark is multiplied by the level. A
`STEADY` mark, such as a scheduled job, needs only a level above 0.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
import scipy.sparse

from chd_jax.data.observed_log import ObservedLog
from chd_jax.runtime.threads import map_on_host

LEVEL_COUNT = 20
PROPORTIONAL, STEADY = range(2)
_LOWEST_LEVEL, _HIGHEST_LEVEL = 2.0**-10, 2.0**8
_INITIAL_SWITCH_PROBABILITY = 0.003
_PRIOR_COUNT = 1.0
# Long sequences are processed in parallel chunks, each after a warm-up on the previous one.
_CHUNK_LENGTH, _WARM_UP_LENGTH = 384, 128
_BLOCK_SIZE = 2**16  # Intervals that one thread holds at once.
_FLOOR = np.float32(1e-12)  # Keeps products of probabilities out of the subnormal range.


class ActivityModel(NamedTuple):
    """The parameters of the chain."""

    levels: np.ndarray  # [levels]. The first is 0.
    initial: np.ndarray  # [levels], the distribution after a sequence's first event.
    transitions: np.ndarray  # [from, to]

    @property
    def factors(self) -> np.ndarray:
        """`[classes, levels]`: what each level multiplies the rates of each class by."""
        return np.stack([self.levels, self.levels > 0])


class Activity(NamedTuple):
    """The posterior of each class's factor. Intervals of length 0 repeat the next one."""

    mean: np.ndarray  # [classes, intervals], given the whole sequence.
    cavity: np.ndarray  # [classes, scored events], given all but the event itself.
    prediction: np.ndarray | None  # [intervals, levels], given only earlier events, if requested.
    log_likelihood: float
    updated_model: ActivityModel  # After one EM step.


def init_activity_model() -> ActivityModel:
    """Returns a chain whose levels differ between sequences, but seldom change within one."""
    exponents = np.linspace(np.log2(_LOWEST_LEVEL), np.log2(_HIGHEST_LEVEL), LEVEL_COUNT - 1)
    weights = np.exp(-abs(exponents) / 2)
    initial = np.append(0.3, weights)
    initial /= initial.sum()
    switch = _INITIAL_SWITCH_PROBABILITY * np.append(0, np.maximum(1, 2**-exponents)).clip(max=200)
    transitions = np.diag(1 - switch) + switch[:, None] * initial
    return ActivityModel(np.append(0, 2**exponents), initial, transitions)


def infer_activity(
    model: ActivityModel,
    log: ObservedLog,
    exposures: np.ndarray,
    background_rates: np.ndarray,
    excitations: np.ndarray,
    classes: np.ndarray,
    predict: bool = False,
) -> Activity:
    """Runs the forward-backward algorithm.

    Args:
      model: the chain.
      log: the events.
      exposures: `[classes, intervals]`, the expected number of background events at level 1.
      background_rates: `[scored events]`, each one's background rate at level 1.
      excitations: `[scored events]`, the rate that earlier events add to it.
      classes: `[scored events]`, the class of its mark.
      predict: whether to return `Activity.prediction`.
    """
    # Only the last event of a tick opens an interval in which time passes.
    is_step = np.diff(log.stops, append=len(log)) > 0
    step_indices = np.cumsum(is_step) - is_step
    offsets = np.append(step_indices[log.offsets[:-1]], is_step.sum())
    event_steps = step_indices[log.stops[log.scored] - 1]
    odds = np.clip(excitations / background_rates, 0, 1e6).astype(np.float32)
    factors, exposures = (
        model.factors.astype(np.float32),
        exposures[:, is_step].T.astype(np.float32),
    )
    mean, cavity = np.empty((2, offsets[-1])), np.empty((2, len(odds)))
    prediction = np.empty((offsets[-1] * predict, LEVEL_COUNT), np.float32)

    def infer_block(sequences: tuple[int, int]) -> tuple[np.ndarray | float, ...]:
        """Writes the posterior of some sequences, and returns their sufficient statistics."""
        begin, end = sequences
        block = slice(offsets[begin], offsets[end])
        events = slice(*event_steps.searchsorted([block.start, block.stop]))
        steps, own_odds = event_steps[events] - block.start, odds[events, None]
        own_factors = factors.take(classes[events], axis=0)
        totals = own_factors + (own_odds + _FLOOR)
        event_terms = totals / (1 + own_odds) + np.float32(1e-9)
        terms = -exposures[block] @ factors + _sum_rows(
            steps, np.log(event_terms), block.stop - block.start
        )
        shifts = functools.reduce(np.maximum, terms.T)[:, None]
        terms -= shifts
        floors = np.full_like(terms, math.log(_FLOOR))
        emissions = np.exp(np.maximum(terms, floors))
        block_offsets = offsets[begin : end + 1] - block.start
        prior, future = _propagate_messages(model, emissions, block_offsets)

        filtered = prior * emissions
        evidence = _sum_levels(filtered)
        filtered /= evidence
        posterior = _normalize_rows(filtered * future)
        event_posterior = posterior.take(steps, axis=0)
        mean[:, block] = factors @ posterior.T
        others = event_posterior / event_terms
        cavity[:, events] = factors @ others.T / _sum_levels(others).T
        if predict:
            prediction[block] = prior

        ratios = posterior / prior
        ratios[block_offsets[:-1]] = 0
        return (
            (np.log(evidence) + shifts).sum(dtype=float),
            np.float32(classes[events] == PROPORTIONAL) @ (event_posterior * own_factors / totals),
            exposures[block, PROPORTIONAL] @ posterior,
            posterior[block_offsets[:-1]].sum(axis=0),
            model.transitions * (filtered[:-1].T @ ratios[1:]),
        )

    block_starts = np.unique(offsets.searchsorted(np.arange(0, offsets[-1], _BLOCK_SIZE)))
    blocks = itertools.pairwise(np.union1d(block_starts, len(offsets) - 1).tolist())
    log_likelihood, level_counts, level_exposures, initial_counts, transition_counts = (
        np.sum(x, axis=0, dtype=float) for x in zip(*map_on_host(infer_block, blocks), strict=True)
    )
    log_likelihood += np.log(background_rates * (1 + odds)).sum()
    start = init_activity_model()
    updated_levels = (level_counts + _PRIOR_COUNT * start.levels) / (level_exposures + _PRIOR_COUNT)
    updated = ActivityModel(
        # Each level stays near its grid value, so that the grid covers sequences not yet seen.
        np.clip(updated_levels, start.levels / 1.5, start.levels * 1.5),
        _normalize_rows(initial_counts + _PRIOR_COUNT * start.initial),
        _normalize_rows(transition_counts + _PRIOR_COUNT * start.transitions),
    )
    return Activity(
        mean.take(step_indices, axis=1),
        cavity,
        prediction[step_indices] if predict else None,
        float(log_likelihood),
        updated,
    )


def _propagate_messages(
    model: ActivityModel, emissions: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns p(level | earlier steps) and p(later steps | level), both `[steps, levels]`."""
    transitions, lengths = model.transitions.astype(np.float32) + _FLOOR, np.diff(offsets)
    positions = np.arange(len(emissions)) - np.repeat(offsets[:-1], lengths)
    remaining = np.repeat(lengths, lengths) - 1 - positions

    def run_sweep(
        messages: np.ndarray, depths: np.ndarray, matrix: np.ndarray, stride: int
    ) -> None:
        steps = np.flatnonzero(depths)
        phases = (depths[steps] % _CHUNK_LENGTH).astype(np.int16)
        steps = steps[np.argsort(phases, kind="stable")]
        batches = np.split(steps, np.cumsum(np.bincount(phases))[:-1])
        warm_up = batches[-_WARM_UP_LENGTH:] if lengths.max() > _CHUNK_LENGTH else []
        for batch in warm_up + batches:
            previous = batch - stride
            filtered = messages.take(previous, axis=0) * emissions.take(previous, axis=0)
            messages[batch] = _normalize_rows(filtered) @ matrix

    prior = np.tile(model.initial.astype(np.float32) + _FLOOR, (len(emissions), 1))
    future = np.ones_like(prior)
    run_sweep(prior, positions, transitions, 1)
    run_sweep(future, remaining, transitions.T.copy(), -1)
    return prior, future


def _normalize_rows(weights: np.ndarray) -> np.ndarray:
    return weights / _sum_levels(weights)


def _sum_levels(weights: np.ndarray) -> np.ndarray:
    """Returns `[..., 1]`. Over so short an axis, a product is several times as fast as a sum."""
    return (weights @ np.ones(weights.shape[-1], weights.dtype))[..., None]


def _sum_rows(groups: np.ndarray, values: np.ndarray, group_count: int) -> np.ndarray:
    """Returns `[groups, levels]`: the sums of the rows of `values`, whose `groups` ascend."""
    bounds = groups.searchsorted(np.arange(group_count + 1))
    entries = np.ones(len(groups), values.dtype), np.arange(len(groups)), bounds
    return scipy.sparse.csr_array(entries, (group_count, len(groups))) @ values

"""Slow, plain versions of what the library computes quickly, and inputs to compare them on."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import gamma

import chd_jax as chd
from chd_jax.scoring.batches import create_subset_scorer
from chd_jax.scoring.registry import create_window_scorer

MARKS = 3
MODELS = [chd.FullyNN(8, 8), chd.Hawkes(2), chd.LogNormalMix(8, 3)]
CRITERIA = [
    chd.Criterion("paper"),
    chd.Criterion("conditional", min_information=0.05, resolution=0.0),
]


def get_name(value):
    return value.name


@functools.cache
def draw_params(model):
    """Far enough from the initial parameters that the history matters."""
    rng = np.random.default_rng(0)
    params = jax.jit(model.init, static_argnums=1)(jax.random.key(0), MARKS)
    scale = 0.15 if model.name == "hawkes" else 0.4
    return jax.tree.map(lambda x: np.float32(x + scale * rng.normal(size=x.shape)), params)


def build_subset_scorer(model, params, windows, criterion, make=create_subset_scorer, device=None):
    return make(
        create_window_scorer(criterion, model, params), windows, device or jax.devices("cpu")[0]
    )


def draw_windows(count, history, targets, seed=0, padded=True):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, history + 1, (count, 1)) if padded else np.full((count, 1), history)
    ahead = rng.integers(1, targets + 1, (count, 1)) if padded else np.full((count, 1), targets)
    real = np.arange(history) >= history - lengths, np.arange(targets) < ahead
    gaps = [np.float32(rng.exponential(size=x.shape) * x) for x in real]
    gaps[0] *= np.arange(history) > history - lengths
    marks = [np.int32(rng.integers(MARKS, size=x.shape) * x) for x in real]
    return chd.Window(marks[0], gaps[0], real[0], marks[1], gaps[1], real[1])


@functools.cache
def _compile_model(model):
    hazard = model.cumulative_hazard
    return jax.jit(model.update), jax.jit(hazard), jax.jit(jax.jacrev(hazard, argnums=2))


def compute_reference_score(model, params, window, keep, criterion):
    """L(S) on the really shortened sequence, one event at a time, from absolute times."""
    update, hazard, rates = _compile_model(model)
    times = np.cumsum(np.concatenate([window.history_gaps, window.target_gaps]), dtype=float)
    marks = np.concatenate([window.history_marks, window.target_marks])
    history, cut = len(keep), times[len(keep) - 1]
    kept = np.flatnonzero(keep & window.history_valid)
    if len(kept) == 0 and criterion.name == "paper":
        return math.inf
    state, last, terms = model.start(params), None, []
    for index in [*kept, *(history + np.flatnonzero(window.target_valid))]:
        origin = cut if last is None else last
        if index >= history:
            elapsed = np.float32(times[index] - origin)
            term = hazard(params, state, elapsed).sum() - jnp.log(
                rates(params, state, elapsed)[marks[index]]
            )
            if not terms and criterion.name == "conditional":
                term -= hazard(params, state, np.float32(cut - origin)).sum()
            terms.append(float(term))
        gap = 0.0 if last is None else times[index] - last
        state, last = update(params, state, marks[index], np.float32(gap)), times[index]
    return np.mean(terms)


class Table:
    """A window whose every subset has a stored score, with the definitions spelled out."""

    def __init__(self, scores, valid, targets, criterion):
        self.scores, self.targets, self.criterion = scores, targets, criterion
        self.events = frozenset(np.flatnonzero(valid).tolist())
        self.information = self.score(()) - self.score(self.events)
        self.informative = targets * self.information >= criterion.min_information

    def score(self, subset):
        return self.scores[sum(1 << slot for slot in subset)]

    def explains(self, subset):
        c, whole = self.criterion, self.score(self.events)
        kept, lost = self.score(subset) - whole, self.score(self.events - set(subset)) - whole
        if c.name == "paper":
            holds = kept <= -math.log(c.epsilon_d), lost >= -math.log(c.epsilon_l)
        else:
            close = kept <= (1 - c.keep) * self.information or self.targets * kept <= c.resolution
            holds = close, lost >= c.lose * self.information
        return (holds[0] or not c.sufficient) and (holds[1] or not c.necessary)

    def greedy(self):
        kept = set()
        while not kept or not self.explains(kept):
            kept.add(
                max(
                    sorted(self.events - kept),
                    key=lambda e: self.score(self.events - kept - {e}) - self.score(kept | {e}),
                )
            )
        return kept

    def prefix(self, order):
        order = [slot for slot in order if slot in self.events]
        return next(set(order[:k]) for k in range(1, len(order) + 1) if self.explains(order[:k]))

    def minimum(self):
        for size in range(1, len(self.events) + 1):
            if any(map(self.explains, itertools.combinations(self.events, size))):
                return size
        raise AssertionError("the whole history is always a solution")


def compute_parent_matrix(read):
    """`[events, events]`: the parent probabilities of one sequence, for `links` without a gate."""
    inference = read.run.backend.get_link_inference(read.source)
    log, scales = inference.log, inference.index.scales[:-1].astype(float)
    rates = np.zeros((len(log), len(log)))
    for effect in inference.effects:
        for event in inference.events_by_mark[effect.mark]:
            point, earlier = log.get_points(np.array([event])), np.arange(log.stops[event])
            ages, kinds = point.times - log.times[earlier], log.kinds[earlier]
            densities = gamma.pdf(ages[:, None, None], np.arange(1, 4)[:, None], scale=scales)
            densities *= np.where(
                log.dated & (scales * log.scale >= 3600), effect.get_response(log, point), 1
            )
            for cause, weights in zip(effect.causes, effect.weights, strict=True):
                rates[event, earlier] += (kinds == cause) * (densities * weights[:, :-1]).sum(
                    axis=(1, 2)
                )
            echoes = zip(effect.echo_causes, effect.echo_ranges, effect.echo_weights, strict=True)
            for cause, (low, high), weight in echoes:
                is_within = (kinds == cause) & (ages >= low) & (ages < high)
                rates[event, earlier] += is_within * weight / (high - low)
            rates[event] /= rates[event].sum() + inference.get_baselines(effect.mark, point)
    return rates

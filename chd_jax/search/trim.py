"""Shrinking explanations: drop an event while that works, and else swap two for one.

Each drop is scored once. After that, only those that looked best are scored again. A move has
fixed shapes and runs in NumPy or in JAX, so on a GPU all moves after the first are one call.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from chd_jax.criterion import Bounds
from chd_jax.data.stream import Array
from chd_jax.search.contest import compute_best_violations
from chd_jax.search.problem import SUFFICIENCY, Problem, Traced

_DROPS, _ADDS = 6, 8  # The candidates of a move.
_MAX_STALL_COUNT = (
    3  # Two drops and an add. Only the first and the last can give a smaller explanation.
)
_FAR = 1e6  # Stands in for an infinite violation.

# `judge(subsets [W, K, H], real [W, K], sides [W])` gives `contest`'s violations, [2, W, K].
Judge = Callable[[Array, Array, Array], Array]


class _Search(NamedTuple):
    """Where the search of each of W windows stands."""

    best: Array  # bool[W, H]: the smallest explanation so far.
    subset: Array  # bool[W, H]
    violation: Array  # Of `subset`.
    side: Array  # The constraint on which it falls shorter.
    idle: Array  # Moves since `best` was found.
    costs: Array  # [W, H]: how much dropping each event raised the violation, when last tried.
    priorities: Array  # [W, H]: which events to add first.
    movable: Array  # bool[W, H]

    def take(self, rows: Array) -> "_Search":
        return _Search(*(field[rows] for field in self))

    @property
    def unfinished(self) -> Array:
        return (self.idle < _MAX_STALL_COUNT) & (self.best.sum(axis=1) > 1)


def trim_subsets(
    problem: Problem, known: np.ndarray, priorities: np.ndarray, movable: np.ndarray
) -> np.ndarray:
    """bool[W, H]: explanations no larger than the `known` ones.

    Only `movable` events are dropped or added, and those of high `priorities` are added first.
    """
    count = len(known)
    search = _Search(
        best=known.copy(),
        subset=known.copy(),
        violation=np.zeros(count),
        side=np.full(count, SUFFICIENCY),
        idle=np.zeros(count, int),
        costs=np.zeros(known.shape),
        priorities=np.clip(priorities, -_FAR, _FAR),
        movable=movable & problem.valid,
    )
    drops = int((known & movable).sum(axis=1).max(initial=0))
    while len(rows := np.flatnonzero(search.unfinished)):
        moved = _apply_best_flip(
            search.take(rows), functools.partial(_compute_violations, problem, rows), drops
        )
        for field, values in zip(search, moved, strict=True):
            field[rows] = values
        if problem.traced:
            return _run_on_device(problem, problem.traced, search)
        drops = _DROPS
    return search.best


def _apply_best_flip(search: _Search, judge: Judge, drops: int) -> _Search:
    """Flips the one event that leaves the least violation. A finished window stays as it is."""
    xp, history = search.best.__array_namespace__(), search.best.shape[1]
    adding = (search.idle == _MAX_STALL_COUNT - 1)[:, None]
    pool = xp.where(adding, ~search.best, search.subset) & search.movable
    keys = xp.where(pool, xp.where(adding, -search.priorities, search.costs), xp.inf)
    slots = xp.argsort(keys, axis=1, stable=True)[:, : max(drops, _ADDS)]
    positions = xp.arange(slots.shape[1])
    real = xp.take_along_axis(pool, slots, axis=1) & (positions < xp.where(adding, _ADDS, drops))
    real &= search.unfinished[:, None]
    flips = (slots[..., None] == xp.arange(history)) & real[..., None]
    own, other = xp.clip(judge(search.subset[:, None] ^ flips, real, search.side), -_FAR, _FAR)

    violations = xp.where(real, xp.maximum(own, other), xp.inf)
    chosen = real & (positions == violations.argmin(axis=1)[:, None])
    violation = violations.min(axis=1)
    subset = search.subset ^ (flips & chosen[..., None]).any(axis=1)
    won = (violation <= 0) & (subset.sum(axis=1) < search.best.sum(axis=1))
    # Only what every judge has scored is remembered, so that asking ahead changes no answer.
    rises = xp.where(own <= violation[:, None], xp.maximum(own, other), own)
    rises = xp.where(adding, -1, 1) * (rises - search.violation[:, None])
    return search._replace(
        best=xp.where(won[:, None], subset, search.best),
        subset=subset,
        violation=xp.where(real.any(axis=1), violation, search.violation),
        side=search.side ^ (chosen & (other > own)).any(axis=1),
        idle=xp.where(won, 0, search.idle + 1),
        costs=xp.where(flips.any(axis=1), (flips * rises[..., None]).sum(axis=1), search.costs),
    )


def _compute_violations(
    problem: Problem, rows: np.ndarray, subsets: Array, real: Array, sides: Array
) -> Array:
    which, violations = np.nonzero(real)[0], np.zeros((2, *real.shape))
    violations[:, real] = compute_best_violations(
        problem, rows[which], subsets[real], sides[which], 1
    )
    return violations


def _run_on_device(problem: Problem, traced: Traced, search: _Search) -> np.ndarray:
    padded = np.arange(max(traced.capacity, len(problem)))
    tables = search, traced.rows, problem.valid, problem.bounds
    search, *tables = jax.tree.map(lambda x: x.take(padded, 0, mode="clip"), tables)
    search = search._replace(idle=np.where(padded < len(problem), search.idle, _MAX_STALL_COUNT))
    at_once = min(len(padded), max(1, problem.min_batch_size // 4))
    return np.array(_run_loop(at_once, traced.score, search, *tables))[: len(problem)]


@functools.partial(jax.jit, static_argnums=0)
def _run_loop(
    at_once: int, score: Any, search: _Search, rows: Array, valid: Array, bounds: Bounds
) -> jax.Array:
    """Moves the first few unfinished windows, until there are none."""

    def score_flip(window: Array, subset: Array, side: Array) -> jax.Array:
        distilled, left = score(rows[window].repeat(2), jnp.stack([subset, valid[window] ^ subset]))
        own = Bounds(*(field[window] for field in bounds))
        violations = jnp.stack([own.compute_insufficiency(distilled), own.compute_redundancy(left)])
        violations = jnp.where(jnp.isnan(violations), -_FAR, violations)  # A constraint is off.
        return jnp.where(side, violations[::-1], violations)

    def advance_search(search: _Search) -> _Search:
        chosen = jnp.argsort(~search.unfinished, stable=True)[:at_once]

        def score_flips(subsets: Array, _: Any, sides: Array) -> jax.Array:
            return jax.vmap(jax.vmap(score_flip, (None, 0, None), 1), 0, 1)(chosen, subsets, sides)

        moved = _apply_best_flip(search.take(chosen), score_flips, _DROPS)
        return jax.tree.map(lambda x, new: x.at[chosen].set(new), search, moved)

    return jax.lax.while_loop(lambda x: x.unfinished.any(), advance_search, search).best

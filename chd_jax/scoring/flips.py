"""What moving each event into or out of a subset would do, from one backward pass.

Scoring all H flips takes H passes over the window. These estimates take about as long as ten.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from chd_jax.data.stream import Stream
from chd_jax.data.windows import Window
from chd_jax.models.protocol import AtCut, Model, Params, State
from chd_jax.models.reading import ScanState, is_recurrent, read_event, scan_events, select_state
from chd_jax.runtime.devices import with_float32_precision
from chd_jax.scoring.additive import get_history_ages
from chd_jax.scoring.scorer import Scorer, delete_events, shift_targets


class Flips(NamedTuple):
    """The two sides of a window: the distilled events, and then those left."""

    scores: jax.Array  # [2]: L of each side.
    changes: jax.Array  # [2, H]: about how much it changes if one event alone changes sides.


class _Next(NamedTuple):
    """A side's next event, as the backward pass comes to a slot."""

    slope_before: State  # Of the targets' summed NLL, by the state that reads the event.
    slope_after: State  # And by the state that results.
    level: jax.Array  # That slope, times that state.
    mark: jax.Array
    until: jax.Array  # From this slot to it.


def can_splice(model: Model, params: Params) -> bool:
    """Whether the model is recurrent, with a state that has a gradient."""
    leaves = jax.tree.leaves(jax.eval_shape(model.start, params))
    return is_recurrent(model) and all(jnp.issubdtype(x.dtype, jnp.floating) for x in leaves)


@with_float32_precision
def estimate_flips(scorer: Scorer, window: Window, keep: jax.Array) -> Flips:
    """The flips of bool[H] `keep`. A model that offers no shortcut is asked about each of them."""
    valid = jnp.asarray(window.history_valid)
    sides = jnp.stack([keep, ~keep]) & valid
    if can_splice(scorer.model, scorer.params):
        scores, changes = _estimate_by_splicing(scorer, window, sides)
    else:
        flipped = sides[:, None] ^ jnp.eye(len(keep) + 1, len(keep), -1, dtype=bool)
        score = functools.partial(
            scorer.compute_finite_score, window, prepared=scorer.prepare_window(window)
        )
        table = jax.vmap(jax.vmap(score))(flipped)
        scores, changes = table[:, 0], table[:, 1:] - table[:, :1]
    return Flips(scorer.mask_empty_score(scores, sides.any(axis=1)), jnp.where(valid, changes, 0.0))


def _estimate_by_splicing(scorer: Scorer, window: Window, sides: jax.Array) -> Flips:
    """Reads up to the side's next event exactly, and is linear in the state from there on.

    The gradient by a float mask would be linear in the whole step, and miss most of its effect.
    """
    keep, valid, history = sides[0], jnp.asarray(window.history_valid), window.history
    read = functools.partial(read_event, scorer.model, scorer.params)
    deleted, silences = jax.vmap(delete_events, (None, 0))(history, sides)
    gaps = _swap_sides(keep, *deleted.gaps)

    # An event is on one side only, so one pass reads both.
    def forward(states: tuple[State, State], slot: Any) -> tuple[Any, Any]:
        kept, real, event = slot
        own, other = _swap_sides(kept, *states)
        return _swap_sides(kept, select_state(real, read(own, event), own), other), (own, other)

    start, events = scorer.model.start(scorer.params), history._replace(gaps=gaps[0])
    at_cut, before = jax.lax.scan(forward, (start, start), (keep, valid, events))
    known = AtCut(jax.tree.map(lambda *x: jnp.stack(x), *at_cut), silences, sides.any(axis=1))
    terms, nexts = jax.vmap(functools.partial(_read_targets, scorer, window))(known)

    def run_backward_step(nexts: tuple[_Next, _Next], slot: Any) -> tuple[Any, Any]:
        kept, step, event, other_gap, (own, other) = slot
        mine, theirs = _swap_sides(kept, *nexts)
        joined = read(other, event._replace(gaps=other_gap))
        leaving = _estimate_increase(
            mine, read(own, Stream(mine.mark, _extend_gap(event.gaps, mine.until)))
        )
        joining = _estimate_increase(theirs, read(joined, Stream(theirs.mark, theirs.until)))
        after, pull = jax.vjp(lambda state: read(state, event), own)
        slope = mine.slope_before
        mine = _Next(pull(slope)[0], slope, _compute_inner_product(slope, after), event.marks, step)
        nexts = _swap_sides(kept, mine, theirs._replace(until=theirs.until + step))
        return nexts, (leaving, joining, joined)

    slots = keep, history.gaps, events, gaps[1], before
    last = tuple(jax.tree.map(lambda x, side=side: x[side], nexts) for side in range(2))
    leaving, joining, joined = jax.lax.scan(run_backward_step, last, slots, reverse=True)[1]

    # A flip past a side's other events also changes its silence, so the first target is scored.
    ends = jax.lax.cumsum(jnp.int32(sides), axis=1, reverse=True) == sides
    (own_ends, other_ends), firsts = _swap_sides(keep, *ends), _swap_sides(keep, *terms[:, 0])
    ages = get_history_ages(window)
    left = AtCut(before[0], _extend_gap(gaps[0], ages), gaps[0] > 0)
    # Only the last slot is at the end of both sides.
    either = jax.vmap(select_state)(other_ends, AtCut(joined, ages, ages >= 0), left)
    either = jax.tree.map(lambda x, y: jnp.concatenate([x, y[-1:]]), either, left)
    first = jax.vmap(lambda x: scorer.compute_terms_from(x, window.take_first_target())[0])(either)
    leaving += jnp.where(own_ends, first[:-1].at[-1].set(first[-1]) - firsts[0], 0.0)
    joining += jnp.where(other_ends, first[:-1] - firsts[1], 0.0)
    count = window.scored.sum()
    return Flips(terms.sum(axis=1) / count, jnp.stack(_swap_sides(keep, leaving, joining)) / count)


def _read_targets(scorer: Scorer, window: Window, known: AtCut) -> tuple[jax.Array, _Next]:
    """One side's terms of L, and the first target as its next event."""
    model, params = scorer.model, scorer.params
    read, scored = shift_targets(known.silence, known.any_kept, window)

    def sum_terms(state: State, nudge: State) -> tuple[jax.Array, Any]:
        second = read_event(model, params, state, read.take(0))
        reading = ScanState(jax.tree.map(jnp.add, second, nudge), state)
        later = scan_events(model, params, reading, read.take(slice(1, None)), lambda x: x)[1]
        states = jax.tree.map(lambda x, y: jnp.concatenate([x[None], y]), state, later)
        terms = scorer.compute_terms_at(states, scored, known.silence, window)
        return terms.sum(), (terms, second)

    still = jax.tree.map(jnp.zeros_like, known.state)
    slopes, (terms, second) = jax.grad(sum_terms, (0, 1), has_aux=True)(known.state, still)
    first, (at_cut, after) = window.targets.take(0), slopes
    return terms, _Next(
        at_cut, after, _compute_inner_product(after, second), first.marks, first.gaps
    )


def _swap_sides(kept: jax.Array, distilled: Any, left: Any) -> tuple[Any, Any]:
    """The event's own side and the other one. Applied again, it gives them back in order."""
    return select_state(kept, distilled, left), select_state(kept, left, distilled)


def _extend_gap(gap: jax.Array, more: jax.Array) -> jax.Array:
    """A gap of 0 means "no predecessor", and stays so."""
    return jnp.where(gap > 0, gap + more, 0.0)


def _estimate_increase(following: _Next, state: State) -> jax.Array:
    return _compute_inner_product(following.slope_after, state) - following.level


def _compute_inner_product(slope: State, state: State) -> jax.Array:
    products = jax.tree.leaves(jax.tree.map(jnp.multiply, slope, state))
    return sum((x.sum() for x in products), jnp.zeros(()))

"""The scorer's path for `links`, where the drive of a subset is the sum over its events.

All that does not depend on the subset is computed once for each window. The background stays at
its value at the cut, apart from the calendar.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from chd_jax.data.stream import Array
from chd_jax.data.windows import Window
from chd_jax.models.likelihood import MIN_INTENSITY
from chd_jax.models.links.model import (
    Cells,
    Drive,
    Factors,
    Links,
    LinkState,
    WeightedEvents,
    advance_context,
    compute_drive,
    compute_factors,
    compute_last_rates,
    compute_mean_decays,
    compute_total_rates,
    extend_history,
    partition_wait,
    summarize_events,
)
from chd_jax.models.links.params import LinkParams
from chd_jax.scoring.additive import compute_ages, get_history_ages

_CELLS_PER_WAIT = 7


class Prepared(NamedTuple):
    """One window, less its history. Each of n targets has the cells of its wait, then its point."""

    history: WeightedEvents  # At the cut.
    marks: jax.Array  # [n]
    cells: Cells  # [n, cells + 1], since the cut.
    weights: jax.Array  # [n, cells], in the integral.
    drives: Drive  # Of the events before the window, and of the earlier targets.
    factors: Factors
    decays: jax.Array  # The `compute_mean_decays` of all cells.


def read_state(
    model: Links, params: LinkParams, window: Window, keep: Array, before_cut: Array = 0.0
) -> LinkState:
    """Returns the state from the earlier and the kept events, at `before_cut` before the cut."""
    ages = jnp.maximum(get_history_ages(window) - before_cut, 0)
    earlier = window.background or model.start(params)
    kept = WeightedEvents(window.history.kinds, ages, keep * 1.0)
    return LinkState(
        extend_history(params, earlier.history, ages[0], kept),
        advance_context(params, earlier.context, -before_cut),
    )


def prepare_window(model: Links, params: LinkParams, window: Window, waited: bool) -> Prepared:
    """Reads the earlier events and the targets. Unless `waited`, only rates are asked about."""
    state = read_state(model, params, window, jnp.zeros(len(window.history_valid)))
    targets, ticks = window.targets, window.target_details.ticks
    indices = jnp.arange(len(window.target_valid))
    gaps, waits = (jnp.where(window.target_valid, x, 0.0) for x in (targets.gaps, targets.waits))
    leads, shares = (0 * waits, 1.0 + 0 * waits) if ticks is None else (ticks.leads, ticks.shares)

    def prepare_target(opener: Array, wait: Array, lead: Array, share: Array) -> tuple:
        """The reference time is the last tick before the one that the target `opener` begins."""
        is_earlier = indices < opener
        since_cut = gaps @ is_earlier
        earlier = WeightedEvents(targets.kinds, compute_ages(gaps * is_earlier), is_earlier * 1.0)
        history = extend_history(params, state.history, since_cut, earlier)
        cells = (
            partition_wait(params, wait, _CELLS_PER_WAIT) if waited else Cells(gaps[:0], gaps[:0])
        )
        weights = share * (cells.highs - cells.lows)
        cells = Cells(*(jnp.append(x, jnp.maximum(wait - lead, 0)) for x in cells))
        shifted = Cells(*(since_cut + x for x in cells))
        factors = compute_factors(params, state.context, shifted)
        return shifted, weights, compute_drive(params, history, cells), factors

    openers = jax.lax.cummax(jnp.where(targets.tied, 0, indices))
    history = WeightedEvents(
        window.history.kinds, get_history_ages(window), window.history_valid * 1.0
    )
    cells, weights, drives, factors = jax.vmap(prepare_target)(openers, waits, leads, shares)
    decays = compute_mean_decays(params.graph.scales, jax.tree.map(jnp.ravel, cells))
    return Prepared(history, targets.marks, cells, weights, drives, factors, decays)


def compute_terms(model: Links, params: LinkParams, prepared: Prepared, keep: Array) -> jax.Array:
    """Returns `[n]`: each target's NLL since the cut. Without cells, only −log λ of its mark."""
    del model
    kept = prepared.history._replace(weights=keep * prepared.history.weights)
    cells = jax.tree.map(jnp.ravel, prepared.cells)
    added = compute_drive(params, summarize_events(params, kept), cells, prepared.decays)
    drives = jax.tree.map(lambda x, y: x + y.reshape(x.shape), prepared.drives, added)

    def compute_term(drive: Drive, factors: Factors, weights: Array, mark: Array) -> jax.Array:
        rates = compute_last_rates(params, drive, factors)
        rate = jnp.where(jnp.arange(len(rates)) == mark, rates, 0).sum()
        hazard = weights @ compute_total_rates(params, drive, factors)[:-1]
        return hazard - jnp.log(jnp.maximum(rate, MIN_INTENSITY))

    return jax.vmap(compute_term)(drives, prepared.factors, prepared.weights, prepared.marks)


def compute_silence_hazard(
    model: Links, params: LinkParams, window: Window, keep: Array, silence: Array
) -> jax.Array:
    """Returns Σₖ Λₖ over the silence from the last kept event to the cut."""
    state = read_state(model, params, window, keep, silence)
    return model.cumulative_hazard(params, state, silence).sum()

"""The scorer's path for `traces`, where a subset's state is the sum of its events' traces.

All that does not depend on the subset is worked out once a window. After that a subset costs the
same however many events it keeps.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from chd_jax.data.stream import Array
from chd_jax.data.windows import Window
from chd_jax.models.likelihood import MIN_INTENSITY
from chd_jax.models.protocol import Params
from chd_jax.models.traces.integral import get_fixed_nodes
from chd_jax.models.traces.model import Traces, TraceState

# In the integral over each target's wait. Under a calendar, λ swings all through a long one.
_NODES, _DATED_NODES = 5, 16


class Prepared(NamedTuple):
    """One window, less its history. Each target has Q times: its nodes, and then its own."""

    history: TraceState  # At the cut, with the history listed. Its older traces go unused.
    marks: jax.Array  # [n]
    times: jax.Array  # [n, Q], since the cut.
    weights: jax.Array  # [n, Q − 1], of the nodes.
    drives: jax.Array  # [n, Q, channels], from the calendar, the background and earlier targets.
    echoes: jax.Array  # [2, n, 1 + H]: rates and masses. First of those events, then the history's.


def compute_background(model: Traces, params: Params, window: Window) -> TraceState:
    """The events before the window, at the time of its first."""
    if window.background is not None:
        return window.background.to_state(model, params, model.reach)
    start, calendar = model.start(params), window.history_details.calendar
    if calendar is None:
        return start
    return start._replace(clock=jnp.asarray(calendar.clock)[jnp.argmax(window.history_valid)])


def get_history_ages(window: Window) -> jax.Array:
    """[H]: how long before the cut each history event came."""
    return compute_ages(window.history_gaps * jnp.roll(window.history_valid, 1))


def compute_ages(gaps: Array) -> jax.Array:
    """Sums from the end, so that a small age is exact beside a huge one."""
    return jax.lax.cumsum(jnp.append(gaps[1:], 0.0), reverse=True)


def read_state(
    model: Traces, params: Params, window: Window, keep: Array, before_cut: Array = 0.0
) -> TraceState:
    """The state from the background and the kept events, at the cut or this long before it."""
    ages = jnp.maximum(get_history_ages(window) - before_cut, 0)
    state = compute_background(model, params, window)
    return model.extend_state(params, state, ages[0], window.history.kinds, ages, keep * 1.0)


def prepare_window(model: Traces, params: Params, window: Window, waited: bool) -> Prepared:
    """Reads the background and the targets. Unless `waited`, only their rates are asked about."""
    dates = window.target_details.calendar
    nodes = waited * (_NODES if dates is None or dates.sparse is None else _DATED_NODES)
    before, ages, valid = (
        compute_background(model, params, window),
        get_history_ages(window),
        window.history_valid,
    )
    clock = model.advance_clock(params, before.clock, ages[0])
    history = TraceState(before.older, window.history.kinds, ages, valid * 1.0, clock)
    targets, ticks, positions = (
        window.targets,
        window.target_details.ticks,
        jnp.arange(len(window.target_valid)),
    )
    gaps, waits = (jnp.where(window.target_valid, x, 0.0) for x in (targets.gaps, targets.waits))
    leads, shares = (0 * waits, 1.0 + 0 * waits) if ticks is None else (ticks.leads, ticks.shares)
    marks = jnp.concatenate([before.marks, history.marks, targets.kinds])
    in_history = slice(model.reach, model.reach + len(ages))

    def prepare_target(opener: Array, mark: Array, wait: Array, lead: Array, share: Array) -> tuple:
        """From the last tick before the target's, which the target `opener` begins."""
        earlier = positions < opener
        since_cut = (gaps * earlier).sum()
        lived = jnp.concatenate(
            [before.ages + ages[0] + since_cut, ages + since_cut, compute_ages(gaps * earlier)]
        )
        weights = jnp.concatenate([before.weights, history.weights, earlier])
        others = weights.at[in_history].set(0)
        traces = model.decay_traces(params, before.older, ages[0] + since_cut)
        traces += model.compute_traces(params, marks, lived, others)
        moment, (times, widths) = jnp.maximum(wait - lead, 0), get_fixed_nodes(params, wait, nodes)
        times = jnp.append(times, moment)

        def sum_echoes(weights: jax.Array) -> jax.Array:
            rate = model.compute_echo_rate(params, marks, lived + moment, weights)[mark]
            return jnp.stack(
                [rate, share * model.integrate_echo_rate(params, marks, lived, weights, wait).sum()]
            )

        # Echoes are linear in the weights, so their slopes are each event's own part.
        contributions = jax.lax.cumsum(jnp.int32(weights > 0), reverse=True) <= model.reach
        each = jax.jacrev(sum_echoes)(weights) * contributions
        each = jnp.column_stack([(each * others).sum(axis=1), each[:, in_history]])
        return since_cut + times, share * widths, model.compute_drive(params, traces, times), each

    openers = jax.lax.cummax(jnp.where(targets.tied, 0, positions))
    times, widths, drives, echoes = jax.vmap(prepare_target)(
        openers, targets.marks, waits, leads, shares
    )
    clocks = model.advance_clock(params, clock, times)
    calendar = jax.vmap(jax.vmap(lambda clock: model.compute_calendar_drive(params, clock)))(clocks)
    drives = drives.at[..., -model.channels :].add(calendar)
    return Prepared(history, targets.marks, times, widths, drives, echoes.swapaxes(0, 1))


def compute_terms(model: Traces, params: Params, prepared: Prepared, keep: Array) -> jax.Array:
    """[n]: each target's NLL since the cut. With no nodes, only −log λ of its mark."""
    history, times = prepared.history, prepared.times.ravel()
    traces = model.compute_traces(params, history.marks, history.ages, keep * history.weights)
    drives = model.compute_drive(params, traces, times) + prepared.drives.reshape(len(times), -1)
    rates = jax.vmap(lambda drive: model.compute_intensity(params, drive, None))(drives)
    rates = rates.reshape(*prepared.times.shape, -1)
    echo, mass = (prepared.echoes * jnp.append(1.0, keep * history.weights)).sum(axis=-1)
    own = jnp.where(jnp.arange(rates.shape[-1]) == prepared.marks[:, None], rates[:, -1], 0).sum(1)
    surprise = -jnp.log(jnp.maximum(own + echo, MIN_INTENSITY))
    if prepared.weights.size == 0:
        return surprise
    return surprise + mass + (prepared.weights * rates[:, :-1].sum(axis=-1)).sum(axis=-1)


def compute_silence_hazard(
    model: Traces, params: Params, window: Window, keep: Array, silence: Array
) -> jax.Array:
    """Σₖ Λₖ over the silence from the last kept event to the cut."""
    state = read_state(model, params, window, keep, silence)
    times, weights = get_fixed_nodes(params, silence, _DATED_NODES)
    mass = model.integrate_echo_rate(params, state.marks, state.ages, state.weights, silence)
    return weights @ model.compute_smooth_rates(params, state, times).sum(axis=1) + mass.sum()

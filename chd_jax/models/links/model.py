"""The `links` model as pure JAX functions, for windows, forecasts and the evidence of fit.

    λₖ(t) = (backgroundₖ(t) + Σⱼ kernel(kindⱼ, k, t − tⱼ)) · gateₖ(history)

All that depends on the history is linear in its events, so deleting one means that it never
happened. The background does not depend on them, except that some kinds end a sequence.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from chd_jax.data.observed_log import DAY_SECONDS
from chd_jax.data.stream import Array
from chd_jax.models.links.activity import LEVEL_COUNT
from chd_jax.models.links.background import init_background_model
from chd_jax.models.links.basis import INFINITE_SCALE, ORDERS, compute_traces, decay_traces
from chd_jax.models.links.effects import Effect
from chd_jax.models.links.gate import compute_log_gate
from chd_jax.models.links.params import (
    Drift,
    LinkParams,
    compute_readout,
    compute_weights,
    pack_params,
)
from chd_jax.models.links.profiles import (
    WEEKDAYS,
    Calendar,
    get_calendar_factors,
    integrate_calendar,
)
from chd_jax.models.protocol import has_base_formula

WEEK_SECONDS = WEEKDAYS * DAY_SECONDS
_HAZARD_CELLS, _CURVE_CELLS, _MEDIAN_CELLS = 32, 48, 16
_MAX_DENSE_PAIRS = 4096  # Up to this many sources times effects, one matrix product is fastest.


class WeightedEvents(NamedTuple):
    """Events before a reference time, the oldest first."""

    kinds: Array
    ages: Array
    weights: Array  # 0 for a deleted event or an empty slot.


class History(NamedTuple):
    """All that the events before a reference time leave."""

    traces: Array  # [orders, sources, scales]
    ending: Array  # The sum of the events' `endings`.
    echoing: WeightedEvents  # The latest events of kinds that have echoes.


class Context(NamedTuple):
    """The background at a reference time. No deletion changes it."""

    clock: Array  # Local seconds since Monday at 0:00.
    time: Array  # The clock relative to `Graph.origin`, for the drift.
    has_drift: Array  # Whether the stored drift applies. It does not to a log that shows none.
    row_factors: Array  # [rows], on each row of the profiles.
    level_factors: Array  # [classes, levels]
    level_probabilities: Array  # [levels]. Silence shifts them towards the lower levels.


class LinkState(NamedTuple):
    history: History
    context: Context


class Cells(NamedTuple):
    """Periods after a reference time, over which rates are averaged. Equal bounds give a point."""

    lows: Array
    highs: Array


class Drive(NamedTuple):
    """What some events add in each cell. The drives of disjoint sets of events add up."""

    smooth: Array  # [cells, effects, 2 + channels], as in `compute_readout`.
    echoes: Array  # [cells, effects]
    ending: Array  # [cells]


class Factors(NamedTuple):
    """What the `Context` gives in each cell."""

    background: Array  # [cells, rows]
    responses: Array  # [cells, effects]


@dataclasses.dataclass(frozen=True)
class Links:
    """A background, plus sparse links between marks, times a gate.

    Attributes:
      link_evidence: the log likelihood that a link must gain beyond log(possible links), in nats.
      max_causes: the most links into one mark.
      echoes: the most sharp delays after each kind.
      reach: how many events with sharp delays a state holds.
    """

    link_evidence: float = 5.0
    max_causes: int = 24
    echoes: int = 8
    reach: int = 64
    name: ClassVar[str] = "links"

    def init(self, key: jax.Array | None, num_marks: int) -> LinkParams:
        """Returns a Poisson process of rate 1. Fitting replaces it, with other shapes."""
        del key
        background = init_background_model(np.zeros(num_marks), num_marks, num_marks / 2)
        scales = np.array([1, INFINITE_SCALE], np.float32)
        effect = Effect.create_placeholder(len(scales))
        return pack_params(background, [effect], scales, 1.0, dated=False)

    def start(self, params: LinkParams) -> LinkState:
        """Returns the empty history, on a Monday at 0:00, without drift."""
        graph, empty = params.graph, jnp.zeros(self.reach)
        traces = jnp.zeros((ORDERS, len(graph.source_kinds), len(graph.scales)))
        history = History(traces, jnp.zeros(()), WeightedEvents(empty.astype(int), empty, empty))
        context = create_known_context(
            jnp.zeros(()), jnp.zeros(()), jnp.array(False), jnp.ones(len(params.background.classes))
        )
        return LinkState(history, context)

    def update(
        self, params: LinkParams, state: LinkState, mark: jax.Array, gap: jax.Array
    ) -> LinkState:
        """Returns the state at one more event."""
        event = WeightedEvents(jnp.reshape(mark, 1), jnp.zeros(1), jnp.ones(1))
        history = extend_history(params, state.history, gap, event)
        return LinkState(history, advance_context(params, state.context, gap))

    def intensity(self, params: LinkParams, state: LinkState, elapsed: ArrayLike) -> jax.Array:
        """Returns λ `[marks]`, at `elapsed` after the reference time."""
        point = jnp.reshape(elapsed, 1)
        return integrate_rates(params, state, Cells(point, point), jnp.ones(1))

    def cumulative_hazard(
        self, params: LinkParams, state: LinkState, elapsed: jax.Array
    ) -> jax.Array:
        """Returns Λ `[marks]`. It is exact wherever the gate is constant within a cell."""
        cells = partition_wait(params, elapsed, _HAZARD_CELLS)
        return integrate_rates(params, state, cells, cells.highs - cells.lows)

    def build_hazard_curve(
        self, params: LinkParams, state: LinkState
    ) -> Callable[[Array], jax.Array]:
        """Returns Σₖ Λₖ as a function of the time elapsed, for a caller that tries many times."""
        cells = partition_wait(params, 30 * params.graph.scales[-2], _CURVE_CELLS)
        drive = compute_drive(params, state.history, cells)
        rates = compute_total_rates(params, drive, compute_factors(params, state.context, cells))
        widths = (cells.highs - cells.lows).at[-1].set(jnp.inf)  # By then all traces have decayed.
        return lambda elapsed: rates @ jnp.clip(elapsed - cells.lows, 0, widths)


def is_links(model: Any) -> TypeGuard[Links]:
    """Returns whether the paths of `Links` apply. A subclass may have changed the formula."""
    return has_base_formula(model, Links)


def create_known_context(
    clock: Array, time: Array, has_drift: Array, row_factors: Array
) -> Context:
    """Returns contexts, in NumPy or in JAX, whose `row_factors` already hold the activity."""
    ones = clock.__array_namespace__().ones((*clock.shape, 2, LEVEL_COUNT), dtype=clock.dtype)
    return Context(clock, time, has_drift, row_factors, ones, ones[..., 0, :] / LEVEL_COUNT)


def advance_context(params: LinkParams, context: Context, elapsed: ArrayLike) -> Context:
    graph = params.graph
    clock = (context.clock + elapsed * graph.time_unit) % WEEK_SECONDS
    return context._replace(clock=clock, time=context.time + elapsed * graph.time_scale)


@jax.jit
def summarize_events(params: LinkParams, events: WeightedEvents) -> History:
    """Returns the history that consists of `events` alone."""
    graph = params.graph
    sources = graph.kind_sources[events.kinds]
    weights = jnp.where(sources == jnp.arange(len(graph.source_kinds))[:, None], events.weights, 0)
    traces = jnp.einsum("ue,oes->ous", weights, compute_traces(events.ages, graph.scales))
    ending = params.background.endings[events.kinds] @ events.weights
    return History(traces, ending, events)


@jax.jit
def extend_history(
    params: LinkParams, history: History, elapsed: ArrayLike, events: WeightedEvents
) -> History:
    """Returns `history` after the time `elapsed`, with `events` added."""
    graph, added = params.graph, summarize_events(params, events)
    traces = decay_traces(history.traces, jnp.reshape(elapsed, 1), graph.scales) + added.traces
    aged = history.echoing._replace(ages=history.echoing.ages + elapsed)
    joined = jax.tree.map(jnp.append, aged, events)
    first_echoes = graph.source_echoes[:, 0][graph.kind_sources][joined.kinds]
    is_echoing = (first_echoes < len(graph.echo_causes) - 1) & (joined.weights > 0)
    latest = jnp.argsort(is_echoing, stable=True)[len(events.kinds) :]
    return History(traces, history.ending + added.ending, jax.tree.map(lambda x: x[latest], joined))


def partition_wait(params: LinkParams, wait: ArrayLike, count: int) -> Cells:
    """Returns `count` cells from 0 to `wait`. They grow, since λ changes most at first."""
    fastest = params.graph.scales[0]
    edges = fastest * jnp.expm1(jnp.log1p(wait / fastest) * np.linspace(0, 1, count + 1) ** 0.7)
    return Cells(edges[:-1], edges[1:].at[-1].set(wait))


def compute_mean_decays(scales: Array, cells: Cells) -> jax.Array:
    """Returns `[orders, cells, scales]`: the mean traces of an event at the reference time."""
    widths = (cells.highs - cells.lows)[:, None]
    ages = jnp.stack([cells.lows, cells.highs, (cells.lows + cells.highs) / 2])
    before, after, middle = jnp.unstack(compute_traces(ages, scales), axis=1)
    means = (before.cumsum(axis=0) - after.cumsum(axis=0)) * scales
    # The closed form would cancel in a cell far shorter than its scale.
    return jnp.where(widths > 0.01 * scales, means / jnp.where(widths > 0, widths, 1), middle)


@jax.jit
def compute_drive(
    params: LinkParams, history: History, cells: Cells, decays: Array | None = None
) -> Drive:
    """Returns what `history` adds to the rates in `cells`. `decays` are their mean decays."""
    graph, weights = params.graph, compute_weights(params)
    effect_count, source_count = len(graph.effect_marks), len(graph.source_kinds)
    widths = (cells.highs - cells.lows)[:, None]
    decays = compute_mean_decays(graph.scales, cells) if decays is None else decays

    # Decay moves a trace up by j orders. With the links summed first, each cell costs little.
    readout = jnp.pad(compute_readout(graph, weights), [(0, 0), (0, ORDERS - 1), (0, 0), (0, 0)])
    readout = jnp.stack([readout[:, j : j + ORDERS] for j in range(ORDERS)], axis=1)
    if is_dense := source_count * effect_count <= _MAX_DENSE_PAIRS:
        dense = jnp.zeros((source_count, effect_count, *readout.shape[1:]))
        dense = dense.at[graph.link_sources, graph.link_effects].add(readout)
        coefficients = jnp.einsum("ous,uejosc->jsec", history.traces, dense)
    else:
        by_link = jnp.einsum("ols,ljosc->ljsc", history.traces[:, graph.link_sources], readout)
        by_effect = jax.ops.segment_sum(by_link, graph.link_effects, effect_count, True)
        coefficients = by_effect.transpose(1, 2, 0, 3)
    smooth = jnp.einsum("jts,jsec->tec", decays, coefficients)

    events = history.echoing
    echoes = graph.source_echoes[graph.kind_sources[events.kinds]]
    ranges = graph.echo_ranges[echoes]
    densities = weights.echoes[echoes] * events.weights[:, None] / (ranges[..., 1] - ranges[..., 0])
    # Without the barrier, XLA repeats the gather for each cell, in a loop that it cannot vectorize.
    begins, ends = jax.lax.optimization_barrier(
        [(ranges[..., i] - events.ages[:, None]).ravel() for i in (0, 1)]
    )
    lows, highs = cells.lows[:, None], cells.highs[:, None]
    overlaps = jnp.where(
        widths > 0,
        jnp.maximum(jnp.minimum(ends, highs) - jnp.maximum(begins, lows), 0),
        (begins <= lows) & (lows < ends),
    )
    effects = graph.echo_effects[echoes].ravel()
    if is_dense:
        masses = overlaps @ (densities.reshape(-1, 1) * jax.nn.one_hot(effects, effect_count))
    else:
        masses = jax.ops.segment_sum((overlaps * densities.ravel()).T, effects, effect_count).T
    echo_rates = masses / jnp.where(widths > 0, widths, 1)
    return Drive(smooth, echo_rates, jnp.full(len(widths), history.ending))


@jax.jit
def compute_factors(params: LinkParams, context: Context, cells: Cells) -> Factors:
    """Returns the factors that no deletion changes, in `cells`."""
    background, graph = params.background, params.graph

    def compute_mean_profile(calendar: Calendar, cells: Cells, drift: Drift) -> jax.Array:
        bounds = jnp.stack(cells)
        weekly = _compute_mean_calendar(calendar, context.clock + bounds * graph.time_unit)
        drifts = _compute_mean_drift(drift, context.time + bounds * graph.time_scale)
        return (weekly * jnp.where(context.has_drift, drifts, 1)).T

    # The activity is the mean level, given that no background event has come so far.
    middles = (cells.lows + cells.highs) / 2
    both = Cells(jnp.append(cells.lows, 0 * middles), jnp.append(cells.highs, middles))
    means = compute_mean_profile(background.calendar, both, background.drift) * context.row_factors
    profiles, so_far = jnp.split(means, 2)
    row_rates = jax.ops.segment_sum(background.rates, background.rows, len(background.classes))
    row_levels = context.level_factors[background.classes]
    exposures = (middles[:, None] * so_far * row_rates) @ row_levels
    probabilities = jax.nn.softmax(jnp.log(context.level_probabilities + 1e-30) - exposures)
    activities = jnp.maximum(probabilities @ row_levels.T, 1e-6)
    responses = compute_mean_profile(graph.responses, cells, graph.response_drift)
    return Factors(profiles * activities, responses)


def _compute_mean_calendar(calendar: Calendar, bounds: jax.Array) -> jax.Array:
    """Returns `[rows, cells]` for `bounds` `[2, cells]`."""
    widths, rows = bounds[1] - bounds[0], np.s_[:]
    masses = jnp.diff(integrate_calendar(calendar, rows, bounds), axis=1)[:, 0]
    points = get_calendar_factors(calendar, rows, bounds.mean(axis=0))
    # A period of under a second is below float32's precision.
    return jnp.where(widths > 1, jnp.maximum(masses, 0) / jnp.maximum(widths, 1), points)


def _compute_mean_drift(drift: Drift, bounds: jax.Array) -> jax.Array:
    """Returns `[rows, cells]`. The whole steps within a cell come from a cumulative sum."""
    (edges, values), cells = drift, Cells(*bounds)
    if len(edges) == 1:
        return values
    first, last = jnp.searchsorted(edges[1:], bounds, "right")
    masses = jnp.pad(values[:, 1:-1] * jnp.diff(edges[1:]), [(0, 0), (2, 0)]).cumsum(axis=1)
    following = jnp.minimum(first + 1, last)
    totals = masses[:, last] - masses[:, following] + values[:, last] * (cells.highs - edges[last])
    totals += values[:, first] * (edges[following] - cells.lows)
    widths = jnp.where(first < last, cells.highs - cells.lows, 1)
    return jnp.where(first < last, jnp.maximum(totals, 0) / widths, values[:, first])


@jax.jit
def compute_effect_rates(params: LinkParams, drive: Drive, factors: Factors) -> jax.Array:
    """Returns `[cells, effects]`: λ of the marks that have links."""
    background, marks, weights = (
        params.background,
        params.graph.effect_marks,
        compute_weights(params),
    )
    rates = weights.base * background.rates[marks] * factors.background[:, background.rows[marks]]
    excitations = drive.smooth[..., 0] + drive.smooth[..., 1] * factors.responses + drive.echoes
    gates = jnp.exp(compute_log_gate(drive.smooth[..., 2:], weights.exponents))
    return (rates * jnp.exp(drive.ending[:, None]) + jnp.maximum(excitations, 0)) * gates


def compute_total_rates(params: LinkParams, drive: Drive, factors: Factors) -> jax.Array:
    """Returns `[cells]`: Σₖ λₖ, without a cost for each mark that has no links."""
    background = params.background
    rates = jnp.asarray(background.rates).at[params.graph.effect_marks].set(0)
    row_rates = jax.ops.segment_sum(rates, background.rows, len(background.classes))
    unlinked = factors.background @ row_rates * jnp.exp(drive.ending)
    return unlinked + compute_effect_rates(params, drive, factors).sum(axis=1)


def summarize_wait(
    params: LinkParams, state: LinkState, moment: jax.Array, wait: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """Returns Σₖ Λₖ at `moment` and at the later `wait`, λ at `moment`, and the median wait."""
    before = partition_wait(params, moment, _HAZARD_CELLS)
    later = wait * (1 + 30 * params.graph.scales[-2] / wait) ** np.linspace(0, 1, _MEDIAN_CELLS)
    edges = jnp.concatenate([before.lows, moment[None], later])
    cells = Cells(jnp.append(edges[:-1], moment), jnp.append(edges[1:], moment))
    drive = compute_drive(params, state.history, cells)
    factors = compute_factors(params, state.context, cells)
    totals = compute_total_rates(params, drive, factors)[:-1]
    hazards = jnp.append(0, jnp.cumsum(totals * jnp.diff(edges)))
    rates = compute_last_rates(params, drive, factors)
    shares = jnp.clip((np.log(2) - hazards[:-1]) / (jnp.diff(hazards) + 1e-20), 0, 1)
    return hazards[_HAZARD_CELLS], hazards[_HAZARD_CELLS + 1], rates, shares @ jnp.diff(edges)


@jax.jit
def integrate_rates(
    params: LinkParams, state: LinkState, cells: Cells, weights: jax.Array
) -> jax.Array:
    """Returns `[marks]`: the weighted sum of each mark's mean rate in `cells`."""
    drive = compute_drive(params, state.history, cells)
    return _sum_mark_rates(params, drive, compute_factors(params, state.context, cells), weights)


def compute_last_rates(params: LinkParams, drive: Drive, factors: Factors) -> jax.Array:
    """Returns `[marks]`: λ in the last cell."""
    drive, factors = jax.tree.map(lambda x: x[-1:], (drive, factors))
    return _sum_mark_rates(params, drive, factors, jnp.ones(1))


def _sum_mark_rates(
    params: LinkParams, drive: Drive, factors: Factors, weights: jax.Array
) -> jax.Array:
    """Returns `[marks]`: the sum of λ over the cells, with `weights` `[cells]`."""
    multiples = weights * jnp.exp(drive.ending) @ factors.background
    rates = params.background.rates * multiples[params.background.rows]
    linked = weights @ compute_effect_rates(params, drive, factors)
    return rates.at[params.graph.effect_marks].set(linked)

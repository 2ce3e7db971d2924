"""The parameters of `links` as flat arrays, and their conversion to and from host objects.

Tables of indices are padded with a last link and a last echo, whose weights are 0.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from chd_jax.data.stream import Array
from chd_jax.models.links.activity import ActivityModel
from chd_jax.models.links.background import BackgroundModel
from chd_jax.models.links.effects import HOUR_EDGES, Effect, is_slow
from chd_jax.models.links.gate import CHANNELS, init_exponents, init_gate_inputs
from chd_jax.models.links.profiles import Calendar, Profiles

# Learned values are log factors divided by these, so that one learning rate suits them all.
_KERNEL_PACE, _GATE_INPUT_PACE, _EXPONENT_PACE = 6.0, 25.0, 4.0


class Drift(NamedTuple):
    """Step functions of the clock, relative to `Graph.origin`."""

    edges: Array  # [cells]. The first is unused, since an empty array cannot be stored.
    values: Array  # [rows, cells]


class BackgroundArrays(NamedTuple):
    """A `BackgroundModel` in 32 bits."""

    rates: Array
    rows: Array
    calendar: Calendar
    drift: Drift
    activity: ActivityModel
    classes: Array
    frailty_shapes: Array
    endings: Array


class Graph(NamedTuple):
    """Which links exist, and their weights before the gate is trained.

    An effect is a mark with links into it, and a source is a kind with links out of it.
    """

    scales: Array  # [scales]
    time_scale: Array  # The model's unit of time, in the data's.
    time_unit: Array  # The same in seconds, or 0 for an undated log.
    origin: Array  # A value of the clock near the training log, which keeps float32 precise.
    effect_marks: Array  # [effects]
    effect_links: Array  # [effects, most causes]
    effect_echoes: Array  # [effects, most echoes]
    responses: Calendar  # A row for each effect.
    response_drift: Drift
    source_kinds: Array  # [sources]
    kind_sources: Array  # [kinds]. A kind without links has the number of sources.
    source_echoes: Array  # [sources + 1, most echoes]
    link_sources: Array  # [links + 1]
    link_effects: Array
    link_weights: Array  # [links + 1, orders, scales]
    gate_inputs: Array  # [links + 1, orders, scales, channels]
    echo_causes: Array  # [echoes + 1], kinds.
    echo_effects: Array
    echo_ranges: Array  # [echoes + 1, 2]
    echo_weights: Array


class Weights(NamedTuple):
    """What gradient descent changes, either as values or as log factors on the initial values."""

    base: Array  # [effects], the factor on the background.
    kernels: Array
    echoes: Array
    gate_inputs: Array
    exponents: Array  # [effects, channels]


class LinkParams(NamedTuple):
    """All parameters. `learned` holds log factors, which are 0 before training."""

    background: BackgroundArrays
    graph: Graph
    learned: Weights


def compute_weights(params: LinkParams) -> Weights:
    """Returns the trained values, in NumPy or in JAX."""
    graph, learned = params.graph, params.learned
    exp = learned.base.__array_namespace__().exp
    return Weights(
        exp(_KERNEL_PACE * learned.base),
        exp(_KERNEL_PACE * learned.kernels) * graph.link_weights,
        exp(_KERNEL_PACE * learned.echoes) * graph.echo_weights,
        exp(_GATE_INPUT_PACE * learned.gate_inputs) * graph.gate_inputs,
        exp(_EXPONENT_PACE * learned.exponents) * init_exponents(),
    )


def reset_effects(params: LinkParams, is_reset: np.ndarray) -> LinkParams:
    """Returns NumPy parameters with the untrained values for the effects in `is_reset`."""
    graph, rows = params.graph, np.arange(len(is_reset))
    effect_rows = Weights(rows, graph.link_effects, graph.echo_effects, graph.link_effects, rows)
    learned = (np.array(x) for x in params.learned)
    return params._replace(
        learned=Weights(
            *((x.T * ~is_reset[y]).T for x, y in zip(learned, effect_rows, strict=True))
        )
    )


def compute_readout(graph: Graph, weights: Weights) -> Array:
    """Returns `[links + 1, orders, scales, 2 + channels]`: what a unit of each trace adds.

    That is the fast kernels' rate, the slow kernels' rate, and each input of the gate.
    """
    xp, slow = weights.base.__array_namespace__(), is_slow(graph.scales, graph.time_unit)
    densities = (weights.kernels / graph.scales)[..., None] * xp.stack([~slow, slow], axis=1)
    return xp.concat([densities, weights.gate_inputs], axis=-1)


def pack_params(
    background: BackgroundModel,
    effects: Sequence[Effect],
    scales: np.ndarray,
    time_scale: float,
    dated: bool,
    mean_traces: Sequence[np.ndarray] | None = None,
) -> LinkParams:
    """Returns untrained parameters.

    Args:
      background: the fitted background.
      effects: at least one, each with at least one cause.
      scales: those of the traces.
      time_scale: the model's unit of time, in the data's.
      dated: whether the data's unit is the second.
      mean_traces: for each effect, `[causes, orders, scales]`, the units of the gate's inputs.
    """
    profiles, effect_rows = background.profiles, np.arange(len(effects))
    origin = np.float32(profiles.drift_edges[0] if len(profiles.drift_edges) else 0)

    def pack_drift(tables: Sequence[Profiles]) -> Drift:
        """Tables have either the same edges or none."""
        edges = max((x.drift_edges for x in tables), key=len)
        values = np.vstack([x.drift * np.ones(len(edges) + 1) for x in tables])
        return Drift(np.append(0, edges - float(origin)), values)

    arrays = BackgroundArrays(
        background.rates,
        profiles.rows,
        profiles.calendar,
        pack_drift([profiles]),
        *background[2:],
    )

    def concatenate_padded(parts: Sequence[np.ndarray], padding: float = 0) -> np.ndarray:
        joined = np.concatenate(parts)
        return np.concatenate([joined, np.full((1, *joined.shape[1:]), padding, joined.dtype)])

    source_kinds, link_sources = np.unique(
        np.concatenate([x.causes for x in effects]), return_inverse=True
    )
    kind_sources = np.full(len(background.endings), len(source_kinds))
    kind_sources[source_kinds] = np.arange(len(source_kinds))
    link_effects = np.repeat(effect_rows, [len(x.causes) for x in effects])
    echo_effects = np.repeat(effect_rows, [len(x.echo_causes) for x in effects])
    echo_causes = concatenate_padded([x.echo_causes for x in effects])
    mean_traces = mean_traces or [np.ones(x.weights.shape) for x in effects]
    graph = Graph(
        scales=scales,
        time_scale=time_scale,
        time_unit=time_scale * dated,
        origin=origin,
        effect_marks=np.array([x.mark for x in effects]),
        effect_links=_group_indices(link_effects, len(effects)),
        effect_echoes=_group_indices(echo_effects, len(effects)),
        responses=Calendar(
            HOUR_EDGES,
            *(np.vstack([x.response.calendar[field] for x in effects]) for field in (1, 2)),
        ),
        response_drift=pack_drift([x.response for x in effects]),
        source_kinds=source_kinds,
        kind_sources=kind_sources,
        source_echoes=_group_indices(kind_sources[echo_causes[:-1]], len(source_kinds) + 1),
        link_sources=concatenate_padded([link_sources]),
        link_effects=concatenate_padded([link_effects], len(effects) - 1),
        link_weights=concatenate_padded([x.weights for x in effects]),
        gate_inputs=concatenate_padded([init_gate_inputs(x) for x in mean_traces]),
        echo_causes=echo_causes,
        echo_effects=concatenate_padded([echo_effects]),
        echo_ranges=np.vstack([*(x.echo_ranges for x in effects), [0, 1]]),
        echo_weights=concatenate_padded([x.echo_weights for x in effects]),
    )
    links, echoes, inputs = (
        np.zeros_like(x) for x in (graph.link_weights, graph.echo_weights, graph.gate_inputs)
    )
    exponents = np.zeros((len(effects), CHANNELS))
    learned = Weights(np.zeros(len(effects)), links, echoes, inputs, exponents)
    return jax.tree.map(
        lambda x: np.asarray(x, np.float32 if np.asarray(x).dtype.kind == "f" else np.int32),
        LinkParams(arrays, graph, learned),
    )


def unpack_background(params: LinkParams) -> BackgroundModel:
    """Returns the host form of the background in NumPy `params`."""
    arrays = params.background
    profiles = _unpack_profiles(arrays.rows, arrays.calendar, arrays.drift, params.graph.origin)
    return BackgroundModel(arrays.rates, profiles, *arrays[4:])


def _unpack_profiles(
    rows: np.ndarray, calendar: Calendar, drift: Drift, origin: Array, index: Any = np.s_[:]
) -> Profiles:
    daily, weekly, values = (x[index].astype(float) for x in (*calendar[1:], drift.values))
    edges = float(origin) + drift.edges[1:].astype(float)
    return Profiles(rows, Calendar(calendar.edges, daily, weekly), edges, values)


def get_effect_indices(graph: Graph, row: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indices of one effect's links and of its echoes, without padding."""
    links, echoes = graph.effect_links[row], graph.effect_echoes[row]
    return links[links < len(graph.link_sources) - 1], echoes[echoes < len(graph.echo_causes) - 1]


def unpack_effect(graph: Graph, row: int) -> Effect:
    """Returns one effect of a NumPy `graph`, with its weights before the gate was trained."""
    links, echoes = get_effect_indices(graph, row)
    return Effect(
        int(graph.effect_marks[row]),
        graph.source_kinds[graph.link_sources[links]],
        graph.link_weights[links],
        graph.echo_causes[echoes],
        graph.echo_ranges[echoes].astype(float),
        graph.echo_weights[echoes],
        _unpack_profiles(
            np.zeros(1, int), graph.responses, graph.response_drift, graph.origin, np.s_[row, None]
        ),
    )


def _group_indices(groups: np.ndarray, group_count: int) -> np.ndarray:
    """Returns `[groups, largest size]`: the members of each group, padded with `len(groups)`."""
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups, minlength=group_count)
    table = np.full((group_count, int(sizes.max(initial=1))), len(groups))
    table[np.arange(table.shape[1]) < sizes[:, None]] = order
    return table

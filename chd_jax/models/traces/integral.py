"""Where `traces` evaluates its smooth rate, to integrate it cheaply."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from chd_jax.data.stream import Array
from chd_jax.models.protocol import Params
from chd_jax.models.traces.model import (
    Traces,
    TraceState,
    compute_echo_branching,
    integrate_echo_bumps,
)

_CURVE_POINTS = 96


def draw_nodes(
    params: Params, wait: Array, jitter: Array, count: int
) -> tuple[jax.Array, jax.Array]:
    """Times and weights for an unbiased integral: half stratified in time, half in log time."""
    fastest = params["fixed"]["scales"][0]
    strata = (jnp.arange(count // 2) + jitter[:, None]) / (count // 2)
    span = jnp.log1p(wait / fastest)
    times = jnp.concatenate([wait * strata[0], fastest * jnp.expm1(span * strata[1])])
    return times, 2 / count / (1 / wait + 1 / (span * (times + fastest)))


def get_fixed_nodes(params: Params, wait: Array, count: int) -> tuple[jax.Array, jax.Array]:
    """Gauss-Legendre's times and weights in (1 + t/τ)^¼, since λ changes most at first."""
    if count == 0:
        return jnp.zeros(0), jnp.zeros(0)
    points, weights = np.polynomial.legendre.leggauss(count)
    fastest = params["fixed"]["scales"][0]
    span = jnp.expm1(jnp.log1p(wait / fastest) / 4)
    roots = span * (points + 1) / 2
    times = fastest * jnp.expm1(4 * jnp.log1p(roots))
    return times, 2 * fastest * span * (1 + roots) ** 3 * weights


def build_hazard_curve(
    model: Traces, params: Params, state: TraceState
) -> Callable[[Array], jax.Array]:
    """Σₖ Λₖ as a function of the time elapsed, for a caller that tries many times."""
    scales = params["fixed"]["scales"]
    edges = jnp.append(0, jnp.geomspace(scales[0] / 10, 30 * scales[-1], _CURVE_POINTS))
    rates = model.compute_smooth_rates(params, state, (edges[:-1] + edges[1:]) / 2).sum(axis=1)
    widths = jnp.diff(edges).at[-1].set(jnp.inf)  # By then all traces have faded.
    masses = state.weights[:, None] * compute_echo_branching(params).sum(axis=-1)[state.marks]

    def sum_hazards(elapsed: Array) -> jax.Array:
        echoes = masses * integrate_echo_bumps(params, state.marks, state.ages, elapsed)
        return (rates * jnp.clip(elapsed - edges[:-1], 0, widths)).sum() + echoes.sum()

    return sum_hazards

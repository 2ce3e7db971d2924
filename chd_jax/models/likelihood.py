"""The intensity, the cumulative hazard and the likelihood of any model, from either of the two."""

import functools
import types
from typing import Any, cast

import jax
import jax.numpy as jnp

from chd_jax.data.stream import MIN_GAP, Stream
from chd_jax.models.protocol import (
    Model,
    Params,
    State,
    SupportsBatchedHazard,
    SupportsCumulativeHazard,
    SupportsIntensity,
    is_shortcut_current,
)
from chd_jax.models.quadrature import integrate_rates
from chd_jax.models.reading import compute_prior_states, is_additive
from chd_jax.runtime.devices import with_float32_precision

# An intensity that underflows costs 69 nats instead of an infinite loss.
MIN_INTENSITY = 1e-30


@with_float32_precision
def cumulative_hazard(
    model: Model, params: Params, state: State, elapsed: jax.Array | float
) -> jax.Array:
    """Computes Λ, the integral of the intensity since the last event.

    Args:
      model: the point process model.
      params: its parameters.
      state: the state after the last event.
      elapsed: the time since that event, in the model's unit.

    Returns:
      `[marks]`.
    """
    elapsed = jnp.asarray(elapsed, float)
    if isinstance(model, SupportsCumulativeHazard):
        return model.cumulative_hazard(params, state, elapsed)
    return integrate_rates(jax.vmap(functools.partial(model.intensity, params, state)), elapsed)


@with_float32_precision
def compute_hazard_and_intensity(
    model: Model, params: Params, state: State, elapsed: jax.Array | float
) -> tuple[jax.Array, jax.Array]:
    """Λ and λ = ∂Λ/∂t of every mark. Time is one number, so one forward pass gives all marks."""
    elapsed = jnp.asarray(elapsed, float)
    hazard = functools.partial(cumulative_hazard, model, params, state)
    if isinstance(model, SupportsCumulativeHazard) and not is_additive(model):  # Those give both.
        return jax.jvp(hazard, (elapsed,), (jnp.ones_like(elapsed),))
    return hazard(elapsed), cast(SupportsIntensity, model).intensity(params, state, elapsed)


def intensity(model: Model, params: Params, state: State, elapsed: jax.Array | float) -> jax.Array:
    """Computes the intensity λ.

    Args:
      model: the point process model.
      params: its parameters.
      state: the state after the last event.
      elapsed: the time since that event, in the model's unit.

    Returns:
      `[marks]`.
    """
    return compute_hazard_and_intensity(model, params, state, elapsed)[1]


def compute_hazard_and_rates(
    model: Model, params: Params, state: State, event: Stream
) -> tuple[jax.Array, jax.Array]:
    """The marks' Λ that an event is charged for, and their λ when it came. Its gap is its wait."""
    if (ticks := event.details.ticks) is None:
        return compute_hazard_and_intensity(model, params, state, event.gaps)
    moment = jnp.maximum(event.gaps - ticks.leads, MIN_GAP)
    hazard = cumulative_hazard(model, params, state, event.gaps)
    return ticks.shares * hazard, intensity(model, params, state, moment)


def compute_event_nll(model: Model, params: Params, state: State, event: Stream) -> jax.Array:
    """−log p(mark, gap) = Σₖ Λₖ − log λ_mark, for the next event (Equation 2)."""
    hazard, rate = compute_hazard_and_rates(model, params, state, event)
    own = jax.lax.broadcasted_iota(int, rate.shape, 0) == event.marks
    return hazard.sum(axis=0) - jnp.log(
        jnp.maximum(jnp.where(own, rate, 0).sum(axis=0), MIN_INTENSITY)
    )


def compute_batched_event_nll(
    model: Model, params: Params, state: State, event: Stream
) -> jax.Array:
    """`compute_event_nll` without a gradient. Under `vmap`, it uses `batched_hazard`."""
    if not (
        isinstance(model, SupportsBatchedHazard)
        and is_shortcut_current(model, "batched_hazard", "cumulative_hazard")
    ):
        return compute_event_nll(model, params, state, event)
    nll = jax.custom_batching.custom_vmap(functools.partial(compute_event_nll, model))
    batched: Any = types.SimpleNamespace(cumulative_hazard=model.batched_hazard)
    # The scorer batches everything but the parameters.
    nll.def_vmap(lambda _size, _which, *arguments: (compute_event_nll(batched, *arguments), True))
    return nll(params, state, event)


def compute_crop_nll(model: Model, params: Params, crop: Stream) -> tuple[jax.Array, jax.Array]:
    """The summed NLL of a crop, and the number of events in the sum.

    The event before the crop plays the cut: the first is predicted from the start state, and then
    read as having no predecessor. That teaches the model what an empty history means.
    """
    scored = crop.waits > 0
    terms = jax.vmap(functools.partial(compute_event_nll, model, params))(
        compute_prior_states(model, params, crop),
        crop._replace(gaps=jnp.where(scored, crop.waits, 1.0)),
    )
    return jnp.where(scored, terms, 0.0).sum(), scored.sum()

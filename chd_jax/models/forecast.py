"""What any model expects after a cut: its next time, samples, and the mean intensity."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from chd_jax.data.stream import Stream
from chd_jax.models.likelihood import MIN_INTENSITY, cumulative_hazard, intensity
from chd_jax.models.links.model import is_links
from chd_jax.models.protocol import AtCut, Model, Params, State, create_empty_history
from chd_jax.models.reading import read_event, select_state
from chd_jax.models.traces.integral import build_hazard_curve
from chd_jax.models.traces.model import is_traces
from chd_jax.runtime.devices import with_float32_precision

# Waits are sought within this many e-folds of the time unit, to float32's precision.
_LOG_RANGE = 28.0
_BISECTIONS = 26
_LONGEST_PATH = 10_000  # Stops a path of a process that explodes.


class Sample(NamedTuple):
    """Sampled events."""

    marks: jax.Array  # int32[count]
    gaps: jax.Array  # float32[count], the first from the cut.


def wait_for_hazard(
    model: Model, params: Params, state: State, hazard: jax.Array, silence: jax.Array | float = 0.0
) -> jax.Array:
    """How long after `silence` the marks' total Λ has risen by `hazard`. Log 2 gives the median."""

    curve = build_hazard_curve(model, params, state) if is_traces(model) else None
    curve = model.build_hazard_curve(params, state) if is_links(model) else curve

    def sum_hazards(wait: jax.Array | float) -> jax.Array:
        if curve:
            return curve(silence + wait)
        return cumulative_hazard(model, params, state, silence + wait).sum()

    goal = sum_hazards(0.0) + hazard

    def refine_interval(step: jax.Array, log_wait: jax.Array) -> jax.Array:
        stride = _LOG_RANGE * 0.5 ** (step + 1)
        return log_wait + jnp.where(sum_hazards(jnp.exp(log_wait)) < goal, stride, -stride)

    return jnp.exp(jax.lax.fori_loop(0, _BISECTIONS, refine_interval, jnp.zeros(())))


@with_float32_precision
def _draw_event(model: Model, params: Params, known: AtCut, key: jax.Array) -> tuple[AtCut, Sample]:
    """The next event, by inverting Λ, and what is known just after it."""
    time_key, mark_key = jax.random.split(key)
    hazard = jax.random.exponential(time_key)
    wait = wait_for_hazard(model, params, known.state, hazard, known.silence)
    rates = intensity(model, params, known.state, known.silence + wait)
    mark = jax.random.categorical(mark_key, jnp.log(jnp.maximum(rates, MIN_INTENSITY)))
    gap = jnp.where(known.any_kept, known.silence + wait, 0.0)
    state = read_event(model, params, known.state, Stream(mark, gap))
    return AtCut(state, jnp.zeros(()), jnp.array(True)), Sample(mark, wait)


def sample(
    model: Model, params: Params, key: jax.Array, count: int, known: AtCut | None = None
) -> Sample:
    """Draws events that continue from the cut.

    Args:
      model: the point process model.
      params: its parameters.
      key: the random key.
      count: the number of events.
      known: from `read_history`. By default, no history.

    Returns:
      Their `marks` and `gaps`, each `[count]`.
    """
    known = create_empty_history(model, params) if known is None else known
    keys = jax.random.split(key, count)
    return jax.lax.scan(lambda known, key: _draw_event(model, params, known, key), known, keys)[1]


class _Path(NamedTuple):
    """A sampled path, up to its latest event."""

    known: AtCut
    time: jax.Array
    events: jax.Array
    # For each time that is asked for, the state then and how long it had lasted.
    seen: tuple[State, jax.Array]


def expected_intensity(
    model: Model, params: Params, known: AtCut, times: jax.Array, key: jax.Array, paths: int = 256
) -> jax.Array:
    """Estimates λ after the cut, as the mean over sampled continuations.

    Args:
      model: the point process model.
      params: its parameters.
      known: from `read_history`.
      times: `[times]`, ascending, from the cut.
      key: the random key.
      paths: the number of continuations.

    Returns:
      `[times, marks]`.
    """

    def get_states_from(known: AtCut, since: jax.Array | float) -> tuple[State, jax.Array]:
        return jax.vmap(lambda time: (known.state, known.silence + (time - since)))(times)

    def simulate_path(key: jax.Array) -> jax.Array:
        def extend_path(path: _Path) -> _Path:
            known, event = _draw_event(
                model, params, path.known, jax.random.fold_in(key, path.events)
            )
            time = path.time + event.gaps
            seen = jax.vmap(select_state)(times > time, get_states_from(known, time), path.seen)
            return _Path(known, time, path.events + 1, seen)

        path = jax.lax.while_loop(
            lambda path: (path.time < times[-1]) & (path.events < _LONGEST_PATH),
            extend_path,
            _Path(known, jnp.zeros(()), jnp.array(0), get_states_from(known, 0.0)),
        )
        return jax.vmap(functools.partial(intensity, model, params))(*path.seen)

    return jax.vmap(simulate_path)(jax.random.split(key, paths)).mean(axis=0)

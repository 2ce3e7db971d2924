"""Running any model over events, whether it steps or reads whole sequences."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp

from chd_jax.data.stream import Stream
from chd_jax.errors import InputError
from chd_jax.models.links.model import is_links
from chd_jax.models.protocol import (
    Model,
    Params,
    State,
    SupportsReadSequence,
    SupportsUpdate,
    is_shortcut_current,
)
from chd_jax.models.traces.model import is_traces


def select_state(condition: jax.Array, if_true: State, if_false: State) -> State:
    """`jnp.where` for states."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def can_read_sequence(model: Model) -> bool:
    """Whether `read_sequence` is the way to run this model over known events."""
    return isinstance(model, SupportsReadSequence) and is_shortcut_current(
        model, "read_sequence", "update"
    )


def is_additive(model: Model) -> bool:
    """Whether the model's state is a sum over events, which covers the whole history."""
    return is_links(model) or is_traces(model)


def is_recurrent(model: Model) -> bool:
    """Whether a subset can be scored by stepping through its events. Additive models sum them."""
    return isinstance(model, SupportsUpdate) and not is_additive(model)


def read_event(model: Model, params: Params, state: State, event: Stream) -> State:
    """The state after one more event."""
    if not isinstance(model, SupportsUpdate):
        raise InputError("Sampling and float masks go event by event. Give the model an update.")
    return model.update(params, state, event.marks, event.gaps)


class ScanState(NamedTuple):
    """How far a model has got through some events."""

    state: State
    before_tick: State  # Simultaneous events are all predicted from this one.


def scan_events(
    model: Model,
    params: Params,
    reading: ScanState,
    events: Stream,
    visit: Callable[..., Any],
    *more: Any,
) -> tuple[ScanState, Any]:
    """Reads `events`, and gives `visit(state, *more)` at the state that predicts each."""

    def scan_step(reading: ScanState, inputs: tuple[Stream, Any]) -> tuple[ScanState, Any]:
        event, more = inputs
        state = seen = select_state(event.gaps == 0, model.start(params), reading.state)
        if event.details.ticks is not None:
            seen = select_state(event.tied, reading.before_tick, state)
        return ScanState(read_event(model, params, state, event), seen), visit(seen, *more)

    return jax.lax.scan(scan_step, reading, (events, more))


def compute_prior_states(model: Model, params: Params, events: Stream) -> State:
    """[events, ...]: the state from which each event is predicted. The first has no past."""
    start = model.start(params)
    events = events._replace(gaps=jnp.asarray(events.gaps).at[0].set(0))
    if not can_read_sequence(model):
        return scan_events(model, params, ScanState(start, start), events, lambda state: state)[1]
    after = cast(SupportsReadSequence, model).read_sequence(params, events)
    opener = jax.lax.cummax(jnp.where(events.tied, 0, jnp.arange(len(events.gaps))))
    before = jax.tree.map(lambda x: x[opener - 1], after)
    return jax.vmap(select_state, (0, None, 0))(events.gaps[opener] == 0, start, before)

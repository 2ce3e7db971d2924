"""All that a point process model must or may offer. The library looks for nothing else.

A model is a `BaseModel` with a way to read events (`SupportsUpdate` or `SupportsReadSequence`), and
a way to predict (`SupportsCumulativeHazard` or `SupportsIntensity`). Parameters and states are
pytrees of arrays, and time is in units of the mean training gap. A model is a static argument of
`jax.jit`, so it must be hashable.
"""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp

from chd_jax.data.stream import Stream

Params = Any
State = Any


@runtime_checkable
class BaseModel(Protocol):
    @property
    def name(self) -> str:
        """What a run calls this model."""

    def init(self, key: jax.Array, num_marks: int) -> Params:
        """Fresh parameters."""

    def start(self, params: Params) -> State:
        """The state when nothing is known of the past."""


@runtime_checkable
class SupportsUpdate(Protocol):
    def update(self, params: Params, state: State, mark: jax.Array, gap: jax.Array) -> State:
        """The state after one more event. A `gap` of exactly 0 means "no predecessor"."""


@runtime_checkable
class SupportsReadSequence(Protocol):
    def read_sequence(self, params: Params, events: Stream) -> State:
        """[events, ...]: the state after each event. A gap of exactly 0 starts a new sequence."""


@runtime_checkable
class SupportsCumulativeHazard(Protocol):
    def cumulative_hazard(self, params: Params, state: State, elapsed: jax.Array) -> jax.Array:
        """[marks]: Λ, `elapsed` after the last event. It is 0 at 0, rising and unbounded."""


@runtime_checkable
class SupportsIntensity(Protocol):
    def intensity(self, params: Params, state: State, elapsed: jax.Array) -> jax.Array:
        """[marks]: λ, `elapsed` after the last event. The library integrates it."""


@runtime_checkable
class SupportsBatchedHazard(Protocol):
    def batched_hazard(self, params: Params, states: State, elapsed: jax.Array) -> jax.Array:
        """[marks, batch]: Λ for a leading axis of states and times, faster than by `vmap`."""


@runtime_checkable
class SupportsInitFromData(Protocol):
    def init_from_data(self, key: jax.Array, num_marks: int, train: Stream) -> Params:
        """Parameters to train from, shaped as `init`'s. `train` is in NumPy."""


@runtime_checkable
class Model(BaseModel, SupportsUpdate, SupportsCumulativeHazard, Protocol):
    """A marked temporal point process in its simplest form: a name and four pure functions.

    `read_sequence` may stand in for `update`, and `intensity` for `cumulative_hazard`.
    """


def is_shortcut_current(model: Any, shortcut: str, *originals: str) -> bool:
    """Whether the method `shortcut` still stands for the `originals`.

    It does not in a subclass that overrides one of them, and only inherits the shortcut.
    """
    classes = [vars(kind) for kind in type(model).__mro__]
    return shortcut in next((x for x in classes if x.keys() & {shortcut, *originals}), [shortcut])


def has_base_formula(model: Any, base: type) -> bool:
    """Whether `model` is a `base` that overrides none of the methods that define its rate."""
    names = ("start", "update", "intensity", "cumulative_hazard")
    return isinstance(model, base) and all(
        getattr(type(model), x) is getattr(base, x) for x in names
    )


class AtCut(NamedTuple):
    """All that a forecast needs to know of a history, or of a subset of one."""

    state: State
    silence: jax.Array  # From the last kept event to the cut; 0 if none is kept.
    any_kept: jax.Array


def create_empty_history(model: Model, params: Params) -> AtCut:
    """The empty history."""
    return AtCut(model.start(params), jnp.zeros(()), jnp.array(False))

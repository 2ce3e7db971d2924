"""The built-in models by name, and the checks on a user's own."""

import dataclasses
import enum
import functools
import hashlib
from collections.abc import Hashable, Mapping, Set
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from chd_jax.config import ModelSettings
from chd_jax.data.stream import Stream
from chd_jax.errors import InputError
from chd_jax.models.fullynn import FullyNN
from chd_jax.models.hawkes import Hawkes
from chd_jax.models.likelihood import cumulative_hazard
from chd_jax.models.links.model import Links
from chd_jax.models.lognormal_mix import LogNormalMix
from chd_jax.models.protocol import (
    BaseModel,
    Model,
    SupportsCumulativeHazard,
    SupportsIntensity,
    SupportsReadSequence,
    SupportsUpdate,
)
from chd_jax.models.reading import read_event
from chd_jax.models.traces.model import Traces

MODELS: dict[str, Any] = {
    model.name: model for model in (Links, Traces, FullyNN, Hawkes, LogNormalMix)
}

_Plain = bool | int | float | str
_DEEPEST = 8  # Attributes may refer back to their owner.


def build_model(settings: ModelSettings) -> Model:
    """The model that `settings` names, with its sizes."""
    if settings.name not in MODELS:
        raise InputError(f"Unknown model {settings.name!r}. Choose one of {', '.join(MODELS)}.")
    kind = MODELS[settings.name]
    return kind(**{field.name: getattr(settings, field.name) for field in dataclasses.fields(kind)})


def check_model(model: Any) -> None:
    """Refuses a user's model that the protocol or `jax.jit` could not work with."""
    needs = (
        BaseModel,
        (SupportsUpdate, SupportsReadSequence),
        (SupportsCumulativeHazard, SupportsIntensity),
        Hashable,
    )
    if isinstance(model, type) or not all(isinstance(model, need) for need in needs):
        raise InputError(
            "A model is a hashable object, such as a frozen dataclass, with a name and the methods "
            "init, start, update (or read_sequence) and cumulative_hazard (or intensity)."
        )
    if model.name in MODELS and type(model) is not MODELS[model.name]:
        raise InputError(f"The name {model.name!r} is a built-in model's. Give yours another.")


def check_shapes(model: Model, num_marks: int) -> None:
    """Refuses, before any training, a model whose functions do not fit together."""

    def trace_model() -> tuple[Any, Any, Any]:
        params, event = model.init(jax.random.key(0), num_marks), Stream(jnp.int32(0), jnp.ones(()))
        start = model.start(params)
        if isinstance(model, SupportsReadSequence):
            state = jax.tree.map(lambda x: x[0], model.read_sequence(params, event.take(None)))
        else:
            state = read_event(model, params, start, event)
        return start, state, cumulative_hazard(model, params, state, 1.0)

    start, state, hazard = jax.tree.map(lambda x: x.shape, jax.eval_shape(trace_model))
    if start != state or hazard != (num_marks,):
        raise InputError(
            f"The model's update must keep the state's shapes ({start}, but it gave {state}), and "
            f"its hazard must have the shape ({num_marks},), one a mark (it gave {hazard})."
        )


def get_fields(model: Any, depth: int = 0) -> dict[str, Any]:
    """A model's attributes as JSON values, which tell it from another of the same name."""
    fields = dict(getattr(model, "__dict__", {}))
    if dataclasses.is_dataclass(model):
        fields |= {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    elif isinstance(model, tuple):
        fields |= {str(position): value for position, value in enumerate(model)}
    return {
        name: _as_json(value, depth + 1)
        for name, value in fields.items()
        if isinstance(value, _Plain) or not name.startswith("_")  # Not a cache, nor Flax's books.
    }


def _as_json(value: Any, depth: int) -> Any:
    if isinstance(value, _Plain | None):
        return value
    if depth > _DEEPEST:
        return None
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return hashlib.sha256(np.asarray(value).tobytes()).hexdigest()[:16]
    if isinstance(value, Mapping):
        return {str(key): _as_json(x, depth + 1) for key, x in value.items()}
    if isinstance(value, tuple | list | Set):
        items = [_as_json(x, depth + 1) for x in value]
        return sorted(items, key=str) if isinstance(value, Set) else items
    if isinstance(value, functools.partial):
        return _as_json((value.func, value.args, value.keywords), depth)
    # A function, a class or an enumeration's member is known by its name.
    name = getattr(value, "__name__", value.name if isinstance(value, enum.Enum) else None)
    return name or {type(value).__name__: get_fields(value, depth)}

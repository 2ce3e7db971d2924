"""Penalised maximum likelihood for `traces`, as a task for the training loop.

The state at any event is a plain feature, so examples are single events, and no gradient has to
flow back through time.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from chd_jax.config import Settings
from chd_jax.data.stream import Array, Stream, map_arrays
from chd_jax.data.timeline import Timeline
from chd_jax.models.likelihood import MIN_INTENSITY
from chd_jax.models.protocol import Params
from chd_jax.models.traces.integral import draw_nodes
from chd_jax.models.traces.model import Traces
from chd_jax.models.traces.trace_cache import HistorySlice, TraceCache
from chd_jax.runtime.devices import fast_jit, get_local_devices
from chd_jax.training.step import Task

_BUNDLE = 8  # Events in one of a batch's examples.
_NODES, _VALIDATION_NODES = 4, 8
_VALIDATION_EVENTS, _VALIDATED_AT_ONCE = 8192, 256


class Example(NamedTuple):
    """An event, and what was known at the last tick before it."""

    history_slice: HistorySlice
    mark: Array
    wait: Array
    share: Array
    lead: Array
    jitter: Array  # Two uniforms, which place the integral's nodes.
    kept: Array  # 1 for each kind of a random subset, for `Traces.reliance`.


class Examples:
    """The events of a log that can be predicted."""

    def __init__(self, model: Traces, params: Params, stream: Stream) -> None:
        self.events, self._openers = np.flatnonzero(stream.waits > 0), np.flatnonzero(~stream.tied)
        self._stream, self._cache = stream, TraceCache(model, params, Timeline.from_stream(stream))
        self._reach, self._num_kinds = model.reach, len(params["fixed"]["sizes"])

    def gather_histories(self, events: np.ndarray) -> HistorySlice:
        stops = self._openers[np.searchsorted(self._openers, events, side="right") - 1]
        return self._cache.gather_slices(stops, stops - 1, self._reach)

    def gather_examples(self, events: np.ndarray, rng: np.random.Generator) -> Example:
        chosen, count = self._stream.take(events).with_jitter(rng), len(events)
        ticks = chosen.details.ticks
        timing = (np.ones(count), np.zeros(count)) if ticks is None else (ticks.shares, ticks.leads)
        kept = rng.random((count, self._num_kinds)) < rng.random((count, 1))
        floats = (
            x.astype(np.float32) for x in (chosen.waits, *timing, rng.random((count, 2)), kept)
        )
        return Example(self.gather_histories(events), chosen.marks, *floats)


def create_traces_task(
    model: Traces, num_marks: int, train: Stream, validation: Stream, settings: Settings
) -> Task:
    """Trains only `params["learned"]`, since weight decay must not touch the fixed ones."""
    device = get_local_devices(settings.platform)[0]
    start = model.init_from_data(jax.random.key(settings.seed), num_marks, train)
    seen, held = (Examples(model, jax.device_put(start, device), x) for x in (train, validation))
    count = min(-(-len(held.events) // _VALIDATED_AT_ONCE) * _VALIDATED_AT_ONCE, _VALIDATION_EVENTS)
    chosen = held.events[np.arange(count) * len(held.events) // count].reshape(
        -1, _VALIDATED_AT_ONCE
    )
    batches = [held.gather_examples(x, np.random.default_rng(i)) for i, x in enumerate(chosen)]

    def merge_params(learned: Params) -> Params:
        return start | {"learned": learned}

    def compute_loss(learned: Params, bundle: Example, _: jax.Array) -> tuple[jax.Array, int]:
        losses = jax.vmap(
            functools.partial(_compute_loss, model, merge_params(learned), len(seen.events))
        )(bundle)
        return losses.mean() + model.compute_penalty(merge_params(learned), len(seen.events)), 1

    def validate_params(learned: Params) -> float:
        params = jax.device_put(merge_params(learned), device)
        return float(
            np.mean([_compute_validation_loss(model, params, len(seen.events), x) for x in batches])
        )

    def draw_batch(rng: np.random.Generator) -> Example:
        events = seen.events[
            rng.integers(len(seen.events), size=settings.model.batch_size * _BUNDLE)
        ]
        return map_arrays(
            lambda x: x.reshape(-1, _BUNDLE, *x.shape[1:]), seen.gather_examples(events, rng)
        )

    return Task(
        name="model",
        init=lambda _: jax.tree.map(jnp.asarray, start["learned"]),
        loss=compute_loss,
        draw=draw_batch,
        validate=validate_params,
        examples=-(-len(seen.events) // _BUNDLE),
        enough=max(500, int(8 * np.sqrt(len(seen.events)))),
        finish=merge_params,
    )


def _compute_nll(model: Traces, params: Params, example: Example, count: int) -> jax.Array:
    """share · Λ(wait) − log λ_mark(wait − lead), with `count` nodes for the smooth part of Λ."""
    state, wait = example.history_slice.to_state(model, params, model.reach), example.wait
    nodes, weights = draw_nodes(params, wait, example.jitter, count)
    rates = model.compute_smooth_rates(params, state, jnp.append(nodes, wait - example.lead))
    mass = model.integrate_echo_rate(params, state.marks, state.ages, state.weights, wait)
    echo = model.compute_echo_rate(
        params, state.marks, state.ages + wait - example.lead, state.weights
    )
    hazard = (weights[:, None] * rates[:-1]).sum() + mass.sum()
    return example.share * hazard - jnp.log(
        jnp.maximum(_select_mark(rates[-1] + echo, example.mark), MIN_INTENSITY)
    )


def _compute_loss(model: Traces, params: Params, num_events: int, example: Example) -> jax.Array:
    """The NLL and the penalty on reliance. The compiler merges the work that they share."""
    state, elapsed = (
        example.history_slice.to_state(model, params, model.reach),
        example.wait - example.lead,
    )
    traces = model.decay_traces(params, model.sum_all_traces(params, state), elapsed)
    clock = model.advance_clock(params, state.clock, elapsed)
    reliance = model.compute_reliance(params, traces, clock, example.kept, num_events)
    return _compute_nll(model, params, example, _NODES) + _select_mark(reliance, example.mark)


@functools.partial(fast_jit, static_argnums=0)
def _compute_validation_loss(
    model: Traces, params: Params, num_events: int, batch: Example
) -> jax.Array:
    nlls = jax.vmap(lambda example: _compute_nll(model, params, example, _VALIDATION_NODES))(batch)
    # Without the penalty, chance would often pick an early step, before the noise has died.
    return nlls.mean() + model.compute_penalty(params, num_events)


def _select_mark(values: jax.Array, mark: jax.Array) -> jax.Array:
    """`values[mark]`, without a scatter in the gradient."""
    return jnp.where(jnp.arange(len(values)) == mark, values, 0).sum()

"""The events that may explain a rate under `traces`: the strongest, however far back they lie.

Each event adds a vector of its own to the model's drive, so a subset costs one sum and one pass of
a small network. The events that are not among the strongest are summed into one, the rest.
"""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from chd_jax.data.targets import Targets
from chd_jax.models.likelihood import MIN_INTENSITY
from chd_jax.models.protocol import Params
from chd_jax.models.traces.model import Traces, TraceState
from chd_jax.models.traces.trace_cache import HistorySlice, TraceCache
from chd_jax.runtime.devices import fast_jit
from chd_jax.runtime.tiles import map_tiles, split_into_tiles
from chd_jax.scoring.candidates import PADDING, REST, Candidates, CandidateSource, sum_subset_parts

# The search looks this many times further back while older events hold this share of the lift.
_FURTHER, _FAR_SHARE = 8, 0.2
_EVENTS_A_TILE = 2**14
MIN_TILE_SIZE = 2  # Targets in the smallest tile, which keeps a lone question quick.
# Events are ranked by the rate's slopes at these fractions of the history. With the whole alone, a
# cause that others can stand in for would look idle.
_FRACTIONS = np.array([0.1, 0.4, 1.0], np.float32)


@dataclasses.dataclass(frozen=True)
class TraceCandidates(CandidateSource):
    """Asks `traces` about the rate of targets, given all earlier events of their sequences."""

    model: Traces
    params: Params
    cache: TraceCache
    few: bool  # Whether there are so few targets that small tiles are worth compiling.
    widths: ClassVar[tuple[int, ...]] = (32, 128)  # The second is tried where the first is too few.

    def compute_log_rates(self, targets: Targets) -> np.ndarray:
        """[2, W]: log λ given all earlier events, and given none."""
        return self._map_targets(
            functools.partial(_compute_rates, self.model), targets, self.model.reach
        ).T

    def choose_candidates(self, targets: Targets, lifts: np.ndarray, width: int) -> Candidates:
        """The `width` events that move each target's rate the most in the direction of its lift."""
        count, listed = len(lifts), self.model.reach
        listed *= _FURTHER if width > listed else 1
        chosen, todo = None, np.arange(count)
        while len(todo):
            strongest = functools.partial(_select_strongest, self.model, listed, width)
            far, *found = self._map_targets(
                strongest, targets.take(todo), listed, np.sign(lifts[todo]).astype(np.float32)
            )
            chosen = chosen or [np.empty((count, *x.shape[1:]), x.dtype) for x in found]
            for whole, part in zip(chosen, found, strict=True):
                whole[todo] = part
            further = (targets.stop - targets.first)[todo] > listed
            todo, listed = (
                todo[further & (far > _FAR_SHARE * np.abs(lifts[todo]))],
                listed * _FURTHER,
            )
        assert chosen
        back, priorities, parts, clocks = chosen
        events = targets.stop[:, None] - back
        events = np.where(events >= targets.first[:, None], events, PADDING)
        rest = np.where(targets.stop - targets.first > width, REST, PADDING)
        parts = parts.astype(np.float64)  # So that a difference of two sums is exact enough.
        events = np.column_stack([rest, events])

        def score_subsets(target_indices: np.ndarray, subsets: np.ndarray) -> np.ndarray:
            sums = sum_subset_parts(parts, target_indices, subsets).astype(np.float32)
            batch = sums, clocks[target_indices], targets.marks[target_indices]
            tiles = [
                [x.take(i, 0) for x in batch]
                for i in split_into_tiles(np.arange(len(target_indices)), 128, 2048)
            ]
            return np.concatenate([_score_parts(self.model, self.params, *x) for x in tiles])[
                : len(target_indices)
            ]

        priorities = np.column_stack([np.full(count, -np.inf), priorities])
        return Candidates(events, score_subsets, priorities)

    def _get_tile_size(self, usual: int) -> int:
        return MIN_TILE_SIZE if self.few else max(MIN_TILE_SIZE, usual)

    def _map_targets(self, function: Any, targets: Targets, listed: int, *more: np.ndarray) -> Any:
        def map_tile(tile: Targets, *more: np.ndarray) -> Any:
            history_slices = self.cache.gather_slices(tile.stop, tile.anchors, listed)
            return function(self.params, history_slices, tile.waits, tile.marks, *more)

        return map_tiles(map_tile, self._get_tile_size(_EVENTS_A_TILE // listed), targets, *more)


def _advance_to_target(
    model: Traces, params: Params, history_slice: HistorySlice, listed: int, wait: jax.Array
) -> TraceState:
    """The past as seen from the target."""
    clock, wait = model.advance_clock(params, history_slice.clock, wait), jnp.maximum(wait, 0)
    later = history_slice._replace(
        stored_age=history_slice.stored_age + wait, ages=history_slice.ages + wait, clock=clock
    )
    return later.to_state(model, params, listed)


# A "part" is all that some events add to one mark's rate: its echoes, its Hawkes term, and z.


def _compute_part(model: Traces, params: Params, past: TraceState, mark: jax.Array) -> jax.Array:
    drive = jnp.tensordot(model.sum_all_traces(params, past), model.compute_readout(params))
    latest = (x[-model.reach :] for x in (past.marks, past.ages, past.weights))
    echo = model.compute_echo_rate(params, *latest)[mark]
    return jnp.concatenate([echo[None], drive[mark, None], drive[-model.channels :]])


def _log_rate(
    model: Traces, params: Params, part: jax.Array, clock: jax.Array, mark: jax.Array
) -> jax.Array:
    num_marks = len(params["fixed"]["rates"])
    rates = model.compute_intensity(
        params, jnp.append(jnp.full(num_marks, part[1]), part[2:]), clock
    )
    return jnp.log(jnp.maximum(rates[mark] + part[0], MIN_INTENSITY))


@functools.partial(fast_jit, static_argnums=0, in_threads=True)
def _compute_rates(model: Traces, params: Params, *batch: Any) -> jax.Array:
    def process_target(history_slice: HistorySlice, wait: jax.Array, mark: jax.Array) -> jax.Array:
        past = _advance_to_target(model, params, history_slice, model.reach, wait)
        part = _compute_part(model, params, past, mark)
        return jax.vmap(lambda x: _log_rate(model, params, x, past.clock, mark))(
            jnp.stack([part, 0 * part])
        )

    return jax.vmap(process_target)(*batch)


@functools.partial(fast_jit, static_argnums=(0, 1, 2), in_threads=True)
def _select_strongest(model: Traces, listed: int, width: int, params: Params, *batch: Any) -> Any:
    def process_target(
        history_slice: HistorySlice, wait: jax.Array, mark: jax.Array, sign: jax.Array
    ) -> Any:
        past = _advance_to_target(model, params, history_slice, listed, wait)

        def log_rate(part: jax.Array) -> jax.Array:
            return _log_rate(model, params, part, past.clock, mark)

        def compute_weighted_part(weights: jax.Array) -> jax.Array:
            return _compute_part(model, params, past._replace(weights=weights), mark)

        whole, pull_back = jax.vjp(compute_weighted_part, past.weights)
        slopes = jax.vmap(jax.grad(log_rate))(_FRACTIONS[:, None] * whole)
        strengths = sign * pull_back(_FRACTIONS @ slopes)[0] * past.weights
        slots = _find_top_indices(jnp.where(past.weights > 0, strengths, -jnp.inf), width)
        marks, ages, weights = past.marks[slots], past.ages[slots], past.weights[slots]

        readout = model.compute_readout(params)
        basis = model.compute_basis(params, ages).T * weights[:, None]
        contributions = weights * (slots >= listed - model.reach)
        echoes = contributions * jax.grad(
            lambda x: model.compute_echo_rate(params, marks, ages, x)[mark]
        )(contributions)
        hawkes = (basis * readout[:, :, mark][marks]).sum(axis=1)
        z = (basis[..., None] * readout[..., -model.channels :][marks]).sum(axis=1)
        rest = compute_weighted_part(past.weights.at[slots].set(0))
        parts = jnp.vstack([rest, jnp.column_stack([echoes, hawkes, z])])

        older = compute_weighted_part(0 * past.weights)
        logs = jax.vmap(log_rate)(jnp.stack([older, 0 * older, whole, whole - older]))
        far = jnp.maximum(sign * (logs[0] - logs[1]), sign * (logs[2] - logs[3]))
        return far, listed - slots, strengths[slots], parts, past.clock

    return jax.vmap(process_target)(*batch)


def _find_top_indices(values: jax.Array, count: int) -> jax.Array:
    """The indices of the `count` greatest values, in rising order. Of equals, the latest."""
    return jnp.sort(len(values) - 1 - jax.lax.top_k(values[::-1], count)[1])


@functools.partial(fast_jit, static_argnums=0, in_threads=True)
def _score_parts(model: Traces, params: Params, *batch: jax.Array) -> jax.Array:
    return -jax.vmap(functools.partial(_log_rate, model, params))(*batch)

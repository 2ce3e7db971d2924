"""The exact state at any event of a log, from traces that are stored at every few events."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from chd_jax.data.indexing import expand_ranges
from chd_jax.data.stream import Array
from chd_jax.data.timeline import Timeline
from chd_jax.models.protocol import Params
from chd_jax.models.traces.model import Traces, TraceState
from chd_jax.runtime.devices import fast_jit
from chd_jax.runtime.tiles import split_into_tiles

_MAX_STORED = 2**26  # Numbers, so 256 MB.
_MIN_STRIDE = 16
_BLOCKS_A_CALL = 512


class HistorySlice(NamedTuple):
    """Stored traces, and the events since. Ages are taken on the host, where times are float64."""

    stored: Array  # [kinds, traces]
    stored_age: Array
    marks: Array  # [events]: their kinds, the oldest first.
    ages: Array
    weights: Array
    clock: Array

    def to_state(self, model: Traces, params: Params, listed: int) -> TraceState:
        """The state of one excerpt, in which the latest events stay `listed`."""
        older = model.decay_traces(params, self.stored, self.stored_age)
        events = self.marks, self.ages, self.weights
        older += model.compute_traces(params, *(x[:-listed] for x in events))
        marks, ages, weights = (x[-listed:] for x in events)
        return TraceState(older, marks, ages, weights, self.clock)


class TraceCache:
    """Gathers excerpts of a log. Traces need only the fixed parameters, so training stores once."""

    def __init__(self, model: Traces, params: Params, log: Timeline) -> None:
        size = params["fixed"]["sizes"].size
        self.log, self._stride = log, max(_MIN_STRIDE, -(-len(log.marks) * size // _MAX_STORED))
        # Blocks start with their sequence, so that no result depends on the sequences' order.
        counts = np.maximum(np.diff(log.offsets) - model.reach, 0) // self._stride
        self._blocks_before = np.cumsum(counts) - counts
        sequences, positions = expand_ranges(0, counts)
        firsts = log.offsets[sequences] + positions * self._stride
        self._stored = self._store_traces(model, params, firsts, positions > 0)

    def gather_slices(self, stops: np.ndarray, anchors: np.ndarray, listed: int) -> HistorySlice:
        """The events before each of `stops`, as seen from the time of an anchor in their sequence.

        At least the latest `listed` are given one by one, which must be the model's reach or more.
        """
        log, stride = self.log, self._stride
        sequences = np.searchsorted(log.offsets, anchors, side="right") - 1
        begins, now = log.offsets[sequences], log.times[anchors]
        blocks = np.maximum(stops - begins - listed, 0) // stride
        unstored = begins + blocks * stride
        events = stops[:, None] + np.arange(1 - listed - stride, 0)
        real = events >= unstored[:, None]
        events = np.where(real, events, anchors[:, None])
        return HistorySlice(
            self._stored[np.where(blocks > 0, self._blocks_before[sequences] + blocks, 0)],
            np.float32(np.where(blocks > 0, now - log.times[unstored - 1], 0)),
            log.kinds[events],
            np.float32(now[:, None] - log.times[events]),
            np.float32(real),
            log.clock[anchors],
        )

    def _store_traces(
        self, model: Traces, params: Params, firsts: np.ndarray, continues: np.ndarray
    ) -> np.ndarray:
        """Row 0 is empty, and row i + 1 has the traces just after the block at `firsts[i]`."""
        log, fixed = self.log, {"fixed": params["fixed"]}
        stored = np.zeros((len(firsts) + 1, *params["fixed"]["sizes"].shape), np.float32)
        for blocks in split_into_tiles(np.arange(len(firsts)), _BLOCKS_A_CALL, _BLOCKS_A_CALL):
            events = firsts[blocks, None] + np.arange(self._stride)
            now = log.times[events[:, -1]]
            elapsed = np.float32(continues[blocks] * (now - log.times[events[:, 0] - 1]))
            ages = np.float32(now[:, None] - log.times[events])
            rows = _accumulate_traces(
                model, fixed, stored[blocks[0]], continues[blocks], elapsed, log.kinds[events], ages
            )
            stored[blocks[0] + 1 : blocks[-1] + 2] = np.asarray(rows)[: blocks[-1] - blocks[0] + 1]
        return stored


@functools.partial(fast_jit, static_argnums=0)
def _accumulate_traces(
    model: Traces, params: Params, traces: jax.Array, *blocks: jax.Array
) -> jax.Array:
    def scan_step(traces: jax.Array, block: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        continues, elapsed, marks, ages = block
        traces = jnp.where(continues, model.decay_traces(params, traces, elapsed), 0.0)
        traces += model.compute_traces(params, marks, ages, jnp.ones_like(ages))
        return traces, traces

    return jax.lax.scan(scan_step, traces, blocks)[1]

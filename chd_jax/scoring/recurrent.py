"""The scorer's fast path for recurrent models on a CPU, which reads as few events as it can.

It steps only through a subset's kept events. Subsets of one window that begin alike share the
states of that beginning. Tiles have a fixed shape, and are sorted so that each takes only as many
steps as its subsets have events left to read.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from chd_jax.data.stream import Stream
from chd_jax.data.windows import Window
from chd_jax.models.likelihood import compute_batched_event_nll
from chd_jax.models.protocol import AtCut, State
from chd_jax.models.reading import ScanState, read_event, scan_events, select_state
from chd_jax.runtime.devices import fast_jit, to_device
from chd_jax.runtime.tiles import get_tile_sizes, split_into_tiles
from chd_jax.scoring.scorer import Scorer, delete_events, shift_targets

_CACHED_TILE = 64  # Up to this many subsets, all targets' hazards fit the cache at once.
_TILES_A_BLOCK = 32  # Subsets are sorted a block at a time, which bounds the host's memory.


def create_packed_scorer(scorer: Scorer, windows: Window, device: Any) -> Callable[..., np.ndarray]:
    """Plans the work on the host, and scores it on `device`."""
    small, large = get_tile_sizes(device.platform, windows.history_valid.shape[1])
    scorer = to_device(scorer, device)
    start = jax.device_get(_init_state(scorer))

    def read_shared_prefixes(
        window_indices: np.ndarray, subsets: np.ndarray
    ) -> tuple[np.ndarray, State]:
        """How many of each subset's events are read already, and the state after them."""
        if len(window_indices) >= large:
            leaders, trunks, groups, depths = _find_trunks(window_indices, subsets)
            if depths.sum() >= 2 * trunks.size:  # Twice what reading the trunks costs.
                trails = [
                    _scan_states(
                        scorer, windows.history.take(window_indices[leaders[i]]), trunks[i]
                    )
                    for i in split_into_tiles(np.arange(len(trunks)), small, small)
                ]
                return depths, jax.tree.map(lambda *x: np.concatenate(x)[groups, depths], *trails)
        states = jax.tree.map(lambda x: np.broadcast_to(x, (len(window_indices), *x.shape)), start)
        return np.zeros(len(window_indices), np.int32), states

    def score_block(window_indices: np.ndarray, subsets: np.ndarray) -> np.ndarray:
        subsets = subsets & windows.history_valid[window_indices]
        depths, states = read_shared_prefixes(window_indices, subsets)
        # Most steps first, so that a part-filled last tile is the cheapest.
        order = np.argsort((depths - subsets.sum(axis=1)).astype(np.int16), kind="stable")
        leaves, tree = jax.tree.flatten((subsets, depths, states))
        tiles = [
            _score_tile(
                scorer,
                windows.take(window_indices[i]),
                *jax.tree.unflatten(tree, [x[i] for x in leaves]),
            )
            for i in split_into_tiles(order, small, large)
        ]
        scores = np.empty(len(window_indices))
        scores[order] = np.concatenate(tiles)[: len(window_indices)]
        return scores

    def score_subsets(window_indices: np.ndarray, subsets: np.ndarray) -> np.ndarray:
        size = _TILES_A_BLOCK * large
        blocks = [slice(begin, begin + size) for begin in range(0, len(window_indices), size)]
        return np.concatenate(
            [score_block(window_indices[block], subsets[block]) for block in blocks]
        )

    return score_subsets


def _find_trunks(window_indices: np.ndarray, subsets: np.ndarray) -> tuple[np.ndarray, ...]:
    """Takes the majority of each run of one window's subsets as the trunk that they branch from.

    Returns each run's first index and trunk, and each subset's run and events shared with it.
    """
    opens = np.append(True, window_indices[1:] != window_indices[:-1])
    leaders, groups = np.flatnonzero(opens), np.cumsum(opens) - 1
    votes = np.add.reduceat(subsets, leaders, dtype=np.int32)
    trunks = 2 * votes > np.bincount(groups)[:, None]
    branches = (subsets != trunks[groups]).argmax(axis=1)
    before = np.cumsum(trunks, axis=1, dtype=np.int32) - trunks
    return leaders, trunks, groups, before[groups, branches]


def _pack_kept_events(history: Stream, keep: jax.Array) -> tuple[Stream, jax.Array]:
    """The kept events at the left end, and the silence after them."""
    events, silence = delete_events(history, keep)
    positions = jax.lax.scan(lambda count, kept: (count + kept, count), jnp.int32(0), keep)[1]
    slots = jnp.arange(len(keep))
    sources = (
        jnp.zeros_like(slots).at[jnp.where(keep, positions, len(keep))].set(slots, mode="drop")
    )
    return events.take(sources), silence


@fast_jit
def _init_state(scorer: Scorer) -> State:
    return scorer.model.start(scorer.params)


@fast_jit
def _scan_states(scorer: Scorer, histories: Stream, subsets: jax.Array) -> State:
    """The state of each subset before each of its events."""

    def scan_step(state: State, event: Stream) -> tuple[State, State]:
        return read_event(scorer.model, scorer.params, state, event), state

    events, _ = jax.vmap(_pack_kept_events)(histories, subsets)
    return jax.vmap(lambda x: jax.lax.scan(scan_step, scorer.model.start(scorer.params), x)[1])(
        events
    )


@functools.partial(fast_jit, in_threads=True)
def _score_tile(
    scorer: Scorer, windows: Window, subsets: jax.Array, depths: jax.Array, states: State
) -> jax.Array:
    def read_slot(state: State, events: Stream, size: jax.Array, position: jax.Array) -> State:
        event = jax.tree.map(lambda x: x.at[position].get(mode="clip"), events)
        return select_state(
            position < size, read_event(scorer.model, scorer.params, state, event), state
        )

    def score_targets(known: AtCut, window: Window) -> jax.Array:
        if len(subsets) > _CACHED_TILE:
            terms = scorer.compute_terms_from(known, window, compute_batched_event_nll)
        else:
            read, scored = shift_targets(known.silence, known.any_kept, window)
            reading = ScanState(known.state, known.state)
            states = scan_events(scorer.model, scorer.params, reading, read, lambda x: x)[1]
            terms = scorer.compute_terms_at(states, scored, known.silence, window)
        return scorer.mask_empty_score(terms.sum() / window.scored.sum(), known.any_kept)

    (events, silence), sizes = (
        jax.vmap(_pack_kept_events)(windows.history, subsets),
        subsets.sum(axis=1),
    )
    states = jax.lax.fori_loop(
        0,
        jnp.max(sizes - depths),
        lambda i, x: jax.vmap(read_slot)(x, events, sizes, depths + i),
        states,
    )
    return jax.vmap(score_targets)(AtCut(states, silence, sizes > 0), windows)

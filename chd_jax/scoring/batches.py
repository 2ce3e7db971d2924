"""A scorer on batches of windows: the compiled path that every search runs on."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from chd_jax.data.windows import Window
from chd_jax.models.reading import can_read_sequence
from chd_jax.runtime.devices import fast_jit, to_device
from chd_jax.runtime.tiles import get_tile_sizes, map_tiles, pad_rows, split_into_tiles
from chd_jax.scoring.scorer import Question, Scorer


def create_subset_scorer(scorer: Scorer, windows: Window, device: Any) -> Callable[..., np.ndarray]:
    """Returns `score(window_indices, subsets)`, which gives L of each mask in its window."""
    return scorer.backend.create_subset_scorer(scorer, windows, device)


class MaskedScores:
    """`Scorer.score_subset` under `vmap`, on what the scorer has prepared of each window.

    Attributes:
      prepared: that, on the host.
      traced: the same function for use under `jit`, if the windows are `resident` on the device.
      capacity: how many windows that holds, with its padding.
    """

    def __init__(
        self, scorer: Scorer, windows: Window, device: Any, resident: bool | None = None
    ) -> None:
        self._tiles = get_tile_sizes(device.platform, windows.history_valid.shape[1])
        self.prepared = map_scorer(Scorer.prepare_window, scorer, device, windows)
        tables = windows, self.prepared
        self._scorer, self.traced = to_device(scorer, device), None
        if device.platform != "cpu" if resident is None else resident:  # Only the subsets travel.
            tables = jax.device_put(pad_rows(tables, 4), device)
            self.traced = jax.tree_util.Partial(_score_rows, self._scorer, tables)
        elif can_read_sequence(scorer.model) or (
            scorer.backend.reads_whole_history and scorer.question is not Question.RATE
        ):
            # A subset is many passes of a network at once, so a small tile fills the cache.
            self._tiles = self._tiles[0], self._tiles[0]
        self._leaves, self._tree = jax.tree.flatten(tables)
        self.capacity = len(self._leaves[0])

    def __call__(self, window_indices: np.ndarray, subsets: np.ndarray) -> np.ndarray:
        tiles = split_into_tiles(np.arange(len(window_indices)), *self._tiles)
        return np.concatenate([self._score_rows(window_indices[i], subsets[i]) for i in tiles])[
            : len(window_indices)
        ]

    def _score_rows(self, window_indices: np.ndarray, subsets: np.ndarray) -> jax.Array:
        if self.traced:
            return _score_tile(*self.traced.args, window_indices.astype(np.int32), subsets)
        # Gathered here, one program serves any number of windows.
        tables = jax.tree.unflatten(self._tree, [x.take(window_indices, 0) for x in self._leaves])
        return _score_tile(self._scorer, tables, None, subsets)


def compute_batch_terms(
    scorer: Scorer, windows: Window, device: Any, *subsets: np.ndarray, prepared: Any = None
) -> np.ndarray:
    """[subsets, W, n]: `Scorer.compute_terms` of each of some bool[W, H]."""
    return scorer.backend.compute_terms(scorer, windows, device, np.stack(subsets), prepared)


def compute_masked_terms(
    scorer: Scorer, windows: Window, device: Any, subsets: np.ndarray, prepared: Any
) -> np.ndarray:
    """`Backend.compute_terms`, under `vmap`."""
    terms = map_scorer(_terms_of, scorer, device, windows, subsets.swapaxes(0, 1), prepared)
    return terms.swapaxes(0, 1)


def compute_plain_scores(
    scorer: Scorer, windows: Window, device: Any, *subsets: np.ndarray
) -> np.ndarray:
    """[subsets, W]: L, from `compute_batch_terms`."""
    means = compute_batch_terms(scorer, windows, device, *subsets).sum(axis=2) / windows.scored.sum(
        axis=1
    )
    return scorer.mask_empty_score(means, (np.stack(subsets) & windows.history_valid).any(axis=2))


def mask_gradients(
    scorer: Scorer, windows: Window, device: Any, window_indices: np.ndarray, masks: np.ndarray
) -> np.ndarray:
    """The gradient of L by each float mask `masks[i]`, in window `window_indices[i]`."""
    return map_scorer(_mask_gradient, scorer, device, windows.take(window_indices), masks)


_mask_gradient = jax.grad(Scorer.compute_finite_score, argnums=2)
_terms_of = jax.vmap(Scorer.compute_terms, (None, None, 0, None))


def map_scorer(
    function: Callable[..., Any], scorer: Scorer, device: Any, windows: Window, *more: Any
) -> Any:
    """`function(scorer, window, *more)` for each of any number of windows. It has two sizes."""
    tile = functools.partial(_map_tile, function, to_device(scorer, device))
    size, _ = get_tile_sizes(device.platform, windows.history_valid.shape[1])
    return map_tiles(tile, 2 if len(windows.history_valid) <= 2 else size, windows, *more)


def _score_rows(
    scorer: Scorer, tables: Any, window_indices: jax.Array | None, subsets: jax.Array
) -> Any:
    windows, prepared = (
        tables if window_indices is None else jax.tree.map(lambda x: x[window_indices], tables)
    )
    return jax.vmap(scorer.score_subset)(windows, subsets, prepared)


_score_tile = fast_jit(_score_rows, in_threads=True)


@functools.partial(fast_jit, static_argnums=0)
def _map_tile(function: Callable[..., Any], scorer: Scorer, *batches: Any) -> Any:
    return jax.vmap(functools.partial(function, scorer))(*batches)

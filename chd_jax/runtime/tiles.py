"""Calls of fixed sizes, so that nothing compiles anew for each number of subsets or windows."""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def get_tile_sizes(platform: str, history: int) -> tuple[int, int]:
    """The subsets in a small call, which keeps a lone window quick, and in a large one."""
    if platform == "cpu":
        return 32, 256  # The large one fills a core's cache.
    large = 2**21 // max(64, history)  # Bounds the GPU's memory.
    return large // 8, large


def split_into_tiles(indices: np.ndarray, small: int, large: int) -> list[np.ndarray]:
    """Cuts `indices` into tiles of the two sizes, repeating the last to fill up."""
    whole, rest = divmod(len(indices), large)
    widths = [large] * whole + ([small] * -(-rest // small) if rest <= large // 2 else [large])
    edges = itertools.pairwise(itertools.accumulate(widths, initial=0))
    return [indices.take(np.arange(begin, end), mode="clip") for begin, end in edges]


def map_tiles(function: Callable[..., Any], size: int, *batches: Any) -> Any:
    """`function` of host batches of any length, `size` rows a call so that it compiles once."""
    count = len(jax.tree.leaves(batches)[0])
    tiles = split_into_tiles(np.arange(count), size, size)
    results = [function(*jax.tree.map(operator.itemgetter(rows), batches)) for rows in tiles]
    return jax.tree.map(lambda *x: np.concatenate(x)[:count], *results)


def pad_rows(batch: Any, factor: int) -> Any:
    """Repeats a batch's last row up to twice a power of `factor`, since each size compiles anew."""
    count = len(jax.tree.leaves(batch)[0])
    rows = next(size for power in itertools.count() if (size := 2 * factor**power) >= count)
    return jax.tree.map(lambda x: x.take(np.arange(rows), 0, mode="clip"), batch)

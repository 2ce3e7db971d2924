"""Long jobs in parts, which threads compute."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from chd_jax.runtime.devices import get_local_devices
from chd_jax.runtime.progress import create_progress_bar, show_elapsed_time
from chd_jax.runtime.threads import map_in_threads

_FEW = 4


def get_part_indices(part: int, size: int, count: int) -> np.ndarray:
    """The numbers in one part, where those below `count` are cut into parts of `size`."""
    return np.arange(part * size, min((part + 1) * size, count))


def map_windows(
    work: Callable[[np.ndarray, Any], Any],
    count: int,
    size: int,
    platform: str,
    label: str,
    unit: str = "window",
) -> Any:
    """Joins the pytrees that `work(numbers, device)` gives for `size` windows at a time."""
    if count <= min(size, _FEW):  # Threads would take longer than the work.
        with show_elapsed_time(label):
            return work(np.arange(count), get_local_devices(platform)[0])
    parts, results = (get_part_indices(part, size, count) for part in range(-(-count // size))), []
    with create_progress_bar(label, count, unit) as bar:
        for result in map_in_threads(work, parts, platform):
            results.append(result)
            bar.update(len(jax.tree.leaves(result)[0]))
    return jax.tree.map(lambda *x: np.concatenate(x), *results)

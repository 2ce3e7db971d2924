"""Long jobs in parts on disk, where they resume and spread over processes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import polars as pl

from chd_jax.io.atomic import write_atomically
from chd_jax.runtime.devices import wait_for_all
from chd_jax.runtime.progress import create_progress_bar, log_message
from chd_jax.runtime.threads import map_in_threads


def make_parts(
    directory: Path, count: int, make: Callable[[int, Any], pl.DataFrame], platform: str, label: str
) -> list[Path]:
    """Stores `make(number, device)` for each part that `directory` lacks, and returns all paths.

    Every process calls this, on a directory that all of them see.
    """
    paths = [directory / f"{number:09d}.parquet" for number in range(count)]
    mine = range(jax.process_index(), count, jax.process_count())
    missing = [number for number in mine if not paths[number].exists()]
    if len(missing) < len(mine):
        log_message(f"{label}: resuming with {len(missing):,} of {len(mine):,} parts to do")

    def store_part(number: int, device: Any) -> None:
        part = make(number, device)
        # Through a Python file, so that a full disk is an OSError.
        with write_atomically(paths[number]) as scratch, scratch.open("wb") as file:
            part.write_parquet(file, compression="lz4")

    with create_progress_bar(label, len(mine), "part", len(mine) - len(missing)) as bar:
        for _ in map_in_threads(store_part, missing, platform):
            bar.update()
    wait_for_all(label)
    return paths

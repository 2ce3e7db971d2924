"""Where results may be written, and how large ones get there in bounded memory."""

import contextlib
import hashlib
import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import polars as pl

from chd_jax.data.events import Events
from chd_jax.errors import InputError
from chd_jax.io.atomic import remove_partials
from chd_jax.io.parts import make_parts
from chd_jax.report.files import check_output, is_page
from chd_jax.runs.storage import PathLike, check_not_in_a_run, compute_fingerprint, hash_clock
from chd_jax.runs.trained_model import TrainedModel
from chd_jax.runtime.devices import is_leader, wait_for_all
from chd_jax.runtime.locks import lock_directory
from chd_jax.runtime.parts import get_part_indices


def resolve_output(path: PathLike, *inputs: Events | PathLike) -> Path:
    """The absolute `path`, if it can be written and replaces no input and no file of a run."""
    output = Path(path).expanduser().absolute()
    check_output(output)
    check_not_in_a_run(output)
    for given in inputs:
        for source in given.sources if isinstance(given, Events) else [Path(given).expanduser()]:
            if output.exists() and Path(source).exists() and output.samefile(source):
                raise InputError(f"The output would replace the data, {source}. Choose another.")
    return output


def resolve_outputs(
    paths: Mapping[str, PathLike | None], *inputs: Events | PathLike
) -> dict[str, Path]:
    """Returns `resolve_output` of the `paths` that are given. Only "output" may be a page."""
    outputs: dict[str, Path] = {}
    for name, path in paths.items():
        if not path:
            continue
        if name != "output" and is_page(path):
            raise InputError(f"--{name} writes a table: end its name in .csv, .parquet or .jsonl.")
        output = resolve_output(path, *inputs)
        for other_name, other in outputs.items():  # Some file systems ignore letter case.
            if str(other.resolve()).lower() == str(output.resolve()).lower():
                raise InputError(
                    f"The {name} would replace the {other_name}, {other}. Name two files."
                )
        outputs[name] = output
    return outputs


def hash_job(run: TrainedModel, events: Events, *request: Any) -> str:
    """Changes whenever a job's parts would, so that another job's are never taken for its own."""
    columns = list(events.get_output_columns())
    texts = [
        run.config.to_flat_dict(),
        vars(run.encoding),
        compute_fingerprint(events),
        hash_clock(events),
        columns,
    ]
    digest = hashlib.sha256(json.dumps(texts).encode())
    given = [column.hash().to_numpy() for column in (*events.given.values(), *events.kept.values())]
    for leaf in jax.tree.leaves((run.params, run.distiller_params, events.rows, given, request)):
        digest.update(np.ascontiguousarray(leaf).tobytes())
    return digest.hexdigest()[:16]


@contextlib.contextmanager
def store_job_parts(
    output: Path,
    job: str,
    count: int,
    size: int,
    frame_of: Callable[[np.ndarray, Any], pl.DataFrame],
    platform: str,
    label: str,
) -> Iterator[list[Path]]:
    """Stores `frame_of(numbers, device)` for `size` of `count` at a time, and yields the files.

    They wait in a hidden directory beside `output` until the block has succeeded, so the same `job`
    goes on after an interruption. Processes share them out, and only the leader is given any.
    """
    scratch = output.with_name(f".parts-{output.name}")

    def make_part(part: int, device: Any) -> pl.DataFrame:
        return frame_of(get_part_indices(part, size, count), device)

    with lock_directory(scratch):
        wait_for_all("locked")
        paths = make_parts(scratch / f"{job}-{size}", -(-count // size), make_part, platform, label)
        if not is_leader():
            yield []
            return
        remove_partials(output)
        yield paths
        shutil.rmtree(scratch, ignore_errors=True)

"""Pytrees on disk, through Orbax: written whole or not at all, and checked when read.

Orbax writes only to a temporary directory. Under a path with `[` or `\\` it reports a save that
cannot be read back, which is also why `CheckpointManager` does not keep the numbered checkpoints.
"""

import hashlib
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from chd_jax.errors import InputError

_DIGEST = "sha256"
_KEPT = 2


def save(path: Path, tree: Any) -> None:
    """Writes the arrays of `tree` to the new directory `path`."""
    leaves = jax.tree.leaves_with_path(jax.device_get(tree))
    arrays = {_format_key_path(where): np.asarray(leaf) for where, leaf in leaves}
    scratch = path.absolute().with_name(f".partial-{path.name}")
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as plain:
            _create_checkpointer().save(
                Path(plain, "tree"), arrays | {_DIGEST: _compute_digest(arrays)}
            )
            shutil.copytree(Path(plain, "tree"), scratch, copy_function=shutil.copyfile)
        scratch.rename(path)
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
        shutil.rmtree(scratch, ignore_errors=True)
        cause = "the disk is full" if "No space left" in str(error) else str(error)[:200]
        raise InputError(
            f"Cannot write the checkpoint {path}: {cause}. Earlier checkpoints are intact: "
            "make room, and run the same command again."
        ) from error


def restore_tree(path: Path, like: Any, remedy: str, check_shapes: bool = True) -> Any:
    """Reads NumPy arrays with the structure of `like` and, if `check_shapes`, its shapes."""
    try:
        with tempfile.TemporaryDirectory() as plain:
            arrays = dict(
                _create_checkpointer().restore(shutil.copytree(path, Path(plain, "tree")))
            )
        intact = np.array_equal(arrays.pop(_DIGEST), _compute_digest(arrays))
    except Exception as error:  # Orbax and TensorStore raise many kinds for a damaged file.
        raise InputError(f"The checkpoint {path} is damaged. {remedy}") from error
    if not intact:
        raise InputError(f"The checkpoint {path} is damaged. {remedy}")
    shapes = {
        _format_key_path(where): leaf.shape for where, leaf in jax.tree.leaves_with_path(like)
    }
    stored = {name: np.shape(array) for name, array in arrays.items()}
    if shapes != stored if check_shapes else shapes.keys() != stored.keys():
        raise InputError(f"The checkpoint {path} holds the parameters of a different model.")
    return jax.tree.map_with_path(
        lambda where, _: np.asarray(arrays[_format_key_path(where)]), like
    )


def save_step(directory: Path, step: int, tree: Any) -> None:
    """Adds a numbered checkpoint, and only then drops all but the latest two."""
    save(directory / str(step), tree)
    for old in _list_steps(directory)[:-_KEPT]:
        shutil.rmtree(old)


def restore_latest(directory: Path, like: Any) -> Any:
    """The latest numbered checkpoint, or None if there is none."""
    steps = _list_steps(directory)
    if not steps:
        return None
    before = f"step {steps[-2].name}" if len(steps) > 1 else "the start"
    return restore_tree(steps[-1], like, f"Delete that directory to resume from {before}.")


def _list_steps(directory: Path) -> list[Path]:
    return sorted((p for p in directory.glob("*") if p.name.isdigit()), key=lambda p: int(p.name))


def _format_key_path(where: Any) -> str:
    return jax.tree_util.keystr(where, simple=True, separator="-") or "value"


def _compute_digest(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    content = b"".join(np.asarray(arrays[name]).tobytes() for name in sorted(arrays))
    return np.frombuffer(hashlib.sha256(content).digest(), np.uint8)


def _create_checkpointer() -> ocp.Checkpointer:
    # Parameters are the same everywhere, so each process reads and writes without the others.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=me, active_processes={me}, barrier_sync_key_prefix=f"process_{me}"
    )
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)

"""The run directory: no other module knows its files or their format.

run.json      the format version, the config, and what training learned of the data
test.parquet  the test split
model/        the model's parameters; fit.json holds the evidence of its fit
distiller/    the distiller's parameters, if one was trained
curves.csv    the training curves, also drawn in curves.png
eval/         the results of the last `eval`
scratch/      checkpoints, until the run is finished
finished      an empty file, which is written last
"""

import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from chd_jax.config import Settings
from chd_jax.data.encoding import Encoding
from chd_jax.data.events import Events
from chd_jax.data.observation import compute_observation_ends
from chd_jax.data.topology import Topology
from chd_jax.errors import InputError
from chd_jax.io.atomic import write_atomically
from chd_jax.runs.migrations import FORMAT_VERSION, migrate_manifest
from chd_jax.training import checkpoints

RUNS = Path("runs")
_MANIFEST, _FIT, _TEST, _CURVES = "run.json", "fit.json", "test.parquet", "curves.csv"
_SCRATCH, _EVAL, _FINISHED = "scratch", "eval", "finished"
_TOPOLOGY = "topology.parquet"
_ATTRIBUTE = "attribute:"  # Before its name in the test split, beside our own columns.
_CURVE_COLUMNS = {"stage": str, "step": int, "train_loss": float, "validation_loss": float}

PathLike = str | os.PathLike[str]


class Manifest(NamedTuple):
    """What a run is: all that is settled before training starts."""

    config: Settings
    encoding: Encoding
    data: dict[str, Any]
    model_fields: dict[str, Any]
    format_version: int = FORMAT_VERSION


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with write_atomically(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise make_damage_error(path) from error


def make_damage_error(path: Path) -> InputError:
    return InputError(f"{path} is missing or damaged. Restore it, or train in a new --workdir.")


def has_begun(workdir: Path) -> bool:
    return (workdir / _MANIFEST).is_file()


def has_stage(workdir: Path, stage: str) -> bool:
    """Whether the "model" or the "distiller" is trained."""
    return (workdir / stage).exists()


def is_finished(workdir: Path) -> bool:
    return _get_finish_time(workdir) is not None


def finalize_run(workdir: Path, distiller_params: Any = None) -> None:
    if distiller_params is not None:
        checkpoints.save(workdir / "distiller", distiller_params)
    (workdir / _FINISHED).touch()


def _get_finish_time(workdir: Path) -> int | None:
    """In nanoseconds. The distiller is the last stage, and earlier formats always have one."""
    markers = (workdir / name for name in (_FINISHED, "distiller"))
    return next((path.stat().st_mtime_ns for path in markers if path.exists()), None)


def get_scratch_directory(workdir: Path) -> Path:
    return workdir / _SCRATCH


def init_run_directory(workdir: Path, manifest: Manifest, test: Events) -> None:
    """Writes what a run holds from its start, unless an interrupted one has."""
    if not has_begun(workdir):
        parts = {
            name: dataclasses.asdict(getattr(manifest, name)) for name in ("config", "encoding")
        }
        write_json(workdir / _MANIFEST, manifest._asdict() | parts)
    if not (workdir / _TEST).exists():
        if test.topology:
            edges = test.topology.edges
            with write_atomically(workdir / _TOPOLOGY) as scratch, scratch.open("wb") as file:
                (pl.DataFrame({"all": [True]}) if edges is None else edges).write_parquet(file)
        marks = pl.Series(test.mark_names).gather(test.marks)
        frame = test.to_frame().with_columns(
            clock=test.times,
            mark_name=marks,
            end=np.repeat(compute_observation_ends(test), test.lengths),
            utc_offset=0 if test.utc_offsets is None else test.utc_offsets,
        )
        frame = frame.hstack([x.rename(_ATTRIBUTE + name) for name, x in test.attributes.items()])
        with write_atomically(workdir / _TEST) as scratch, scratch.open("wb") as file:
            frame.write_parquet(file)


def read_manifest(workdir: Path) -> Manifest:
    """`run.json`, if this release can read the run."""
    if not has_begun(workdir):
        raise InputError(f"{workdir} holds no run. Name a directory that training wrote.")
    stored = read_json(workdir / _MANIFEST)
    version: Any = stored.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{workdir} has the run format {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade chd_jax."
        )
    if (
        version not in range(1, FORMAT_VERSION + 1)
        or not {"config", "encoding", "data"} <= stored.keys()
    ):
        raise make_damage_error(workdir / _MANIFEST)
    stored = migrate_manifest(stored)
    config, encoding = (
        Settings().with_overrides(stored["config"]),
        Encoding.from_json(stored["encoding"]),
    )
    return Manifest(config, encoding, stored["data"], stored.get("model_fields", {}), version)


def write_model(workdir: Path, params: Any, curve: np.ndarray, fit: Mapping[str, Any]) -> None:
    """Stores the trained model. Its parameters come last, since they mark the stage as done."""
    write_json(workdir / _FIT, fit)
    write_curve(workdir, "model", curve)
    checkpoints.save(workdir / "model", params)


def write_curve(workdir: Path, stage: str, curve: np.ndarray) -> None:
    """Stores `[rows, 3]`: a stage's steps, with its training and validation losses."""
    rows = [(stage, int(step), *losses) for step, *losses in curve.tolist()]
    curves = pl.DataFrame(rows, _CURVE_COLUMNS, orient="row").fill_nan(None)
    if stage != "model":
        curves = pl.concat([read_curves(workdir).filter(stage="model"), curves])
    with write_atomically(workdir / _CURVES) as scratch:
        scratch.write_text(curves.write_csv())


def read_params(workdir: Path, stage: str, shapes: Any, check_shapes: bool = True) -> Any:
    remedy = "Restore it from a copy, or train in a new --workdir."
    return checkpoints.restore_tree(workdir / stage, shapes, remedy, check_shapes)


def read_fit(workdir: Path) -> dict[str, Any]:
    return read_json(workdir / _FIT)


def read_curves(workdir: Path) -> pl.DataFrame:
    try:
        return pl.read_csv((workdir / _CURVES).read_bytes(), schema=pl.Schema(_CURVE_COLUMNS))
    except (OSError, pl.exceptions.PolarsError) as error:
        raise make_damage_error(workdir / _CURVES) from error


def get_evaluation_directory(workdir: Path) -> Path:
    return workdir / _EVAL


def get_curves_plot_path(workdir: Path) -> Path:
    return (workdir / _CURVES).with_suffix(".png")


def describe_differences(old: Mapping[str, Any], new: Mapping[str, Any], ignore: str = "") -> str:
    """The first few values of `new` that differ from `old`, in words; empty if none do."""
    changed = [key for key in new if key != ignore and old.get(key) != new[key]]
    return "; ".join(f"{key} was {old.get(key)!r} and is now {new[key]!r}" for key in changed[:5])


def check_same_model(workdir: Path, manifest: Manifest, fields: Mapping[str, Any]) -> None:
    """Refuses a model whose attributes differ from those that the run was trained with."""
    stored = manifest.model_fields
    if manifest.format_version == 1:  # Format 1 stored only the plain ones.
        stored = {**fields, **stored}
    if changes := describe_differences(stored, dict.fromkeys(stored) | dict(fields)):
        raise InputError(f"{workdir} holds a run with another model: {changes}.")


def list_finished_runs() -> list[Path]:
    """The finished runs under `runs/`, latest first."""
    runs = filter(is_finished, RUNS.glob("*/"))
    return sorted(runs, key=lambda workdir: _get_finish_time(workdir) or 0, reverse=True)


def check_not_in_a_run(output: Path) -> None:
    """Refuses an output that is, or lies inside, one of a run's own files or directories."""
    own = {_MANIFEST, _FIT, _TEST, _CURVES, _SCRATCH, _FINISHED, _TOPOLOGY, "model", "distiller"}
    for path in (output.resolve(), *output.resolve().parents):
        # Some file systems ignore letter case.
        if path.name.lower() in own and has_begun(path.parent):
            raise InputError(f"{path} is part of a run. Choose another --output.")


def check_free(workdir: Path) -> None:
    """Refuses to start a run among other files."""
    if workdir.is_file() or any(not path.name.startswith(".") for path in workdir.glob("*")):
        raise InputError(f"{workdir} holds other files, and no run. Give a new or empty --workdir.")


def compute_fingerprint(events: Events) -> str:
    """Changes whenever training on `events` would."""
    digest = hashlib.sha256(json.dumps([events.mark_names, events.dated]).encode())
    digest.update(events.sequence_ids.str.join("\0").item().encode())
    for array in (events.times, events.marks, events.offsets, events.splits):
        digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    # Only where an option set them, so that a log keeps the fingerprint that older formats stored.
    for option, array in (("observed_until", events.ends), ("timezone", events.utc_offsets)):
        if option in events.options and array is not None:
            digest.update(option.encode() + array.tobytes())
    for name, values in events.attributes.items():
        digest.update(json.dumps(name).encode() + values.to_frame("value").write_csv().encode())
    if events.topology:
        edges = events.topology.edges
        digest.update(b"topology" if edges is None else edges.write_csv().encode())
    return digest.hexdigest()[:16]


def hash_clock(events: Events) -> str | None:
    """Changes with the offsets and the ends that a file stores, which `fingerprint` leaves out."""
    arrays = [x.tobytes() for x in (events.utc_offsets, events.ends) if x is not None and x.any()]
    return hashlib.sha256(b"".join(arrays)).hexdigest()[:16] if arrays else None


def read_test(workdir: Path, manifest: Manifest) -> Events:
    """The test split, which `begin` stored with its times and marks both as read and as given."""
    try:
        frame, topology = pl.read_parquet((path := workdir / _TEST).read_bytes()), None
        if manifest.encoding.reads_neighbours:
            edges = pl.read_parquet((path := workdir / _TOPOLOGY).read_bytes())
            topology = Topology(edges if "source" in edges else None)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise make_damage_error(path) from error
    runs = frame["sequence"].rle().struct.unnest()
    names = frame["mark_name"].unique().sort()
    offsets = np.append(0, runs["len"].to_numpy().cumsum(dtype=np.int64))
    has_clock_columns = manifest.format_version >= 4
    return Events(
        ends=frame["end"].to_numpy()[offsets[:-1]] if has_clock_columns else None,
        utc_offsets=frame["utc_offset"].to_numpy() if has_clock_columns else None,
        times=frame["clock"].to_numpy(),
        marks=frame["mark_name"].cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int32),
        offsets=offsets,
        sequence_ids=runs["value"],
        mark_names=tuple(names),
        rows=frame["row"].to_numpy(),
        given={"time": frame["time"], "mark": frame["mark"]},
        attributes={name: frame[_ATTRIBUTE + name] for name in manifest.encoding.attributes},
        dated=manifest.encoding.dated,
        simulated=manifest.data["simulated"],
        topology=topology,
    )

"""The training that the studies need, kept in a working directory so that it resumes."""

import dataclasses
import hashlib
import json
import time
from pathlib import Path

import filelock

import chd_jax as chd
from chd_jax.config import Settings
from chd_jax.io.atomic import write_atomically
from chd_jax.runs.storage import compute_fingerprint


def fit_model(events: chd.Events, config: Settings, workdir: Path) -> chd.Run:
    """A run without a trained distiller, whose model all settings of a data set and seed share."""
    # The distiller's keys are left out, so that tuning them does not fit the model again.
    config = dataclasses.replace(config, distiller=chd.DistillerSettings(steps=0))
    directory = _get_run_directory(events, config, workdir)
    with filelock.FileLock(directory.with_suffix(".lock")):
        return chd.fit(events, directory, config)


def fit_distiller(
    events: chd.Events, config: Settings, workdir: Path, model: chd.Run
) -> tuple[chd.Run, float]:
    """The run, and the seconds that it took, summed over interruptions."""
    directory = _get_run_directory(events, config, workdir)
    clock = directory.with_suffix(".seconds")
    seconds = float(clock.read_text()) if clock.exists() else 0.0
    started = time.perf_counter()
    try:
        run = chd.fit(events, directory, config, model_from=model)
    finally:
        seconds += time.perf_counter() - started
        with write_atomically(clock) as scratch:
            scratch.write_text(str(seconds))
    return run, seconds


def _get_run_directory(events: chd.Events, config: Settings, workdir: Path) -> Path:
    """Named after all that training depends on, so that no other run is ever resumed."""
    digest = hashlib.sha256(
        json.dumps([compute_fingerprint(events), config.to_flat_dict()]).encode()
    )
    return workdir / f"{config.data.simulator}-{digest.hexdigest()[:12]}"

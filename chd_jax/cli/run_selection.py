"""Which run a command uses."""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from chd_jax.cli import config_flags, launch
from chd_jax.config import Settings
from chd_jax.data.events import Events
from chd_jax.errors import InputError
from chd_jax.fitting import fit
from chd_jax.runs import storage
from chd_jax.runs.migrations import FORMAT_VERSION
from chd_jax.runs.run import Run, load
from chd_jax.runtime.progress import log_message


def select_run(
    values: flags.FlagValues,
    settings: Settings | None = None,
    check_log: Callable[[Events], object] = lambda _: None,
) -> tuple[Run, Events | None]:
    """Returns the run that `--workdir` names or else one for `--data`, and the log as read.

    Args:
      values: the command's flags.
      settings: for a command that can train. It takes only a run that gives what a new one would.
        Other commands take the run that suits the log best, or the latest if there is no log.
      check_log: refuses a request that cannot be met, before any time goes into training.
    """
    read = functools.partial(launch.read_log, values, settings)
    workdir, events = values.workdir and Path(values.workdir).expanduser(), None
    overrides = settings.get_overrides() | config_flags.get_given_keys(values) if settings else {}
    overrides.pop("platform", None)
    if settings and not workdir:
        events = read()
        if workdir := _find_equal_run(events, settings, overrides):
            log_message(f"Using {workdir}, the run of this data")
        else:
            identity = repr([*_get_data_identity(events), overrides])
            name = launch.get_data_name(values) if values.data else "simulated"
            workdir = storage.RUNS / f"{name}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
    elif not workdir:
        if not (runs := storage.list_finished_runs()):
            problem = f"{storage.RUNS}/ holds no finished run."
            raise InputError(f"{problem} Train first, or give --workdir.")
        workdir, events = (values.data and _find_best_run(read)) or (runs[0], None)
        log_message(
            f"Using the {'run that suits this log best' if events else 'latest run'}, {workdir}"
        )

    if settings and not storage.is_finished(workdir):
        events = events or read()
        if "distiller.steps" not in overrides:  # None is needed, but a run may have begun with one.
            begun = storage.read_manifest(workdir) if storage.has_begun(workdir) else None
            steps = begun.config.distiller.steps if begun else 0
            settings = settings.with_overrides({"distiller.steps": steps})
        check_log(events)
        launch.log_training_start(events, workdir)
        return fit(events, workdir, settings), events
    run = load(
        workdir, platform=settings.platform if settings else getattr(values, "config.platform")
    )
    if changes := storage.describe_differences(run.config.to_flat_dict(), overrides):
        problem = f"{workdir} holds a run with another config: {changes}."
        raise InputError(f"{problem} Give a new --workdir.")
    if events is None and (values.data or settings):
        events = read(run.data["options"])
    return run, events


def _get_data_identity(events: Events) -> tuple[Any, ...]:
    return FORMAT_VERSION, storage.compute_fingerprint(events), storage.hash_clock(events)


def _find_equal_run(
    events: Events, settings: Settings, overrides: Mapping[str, Any]
) -> Path | None:
    """A finished run that gives the same answers as a new one on `events` would."""
    flat, identity = settings.to_flat_dict(), _get_data_identity(events)
    expected = {key: flat[key] for key in flat if not key.startswith("distiller.")} | dict(
        overrides
    )
    for directory in storage.list_finished_runs():
        with contextlib.suppress(InputError):
            manifest = storage.read_manifest(directory)
            stored = manifest.format_version, *map(manifest.data.get, ("fingerprint", "clock"))
            changes = storage.describe_differences(
                manifest.config.to_flat_dict(), expected, ignore="platform"
            )
            if stored == identity and not changes:
                return directory
    return None


def _read_with_each_run(
    read: Callable[[Mapping[str, Any]], Events],
) -> Iterator[tuple[Path, storage.Manifest, Events]]:
    """Each finished run that can read a log, latest first, and the log from `read(options)`."""
    logs: dict[str, Events] = {}
    for directory in storage.list_finished_runs():
        with contextlib.suppress(InputError):
            manifest = storage.read_manifest(directory)
            key = repr(manifest.data["options"])
            logs[key] = logs.get(key) or read(manifest.data["options"])
            yield directory, manifest, logs[key]


def _find_best_run(read: Callable[[Mapping[str, Any]], Events]) -> tuple[Path, Events] | None:
    """The finished run that suits a log best, and the log as read. Of equals, the latest.

    A run of the log as `read({})` gives it comes before one that needs remembered options.
    """
    own_fingerprint = None
    with contextlib.suppress(InputError):
        own_fingerprint = storage.compute_fingerprint(read({}))

    def rank_candidate(candidate: tuple[Path, storage.Manifest, Events]) -> tuple[Any, ...]:
        _, manifest, events = candidate
        encoding, gaps, options = manifest.encoding, events.compute_gaps(), manifest.data["options"]
        ours, theirs = set(events.mark_names), set(encoding.mark_names)
        return (
            own_fingerprint == manifest.data["fingerprint"],
            storage.compute_fingerprint(events) == manifest.data["fingerprint"],
            events.dated == encoding.dated,
            round(2 * len(ours & theirs) / len(ours)),
            all(options.get(role, name) == name for role, name in events.columns.items()),
            -int(abs(np.log10(gaps.mean() / encoding.scale))) if gaps.any() else 0,
            len(ours & theirs) / len(ours | theirs),
        )

    best = max(_read_with_each_run(read), key=rank_candidate, default=None)
    return best and (best[0], best[2])

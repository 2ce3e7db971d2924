"""How a command starts JAX: the platform, the compilation cache, and other processes."""

import dataclasses
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import platformdirs
from absl import flags

from chd_jax.cli import cluster, config_flags, runner
from chd_jax.config import Settings
from chd_jax.data import simulate
from chd_jax.data.events import Events
from chd_jax.data.read_events import read_events
from chd_jax.data.summary import describe_columns
from chd_jax.errors import InputError
from chd_jax.runs.storage import PathLike
from chd_jax.runtime.compilation_cache import configure_compilation_cache
from chd_jax.runtime.progress import log_message, show_elapsed_time


def define_run_flags(values: flags.FlagValues) -> None:
    """Defines the flags of a command that opens a run."""
    flags.DEFINE_string("workdir", None, "The run. By default, the best under runs/.", values)
    _define_log_flags(values)
    flags.DEFINE_enum("config.platform", "cpu", ["cpu", "gpu"], "Where to compute.", values)


def define_question_flags(values: flags.FlagValues) -> None:
    """Defines the flags of a command that asks about a log, and trains on it if need be."""
    flags.DEFINE_string("workdir", None, "The run. By default, that of this data.", values)
    _define_log_flags(values)
    define_output_flag(values)
    cluster.define_process_flags(values)
    config_flags.define_config_flags(values)


def define_output_flag(values: flags.FlagValues) -> None:
    flags.DEFINE_string("output", None, "A .csv, .parquet, .jsonl or .html file.", values)


def _define_log_flags(values: flags.FlagValues) -> None:
    """Defines the flags of a command that shows a run a log."""
    runner.define_data_flags(values)
    flags.DEFINE_bool("force", False, "Go on though the run does not fit the log.", values)


@show_elapsed_time("reading")
def read_log(
    values: flags.FlagValues, settings: Settings | None, like: Mapping[str, Any] | None = None
) -> Events:
    """Returns the log that the data flags name, or else the one that `settings` simulates.

    The output leaves out the attributes that only `like` names.
    """
    if settings and not values.data:
        return simulate.named(settings.data.simulator, settings.data.split_seed)
    events = read_events(values.data, like=like, **runner.read_options(values))
    hidden = tuple(events.attributes) if values.attributes is None else ()
    return dataclasses.replace(events, hidden=hidden)


def get_data_name(values: flags.FlagValues) -> str:
    """What a run's directory calls the log."""
    return Path(values.data).resolve().name.split(".")[0] or "data"


def get_title(values: flags.FlagValues) -> str:
    """What a page calls the log."""
    return Path(values.data).name if values.data else "A simulated log"


def log_training_start(events: Events, workdir: PathLike) -> None:
    log_message(f"Training on {events} in {workdir}")
    if events.columns:
        log_message(f"Columns: {describe_columns(events)}")
    if events.topology:
        log_message(f"Topology: {events.topology.describe_edges()}")


def parse_rows(texts: list[str] | None) -> list[Any] | None:
    """Returns the numbers that a flag lists. Other text is left for `find_rows` to refuse."""
    return texts and [int(text) if text.isdecimal() else text for text in texts]


def read_training_settings(values: flags.FlagValues) -> Settings:
    """Returns the config of a command that trains on `--data` where the log has no run."""
    settings, _ = config_flags.read_settings(values)
    if not (values.data or settings.data.simulator):
        raise InputError("Name the event log with --data=PATH.")
    return settings


def check_links_model(settings: Settings, feature: str) -> None:
    """Refuses, before any training, a model that `feature` cannot use."""
    if settings.model.name != "links":
        raise InputError(f"{feature} needs the default model, links, not {settings.model.name}.")


def format_written(text: str, paths: Iterable[Path]) -> str:
    """Returns `text`, and then a line for each file that was written."""
    return "\n".join([text, "", *(f"Wrote {path}" for path in paths)]).rstrip()


def configure_jax(platform: str) -> None:
    """Pins the platform, and caches compiled programs for the user's later commands."""
    sys.unraisablehook = _report_unraisable
    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
    configure_compilation_cache(Path(platformdirs.user_cache_dir("chd_jax")) / "compiled")


def _report_unraisable(event: Any) -> None:
    # When one read of a damaged checkpoint fails, Orbax closes its event loop on the others.
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)

"""Brings the manifest of an earlier run format up to date, in memory. No file is changed."""

from typing import Any

from chd_jax.config import Settings

FORMAT_VERSION = 4

Stored = dict[str, Any]  # The content of `run.json`.


def migrate_manifest(stored: Stored) -> Stored:
    """Returns `stored` with all that its `format_version` left implicit."""
    for version in range(stored["format_version"], FORMAT_VERSION):
        _MIGRATIONS[version](stored)
    stored["data"]["options"].pop("keep", None)  # Each command names its own output columns.
    return stored


def resolve_config(stored: Settings, format_version: int, requested: Settings) -> Settings:
    """Returns the config with which to resume a run. Defaults differ between formats.

    So in a run of an earlier format, the keys that `requested` leaves unset keep their values.
    """
    if format_version == FORMAT_VERSION:
        return requested
    return stored.with_overrides(requested.get_overrides() | {"platform": requested.platform})


def _migrate_format_1(stored: Stored) -> None:
    config = stored["config"]
    config["data"] |= {"ties": "ordered", "split_seed": config["seed"]}


def _migrate_format_2(stored: Stored) -> None:
    """The objective `auto` meant the transformer, for recurrent models too."""
    config = Settings().with_overrides(stored["config"])
    if config.model.name != "traces":
        stored["config"]["distiller"]["objective"] = config.resolve_objective(recurrent=False)


def _migrate_format_3(stored: Stored) -> None:
    """Epoch times were numbers, and no date was refused as impossible."""
    options = stored["data"]["options"]
    options.setdefault("outliers", "keep")
    if not stored["encoding"]["dated"]:
        options.setdefault("time_format", "number")


_MIGRATIONS = {1: _migrate_format_1, 2: _migrate_format_2, 3: _migrate_format_3}

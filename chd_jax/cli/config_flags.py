"""`--config=FILE` and `--config.KEY=VALUE`, for the commands that train.

ml_collections' `config_flags` would list no keys under --help, and takes none without a file.
"""

import re
import runpy
from pathlib import Path
from typing import Any

from absl import flags

from chd_jax import config
from chd_jax.errors import InputError

_DEFINERS = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}


def define_config_flags(values: flags.FlagValues) -> None:
    """Defines `--config`, and a flag for each key."""
    flags.DEFINE_string("config", "", "FILE[:BUDGET], or :smoke or :paper alone.", values)
    for key, default, about in config.iter_keys():
        _DEFINERS[type(default)](f"config.{key}", None, about, flag_values=values)  # type: ignore[operator]


def get_given_keys(values: flags.FlagValues) -> dict[str, Any]:
    """The keys that flags set."""
    names = (name for name in values if name.startswith("config.") and values[name].present)
    return {name.removeprefix("config."): values[name].value for name in names}


def read_settings(values: flags.FlagValues) -> tuple[config.Settings, list[str]]:
    """The config file's settings with the flags' on top, and the words that name the config."""
    file, budget = re.fullmatch(r"(.*?)(?::(\w+))?", values.config, re.DOTALL).groups()  # type: ignore[union-attr]
    if file and not Path(file).is_file():
        raise InputError(f"There is no config file {file}. Check the path.")
    try:
        get_config = runpy.run_path(file)["get_config"] if file else config.get_config
        chosen = get_config(budget) if budget else get_config()
    except InputError:
        raise
    except Exception as error:  # The file is the user's own code, and may raise anything.
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{file} failed with {type(error).__name__}: {cause}") from error
    return config.Settings().with_overrides(chosen).with_overrides(get_given_keys(values)), [
        Path(file).stem,
        budget,
    ]

"""The logs that the benchmarks of trust run on, and runs on them that are trained only once."""

from pathlib import Path
from typing import Any

import chd_jax as chd
from chd_jax.runs.storage import compute_fingerprint

_ALARMS = {"sequence": "device_id", "time": "start_timestamp", "mark": "alarm_id"}
# Each one's place under --data, and how it is read.
REAL: dict[str, tuple[str, dict[str, str]]] = {
    "stackoverflow": ("stackoverflow", {}),
    "yelp": ("yelp/events.csv.gz", {}),
    "retweet": ("retweet/events.csv", {}),
    "sepsis": ("logs/sepsis.csv", {}),
    "helpdesk": ("logs/helpdesk.csv", {}),
    "wireless": ("alarms/wireless.csv", _ALARMS),
    "microwave": ("alarms/microwave.csv", _ALARMS),
    "taobao": ("taobao", {}),
}


def read_real_log(directory: Path, name: str) -> chd.Events:
    path, options = REAL[name]
    return chd.read_events(directory / path, **options)


def fit_or_load(
    workdir: Path, events: chd.Events, model: str, seed: int = 0, **config: Any
) -> chd.Run:
    """A run with the model's defaults. It has no distiller, which changes no model."""
    config |= {"model.name": model, "seed": seed, "distiller.steps": 0}
    return chd.fit(events, workdir / f"{compute_fingerprint(events)}-{model}-{seed}", config)

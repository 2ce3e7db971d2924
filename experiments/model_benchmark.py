"""Races our models against EasyTPP's, on the same events. Needs the `easytpp` extra.

python -m experiments.model_benchmark --data=PATH --name=NAME --output=FILE.json

Both sides read the same splits, with ties spread alike and the training split's mean gap as their
unit of time. NLLs are nats an event, over every event of each sequence but its first, in the data's
own unit. A clock counts training, with compilation, and stops for every evaluation. A rerun keeps
each result in the output that has the same data and settings.
"""

import argparse
import dataclasses
import functools
import importlib.metadata
import json
import platform
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch

import chd_jax as chd
from chd_jax.config import Settings
from chd_jax.data.stream import Stream
from chd_jax.models.likelihood import compute_crop_nll
from chd_jax.models.registry import build_model
from chd_jax.models.task import create_model_task
from chd_jax.models.traces.model import is_traces
from chd_jax.models.traces.task import create_traces_task
from chd_jax.runs.storage import compute_fingerprint, write_json
from chd_jax.runtime.devices import fast_jit
from chd_jax.runtime.threads import count_usable_cores
from chd_jax.scoring.backends.traces import predict_with_traces
from chd_jax.training.loop import run_training
from experiments.common import format_markdown
from experiments.easytpp_baseline import PEERS, train_peer
from experiments.race import Data, Json, Recorder, compare_times, prepare_data

MODELS = ("fullynn", "hawkes", "lognormal_mix", "traces")
# A slow last crawl can flatter a ratio of times, so each race is also run to just short of the end.
MARGINS = (0.0, 0.01)


_crop_nll = fast_jit(compute_crop_nll, static_argnums=0)


def compute_our_nll(model: Any, params: Any, stream: Stream) -> float:
    """The NLL of `measure_fit`. For a recurrent model, it is quicker as that of one long crop."""
    if is_traces(model):
        predictions = predict_with_traces(model, params, stream)
        return float(np.mean(predictions.time_nll + predictions.mark_nll))
    total, count = _crop_nll(model, params, stream)
    return float(total / count)


def train_ours(name: str, data: Data, settings: Settings) -> Json:
    """Trains as `chd.fit` does, but validates on whole sequences, as EasyTPP does."""
    settings = settings.with_overrides({"model.name": name})
    recorder = Recorder(data.encoding.scale)
    model, marks = build_model(settings.model), len(data.encoding.mark_names)

    create_task = create_traces_task if is_traces(model) else create_model_task
    task = create_task(model, marks, data.train, data.validation, settings)

    def validate_params(params: Any) -> float:
        params = task.finish(params)
        return recorder.record(
            lambda: compute_our_nll(model, params, data.validation),
            lambda: compute_our_nll(model, params, data.test),
        )

    timed = dataclasses.replace(task, validate=validate_params)
    with tempfile.TemporaryDirectory() as scratch:
        curve = run_training(timed, settings.model, settings.seed, "cpu", Path(scratch, name)).curve
    return {"steps": int(curve[-1, 0]), **recorder.result()}


def compare_races(results: Mapping[str, Json]) -> list[Json]:
    """FullyNN against FullyNN, and our best on validation against their best and against S2P2."""
    if not results.keys() >= {*MODELS, *PEERS}:
        return []
    best = [min(side, key=lambda x: results[x]["validation_nll"]) for side in (MODELS, PEERS)]
    pairs = {"fullynn": ("fullynn", "FullyNN"), "best": best, "s2p2": (best[0], "S2P2")}
    return [
        {"race": name, **compare_times(results, *pair, margin)}
        for name, pair in pairs.items()
        for margin in MARGINS
    ]


def format_table(rows: Sequence[Json], headings: Mapping[str, str]) -> str:
    def format_cell(key: str, value: Any) -> str:
        if value is None:
            return "–"
        if isinstance(value, bool):
            return "yes" if value else "no"
        return f"{value:.1f}" if "seconds" in key else str(value)

    cells = [[format_cell(key, row.get(key)) for key in headings] for row in rows]
    return format_markdown(list(headings.values()), cells)


def format_report(report: Json) -> str:
    models = [
        {"model": f"{'EasyTPP' if name in PEERS else 'ours'} `{name}`", **result}
        for name, result in report["models"].items()
    ]
    model_headings = {
        "model": report["name"],
        "validation_nll": "Validation NLL",
        "test_nll": "Test NLL",
        "seconds_to_best": "Seconds to best",
        "seconds": "Seconds in all",
        "converged": "Converged",
    }
    race_headings = {
        "ours": "Ours",
        "theirs": "EasyTPP's",
        "margin": "Margin",
        "target_nll": "Test NLL to reach",
        "our_seconds": "Our seconds",
        "their_seconds": "Their seconds",
        "time_ratio": "Ratio",
    }
    tables = [(models, model_headings), (report["races"], race_headings)]
    return "\n\n".join(format_table(rows, headings) for rows, headings in tables if rows)


def describe_machine() -> Json:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    versions = {x: importlib.metadata.version(x) for x in ("chd-jax", "jax", "torch", "easy-tpp")}
    return {
        "hardware": {"cpu": next(names, platform.machine()), "cores": count_usable_cores()},
        "versions": {"python": platform.python_version(), **versions},
    }


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, names = parser.add_argument, [*MODELS, *PEERS]
    add("--data", required=True)
    add("--name", required=True, help="The data set's name in the output.")
    add("--output", type=Path, required=True)
    add("--models", nargs="+", choices=names, default=names, help="Which to train now.")
    add("--seed", type=int, default=0)
    add("--our_steps", type=int, default=Settings().model.steps, help="Our most steps.")
    add("--epochs", type=int, default=200, help="EasyTPP's most epochs.")
    add(
        "--max_stalled_epochs",
        type=int,
        default=6,
        help="EasyTPP's epochs without a gain before it stops.",
    )
    # Its examples' 256 sequences at a learning rate of 0.001 learn far less in the same time.
    add("--batch_size", type=int, default=32, help="EasyTPP's sequences a step.")
    rates = (0.01, 0.03, 0.01, 0.01, 0.01)
    add("--rates", type=float, nargs=len(PEERS), default=rates, help=f"For {', '.join(PEERS)}.")
    add("--random_points", nargs="+", choices=PEERS, default=[], help="These integrate at random.")
    arguments = parser.parse_args(argv)
    if min(arguments.epochs, arguments.max_stalled_epochs, arguments.batch_size) < 1:
        parser.error("--epochs, --max_stalled_epochs and --batch_size must be at least 1.")
    return arguments


def main(argv: Sequence[str] | None = None) -> None:
    arguments, machine = parse_arguments(argv), describe_machine()
    settings = Settings().with_overrides(
        {
            "seed": arguments.seed,
            "model.steps": arguments.our_steps,
            "data": {"ties": "ordered", "split_seed": arguments.seed},
        }
    )
    rates = dict(zip(PEERS, arguments.rates, strict=True))
    events = chd.read_events(arguments.data)
    data = prepare_data(events, settings)
    setup = {
        "data": {
            "fingerprint": compute_fingerprint(events),
            "seed": settings.seed,
            "mean_gap": data.encoding.scale,
            "tick": data.encoding.tick,
            "test_events": int((data.test.gaps > 0).sum()),
        },
        **machine,
    }
    stored = json.loads(arguments.output.read_text()) if arguments.output.exists() else {}
    if changed := [key for key in setup if stored and stored.get(key) != setup[key]]:
        raise SystemExit(f"{arguments.output} has other {' and '.join(changed)}. Give a new one.")
    results = stored.get("models", {})
    for name in arguments.models:
        if name in PEERS:
            budget = {
                key: getattr(arguments, key)
                for key in ("epochs", "max_stalled_epochs", "batch_size")
            }
            budget["rate"] = rates[name]
            budget |= {"random_points": True} if name in arguments.random_points else {}
            requested = budget | PEERS[name]
            run = functools.partial(train_peer, name, data, seed=settings.seed, **budget)
        else:
            requested = dataclasses.asdict(settings.model) | {"name": name}
            run = functools.partial(train_ours, name, data, settings)
        if results.get(name, {}).get("settings") != requested:
            results[name] = {"settings": requested, **run()}
        report = {
            "name": arguments.name,
            **setup,
            "races": compare_races(results),
            "models": results,
        }
        write_json(arguments.output, report)
    print(format_report(report))


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)  # Our times include compilation.
    torch.set_flush_denormal(True)  # As XLA does: denormals slow a long backward pass.
    torch.set_num_threads(count_usable_cores())
    main()

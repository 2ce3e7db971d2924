"""How well do models fit real logs, and how far do two seeds' answers agree?

python -m experiments.seeds --data DIRECTORY [--logs sepsis ...] [--models links] [--seeds 5]
"""

import argparse
import functools
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import chd_jax as chd
from chd_jax.cli import launch
from chd_jax.data.splits import split_events
from chd_jax.data.windows import WindowSource
from chd_jax.distillation.evaluation import find_smallest_subsets
from chd_jax.runs.compatibility import SCORED_EVENTS
from experiments import logs
from experiments.common import format_markdown, load_or_measure
from experiments.truth import compute_agreement

WINDOWS, EVENTS = 1000, 4000
SIZES = {"stackoverflow": {"window.history": 40, "window.targets": 15, "window.full_only": True}}


def compare_windows(*runs: chd.Run) -> dict[str, float | None]:
    one, other = (find_smallest_subsets(run, run.test_windows(WINDOWS), "refined") for run in runs)
    return {
        "windows: explained": one.any(axis=1).mean(),
        "windows: Jaccard": compute_agreement([one, other]),
        "windows: change status": (one.any(axis=1) != other.any(axis=1)).mean(),
    }


def compare_events(*runs: chd.Run) -> dict[str, float]:
    """The Jaccard index is over the events for which both seeds list some."""
    test = runs[0].test
    rows = np.random.default_rng(0).choice(test.rows, min(EVENTS, len(test)), replace=False)
    one, other = (chd.why(run, test, rows=rows).causes for run in runs)
    shared = np.intersect1d(*(x.target_indices * len(test) + x.events for x in (one, other)))
    common = np.bincount(shared // len(test), minlength=len(rows))
    both = (one.sizes > 0) & (other.sizes > 0)
    return {
        "events: with causes": (one.sizes > 0).mean(),
        "events: median size": np.median(one.sizes[one.sizes > 0]),
        "events: Jaccard": (common[both] / (one.sizes + other.sizes - common)[both]).mean(),
        "events: change status": (one.statuses != other.statuses).mean(),
    }


def measure_whole_fit(run: chd.Run, events: chd.Events) -> Mapping[str, Any]:
    """Returns the evidence of fit on the whole test split, of which `run.fit` may be a sample."""
    if len(run.test) <= SCORED_EVENTS:
        return run.fit
    splits = split_events(events, run.config.data, use_silence=run.backend.uses_silence)
    train, _, test = (WindowSource.from_events(x, run.encoding, run.config.window) for x in splits)
    return run.backend.measure_fit(run.params, run.encoding, train.stream, test.events, test.stream)


def measure_log(name: str, model: str, options: argparse.Namespace) -> dict[str, Any]:
    events, sizes = logs.read_real_log(options.data, name), SIZES.get(name, {})
    runs = [
        logs.fit_or_load(options.workdir, events, model, x, **sizes) for x in range(options.seeds)
    ]
    fits = [measure_whole_fit(run, events) for run in runs]
    results = {"NLL": [fit["test_nll"] for fit in fits], "Poisson": fits[0]["poisson_nll"]}
    if len(runs) > 1:
        results |= compare_windows(*runs[:2]) | compare_events(*runs[:2])
    return results


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--logs", nargs="+", choices=logs.REAL, default=list(logs.REAL))
    parser.add_argument("--models", nargs="+", default=["links", "fullynn"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--workdir", type=Path, default=Path("runs/trust"))
    parser.add_argument("--output", type=Path, default=Path("runs/seeds.json"))
    options = parser.parse_args(argv)
    for name, model in itertools.product(options.logs, options.models):
        found = load_or_measure(
            options.output, f"{name}, {model}", functools.partial(measure_log, name, model, options)
        )
        print(f"\n{format_markdown([name, model], found.items())}", flush=True)


if __name__ == "__main__":
    launch.configure_jax("cpu")
    main()

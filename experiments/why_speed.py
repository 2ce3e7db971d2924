"""The size and speed of `why`: against the true minimum and greedy search, and on a large log.

python -m experiments.why_speed --data DIRECTORY [--parts searches million one windows]

Keep the machine quiet.
"""

import argparse
import functools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import chd_jax as chd
from chd_jax.cli import launch
from chd_jax.distillation.causes import create_window_candidates
from chd_jax.distillation.query_set import QuerySet
from chd_jax.runs.encoded_log import EncodedLog
from chd_jax.runtime.parts import map_windows
from chd_jax.search.methods import METHODS
from experiments import logs
from experiments.common import (
    build_command,
    format_markdown,
    load_or_measure,
    measure_cost,
    time_call,
)
from experiments.seeds import SIZES
from experiments.truth import HAWKES

SHORT, HISTORY, TARGETS = 14, 100, 256


def load_real_run(name: str, options: argparse.Namespace) -> chd.Run:
    return logs.fit_or_load(
        options.workdir, logs.read_real_log(options.data, name), "links", **SIZES.get(name, {})
    )


def compute_greedy_sizes(questions: QuerySet) -> np.ndarray:
    """The paper's greedy search over each whole history, batched, on the scorer of windows."""

    def search_part(numbers: np.ndarray, device: Any) -> np.ndarray:
        candidates = create_window_candidates(questions.read, HISTORY, device).choose_candidates(
            questions.get_targets(numbers)
        )
        problem = chd.Problem.pose(candidates.score, candidates.events >= 0, 1, chd.Criterion())
        return METHODS["greedy"].find_subsets(problem).sum(axis=1)

    return map_windows(search_part, len(questions), 64, "cpu", "greedy")


def measure_searches(options: argparse.Namespace) -> dict[str, Any]:
    """On explained test events: with up to 14 earlier ones for `exact`, and 100 for greedy."""
    results = {}
    for name in ("stackoverflow", "sepsis", "wireless"):
        run = load_real_run(name, options)
        read = EncodedLog.from_events(run, run.test)
        everything = QuerySet(read, read.order)
        targets, explained = (
            everything.get_targets(np.arange(len(everything))),
            everything.find_all_answers().statuses == 1,
        )

        def select_queries(length: int) -> QuerySet:
            chosen = read.order[explained & (targets.stop - targets.first <= length)]  # noqa: B023
            return QuerySet(read, chosen[:: -(-len(chosen) // TARGETS)])  # noqa: B023

        short, long = select_queries(SHORT), select_queries(HISTORY)
        ours, least = (short.find_all_answers(method).sizes for method in ("refined", "exact"))
        long.find_all_answers(), compute_greedy_sizes(long)
        (fast, found), (slow, sizes) = (
            time_call(long.find_all_answers),
            time_call(functools.partial(compute_greedy_sizes, long)),
        )
        results[name] = {
            "over the minimum": ours[least > 0].sum() / least.sum(),
            "over greedy's": found.sizes.sum() / sizes.sum(),
            "ms": 1000 * fast / len(long),
            "greedy's ms": 1000 * slow / len(long),
            "greedy's ms on our candidates": 1000
            * time_call(functools.partial(long.find_all_answers, "greedy"))[0]
            / len(long),
        }
    return results


def measure_million_events(options: argparse.Namespace) -> dict[str, Any]:
    """The command on a million events of a Hawkes process: with training, and with its run."""
    events = chd.simulate.hawkes(**HAWKES, sequences=4700, seed=2)
    with tempfile.TemporaryDirectory() as directory:
        events.to_frame().drop("row").write_csv(f"{directory}/log.csv")
        flags = (
            f"--data={directory}/log.csv",
            f"--workdir={directory}/run",
            f"--output={directory}/why.parquet",
        )
        words = [
            "env",
            "-u",
            "JAX_COMPILATION_CACHE_DIR",
            f"XDG_CACHE_HOME={directory}",
            *build_command("why", *flags),
        ]
        return {"events": len(events), "first": measure_cost(words), "again": measure_cost(words)}


def measure_one_query(options: argparse.Namespace) -> dict[str, Any]:
    """The median milliseconds of one warm question that has an answer."""
    results = {}
    for name in ("stackoverflow", "sepsis", "wireless"):
        run = load_real_run(name, options)
        explained = chd.why(run, run.test).causes.sizes > 0
        rows = np.random.default_rng(0).choice(run.test.rows[explained], 100).tolist()
        seconds = [
            time_call(functools.partial(chd.why, run, run.test, rows=row))[0] for row in rows
        ]
        results[name] = 1000 * np.median(seconds)
    return results


def measure_windows(options: argparse.Namespace) -> dict[str, Any]:
    """The milliseconds and the size of a window of `refined` on StackOverflow and on Retweet."""
    results = {}
    for name, history, count in (("stackoverflow", 40, 1024), ("retweet", 400, 104)):
        events, sizes = (
            logs.read_real_log(options.data, name),
            {"history": history, "targets": 15, "full_only": True},
        )
        for model in ("links", "fullynn"):
            fitted = logs.fit_or_load(options.workdir, events, model, **SIZES.get(name, {}))
            run = chd.fit(events, config={"window": sizes, "distiller.steps": 0}, model_from=fitted)
            found = chd.evaluate(run, ["refined"], count, brief=True)["methods"]["refined"]
            results[f"{name}, H = {history}, {model}"] = [
                1000 * found["seconds_per_window"],
                found["mean_size"],
            ]
    return results


def main(argv: list[str] | None = None) -> None:
    parts = {
        "searches": measure_searches,
        "million": measure_million_events,
        "one": measure_one_query,
        "windows": measure_windows,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--workdir", type=Path, default=Path("runs/trust"))
    parser.add_argument("--output", type=Path, default=Path("runs/why_speed.json"))
    options = parser.parse_args(argv)
    for name in options.parts:
        found = load_or_measure(options.output, name, functools.partial(parts[name], options))
        print(f"\n{format_markdown([name, ''], found.items())}", flush=True)


if __name__ == "__main__":
    launch.configure_jax("cpu")
    main()

"""Time and memory against the history's length, the number of windows, and processes.

python -m experiments.scaling --data PATH [--only history windows processes latency long]

Each measurement is a fresh process, so start-up and peak memory are included. It needs Linux.
"""

import argparse
import functools
import json
import socket
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import chd_jax as chd
from chd_jax.cli import launch
from experiments.common import build_command, load_or_measure, measure_cost, time_call

# The windows to evaluate at each history length.
HISTORIES = {25: 1024, 40: 512, 100: 128, 400: 8}
WINDOWS = (1, 100, 10_000, 100_000)
LONG_JOBS = (10_000, 1_000_000)  # With the method `recency`, which is the quickest.
SHARED_WINDOWS = 100_000


def write_log(events: chd.Events, windows: int, length: int, path: Path) -> None:
    """A log with exactly this many windows of `length` events, repeating sequences if need be."""
    long = np.flatnonzero(events.lengths >= length)
    counts = events.lengths[long] - length + 1
    repeats = -(-windows // counts.sum())
    long, stops = np.tile(long, repeats), np.tile(counts, repeats).cumsum()
    used = np.searchsorted(stops, windows) + 1
    ends = events.lengths[long[:used]]
    ends[-1] -= stops[used - 1] - windows
    chosen = events.select(long[:used], end=ends)
    frame = chosen.to_frame().select("time", "mark")
    frame.with_columns(sequence=np.repeat(np.arange(used), ends)).write_parquet(path)


def measure_by_history(run: chd.Run, count: int) -> dict[str, Any]:
    results = {}
    for method in ("refined", "greedy"):
        flags = (f"--workdir={run.workdir}", f"--methods={method}", f"--windows={count}", "--brief")
        peak = measure_cost(build_command("eval", *flags))["peak_gb"]
        stored = json.loads((run.workdir / "eval" / "results.json").read_text())
        results[method] = stored["methods"][method] | {"peak_gb": peak}
    return results | {"windows": stored["windows"], "uninformative": stored["uninformative"]}


def measure_by_windows(
    run: chd.Run, events: chd.Events, count: int, pinned: int = 0, method: str = "refined"
) -> dict[str, float]:
    """`explain --all`, as one process or as `pinned` processes with a core each."""
    with tempfile.TemporaryDirectory() as directory:
        data, output = Path(directory, "log.parquet"), Path(directory, "out.parquet")
        write_log(events, count, run.config.window.history + run.config.window.targets, data)
        words = build_command(
            "explain",
            f"--workdir={run.workdir}",
            f"--data={data}",
            f"--output={output}",
            "--all",
            f"--method={method}",
        )
        if pinned < 2:
            return measure_cost(["taskset", "-c", "0"] * pinned + words)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            words += [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", f"--processes={pinned}"]
        return measure_cost(
            *(["taskset", "-c", str(i), *words, f"--process={i}"] for i in range(pinned))
        )


def measure_latency(run: chd.Run) -> dict[str, float]:
    """One informative window from Python once warm, and a short `eval` on its second run."""
    found = chd.distill(run, run.test)
    seconds = []
    for sequence in run.test.find_sequences(found.spans.split[found.sizes > 0])[:51]:
        one = run.test.select(np.array([sequence]))
        seconds.append(time_call(functools.partial(chd.distill, run, one))[0])
    short = build_command(
        "eval", f"--workdir={run.workdir}", "--windows=100", "--methods=refined", "--brief"
    )
    measure_cost(short)
    return {
        "median_ms": 1000 * statistics.median(seconds[1:]),
        "worst_ms": 1000 * max(seconds[1:]),
        "eval_seconds": measure_cost(short)["seconds"],
    }


def main() -> None:
    parts = ("history", "windows", "processes", "latency", "long")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="A log with sequences of over 410 events.")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--workdir", type=Path, default=Path("runs/scaling"))
    parser.add_argument("--output", type=Path, default=Path("runs/scaling.json"))
    options = parser.parse_args()
    events = chd.read_events(options.data)

    def fit(history: int, model_from: chd.Run | None = None) -> chd.Run:
        # Time depends little on how well the distiller is trained, so long ones train briefly.
        steps = min(1000, 30_000 // history)
        config = {
            "model.name": "fullynn",
            "data.ties": "ordered",
            "window": {"history": history, "full_only": True},
            "distiller": {"steps": steps, "examples": 2000},
        }
        return chd.fit(
            events, options.workdir / f"history-{history}", config, model_from=model_from
        )

    run = fit(25)
    jobs = {
        "history": {
            h: lambda h=h, n=n: measure_by_history(fit(h, run), n) for h, n in HISTORIES.items()
        },
        "windows": {n: lambda n=n: measure_by_windows(run, events, n) for n in WINDOWS},
        "processes": {
            n: lambda n=n: measure_by_windows(run, events, SHARED_WINDOWS, n) for n in (1, 2)
        },
        "long": {
            n: lambda n=n: measure_by_windows(run, events, n, method="recency") for n in LONG_JOBS
        },
        "latency": {40: lambda: measure_latency(fit(40, run))},
    }
    for part in options.only:
        for size, job in jobs[part].items():
            print(part, size, load_or_measure(options.output, f"{part} {size}", job), flush=True)


if __name__ == "__main__":
    launch.configure_jax("cpu")
    main()

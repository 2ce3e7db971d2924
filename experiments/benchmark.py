"""Our methods beside greedy search in PyTorch, on the same weights and windows, in one run.

python -m experiments.benchmark --workdir runs/stackoverflow-stackoverflow [--windows 2000]

It needs the `torch` extra, and a FullyNN run with `window.full_only`. Keep the machine quiet.
"""

import argparse
import dataclasses
import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure

import chd_jax as chd
from chd_jax.cli import launch
from chd_jax.distillation.evaluation import find_smallest_subsets
from chd_jax.report import palette, style
from chd_jax.runtime.threads import count_usable_cores
from experiments.common import format_markdown, load_or_measure, time_call
from experiments.torch_baseline import TorchFullyNN, TorchScorer, run_torch_greedy


class Trials(NamedTuple):
    """What is tried, to find the set-up in which PyTorch is fastest on a platform."""

    device: str
    batches: tuple[int, ...]  # Subsets a call.
    workers: tuple[int, ...]  # Threads that share the cores, each on its own windows.
    windows: int  # That a worker searches at once.


TRIALS = {
    "cpu": Trials("cpu", (256, 512, 1024, 2048, 4096), (1, count_usable_cores()), 128),
    "gpu": Trials("cuda", (2**15, 2**17, 2**19), (1, 2), 4096),
}
ONE_BY_ONE_WINDOWS = 4
COUNTED_WINDOWS = 512


def run_pytorch_greedy(run: chd.Run, windows: chd.Window, batch: int, workers: int) -> np.ndarray:
    """Greedy search in one of the set-ups."""
    trials, count = TRIALS[run.config.platform], len(windows.history_valid)
    model = TorchFullyNN(run.params, trials.device)
    torch.set_num_threads(max(1, count_usable_cores() // workers))
    torch.backends.cudnn.allow_tf32 = False  # True float32, as on our side.
    parts = workers * -(-count // (trials.windows * workers))

    def search_part(part: np.ndarray) -> np.ndarray:
        return run_torch_greedy(TorchScorer(model, windows.take(part), run.config.criterion, batch))

    with ThreadPoolExecutor(workers) as pool:
        return np.concatenate(
            list(pool.map(search_part, np.array_split(np.arange(count), min(parts, count))))
        )


def find_fastest_setup(run: chd.Run, windows: chd.Window) -> tuple[int, int]:
    """The batch size and the number of workers with which PyTorch does best."""
    trials = TRIALS[run.config.platform]
    few = windows.take(slice(trials.windows * max(trials.workers)))
    set_ups = list(itertools.product(trials.batches, set(trials.workers)))
    run_pytorch_greedy(run, few, *set_ups[-1])
    return min(set_ups, key=lambda x: time_call(lambda: run_pytorch_greedy(run, few, *x))[0])


def count_scored_subsets(run: chd.Run, windows: chd.Window, method: str) -> float:
    """How many subsets a window the method scores, beyond the whole and the empty history.

    The rounds of a distiller are not counted.
    """
    (problem, rank), counts = run.pose(windows), []

    def count_and_score(rows: np.ndarray, subsets: np.ndarray) -> np.ndarray:
        counts.append(len(rows))
        return problem.score(rows, subsets)

    run.solve_problem(dataclasses.replace(problem, score=count_and_score), rank, method)
    return sum(counts) / len(problem)


def measure_methods(run: chd.Run, count: int) -> dict[str, Any]:
    results = chd.evaluate(run, windows=count, brief=True)
    windows = run.test_windows(count)
    for method in ("refined", "greedy"):
        scored = count_scored_subsets(run, windows.take(slice(COUNTED_WINDOWS)), method)
        results["methods"][method]["subsets_scored"] = scored
    batch, workers = find_fastest_setup(run, windows)
    seconds, theirs = time_call(lambda: run_pytorch_greedy(run, windows, batch, workers))
    differ = np.flatnonzero((theirs != find_smallest_subsets(run, windows, "greedy")).any(axis=1))
    # Two candidates can tie to within float32's rounding, which the frameworks break differently.
    if len(differ) > 0.01 * len(theirs):
        raise SystemExit(f"PyTorch picks other subsets in {len(differ)} of {len(theirs)} windows.")
    few = windows.take(np.flatnonzero(theirs.any(axis=1))[:ONE_BY_ONE_WINDOWS])
    slow, _ = time_call(lambda: run_pytorch_greedy(run, few, 1, workers))
    size = theirs.sum() / theirs.any(axis=1).sum()
    results["methods"] |= {
        "PyTorch greedy": {"mean_size": size, "seconds_per_window": seconds / len(theirs)},
        "PyTorch greedy, one subset a call": {
            "mean_size": size,
            "seconds_per_window": slow / len(few.history_valid),
        },
    }
    results["model"].pop("rescaling")
    return results | {"torch": {"batch": batch, "workers": workers, "differ": len(differ)}}


def format_table(results: dict[str, Any]) -> str:
    methods = results["methods"]
    size, seconds = (methods["PyTorch greedy"][key] for key in ("mean_size", "seconds_per_window"))
    rows = [
        [
            name,
            f"{row['mean_size']:.2f}",
            f"{row['mean_size'] / size:.3f}",
            f"{1000 * row['seconds_per_window']:.3g}",
            f"{seconds / row['seconds_per_window']:.3g}",
            "" if row.get("violations") is None else row["violations"],
        ]
        for name, row in methods.items()
    ]
    return format_markdown(
        ["Method", "Size", "Over greedy's", "ms", "Speed-up", "Violations"], rows
    )


def plot(results: dict[str, dict[str, Any]]) -> Figure:
    """Mean size against time, a panel a run."""
    figure = Figure(figsize=(5.2 * len(results), 3.8), layout="constrained")
    for panel, (title, result) in enumerate(results.items(), start=1):
        ax = figure.add_subplot(1, len(results), panel, xscale="log")
        style.apply_axes_style(ax)
        for name, row in result["methods"].items():
            point, theirs = (1000 * row["seconds_per_window"], row["mean_size"]), "Torch" in name
            ax.plot(*point, "s" if theirs else "o", color=palette.GREY if theirs else palette.BLUE)
            below = name in ("recency", "refined", "thorough", "greedy")
            label = name.replace(" greedy", "").replace(", ", ",\n")
            offset = (0, -13 if below else 7)
            ax.annotate(label, point, offset, textcoords="offset points", ha="center", size=9)
        ax.set_title(title, loc="left")
        ax.set(xlabel="Milliseconds a window", ylabel="Mean size", ylim=(0, result["history"] + 2))
        ax.margins(x=0.2)
    return figure


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", nargs="+", type=Path, required=True)
    parser.add_argument("--windows", type=int, default=2000)
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("runs/benchmark.json"),
        help="Runs that are in this file already are not measured again.",
    )
    parser.add_argument("--plot", type=Path, help="Where to draw size against time.")
    parser.add_argument("--platform", choices=TRIALS, default="cpu")
    options = parser.parse_args(argv)
    launch.configure_jax(options.platform)
    results = {}
    for directory in options.workdir:
        found = load_or_measure(
            options.output,
            directory.name,
            lambda f=directory: measure_methods(
                chd.load(f, platform=options.platform), options.windows
            ),
        )
        print(
            f"\n{directory.name}: {found['windows']} windows, {found['torch']}\n\n"
            f"{format_table(found)}",
            flush=True,
        )
        results[directory.name] = found
    if options.plot:
        plot(results).savefig(options.plot, dpi=110)


if __name__ == "__main__":
    main()

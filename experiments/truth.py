"""Do explanations hold the true causes? Precision and recall on processes with known ones.

python -m experiments.truth [--processes triggers poisson] [--seeds 3] [--windows 1000]
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

import numpy as np

import chd_jax as chd
from chd_jax.cli import launch
from chd_jax.data.windows import Spans, Window
from chd_jax.distillation.evaluation import find_smallest_subsets
from chd_jax.search.attribution import estimate_shapley_values
from chd_jax.search.prefix import compute_ranks
from experiments.common import format_markdown, load_or_measure

METHODS = ("refined", "thorough", "distiller", "greedy", "recency")
BLOCK = 10.0
# A cycle of three marks, each exciting the next, among two that are noise.
HAWKES = {
    "baseline": [0.05, 0.05, 0.05, 0.25, 0.25],
    "branching": np.pad(0.75 * np.roll(np.eye(3), 1, axis=1), (0, 2)),
    "decay": 0.5,
    "mark_names": ["a", "b", "c", "noise 1", "noise 2"],
}
PROCESSES = {
    "triggers": chd.simulate.triggers,
    "poisson": chd.simulate.poisson,
    "hawkes": lambda **size: chd.simulate.hawkes(**HAWKES, **size),
    "inhibition": lambda **size: chd.simulate.inhibition(block=BLOCK, **size),
}


def find_true_causes(events: chd.Events, spans: Spans, history: int, targets: int) -> np.ndarray:
    """[W, H]: the parents of targets, and the latest blocker if it still acts after the cut."""
    slots, valid = spans.get_slots(history, targets)
    past, parents = slots[:, :history], np.where(valid, events.parents[slots], -1)[:, history:]
    causes = (past[:, :, None] == parents[:, None, :]).any(axis=2)
    blocker = (np.array(events.mark_names)[events.marks[past]] == "blocker") & valid[:, :history]
    blocking = blocker & (events.times[past] + BLOCK > events.times[past[:, -1:]])
    latest = blocking & (blocking[:, ::-1].cumsum(axis=1)[:, ::-1] == 1)
    return (causes | latest) & valid[:, :history]


def find_all_subsets(run: chd.Run, windows: Window, methods: list[str]) -> dict[str, np.ndarray]:
    """Each method's subsets, and the two attribution rankings cut to `refined`'s sizes."""
    subsets = {method: find_smallest_subsets(run, windows, method) for method in methods}
    problem, _ = run.pose(windows)
    sizes = subsets["refined"].sum(axis=1, keepdims=True)
    rankings = {
        "leave-one-out": problem.leave_one_out,
        "shapley": estimate_shapley_values(problem),
    }
    return subsets | {name: compute_ranks(x, problem.valid) < sizes for name, x in rankings.items()}


def score_subsets(
    subsets: np.ndarray, causes: np.ndarray, noise: np.ndarray
) -> dict[str, float | None]:
    """How subsets compare with the truth, pooled over the explained windows that have a cause."""

    def compute_share(part: np.ndarray, whole: np.ndarray) -> float | None:
        return float((part & whole).sum() / whole.sum()) if whole.any() else None

    explained, caused = subsets.any(axis=1, keepdims=True), causes.any(axis=1, keepdims=True)
    return {
        "explained": float(explained.mean()),
        "size": float(subsets.sum() / explained.sum()) if explained.any() else None,
        "precision": compute_share(causes, subsets & caused),
        "recall": compute_share(subsets, causes & explained),
        "found": compute_share((subsets & causes).any(axis=1, keepdims=True), explained & caused),
        "noise": compute_share(noise, subsets & caused),
        "other_noise": compute_share(noise, subsets & ~caused),
    }


def compute_agreement(subsets: list[np.ndarray]) -> float | None:
    """The mean Jaccard index of two seeds' explanations, where both give one."""
    indices = [
        (a & b).sum(axis=1)[both] / (a | b).sum(axis=1)[both]
        for a, b in itertools.combinations(subsets, 2)
        for both in [a.any(axis=1) & b.any(axis=1)]
    ]
    return float(np.concatenate(indices).mean()) if sum(map(len, indices)) else None


def measure_seed(process: str, criterion: str, options: argparse.Namespace) -> dict[str, Any]:
    """Trains on one simulation, and explains windows of another."""
    events, fresh = (
        PROCESSES[process](seed=0),
        PROCESSES[process](seed=1, sequences=options.windows),
    )
    found = []
    # The paper's criterion is there for contrast, so one seed serves.
    for seed in range(options.seeds if criterion == "conditional" else 1):
        config = chd.get_config(options.budget)
        config.seed, config.model.name = seed, options.model
        if "distiller" not in options.methods:
            config.distiller.steps = 0
        run = chd.fit(
            events, options.workdir / f"{process}-{options.model}-{seed}-conditional", config
        )
        if criterion == "paper":
            config.criterion.name = criterion
            run = chd.fit(
                events,
                options.workdir / f"{process}-{options.model}-{seed}-paper",
                config,
                model_from=run,
            )
        source = run.source(fresh)
        numbers = source.index.sample(options.windows, seed=0)
        windows = source.windows(numbers)
        found.append(find_all_subsets(run, windows, options.methods))
    sizes = run.config.window
    causes = find_true_causes(fresh, source.index.get_spans(numbers), sizes.history, sizes.targets)
    is_noise = np.array([name.startswith("noise") for name in run.encoding.mark_names])
    noise = is_noise[windows.history_marks] | (process == "poisson")
    truth = [np.tile(x, (len(found), 1)) for x in (causes, noise)]
    return {
        method: score_subsets(np.concatenate(by_seed), *truth)
        | {"agreement": compute_agreement(by_seed)}
        for method in found[0]
        for by_seed in [[subsets[method] for subsets in found]]
    }


def format_table(results: dict[str, Any]) -> str:
    """A row a method."""

    def format_cell(name: str, value: float | None) -> str:
        plain = name in ("size", "agreement")
        return "" if value is None else f"{value:.2f}" if plain else f"{value:.1%}"

    names = list(results["refined"])
    rows = [[method, *(format_cell(n, row[n]) for n in names)] for method, row in results.items()]
    return format_markdown(
        ["Method", *(name.replace("_", " ").capitalize() for name in names)], rows
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", nargs="+", choices=PROCESSES, default=list(PROCESSES))
    parser.add_argument("--criteria", nargs="+", default=["conditional", "paper"])
    parser.add_argument("--model", default="links")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--windows", type=int, default=1000)
    parser.add_argument("--budget", default="default")
    parser.add_argument("--workdir", type=Path, default=Path("runs/truth"))
    parser.add_argument("--output", type=Path, default=Path("runs/truth"))
    options = parser.parse_args(argv)
    for process, criterion in itertools.product(options.processes, options.criteria):
        path = options.output / f"truth_{process}.json"
        results = load_or_measure(
            path,
            f"{options.model}, {criterion}",
            lambda p=process, c=criterion: measure_seed(p, c, options),
        )
        print(f"\n{process}, {criterion}\n\n{format_table(results)}", flush=True)


if __name__ == "__main__":
    launch.configure_jax("cpu")
    main()

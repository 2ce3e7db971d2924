"""Do replays and incidents match simulations whose counterfactuals and parents are known?

python -m experiments.whatif [--seeds 10] [--workdir runs/whatif]
"""

import argparse
import functools
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import chd_jax as chd
from chd_jax.attribution.incidents import get_forest
from chd_jax.cli import launch
from chd_jax.counterfactual.impact import measure_impact
from chd_jax.data import known_counterfactuals as truth
from chd_jax.data.scenarios import SCENARIOS
from chd_jax.runs.encoded_log import EncodedLog
from experiments.background import NO_DISTILLER
from experiments.common import ROOT, format_markdown, load_or_measure

CASCADES = ("cascade", "cascade, unlike sequences", "cascade, busy periods")
_CHILDREN = {"b": {"a": 1.5}, "c": {"b": 0.8, "d": 0.5, "c": 0.3}, "e": {"c": 0.6}}
_MEAN_DELAY = 1 / 3  # In hours, as in `add_cascade`.


def find_oracle_parents(events: chd.Events) -> np.ndarray:
    """Returns the most probable parents under the true model, from each cause's latest event."""
    indices, marks = np.arange(len(events)), np.array(events.mark_names)[events.marks]
    first, parents = events.offsets[events.find_sequences(indices)], np.full(len(events), -1)
    for effect, causes in _CHILDREN.items():
        latest = np.array(
            [np.maximum.accumulate(np.where(marks == x, indices, -1)) for x in causes]
        )
        latest = np.pad(latest[:, :-1], [(0, 0), (1, 0)], constant_values=-1)
        scores = np.log([*causes.values()])[:, None] + events.times[latest] / _MEAN_DELAY
        best = latest[np.where(latest >= first, scores, -np.inf).argmax(axis=0), indices]
        parents[marks == effect] = best[marks == effect]
    return parents


def measure_cascade(name: str, seed: int, workdir: Path) -> dict[str, Any]:
    events = SCENARIOS[name].generate_events(seed)
    run = chd.fit(events, workdir / f"{name}-{seed}", NO_DISTILLER)
    read = EncodedLog.from_events(run, events)
    impact = measure_impact(read, events.mark_names)
    impact = impact.with_columns(
        true=pl.Series(truth.count_avoided(events, x) for x in impact["mark"])
    )
    strong, top = impact.filter(pl.col("true") > 0), impact.sort("true", descending=True).head(3)

    assert events.parents is not None
    forest, origins = get_forest(read), read.source.origins
    forest.find_trees(np.arange(len(events)))
    parents, has_parent = np.full(len(events), -1), events.parents >= 0
    parents[origins] = np.where(forest.parents < 0, -1, origins[forest.parents])
    roots, gaps = truth.find_true_roots(events.parents), np.diff(events.times, prepend=0)
    groupings = (np.cumsum(events.is_first() | (gaps > x)) for x in np.geomspace(0.02, 5, 40))
    return {
        "error": (strong["avoided"] / strong["true"] - 1).abs().max(),
        "independent": abs(impact.filter(mark="n")["avoided"].item()) / len(events),
        "top three": set(impact["mark"].head(3)) == set(top["mark"]),
        "covered": strong.select(
            pl.col("true").is_between("avoided_low", "avoided_high").mean()
        ).item(),
        "parent": np.mean((parents == events.parents)[has_parent]).item(),
        "oracle": np.mean((find_oracle_parents(events) == events.parents)[has_parent]).item(),
        "F1": truth.compute_pairwise_f1(truth.find_true_roots(parents), roots),
        "gap F1": max(truth.compute_pairwise_f1(x, roots) for x in groupings),
    }


def measure_inhibition(name: str, seed: int, workdir: Path) -> dict[str, float]:
    """Returns the relative error of the events that are added without the inhibitor."""
    if name == "blocking":
        events, added = truth.simulate_blocking(seed)
        inhibitor, expected = "patch", sum(added.values())
    elif name == "inhibition":
        events, free = (chd.simulate.inhibition(sequences=100, block=x, seed=seed) for x in (10, 0))
        inhibitor, expected = "blocker", len(free) - len(events)
    else:  # Each request that had a reply would time out.
        events, inhibitor = SCENARIOS[name].generate_events(seed), "reply"
        expected = len(events.to_frame().filter(mark=inhibitor))
    run = chd.fit(events, workdir / f"{name}-{seed}", NO_DISTILLER)
    mean, low, high = chd.simulate_counterfactual(run, events, inhibitor).outcome.net_change
    return {"error": mean / expected - 1, "covered": low <= expected <= high}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="For each cascade.")
    parser.add_argument("--inhibition_seeds", type=int, default=3)
    parser.add_argument("--first_seed", type=int, default=100, help="Design used 0 to 9.")
    parser.add_argument("--workdir", type=Path, default=ROOT / "runs" / "whatif")
    options = parser.parse_args(argv)

    def measure_seeds(measure: Any, name: str, count: int) -> pl.DataFrame:
        path = options.workdir / "results.json"
        return pl.DataFrame(
            load_or_measure(
                path, f"{name}/{x}", functools.partial(measure, name, x, options.workdir)
            )
            for x in range(options.first_seed, options.first_seed + count)
        )

    rows = []
    for name in CASCADES:
        results = measure_seeds(measure_cascade, name, options.seeds)
        worst = pl.col("error", "independent")
        summary = results.select(worst.max(), pl.exclude("error", "independent").mean())
        rows.append([name, *(f"{x:.1%}" for x in summary.row(0))])
    print(format_markdown(["Log", *summary.columns], rows))
    for name in ("inhibition", "reply or timeout", "blocking") * bool(options.inhibition_seeds):
        print(name, measure_seeds(measure_inhibition, name, options.inhibition_seeds).rows())


if __name__ == "__main__":
    launch.configure_jax("cpu")
    main()

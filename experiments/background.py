"""Does `why` keep the background apart from causes?

python -m experiments.background [--scenarios timer ...] [--seeds 3] [--data DIRECTORY]

With --data, causes are also planted inside the bursts of the two alarm logs there.
"""

import argparse
import functools
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import chd_jax as chd
from chd_jax.cli import launch
from chd_jax.data.scenarios import SCENARIOS, score_answers
from experiments import logs
from experiments.common import ROOT, format_markdown, load_or_measure

NO_DISTILLER = {"distiller.steps": 0}
_PLANTED_SHARE, _PLANTED_CHILDREN = 0.01, 2.0
_PLANTED_DELAY = 5  # In median gaps.


def measure_scenario(name: str, seed: int) -> dict[str, Any]:
    """Returns `score_answers`, the number of false links, and the worst share and delay error."""
    events = SCENARIOS[name].generate_events(seed)
    answers = chd.why(chd.fit(events, config=NO_DISTILLER), events)
    children = np.flatnonzero(events.parents >= 0)
    names, parents = pl.Series(events.mark_names), events.parents[children]
    truth = pl.DataFrame(
        {
            "cause": names.gather(events.marks[parents]),
            "effect": names.gather(events.marks[children]),
            "true_delay": events.times[children] - events.times[parents],
        }
    )
    truth = truth.group_by("cause", "effect").agg(pl.col("true_delay").median())
    links = answers.drivers().filter("significant", direction="raises")
    found = links.join(truth, ["cause", "effect"])
    return score_answers(events, answers.to_frame()) | {
        "links": len(truth),
        "found": len(found),
        "false links": len(links) - len(found),
        "least share": found["share"].min(),
        "delay error": (found["delay"] / found["true_delay"] - 1).abs().max(),
    }


def add_causes_in_bursts(events: chd.Events, seed: int = 0) -> chd.Events:
    """Adds causes just after random events, so that most lie in bursts, and their effects."""
    rng, gaps = np.random.default_rng(seed), events.compute_gaps()
    gap, table = np.median(gaps[gaps > 0]), events.to_frame().drop("row").cast({"mark": pl.String})
    causes = table[rng.choice(len(table), int(_PLANTED_SHARE * len(table)), replace=False)]

    def shift_rows(rows: pl.DataFrame, delays: np.ndarray, mark: str) -> pl.DataFrame:
        return rows.with_columns(pl.col("time") + np.ceil(delays).astype(int), mark=pl.lit(mark))

    causes = shift_rows(causes, rng.uniform(0, gap, len(causes)), "planted cause")
    effects = causes[np.repeat(np.arange(len(causes)), rng.poisson(_PLANTED_CHILDREN, len(causes)))]
    effects = shift_rows(
        effects, rng.gamma(4, _PLANTED_DELAY * gap / 4, len(effects)), "planted effect"
    )
    return chd.read_events(pl.concat([table, causes, effects]))


def measure_bursts(directory: Path, name: str) -> dict[str, float]:
    events = add_causes_in_bursts(logs.read_real_log(directory, name))
    table = chd.why(chd.fit(events, config=NO_DISTILLER), events, "planted effect").to_frame()
    is_cause = pl.col("cause_mark") == "planted cause"
    return {
        "with a planted cause": table.filter(is_cause)["row"].n_unique() / table["row"].n_unique(),
        "other marks": 1 - table["cause_mark"].str.starts_with("planted").mean(),
    }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", nargs="*", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first_seed", type=int, default=100)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--output", type=Path, default=ROOT / "runs" / "background.json")
    options = parser.parse_args(argv)
    rows, seeds = [], range(options.first_seed, options.first_seed + options.seeds)
    for name in options.scenarios:
        results = pl.DataFrame(
            load_or_measure(
                options.output, f"{name}/{x}", functools.partial(measure_scenario, name, x)
            )
            for x in seeds
        )
        false, listed = results["false"].max(), results["listed"].min()
        links = f"{results['found'].sum()} of {results['links'].sum()}"
        shares = f"{false:.1%}", "" if listed is None else f"{listed:.1%}"
        rows.append([name, *shares, links, results["false links"].sum()])
    print(
        format_markdown(
            ["Log", "False causes", "Parent listed", "Links found", "False links"], rows
        )
    )
    for name in ("wireless", "microwave") if options.data else ():
        measure = functools.partial(measure_bursts, options.data, name)
        print(name, load_or_measure(options.output, f"bursts/{name}", measure))


if __name__ == "__main__":
    launch.configure_jax("cpu")
    main()

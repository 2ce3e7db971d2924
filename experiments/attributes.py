"""Do attributes find what matters, and cost nothing where nothing does?

python -m experiments.attributes --data DIRECTORY
"""

import argparse
import functools
import time
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import scipy.stats

import chd_jax as chd
from chd_jax.cli import launch
from chd_jax.data import noise_logs
from chd_jax.data.kinds import describe_kinds
from experiments import logs
from experiments.common import format_markdown, load_or_measure


def measure_large_payments(options: argparse.Namespace) -> dict[str, Any]:
    """How often the strongest cause of a review is its payment."""
    table = noise_logs.simulate_payments(200, seed=1).with_row_index("row")
    reviews = table.filter(mark="review")
    pairs = reviews.join(table.filter(pl.col("amount") >= 1000, channel="web"), "sequence")
    density = scipy.stats.gamma(4, scale=0.75).pdf(pairs["time"] - pairs["time_right"])
    likeliest = pairs[np.argsort(-density)].unique("row", keep="first")
    results = {"the true model": (likeliest["row_right"] == likeliest["parent"]).mean()}
    for name, attributes in {"with attributes": ["amount", "channel"], "without": []}.items():
        seen, fresh = (
            chd.read_events(x, attributes=attributes)
            for x in (noise_logs.simulate_payments(), table)
        )
        answers = chd.why(
            logs.fit_or_load(options.workdir, seen, "links"), fresh, rows=reviews["row"]
        )
        strongest = answers.to_frame().unique("target", keep="first", maintain_order=True)
        results[name] = (strongest["cause_row"] == reviews["parent"]).fill_null(False).mean()
    return results


def measure_earthquakes(options: argparse.Namespace) -> dict[str, Any]:
    readings = {
        "plain": {"mark": ""},
        "binned": {"mark": "magnitude", "mark_bins": [1.5, 2, 3, 4]},
        "attribute": {"mark": "", "attributes": ["magnitude"]},
    }
    results: dict[str, Any] = {}
    for name, reading in readings.items():
        events = chd.read_events(options.data / "logs/earthquakes.csv", sequence="", **reading)
        run = logs.fit_or_load(options.workdir, events, "links")
        results[f"{name}: NLL, and of the time"] = [run.fit["test_nll"], run.fit["time_nll"]]
    # One shock and nothing else, a minute and an hour before.
    for magnitude in (1.0, 2.0, 3.0, 4.0, 5.0):
        lone = pl.DataFrame({"time": events.given["time"][:1], "magnitude": [magnitude]})
        lone = chd.read_events(lone, **reading)
        at = [("0", str(np.datetime64(int(lone.times[0]) + x, "s"))) for x in (60, 3600)]
        causes = chd.why(run, lone, at=at).causes
        results[f"magnitude {magnitude}: factors"] = np.exp(causes.rate - causes.baseline).tolist()
    largest = int(events.attributes["magnitude"].arg_max())
    after = events.rows[
        (events.times > events.times[largest]) & (events.times < events.times[largest] + 86_400)
    ]
    traced = (pl.col("cause_row") == events.rows[largest]) | (
        pl.col("root_row") == events.rows[largest]
    )
    frame = chd.why(run, events, rows=after).to_frame().group_by("target").agg(traced.any())
    return results | {
        "kinds": [
            describe_kinds([x], run.encoding.splits, 1) for x in range(run.encoding.num_kinds)
        ],
        "events in the day after the largest": len(after),
        "traced back to it": frame["cause_row"].mean(),
    }


def measure_rhythm(options: argparse.Namespace) -> dict[str, Any]:
    """Dated noise, with a rate that swings by the hour and falls at the weekend."""

    def compute_share(hours: np.ndarray) -> np.ndarray:
        return (1 + 0.9 * np.sin(2 * np.pi * hours / 24)) / 2 * np.where(hours % 168 < 120, 1, 0.3)

    noise, monday = chd.simulate.poisson([0.25] * 4, sequences=200, duration=672), 4 * 24
    table = noise.to_frame().filter(
        np.random.default_rng(0).random(len(noise)) < compute_share(noise.times)
    )
    dates = ((pl.col("time") + monday) * 3.6e9).cast(pl.Int64).cast(pl.Datetime("us"))
    events = chd.read_events(table.select("sequence", dates, "mark"))
    run = logs.fit_or_load(options.workdir, events, "links")
    hours, scored, grid = (
        run.test.times / 3600 - monday,
        ~run.test.is_first(),
        np.arange(0, 672, 0.001),
    )
    hazards = np.diff(np.interp(hours, grid, np.cumsum(compute_share(grid)) * 0.001), prepend=0)
    return {
        "NLL": run.fit["test_nll"],
        "true NLL": (hazards - np.log(compute_share(hours) / 4 / 3600))[scored].mean(),
        "events with a cause": (chd.why(run, events).causes.sizes > 0).mean(),
    }


def measure_useless_attributes(options: argparse.Namespace) -> dict[str, Any]:
    """The NLL and the CPU seconds of `fit` once compiled, without and with five of noise."""
    results = {}
    for name in ("sepsis", "wireless"):
        events, config = logs.read_real_log(options.data, name), {"distiller.steps": 0}
        chd.fit(events, config=config)
        for label, log in {"plain": events, "useless": noise_logs.with_useless(events)}.items():
            started = time.process_time()
            run = chd.fit(log, config=config)
            results[f"{name}, {label}"] = [run.fit["test_nll"], time.process_time() - started]
    return results


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--workdir", type=Path, default=Path("runs/trust"))
    parser.add_argument("--output", type=Path, default=Path("runs/attributes.json"))
    options = parser.parse_args(argv)
    studies = {
        "earthquakes": measure_earthquakes,
        "large_payments": measure_large_payments,
        "rhythm": measure_rhythm,
        "useless": measure_useless_attributes,
    }
    for name, study in studies.items():
        found = load_or_measure(options.output, name, functools.partial(study, options))
        print(f"\n{format_markdown([name, ''], found.items())}", flush=True)


if __name__ == "__main__":
    launch.configure_jax("cpu")
    main()

"""Times every command and public function on logs of three sizes, start-up included.

python -m experiments.timing --small PATH [--large PATH] [--only NAME ...]

The larger logs are simulated unless given. Each measurement is a fresh process. It needs Linux,
and the `easytpp` extra for `from_easytpp` and `from_torch`.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import chd_jax as chd
from experiments.common import build_command, format_markdown, load_or_measure, measure_cost

SEQUENCES = {"million": 10_000, "large": 50_000}
# Each command's flags. `train` comes before all that needs its run.
COMMANDS = {
    "describe": "describe --data={data}",
    "train": "train --data={data} --workdir={run}",
    "eval": "eval --workdir={run}",
    "explain to CSV": "explain --workdir={run} --data={data} --output={scratch}/out.csv",
    "explain to HTML": "explain --workdir={run} --data={data} --output={scratch}/out.html",
    "why to HTML": "why --workdir={run} --data={data} --output={scratch}/why.html",
    "why to Parquet": "why --workdir={run} --data={data} --output={scratch}/why.parquet",
    "why with drivers": "why --workdir={run} --data={data} --drivers={scratch}/drivers.csv",
    "why one row": "why --workdir={run} --data={data} --row={row}",
    "whatif one row": "whatif --workdir={run} --data={data} --prevent_row={row}",
    "diff": "diff --data={data}",
    "explain one row": "explain --workdir={run} --data={data} --output={scratch}/a.csv --row={row}",
}

_READ = "events = chd.read_events(data)"
_LOAD = f"{_READ}; run = chd.load(workdir)"
_FOUND = f"{_LOAD}; found = chd.distill(run, events); one = found[found.sizes.argmax()]"
_ANSWERED = f"{_LOAD}; answers = chd.why(run, events)"
# Untrained, which takes no less time, and on at most 200 sequences.
_PEER = f"""
{_READ}
import numpy, torch
from easy_tpp.config_factory import ModelConfig
from easy_tpp.model import NHP
names, unit, count = events.mark_names, events.compute_gaps().mean(), len(events.mark_names)
few = events.select(numpy.arange(min(200, len(events.lengths))))
peer = NHP(ModelConfig(num_event_types=count, num_event_types_pad=count + 1, event_pad_index=count))
steady = lambda marks, times, gaps, elapsed: torch.ones(*elapsed.shape, count) / count
"""
_POSED = """
run = chd.load(workdir)
problem, rank = run.pose(run.test_windows(200))
chosen = problem.bounds.informative.nonzero()[0]
priorities, problem = rank(problem)[chosen], problem.restrict(chosen)
"""
_PURE = """
import jax
run = chd.load(workdir)
model, params, criterion = run.model, run.params, run.config.criterion
windows, key, times = run.test_windows(200), jax.random.key(0), jax.numpy.linspace(0.1, 10, 100)
known = lambda w: chd.read_history(model, params, w, w.history_valid)
score = lambda w, keep: chd.log_perplexity(model, params, w, keep, criterion)
batch = jax.jit(jax.vmap(lambda w: {}))
"""
_OF_A_WINDOW = {
    "read_history": "known(w)",
    "cumulative_hazard": "chd.cumulative_hazard(model, params, known(w).state, 1.0)",
    "intensity": "chd.intensity(model, params, known(w).state, 1.0)",
    "log_perplexity": "score(w, w.history_valid)",
    "sample": "chd.sample(model, params, key, 10, known(w))",
    "expected_intensity": "chd.expected_intensity(model, params, known(w), times, key, 1)",
    "greedy_step": "chd.greedy_step(lambda x: score(w, x), ~w.history_valid, w.history_valid)",
    "distiller_loss": "chd.distiller_loss("
    "model, params, w, w.history_gaps, key, criterion, run.config.distiller)",
}
# What a user's script does first, and then the call that is timed.
FUNCTIONS = {
    "read_events": ("", "chd.read_events(data)"),
    "simulate": (_READ, "chd.simulate.triggers(sequences=len(events) // 228)"),
    "fit": (_READ, "chd.fit(events)"),
    "load": ("", "chd.load(workdir)"),
    "distill": (_LOAD, "chd.distill(run, events)"),
    "why": (_LOAD, "chd.why(run, events).to_frame()"),
    "drivers": (_ANSWERED, "answers[:].drivers()"),
    "why's page": (_ANSWERED, "answers[:].save(f'{scratch}/why.html')"),
    "rank_impact": (_ANSWERED, "answers[:].rank_impact()"),
    "list_incidents": (_ANSWERED, "answers[:].list_incidents()"),
    "simulate_counterfactual": (
        _LOAD,
        "chd.simulate_counterfactual(run, events, events.mark_names[0])",
    ),
    "compare_periods": (_READ, "chd.compare_periods(events)"),
    "compare": (_LOAD, "chd.compare(run, run, events)"),
    "from_easytpp": (
        _PEER,
        "chd.why(chd.from_easytpp(peer, names, time_unit=unit), few, force=True)",
    ),
    "from_torch": (
        _PEER,
        "chd.distill(chd.from_torch(steady, names, time_unit=unit), few, force=True)",
    ),
    "why of one row": (_LOAD, "chd.why(run, events, rows=int(row))"),
    "why_to_file": (_LOAD, "chd.why_to_file(run, events, f'{scratch}/why.parquet')"),
    "distill one row": (_LOAD, "chd.distill(run, events, rows=int(row))"),
    "distill_to_file": (_LOAD, "chd.distill_to_file(run, events, f'{scratch}/out.parquet')"),
    "evaluate": ("run = chd.load(workdir)", "chd.evaluate(run)"),
    "to_frame": (_FOUND, "found.to_frame()"),
    "save to HTML": (_FOUND, "found.save(f'{scratch}/out.html')"),
    "print": (_FOUND, "repr(one)"),
    "plot": (_FOUND, "one.plot().figure.savefig(f'{scratch}/out.png')"),
    "plot_what_if": (_FOUND, "one.plot_what_if().savefig(f'{scratch}/out.png')"),
    "search_subsets": (
        _POSED,
        "chd.search_subsets(problem.score, problem.valid, problem.targets)",
    ),
    **{
        name: (_POSED, f"chd.{name}(problem, priorities)")
        for name in ("refined", "thorough", "shortest_prefix")
    },
    **{name: (_POSED, f"chd.{name}(problem)") for name in ("greedy", "recency", "random_size")},
    "exact": (
        f"{_POSED}short = problem.valid[:20].copy(); short[:, :-16] = False",
        "chd.search_subsets(problem.score, short, problem.targets[:20], method='exact')",
    ),
    **{
        name: (_PURE.format(call), "jax.block_until_ready(batch(windows))")
        for name, call in _OF_A_WINDOW.items()
    },
}
_SCRIPT = """
import sys, time
data, workdir, row, scratch = sys.argv[1:]
import chd_jax as chd
{setup}
for _ in range(2):
    started = time.perf_counter()
    {call}
    print(time.perf_counter() - started)
"""


class Case(NamedTuple):
    """A log, where its run goes, and a row that has a history."""

    data: Path
    run: Path
    row: int


def build_case(data: Path, run: Path) -> Case:
    events = chd.read_events(data)
    return Case(data, run, int(events.rows[~events.is_first()][-1]))


def write_log(path: Path, sequences: int) -> None:
    """Dated events of a Hawkes process with 40 marks, about 100 a sequence."""
    rng, marks = np.random.default_rng(1), 40
    branching = 0.7 * rng.dirichlet(np.full(marks, 0.03), marks)
    baseline = 0.3 * rng.dirichlet(np.ones(marks))
    events = chd.simulate.hawkes(baseline, branching, 0.5, sequences=sequences, duration=105.0)
    dates = pl.datetime(2024, 1, 1) + pl.duration(seconds=(3600 * pl.col("time")).cast(int))
    events.to_frame().select("sequence", dates.alias("time"), "mark").sort("time").write_csv(path)


def time_command(flags: str, case: Case) -> dict[str, float]:
    """With an empty compilation cache, and again. `train` then finds its run finished."""
    with tempfile.TemporaryDirectory() as scratch:
        words = build_command(*(x.format(**case._asdict(), scratch=scratch) for x in flags.split()))
        first, again = (
            measure_cost(["env", f"XDG_CACHE_HOME={scratch}", *words]) for _ in range(2)
        )
    return {"first": first["seconds"], "again": again["seconds"], "peak_gb": first["peak_gb"]}


def time_function(setup: str, call: str, case: Case) -> dict[str, float]:
    """The first call in a process, with the imports and compilation that it sets off, and again."""
    script = _SCRIPT.format(setup=setup, call=call)
    with tempfile.TemporaryDirectory() as scratch:
        printed = subprocess.check_output(
            [sys.executable, "-c", script, *map(str, case), scratch],
            env=os.environ | {"MPLBACKEND": "agg"},
            stderr=subprocess.DEVNULL,
        )
    return dict(zip(("first", "again"), map(json.loads, printed.split()), strict=True))


def measure_case(name: str, case: Case) -> dict[str, float]:
    if name in COMMANDS:
        return time_command(COMMANDS[name], case)
    return time_function(*FUNCTIONS[name], case)


def format_cell(result: dict[str, Any]) -> str:
    memory = f", {result['peak_gb']:.1f} GB" if "peak_gb" in result else ""
    return f"{result['first']:.3g} / {result['again']:.3g}{memory}"


def main(argv: list[str] | None = None) -> None:
    names = [*COMMANDS, *FUNCTIONS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=Path, required=True)
    parser.add_argument("--large", type=Path)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    sizes = ["small", *SEQUENCES]
    parser.add_argument("--sizes", nargs="+", choices=sizes, default=sizes)
    parser.add_argument("--workdir", type=Path, default=Path("runs/timing"))
    parser.add_argument("--output", type=Path, default=Path("runs/timing.json"))
    options = parser.parse_args(argv)
    given = {"small": options.small, "large": options.large}
    logs = {size: given.get(size) or options.workdir / f"{size}.csv" for size in options.sizes}
    for size, path in logs.items():
        if not (given.get(size) or path.exists()):
            options.workdir.mkdir(parents=True, exist_ok=True)
            write_log(path, SEQUENCES[size])

    cases = {size: build_case(data, options.workdir / size) for size, data in logs.items()}

    def format_row(name: str) -> list[str]:
        jobs = {size: functools.partial(measure_case, name, case) for size, case in cases.items()}
        cells = [
            format_cell(load_or_measure(options.output, f"{name}, {size}", jobs[size]))
            for size in jobs
        ]
        print(name, *cells, sep="; ", file=sys.stderr)
        return [name, *cells]

    print(
        format_markdown(
            ["Seconds, first / again", *logs], [format_row(name) for name in options.only]
        )
    )


if __name__ == "__main__":
    main()

"""The drivers table against known graphs, beside other libraries, and on noise.

python -m experiments.drivers --alarms=DIR [--peers=PYTHON] [--limit=SECONDS] [--logs ...]

DIR holds `wireless.csv`, `microwave.csv` and `network.csv`, each with its `_edges.csv`, and the
last two with a `_topology.csv`. PYTHON is that of an environment with the other libraries.
Entries of `results/drivers.json` are not measured again.
"""

import argparse
import dataclasses
import functools
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.stats import gamma, rankdata

import chd_jax as chd
from chd_jax.attribution.drivers import add_untested_pairs, build_link_table
from chd_jax.data import known_graphs
from chd_jax.data.events import Events
from chd_jax.data.known_graphs import Known
from chd_jax.data.scenarios import SCENARIOS
from chd_jax.fitting import fit
from chd_jax.runs.encoded_log import EncodedLog
from experiments.common import ROOT, format_markdown, load_or_measure
from experiments.drivers_peers import PEERS

RESULTS = ROOT / "experiments" / "results" / "drivers.json"
_ALARMS = "wireless", "microwave", "microwave+topology", "network+topology"
_ALARM_WINDOW = 60.0  # Seconds. The simulations take the median gap times `_GAPS`.
_GAPS = 10
_NOISE_LOGS, _SEEDS = 20, 5


def compute_default_drivers(events: Events) -> pl.DataFrame:
    """The drivers table with the default settings, without the search that only `cases` needs."""
    read = EncodedLog.from_events(fit(events, config={"distiller.steps": 0}), events)
    return add_untested_pairs(read, build_link_table(read, True), events.mark_names).collect()


def compute_auc(scores: np.ndarray, truth: np.ndarray) -> float:
    """The chance that a link outscores a pair without one. A tie counts half."""
    links = truth.sum()
    return float((rankdata(scores)[truth].sum() - links * (links + 1) / 2) / links / (~truth).sum())


def compute_grades(known: Known, scores: np.ndarray, links: np.ndarray | None) -> dict[str, Any]:
    counted = ~np.eye(len(scores), dtype=bool) | known.with_diagonal
    truth = known.signs[counted] != 0
    grades: dict[str, Any] = {"auc": compute_auc(scores[counted], truth)}
    if links is not None:
        named, right = int(links[counted].sum()), int((links[counted] & truth).sum())
        grades |= {"f1": 2 * right / (named + truth.sum()), "named": named, "right": right}
    return grades


def measure_drivers(known: Known) -> dict[str, Any]:
    started = time.process_time()
    table = compute_default_drivers(known.events).with_columns(pl.col("cause", "effect").cast(int))
    cpu, table = time.process_time() - started, table.sort("cause", "effect")
    scores, links, ways = (
        table[name].to_numpy().reshape(known.signs.shape)
        for name in ("score", "significant", "direction")
    )
    wrong = known.signs == np.where(ways == "raises", -1, 1)
    signs = {"wrong_signs": int(wrong.sum()), "wrong_significant": int((wrong & links).sum())}
    return compute_grades(known, scores, links) | signs | {"cpu": cpu}


def measure_co_occurrence(known: Known) -> dict[str, Any]:
    """How often the effect comes within a window after the cause, over its mean rate."""
    started, events = time.process_time(), known.events
    window = _GAPS * np.median(events.compute_gaps()) if events.simulated else _ALARM_WINDOW
    steps = np.where(events.is_first(), 2 * window, np.diff(events.times, prepend=0))
    times = [np.cumsum(steps)[_get_mark_numbers(known) == mark] for mark in range(len(known.signs))]

    def compute_lift(causes: np.ndarray, effects: np.ndarray) -> float:
        begins, ends = (np.searchsorted(effects, causes + x, "right") for x in (0, window))
        return (ends - begins).mean() / len(effects)

    scores = np.array([[compute_lift(causes, effects) for effects in times] for causes in times])
    return compute_grades(known, scores, None) | {"cpu": time.process_time() - started}


def measure_peer(known: Known, method: str, python: str, limit: int, ends: Any) -> dict[str, Any]:
    """The grades of another library's best setting, or that it ran out of time."""
    events = known.events
    log = {"times": events.times, "marks": _get_mark_numbers(known)} | (
        {} if ends is None else {"ends": ends}
    )
    if events.topology:
        log["adjacency"] = events.topology.build_adjacency(events.sequence_ids).toarray()
    with tempfile.TemporaryDirectory() as directory:
        source, result = Path(directory, "log.npz"), Path(directory, "result.npz")
        np.savez(source, sequences=events.find_sequences(np.arange(len(events))), **log)
        script = ROOT / "experiments" / "drivers_peers.py"
        words = [python, *map(str, (script, method, source, result, limit))]
        done = subprocess.run(words, capture_output=True, text=True)
        if -done.returncode in (signal.SIGKILL, signal.SIGXCPU):
            return {"over": limit}
        if done.returncode:
            return {"failed": done.stderr.strip().rpartition("\n")[-1]}
        found = dict(np.load(result))
    grades = [compute_grades(known, scores, found.get("links")) for scores in found["scores"]]
    return max(grades, key=lambda each: each["auc"]) | {"cpu": float(found["cpu"])}


def _get_mark_numbers(known: Known) -> np.ndarray:
    return np.array(known.events.mark_names).astype(int)[known.events.marks]


def read_alarms(directory: Path, name: str) -> tuple[Known, np.ndarray]:
    """A log with its published graph, and when each alarm ended."""
    name, _, has_topology = name.partition("+")
    path, topology = directory / f"{name}.csv", directory / f"{name}_topology.csv"
    columns = {"sequence": "device_id", "time": "start_timestamp", "mark": "alarm_id"}
    events = chd.read_events(path, **columns, topology=topology if has_topology else None)
    signs = np.zeros((len(events.mark_names),) * 2)
    signs[tuple(pl.read_csv(directory / f"{name}_edges.csv").to_numpy().T)] = 1
    return Known(events, signs), pl.read_csv(path)["end_timestamp"].to_numpy()[events.rows]


def simulate_linked_devices(seed: int) -> Known:
    """The scenario of a network among storms, with its marks as numbers."""
    events = SCENARIOS["network, unlike sequences, storms"].generate_events(seed)
    count, children = len(events.mark_names), np.flatnonzero(events.parents >= 0)
    signs = np.zeros((count, count))
    signs[events.marks[events.parents[children]], events.marks[children]] = 1
    return Known(dataclasses.replace(events, mark_names=tuple(map(str, range(count)))), signs)


def count_clean_logs(kind: str) -> int:
    """How many logs of this noise have no significant link between two marks."""
    tables = (
        compute_default_drivers(known_graphs.simulate_noise(kind, seed))
        for seed in range(_NOISE_LOGS)
    )
    return sum(
        x.filter("significant", pl.col("cause") != pl.col("effect")).is_empty() for x in tables
    )


def measure_recovery(structure: str) -> dict[str, Any]:
    """Over a few logs: the links found, those made up between two marks, and the delays' errors."""
    links, found, made_up, errors = known_graphs.STRUCTURES[structure], 0, 0, []
    for seed in range(_SEEDS):
        table = compute_default_drivers(known_graphs.simulate_planted(links, seed).events).filter(
            "significant"
        )
        for cause, effect, delay in table.select("cause", "effect", "delay").rows():
            if link := links.get((int(cause), int(effect))):
                found += 1
                errors.append(abs(delay / gamma.median(link[1], scale=link[2] / link[1]) - 1))
            else:
                made_up += cause != effect
    counts = {"links": _SEEDS * len(links), "found": found, "made_up": made_up}
    return counts | {"typical_error": float(np.median(errors)), "worst_error": max(errors)}


def measure_other_seeds(simulate: Callable[[int], Known]) -> list[dict[str, Any]]:
    return [measure_drivers(simulate(seed)) for seed in range(1, _SEEDS)]


def _format_cell(grades: dict[str, Any]) -> str:
    if "auc" not in grades:
        return f"over {grades['over']} s" if "over" in grades else "failed"
    f1 = f"{grades['f1']:.2f}" if "f1" in grades else "none"
    return f"{grades['auc']:.3f}, {f1}, {grades['cpu']:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alarms", type=Path, required=True)
    parser.add_argument("--peers")
    parser.add_argument("--limit", type=int, default=600)
    parser.add_argument("--logs", nargs="+", help="Only these, without the other tables.")
    parser.add_argument("--methods", nargs="+", default=["drivers", "co-occurrence", *PEERS])
    parser.add_argument("--output", type=Path, default=RESULTS)
    flags = parser.parse_args()

    def get_result(key: str, measure: Callable[..., Any], *arguments: Any) -> Any:
        return load_or_measure(flags.output, key, functools.partial(measure, *arguments))

    cases = {name: read_alarms(flags.alarms, name) for name in _ALARMS}
    cases |= {name: (simulate(0), None) for name, simulate in known_graphs.SIMULATIONS.items()}
    cases["linked devices"] = simulate_linked_devices(100), None
    cases = {name: cases[name] for name in flags.logs or cases}
    rows = {name: [] for name in flags.methods if flags.peers or name not in PEERS}
    for name, (known, ends) in cases.items():
        for method, row in rows.items():
            own = {
                "drivers": (measure_drivers, known),
                "co-occurrence": (measure_co_occurrence, known),
            }
            call = own.get(method, (measure_peer, known, method, flags.peers, flags.limit, ends))
            row.append(_format_cell(get_result(f"{name}/{method}", *call)))
    print(format_markdown(["AUC, F1, CPU", *cases], [[name, *row] for name, row in rows.items()]))
    if flags.logs:
        return
    for name, simulate in (
        known_graphs.SIMULATIONS | {"network": known_graphs.simulate_network}
    ).items():
        print(
            name,
            *map(_format_cell, get_result(f"{name}/seeds", measure_other_seeds, simulate)),
            sep=" | ",
        )
    for kind in known_graphs.NOISES:
        print(
            f"{kind}: {get_result(f'noise/{kind}', count_clean_logs, kind)} of {_NOISE_LOGS} clean"
        )
    for structure in known_graphs.STRUCTURES:
        print(structure, get_result(f"structure/{structure}", measure_recovery, structure))


if __name__ == "__main__":
    main()

"""What each study measures, as JSON values."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import special

import chd_jax as chd
from chd_jax.config import DataSettings
from chd_jax.data.splits import split_events
from chd_jax.data.windows import WindowIndex
from chd_jax.runtime.threads import count_usable_cores
from experiments.reproduce import paper, runs
from experiments.reproduce.plan import Budget, Study, Unit, build_config
from experiments.reproduce.significance import compare_marks

_WINDOWS_AT_ONCE = 512
# Histograms keep the files small at any budget. Their outer bins hold all that lies beyond.
_GAP_EDGES = np.arange(-25, 26) / 5
# What may count as the distiller's answer.
READINGS = ("algorithm_2", "above_half", "sampled")


class _Distilled(NamedTuple):
    """The distiller's work on test windows, a row a window."""

    sequences: np.ndarray
    marks: np.ndarray
    logits: np.ndarray
    subsets: np.ndarray  # Algorithm 2's answer.
    # [W, 3]: L(left) − L(distilled) for each of `READINGS`. It is ±∞ where one side is empty.
    gaps: np.ndarray


def measure_unit(unit: Unit, events: chd.Events, budget: Budget, workdir: Path) -> dict[str, Any]:
    """Trains what the unit needs, and measures it."""
    if unit.study == Study.DATA:
        return _describe_data(events, unit.setting.dataset, unit.seed)
    first = Unit(Study.METHODS, paper.SETTINGS[unit.setting.dataset][0], unit.seed)
    model = runs.fit_model(events, build_config(first, budget), workdir)
    config = build_config(unit, budget)
    run, seconds = runs.fit_distiller(events, config, workdir, model)
    found = _distill_windows(run, budget.analysed_windows)
    if unit.study == Study.PAPERS_OWN:
        compared = chd.evaluate(run, ["distiller", "greedy"], budget.compared_windows, brief=True)
        return _summarize_masks(found) | {"evaluation": compared}
    if unit.study != Study.METHODS:
        return _summarize_masks(found)
    return _summarize_masks(found) | {
        "marks": _compute_mark_shares(found, run.encoding.mark_names),
        "evaluation": chd.evaluate(run, windows=budget.compared_windows, brief=True),
        "training_seconds": seconds,
        "cores": count_usable_cores(),
    }


def _describe_data(events: chd.Events, dataset: str, seed: int) -> dict[str, Any]:
    gaps, splits = (
        events.compute_gaps(),
        split_events(events, DataSettings(ties="ordered", split_seed=seed)),
    )
    times = np.array([gaps.mean(), gaps.std(), events.times.min(), events.times.max()])
    counts = (len(events.lengths), len(events), len(events.mark_names))
    return {
        "statistics": paper.Statistics(*counts, *times / paper.TIME_UNITS[dataset])._asdict(),
        "windows": [
            [len(WindowIndex(part, history, targets, full_only=True)) for part in splits]
            for _, targets, history in paper.SETTINGS[dataset]
        ],
    }


def _distill_windows(run: chd.Run, count: int) -> _Distilled:
    source = run.source(run.test, full_only=True)

    def distill_part(numbers: np.ndarray) -> _Distilled:
        windows = source.windows(numbers)
        problem, rank = run.pose(windows)
        logits = rank(problem)
        subsets = chd.shortest_prefix(problem, logits)
        noise = np.random.default_rng(numbers[0]).logistic(size=logits.shape)
        scores = [
            problem.score_both_sides(np.arange(len(numbers)), masks)
            for masks in (subsets, logits > 0, logits + noise > 0)
        ]
        gaps = np.column_stack([left - distilled for distilled, left in scores])
        sequences = run.test.find_sequences(source.index.get_spans(numbers).split)
        return _Distilled(sequences, windows.history_marks, logits, subsets, gaps)

    sample = source.index.sample(count, run.config.seed)
    parts = map(distill_part, np.array_split(sample, -(-len(sample) // _WINDOWS_AT_ONCE)))
    return _Distilled(*map(np.concatenate, zip(*parts, strict=True)))


def _summarize_masks(found: _Distilled) -> dict[str, Any]:
    counts, _ = np.histogram(found.gaps[:, -1].clip(_GAP_EDGES[0], _GAP_EDGES[-1]), _GAP_EDGES)
    return {
        "windows": len(found.gaps),
        "sequences": len(np.unique(found.sequences)),
        "mean_size": float(found.subsets.sum(axis=1).mean()),
        "above_half": float((found.logits > 0).sum(axis=1).mean()),
        "summed_probability": float(special.expit(found.logits).sum(axis=1).mean()),
        "worse": dict(zip(READINGS, (100 * (found.gaps < 0).mean(axis=0)).tolist(), strict=True)),
        "gaps": {"range": _GAP_EDGES[[0, -1]].tolist(), "counts": counts.tolist()},
    }


def _compute_mark_shares(found: _Distilled, names: tuple[str, ...]) -> dict[str, dict[str, float]]:
    shares = compare_marks(found.marks, found.subsets, found.sequences, len(names))
    return {
        names[mark]: {field: float(values[mark]) for field, values in shares._asdict().items()}
        for mark in np.unique(found.marks)
    }

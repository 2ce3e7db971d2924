"""The methods side by side on a run's test windows."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from chd_jax.criterion import compute_bounds
from chd_jax.data.events import Events
from chd_jax.data.windows import Window
from chd_jax.distillation import faithfulness
from chd_jax.distillation.intervals import with_interval
from chd_jax.errors import InputError
from chd_jax.io.atomic import write_atomically
from chd_jax.runs.encoded_log import EncodedLog
from chd_jax.runs.external import OutsideModel, resolve_trained_model
from chd_jax.runs.run import Run
from chd_jax.runs.storage import get_evaluation_directory, write_json
from chd_jax.runs.trained_model import NO_DISTILLER, TrainedModel
from chd_jax.runtime.devices import get_local_devices
from chd_jax.runtime.parts import map_windows
from chd_jax.runtime.progress import show_elapsed_time
from chd_jax.runtime.tiles import get_tile_sizes
from chd_jax.scoring.batches import compute_plain_scores
from chd_jax.search.methods import METHODS, get_method, limit_window_count

DEFAULT_METHODS = tuple(name for name, method in METHODS.items() if method.usual)
DEFAULT_WINDOWS = 1000
TOLERANCE = 1e-4


def evaluate(
    run: Run | OutsideModel,
    methods: Sequence[str] = DEFAULT_METHODS,
    windows: int | None = None,
    *,
    events: Events | None = None,
    force: bool = False,
    brief: bool = False,
) -> dict[str, Any]:
    """Measures each method's size, time, violations, curves and futures on a seeded sample.

    Args:
      run: from `fit` or `load`, or an outside model.
      methods: the searches to compare.
      windows: the sample size. By default 1,000, or fewer for a history past 40.
      events: a log to use in place of the test split.
      force: go on although the run plainly does not fit the log.
      brief: leave out the curves and the futures.

    Returns:
      JSON values, whose fields `docs/evaluation.md` lists.
    """
    model = resolve_trained_model(run, events)
    if windows is None:
        windows = limit_window_count(DEFAULT_WINDOWS, model.config.window.history)
    if windows < 1 or not methods:
        raise InputError("Evaluation needs at least one method and one window.")
    if events is None:
        assert isinstance(run, Run)
        events, fit, notes = run.test, dict(run.fit), list(run.notes)
        simulated = run.data["simulated"]
    else:
        read = EncodedLog.from_events(model, events, force)
        fit, notes, simulated = read.fit or {}, list(read.notes), events.simulated
    source, spans = model.sample_spans(events, windows)
    if len(source.index) == 0:
        raise InputError("No sequence is long enough for a window. Give longer sequences.")
    batch, sequences = source.gather_windows(spans), source.events.find_sequences(spans.split)
    for search in map(get_method, methods):
        if search.check_history:
            search.check_history(batch.history_valid.sum(axis=1).max())
    results, subsets = {}, {}
    for method in methods:
        subsets[method], results[method] = _measure_method(model, batch, method, sequences)
    informative = next(iter(subsets.values())).any(axis=1)
    if informative.any() and not brief:
        explained = batch.take(informative), {name: x[informative] for name, x in subsets.items()}
        tests = {"curves": faithfulness.compute_curves, "futures": faithfulness.measure_futures}
        for key, test in tests.items():
            for method, found in test(model, *explained, sequences[informative]).items():
                results[method][key] = found
    if any(METHODS[method].needs_ranking for method in methods) and not model.distiller_steps:
        notes.append(NO_DISTILLER)
    return {
        "simulated": simulated,
        "criterion": model.config.criterion.name,
        "history": model.config.window.history,
        "targets": model.config.window.targets,
        "windows": len(sequences),
        "sequences": len(np.unique(sequences)),
        "uninformative": int((~informative).sum()),
        "notes": notes,
        "model": fit or None,
        "methods": results,
    }


def _measure_method(
    run: TrainedModel, windows: Window, method: str, sequences: np.ndarray
) -> tuple[np.ndarray, dict[str, Any]]:
    started = time.perf_counter()
    compile_method(run, windows, method)
    compiled = time.perf_counter()
    subsets = find_smallest_subsets(run, windows, method)
    seconds, sizes = time.perf_counter() - compiled, subsets.sum(axis=1)
    checked = not METHODS[method].sizes_only
    return subsets, with_interval("mean_size", sizes, sizes > 0, sequences) | {
        "seconds_per_window": seconds / len(sizes),
        "compile_seconds": compiled - started,
        "violations": count_violations(run, windows, subsets) if checked else None,
        "curves": None,
        "futures": None,
    }


def find_smallest_subsets(run: TrainedModel, windows: Window, method: str) -> np.ndarray:
    """bool[W, H]: the explanations of any number of windows, on every core or device."""
    count, history = windows.history_valid.shape
    search = METHODS[method]

    def solve_part(numbers: np.ndarray, device: Any) -> np.ndarray:
        return run.solve_problem(*run.pose(windows.take(numbers), device), method)

    size = search.get_batch_size(history, run.config.platform)
    return map_windows(solve_part, count, size, run.config.platform, method)


@show_elapsed_time("compiling")
def compile_method(run: TrainedModel, windows: Window, method: str) -> None:
    """Compiles all that `method` can call, so that compilation is timed apart."""
    search, history = METHODS[method], windows.history_valid.shape[1]
    for device in get_local_devices(run.config.platform):
        some = windows.take(slice(search.get_batch_size(history, device.platform)))
        problem, rank = run.pose(some, device)
        many = np.zeros(get_tile_sizes(device.platform, history)[-1], int)
        # Alike but for the last slot, so that shared beginnings are compiled too.
        subsets = np.ones((len(many), history), bool)
        subsets[::3, -1] = False
        problem.score(many, subsets)
        problem.score(many[:1], subsets[:1])
        if problem.traced and search.ranked:
            run.solve_problem(problem, rank, "refined")
        elif search.ranked or search.order:
            few = np.argsort(~problem.bounds.informative, kind="stable")[:2]
            problem, rank = run.pose(some.take(few), device)
            (search.order or rank)(problem)


@show_elapsed_time("checking")
def count_violations(run: TrainedModel, windows: Window, subsets: np.ndarray) -> int:
    """The subsets that fail a fresh scoring, by the scorer's plain path."""
    device, explained = get_local_devices(run.config.platform)[0], subsets.any(axis=1)
    if not explained.any():
        return 0
    windows, subsets = windows.take(explained), subsets[explained]
    masks = subsets | True, subsets & False, subsets, ~subsets
    whole, empty, distilled, left = compute_plain_scores(run.scorer, windows, device, *masks)
    bounds = compute_bounds(run.config.criterion, whole, empty, windows.scored.sum(axis=1))
    with np.errstate(invalid="ignore"):  # ∞ − ∞, only where a constraint is off.
        violations = np.fmax(
            bounds.compute_insufficiency(distilled), bounds.compute_redundancy(left)
        )
    return int((~(violations * bounds.unit <= TOLERANCE)).sum())


def write_evaluation(workdir: Path, results: Mapping[str, Any]) -> Path:
    """Stores what `eval` found, and returns the directory."""
    from chd_jax.report import figures  # Matplotlib is slow to import.

    directory = get_evaluation_directory(workdir)
    write_json(directory / "results.json", results)
    plots = {"rescaling.png": figures.plot_rescaling(results["model"])}
    if any(method["curves"] for method in results["methods"].values()):
        plots["curves.png"] = figures.plot_insertion_and_deletion(results["methods"])
    (directory / "curves.png").unlink(missing_ok=True)  # It would be of another evaluation.
    for name, figure in plots.items():
        with write_atomically(directory / name) as scratch:
            figure.savefig(scratch, dpi=120)
    return directory

"""Explaining a log: in memory, or streamed to a file."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from chd_jax.data.events import Events
from chd_jax.data.windows import Spans
from chd_jax.distillation.context import build_about
from chd_jax.distillation.explanations import Explanations, add_fit_and_coverage, summarize_sizes
from chd_jax.distillation.row_windows import explain_rows
from chd_jax.distillation.streaming import hash_job, resolve_output, store_job_parts
from chd_jax.errors import InputError
from chd_jax.report.about import About
from chd_jax.report.files import write_explanations
from chd_jax.runs import storage
from chd_jax.runs.encoded_log import EncodedLog
from chd_jax.runs.external import OutsideModel, resolve_trained_model
from chd_jax.runs.run import Run
from chd_jax.runs.trained_model import NO_DISTILLER
from chd_jax.runtime.devices import is_leader
from chd_jax.runtime.parts import map_windows
from chd_jax.runtime.progress import log_message, show_elapsed_time
from chd_jax.search.findings import Findings, compute_findings
from chd_jax.search.methods import METHODS, get_method


@dataclasses.dataclass(frozen=True)
class _Job:
    """Windows to explain, in parts."""

    read: EncodedLog
    spans: Spans
    about: About

    @property
    def count(self) -> int:
        return len(self.spans.split)

    @property
    def part_size(self) -> int:
        config = self.read.run.config
        return METHODS[self.about.method].get_batch_size(config.window.history, config.platform)

    def build_results(
        self, numbers: np.ndarray, findings: Findings, reliance: np.ndarray
    ) -> Explanations:
        statuses = np.where(findings.informative, "explained", "uninformative")
        return Explanations(
            self.read, numbers, self.spans.take(numbers), findings, reliance, statuses, self.about
        )

    def explain_windows(self, numbers: np.ndarray, device: Any) -> tuple[Findings, np.ndarray]:
        """The findings and the targets' reliance, for these of the job's windows."""
        run, windows = self.read.run, self.read.source.gather_windows(self.spans.take(numbers))
        problem, rank = run.pose(windows, device)
        problem = problem.with_effects()
        subsets = run.solve_problem(problem, rank, self.about.method)
        assert problem.terms
        left, whole = problem.terms(~subsets, problem.valid)
        return compute_findings(problem, subsets), left - whole

    def explain_all(self) -> Explanations:
        platform, method = self.read.run.config.platform, self.about.method
        found = map_windows(self.explain_windows, self.count, self.part_size, platform, method)
        return self.build_results(np.arange(self.count), *found)


def distill(
    run: Run | OutsideModel,
    events: Events,
    method: str = "refined",
    *,
    all_windows: bool = False,
    rows: int | Iterable[int] | None = None,
    force: bool = False,
) -> Explanations:
    """Finds the history events that the model's predictions rest on.

    Args:
      run: from `fit` or `load`, or an outside model.
      events: the log to explain. By default, the last window of each sequence is explained.
      method: `refined`, `thorough`, `distiller`, `greedy`, `recency`, `exact`,
        `leave_one_out`, `shapley` or `integrated_gradients`.
      all_windows: explain every window.
      rows: explain the events at these rows of the input, each as a window's only target. The
        question is then that of `why`: what set the rate of its mark, at its time.
      force: go on although the run plainly does not fit the log.

    Returns:
      An explanation for each window.
    """
    _check_request(method, all_windows, rows)
    resolve_trained_model(run, events).check_windows()
    read = EncodedLog.from_events(run, events, force)
    if rows is not None:
        return explain_rows(read, rows, method, "Event log")
    return _create_job(read, method, all_windows, "Event log").explain_all()


def distill_to_file(
    run: Run | OutsideModel,
    events: Events,
    output: storage.PathLike,
    method: str = "refined",
    *,
    all_windows: bool = False,
    rows: int | Iterable[int] | None = None,
    title: str = "Event log",
    force: bool = False,
) -> str:
    """Like `distill(...).save(output)`, but in bounded memory.

    Finished parts wait in a hidden directory beside `output`, so the same call resumes after an
    interruption. Under `jax.distributed`, the processes divide the parts.

    Args:
      run: from `fit` or `load`, or an outside model.
      events: the log.
      output: a .csv, .parquet, .jsonl or .html file.
      method: a search, as for `distill`.
      all_windows: as for `distill`.
      rows: as for `distill`.
      title: the page's title.
      force: go on although the run plainly does not fit the log.

    Returns:
      A one-line summary.
    """
    output = resolve_output(output, events)
    _check_request(method, all_windows, rows)
    resolve_trained_model(run, events).check_windows()
    read = EncodedLog.from_events(run, events, force)
    if rows is not None:
        found = explain_rows(read, rows, method, title)
        if is_leader():
            found.save(output)
        return repr(found)
    job = _create_job(read, method, all_windows, title)
    for caveat in job.about.caveats:
        log_message(f"Note: {caveat}")

    def build_frame(numbers: np.ndarray, device: Any) -> pl.DataFrame:
        return job.build_results(numbers, *job.explain_windows(numbers, device)).to_frame()

    name, platform = hash_job(read.run, events, method, job.spans), run.config.platform
    with store_job_parts(
        output, name, job.count, job.part_size, build_frame, platform, method
    ) as paths:
        if not paths:
            return ""
        about = add_fit_and_coverage(job.about, job.read, job.spans)
        with show_elapsed_time("writing"):
            write_explanations(pl.scan_parquet(paths, glob=False), output, about)
            return summarize_sizes(about, np.concatenate([_read_sizes(path) for path in paths]))


def _read_sizes(part: Path) -> np.ndarray:
    return pl.read_parquet(part, columns=["window", "size"], glob=False).unique()["size"].to_numpy()


def format_example(run: Run, among: int) -> str:
    """One of `among` test windows to show: of median size among the most informative."""
    source, spans = run.sample_spans(run.test, among)
    read = EncodedLog(run, run.test, source)
    found = _Job(
        read, spans, build_about(read, "Test split", "refined", run.config.criterion.name)
    ).explain_all()
    if not found.sizes.any():
        return "No history in these test windows says anything about its targets."
    order = np.argsort(-np.nan_to_num(found.findings.information), kind="stable")
    best = order[: max(1, np.count_nonzero(found.sizes) // 4)]
    return repr(found[best[np.argsort(found.sizes[best], kind="stable")[len(best) // 2]]])


def _create_job(read: EncodedLog, method: str, all_windows: bool, title: str) -> _Job:
    index, notes = read.source.index, []
    if len(index) == 0:
        raise InputError(
            "No sequence has two events at different times, so there is no history to explain."
        )
    spans = index.get_spans(np.arange(len(index)) if all_windows else index.find_last_windows())
    if skipped := int((index.counts == 0).sum()):
        notes.append(
            f"Sequences with under two different times have no history to explain: {skipped:,} of "
            f"{len(index.counts):,} are left out."
        )
    if METHODS[method].needs_ranking and not read.run.distiller_steps:
        notes.append(NO_DISTILLER)
    if check_history := METHODS[method].check_history:
        check_history((spans.split - spans.begin).max())
    return _Job(
        read, spans, build_about(read, title, method, read.run.config.criterion.name, *notes)
    )


def _check_request(method: str, all_windows: bool, rows: Any) -> None:
    get_method(method, subsets=True)
    if all_windows and rows is not None:
        raise InputError("Ask for all windows or for some rows, not for both.")

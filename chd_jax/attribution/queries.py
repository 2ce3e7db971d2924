"""Asking why events happened: in memory, or streamed to a file."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import polars as pl

from chd_jax.attribution.answers import Answers
from chd_jax.attribution.incidents import find_roots
from chd_jax.attribution.summary import Report, build_marked_table, check_asks_events
from chd_jax.counterfactual.simulation import check_replayable
from chd_jax.data.events import Events
from chd_jax.distillation.query_set import Marks, Moments, QuerySet, Rows
from chd_jax.distillation.streaming import hash_job, resolve_outputs, store_job_parts
from chd_jax.errors import InputError
from chd_jax.report.files import write_table
from chd_jax.runs.encoded_log import EncodedLog
from chd_jax.runs.external import OutsideModel
from chd_jax.runs.run import Run
from chd_jax.runs.storage import PathLike
from chd_jax.runtime.progress import show_elapsed_time

_PART_FORMAT = 3  # Changes with the columns of a part, so that older parts are not resumed.


def why(
    run: Run | OutsideModel,
    events: Events,
    targets: Marks = None,
    rows: Rows = None,
    at: Moments = None,
    *,
    force: bool = False,
) -> Answers:
    """Finds the fewest earlier events that made each event as likely, or unlikely, as it was.

    >>> answers = why(run, events, targets="error")
    >>> answers.to_frame()

    Args:
      run: from `fit` or `load`, or an outside model.
      events: the log. By default, every event of it is a target.
      targets: ask only about events of these marks.
      rows: ask only about the events at these rows of the input.
      at: a `(sequence, time)` or several, at which to ask about the `targets` marks, or all.
      force: go on although the run plainly does not fit the log.

    Returns:
      An answer for each target.
    """
    questions = QuerySet.from_request(EncodedLog.from_events(run, events, force), targets, rows, at)
    causes, roots = questions.find_all_answers(), find_roots(questions)
    return Answers(questions, np.arange(len(questions)), causes, roots)


def why_to_file(
    run: Run | OutsideModel,
    events: Events,
    output: PathLike | None,
    targets: Marks = None,
    rows: Rows = None,
    at: Moments = None,
    *,
    drivers: PathLike | None = None,
    impact: PathLike | None = None,
    incidents: PathLike | None = None,
    title: str = "Event log",
    force: bool = False,
) -> str:
    """Like `why(...).save(output)`, but in bounded memory.

    Finished parts wait in a hidden directory beside the first of the files, so the same
    call resumes after an interruption. Under `jax.distributed`, the processes divide the parts.

    Args:
      run: from `fit` or `load`, or an outside model.
      events: the log.
      output: a .csv, .parquet, .jsonl or .html file, or None.
      targets: as for `why`.
      rows: as for `why`.
      at: as for `why`.
      drivers: a file for the table of `Answers.drivers`.
      impact: one for that of `Answers.rank_impact`.
      incidents: one for that of `Answers.list_incidents`.
      title: the page's title.
      force: go on although the run plainly does not fit the log.

    Returns:
      The verdict and the main findings, as text.
    """
    files = {"output": output, "drivers": drivers, "impact": impact, "incidents": incidents}
    outputs = resolve_outputs(files, events)
    questions = QuerySet.from_request(EncodedLog.from_events(run, events, force), targets, rows, at)
    if outputs.keys() - {"output"}:
        check_asks_events(questions)
    if impact:
        check_replayable(questions.read.run)
    with _compute_parts(questions, next(iter(outputs.values()), None)) as paths:
        if not paths:
            return ""
        table, roots = pl.scan_parquet(paths, glob=False), find_roots(questions)
        with show_elapsed_time("summing up"):
            report = Report(questions, np.arange(len(questions)), table, roots, title, outputs)
            for name, path in outputs.items():
                if name == "output":
                    report.save(path)
                else:
                    write_table(report.get_table(name), path)
            return report.format_text()


@contextlib.contextmanager
def _compute_parts(questions: QuerySet, beside: Path | None) -> Iterator[list[Path]]:
    """The answers in files, which are temporary if there is no file to keep them `beside`."""

    def build_frame(numbers: np.ndarray, device: Any) -> pl.DataFrame:
        return build_marked_table(questions, numbers, questions.find_answers(numbers, device))

    run, labels = questions.read.run, questions.labels
    asked = (
        questions.events,
        questions.moments,
        labels is not None and labels.hash_rows().to_numpy(),
    )
    job = hash_job(run, questions.read.log, "why", _PART_FORMAT, asked)
    with contextlib.ExitStack() as stack:
        if beside is None:
            if jax.process_count() > 1:
                raise InputError(
                    "Several processes need --output, in a directory that all can see."
                )
            beside = Path(stack.enter_context(tempfile.TemporaryDirectory()), "why")
        count, size, platform = len(questions), questions.part_size, run.config.platform
        yield stack.enter_context(
            store_job_parts(beside, job, count, size, build_frame, platform, "why")
        )

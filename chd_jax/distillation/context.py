"""What a report says about the run and the log, beside the results."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from chd_jax.data.fit_metrics import is_better_than_baseline
from chd_jax.report.about import About
from chd_jax.runs.encoded_log import EncodedLog
from chd_jax.runs.run import Run


def build_about(read: EncodedLog, title: str, method: str, criterion: str, *notes: str) -> About:
    """The context of a result, without the fit on this log, which takes time."""
    run, log = read.run, read.log
    attributes = dict.fromkeys(split.attribute for split in run.encoding.splits)
    fit = run.fit if isinstance(run, Run) else None
    about = About(title, method, criterion, log.dated, log.simulated, (*read.notes, *notes), fit)
    return dataclasses.replace(
        about,
        attributes=tuple(name for name in attributes if name in log.get_output_columns()),
        mark_column=log.columns.get("mark", ""),
        log_size=len(log),
    )


def describe_log_fit(fit: Mapping[str, Any] | None) -> str:
    """A sentence on what `measure_log_fit` found."""
    if fit is None:
        return ""
    doubt = "" if is_better_than_baseline(fit) else ", so these answers say little about it"
    return (
        f"On this log the model's NLL is {fit['test_nll']:.3f}, against {fit['poisson_nll']:.3f} "
        f"for a baseline that ignores the history{doubt}."
    )

"""The answers of `why` for chosen rows, in the form of windows with one target each."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from chd_jax.data.targets import find_rows
from chd_jax.data.windows import Spans
from chd_jax.distillation.causes import (
    SPONTANEOUS,
    STATUSES,
    create_window_candidates,
    get_rate_criterion,
)
from chd_jax.distillation.context import build_about
from chd_jax.distillation.explanations import Explanations
from chd_jax.distillation.query_set import QuerySet
from chd_jax.errors import InputError
from chd_jax.runs.encoded_log import EncodedLog
from chd_jax.runtime.devices import get_local_devices
from chd_jax.search.findings import Findings
from chd_jax.search.methods import METHODS
from chd_jax.search.problem import enumerate_flips


def explain_rows(
    read: EncodedLog, rows: int | Iterable[int], method: str, title: str
) -> Explanations:
    """A window reaches back H events, or as far as its earliest listed event."""
    run, events = read.run, find_rows(read.log, rows)
    notes = []
    if (unknown := read.positions[events] < 0).all():
        raise InputError(
            "The model does not know the mark of those rows. Train on a log that has it."
        )
    if unknown.any():
        notes.append(f"{unknown.sum():,} of the rows have an unknown mark, and are left out.")
    questions = QuerySet(read, events[~unknown])
    positions, causes = read.positions[events[~unknown]], questions.find_all_answers(method)
    targets = questions.get_targets(np.arange(len(positions)))
    begin = np.maximum(targets.first, targets.stop - run.config.window.history)
    np.minimum.at(begin, causes.target_indices, causes.events)
    # A power of two, since each length compiles anew.
    history = max(run.config.window.history, 1 << int((positions - begin).max() - 1).bit_length())
    distilled, importance = (
        np.zeros((len(positions), history), bool),
        np.zeros((len(positions), history)),
    )
    distilled[causes.target_indices, causes.events - positions[causes.target_indices]] = True

    candidate_source = create_window_candidates(
        read, history, get_local_devices(run.config.platform)[0]
    )
    with_history = np.flatnonzero(targets.stop > targets.first)
    size = METHODS["refined"].get_batch_size(history)
    for part in (
        np.split(with_history, range(size, len(with_history), size)) if len(with_history) else []
    ):
        candidates = candidate_source.choose_candidates(targets.take(part), begin=begin[part])
        valid = candidates.events >= 0
        target_indices, others = enumerate_flips(np.arange(len(part)), valid, valid)
        rises = (
            candidates.score(target_indices, others)
            - candidates.score(np.arange(len(part)), valid)[target_indices]
        )
        importance[
            part[target_indices], candidates.events[valid] - positions[part[target_indices]]
        ] = rises

    lifts = causes.rate - causes.baseline
    listed = np.where(causes.sizes > 0, lifts, np.nan)
    shares = (
        (causes.rate_with - causes.baseline) / listed,
        (causes.rate - causes.rate_without) / listed,
    )
    scores = -causes.rate, -causes.rate_with, -causes.rate_without
    findings = Findings(distilled, importance, causes.sizes > 0, lifts, *shares, *scores)
    statuses = np.where(
        causes.statuses == SPONTANEOUS, "uninformative", np.array(STATUSES)[causes.statuses]
    )
    reliance = (causes.rate - causes.rate_without)[:, None]
    about = dataclasses.replace(
        build_about(read, title, method, get_rate_criterion(read).name, *notes), question="rate"
    )
    spans = Spans(begin, positions, positions + 1)
    return Explanations(read, np.arange(len(positions)), spans, findings, reliance, statuses, about)

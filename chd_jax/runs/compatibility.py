"""Whether a run suits a log that it was not trained on, and how well its model fits that log."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from chd_jax.data.encoding import UNKNOWN_MARK, Encoding
from chd_jax.data.events import Events
from chd_jax.data.fit_metrics import compute_gain
from chd_jax.data.indexing import expand_ranges
from chd_jax.data.read_events import convert_epoch_to_numbers
from chd_jax.data.stream import Stream
from chd_jax.errors import InputError
from chd_jax.runs.run import Run
from chd_jax.runs.trained_model import TrainedModel
from chd_jax.runtime.devices import get_local_devices
from chd_jax.runtime.progress import show_elapsed_time

SCORED_EVENTS, _MAX_PIECE_LENGTH = 20_000, 2_500
_MIN_EVENTS_PER_SEQUENCE = 10  # In the period that is scored under a topology.
_MIN_GAP_COUNT = 10  # With fewer, no log is refused for its time unit.
_MIN_UNIT_RATIO = 8  # Below the 24 of hours to days. For under 10 sequences it is multiplied by 5.
_MIN_EVENT_COUNT = 50  # With fewer events, a correct model may lose to a baseline fitted to them.
_CLEAR_GAIN = 0.5  # Nats an event.
_FORCE_HINT = "To go on all the same, add --force (in Python, force=True)."


@show_elapsed_time("scoring the log")
def measure_log_fit(run: TrainedModel, events: Events) -> dict[str, Any] | None:
    """The evidence of fit on an even sample of `events`, beside a Poisson process fitted to it."""
    events = events if run.encoding.dated else convert_epoch_to_numbers(events)
    sample, stream = encode_sample(events, run.encoding)
    if not stream.waits.any():
        return None
    with jax.default_device(get_local_devices(run.config.platform)[0]):
        return run.backend.measure_fit(run.params, run.encoding, stream, sample, stream)


def encode_sample(events: Events, encoding: Encoding) -> tuple[Events, Stream]:
    """Returns an even sample of up to about `SCORED_EVENTS` of `events`, and its stream."""
    sample = _sample_events(events)
    sample = sample.take(encoding.sort_events(sample))
    return sample, encoding.encode_events(sample)


def _sample_events(events: Events) -> Events:
    """Returns pieces of sequences or, so that neighbours stay together, the log's latest period."""
    if events.topology:
        count = max(SCORED_EVENTS, _MIN_EVENTS_PER_SEQUENCE * len(events.lengths))
        times = np.sort(events.times)
        return events.select_period(times[-count] if count < len(times) else -np.inf, np.inf)
    sequences, pieces = expand_ranges(0, -(-events.lengths // _MAX_PIECE_LENGTH))
    begin = pieces * _MAX_PIECE_LENGTH
    end = np.minimum(begin + _MAX_PIECE_LENGTH, events.lengths[sequences])
    chosen = slice(None, None, -(-len(events) // SCORED_EVENTS))
    return events.select(sequences[chosen], begin[chosen], end[chosen])


def check_topology(run: TrainedModel, events: Events) -> None:
    """Refuses a log that has a topology if the model reads none, and the reverse."""
    if events.topology and not run.encoding.reads_neighbours:
        raise InputError(
            "This run's model does not read neighbours. Omit --topology, or train the default "
            "model with it in a new --workdir."
        )
    if run.encoding.reads_neighbours and not events.topology:
        raise InputError("This run's model reads neighbours. Name this log's with --topology.")


def count_unknown_marks(encoding: Encoding, events: Events) -> dict[str, int]:
    """The number of events of each mark that the model does not know by name, most first."""
    counts, known = (
        np.bincount(events.marks, minlength=len(events.mark_names)),
        set(encoding.mark_names),
    )
    order = np.argsort(-counts, kind="stable")
    return {
        events.mark_names[i]: int(counts[i])
        for i in order
        if counts[i] and events.mark_names[i] not in known
    }


def list_notes(run: TrainedModel, events: Events) -> list[str]:
    """What a reader should know first about the model and this log."""
    notes = list(run.notes)
    if not run.encoding.pooled and (unknown := count_unknown_marks(run.encoding, events)):
        notes.append(
            f"Training never saw the mark of {sum(unknown.values()):,} of the {len(events):,} "
            f"events ({_format_examples(unknown)}). "
            f"They count as {UNKNOWN_MARK}, and the model skips them."
        )
    if events.topology and any(events.topology.ignored.values()):
        notes.append(f"The topology has {events.topology.describe_edges()}.")
    if isinstance(run, Run) and run.data["simulated"] and not events.simulated:
        notes.append("The model was trained on simulated events.")
    return notes


def check_compatibility(run: Run, events: Events) -> None:
    """Refuses a log that the run plainly does not fit, and names the likely cause.

    A poor score alone is no reason, since an incident has one too. The log must also differ from
    the training log throughout, in a way that a wrong export or flag would explain.
    """
    unknown = count_unknown_marks(run.encoding, events)
    usual, typical = _summarize_test_split(run)
    share, kinds = (
        sum(unknown.values()) / max(len(events), 1),
        np.count_nonzero(np.bincount(events.marks)),
    )
    if share > (1 + usual) / 2 and 2 * len(unknown) >= kinds:
        raise InputError(
            f"Training never saw the mark of {share:.0%} of these events "
            f"({_format_examples(unknown)}), so "
            f"this is likely another log or column. Check --mark and --workdir. {_FORCE_HINT}"
        )
    gaps = _get_positive_gaps(events)
    if len(gaps) < _MIN_GAP_COUNT or typical is None or events.dated != run.encoding.dated:
        return
    # A burst moves the gaps' quantiles, and an outage the time-weighted one. A unit moves all.
    shifts = np.log(_compute_typical_gaps(gaps) / typical)
    few = len(events.lengths) < 10 <= run.data["sequences"]
    shifted = max(shifts.min(), -shifts.max()) > np.log(_MIN_UNIT_RATIO * (5 if few else 1))
    longest = max(run.test.lengths.max(), run.data["events"] / run.data["sequences"])
    merged = len(events.lengths) == 1 < run.data["sequences"] and len(events) > 2 * longest
    if not (shifted or merged) or (fit := measure_log_fit(run, events)) is None:
        return
    if (
        merged
        and shifts[0] < 1
        and (shifted or compute_gain(fit) < compute_gain(run.fit) / 2 - 0.05)
    ):
        raise InputError(
            f"This log is one sequence of {len(events):,} events, which the model does not fit. "
            f"Training had {run.data['sequences']:,}, so they are likely merged here. "
            f"Name their column with --sequence. {_FORCE_HINT}"
        )
    factor = np.exp(np.median(shifts))
    if (
        shifted
        and (
            rescaled := measure_log_fit(
                run, dataclasses.replace(events, times=events.times / factor, ends=None)
            )
        )
        and rescaled["test_nll"] + np.log(factor) < fit["test_nll"] - _CLEAR_GAIN
    ):
        times, way = float(f"{max(factor, 1 / factor):.2g}"), "longer" if factor > 1 else "shorter"
        raise InputError(
            f"This log's gaps are about {times:,.0f} times {way} than in training, and the model "
            "does not fit them, so its times are likely in "
            f"another unit. Convert them, or train on this log. {_FORCE_HINT}"
        )


def check_external_fit(fit: Mapping[str, Any] | None) -> None:
    if fit is None or fit["events"] < _MIN_EVENT_COUNT or compute_gain(fit) > -_CLEAR_GAIN:
        return
    marks = fit["mark_nll"] - fit["poisson_mark_nll"] > fit["time_nll"] - fit["poisson_time_nll"]
    remedy = "the order of marks=[…]" if marks else "time_unit, which is its unit in the log's"
    raise InputError(
        f"The model's NLL is {fit['test_nll']:.3g}, far worse than the "
        f"{fit['poisson_nll']:.3g} of a baseline that ignores the history. Check {remedy}, and "
        "that its trained weights are loaded. To go on all the same, add force=True."
    )


@functools.lru_cache(maxsize=1)
def _summarize_test_split(run: Run) -> tuple[float, np.ndarray | None]:
    """The share of unknown marks, and the `_typical` gaps if there are any."""
    share = sum(count_unknown_marks(run.encoding, run.test).values()) / len(run.test)
    return share, _compute_typical_gaps(gaps) if len(gaps := _get_positive_gaps(run.test)) else None


def _get_positive_gaps(events: Events) -> np.ndarray:
    gaps = events.compute_gaps()
    return gaps[gaps > 0]


def _compute_typical_gaps(gaps: np.ndarray) -> np.ndarray:
    """The median gap, the 90th percentile, and the gap in which the median moment lies."""
    gaps = np.sort(gaps[:: -(-len(gaps) // 100_000)])
    cumulative = np.cumsum(gaps)
    return gaps[
        [len(gaps) // 2, len(gaps) * 9 // 10, np.searchsorted(cumulative, cumulative[-1] / 2)]
    ]


def _format_examples(names: Mapping[str, int]) -> str:
    return ", ".join(repr(name[:30]) for name in list(names)[:3]) + ", …" * (len(names) > 3)

"""Which parts of a log a replay covers. A large log is sampled, with known probabilities."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
import scipy.optimize

from chd_jax.data.indexing import expand_ranges
from chd_jax.data.observed_log import ObservedLog
from chd_jax.data.timeline import compute_max_min_cap
from chd_jax.models.links.basis import ORDERS
from chd_jax.models.links.inference import LinkInference

_BLOCK_LENGTH = 2048  # In events, after a warm-up of half as many. No kernel reaches 300 mean gaps.
_NETWORK_BLOCKS, _MIN_NETWORK_BLOCK_LENGTH = 64, 256
_DELAY_QUANTILE, _DELAYS_PER_BLOCK = 0.95, 16


class Segments(NamedTuple):
    """Ranges `begins:ends` of the log's events, each within a sequence. Fields are `[segments]`."""

    begins: np.ndarray
    counted_begins: np.ndarray  # Changes before this event are a warm-up, and are not counted.
    ends: np.ndarray
    probabilities: np.ndarray  # Of being in the sample.

    def take(self, index: np.ndarray) -> Self:
        return type(self)(*(field[index] for field in self))


def get_positions(log: ObservedLog, times: np.ndarray) -> np.ndarray:
    """Returns `times` on the axis that is replayed. Under a topology, all sequences share it."""
    if log.neighbours is None:
        return times
    latest = log.times.searchsorted(times, "right") - 1
    return log.neighbours.times[latest] + (times - log.times[latest])


def merge_sequences(log: ObservedLog) -> tuple[ObservedLog, np.ndarray]:
    """Returns the log on that axis, for `choose_segments`, and the index of each of its events."""
    if log.neighbours is None:
        return log, np.arange(len(log))
    order = np.argsort(log.neighbours.times, kind="stable")
    times, offsets = log.neighbours.times[order], np.array([0, len(log)])
    stops = times.searchsorted(times)
    merged = dataclasses.replace(log, times=times, stops=stops, offsets=offsets, ends=times[-1:])
    return merged, order


def choose_block_length(inference: LinkInference) -> int:
    """Returns the events in a block. A network's blocks must last far longer than its delays."""
    log, graph = inference.log, inference.params.graph
    if log.neighbours is None:
        return _BLOCK_LENGTH
    cause_counts = inference.index.kind_counts[graph.source_kinds[graph.link_sources]]
    children = np.tensordot(cause_counts, inference.weights.kernels[..., :-1], 1) + 1e-30
    delays = np.outer(np.arange(1, ORDERS + 1), graph.scales[:-1])
    delay = np.quantile(delays, _DELAY_QUANTILE, weights=children, method="inverted_cdf")
    length = max(_DELAYS_PER_BLOCK * delay * len(log) / log.neighbours.times.max(), _BLOCK_LENGTH)
    return int(max(min(length, len(log) // _NETWORK_BLOCKS), _MIN_NETWORK_BLOCK_LENGTH))


def choose_segments(
    log: ObservedLog,
    scenarios: np.ndarray,
    max_events: int,
    min_segments: int,
    block_length: int,
    by_mark: bool,
    rng: np.random.Generator,
) -> Segments:
    """Returns the sequences that have a prevented event, from the first such event's tick on.

    Args:
      log: the events.
      scenarios: `[events]`, in which each is prevented, or −1.
      max_events: past this many, the result is a sample.
      min_segments: expected in a sample for each scenario, however many events that takes.
      block_length: from `choose_block_length`.
      by_mark: whether whole marks are prevented, so that blocks of a long sequence are alike. For
        single events, a long sequence is cut short instead.
      rng: the source of randomness.
    """
    prevented = np.flatnonzero(scenarios >= 0)
    sequences, firsts = np.unique(log.sequences[prevented], return_index=True)
    begins, ends = log.stops[prevented[firsts]], log.offsets[sequences + 1]
    if (ends - begins).sum() <= max_events:
        return Segments(begins, begins, ends, np.ones(len(begins)))

    if not by_mark:
        horizon = max(compute_max_min_cap(ends - begins, max_events), block_length)
        lasts = prevented[np.append(firsts[1:], len(prevented)) - 1]
        ends = np.minimum(ends, lasts + horizon)
    block_counts = np.maximum((ends - begins) // block_length, 1) if by_mark else 1 + 0 * ends
    origins, blocks = expand_ranges(0, block_counts)
    starts: np.ndarray = begins.take(origins)
    counted_begins = log.stops.take(starts + blocks * block_length)
    is_last = blocks == block_counts.take(origins) - 1
    ends = np.where(is_last, ends.take(origins), np.roll(counted_begins, -1))
    warm_up_begins: np.ndarray = counted_begins - block_length // 2
    begins = log.stops.take(warm_up_begins.clip(min=starts))

    # A segment's score is the largest share that it has of any scenario's prevented events.
    scores = np.zeros(len(begins))
    for scenario in np.unique(scenarios[prevented]).tolist():
        own = prevented[scenarios[prevented] == scenario]
        scores = np.maximum(scores, (own.searchsorted(ends) - own.searchsorted(begins)) / len(own))

    def count_excess_events(factor: float) -> float:
        return float(np.minimum(factor * scores, 1) @ (ends - begins)) - max_events

    factor = float(max(len(prevented), min_segments))  # At which every probability is 0 or 1.
    if count_excess_events(factor) > 0:
        factor = max(scipy.optimize.brentq(count_excess_events, 0, factor), min_segments)
    segments = Segments(begins, counted_begins, ends, np.minimum(factor * scores, 1))
    is_sampled = rng.random(len(scores)) < segments.probabilities
    return segments.take(is_sampled & (ends > counted_begins))

"""Candidate links and sharp delays, so that the cost of a fit follows the links and not marks²."""

import dataclasses
import itertools

import numpy as np
from scipy.special import kl_div

from chd_jax.data.indexing import rank_within_groups
from chd_jax.data.timeline import compute_max_min_cap, subsample_evenly
from chd_jax.models.echoes import NARROWEST_ECHO, count_excess, find_bumps, sort_delays
from chd_jax.models.links.effects import Effect
from chd_jax.models.links.history import HistoryIndex, Ranges
from chd_jax.models.links.profile_fit import BOUNDARY_PENALTY
from chd_jax.models.links.segmentation import find_segments

_MAX_KINDS_UNSCREENED = 64
_MAX_CANDIDATES = 16  # For each effect, after screening.
_LOOKBACK_EVENTS = 64
_MAX_SCREENED_EVENTS = 50_000
_MAX_SELF_CANDIDATES = 256
_MAX_DELAYS = 1_500_000
_DELAYS_PER_PAIR = 8  # From each cause event to the next events of each candidate effect.
_MIN_ECHO_CHILDREN = 3
_SEGMENTS_PER_BUMP = 8  # On average.
_BUMP_MARGIN = 2.0  # The histogram covers this multiple of a bump, since its tails may be skewed.
_MAX_BUMP_CELLS = 1024
_MIN_BUMP_BINS, _MIN_SPLIT_COUNT = 10, 40


def screen_causes(index: HistoryIndex, events_by_mark: list[np.ndarray]) -> list[np.ndarray]:
    """Returns, for each mark, the kinds that may act on it.

    With few kinds, that is all of them. Otherwise it is those whose share of the events shortly
    before the mark differs most from their share of the log.

    Args:
      index: the log.
      events_by_mark: the scored events of each mark.
    """
    log, kind_counts = index.log, index.kind_counts
    mark_counts = np.array([len(events) for events in events_by_mark])
    if len(kind_counts) <= _MAX_KINDS_UNSCREENED:
        return [np.flatnonzero(kind_counts * count) for count in mark_counts]
    limit = compute_max_min_cap(mark_counts, _MAX_SCREENED_EVENTS)
    events = np.concatenate([subsample_evenly(x, limit) for x in events_by_mark])
    points, everything = log.get_points(events), np.arange(len(log))
    histories = [Ranges(everything, log.times, np.arange(len(events)), *points)]
    if log.neighbours:
        histories.append(
            index.find_neighbour_ranges(index.list_neighbour_entries(everything), points)
        )
    found = [
        _select_unusual_kinds(index, log.marks[events], len(mark_counts), x) for x in histories
    ]
    candidates = [
        np.concatenate([x + i * index.own_kind_count for i, x in enumerate(kinds)])
        for kinds in zip(*found, strict=True)
    ]
    # A timer's previous event can lie beyond the lookback.
    for mark in np.argsort(-mark_counts, kind="stable")[:_MAX_SELF_CANDIDATES]:
        if mark_counts[mark] and kind_counts[mark]:
            candidates[mark] = np.append(candidates[mark], mark)
    return [np.unique(x) for x in candidates]


def _select_unusual_kinds(
    index: HistoryIndex, marks: np.ndarray, mark_count: int, ranges: Ranges
) -> list[np.ndarray]:
    """Returns, for each mark, the own kinds that are most unusual in the `ranges` of its events."""
    log, kind_count, bin_count = index.log, index.own_kind_count, len(index.scales)
    lookback = _LOOKBACK_EVENTS * len(marks) // max(len(ranges.stop), 1) + 1
    positions = ranges.stop[:, None] - np.arange(1, min(lookback, _LOOKBACK_EVENTS) + 1)
    slices, columns = np.nonzero(positions >= ranges.first[:, None])
    positions, marks = positions[slices, columns], marks[ranges.indices[slices]].astype(int)
    ages = index.get_ages(ranges, slices, positions)
    marks, positions, ages = (x[np.isfinite(ages)] for x in (marks, positions, ages))
    bins, kinds = index.scales.searchsorted(ages), log.kinds[ranges.events[positions]]
    pairs, pair_indices = np.unique(marks * kind_count + kinds, return_inverse=True)
    effects, causes = np.divmod(pairs, kind_count)

    def count_within_delays(groups: np.ndarray, size: int) -> np.ndarray:
        counts = np.bincount(groups * bin_count + bins, minlength=size * bin_count)
        return counts.astype(np.float32).reshape(size, bin_count).cumsum(axis=1)

    totals = count_within_delays(marks, mark_count)
    expected = totals[effects] * (index.kind_counts[causes, None] / len(log)).astype(np.float32)
    counts = count_within_delays(pair_indices, len(pairs))
    references = [(expected, _MAX_CANDIDATES)]
    if log.neighbours:  # Nearby devices are alike, which would hide fast links among many pairs.
        shares = (counts / totals[effects].clip(1))[:, -1:]
        references.append((totals[effects] * shares, 2 * _MAX_CANDIDATES))
    chosen = []
    for reference, max_count in references:
        scores = kl_div(counts, reference).max(axis=1)
        ranked = np.lexsort((-scores, effects))
        ranked = ranked[scores[ranked] > 2 * np.log(kind_count)]
        chosen.append(ranked[rank_within_groups(effects[ranked]) < max_count])
    kept = np.unique(np.concatenate(chosen))
    return np.split(causes[kept], effects[kept].searchsorted(np.arange(1, mark_count)))


def add_echoes(
    index: HistoryIndex, effects: list[Effect], events_by_mark: list[np.ndarray], max_count: int
) -> list[Effect]:
    """Returns `effects` with echoes of weight 0, for up to `max_count` bumps after each cause.

    Only a cause in the same sequence has echoes.
    """
    log, effects_by_cause = index.log, dict[int, list[int]]()
    for row, effect in enumerate(effects):
        for cause in effect.causes[effect.causes < index.own_kind_count].tolist():
            effects_by_cause.setdefault(cause, []).append(row)
    link_count = sum(map(len, effects_by_cause.values()))
    limit = max(_MAX_DELAYS // (_DELAYS_PER_PAIR * max(link_count, 1)), 32)
    tick = max(log.tick, log.resolution / log.scale)
    found: list[list[tuple[int, float, float]]] = [[] for _ in effects]
    for cause, rows in sorted(effects_by_cause.items()):
        origins = subsample_evenly(index.get_events(cause), limit)
        stops = log.offsets[log.sequences[origins] + 1]
        pairs = []
        for row in rows:
            events = np.append(events_by_mark[effects[row].mark], len(log))
            following = events.searchsorted(origins, "right")[:, None] + np.arange(_DELAYS_PER_PAIR)
            later = events.take(following, mode="clip")
            sources, columns = np.nonzero(later < stops[:, None])
            pairs.append((origins[sources], later[sources, columns], np.full(len(sources), row)))
        earlier, later, labels = map(np.concatenate, zip(*pairs, strict=True))
        delays = sort_delays(log.times[later] - log.times[earlier], labels, log.times[later], tick)
        bumps: dict[int, list[tuple[float, float]]] = {}
        for center, width in find_bumps(delays, tick, max_count):
            excess = count_excess(delays, center, width, len(effects))
            for row in np.flatnonzero(excess >= _MIN_ECHO_CHILDREN).tolist():
                bumps.setdefault(row, []).append(
                    (max(center - _BUMP_MARGIN * width, 0), center + _BUMP_MARGIN * width)
                )
        echoes = [
            (count / np.sqrt(cuts[-1] - cuts[0]), row, cuts)
            for row, ranges in bumps.items()
            for cuts, count in _partition_bumps(delays.values[delays.marks == row], ranges, tick)
        ]
        for _, row, cuts in sorted(echoes, reverse=True)[: _SEGMENTS_PER_BUMP * max_count]:
            found[row] += [(cause, low, high) for low, high in itertools.pairwise(cuts)]
    tables = (np.reshape(echoes, (-1, 3)) for echoes in found)
    return [
        dataclasses.replace(
            effect,
            echo_causes=table[:, 0].astype(int),
            echo_ranges=table[:, 1:],
            echo_weights=np.zeros(len(table)),
        )
        for effect, table in zip(effects, tables, strict=True)
    ]


def _partition_bumps(
    delays: np.ndarray, ranges: list[tuple[float, float]], tick: float
) -> list[tuple[list[float], float]]:
    """Returns the bin edges and the count of each segment of an adaptive histogram of `ranges`."""
    bounds = np.array(ranges)

    def is_covered(values: np.ndarray) -> np.ndarray:
        return ((values[:, None] > bounds[:, 0]) & (values[:, None] < bounds[:, 1])).any(axis=1)

    inner = subsample_evenly(delays[is_covered(delays)], _MAX_BUMP_CELLS)
    edges = np.union1d(inner, bounds)
    widths, counts = np.diff(edges), np.diff(delays.searchsorted(edges, "right"))
    is_inside = is_covered(edges[:-1] + widths / 2)
    groups = np.cumsum(np.diff(is_inside, prepend=True))
    min_widths = np.maximum(tick, NARROWEST_ECHO * edges[1:])
    starts = find_segments(counts, widths, groups, BOUNDARY_PENALTY, widths / min_widths)
    totals, highs = np.add.reduceat(counts, starts), np.append(edges[starts[1:]], edges[-1])
    is_kept = is_inside[starts] & (totals >= _MIN_ECHO_CHILDREN)
    # Under coarse steps, a mixture with an ancestor would fit better than the parent alone.
    max_count, segments = max(totals[is_kept].sum() / _MIN_BUMP_BINS, _MIN_SPLIT_COUNT), []
    for start, high, total in zip(starts[is_kept], highs[is_kept], totals[is_kept], strict=True):
        parts = max(int(min(total / max_count + 1, (high - edges[start]) / min_widths[start])), 1)
        segments.append((np.linspace(edges[start], high, parts + 1).tolist(), total))
    return segments

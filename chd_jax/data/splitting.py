"""Grows the tree of kinds: which attributes tell events apart by what follows them.

An event's outcomes are yes-or-no questions, such as "did unusually many errors come 1 to 5 minutes
later?". A split is made where an outcome is commoner on one side. Its evidence is a log likelihood
ratio, which chance takes past t with a probability of about exp(−t), however rare the outcome. So
the bar for a split is the log of the number that were tried, plus a margin.
"""

import collections
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit, xlogy

from chd_jax.data.events import Events
from chd_jax.data.kinds import Split

_MOST_SPLITS, _MOST_SPLITS_OF_A_MARK = 64, 8
_DELAYS = 8
_LEVELS = (0.5, 0.9, 0.99)  # An outcome is a count above one of its quantiles.
_MARGIN = 5.0
_MOST_CELLS = 200_000_000  # Events times outcomes. Past that, events are sampled.
_BINS = 64
_THINNING = 4  # Each kind of a tail is this many times rarer than the last.
_FEWEST = 3  # Events of a kind.


class _Node(NamedTuple):
    """Sampled events of one kind."""

    outcomes: np.ndarray  # bool[events, outcomes]
    attributes: Mapping[str, pl.Series]


def find_splits(train: Events, marks: np.ndarray, num_marks: int) -> tuple[Split, ...]:
    """The splits that `train` bears out, the best supported first. `marks` are the model's."""
    if not train.attributes:
        return ()
    nodes, sequence_indices = _create_root_nodes(train, marks, num_marks), list(range(num_marks))
    offers = [_find_best_split(kind, node, num_marks) for kind, node in enumerate(nodes)]
    splits: list[Split] = []
    while len(splits) < _MOST_SPLITS:
        allowed = [
            offer
            for offer, mark in zip(offers, sequence_indices, strict=True)
            if sequence_indices.count(mark) <= _MOST_SPLITS_OF_A_MARK
        ]
        evidence, split = max(allowed, key=lambda offer: offer[0], default=(0.0, None))
        if split is None or evidence <= 0:
            break
        node = nodes[split.parent]
        moved = split.is_satisfied(node.attributes[split.attribute])
        nodes[split.parent], new = (
            _Node(
                node.outcomes[side], {name: x.filter(side) for name, x in node.attributes.items()}
            )
            for side in (~moved, moved)
        )
        offers[split.parent] = _find_best_split(split.parent, nodes[split.parent], num_marks)
        offers.append(_find_best_split(len(nodes), new, num_marks))
        nodes, sequence_indices, splits = (
            [*nodes, new],
            [*sequence_indices, sequence_indices[split.parent]],
            [*splits, split],
        )
    return _with_tails(splits, nodes, sequence_indices)


def _with_tails(
    splits: list[Split], nodes: list[_Node], sequence_indices: list[int]
) -> tuple[Split, ...]:
    """Where an effect grows in several steps, the largest values get ever rarer kinds of their own.

    They are too few to pass a test, and yet, like the greatest earthquakes, they matter the most.
    """
    first, steps = len(nodes) - len(splits), collections.defaultdict(list)
    for kind, split in enumerate(splits, start=first):
        if split.threshold is not None and not split.below:
            steps[sequence_indices[kind], split.attribute].append((split.threshold, kind))
    for (_, attribute), rises in steps.items():
        kind = max(rises)[1]
        values = nodes[kind].attributes[attribute].drop_nulls().sort().to_numpy()
        while len(rises) > 1 and len(values) >= _THINNING * _FEWEST and len(splits) < _MOST_SPLITS:
            bound = values[-(len(values) // _THINNING) - 1]
            if len(values := values[values > bound]) >= _FEWEST:
                splits = [
                    *splits,
                    Split(kind, attribute, threshold=_find_round_number(bound, values[0])),
                ]
                kind = first + len(splits) - 1
    return tuple(splits)


def _create_root_nodes(train: Events, marks: np.ndarray, num_marks: int) -> list[_Node]:
    """A node for each mark."""
    gaps = np.where(train.is_first(), 0, np.diff(train.times, prepend=train.times[0]))
    moments, positive = np.cumsum(gaps), gaps[gaps > 0]
    delays = np.append(0, np.geomspace(np.quantile(positive, 0.1), 100 * positive.mean(), _DELAYS))
    most = max(500, _MOST_CELLS // (num_marks**2 * _DELAYS * len(_LEVELS)))
    samples = [
        x[:: max(1, -(-len(x) // most))]
        for x in (np.flatnonzero(marks == m) for m in range(num_marks))
    ]
    events = np.concatenate(samples)
    # Simultaneous events are no outcome of each other, so the first delay starts after them.
    ends = np.searchsorted(moments, moments[events, None] + delays, side="right")
    ends = np.minimum(ends, train.offsets[train.find_sequences(events) + 1, None])
    counts = np.empty((len(events), num_marks, _DELAYS), np.int16)
    for mark in range(num_marks):
        counts[:, mark] = np.diff(np.append(0, np.cumsum(marks == mark))[ends]).clip(max=2**15 - 1)
    nodes = []
    for sample, part in zip(
        samples, np.split(counts, np.cumsum([len(x) for x in samples])), strict=False
    ):
        own = part.reshape(len(sample), num_marks * _DELAYS)
        bars: np.ndarray = (
            np.quantile(own, _LEVELS, axis=0, method="lower") if len(own) else own[:0]
        )
        # A count that is mostly 0 has the same bar at several levels, and is asked about once.
        distinct = np.diff(bars, axis=0, prepend=-1) > 0
        outcomes = np.hstack(
            [own[:, :0] > 0, *(own[:, x] > bar[x] for bar, x in zip(bars, distinct, strict=True))]
        )
        nodes.append(
            _Node(outcomes, {name: x.gather(sample) for name, x in train.attributes.items()})
        )
    return nodes


def _find_best_split(kind: int, node: _Node, num_marks: int) -> tuple[float, Split | None]:
    """The best split of a node, and by how much its evidence clears the bar."""
    if len(node.outcomes) < 2 * _FEWEST:
        return 0.0, None
    offers = [
        (_split_numbers if values.dtype.is_numeric() else _split_texts)(
            Split(kind, name), values, node.outcomes
        )
        for name, values in node.attributes.items()
    ]
    evidence, split = max(offers, key=lambda offer: offer[0])
    return evidence - _MARGIN - np.log(
        num_marks * len(offers) * node.outcomes.shape[1] * _BINS
    ), split


def _split_numbers(split: Split, values: pl.Series, outcomes: np.ndarray) -> tuple[float, Split]:
    numbers, missing = values.to_numpy(), values.is_null().to_numpy()
    if missing.all():
        return 0.0, split
    # The tails get finer bins, since the few largest values often matter the most.
    edges = np.unique(
        np.quantile(numbers[~missing], expit(np.linspace(-9, 9, _BINS)), method="lower")
    )
    bins = np.where(missing, 0, 1 + np.searchsorted(edges, numbers))
    above = np.triu(np.ones((len(edges) + 2, len(edges) + 2), bool))[1:]
    sides = np.vstack([above, above | (np.arange(len(edges) + 2) == 0)])
    evidence = _compute_split_evidence(sides, *_count_outcomes(bins, len(edges) + 2, outcomes))
    side, outcome = np.unravel_index(evidence.argmax(), evidence.shape)
    if side == 0:  # All values against none.
        return evidence.max(), split._replace(missing=True)

    # The bins have found the outcome. The threshold may lie between any two values.
    levels, ranks = np.unique(numbers[~missing], return_inverse=True)
    hits, with_missing = outcomes[:, outcome], missing * sides[side, 0]
    sizes, sums = (
        np.cumsum(np.bincount(ranks, x[~missing])[::-1])[::-1][1:] + (x * with_missing).sum()
        for x in (np.ones(len(hits)), hits)
    )
    if len(sizes) == 0:
        return 0.0, split
    best = _compute_likelihood_ratio(sizes, sums, len(hits), hits.sum()).argmax()
    below = bool(2 * sizes[best] > len(hits))
    moves_missing = bool(missing.any() and sides[side, 0] != below)
    return evidence.max(), split._replace(
        missing=moves_missing, threshold=_find_round_number(*levels[best : best + 2]), below=below
    )


def _split_texts(split: Split, values: pl.Series, outcomes: np.ndarray) -> tuple[float, Split]:
    counts = (
        values.rename("name")
        .drop_nulls()
        .value_counts()
        .sort("count", "name", descending=[True, False])
    )
    names = counts["name"][:_BINS].to_list()
    # Bin 0 holds the missing values, and the last the rare ones, which never move.
    bins = values.replace_strict(
        names, range(1, len(names) + 1), default=len(names) + 1, return_dtype=pl.Int64
    ).to_numpy()
    sizes, sums = _count_outcomes(np.where(values.is_null(), 0, bins), len(names) + 2, outcomes)
    singles = np.eye(len(sizes), dtype=bool)[:-1]
    outcome = _compute_split_evidence(singles, sizes, sums).sum(axis=0).argmax()
    positions = np.argsort(np.argsort(sums[:, outcome] / np.maximum(sizes, 1), kind="stable"))
    groups = positions >= np.arange(1, len(sizes))[:, None]
    groups = (groups ^ (2 * groups @ sizes > sizes.sum())[:, None]) & (sizes > 0)
    groups[:, -1] = False
    sides = np.vstack([singles & (2 * sizes <= sizes.sum()), groups])
    # A group was picked from all subsets of the categories, and pays for that.
    evidence = _compute_split_evidence(sides, sizes, sums).max(axis=1) - (
        sides.sum(axis=1) > 1
    ) * np.count_nonzero(sizes) * np.log(2)
    side = sides[evidence.argmax()]
    return evidence.max(), split._replace(
        missing=bool(side[0]),
        categories=tuple(sorted(x for x, moves in zip(names, side[1:], strict=False) if moves)),
    )


def _count_outcomes(
    bins: np.ndarray, count: int, outcomes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How many events each bin has, and how many of them had each outcome."""
    sums = [outcomes[bins == number].sum(axis=0) for number in range(count)]
    return np.bincount(bins, minlength=count), np.stack(sums)


def _compute_split_evidence(sides: np.ndarray, sizes: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """[sides, outcomes]: the evidence for each set of bins against the others."""
    return _compute_likelihood_ratio(
        (sides @ sizes)[:, None], sides @ sums.astype(float), sizes.sum(), sums.sum(axis=0)
    )


def _compute_likelihood_ratio(
    size: np.ndarray, hits: np.ndarray, total: int, all_hits: np.ndarray
) -> np.ndarray:
    """The log likelihood ratio of two shares of hits against one."""

    def fit(hits: np.ndarray, size: np.ndarray | int) -> np.ndarray:
        return xlogy(hits, hits) + xlogy(size - hits, size - hits) - xlogy(size, size)

    ratio = fit(hits, size) + fit(all_hits - hits, total - size) - fit(all_hits, total)
    return np.where(np.minimum(size, total - size) >= _FEWEST, ratio, 0.0)


def _find_round_number(low: float, high: float) -> float:
    """A number with few digits that is above `low` and at most `high`."""
    middles = (float(f"{low / 2 + high / 2:.{digits}g}") for digits in range(1, 18))
    return next((x for x in middles if low < x <= high), float(high))

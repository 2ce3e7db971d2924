"""The events that may explain a rate under `links`: the strongest, however far back they lie.

Each event adds a part of its own to the rate, so a subset costs one sum. The events
that are not among the strongest are summed into one part, the rest.
"""

import dataclasses
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from chd_jax.data.indexing import expand_ranges, rank_within_groups
from chd_jax.data.observed_log import Points
from chd_jax.data.targets import Targets
from chd_jax.models.likelihood import MIN_INTENSITY
from chd_jax.models.links.inference import LinkInference
from chd_jax.scoring.candidates import NO_PARENT, PADDING, REST, Candidates, sum_subset_parts
from chd_jax.scoring.link_parents import find_link_parents
from chd_jax.scoring.link_parts import (
    ENDING,
    PART_SIZE,
    attribute_causes,
    compute_cause_parts,
    compute_event_parts,
    compute_log_rates,
)

_SEARCHED_PER_CANDIDATE = 2  # Events that are ranked, for each one that is offered.
_ROUNDING = 1e-5  # A rest below this share of the total is float32's error.


@dataclasses.dataclass(frozen=True)
class LinkCandidates:
    """Asks `links` about the rate of targets, given all earlier events of their sequences."""

    inference: LinkInference
    widths: ClassVar[tuple[int, ...]] = (8, 32, 128)  # Each is tried where the last is too few.

    def compute_log_rates(self, targets: Targets) -> np.ndarray:
        """Returns `[2, W]`: log λ given all earlier events, and given none."""
        parts, (baselines, exponents) = self._sum_parts(targets), self._get_constants(targets)
        return np.stack([compute_log_rates(x, baselines, exponents) for x in (parts, 0 * parts)])

    def compute_background_ratios(self, targets: Targets) -> np.ndarray:
        """Returns `[W]`: each target's background as a multiple of its mark's usual level."""
        background = self.inference.background
        multiples = background.get_multiples(targets.marks, self._get_points(targets))
        return multiples / np.maximum(background.usual_multiples[targets.marks], MIN_INTENSITY)

    def choose_candidates(self, targets: Targets, lifts: np.ndarray, width: int) -> Candidates:
        """Returns the `width` events that move each target's rate most in its lift's direction."""
        inference, count = self.inference, len(lifts)
        (baselines, exponents), totals = self._get_constants(targets), np.zeros((count, PART_SIZE))
        found = []
        for row, indices, points in self._group_by_effect(targets):
            rows, events, columns, parts = self.list_events(row, points, width)
            probabilities = np.zeros(len(rows))
            if row >= 0:
                cause_parts, coefficients = attribute_causes(inference, row, points)
                totals[indices] = cause_parts.sum(axis=0)
                probabilities = np.einsum("np,np->n", parts, coefficients[columns, rows])
            totals[indices, ENDING] = inference.get_endings(points)
            found.append((indices[rows], events, parts, probabilities))
        rows, events, parts, probabilities = map(np.concatenate, zip(*found, strict=True))

        # An event's strength is what it does alone, plus what deleting it alone does.
        constants = baselines[rows], exponents[rows]
        strengths = lifts[rows] + compute_log_rates(parts, *constants)
        strengths -= compute_log_rates(totals[rows] - parts, *constants)
        strengths *= np.sign(lifts[rows])
        order = np.lexsort((-events, -strengths, rows))
        chosen = order[rank_within_groups(rows[order]) < width]
        chosen = chosen[np.lexsort((events[chosen], rows[chosen]))]
        rows = rows[chosen]
        slots = width + 1 + np.arange(len(rows)) - rows.searchsorted(rows, "right")

        event_table = np.full((count, width + 1), PADDING)
        priorities, part_table = (
            np.full(event_table.shape, -np.inf),
            np.zeros((*event_table.shape, PART_SIZE)),
        )
        event_table[rows, slots], priorities[rows, slots] = events[chosen], strengths[chosen]
        part_table[rows, slots] = parts[chosen]
        rest = totals - part_table.sum(axis=1)
        part_table[:, 0] = rest * (rest * np.sign(totals) > _ROUNDING * abs(totals))
        event_table[part_table[:, 0].any(axis=1), 0] = REST

        def score_subsets(target_indices: np.ndarray, subsets: np.ndarray) -> np.ndarray:
            sums = sum_subset_parts(part_table, target_indices, subsets)
            return -compute_log_rates(sums, baselines[target_indices], exponents[target_indices])

        probability_table = np.zeros(event_table.shape)
        probability_table[rows, slots] = probabilities[chosen]
        return Candidates(event_table, score_subsets, priorities, probability_table)

    def find_parents(self, targets: Targets) -> np.ndarray:
        parents = np.full(len(targets.marks), NO_PARENT)
        for row, indices, points in self._group_by_effect(targets):
            if row >= 0:
                parents[indices] = find_link_parents(self.inference, row, points)
        return parents

    def _get_points(self, targets: Targets) -> Points:
        times = self.inference.log.times[targets.anchors] + targets.waits
        return Points(targets.first, targets.stop, times)

    def _get_constants(self, targets: Targets) -> tuple[np.ndarray, np.ndarray]:
        """Returns each target's baseline, and the exponents of its gate."""
        inference, rows = self.inference, self.inference.effect_rows[targets.marks]
        baselines = inference.get_baselines(targets.marks, self._get_points(targets))
        return baselines, inference.weights.exponents[rows]

    def _group_by_effect(self, targets: Targets) -> Iterator[tuple[int, np.ndarray, Points]]:
        """Yields each effect's row, or −1 for marks without links, with its targets."""
        rows, points = self.inference.effect_rows[targets.marks], self._get_points(targets)
        order = np.argsort(rows, kind="stable")
        for indices in np.split(order, np.flatnonzero(np.diff(rows[order])) + 1):
            yield int(rows[indices[0]]), indices, points.take(indices)

    def _sum_parts(self, targets: Targets) -> np.ndarray:
        """Returns `[W, part size]`: the part of each target's whole history."""
        inference, parts = self.inference, np.zeros((len(targets.marks), PART_SIZE))
        for row, indices, points in self._group_by_effect(targets):
            if row >= 0:
                features = inference.effects[row].compute_features(inference.index, points)
                parts[indices] = compute_cause_parts(inference, row, features).sum(axis=0)
            parts[indices, ENDING] = inference.get_endings(points)
        return parts

    def list_events(self, row: int, points: Points, width: int) -> tuple[np.ndarray, ...]:
        """Returns the point, index, cause column and part of each event that is worth ranking.

        Those are the latest events overall, the latest few of each cause, and those in an echo.
        """
        inference, index, log = self.inference, self.inference.index, self.inference.log
        effect, endings = inference.effects[max(row, 0)], inference.background_model.endings
        causes = {kind: i for i, kind in enumerate(effect.causes.tolist())} if row >= 0 else {}
        kinds = sorted({*causes, *np.flatnonzero(endings).tolist()})
        budget, responses = _SEARCHED_PER_CANDIDATE * width, effect.get_response(log, points)
        found = []
        for kind in kinds:
            history = index.find_ranges(kind, points)
            first, stop, own_count = history.first, history.stop, -(-budget // len(kinds))
            if index.is_neighbour_kind(kind):
                begin = stop - max(own_count, width // 2)
            else:
                begin = np.minimum(
                    history.events.searchsorted(points.stop - budget), stop - own_count
                )
            ranges = [(np.maximum(begin, first), stop)]
            for ages in effect.echo_ranges[(effect.echo_causes == kind) & (kind in causes)]:
                low, high = history.restrict_ages(*ages)
                ranges.append((np.maximum(low, high - width), high))
            slices, positions = _merge_ranges(ranges, len(history.events))
            is_read = np.isfinite(ages := index.get_ages(history, slices, positions))
            rows, events = history.indices[slices[is_read]], history.events[positions[is_read]]
            ages, parts = ages[is_read], np.zeros((len(rows), PART_SIZE))
            if kind in causes:
                parts = compute_event_parts(inference, row, causes[kind], ages, responses[rows])
            parts[:, ENDING] = endings[kind]
            found.append((rows, events, np.full(len(rows), causes.get(kind, 0)), parts))
        return tuple(map(np.concatenate, zip(*found, strict=True)))


def _merge_ranges(
    ranges: list[tuple[np.ndarray, np.ndarray]], size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each distinct (row, position) between some `[rows]` bounds, all ≤ `size`."""
    groups, positions = expand_ranges(*map(np.concatenate, zip(*ranges, strict=True)))
    if len(ranges) == 1:
        return groups, positions
    row_count, stride = len(ranges[0][0]), size + 1
    keys: np.ndarray = groups % row_count * stride + positions
    return np.divmod(np.unique(keys), stride)

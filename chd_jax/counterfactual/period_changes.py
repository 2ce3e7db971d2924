"""Splits each mark's change between two periods into parts, tests them, and finds the time."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from chd_jax.counterfactual.period_parts import MarkParts
from chd_jax.counterfactual.steps import Cells, compute_deviances, measure_step, score_steps
from chd_jax.data.observed_log import ObservedLog
from chd_jax.models.links.effects import HOURS
from chd_jax.models.links.profiles import WEEKDAYS

CANDIDATE_COUNT = 64  # Times that a search tries, before it refines the best.
_BLOCKS_PER_PERIOD = 24
_MOMENT_COUNT = 2**17  # They measure how long each hour of the week was observed in each block.
_SCHEMA = {
    "effect": pl.Int64,
    "cause": pl.Int64,
    "change": pl.String,
    "before": pl.Float64,
    "after": pl.Float64,
    "excess_count": pl.Float64,
    "p_value": pl.Float64,
    "rhythm_count": pl.Float64,
    "expected_count": pl.Float64,
}


@dataclasses.dataclass(frozen=True, eq=False)
class Attribution:
    """A log's events, shared out among the parts of their marks' rates.

    Attributes:
      log: the events.
      times: `[events]`, in the data's unit.
      end: of observation, in that unit.
      marks: the parts of each mark.
    """

    log: ObservedLog
    times: np.ndarray
    end: float
    marks: list[MarkParts]

    @functools.cached_property
    def start(self) -> float:
        return float(self.times.min())

    def find_clearest_change(self) -> float:
        """Returns the time at which a step fits some part best."""
        edges = np.linspace(self.start, self.end, CANDIDATE_COUNT + 1)
        _, best, parts, column = max(
            (
                (scores.max(), int(scores.argmax()), parts, column)
                for parts, column, cells in self._iter_cells(self.marks, edges)
                for scores in [score_steps(cells)]
            ),
            key=lambda x: x[0],
        )
        inner = np.linspace(edges[best], edges[best + 2], CANDIDATE_COUNT + 1)[1:-1]
        edges = np.array([self.start, *inner, self.end])
        cells = [x for _, _, x in self._iter_cells([parts], edges)][column]
        return float(inner[compute_deviances(cells)[0].argmax()])

    def split_changes(self, since: float) -> pl.DataFrame:
        """Returns a row for each part. A mark's `excess_count`s add up to its whole change.

        With n events from e causes in each period, so w = n/e children for each, and with r the
        ratio of the periods' lengths, n₁ − r n₀ = w₀ (e₁ − r e₀) + (w₁ − w₀) e₁. The first term is
        the `volume`, and the second the `link`. A cause counts in the period in which its children
        are due. `rhythm_count` is the excess that is usual for the later period's hours and days.
        """
        lengths = since - self.start, self.end - since
        ratio, count = lengths[1] / lengths[0], _BLOCKS_PER_PERIOD
        edges = np.union1d(*(np.linspace(since, x, count + 1) for x in (self.start, self.end)))
        mark_counts = [np.bincount(self.times[x.events] >= since, minlength=2) for x in self.marks]
        rows: list[tuple[Any, ...]] = []
        for parts, column, cells in self._iter_cells(self.marks, edges, since):
            earlier, later = cells.counts.reshape(2, -1).sum(axis=1).tolist()
            step = measure_step(cells, count)
            if column == 0:
                rates, steady = (earlier / lengths[0], later / lengths[1]), ratio * earlier
                figures = step.p_value, step.expected_count - steady, step.expected_count
                rows.append((parts.mark, None, "background", *rates, later - steady, *figures))
                continue
            cause, masses = parts.causes[column - 1], cells.exposures.reshape(2, -1).sum(axis=1)
            shares: np.ndarray = masses / masses.sum().clip(1e-300)
            causes = (shares * mark_counts[cause].sum()).tolist()
            # A period with under half a cause shows no strength, so all of the change is volume.
            before = earlier / causes[0] if causes[0] >= 0.5 else None
            after = later / causes[1] if causes[1] >= 0.5 else None
            unchanged, p_value = later, 1.0
            if before is not None and after is not None:
                unchanged, p_value = before * causes[1], step.p_value
            figures = p_value, 0.0, unchanged
            rows.append((parts.mark, cause, "link", before, after, later - unchanged, *figures))
            rates, steady = tuple((mark_counts[cause] / lengths).tolist()), ratio * earlier
            rows.append(
                (parts.mark, cause, "volume", *rates, unchanged - steady, None, 0.0, steady)
            )
        return pl.DataFrame(rows, _SCHEMA, orient="row")

    def _iter_cells(
        self, marks: list[MarkParts], edges: np.ndarray, since: float | None = None
    ) -> Iterator[tuple[MarkParts, int, Cells]]:
        """Yields each part's index and cells. A link's exposure already holds any rhythm."""
        block_count, phase_count = len(edges) - 1, WEEKDAYS * HOURS if self.log.dated else 1

        def sum_cells(times: np.ndarray, weights: np.ndarray, clock: Any = None) -> np.ndarray:
            blocks, size = (
                edges[1:-1].searchsorted(times, "right"),
                1 if clock is None else phase_count,
            )
            phases = 0 if size == 1 else (clock // 3600 % size).astype(int)
            return np.bincount(blocks * size + phases, weights, block_count * size).reshape(
                -1, size
            )

        positions = (np.arange(_MOMENT_COUNT) + 0.5) / _MOMENT_COUNT * block_count
        moments = np.interp(positions, np.arange(len(edges)), edges)
        order = np.argsort(self.times, kind="stable")
        latest = order.take(self.times.searchsorted(moments, "right", order) - 1)
        widths = np.diff(edges)[positions.astype(int)] * block_count / _MOMENT_COUNT
        durations = sum_cells(moments, widths, moments + (self.log.clock - self.times)[latest])
        for parts in marks:
            times = self.times[parts.events]
            probabilities = parts.compute_probabilities(times, since)
            inflations = _compute_inflations(probabilities)
            for column, weights in enumerate(probabilities):
                if column == 0:
                    counts = sum_cells(times, weights, self.log.clock[parts.events])
                    exposures = durations
                else:
                    counts, draws = sum_cells(times, weights), parts.exposures[column]
                    exposures = sum_cells(draws.times, draws.steady_weights)
                squares = sum_cells(times, weights**2)[:, 0]
                yield parts, column, Cells(counts, exposures, squares, inflations.item(column))


def _compute_inflations(probabilities: np.ndarray) -> np.ndarray:
    """Returns `Cells.inflation` of each part, from the information on the logs of their factors."""
    information = probabilities @ probabilities.T + np.eye(len(probabilities))
    return np.maximum(np.linalg.inv(information).diagonal() * probabilities.sum(axis=1), 1)


def select_significant_parts(parts: pl.DataFrame, level: float, min_change: float) -> pl.DataFrame:
    """Adds `significant` to `split_changes`, and sorts the origins of changes first.

    Links and backgrounds are tested, with Bonferroni's correction. A `volume` is significant if its
    cause has a significant part in the same direction, so each leads upstream to an origin.
    """
    excess, is_volume = (
        pl.col("excess_count") - pl.col("rhythm_count"),
        pl.col("change") == "volume",
    )
    reference = pl.max_horizontal("expected_count", excess.abs().max().over("effect"))
    is_large = excess.abs() >= pl.max_horizontal(min_change * reference, 1)
    is_origin = is_large & (pl.col("p_value") < level / pl.count("p_value"))
    parts = parts.with_columns(depth=pl.when(is_origin).then(0))
    for depth in itertools.count(1):
        changed = parts.filter(depth=depth - 1).select(pl.struct(mark="effect", sign=excess.sign()))
        if changed.is_empty():
            break
        follows = pl.struct(mark="cause", sign=excess.sign()).is_in(changed.to_series().implode())
        is_reached = is_volume & is_large & follows
        parts = parts.with_columns(pl.coalesce("depth", pl.when(is_reached).then(depth)))
    parts = parts.sort("depth", -pl.col("excess_count").abs(), nulls_last=True, maintain_order=True)
    return parts.with_columns(significant=pl.col("depth").is_not_null())

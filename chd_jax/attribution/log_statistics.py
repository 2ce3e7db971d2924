"""Counts over a whole log that its report quotes: by mark, by hour, and by a cause's size."""

import functools
from typing import Any

import numpy as np
import polars as pl

from chd_jax.attribution.incidents import get_forest
from chd_jax.data.events import Events
from chd_jax.data.observed_log import DAY_SECONDS
from chd_jax.distillation.query_set import QuerySet
from chd_jax.models.links.effects import HOURS
from chd_jax.report.why_page import SizeEffect
from chd_jax.runs.encoded_log import EncodedLog

_SIZE_QUANTILES = (0.25, 0.5, 0.75, 0.9, 0.99)
_MAX_LINKS, _MAX_COLUMNS, _MAX_CATEGORIES = 60, 4, 6


def count_marks(read: EncodedLog, incidents: pl.DataFrame) -> pl.DataFrame:
    """Returns the `count` of each `mark` of the model, and the `incident_count` that it begins."""
    names, marks = read.run.encoding.mark_names, read.source.stream.marks
    roots = marks[incidents["_index"].to_numpy()]
    counts = (np.bincount(x, minlength=len(names)) for x in (marks, roots))
    return pl.DataFrame([names, *counts], ["mark", "count", "incident_count"]).filter(
        pl.col("count") > 0
    )


def find_schedules(
    questions: QuerySet,
    numbers: np.ndarray,
    statuses: pl.Series,
    min_share: float = 0.25,
    min_day_count: int = 7,
) -> pl.Series:
    """Returns a `Schedule` as a list for each target that was due at its time of day, else null.

    Args:
      questions: the targets.
      numbers: those that are described.
      statuses: theirs. Only one that the background accounts for can be due.
      min_share: of its mark's events, that come in its hour of the local day.
      min_day_count: the fewest days on which they come in that hour.
    """
    is_open = statuses.is_in(["activity", "simultaneous"]).to_numpy()
    schedules = np.zeros((len(numbers), 3), int)
    if questions.read.source.events.dated and is_open.any():
        offsets, counts, day_counts = _count_by_hour(questions.read)
        targets = questions.get_targets(numbers)
        nearest = targets.anchors if questions.events is None else targets.stop
        clock = questions.get_clock_times(numbers) + offsets[nearest]
        own_hours = (clock // (DAY_SECONDS / HOURS) % HOURS).astype(int)
        own = targets.marks * HOURS + own_hours
        totals = counts.reshape(-1, HOURS).sum(axis=1)[targets.marks]
        is_due = is_open & (counts[own] >= min_share * totals) & (day_counts[own] >= min_day_count)
        # Whole dates fall in two hours at most.
        has_times = counts.reshape(-1, HOURS).any(axis=0).sum() > 2
        schedules = np.stack([own_hours, counts[own], totals], 1) * (is_due * has_times)[:, None]
    lists = pl.Series(schedules).arr.to_list()
    return pl.select(pl.when(pl.Series(schedules[:, 1] > 0)).then(lists)).to_series()


@functools.lru_cache(maxsize=1)
def _count_by_hour(read: EncodedLog) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each event's UTC offset, and the events and distinct days in `[marks × hours]`."""
    events, size = read.source.events, len(read.run.encoding.mark_names) * HOURS
    offsets = np.zeros(len(events)) if events.utc_offsets is None else events.utc_offsets
    days, hours = np.divmod((events.times + offsets) // (DAY_SECONDS / HOURS), HOURS)
    cells = read.source.stream.marks.astype(int) * HOURS + hours.astype(int)
    distinct = pl.DataFrame({"cell": cells, "day": days}).unique()["cell"].to_numpy()
    return offsets, np.bincount(cells, minlength=size), np.bincount(distinct, minlength=size)


def measure_size_effects(read: EncodedLog, links: pl.DataFrame) -> list[SizeEffect]:
    """Returns the children of the likeliest raising `links`, by each attribute of their cause."""
    events, marks, forest = read.source.events, read.source.stream.marks, get_forest(read)
    if not (columns := _get_size_columns(events)):
        return []
    names, results = read.run.encoding.mark_names, []
    links = links.with_row_index().filter(direction="raises").head(_MAX_LINKS)
    for index, cause, effect in links.select("index", "cause", "effect").rows():
        causes, effects = (np.flatnonzero(marks == names.index(x)) for x in (cause, effect))
        forest.find_trees(effects)
        parents = forest.parents[effects]
        children = np.bincount(parents[parents >= 0], minlength=len(events))[causes]
        for name, values in columns.items():
            frame = pl.DataFrame({"value": values.gather(causes), "children": children})
            if len(rows := _group_by_size(frame.drop_nulls())) > 1:
                results.append(SizeEffect(index, name, rows))
    return results


def _get_size_columns(events: Events) -> dict[str, pl.Series]:
    """Returns the attributes that are shown, after the number that a binned mark stands for."""
    columns = {name: x for name, x in events.attributes.items() if name not in events.hidden}
    if "mark" in events.given and events.given["mark"].dtype.is_float():
        columns = {events.columns.get("mark", "value"): events.given["mark"]} | columns
    return dict(list(columns.items())[:_MAX_COLUMNS])


def _group_by_size(frame: pl.DataFrame) -> list[tuple[Any, Any, int, int]]:
    """Returns `SizeEffect.rows`: for ranges of a number, or for the commonest categories."""
    value = pl.col("value")
    summaries = value.min().alias("low"), value.max().alias("high"), pl.len(), pl.sum("children")
    if frame["value"].dtype.is_numeric() and len(frame):
        edges = np.quantile(frame["value"].to_numpy(), _SIZE_QUANTILES)
        groups = (
            frame.group_by(bin=pl.Series(edges.searchsorted(frame["value"])))
            .agg(summaries)
            .sort("bin")
        )
    else:
        groups = frame.group_by(bin=value).agg(summaries)
        groups = groups.sort("len", "bin", descending=[True, False]).head(_MAX_CATEGORIES)
    return groups.drop("bin").rows()

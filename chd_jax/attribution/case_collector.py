"""Chooses the answers and events that are shown, and gathers what their views need."""

import dataclasses
import functools

import numpy as np
import polars as pl

from chd_jax.attribution.incidents import add_incident_columns, build_incident_table, get_forest
from chd_jax.attribution.log_statistics import find_schedules
from chd_jax.data.encoding import UNKNOWN_MARK
from chd_jax.data.events import Events
from chd_jax.data.indexing import expand_ranges, rank_within_groups
from chd_jax.data.passthrough_columns import gather_passthrough_columns
from chd_jax.distillation.query_set import QuerySet
from chd_jax.report import sampling
from chd_jax.report.cases import Cases, find_user_columns
from chd_jax.report.overview import match_links
from chd_jax.runs.encoded_log import EncodedLog

MAX_BYTES = 14e6  # What the events may cost a page that holds them all.
SAMPLE_BYTES = 5e6
MAX_INCIDENT_EVENTS = 2000  # A sample holds only the earliest events of a larger incident.

_INCIDENT_SHARE = 0.4  # Of a sample, for the largest incidents.
_MAX_SHORT_LENGTH = 200  # A sample holds such a sequence whole, or not at all.
_RECENT_EVENTS, _MAX_RECENT_EVENTS = 12, 20_000  # Before each target, and in all.
_HISTOGRAM_BINS = 100


@dataclasses.dataclass(frozen=True, eq=False)
class CaseCollector:
    """Builds `Cases` from a table of answers. Its attributes are those of `Report`."""

    questions: QuerySet
    numbers: np.ndarray
    table: pl.LazyFrame
    roots: np.ndarray

    def collect_answers(self) -> Cases:
        """Returns the answers, or a sample, with their causes and the latest events before each."""
        table, numbers = self.table.with_columns(_link=pl.lit(None, pl.Int64)), self.numbers
        if len(numbers) * self._event_bytes > MAX_BYTES:
            count = int(SAMPLE_BYTES / self._event_bytes)
            numbers = sampling.rank_targets(table, count)["target"].to_numpy()
        return self._build_cases(table, numbers, numbers[:0])

    def collect_page(
        self, links: pl.DataFrame | None = None, incidents: pl.DataFrame | None = None
    ) -> Cases:
        """Returns the targets' whole sequences or, if those are too many, whole incidents.

        Args:
          links: those that are shown, for which a sample keeps examples. None for a few answers,
            which get only their own incidents and short sequences.
          incidents: the table of the targets' incidents, of which a sample keeps the largest.
        """
        read, forest = self.questions.read, get_forest(self.questions.read)
        events, table = read.source.events, self.table.with_columns(_link=pl.lit(None, pl.Int64))
        instances = np.zeros(0, int)
        if links is not None:
            table = match_links(self.table, links)
            table = table.with_columns(_link=pl.when("_is_supporting").then("_link"))
            instances = _find_rows(events, links.filter(cases=0)["_instances"].explode())
        targets = self._target_events
        is_asked = np.zeros(len(events.lengths), bool)
        is_asked[events.find_sequences(targets[targets >= 0])] = True
        sequences = np.flatnonzero(is_asked | bool(events.topology))
        other_count = max(events.lengths[sequences].sum() - len(targets), 0)
        total_bytes = len(targets) * self._event_bytes + other_count * sampling.EVENT_BYTES / 2
        if links is not None and total_bytes <= MAX_BYTES:
            numbers = self.numbers
            _, members = expand_ranges(events.offsets[sequences], events.offsets[sequences + 1])
        else:
            largest = np.zeros(0, int) if incidents is None else incidents["_index"].to_numpy()
            numbers, members = self._sample_units(table, largest)
        cases = self._build_cases(table, numbers, np.append(members, instances))
        roots = members[(forest.sizes[members] > 1)]
        shown = build_incident_table(read, roots[np.isin(roots, self.roots)])
        indices = cases.events["_index"].to_numpy()
        return dataclasses.replace(
            cases,
            events=cases.events.hstack(_describe_trees(read, indices)),
            sequences=_describe_sequences(events, indices),
            incidents=shown,
        )

    @functools.cached_property
    def _event_bytes(self) -> float:
        total = sampling.estimate_page_bytes(self.table)
        return max(total / max(len(self.numbers), 1), sampling.EVENT_BYTES)

    @functools.cached_property
    def _target_events(self) -> np.ndarray:
        """Each target's index in `source`, or −1 for a moment or an unknown mark."""
        if self.questions.events is None:
            return np.full(len(self.numbers), -1)
        return self.questions.read.positions[self.questions.events[self.numbers]]

    def _sample_units(
        self, table: pl.LazyFrame, largest_roots: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the chosen targets, and the events of their short sequences or incidents."""
        events, forest = self.questions.read.source.events, get_forest(self.questions.read)
        budget, targets = int(SAMPLE_BYTES / self._event_bytes), self._target_events
        if len(targets) == 0:
            return self.numbers, targets
        # Each event's unit is named by its first event. The last entry stands for event −1.
        is_short = (events.lengths <= _MAX_SHORT_LENGTH) & (not events.topology)
        firsts = np.repeat(np.where(is_short, events.offsets[:-1], -1), events.lengths)
        units = np.append(np.where(firsts < 0, forest.roots, firsts), len(events))
        costs = np.bincount(units).clip(max=MAX_INCIDENT_EVENTS)

        ranked = sampling.rank_targets(table, budget)
        by_number = np.argsort(self.numbers)
        examples = by_number[self.numbers[by_number].searchsorted(ranked["target"])]
        largest = units[largest_roots]
        largest = largest[costs[largest].cumsum() <= max(_INCIDENT_SHARE * budget, costs.max())]
        queue = np.append(largest, units[targets[examples]])
        is_new = pl.Series(queue).is_first_distinct().to_numpy() | (queue == len(events))
        is_within_budget = (costs[queue] * is_new).cumsum() <= budget
        is_within_budget[: len(largest)] = True

        members = np.flatnonzero(np.isin(units[:-1], queue[is_within_budget]))
        members = members[np.lexsort((events.times[members], units[members]))]
        members = members[rank_within_groups(units[members]) < MAX_INCIDENT_EVENTS]
        is_chosen = np.isin(targets, members)
        is_extreme = (ranked["rank"] == 0).to_numpy()
        is_chosen[examples[is_within_budget[len(largest) :] | is_extreme]] = True
        return self.numbers[is_chosen], members

    def _build_cases(self, table: pl.LazyFrame, numbers: np.ndarray, shown: np.ndarray) -> Cases:
        """Returns the answers `numbers`, with the events `shown` and those that answers name."""
        questions, read = self.questions, self.questions.read
        if len(numbers) < len(self.numbers):
            table = table.filter(pl.col("target").is_in(pl.Series(numbers).implode()))
        table = sampling.collect_compactly(table).lazy()
        answers = add_incident_columns(questions, table, self.numbers, self.roots).collect()
        events, numbers = read.source.events, answers["target"].to_numpy()
        targets = questions.get_targets(numbers)
        depth = min(_RECENT_EVENTS, _MAX_RECENT_EVENTS // max(len(np.unique(numbers)), 1))
        begin = np.maximum(targets.first, targets.stop - max(depth, 1))
        begin = np.where(targets.marks < 0, targets.stop, begin)  # An unknown mark has no history.
        named = pl.concat([answers[x] for x in ("row", "cause_row", "root_row")])
        _, recent = expand_ranges(begin, targets.stop)
        shown = np.unique(np.concatenate([shown, recent, _find_rows(events, named)]))

        kept = gather_passthrough_columns(events, shown, ()).values()
        names = find_user_columns(answers.columns)
        previous = np.append(-1, shown[:-1]).clip(events.offsets[events.find_sequences(shown)] - 1)
        frame = events.to_frame(shown).with_columns(
            *(column.alias(name) for name, column in zip(names, kept, strict=True)),
            _model_mark=get_mark_names(read, read.source.stream.marks[shown]),
            _clock=events.times[shown],
            _index=shown,
            _omitted=shown - previous - 1,
        )
        answers = answers.with_columns(
            _clock=questions.get_clock_times(numbers),
            _begin=shown.searchsorted(begin),
            _end=shown.searchsorted(targets.stop),
            _schedule=find_schedules(questions, numbers, answers["status"]),
        )
        return Cases(answers, frame)


def get_mark_names(read: EncodedLog, codes: np.ndarray) -> pl.Series:
    """The model's marks by name, where −1 is one that it does not know."""
    return pl.Series([*read.run.encoding.mark_names, UNKNOWN_MARK]).gather(codes)


def _find_rows(events: Events, rows: pl.Series) -> np.ndarray:
    return np.flatnonzero(np.isin(events.rows, rows.drop_nulls().to_numpy()))


def _describe_trees(read: EncodedLog, indices: np.ndarray) -> pl.DataFrame:
    """Returns the columns of `Cases.events` that come from the forest."""
    forest, rows = get_forest(read), read.source.events.rows
    forest.find_trees(indices)
    parents, roots = forest.parents[indices], forest.roots[indices]
    children, descendants = forest.count_offspring()
    return pl.DataFrame(
        {
            "_parent": pl.Series(rows[parents]).set(pl.Series(parents < 0), None),
            "_incident": pl.Series(rows[roots]).set(pl.Series(forest.sizes[roots] < 2), None),
            "_child_count": children[indices],
            "_descendant_count": descendants[indices],
        }
    )


def _describe_sequences(events: Events, shown: np.ndarray) -> pl.DataFrame:
    """Returns `Cases.sequences`, for the ascending events `shown`."""
    sequences, counts = np.unique(events.find_sequences(shown), return_counts=True)
    sequences = sequences[counts < events.lengths[sequences]]
    firsts, stops = events.offsets[sequences], events.offsets[sequences + 1]
    histograms = [
        np.histogram(events.times[first:stop], min(_HISTOGRAM_BINS, stop - first))[0].tolist()
        for first, stop in zip(firsts, stops, strict=True)
    ]
    columns = {
        "sequence": events.sequence_ids.gather(sequences),
        "event_count": stops - firsts,
        "start": events.times[firsts],
        "end": events.times[stops - 1],
        "start_time": events.to_frame(firsts)["time"],
        "end_time": events.to_frame(stops - 1)["time"],
        "histogram": pl.Series(histograms, dtype=pl.List(pl.Int64)),
    }
    return pl.DataFrame(columns)

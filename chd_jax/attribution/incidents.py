"""Incidents: the trees in which each event hangs from its most probable parent."""

import functools
from typing import Any

import numpy as np
import polars as pl

from chd_jax.data.indexing import expand_ranges
from chd_jax.data.targets import Targets, create_event_targets
from chd_jax.distillation.causes import create_candidate_source
from chd_jax.distillation.query_set import QuerySet
from chd_jax.runs.encoded_log import EncodedLog
from chd_jax.runtime.parts import map_windows
from chd_jax.scoring.candidates import NO_PARENT

_UNKNOWN = -2
_PARTS_PER_CALL = 2  # Of the search's size, under `links`. No subset is searched here.


class Forest:
    """The trees of one log. A sequence's are found when one of its events is first asked about.

    Attributes:
      parents: `[events]` of the log's `source`: an earlier event, or `NO_PARENT`.
      roots: `[events]`, the first event of each one's tree.
      sizes: `[events]`, the number of events in the tree of each root, and else 0.
    """

    def __init__(self, read: EncodedLog) -> None:
        self._read, count = read, len(read.source.events)
        self.parents, self.roots = np.full(count, _UNKNOWN), np.arange(count)
        self.sizes = np.zeros(count, int)

    def find_trees(self, events: np.ndarray) -> None:
        """Finds the trees of the sequences that hold `events`."""
        source, run = self._read.source, self._read.run
        sequences = np.unique(
            source.events.find_sequences(events[self.parents[events] == _UNKNOWN])
        )
        if len(sequences) == 0:
            return
        if source.events.topology:  # A tree can then span sequences.
            sequences = np.arange(len(source.events.lengths))
        offsets = source.events.offsets
        _, members = expand_ranges(offsets[sequences], offsets[sequences + 1])
        size = QuerySet(self._read).part_size * (
            _PARTS_PER_CALL if run.backend.has_background else 1
        )

        def find_part(numbers: np.ndarray, device: Any) -> np.ndarray:
            return find_parents(self._read, create_event_targets(source, members[numbers]), device)

        parents = map_windows(
            find_part, len(members), size, run.config.platform, "parents", "event"
        )
        self.roots[members] = np.where(parents == NO_PARENT, members, parents)
        while ((next_roots := self.roots[self.roots[members]]) != self.roots[members]).any():
            self.roots[members] = next_roots
        roots, counts = np.unique(next_roots, return_counts=True)
        self.sizes[roots], self.parents[members] = counts, parents

    def count_offspring(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns `[events]`: each one's children, and all its descendants, by pointer doubling."""
        count = len(self.parents)
        events = np.flatnonzero(self.parents >= 0)
        ancestors, sizes = self.parents.copy(), np.ones(count)
        children = np.bincount(ancestors[events], minlength=count)
        while len(events):
            sizes += np.bincount(ancestors[events], sizes[events], count)
            ancestors[events] = ancestors[ancestors[events]]
            events = events[ancestors[events] >= 0]
        return children, sizes.astype(int) - 1


@functools.lru_cache(maxsize=1)
def get_forest(read: EncodedLog) -> Forest:
    return Forest(read)


def find_parents(read: EncodedLog, targets: Targets, device: Any) -> np.ndarray:
    """Returns each target's most probable parent, or `NO_PARENT` if that is the background."""
    parents = np.full(len(targets.marks), NO_PARENT)
    has_history = (targets.stop > targets.first) | read.run.encoding.reads_neighbours
    if len(known := np.flatnonzero((targets.marks >= 0) & has_history)):
        candidate_source = create_candidate_source(read, len(parents), device)
        parents[known] = candidate_source.find_parents(targets.take(known))
    return parents


def find_roots(questions: QuerySet) -> np.ndarray:
    """Returns the root of each target's incident, as an event of `source`, or −1 if it is alone."""
    read, forest = questions.read, get_forest(questions.read)
    if questions.events is None:
        events = map_windows(
            lambda numbers, device: find_parents(read, questions.get_targets(numbers), device),
            len(questions),
            questions.part_size,
            read.run.config.platform,
            "parents",
        )
    else:
        events = read.positions[questions.events]
    forest.find_trees(events[events >= 0])
    roots = forest.roots[events]
    return np.where(
        (events >= 0) & ((forest.sizes[roots] > 1) | (questions.events is None)), roots, -1
    )


def add_incident_columns(
    questions: QuerySet, table: pl.LazyFrame, numbers: np.ndarray, roots: np.ndarray
) -> pl.LazyFrame:
    """Returns the `table` of the targets `numbers`, with their `roots` and their incidents."""
    is_member, events = roots >= 0, questions.read.source.events
    found = events.to_frame(roots[is_member]).drop("sequence").rename(lambda name: f"root_{name}")
    found = found.with_columns(incident="root_row", target=numbers[is_member]).unique("target")
    joined = table.join(found.lazy(), "target", how="left", maintain_order="left")
    has_chain = pl.col("root_row").ne_missing(pl.col("row"))
    joined = joined.with_columns(
        pl.when(has_chain).then(pl.col("root_row", "root_time", "root_mark"))
    )
    return joined.select(pl.exclude("target"), "target")


def build_incident_table(read: EncodedLog, roots: np.ndarray) -> pl.DataFrame:
    """Returns a row for each distinct incident among `roots`, the largest first.

    `_span` is its duration, and `_index` its root as an event of `source`.
    """
    forest, events = get_forest(read), read.source.events
    forest.find_trees(roots := np.unique(roots[roots >= 0]))
    indices = np.flatnonzero(np.isin(forest.roots, roots))
    members = {"root": forest.roots[indices], "index": indices, "time": events.times[indices]}
    groups = pl.DataFrame(members | {"sequence": events.find_sequences(indices)}).group_by("root")
    summaries = groups.agg(pl.col("index").sort_by("time", "index").last(), pl.n_unique("sequence"))
    _, lasts, sequence_counts = (x.to_numpy().astype(int) for x in summaries.sort("root"))
    first = events.to_frame(roots)
    table = first.select(
        incident="row",
        sequence="sequence",
        root_row="row",
        root_time="time",
        root_mark="mark",
        end_time=events.to_frame(lasts)["time"],
        event_count=pl.Series(forest.sizes[roots]),
        sequence_count=pl.Series(sequence_counts),
        _span=pl.Series(events.times[lasts] - events.times[roots]),
        _index=pl.Series(roots),
    )
    return table.sort("event_count", "incident", descending=[True, False])

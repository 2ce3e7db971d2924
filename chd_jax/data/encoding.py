"""What training learns about a log's marks and clock, and applies to every later log."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from chd_jax.config import DataSettings
from chd_jax.data.events import Events
from chd_jax.data.kinds import Split, assign_kinds, get_kind_marks
from chd_jax.data.splitting import find_splits
from chd_jax.data.stream import MIN_GAP, Calendar, EventFeatures, Stream
from chd_jax.data.ties import (
    compute_canonical_order,
    compute_jittered_gaps,
    compute_ticks,
    infer_coarse_tick,
    infer_tick,
    is_tied_to_previous,
)
from chd_jax.errors import InputError

POOLED_MARK = "(other)"
UNKNOWN_MARK = "(unknown)"
_WEEK = 7 * 86_400.0
_LONG_GAP = 3 / 168  # In weeks.
_FIRST_MONDAY = 4 / 7  # In weeks after 1970 began.


@dataclasses.dataclass(frozen=True)
class Encoding:
    """Turns events into what a model reads.

    Attributes:
      mark_names: the model's marks.
      pooled: how many rare marks share the last of them.
      tick: the resolution of the times; 0 if they look continuous.
      tie_gap: what an ordered tie counts as where there is no tick: the smallest gap in training.
      scale: the model's unit of time: the mean gap in training, in the data's unit.
      seed: seeds the spreading of ordered ties.
      dated: whether the times were dates.
      simultaneous: whether the events of one tick are simultaneous, and not in the rows' order.
      week: the length of a week in the data's unit, if the model reads the calendar; else 0.
      attributes: the columns that the model was given.
      splits: how those that matter divide the marks into kinds.
      divides_pool: whether a pooled mark is quoted its share of the pool's rate, and not all of it.
      reads_neighbours: whether the model reads the events of neighbouring sequences.
    """

    mark_names: tuple[str, ...]
    pooled: int = 0
    tick: float = 0.0
    tie_gap: float = 0.0
    scale: float = 1.0
    seed: int = 0
    dated: bool = False
    simultaneous: bool = False
    week: float = 0.0
    attributes: tuple[str, ...] = ()
    splits: tuple[Split, ...] = ()
    divides_pool: bool = False
    reads_neighbours: bool = False

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Undoes `dataclasses.asdict` and JSON, which turn tuples into lists."""
        splits = [Split(*x) for x in stored.get("splits", ())]
        fields = {**stored, "splits": [x._replace(categories=tuple(x.categories)) for x in splits]}
        return cls(**{k: tuple(x) if isinstance(x, list) else x for k, x in fields.items()})  # type: ignore[arg-type]

    @property
    def num_kinds(self) -> int:
        return len(self.mark_names) + len(self.splits)

    @property
    def kind_marks(self) -> np.ndarray:
        """The mark of each kind, and then again for the neighbours' events if those are read."""
        return np.tile(get_kind_marks(self.splits, len(self.mark_names)), 1 + self.reads_neighbours)

    @classmethod
    def from_events(cls, events: Events, train: Events, settings: DataSettings) -> Self:
        """Takes the marks and the tick from the whole log, and the scale from its training part."""
        gaps = train.compute_gaps()
        scale = float(gaps.mean())
        if scale == 0:
            raise InputError(
                "No time passes within any training sequence. Check --time and --sequence."
            )
        names, pooled, max_marks = events.mark_names, 0, settings.max_marks
        if 0 < max_marks < len(names):
            counts = np.bincount(train.marks, minlength=len(names))
            common = np.sort(np.argsort(-counts, kind="stable")[: max_marks - 1])
            kept = [names[i] for i in common if names[i] != POOLED_MARK]
            names, pooled = (*kept, POOLED_MARK), len(names) - len(kept)
        tie_gap = float(gaps[gaps > 0].min())
        tick = infer_coarse_tick(events) if settings.simultaneous else infer_tick(events)
        plain = cls(
            names,
            pooled,
            tick,
            tie_gap,
            scale,
            settings.split_seed,
            events.dated,
            settings.simultaneous,
            _WEEK * events.dated,
        )
        splits = find_splits(train, plain.encode_marks(train), len(names))
        return dataclasses.replace(
            plain,
            attributes=tuple(train.attributes),
            splits=splits,
            divides_pool=True,
            reads_neighbours=events.topology is not None,
        )

    def sort_events(self, events: Events) -> np.ndarray:
        """The indices of the events that the model reads, in the order in which it reads them.

        It skips the marks that the model does not know.
        """
        order = compute_canonical_order(events) if self.simultaneous else np.arange(len(events))
        return order[self.encode_marks(events)[order] >= 0]

    def encode_events(self, events: Events) -> Stream:
        """Arranged `events`, as the model reads them."""
        if events.dated != self.dated:
            trained, given = ("dates", "numbers") if self.dated else ("numbers", "dates")
            raise InputError(
                f"The run was trained on times that are {trained}, but these are {given}, so the "
                f"units may differ. Give the times as {trained}, or train on this log."
            )
        gaps = compute_jittered_gaps(events, 0 if self.simultaneous else self.tick, self.seed)
        if not self.simultaneous:
            gaps = np.where(gaps == 0, self.tie_gap, gaps)
        gaps = np.where(events.is_first(), 0, np.maximum(gaps / self.scale, MIN_GAP)).astype(
            np.float32
        )
        ticks, tied = None, is_tied_to_previous(events)
        if self.simultaneous and (self.tick or tied.any()):
            ticks = compute_ticks(gaps, tied, self.tick / self.scale)
        calendar = None
        if self.week:
            clock = (events.times / self.week - _FIRST_MONDAY) % 1
            week = np.broadcast_to(np.float32(self.week / self.scale), clock.shape)
            sparse = week > 0 if self.scale > _LONG_GAP * self.week else None
            calendar = Calendar(np.float32(clock), week, sparse)
        marks, kinds = self.encode_marks(events), None
        if lacking := [x.attribute for x in self.splits if x.attribute not in events.attributes]:
            raise InputError(
                f"The model reads the attribute {lacking[0]!r}, which these events lack. Read them "
                f"with attributes={list(self.attributes)}."
            )
        if self.splits:
            kinds = assign_kinds(marks, events.attributes, self.splits, len(self.mark_names))
        return Stream(marks, gaps, EventFeatures(ticks, calendar, kinds))

    def encode_marks(self, events: Events) -> np.ndarray:
        """The model's mark for each event; −1 where it has none."""
        return self.encode_names(events.mark_names)[events.marks]

    def encode_names(self, names: Sequence[str]) -> np.ndarray:
        """The model's mark for each name; −1 where it has none."""
        known = {name: index for index, name in enumerate(self.mark_names)}
        other = len(known) - 1 if self.pooled else -1
        return np.array([known.get(name, other) for name in names], np.int32)

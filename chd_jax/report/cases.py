"""The answers of `why`, read from frames one at a time."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import polars as pl

STATUSES = ("explained", "surprising", "diffuse", "simultaneous", "activity", "spontaneous")
STARTS_ANSWER = pl.col("target").ne_missing(pl.col("target").shift())
CELL_WIDTH = 300  # The most that a page shows of a kept value.

_OUR_TWINS = ("sequence", "row", "time", "mark")


class Event(NamedTuple):
    """A target, or an event before it."""

    row: int | None  # None for a moment.
    time: Any
    mark: Any
    model_mark: str
    delay: float  # From it to the target.
    columns: Mapping[str, Any] = {}  # The kept columns and the attributes.
    sequence: str | None = None  # If it is not the target's.


class Schedule(NamedTuple):
    """An hour of the local day that holds much of a mark's events."""

    hour: int
    hour_count: int
    mark_count: int


class Case(NamedTuple):
    """One answer. The rates are None where the model does not know the mark."""

    number: int
    sequence: str
    status: str
    rate: float | None
    rate_without: float | None
    baseline: float | None
    target: Event
    listed: list[Event]  # The strongest first.
    root: Event | None  # The first of the chain of causes, if it is not the strongest cause.
    clock: float
    recent: range  # Where the latest events before it lie in `Cases.events`.
    partner_mark: Any = None  # Of the event of the same tick that it comes together with.
    schedule: Schedule | None = None  # If it has no reasons, and came in such an hour.

    @property
    def is_moment(self) -> bool:
        return self.target.row is None

    @property
    def lift(self) -> float:
        """The log of the factor by which the whole history changes the rate."""
        return math.log(self.rate / self.baseline) if self.rate and self.baseline else 0.0

    @property
    def survival_probability(self) -> float | None:
        """That it would still have come without its reasons. None unless those raise its rate."""
        ratio = self._compute_rate_ratio()
        return ratio if ratio is not None and ratio <= 1 else None

    @property
    def held_back_share(self) -> float | None:
        """The share of such events that its reasons prevent. None unless those lower its rate."""
        ratio = self._compute_rate_ratio()
        return 1 - 1 / ratio if ratio is not None and ratio > 1 else None

    def _compute_rate_ratio(self) -> float | None:
        without = self.baseline if self.status == "diffuse" else self.rate_without
        if not self.rate or without is None or not (self.listed or self.status == "diffuse"):
            return None
        return without / self.rate


@dataclasses.dataclass(frozen=True)
class Cases:
    """Some answers, and the events around them.

    Attributes:
      answers: rows of the table of `why`, with more columns. `_model_mark` and `_cause_model_mark`
        are the marks as the model sees them, `_clock` the time as a number, and
        `events[_begin:_end]` the latest events before the target. `_schedule` is a `Schedule` as a
        list, and `_link` the link that the row bears out.
      events: the `sequence`, `row`, `time`, `mark`, `_model_mark`, `_clock` and kept columns of
        those and of every event that an answer names, sequence by sequence. `_omitted` counts the
        events that are left out just before each. `_parent` and `_incident` are rows, and
        `_child_count` and `_descendant_count` count over the whole log. With `_window` in both
        frames, each window has its own events and clock.
      sequences: those of which `events` has only a part, each with its `sequence`, `event_count`,
        `start_time`, `end_time`, their clocks `start` and `end`, and a `histogram`.
      incidents: the rows of the incident table that `events` holds.
    """

    answers: pl.DataFrame
    events: pl.DataFrame
    sequences: pl.DataFrame | None = None
    incidents: pl.DataFrame | None = None

    @property
    def columns(self) -> list[str]:
        return find_user_columns(self.answers.columns)

    def __iter__(self) -> Iterator[Case]:
        answers, columns = self.answers, self.columns
        has_chain = answers["status"].is_in(["explained", "diffuse"])
        chains = answers.get_column("root_row", default=pl.Series([None] * len(answers)))
        roots = self.events.filter(self.events["row"].is_in(chains.filter(has_chain).implode()))
        by_row = {row["row"]: row for row in roots.iter_rows(named=True)}
        rows = answers.iter_rows(named=True)
        for _, group in itertools.groupby(rows, operator.itemgetter("target")):
            yield _build_case(list(group), by_row, columns)

    def get_recent_events(self, case: Case) -> list[Event]:
        """The latest events before a target."""
        events = self.events.slice(case.recent.start, len(case.recent))
        rows = events.select("row", "time", "mark", "_model_mark", case.clock - pl.col("_clock"))
        return [Event(*row) for row in rows.iter_rows()]


def find_user_columns(names: list[str]) -> list[str]:
    """The kept columns and the attributes: those that have a twin for the cause."""
    return [name for name in names if f"cause_{name}" in names and name not in _OUR_TWINS]


def _build_case(
    rows: list[dict[str, Any]], roots: Mapping[int, dict[str, Any]], columns: list[str]
) -> Case:
    first, root = rows[0], None

    def build_event(row: dict[str, Any], prefix: str, delay: float) -> Event:
        sequence = row.get(f"{prefix}sequence")
        return Event(
            row[f"{prefix}row"],
            row[f"{prefix}time"],
            row[f"{prefix}mark"],
            row[f"_{prefix}model_mark"],
            delay,
            {name: row.get(prefix + name) for name in columns},
            None if sequence == first["sequence"] else sequence,
        )

    is_caused = first["status"] in ("explained", "diffuse")
    if is_caused and first.get("root_row") not in (None, first["cause_row"]):
        row = roots[first["root_row"]]
        root = build_event(row, "", first["_clock"] - row["_clock"])
    return Case(
        first["target"],
        str(first["sequence"]),
        first["status"],
        first["rate"],
        first["rate_without"],
        first["baseline"],
        build_event(first, "", 0.0),
        [build_event(x, "cause_", x["delay"]) for x in rows if x["cause_row"] is not None],
        root,
        first["_clock"],
        range(first["_begin"], first["_end"]),
        first.get("partner_mark"),
        Schedule(*first["_schedule"]) if first.get("_schedule") else None,
    )

"""What a call of `why` asks, and the table of its answers."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Self, cast

import numpy as np
import polars as pl

from chd_jax.data.passthrough_columns import gather_passthrough_columns
from chd_jax.data.read_events import read_moment
from chd_jax.data.targets import (
    Targets,
    create_event_targets,
    create_moment_targets,
    find_names,
    find_rows,
)
from chd_jax.distillation.causes import (
    ACTIVITY,
    SIMULTANEOUS,
    SPONTANEOUS,
    STATUSES,
    Causes,
    find_causes,
)
from chd_jax.errors import InputError
from chd_jax.runs.encoded_log import EncodedLog
from chd_jax.runs.run import Run
from chd_jax.runtime.parts import map_windows
from chd_jax.search.methods import METHODS

Marks = str | Iterable[str] | None
Rows = int | Iterable[int] | None
Moments = tuple[Any, Any] | Sequence[tuple[Any, Any]] | None

# The table's own columns, which a column of the log must not take.
_RESERVED_COLUMNS = (
    *("sequence", "row", "time", "mark", "status", "target", "rate", "rate_without", "baseline"),
    *("delay", "effect", "probability", "partner_row", "partner_mark", "incident"),
)
_ADDITIVE_PART_SIZE, _LINKS_PART_SIZE = 2048, 32_768


@dataclasses.dataclass(frozen=True, eq=False)
class QuerySet:
    """Events of a log, or else marks at moments.

    Attributes:
      events: their indices in the log; None for moments.
      moments: the moments as the model is asked about them.
      labels: each moment's `sequence`, `row`, `time` and `mark`, and its time as a `clock`.
    """

    read: EncodedLog
    events: np.ndarray | None = None
    moments: Targets | None = None
    labels: pl.DataFrame | None = None

    @classmethod
    def from_request(cls, read: EncodedLog, marks: Marks, rows: Rows, at: Moments) -> Self:
        """The events with these marks and rows, all by default; or the marks at these moments."""
        names = [marks] if isinstance(marks, str) else marks and list(dict.fromkeys(marks))
        if at is not None:
            if rows is not None:
                raise InputError("Ask about rows or about a moment, not about both.")
            return cls(
                read, None, *_parse_moments(read, list(names or read.run.encoding.mark_names), at)
            )
        log = read.log
        events = read.order if rows is None else find_rows(log, rows)
        if names is not None:
            requested = find_names("mark", list(names), log.mark_names)
            events = events[np.isin(log.marks[events], requested)]
        if len(events) == 0:
            raise InputError("No event has one of those marks, at those rows. Ask for more.")
        return cls(read, events)

    def __len__(self) -> int:
        return len(self.events if self.labels is None else self.labels)  # type: ignore[arg-type]

    @property
    def part_size(self) -> int:
        run = self.read.run
        if run.backend.reads_whole_history:
            return _LINKS_PART_SIZE if run.backend.has_background else _ADDITIVE_PART_SIZE
        return METHODS["refined"].get_batch_size(run.config.window.history, run.config.platform)

    def get_targets(self, numbers: np.ndarray) -> Targets:
        """These of the questions, as the model is asked them."""
        if self.events is None:
            assert self.moments
            return self.moments.take(numbers)
        positions = self.read.positions[self.events[numbers]]
        targets = create_event_targets(self.read.source, np.maximum(positions, 0))
        return targets._replace(marks=np.where(positions < 0, -1, targets.marks))

    def get_clock_times(self, numbers: np.ndarray) -> np.ndarray:
        """When each of these questions is about, on the clock of the log's `times`."""
        if self.labels is not None:
            return self.labels["clock"].to_numpy()[numbers]
        return self.read.log.times[cast(np.ndarray, self.events)[numbers]]

    def find_answers(self, numbers: np.ndarray, device: Any, method: str = "refined") -> Causes:
        causes = find_causes(self.read, self.get_targets(numbers), device, method)
        is_open = np.isin(causes.statuses, [SPONTANEOUS, ACTIVITY])
        is_paired = is_open & (self.get_partners(numbers) >= 0)
        return causes._replace(statuses=np.where(is_paired, SIMULTANEOUS, causes.statuses))

    def get_partners(self, numbers: np.ndarray) -> np.ndarray:
        """Returns, for each question, the event of `source` that comes together with it, or −1."""
        if self.events is None:
            return np.full(len(numbers), -1)
        indices = self.read.positions[self.events[numbers]]
        return np.where(indices < 0, -1, self.read.simultaneity.partners[indices])

    def find_all_answers(self, method: str = "refined") -> Causes:
        def process_part(numbers: np.ndarray, device: Any) -> Causes:
            return self.find_answers(numbers, device, method)

        return map_windows(
            process_part, len(self), self.part_size, self.read.run.config.platform, "why", "event"
        )

    def build_table(self, numbers: np.ndarray, causes: Causes) -> pl.DataFrame:
        """A row for each of these targets and each event that it lists, without its incident."""
        log, events = self.read.log, self.read.source.events
        if self.labels is not None:
            targets = self.labels[numbers]
            names = targets["mark"]
            own = {
                name: x.clear(len(numbers))
                for name, x in gather_passthrough_columns(
                    log, numbers[:0], _RESERVED_COLUMNS
                ).items()
            }
        else:
            indices = cast(np.ndarray, self.events)[numbers]
            targets, own = (
                log.to_frame(indices),
                gather_passthrough_columns(log, indices, _RESERVED_COLUMNS),
            )
            names = pl.Series(log.mark_names).gather(log.marks[indices])
        shares = self.read.compute_pool_shares(names)
        columns = {name: targets[name] for name in ("sequence", "row", "time", "mark")}
        columns["status"] = pl.Series(STATUSES).gather(causes.statuses)
        for name in ("rate", "rate_without", "baseline"):
            rates = shares * np.exp(getattr(causes, name)) / self.read.run.encoding.scale
            columns[name] = pl.Series(rates, nan_to_null=True)
        given = events.to_frame(causes.events).to_dict()
        sequences = given.pop("sequence")
        listed = {f"cause_{name}": x for name, x in given.items()}
        listed["delay"] = pl.Series(
            self.get_clock_times(numbers)[causes.target_indices] - events.times[causes.events]
        )
        listed["effect"] = pl.Series(causes.effects)
        listed["probability"] = pl.Series(causes.probabilities, nan_to_null=True)
        listed["cause_sequence"] = sequences
        theirs = {
            f"cause_{name}": x
            for name, x in gather_passthrough_columns(
                events, causes.events, _RESERVED_COLUMNS
            ).items()
        }

        target_indices = pl.Series(causes.row_targets)
        lists = (causes.sizes > 0)[target_indices]
        positions = pl.Series(np.cumsum(lists) - 1).set(pl.Series(~lists), None)
        partners = self.get_partners(numbers)
        named = events.to_frame(partners.clip(0)).select(partner_row="row", partner_mark="mark")
        paired = named.select(pl.when(pl.Series(partners >= 0)).then(pl.all())).to_dict()
        own["target"] = pl.Series(numbers)
        groups = (
            (columns, target_indices),
            (listed, positions),
            (own, target_indices),
            (theirs, positions),
            (paired, target_indices),
        )
        return pl.DataFrame(
            {name: x.gather(rows) for group, rows in groups for name, x in group.items()}
        )


def _parse_moments(read: EncodedLog, names: list[str], at: Any) -> tuple[Targets, pl.DataFrame]:
    log, encoding = read.log, read.run.encoding
    pairs = [at] if len(at) and not isinstance(at[0], tuple | list) else list(at)
    if isinstance(at, str) or not pairs or any(len(pair) != 2 for pair in pairs):
        raise InputError("A moment is a sequence and a time, as in --at=SEQUENCE,TIME.")
    known = read.mark_names
    names = [known[position] for position in find_names("mark", names, known)]
    sequences = find_names("sequence", [pair[0] for pair in pairs], log.sequence_ids)
    like = read.run.data["options"] if isinstance(read.run, Run) else {}
    times = np.array(
        [read_moment(log, x[1], i, like) for i, x in zip(sequences, pairs, strict=True)]
    )
    each = np.repeat(np.arange(len(pairs)), len(names))
    marks = np.tile(encoding.encode_names(names), len(pairs))
    labels = pl.DataFrame(
        {
            "sequence": log.sequence_ids.gather(sequences[each]),
            "row": pl.repeat(None, len(each), dtype=pl.Int64, eager=True),
            "time": pl.Series([str(x[1]) for x in pairs] if log.dated else times)[each],
            "mark": names * len(pairs),
            "clock": times[each],
        }
    )
    return create_moment_targets(read.source, encoding, sequences[each], times[each], marks), labels

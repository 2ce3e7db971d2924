"""What to fix first and the largest incidents, in words, with what a replay assumes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from chd_jax.report import sentences, wording
from chd_jax.report.about import About

MAX_SHOWN = 3
ASSUMPTION = (
    "This assumes that no unrecorded cause lies behind both what is prevented and what follows it, "
    "and that schedules and busy periods stay as they were."
)
NO_FIXES = "There is no kind of event whose prevention would clearly have avoided others."
RUNAWAY = "The replay ran away and was stopped, so the counts that rise are only lower bounds."


class Extrapolation(NamedTuple):
    """Why the log has next to no comparable case without a mark."""

    mark: str
    share: float  # Of the sequences that have it or, with a `cause`, of that mark's events.
    cause: str | None


class Fix(NamedTuple):
    """A row of the impact table, and whether its replay extrapolates."""

    row: Mapping[str, Any]
    extrapolation: Extrapolation | None


class Decisions(NamedTuple):
    """The top of the impact table and of the incident table.

    Attributes:
      fixes: the marks whose prevention clearly avoids the most, or None if there is no replay.
      targets: the marks that they count, or none for all.
      incidents: the largest, each with `_marks`, the count of each mark in it. Its `sequence` is
        None if the log has only one.
      incident_count: how many there are.
      member_count: how many events they hold.
    """

    fixes: Sequence[Fix] | None
    targets: Sequence[str]
    incidents: Sequence[Mapping[str, Any]]
    incident_count: int
    member_count: int


def quote_mark(mark: object, about: About) -> str:
    return wording.quote_text(sentences.format_label(mark, about))


def format_estimate(value: float) -> str:
    """A count of events, with a decimal only where it is small."""
    return f"{round(value, 1) + 0.0:g}" if abs(value) < 10 else f"{value:,.0f}"


def format_interval(low: float, high: float) -> str:
    return f"90% interval {format_estimate(low)} to {format_estimate(high)}"


def describe_extrapolation(found: Extrapolation, about: About) -> str:
    mark, share = quote_mark(found.mark, about), wording.format_percent(found.share)
    if found.cause is None:
        reason = f"{share} of the sequences have {mark}"
    else:
        reason = f"{mark} follows {share} of the {quote_mark(found.cause, about)} events"
    return f"This extrapolates: {reason}, so the log hardly shows what happens without it."


def describe_fix(fix: Fix, targets: Sequence[str], about: About) -> tuple[str, str]:
    """Returns what preventing a mark would have avoided, and any reasons to doubt that."""
    row, counted = fix.row, "other events"
    if targets:
        counted = f"events of {wording.list_marks(x for x in targets if x != row['mark'])}"
    mark, count = quote_mark(row["mark"], about), wording.format_count(row["count"], "event")
    claim = (
        f"Preventing {mark} ({count}) would have avoided {format_estimate(row['avoided'])} "
        f"{counted} ({format_interval(row['avoided_low'], row['avoided_high'])})."
    )
    caveats = [
        fix.extrapolation and describe_extrapolation(fix.extrapolation, about),
        row["_is_runaway"]
        and "The replay ran away and was stopped, so this is only an upper bound.",
    ]
    return claim, " ".join(filter(None, caveats))


def describe_incident(row: Mapping[str, Any], about: About) -> tuple[str, str, str]:
    """Returns phrases on an incident's size, its root and its marks."""
    marks = [f"{count:,} {quote_mark(mark, about)}" for mark, count in row["_marks"][:MAX_SHOWN]]
    if rest := sum(count for _, count in row["_marks"][MAX_SHOWN:]):
        marks.append(f"{rest:,} more")
    size = f"{row['event_count']:,} events over {sentences.format_span(row['_span'], about)}"
    root = f"from {quote_mark(row['root_mark'], about)}"
    if row["sequence_count"] > 1:
        size += f" in {row['sequence_count']:,} sequences"
    if row["sequence"] is not None:
        root += f" in sequence {wording.quote_text(row['sequence'])}"
    root += f" at {sentences.format_time(row['root_time'])} (row {row['root_row']}):"
    return size, root, f"{wording.enumerate_words(marks)}."


def format_decisions(decisions: Decisions, about: About) -> list[list[str]]:
    """Returns paragraphs for a terminal, each a list of lines."""

    def format_numbered_list(lines: Sequence[str]) -> list[str]:
        return [f"{number}. {line}" for number, line in enumerate(lines, start=1)]

    paragraphs = []
    if decisions.fixes:
        parts = (describe_fix(fix, decisions.targets, about) for fix in decisions.fixes)
        lines = [" ".join(x).strip() for x in parts]
        paragraphs.append(["What to fix first:", *format_numbered_list(lines), ASSUMPTION])
    elif decisions.fixes is not None and decisions.targets:
        paragraphs.append([NO_FIXES])
    if decisions.incidents:
        count = wording.format_count(decisions.incident_count, "incident")
        lines = ["{}, {} {}".format(*describe_incident(row, about)) for row in decisions.incidents]
        heading = f"{decisions.member_count:,} events form {count}. The largest:"
        paragraphs.append([heading, *format_numbered_list(lines)])
    return paragraphs

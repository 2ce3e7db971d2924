"""What changed between two periods, as sentences and as a page."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from chd_jax.report import sentences, wording
from chd_jax.report.about import About
from chd_jax.report.decisions import format_estimate, quote_mark
from chd_jax.report.document import render_document
from chd_jax.report.step_chart import compute_chart_layout, format_period

MAX_FINDINGS_IN_PAGE = 50
_MAX_FINDINGS_IN_TEXT = 8
_MAX_PARTS = 4  # Of one finding.
_MAX_TABLE_ROWS = 200
_MIN_MENTIONED_SHARE = 0.1  # Of a mark's change, for a part that is not significant.
_WEEK_SECONDS = 7 * 86_400
_DATED_UNITS = {"a minute": 60, "an hour": 3600, "a day": 86_400, "a week": _WEEK_SECONDS}
_DATED_UNITS |= {"a year": 31_557_600}
_UNDATED_UNITS = {"a time unit": 1} | {f"in {10**x:,} time units": 10**x for x in range(1, 19)}
_METHOD = (
    "A change is counted against the earlier period's mean rate. The reasons are the model's: "
    "something that the log does not record may lie behind both events."
)


class Changes(NamedTuple):
    """What a comparison of two periods found.

    Attributes:
      parts: the table of `diff`, with `rhythm_count`, the excess that the calendar accounts for.
      counts: each mark's events in the two periods.
      cases: events of the significant parts.
      curves: each changed mark's `observed` counts from each `time` on, and its `earlier` mean.
      bounds: the log's start, the start of the later period, and the end of observation.
      lengths: of the two periods, in the data's unit.
      is_given: whether the caller named the time, or else a search found it.
    """

    parts: pl.DataFrame
    counts: Mapping[str, Sequence[int]]
    cases: pl.DataFrame
    curves: pl.DataFrame
    bounds: Sequence[Any]
    lengths: tuple[float, float]
    is_given: bool

    @property
    def changed_marks(self) -> list[str]:
        """The marks with a significant part, those with an origin first."""
        return self.parts.filter("significant")["effect"].unique(maintain_order=True).to_list()


class Finding(NamedTuple):
    """One mark's change. Each of `reasons` is a sentence and its row of the table, or None."""

    mark: str
    claim: str
    reasons: list[tuple[str, Mapping[str, Any] | None]]


def format_moment(time: Any) -> str:
    if isinstance(time, datetime.datetime):
        return f"{time:%Y-%m-%d %H:%M:%S}".removesuffix(":00") + " UTC"
    return sentences.format_time(time)


def describe_periods(changes: Changes, about: About) -> str:
    count, since = len(changes.changed_marks), format_moment(changes.bounds[1])
    if not (count or changes.is_given):
        return "Nothing clearly changes at any time in this log."
    earlier, later = (sentences.format_span(x, about) for x in changes.lengths)
    subject = wording.format_count(count, "kind") + " of event" if count else "Nothing clearly"
    found = "" if changes.is_given else f"The clearest change is at {since}. "
    start = since if changes.is_given else "then"
    return f"{found}{subject} changed in the {later} from {start}, against the {earlier} before."


def describe_finding(changes: Changes, mark: str, about: About) -> Finding:
    parts, (earlier, later) = changes.parts.filter(effect=mark), changes.counts[mark]
    total, name = float(parts["excess_count"].sum()), quote_mark(mark, about)
    rates = _format_rates(earlier / changes.lengths[0], later / changes.lengths[1], about)
    claim = f"{name} {'rose' if total > 0 else 'fell'} by {format_estimate(abs(total))}, {rates}."
    if earlier == 0:
        claim = f"{name} is new, with {wording.format_count(later, 'event')}."
    elif later == 0:
        claim = f"{name} stopped, where {format_estimate(-total)} more were due."
    size = pl.col("excess_count").abs()
    shown = parts.filter(pl.col("significant") | (size >= _MIN_MENTIONED_SHARE * size.max()))
    shown = shown.sort("significant", size, descending=True).head(_MAX_PARTS)
    reasons: list[tuple[str, Mapping[str, Any] | None]] = [
        (sentence, row) if row["significant"] else (f"Perhaps {sentence}", None)
        for row in shown.iter_rows(named=True)
        for sentence in [_describe_part(row, about)]
    ]
    rest = total - float(shown["excess_count"].sum())
    if abs(rest) >= max(_MIN_MENTIONED_SHARE * abs(total), 1):
        reasons.append((f"{_format_excess(rest)} in smaller parts.", None))
    return Finding(mark, claim, reasons)


def list_notes(changes: Changes, about: About) -> list[str]:
    if not changes.changed_marks:
        return []
    is_brief = (
        about.dated and 86_400 < sum(changes.lengths) < _WEEK_SECONDS + min(changes.lengths) / 2
    )
    brief = "The periods share few weekdays, so a weekly rhythm would show as a change."
    return [*[brief] * is_brief, _METHOD]


def format_changes(changes: Changes, about: About) -> str:
    """For a terminal: the periods, each finding with its reasons, and what they rest on."""
    marks, blocks = changes.changed_marks, [about.caveats, [describe_periods(changes, about)]]
    for number, mark in enumerate(marks[:_MAX_FINDINGS_IN_TEXT], start=1):
        finding = describe_finding(changes, mark, about)
        blocks.append([f"{number}. {finding.claim}", *(f"   {x}" for x, _ in finding.reasons)])
    if (rest := len(marks) - _MAX_FINDINGS_IN_TEXT) > 0:
        blocks.append([f"The table and the page have {rest:,} more."])
    return wording.join_paragraphs([*blocks, list_notes(changes, about)])


def render_changes_page(changes: Changes, about: About) -> str:
    marks = changes.changed_marks[:MAX_FINDINGS_IN_PAGE]

    def list_cases(part: Mapping[str, Any]) -> list[dict[str, Any]]:
        keys = (pl.col(x).eq_missing(part[x]) for x in ("effect", "cause", "change"))
        return changes.cases.filter(keys).to_dicts()

    def format_values(part: Mapping[str, Any]) -> str:
        if part["change"] != "link":
            return _format_rates(part["before"], part["after"], about)
        values = (
            "unknown" if part[x] is None else _format_children(part[x]) for x in ("before", "after")
        )
        return "from {} to {} for each".format(*values)

    return render_document(
        "diff/page.html",
        about,
        {},
        headline=describe_periods(changes, about),
        notes=list_notes(changes, about),
        findings=[describe_finding(changes, x, about) for x in marks],
        charts={x: compute_chart_layout(changes.curves.filter(mark=x), about) for x in marks},
        marker=100 * changes.lengths[0] / sum(changes.lengths),
        period=format_period(changes.curves, about),
        rows=changes.parts.head(_MAX_TABLE_ROWS).to_dicts(),
        hidden_count=max(len(changes.parts) - _MAX_TABLE_ROWS, 0),
        list_cases=list_cases,
        format_values=format_values,
        format_excess=_format_excess,
        format_time=sentences.format_time,
        format_delay=lambda x: sentences.format_span(x, about),
    )


def _describe_part(part: Mapping[str, Any], about: About) -> str:
    excess, before, after = _format_excess(part["excess_count"]), part["before"], part["after"]
    if part["change"] == "background":
        rates, rhythm = _format_rates(before, after, about), part["rhythm_count"]
        usual = f" {_format_excess(rhythm)} would be usual for these hours and weekdays."
        is_mentioned = abs(rhythm) >= max(_MIN_MENTIONED_SHARE * abs(part["excess_count"]), 1)
        return f"{excess} with no cause in the log: those went {rates}.{usual * is_mentioned}"
    cause = quote_mark(part["cause"], about)
    if part["change"] == "link":
        now, then = _format_children(after), _format_children(before)
        return f"{excess}, because each {cause} now brings {now}, where it brought {then}."
    if part["cause"] == part["effect"]:
        return f"{excess} as its own repeats."
    return f"{excess}, because its cause {cause} went {_format_rates(before, after, about)}."


def _format_excess(count: float) -> str:
    return f"{format_estimate(abs(count))} {'more' if count >= 0 else 'fewer'}"


def _format_children(count: float) -> str:
    return wording.format_number(round(count, 3))


def _format_rates(before: float, after: float, about: About) -> str:
    """`from 100 to 250 a day`, in the shortest unit in which the higher rate is at least 10."""
    units = _DATED_UNITS if about.dated else _UNDATED_UNITS
    is_long_enough = [x * max(before, after) >= 10 for x in units.values()]
    unit = list(units)[[*is_long_enough[:-1], True].index(True)]
    values = (wording.format_number(round(x * units[unit], 2)) for x in (before, after))
    return "from {} to {} {}".format(*values, unit)

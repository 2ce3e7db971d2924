"""The result of a replay, as sentences and as a page."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from chd_jax.report import decisions, sentences, wording
from chd_jax.report.about import About
from chd_jax.report.decisions import Extrapolation, format_estimate, format_interval, quote_mark
from chd_jax.report.document import render_document
from chd_jax.report.step_chart import compute_chart_layout, format_period

MAX_CHARTS = 6
_MAX_SENTENCES = 8
_MAX_TABLE_ROWS = 200
_MIN_CHANGE = 0.05  # Events. A smaller mean change would be shown as 0.
# The change of a mark's count, other than by its prevented events themselves.
_CHANGE = pl.col("counterfactual") - pl.col("observed") + pl.col("_prevented")


class Outcome(NamedTuple):
    """What a replay found.

    Attributes:
      counts: the table of `whatif`, with `_prevented`, each mark's prevented events.
      curves: its counts for each period from `time` on, for the marks that change.
      net_change: of all events that were not prevented: the mean, and the bounds of its interval.
      rows: the `sequence`, `row`, `time` and `mark` of each event that was prevented by its row.
      extrapolations: of the prevented marks.
      simultaneous_marks: the mark of each event that comes together with a prevented one.
      is_runaway: whether a replay was stopped.
      sampled_count: the events that were replayed, if they are a sample.
    """

    counts: pl.DataFrame
    curves: pl.DataFrame
    net_change: Sequence[float]
    rows: Sequence[Mapping[str, Any]]
    extrapolations: Sequence[Extrapolation]
    simultaneous_marks: Sequence[str]
    is_runaway: bool
    sampled_count: int | None

    @property
    def changes(self) -> pl.DataFrame:
        """The rows of `counts` that the prevention changes in turn, the largest `change` first."""
        changes = self.counts.with_columns(change=_CHANGE).filter(_CHANGE.abs() >= _MIN_CHANGE)
        return changes.sort(_CHANGE.abs(), descending=True, maintain_order=True)

    @property
    def drawn_marks(self) -> list[str]:
        """The marks that change the most, or else the prevented ones."""
        marks = self.changes["mark"].to_list() or self.curves["mark"].unique(maintain_order=True)
        return list(marks)[:MAX_CHARTS]


def describe_net_change(outcome: Outcome, about: About) -> str:
    prevented = outcome.counts.filter(pl.col("_prevented") > 0).select("mark", "_prevented").rows()
    if not prevented:
        return "No event is prevented, so the log stays as it is."
    groups = [wording.format_count(n, f"{quote_mark(mark, about)} event") for mark, n in prevented]
    subject = f"the {wording.enumerate_words(groups)}"
    if len(groups) > decisions.MAX_SHOWN:
        subject = f"these {sum(count for _, count in prevented):,} events"
    if len(outcome.rows) == 1 == sum(count for _, count in prevented):
        (event,) = outcome.rows
        when = sentences.format_time(event["time"])
        subject = f"the {quote_mark(event['mark'], about)} event at {when} (row {event['row']})"
    if outcome.changes.is_empty():
        return f"Without {subject}, nothing else would have changed."
    mean, low, high = outcome.net_change
    change = _format_change(mean, low, high, "other events")
    return f"Without {subject}, there would have been {change}."


def describe_changes(outcome: Outcome, about: About) -> list[str]:
    lines = []
    for row in outcome.changes.head(_MAX_SENTENCES).iter_rows(named=True):
        shift = row["change"] - row["counterfactual"]
        bounds = row["counterfactual_low"] + shift, row["counterfactual_high"] + shift
        totals = (
            f"from {row['observed']:,} to {row['counterfactual']:,.{int(abs(row['change']) < 10)}f}"
        )
        detail = "apart from the prevented ones" if row["_prevented"] else totals
        change = _format_change(row["change"], *bounds)
        lines.append(f"{quote_mark(row['mark'], about)}: {change}, {detail}.")
    if (rest := len(outcome.changes) - len(lines)) > 0:
        lines.append(
            f"The table has smaller changes of {wording.format_count(rest, 'other mark')}."
        )
    return lines


def list_warnings(outcome: Outcome, about: About) -> list[str]:
    warnings = [decisions.describe_extrapolation(x, about) for x in outcome.extrapolations]
    if outcome.is_runaway:
        warnings.append(decisions.RUNAWAY)
    if outcome.simultaneous_marks:
        warnings.append(
            "Some events come at the same time as prevented ones, and the replay keeps them, since "
            f"the clock cannot order them: {wording.list_marks(outcome.simultaneous_marks)}."
        )
    return warnings


def describe_method(outcome: Outcome) -> str:
    if outcome.sampled_count is None:
        return decisions.ASSUMPTION
    sample = f"A sample of {outcome.sampled_count:,} events was replayed, and stands for the log."
    return f"{decisions.ASSUMPTION} {sample}"


def format_outcome(outcome: Outcome, about: About) -> str:
    """For a terminal: the net change, each mark's, and what they rest on."""
    changes = [describe_net_change(outcome, about), *describe_changes(outcome, about)]
    notes = [*list_warnings(outcome, about), describe_method(outcome)]
    return wording.join_paragraphs([about.caveats, changes, notes])


def render_outcome_page(outcome: Outcome, about: About) -> str:
    charts = [
        compute_chart_layout(outcome.curves.filter(mark=x), about) for x in outcome.drawn_marks
    ]
    return render_document(
        "whatif/page.html",
        about,
        {},
        headline=describe_net_change(outcome, about),
        changes=describe_changes(outcome, about),
        warnings=list_warnings(outcome, about),
        method=describe_method(outcome),
        charts=charts,
        period=format_period(outcome.curves, about),
        rows=outcome.counts.head(_MAX_TABLE_ROWS).to_dicts(),
        hidden_count=max(len(outcome.counts) - _MAX_TABLE_ROWS, 0),
        estimate=format_estimate,
    )


def _format_change(mean: float, low: float, high: float, noun: str = "") -> str:
    direction = "fewer" if mean <= 0 else "additional" if noun else "more"
    noun = noun.removeprefix("other ") if mean > 0 else noun
    interval = format_interval(*((low, high) if mean > 0 else (-high, -low)))
    return " ".join(filter(None, [format_estimate(abs(mean)), direction, noun, f"({interval})"]))

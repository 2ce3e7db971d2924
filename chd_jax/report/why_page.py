"""The page of `why`: the decision first, then its links, incidents, sequences and events."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from chd_jax.report import decisions as decision_text
from chd_jax.report import overview, sentences, wording
from chd_jax.report.about import About
from chd_jax.report.cases import Case, Cases
from chd_jax.report.decisions import Decisions
from chd_jax.report.document import embed_in_notebook, render_document
from chd_jax.report.overview import Overview
from chd_jax.report.page_data import pack_cases

MAX_LINKS = 3_000

_MAX_ARROWS, _SURPRISES = 30, 5


class SizeEffect(NamedTuple):
    """How many children a link's cause has, by one of its columns."""

    link: int  # The index among `Overview.links`.
    column: str
    rows: Sequence[tuple[Any, Any, int, int]]  # The least and greatest value, events and children.


class LogStatistics(NamedTuple):
    """Counts over the whole log. `marks` has each `mark`'s `count` and `incident_count`."""

    marks: pl.DataFrame
    size_effects: Sequence[SizeEffect] = ()


def render_why_page(
    summary: Overview,
    cases: Cases,
    decisions: Decisions | None = None,
    statistics: LogStatistics | None = None,
) -> str:
    """The page of all the answers in `summary`, which shows those in `cases`.

    Without `decisions` and `statistics`, it opens with the answers themselves.
    """
    about, answers, links = summary.about, list(cases), summary.links[:MAX_LINKS]
    records = [_build_link_record(link, about) for link in links]
    for effect in statistics.size_effects if statistics else ():
        rows = [(_format_range(low, high), *counts) for low, high, *counts in effect.rows]
        records[effect.link]["sizes"].append([effect.column, rows])
    crossings = [index for index, link in enumerate(links) if link["cause"] != link["effect"]]
    data = pack_cases(cases, answers, about) | {
        "links": records,
        "kinds": _build_kind_records(summary, statistics) if statistics else [],
        "arrows": crossings[:_MAX_ARROWS],
    }
    indices = {(link["cause"], link["effect"]): index for index, link in enumerate(links)}
    findings = [(indices.get((x["cause"], x["effect"])), x) for x in summary.findings]
    return render_document(
        "why/page.html",
        about,
        data,
        summary=summary,
        decisions=decisions,
        findings=findings,
        crossing_count=len(crossings),
        surprises=_find_most_surprising(answers),
        has_sequences=cases.sequences is not None,
        is_sampled=len(answers) < summary.total,
        overview=overview,
        sentences=sentences,
        decision_text=decision_text,
    )


def render_answer(cases: Cases, about: About) -> str:
    """The one answer in `cases`, for a notebook."""
    (case,) = cases
    page = render_document("why/answer.html", about, pack_cases(cases, [case], about))
    lane_count = min(cases.events["_model_mark"].n_unique() + 1, 14)
    height = 380 + 24 * lane_count + 30 * min(len(case.listed), 10) + 50 * len(about.caveats)
    return embed_in_notebook(page, height)


def _find_most_surprising(answers: list[Case]) -> list[Case]:
    """The most surprising event of each mark, since one mark would otherwise fill the list."""
    surprises = [x for x in answers if x.status == "surprising" and not x.is_moment]
    firsts: dict[str, Case] = {}
    for case in sorted(surprises, key=lambda case: -(case.held_back_share or 0)):
        firsts.setdefault(case.target.model_mark, case)
    return list(firsts.values())[:_SURPRISES]


def _build_link_record(link: dict[str, Any], about: About) -> dict[str, Any]:
    claim, details = sentences.describe_finding(link, about)
    return {name: link[name] for name in ("cause", "effect", "direction", "share")} | {
        "claim": claim,
        "details": details,
        "exampleCount": link["cases"],
        "window": link["delay_high"],
        "instances": [] if link["cases"] else link["_instances"] or [],
        "sizes": [],
    }


def _build_kind_records(summary: Overview, statistics: LogStatistics) -> list[dict[str, Any]]:
    """Each mark's counts, the commonest first. A mark that the model lacks has only answers."""
    statuses: dict[str, dict[str, int]] = {}
    for mark, status, count in summary.counts.select("mark", "status", "count").rows():
        statuses.setdefault(mark, {})[status] = count
    totals = {mark: (sum(counts.values()), 0) for mark, counts in statuses.items()}
    totals |= {
        mark: (count, incident_count) for mark, count, incident_count in statistics.marks.rows()
    }
    return [
        {
            "name": mark,
            "label": sentences.format_label(mark, summary.about),
            "count": count,
            "incidentCount": incident_count,
            "statuses": statuses.get(mark, {}),
        }
        for mark, (count, incident_count) in sorted(totals.items(), key=lambda x: (-x[1][0], x[0]))
    ]


def _format_range(low: Any, high: Any) -> str:
    values = (wording.truncate_text(sentences.format_value(x), 60) for x in (low, high))
    return " to ".join(dict.fromkeys(values))

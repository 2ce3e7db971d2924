"""What a whole table of `why` comes to: the verdict, the statuses and the main findings."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import polars as pl

from chd_jax.data.encoding import UNKNOWN_MARK
from chd_jax.report import sentences, trust, wording
from chd_jax.report.about import About
from chd_jax.report.cases import STARTS_ANSWER, STATUSES, Case
from chd_jax.report.decisions import Decisions, format_decisions, quote_mark

MAX_FINDINGS = 8
FEW_ANSWERS = 20  # So many are shown one by one, and not summed up.
NO_FINDINGS = "No kind of event clearly makes another more or less likely."
# What each status is called, and what it means, after "40% of these events".
MEANINGS = {
    "explained": ("Explained", "particular earlier events made it much more likely"),
    "surprising": ("Surprising", "it came though earlier events made it less likely"),
    "diffuse": ("Diffuse", "many earlier events add up, too many to list"),
    "simultaneous": (
        "Simultaneous",
        "it came with another kind of event, and the clock cannot order them",
    ),
    "activity": ("Just busy", "it came at a busy or scheduled time, whatever came before"),
    "spontaneous": ("Spontaneous", "earlier events made little difference"),
}

# The status of the answers that bear out a link in each direction.
EVIDENCE = {"raises": "explained", "lowers": "surprising"}

_RESERVED_REPEATS = 1  # Among the findings, however many links join two marks.
_MIN_TYPICAL_SHARE = 0.5  # Of a link's cases, whose delay lies within its stated range.
_MAX_SIMULTANEOUS_PAIRS = _MAX_CHANGED_LINKS = 3
_CLEARER_RATIO = 1.5


def count_statuses(table: pl.LazyFrame) -> pl.DataFrame:
    """The `count` of targets for each `mark` of the model and `status`, in one streamed pass."""
    firsts = table.filter(STARTS_ANSWER)
    counts = firsts.group_by("status", mark="_model_mark").agg(count=pl.len().cast(pl.Int64))
    return counts.collect(engine="streaming")


def match_links(table: pl.LazyFrame, drivers: pl.DataFrame) -> pl.LazyFrame:
    """Adds to each row of `table` the index in `drivers` of its `_link`, or null.

    A row has none if its cause does not meet the link's condition, the kinds in `_kinds`.
    `_is_supporting` says whether the answer goes in the link's direction.
    """
    links = drivers.lazy().select(
        _cause_model_mark="cause",
        _model_mark="effect",
        _link=pl.int_range(pl.len()),
        _expected=pl.col("direction").replace_strict(EVIDENCE),
        _kinds="_kinds",
    )
    joined = table.join(links, ["_cause_model_mark", "_model_mark"], "left", maintain_order="left")
    kinds = pl.col("_kinds")
    return joined.with_columns(
        _link=pl.when(kinds.is_null() | kinds.list.contains(pl.col("_cause_kind"))).then("_link"),
        _is_supporting=pl.col("status") == pl.col("_expected"),
    ).drop("_expected", "_kinds")


def with_supporting_cases(drivers: pl.DataFrame, table: pl.LazyFrame) -> pl.DataFrame:
    """The drivers, whose `cases` count only the answers that bear each out, as in `match_links`.

    A link is also `contradicted` where its cases are: most answers that list its cause go the other
    way, or few of its cases have the delays that it states. The table's `_repeated` says that an
    earlier row of the answer has a cause of the same mark.
    """
    drivers = drivers.with_columns(_link=pl.int_range(pl.len()))
    is_conditional = pl.col("_link").is_in(drivers.drop_nulls("_kinds")["_link"].implode())
    rows = match_links(table, drivers).select(
        "target", "_link", "_is_supporting", "_repeated", "delay"
    )
    firsts = rows.filter(~is_conditional, ~pl.col("_repeated"))
    if drivers["_kinds"].is_not_null().any():  # The first cause of a mark may miss the condition.
        conditional = rows.filter(is_conditional).unique(["target", "_link"], keep="first")
        firsts = pl.concat([firsts, conditional])
    is_supporting = pl.col("_is_supporting")
    is_typical = pl.col("delay").is_between(pl.col("delay_low") / 1.01, pl.col("delay_high") * 1.01)
    counts = (
        firsts.join(drivers.lazy().select("_link", "delay_low", "delay_high"), "_link")
        .group_by("_link")
        .agg(
            cases=is_supporting.sum().cast(pl.Int64),
            _opposing=(~is_supporting).sum(),
            _typical=(is_supporting & is_typical).sum(),
        )
        .collect(engine="streaming")
    )
    cases = pl.col("cases")
    # The rare events that come in spite of a prevention do not have its typical delays.
    is_contradicted = (pl.col("direction") == "raises") & (
        (pl.col("_opposing") > cases) | (pl.col("_typical") < _MIN_TYPICAL_SHARE * cases)
    )
    is_contradicted |= (pl.col("_opposing") > cases) & (
        pl.col("_opposing") > pl.col("attributed_count")
    )
    joined = drivers.drop("cases").join(counts, "_link", "left", maintain_order="left")
    return joined.with_columns(
        cases.fill_null(0), contradicted=pl.col("contradicted") | is_contradicted.fill_null(False)
    ).drop("_link", "_opposing", "_typical")


class ChangedLink(NamedTuple):
    """The shares of a cause's events that an effect follows within `window`, in two logs."""

    cause: str
    effect: str
    window: float
    trained_share: float
    share: float


class Overview(NamedTuple):
    """All answers, counted.

    Attributes:
      counts: from `count_statuses`.
      drivers: from `with_supporting_cases`, or None where too few events were asked about.
      about: the context.
      simultaneous_pairs: marks that share a tick far beyond chance, with the number of such ticks.
      ordered_pair_counts: how many pairs of marks come in a clear order within sequences, and how
        many do across them.
      changed_links: those that plainly differ from the log that the run was trained on.
    """

    counts: pl.DataFrame
    drivers: pl.DataFrame | None
    about: About
    simultaneous_pairs: tuple[tuple[str, str, int], ...] = ()
    ordered_pair_counts: tuple[int, int] = (0, 0)
    changed_links: tuple[ChangedLink, ...] = ()

    @property
    def total(self) -> int:
        return int(self.counts["count"].sum())

    @property
    def unknown(self) -> int:
        """How many targets have no answer, since the model does not know their mark."""
        return int(self.counts.filter(mark=UNKNOWN_MARK)["count"].sum())

    def count_by_status(self) -> dict[str, int]:
        """How many targets have each status."""
        sums = dict(self.counts.group_by("status").agg(pl.col("count").sum()).rows())
        return {status: sums.get(status, 0) for status in STATUSES}

    @property
    def verdict(self) -> trust.Verdict:
        contradicted = 0
        if self.drivers is not None:
            contradicted = len(self.drivers.filter("significant", "contradicted"))
        return trust.choose_verdict(
            self.about,
            self.count_by_status(),
            self.unknown,
            len(self.links),
            contradicted,
            self._describe_changed_links(),
        )

    def _describe_changed_links(self) -> list[str]:
        about, lines = self.about, []
        for link in self.changed_links[:_MAX_CHANGED_LINKS]:
            cause, effect = (quote_mark(x, about) for x in (link.cause, link.effect))
            now, then = map(wording.format_percent, (link.share, link.trained_share))
            lines.append(
                f"A link has changed since training: {effect} follows {cause} within "
                f"{sentences.format_span(link.window, about)} {now} of the time, not {then}."
            )
        remedy = "Train on this log, or give chd diff one that has both periods."
        return [*lines, remedy] if lines else []

    @property
    def shown_drivers(self) -> pl.DataFrame | None:
        """The significant links that plain counts and cases bear out, the likeliest first."""
        if self.drivers is None:
            return None
        links = self.drivers.filter("significant", ~pl.col("contradicted"))
        return links.sort("score", descending=True, maintain_order=True)

    @property
    def links(self) -> list[dict[str, Any]]:
        """The rows of `shown_drivers`."""
        if (links := self.shown_drivers) is None:
            return []
        return links.to_dicts()

    @property
    def findings(self) -> list[dict[str, Any]]:
        """The most important links between two marks, and then the most important repeats."""
        ranked = sorted(self.links, key=_compute_importance, reverse=True)
        crossings = [link for link in ranked if link["cause"] != link["effect"]]
        repeats = [link for link in ranked if link["cause"] == link["effect"]]
        # That a step comes only once is no news, so such a link is the last to be shown.
        repeats.sort(key=lambda link: link["direction"] == "lowers")
        reserved = sum(link["direction"] == "raises" for link in repeats[:_RESERVED_REPEATS])
        return (crossings[: MAX_FINDINGS - reserved] + repeats)[:MAX_FINDINGS]

    @property
    def remarks(self) -> list[str]:
        """Sentences on what the log shows but the links cannot."""
        remarks = [
            sentences.describe_simultaneous_pair(*pair, self.about)
            for pair in self.simultaneous_pairs[:_MAX_SIMULTANEOUS_PAIRS]
        ]
        within, across = self.ordered_pair_counts
        if across > _CLEARER_RATIO * within + 2:
            remarks.append(
                f"Links are much clearer across sequences: {across:,} pairs of marks come in a "
                f"fixed order between sequences, and {within:,} within one. Name the neighbours "
                "with --topology=FILE or --topology=all, or read the log as one sequence with "
                "--sequence= (in Python, sequence='')."
            )
        return remarks


def _compute_importance(link: dict[str, Any]) -> float:
    """The events that a link accounts for, weighted by its evidence.

    What a cause holds back never came, so that count is limited to what plain counts show.
    """
    count = link["attributed_count"]
    if link["direction"] == "lowers":
        difference = (link["without_cause"] or 0) - link["with_cause"]
        count = min(count, link["cause_count"] * max(difference, 0))
    return count * math.log1p(-math.log(link["p_value"] + 1e-300))


def format_overview(
    overview: Overview, cases: Iterable[Case] = (), decisions: Decisions | None = None
) -> str:
    """For a terminal: the verdict, then the findings and `decisions`, or else these answers."""
    about, verdict = overview.about, overview.verdict
    blocks = [about.caveats, [" ".join([verdict.headline, *verdict.reasons])]]
    if overview.drivers is not None:
        advice = format_decisions(decisions, about) if decisions else []
        return wording.join_paragraphs(
            [
                *blocks,
                _format_findings(overview),
                overview.remarks,
                *advice,
                _format_statuses(overview),
            ]
        )
    answers, rest = list(cases), ""
    if len(answers) > FEW_ANSWERS:
        answers = sorted(answers, key=lambda case: -abs(case.lift))[:FEW_ANSWERS]
        rest = (
            f"Of {overview.total:,} answers, these are the {FEW_ANSWERS} in which earlier events "
            "matter most. Save them to a file for all."
        )
    return wording.join_paragraphs(
        [*blocks, *(_format_answers(x, about) for x in answers), [about.coverage or "", rest]]
    )


def format_answer(case: Case, about: About) -> str:
    """One answer for a terminal, below any warnings."""
    return wording.join_paragraphs([[*about.caveats, *_format_answers(case, about)]])


def _format_answers(case: Case, about: About) -> list[str]:
    return [
        f"{sentences.format_case_heading(case)}:",
        " ".join(sentences.describe_answer(case, about)),
    ]


def _format_findings(overview: Overview) -> list[str]:
    findings, links = overview.findings, len(overview.links)
    if not findings:
        return [NO_FINDINGS]
    lines = [f"Main findings{f', of {links:,} links' * (links > len(findings))}:"]
    for number, link in enumerate(findings, start=1):
        claim, details = sentences.describe_finding(link, overview.about)
        lines.append(f"{number}. {claim} {details}")
    return lines


def _format_statuses(overview: Overview) -> list[str]:
    lines = [
        f"{wording.format_percent(count / overview.total):>5} {status}: {MEANINGS[status][1]}"
        for status, count in overview.count_by_status().items()
        if count
    ]
    return [overview.about.coverage or "", *lines]

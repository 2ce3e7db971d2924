"""From the table of `why` to what people read: the drivers, the findings, the cases, the page."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np
import polars as pl

from chd_jax.attribution.case_collector import CaseCollector, get_mark_names
from chd_jax.attribution.changed_links import find_changed_links
from chd_jax.attribution.cross_sequence import count_ordered_pairs
from chd_jax.attribution.drivers import add_untested_pairs, build_link_table, create_rate_sampler
from chd_jax.attribution.held_out import estimate_link_gain
from chd_jax.attribution.incidents import add_incident_columns, build_incident_table, get_forest
from chd_jax.attribution.log_statistics import count_marks, measure_size_effects
from chd_jax.counterfactual.impact import choose_candidates, measure_impact
from chd_jax.counterfactual.passes import Limits
from chd_jax.counterfactual.support import find_extrapolation
from chd_jax.data.encoding import UNKNOWN_MARK
from chd_jax.distillation.causes import Causes
from chd_jax.distillation.context import build_about
from chd_jax.distillation.query_set import QuerySet
from chd_jax.errors import InputError
from chd_jax.report import files
from chd_jax.report.about import About
from chd_jax.report.cases import Cases
from chd_jax.report.decisions import MAX_SHOWN, Decisions, Fix
from chd_jax.report.overview import (
    FEW_ANSWERS,
    Overview,
    count_statuses,
    format_overview,
    with_supporting_cases,
)
from chd_jax.report.why_page import MAX_LINKS, LogStatistics, render_why_page
from chd_jax.report.wording import list_marks
from chd_jax.runs.encoded_log import EncodedLog
from chd_jax.runs.run import Run
from chd_jax.runs.storage import compute_fingerprint

NO_SUMMARY = (
    "Drivers, impact and incidents sum up events, not moments. "
    "Ask again without --at (in Python, at=)."
)

_SUMMARY_WORLDS = 72
_SUMMARY_LIMITS = Limits(max_points=100_000, min_segments=10, tolerance=0.03, max_work_ratio=2)
_ADDED = ("_model_mark", "_cause_model_mark", "_cause_kind", "_repeated")


def build_marked_table(questions: QuerySet, numbers: np.ndarray, causes: Causes) -> pl.DataFrame:
    """`questions.table`, with the marks as the model sees them, by which reports group events."""
    window_indices = causes.row_targets
    read, (codes, kinds) = questions.read, np.full((2, len(window_indices)), -1)
    is_listed, stream = causes.sizes[window_indices] > 0, read.source.stream
    codes[is_listed], kinds[is_listed] = stream.marks[causes.events], stream.kinds[causes.events]
    return questions.build_table(numbers, causes).with_columns(
        _model_mark=get_mark_names(read, questions.get_targets(numbers).marks[window_indices]),
        _cause_model_mark=get_mark_names(read, codes),
        _cause_kind=kinds,
        _repeated=~pl.struct(
            pl.Series("a", window_indices), pl.Series("b", codes)
        ).is_first_distinct(),
    )


def check_asks_events(questions: QuerySet) -> None:
    """Refuses to sum up moments."""
    if questions.events is None:
        raise InputError(NO_SUMMARY)


@functools.lru_cache(maxsize=1)
def _is_training_log(read: EncodedLog) -> bool:
    run = read.run
    return isinstance(run, Run) and run.data.get("fingerprint") == compute_fingerprint(read.log)


@functools.lru_cache(maxsize=1)
def measure_link_gain(read: EncodedLog) -> dict[str, float] | None:
    """Returns `estimate_link_gain` on the log or, for the training log, on its test split."""
    if isinstance(run := read.run, Run) and _is_training_log(read):
        read = EncodedLog(run, run.test, run.source(run.test))
    sampler = create_rate_sampler(read)
    return None if sampler is None else estimate_link_gain(sampler)


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    """Answers, in each of the forms that they are shown in.

    Attributes:
      numbers: the targets.
      table: their `build_marked_table`, which is only ever streamed.
      roots: the first event of each one's incident, or −1.
      written_tables: the names of those that are written too, so that the text reuses their work.
    """

    questions: QuerySet
    numbers: np.ndarray
    table: pl.LazyFrame
    roots: np.ndarray
    title: str
    written_tables: Collection[str] = ()

    @functools.cached_property
    def context(self) -> About:
        """What sentences need. Unlike `about`, it takes no time."""
        read, log = self.questions.read, self.questions.read.log
        coverage = f"This covers {len(self.numbers):,} of the log's {len(log):,} events."
        if self.questions.events is None:
            coverage = "These are moments that were asked about, not events."
        elif len(self.numbers) == len(log):
            coverage = f"This covers all of the log's {len(log):,} events."
        else:
            marks = np.unique(log.marks[self.questions.events[self.numbers]])
            if np.isin(log.marks, marks).sum() == len(self.numbers) > 0:
                names = list_marks(log.mark_names[x] for x in marks)
                coverage = f"Only {names} events were asked about. {coverage}"
        about = build_about(read, self.title, "refined", "conditional")
        return dataclasses.replace(about, coverage=coverage, question="rate")

    @functools.cached_property
    def about(self) -> About:
        return dataclasses.replace(self._held_out_about, log_fit=self.questions.read.fit)

    @property
    def _held_out_about(self) -> About:
        """As `about`, but the training log has only the fit on its test split."""
        read = self.questions.read
        log_fit = None if _is_training_log(read) else read.fit
        return dataclasses.replace(self.context, log_fit=log_fit, link_gain=measure_link_gain(read))

    @functools.cached_property
    def counts(self) -> pl.DataFrame:
        return count_statuses(self.table)

    @property
    def links(self) -> pl.DataFrame:
        """The rows of the drivers table that can be significant, for effects among the targets."""
        return self._select_effects(self._link_table)

    @property
    def _link_table(self) -> pl.DataFrame:
        """Pairs that the model lacks are tested only for their table, or to find new links."""
        read = self.questions.read
        check_asks_events(self.questions)
        return build_link_table(
            read, "drivers" in self.written_tables or not _is_training_log(read)
        )

    def _select_effects(self, links: pl.DataFrame) -> pl.DataFrame:
        return links.filter(pl.col("effect").is_in(self.counts["mark"].implode()))

    @property
    def drivers(self) -> pl.LazyFrame:
        """The whole drivers table. With thousands of marks it is too large to collect lightly."""
        check_asks_events(self.questions)
        links = self._select_effects(build_link_table(self.questions.read, True))
        listed = self.table.filter(pl.col("cause_row").is_not_null(), ~pl.col("_repeated"))
        pairs = listed.group_by(cause="_cause_model_mark", effect="_model_mark")
        cases = pairs.agg(count=pl.len().cast(pl.Int64)).collect(engine="streaming")
        links = links.join(cases, ["cause", "effect"], "left", maintain_order="left")
        links = links.with_columns(cases=pl.col("count").fill_null(0)).drop("count")
        effects = set(self.counts["mark"]) - {UNKNOWN_MARK}
        return add_untested_pairs(self.questions.read, links, list(effects))

    @functools.cached_property
    def impact(self) -> pl.DataFrame:
        check_asks_events(self.questions)
        return measure_impact(self.questions.read, set(self.counts["mark"]))

    @functools.cached_property
    def incidents(self) -> pl.DataFrame:
        check_asks_events(self.questions)
        return build_incident_table(self.questions.read, self.roots)

    def get_table(self, name: str) -> pl.LazyFrame:
        """Returns the public columns of `drivers`, `impact` or `incidents`."""
        return getattr(self, name).lazy().select(pl.exclude("^_.*$"))

    @functools.cached_property
    def decisions(self) -> Decisions:
        read, fixes = self.questions.read, None
        names, marks = read.run.encoding.mark_names, read.source.stream.marks
        if inference := read.run.backend.get_link_inference(read.source):
            impact = self._measure_best_impacts().filter(pl.col("avoided_low") > 0)
            best = impact.head(MAX_SHOWN).to_dicts()
            fixes = [
                Fix(x, find_extrapolation(inference, names.index(x["mark"]), names)) for x in best
            ]
        largest = self.incidents.head(MAX_SHOWN).to_dicts()
        for row in largest:
            members = marks[get_forest(read).roots == row["_index"]]
            row["_marks"] = Counter(names[x] for x in members.tolist()).most_common()
            row["sequence"] = row["sequence"] if len(read.log.lengths) > 1 else None
        asked = sorted(set(self.counts["mark"]) - {UNKNOWN_MARK})
        targets = asked if len(asked) < len(np.unique(marks)) else []
        sizes = self.incidents["event_count"]
        return Decisions(fixes, targets, largest, len(sizes), int(sizes.sum()))

    @functools.cached_property
    def overview(self) -> Overview:
        if self.questions.events is None or len(self.numbers) <= FEW_ANSWERS:
            return Overview(self.counts, None, self._held_out_about)
        read, names = self.questions.read, self.questions.read.run.encoding.mark_names
        asked = set(self.counts["mark"])
        pairs = [(names[a], names[b], count) for a, b, count in read.simultaneity.pairs.tolist()]
        changed = [] if _is_training_log(read) else find_changed_links(read, self.links)
        return Overview(
            self.counts,
            with_supporting_cases(self.links, self.table),
            self._held_out_about,
            simultaneous_pairs=tuple(x for x in pairs if asked & {x[0], x[1]}),
            changed_links=tuple(x for x in changed if x.effect in asked),
            ordered_pair_counts=(0, 0)
            if read.log.topology
            else count_ordered_pairs(read.source.events, read.source.stream.marks),
        )

    def collect_cases(self) -> Cases:
        """All answers, or a sample, with the latest events before each."""
        return self._collector.collect_answers()

    @property
    def _collector(self) -> CaseCollector:
        return CaseCollector(self.questions, self.numbers, self.table, self.roots)

    def format_text(self) -> str:
        """The verdict on trust, and the main findings or else the answers themselves."""
        if (overview := self.overview).drivers is None:
            return format_overview(overview, self.collect_cases())
        return format_overview(overview, decisions=self.decisions)

    def render_html(self) -> str:
        read, links = self.questions.read, self.overview.shown_drivers
        if links is None:
            return render_why_page(self.overview, self._collector.collect_page())
        links = links.head(MAX_LINKS)
        statistics = LogStatistics(
            count_marks(read, self.incidents), measure_size_effects(read, links)
        )
        cases = self._collector.collect_page(links, self.incidents)
        return render_why_page(self.overview, cases, self.decisions, statistics)

    def save(self, path: Path) -> None:
        if files.is_page(path):
            files.write_page(self.render_html(), path)
        else:
            table = self.table.drop(_ADDED)
            table = add_incident_columns(self.questions, table, self.numbers, self.roots)
            files.write_table(table, path)

    def _measure_best_impacts(self) -> pl.DataFrame:
        """Returns `impact` if it is written anyway, and else a replay of its likeliest rows."""
        if "impact" in self.written_tables:
            return self.impact
        read, counts = self.questions.read, self.counts.group_by("mark").agg(pl.sum("count"))
        targets = dict(counts.rows())
        candidates = choose_candidates(self._link_table, targets, 2 * MAX_SHOWN)
        return measure_impact(read, targets, candidates, _SUMMARY_WORLDS, _SUMMARY_LIMITS)

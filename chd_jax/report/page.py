"""The page of `explain`: the main findings, then each window."""

from typing import Any, NamedTuple

import polars as pl
import polars.selectors as cs

from chd_jax.report import layout, summary, wording
from chd_jax.report.about import About
from chd_jax.report.document import render_document
from chd_jax.report.overview import Overview, count_statuses
from chd_jax.report.rate_windows import convert_windows_to_cases
from chd_jax.report.sampling import collect_compactly
from chd_jax.report.why_page import render_why_page

MAX_WINDOWS = 5_000
MAX_EVENTS = 200_000

_SCORES = ("information", "kept_share", "lost_share", "score_all", "score_distilled", "score_left")


class Totals(NamedTuple):
    """Counts over every window, shown or not."""

    events: int
    windows: int
    explained: int
    history: int  # Of the explained windows.
    distilled: int


def render_page(frame: pl.DataFrame | pl.LazyFrame, about: About) -> str:
    """The page for an explanation frame. A lazy one is streamed twice and never held whole."""
    if about.question == "rate":  # Chosen rows, which are few.
        cases = convert_windows_to_cases(frame.lazy().collect())
        return render_why_page(Overview(count_statuses(cases.answers.lazy()), None, about), cases)
    totals = count_totals(frame.lazy())
    sample = sample_windows(frame.lazy(), totals)
    pairs = summary.compare_marks(sample)
    # Events refer to their marks by number, so that long names do not swell the file.
    marks = dict.fromkeys(map(str, [*sample["mark"], *sample["model_mark"]]))
    numbers = {mark: number for number, mark in enumerate(marks)}
    windows = sample.partition_by("window", maintain_order=True)
    records = [_build_window_record(window, about, numbers) for window in windows]
    return render_document(
        "explain/page.html",
        about,
        {"marks": list(marks), "windows": records},
        totals=totals,
        pairs=pairs,
        summary=summary,
    )


def count_totals(frame: pl.LazyFrame) -> Totals:
    """Counts in one pass, with no state per window."""
    starts = pl.col("window").ne_missing(pl.col("window").shift())
    explained = pl.col("status") == "explained"
    # Summing within this `select` would make Polars buffer the columns.
    flags = frame.select(
        events=True,
        windows=starts,
        explained=starts & explained,
        history=explained & (pl.col("role") != "target"),
        distilled=pl.col("role") == "distilled",
    )
    return Totals(*flags.sum().collect(engine="streaming").row(0))


def sample_windows(frame: pl.LazyFrame, totals: Totals) -> pl.DataFrame:
    """Evenly spaced whole windows: at most `MAX_WINDOWS`, with about `MAX_EVENTS` at most."""
    within_budget = totals.windows * MAX_EVENTS // max(totals.events, 1)
    requested = max(1, min(MAX_WINDOWS, within_budget))
    position = pl.col("window").rle_id().cast(pl.Int64)
    sample = collect_compactly(frame.filter(position * requested % totals.windows < requested))
    # JSON has no spelling for infinity or NaN.
    return sample.with_columns(pl.when(cs.float().is_finite()).then(cs.float()).name.keep())


def _build_window_record(
    window: pl.DataFrame, about: About, numbers: dict[str, int]
) -> dict[str, Any]:
    """What page.js needs to sort, filter and draw one window."""
    first = window.row(0, named=True)
    # A history event has only an importance, and a target only a reliance.
    nats = window["importance"].cast(pl.Float64).fill_null(window["reliance"].cast(pl.Float64))
    return {
        **{name: first[name] for name in ("window", "status", "size")},
        **{name: first[name] and round(first[name], 4) for name in _SCORES},
        **layout.compute_layout(window, about.dated)._asdict(),
        "sequence": str(first["sequence"]),
        "sequence_events": first.get("sequence_events"),
        "sentence": wording.describe_window(window, about),
        "rows": window["row"].to_list(),
        "roles": "".join(role[0] for role in window["role"]),
        "marks": [numbers[str(mark)] for mark in window["mark"]],
        "model_marks": [numbers[str(mark)] for mark in window["model_mark"]],
        "nats": nats.round(2).to_list(),
    }

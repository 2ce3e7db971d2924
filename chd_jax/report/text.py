"""Explanations and the evidence of fit, for a terminal."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from chd_jax.report import evidence, sentences, wording
from chd_jax.report.about import About
from chd_jax.report.rate_windows import align_to_target, convert_windows_to_cases

WIDTH = 88


def format_window(window_frame: pl.DataFrame, about: About) -> str:
    """One explanation: its sentence, its distilled events and targets, and a count of the rest."""
    header = ("role", "row", "time", "lag", "importance", "mark")
    if about.question == "rate":
        window_frame = align_to_target(window_frame)
        (case,) = convert_windows_to_cases(window_frame)
        sentence = " ".join(sentences.describe_answer(case, about))
    else:
        sentence = wording.describe_window(window_frame, about)
    return "\n".join(
        [
            f"{wording.format_window_heading(window_frame)} "
            f"({about.method}, {about.criterion} criterion)",
            *wording.wrap_paragraphs([*about.caveats, sentence], WIDTH),
            "",
            # Marks come last, where wide characters cannot push other columns out of line.
            format_table(
                [header, *_format_event_rows(window_frame, about.dated)], alignments="<><>><"
            ),
        ]
    )


def format_fit(fit: Mapping[str, Any], measured_on: str = evidence.TEST_SPLIT) -> str:
    """The model's measures beside the Poisson baseline's, and the time-rescaling test.

    `measured_on` names the events that were scored, and follows the word "On".
    """
    return "\n".join(
        [
            format_table(
                evidence.build_comparison(fit, wording.escape_controls(measured_on)),
                alignments="<>>",
            ),
            "",
            *wording.wrap_paragraphs(
                [evidence.describe_convention(fit), evidence.format_rescaling_verdict(fit)], WIDTH
            ),
        ]
    )


def _format_event_rows(window: pl.DataFrame, dated: bool) -> Iterator[tuple[str, ...]]:
    events = window.with_columns(time=pl.Series(wording.format_times(window))).to_dicts()
    for role, group in itertools.groupby(events, key=lambda event: event["role"]):
        run = list(group)
        if role == "left" and len(run) > 1:
            yield (f"{len(run):,} left", "", "", "", "", "")
            continue
        for event in run:
            yield (
                role,
                str(event["row"]),
                wording.escape_controls(event["time"]),
                wording.format_lag(event["lag"], dated),
                "" if event["importance"] is None else f"{event['importance']:z.2f}",
                wording.escape_controls(event["mark"]),
            )


def format_table(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """Rows of cells in columns, each aligned by its "<" or ">"."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    line = "  ".join(f"{{:{side}{width}}}" for side, width in zip(alignments, widths, strict=True))
    return "\n".join(line.format(*row).rstrip() for row in rows)

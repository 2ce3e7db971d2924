"""Counts a log's sequences, events, marks and ties, to show whether it is read as meant.

python -m chd_jax.describe --data=PATH [--json]
"""

import collections
import json
from collections.abc import Mapping, Sequence
from typing import Any

from absl import flags

from chd_jax.cli import runner
from chd_jax.data.read_events import read_events
from chd_jax.data.summary import describe, describe_columns
from chd_jax.errors import InputError
from chd_jax.io.cells import format_names
from chd_jax.report.wording import escape_controls
from chd_jax.runtime.progress import show_elapsed_time

_MARKS_SHOWN = 10


def _define_flags(values: flags.FlagValues) -> None:
    runner.define_data_flags(values)
    flags.DEFINE_bool("json", False, "Print JSON, with every mark's count.", flag_values=values)


def _run_command(values: flags.FlagValues) -> None:
    if not values.data:
        raise InputError("Name the event log with --data=PATH.")
    with show_elapsed_time("reading"):
        events = read_events(values.data, **runner.read_options(values))
        summary = describe(events)
    if values.json:
        print(json.dumps(summary, indent=2))
    else:
        print(f"Columns    {describe_columns(events)}\n{_as_text(summary)}")


def _as_text(summary: Mapping[str, Any]) -> str:
    lines = [
        "Sequences  {sequences:,} ({empty_sequences:,} empty, "
        "{single_event_sequences:,} of one event)",
        "Events     {events:,}",
        "Lengths    {min_length:,} to {max_length:,}, median {median_length:,.10g}",
        "Times      " + ("dates, with gaps in seconds" if summary["dated"] else "numbers"),
        "Span       {first_time} to {last_time}",
    ]
    if summary["mean_gap"] is not None:
        lines.append("Gaps       mean {mean_gap:,.7g}, median {median_gap:,.7g}")
    lines += ["Ties       {ties:,}", "Duplicates {duplicates:,}"]
    if summary["splits"]:
        lines.append(
            "Splits     {splits[train]:,} train, {splits[validation]:,} validation, "
            "{splits[test]:,} test"
        )
    lines.append("Marks      {marks:,}")
    marks = collections.Counter(summary["mark_counts"]).most_common(_MARKS_SHOWN)
    shares = [
        f"  {count / summary['events']:7.1%}  {escape_controls(name)}" for name, count in marks
    ]
    if summary["marks"] > len(marks):
        shares.append(f"           and {summary['marks'] - len(marks):,} more")
    return "\n".join(
        [line.format_map(summary) for line in lines] + shares + _format_extra_columns(summary)
    )


def _format_extra_columns(summary: Mapping[str, Any]) -> list[str]:
    lines = [f"Attribute  {name!r}, a {kind}" for name, kind in summary["attributes"].items()]
    if summary["topology"]:
        lines.append(f"Topology   {summary['topology']}")
    if unused := summary["unused_columns"]:
        lines += [
            f"Unused     {format_names(unused)}",
            "           The model reads --attributes=A,B. The output carries --keep=A,B.",
        ]
    return lines


def main(argv: Sequence[str]) -> int:
    """Runs the command on `argv`, without the program's name, and returns the exit status."""
    return runner.run_command(__doc__, _define_flags, _run_command, argv)

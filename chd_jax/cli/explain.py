"""Explains the last window of each sequence of a log, or every window, or chosen events.

python -m chd_jax.explain [--workdir=DIR] --data=PATH --output=FILE [--method=NAME] [--all]
"""

from collections.abc import Sequence
from pathlib import Path

from absl import flags

from chd_jax.cli import cluster, launch, runner
from chd_jax.cli.run_selection import select_run
from chd_jax.distillation.distill import distill_to_file
from chd_jax.distillation.streaming import resolve_output
from chd_jax.errors import InputError
from chd_jax.runtime.devices import is_leader


def _define_flags(values: flags.FlagValues) -> None:
    launch.define_run_flags(values)
    flags.DEFINE_string("output", None, "A .csv, .parquet, .jsonl or .html file.", values)
    flags.DEFINE_string(
        "method", "refined", "Or thorough, greedy and more: see docs/meaning.md.", values
    )
    flags.DEFINE_bool("all", False, "Explain every window.", values)
    flags.DEFINE_list("row", None, "Explain the events at these rows, counted from 0.", values)
    cluster.define_process_flags(values)


def _run_command(values: flags.FlagValues) -> None:
    if not (values.data and values.output):
        raise InputError("Name the event log with --data=PATH, and a file with --output=FILE.")
    output = resolve_output(values.output, values.data)
    rows = launch.parse_rows(values.row)
    launch.configure_jax(getattr(values, "config.platform"))
    with cluster.join_cluster(values):
        run, events = select_run(values)
        assert events is not None
        options = {"all_windows": values.all, "rows": rows, "force": values.force}
        summary = distill_to_file(
            run, events, output, values.method, title=Path(values.data).name, **options
        )
        if is_leader():
            print(f"{summary}\nWrote {output}")


def main(argv: Sequence[str]) -> int:
    """Runs the command on `argv`, without the program's name, and returns the exit status."""
    return runner.run_command(__doc__, _define_flags, _run_command, argv)

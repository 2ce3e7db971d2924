"""Compares the methods on a run's test windows or on a log, and writes DIR/eval/results.json.

python -m chd_jax.eval [--workdir=DIR] [--data=PATH] [--methods=greedy,refined] [--windows=N]
"""

from collections.abc import Sequence
from pathlib import Path

from absl import flags

from chd_jax.cli import launch, runner
from chd_jax.cli.run_selection import select_run
from chd_jax.distillation.evaluation import DEFAULT_METHODS, evaluate, write_evaluation
from chd_jax.report.results import format_results
from chd_jax.runtime.progress import log_message


def _define_flags(values: flags.FlagValues) -> None:
    launch.define_run_flags(values)
    flags.DEFINE_bool("brief", False, "Leave out the curves and the futures.", values)
    flags.DEFINE_list("methods", list(DEFAULT_METHODS), "See docs/meaning.md for more.", values)
    flags.DEFINE_integer(
        "windows", None, "How many to sample. By default, up to 1,000.", flag_values=values
    )


def _run_command(values: flags.FlagValues) -> None:
    launch.configure_jax(getattr(values, "config.platform"))
    run, events = select_run(values)
    results = evaluate(
        run, values.methods, values.windows, events=events, force=values.force, brief=values.brief
    )
    if values.data:
        results["data"] = Path(values.data).name
    print(format_results(results))
    assert run.workdir
    log_message(f"Wrote results.json and its plots in {write_evaluation(run.workdir, results)}")


def main(argv: Sequence[str]) -> int:
    """Runs the command on `argv`, without the program's name, and returns the exit status."""
    return runner.run_command(__doc__, _define_flags, _run_command, argv)

"""Says what changed in a log since some time, and why. Without --since, it finds that time.

chd diff --data=PATH [--since=TIME] [--output=FILE]
"""

from collections.abc import Sequence

from absl import flags

from chd_jax.cli import launch, runner
from chd_jax.counterfactual.periods import compare_periods
from chd_jax.distillation.streaming import resolve_outputs
from chd_jax.errors import InputError


def _define_flags(values: flags.FlagValues) -> None:
    runner.define_data_flags(values)
    flags.DEFINE_string("since", None, "When the later period begins.", values)
    launch.define_output_flag(values)


def _run_command(values: flags.FlagValues) -> None:
    if not values.data:
        raise InputError("Name the event log with --data=PATH.")
    outputs = resolve_outputs({"output": values.output}, values.data)
    launch.configure_jax("cpu")
    events = launch.read_log(values, None)
    resolve_outputs(outputs, events)
    result = compare_periods(events, values.since, title=launch.get_title(values))
    for path in outputs.values():
        result.save(path)
    print(launch.format_written(repr(result), outputs.values()))


def main(argv: Sequence[str]) -> int:
    """Runs the command on `argv`, without the program's name, and returns the exit status."""
    return runner.run_command(__doc__, _define_flags, _run_command, argv)

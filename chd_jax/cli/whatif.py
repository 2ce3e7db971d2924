"""Replays a log without some events, and says what would have happened. It trains if need be.

chd whatif --data=PATH (--prevent=MARK,... | --prevent_row=N,...) [--workdir=DIR] [--output=FILE]
"""

from collections.abc import Sequence

from absl import flags

from chd_jax.cli import cluster, launch, runner
from chd_jax.cli.run_selection import select_run
from chd_jax.counterfactual.whatif import simulate_counterfactual
from chd_jax.data.events import Events
from chd_jax.data.targets import find_names, find_rows
from chd_jax.distillation.streaming import resolve_outputs
from chd_jax.errors import InputError
from chd_jax.runtime.devices import is_leader


def _define_flags(values: flags.FlagValues) -> None:
    launch.define_question_flags(values)
    flags.DEFINE_list("prevent", None, "Marks of which no event happens.", values)
    flags.DEFINE_list("prevent_row", None, "Rows, from 0, whose events do not happen.", values)


def _run_command(values: flags.FlagValues) -> None:
    settings = launch.read_training_settings(values)
    if values.prevent is None and values.prevent_row is None:
        raise InputError("Say what to prevent, with --prevent=MARK,... or --prevent_row=N,...")
    launch.check_links_model(settings, "whatif")
    rows = launch.parse_rows(values.prevent_row) or None
    outputs = resolve_outputs({"output": values.output}, *filter(None, [values.data]))

    def check_request(events: Events) -> None:
        resolve_outputs(outputs, events)
        find_names("mark", values.prevent or [], events.mark_names)
        if rows:
            find_rows(events, rows)

    launch.configure_jax(settings.platform)
    with cluster.join_cluster(values):
        run, events = select_run(values, settings, check_request)
        assert events is not None
        if is_leader():
            title = launch.get_title(values)
            result = simulate_counterfactual(
                run, events, values.prevent, rows, title=title, force=values.force
            )
            for path in outputs.values():
                result.save(path)
            print(launch.format_written(repr(result), outputs.values()))


def main(argv: Sequence[str]) -> int:
    """Runs the command on `argv`, without the program's name, and returns the exit status."""
    return runner.run_command(__doc__, _define_flags, _run_command, argv)

"""Says why each event of a log happened. It trains a model first, if the log has none.

chd why --data=PATH [--workdir=DIR] [--target=MARK,...] [--row=N,...]
        [--at=SEQUENCE,TIME] [--output=FILE] [--drivers=FILE] [--impact=FILE] [--incidents=FILE]
"""

from collections.abc import Sequence

from absl import flags

from chd_jax.attribution.queries import why_to_file
from chd_jax.attribution.summary import NO_SUMMARY
from chd_jax.cli import cluster, launch, runner
from chd_jax.cli.run_selection import select_run
from chd_jax.distillation.streaming import resolve_outputs
from chd_jax.errors import InputError
from chd_jax.runtime.devices import is_leader


def _define_flags(values: flags.FlagValues) -> None:
    launch.define_question_flags(values)
    flags.DEFINE_list("target", None, "Ask only about these marks.", values)
    flags.DEFINE_list("row", None, "Ask only about these rows, counted from 0.", values)
    flags.DEFINE_multi_string("at", None, "SEQUENCE,TIME: ask about this moment.", values)
    flags.DEFINE_string("drivers", None, "A table of which marks lead to which.", values)
    flags.DEFINE_string("impact", None, "A table of what preventing each mark avoids.", values)
    flags.DEFINE_string("incidents", None, "A table of the incidents, the largest first.", values)


def _run_command(values: flags.FlagValues) -> None:
    settings = launch.read_training_settings(values)
    tables = {name: values[name].value for name in ("drivers", "impact", "incidents")}
    if values.at and any(tables.values()):
        raise InputError(NO_SUMMARY)
    if values.impact:
        launch.check_links_model(settings, "--impact")
    outputs = resolve_outputs({"output": values.output} | tables, *filter(None, [values.data]))
    launch.configure_jax(settings.platform)
    with cluster.join_cluster(values):
        # A log may be a directory, whose files are known only once it is read.
        run, events = select_run(values, settings, lambda log: resolve_outputs(outputs, log))
        assert events is not None
        moments = values.at and [x.rsplit(",", 1) for x in values.at]
        asked = values.target, launch.parse_rows(values.row), moments
        title = launch.get_title(values)
        findings = why_to_file(
            run, events, values.output, *asked, **tables, title=title, force=values.force
        )
        if is_leader():
            print(launch.format_written(findings, outputs.values()))


def main(argv: Sequence[str]) -> int:
    """Runs the command on `argv`, without the program's name, and returns the exit status."""
    return runner.run_command(__doc__, _define_flags, _run_command, argv)

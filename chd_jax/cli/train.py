"""Fits a model and then a distiller, and ends with a short evaluation. Run it again to resume.

python -m chd_jax.train [--config=configs/yelp.py[:smoke|:paper]] [--data=PATH] [--workdir=DIR]
"""

from collections.abc import Sequence
from pathlib import Path

from absl import flags

from chd_jax.cli import cluster, config_flags, launch, runner
from chd_jax.distillation.distill import format_example
from chd_jax.distillation.evaluation import evaluate
from chd_jax.errors import InputError
from chd_jax.fitting import fit
from chd_jax.report.about import SIMULATED
from chd_jax.report.results import format_results
from chd_jax.runs.run import load
from chd_jax.runs.storage import RUNS
from chd_jax.runtime.devices import is_leader
from chd_jax.runtime.progress import log_message
from chd_jax.search.methods import limit_window_count

_QUICK_METHODS = ("refined", "distiller", "recency")
_QUICK_GREEDY = 100  # The longest history at which greedy search is still quick.
_QUICK_WINDOWS = 200


def _define_flags(values: flags.FlagValues) -> None:
    config_flags.define_config_flags(values)
    flags.DEFINE_string("workdir", None, "The run directory. By default, under runs/.", values)
    flags.DEFINE_string("model_from", None, "A run on the same data, whose model to use.", values)
    runner.define_data_flags(values)
    cluster.define_process_flags(values)


def _run_command(values: flags.FlagValues) -> None:
    settings, names = config_flags.read_settings(values)
    if not (values.data or settings.data.simulator):
        raise InputError("Name an event log with --data=PATH, or try --config=configs/demo.py.")
    launch.configure_jax(settings.platform)
    with cluster.join_cluster(values):
        source = load(values.model_from) if values.model_from else None
        names.append(launch.get_data_name(values) if values.data else "simulated")
        workdir = Path(values.workdir or RUNS / "-".join(filter(None, names))).expanduser()
        like = source.data["options"] if source else None
        events = launch.read_log(values, settings, like)
        if events.simulated:
            log_message(SIMULATED)
        launch.log_training_start(events, workdir)
        run = fit(events, workdir, settings, model_from=source)
        if is_leader() and events.topology:  # It has no windows to evaluate.
            print(f"{run}\nThe run is in {workdir}")
        elif is_leader():
            windows = limit_window_count(_QUICK_WINDOWS, settings.window.history)
            methods = _QUICK_METHODS + ("greedy",) * (settings.window.history <= _QUICK_GREEDY)
            if not run.distiller_steps:
                methods = tuple(name for name in methods if name != "distiller")
            print(format_results(evaluate(run, methods, windows, brief=True)))
            print(f"\n{format_example(run, windows)}\n\nThe run is in {workdir}")


def main(argv: Sequence[str]) -> int:
    """Runs the command on `argv`, without the program's name, and returns the exit status."""
    return runner.run_command(__doc__, _define_flags, _run_command, argv)

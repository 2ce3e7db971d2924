"""Makes the paper's tables and figures. Run it again to resume, or twice at once to share the work.

python -m experiments.reproduce [--stackoverflow=PATH] [--retweet=PATH] [--yelp=PATH] [--budget=..]
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

import chd_jax as chd
from chd_jax.cli import launch, runner
from chd_jax.data import simulate
from chd_jax.runtime.progress import log_message
from experiments.reproduce import REPOSITORY, paper
from experiments.reproduce.page import PAGE, write_page
from experiments.reproduce.plan import BUDGETS, list_units
from experiments.reproduce.results import Results
from experiments.reproduce.work import process_units


def _define_flags(values: flags.FlagValues) -> None:
    for name, title in paper.TITLES.items():
        flags.DEFINE_string(name, None, f"The {title} data. By default, a stand-in.", values)
    flags.DEFINE_list("datasets", list(paper.TITLES), "Which of them to run.", values)
    flags.DEFINE_list("seeds", "0,1,2", "The first runs every setting.", values)
    flags.DEFINE_enum("budget", "default", list(BUDGETS), f"{', '.join(BUDGETS)}.", values)
    for name, default, about in [
        ("workdir", "runs/reproduce", "Where the models and distillers are kept."),
        ("output", "experiments/results/paper", "Where the measurements go."),
        ("docs", "docs", f"Where {PAGE} and figures/ go."),
    ]:
        flags.DEFINE_string(name, str(REPOSITORY / default), about, values)
    flags.DEFINE_bool("only_report", False, "Redraw from --output, without training.", values)


def _read_log(name: str, path: str | None) -> chd.Events:
    if path is not None:
        return chd.read_events(path)
    log_message(f"No --{name} was given, so its results are those of a simulated stand-in.")
    return simulate.named(name)


def _measure_units(values: flags.FlagValues, workdir: Path, output: Path) -> None:
    if not values.datasets or set(values.datasets) - set(paper.TITLES):
        raise chd.InputError(f"--datasets takes one or more of {','.join(paper.TITLES)}.")
    if not values.seeds or not all(seed.isdecimal() for seed in values.seeds):
        raise chd.InputError("--seeds takes whole numbers, such as 0,1,2.")
    launch.configure_jax("cpu")
    budget = BUDGETS[values.budget]
    units = list_units(budget, values.datasets, [int(seed) for seed in values.seeds])
    logs = {name: _read_log(name, values[name].value) for name in values.datasets}
    process_units(units, logs, budget, workdir, output)


def _run_command(values: flags.FlagValues) -> None:
    workdir, output, docs = (
        Path(path).expanduser().absolute() for path in (values.workdir, values.output, values.docs)
    )
    if not values.only_report:
        _measure_units(values, workdir, output)
    write_page(Results.read(output), docs)
    print(f"The tables and figures are in {docs / PAGE}")


def main(argv: Sequence[str]) -> int:
    """Runs the command on `argv`, without the program's name, and returns the exit status."""
    return runner.run_command(__doc__, _define_flags, _run_command, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

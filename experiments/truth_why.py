"""Does `why` list the true causes, and none in noise?

python -m experiments.truth_why [--data DIRECTORY] [--cases triggers ...] [--models links ...]

Causes are planted in the real logs under --data. The causes that are scored are drawn afresh.
"""

import argparse
import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

import chd_jax as chd
from chd_jax.cli import launch
from chd_jax.data import noise_logs
from chd_jax.data.encoding import Encoding
from chd_jax.distillation.causes import ACTIVITY, create_window_candidates
from chd_jax.runtime.devices import get_local_devices
from chd_jax.search.problem import enumerate_flips
from experiments import logs
from experiments.common import format_markdown, load_or_measure
from experiments.truth import HAWKES

MODELS = ("links", "fullynn", "hawkes")
SIMULATED = {
    "triggers": chd.simulate.triggers,
    "hawkes": functools.partial(chd.simulate.hawkes, **HAWKES),
    "200 events back": functools.partial(
        chd.simulate.triggers,
        trigger_rate=0.0005,
        effects=3,
        delay=200,
        sequences=100,
        duration=4000,
    ),
}
PLANTED = ("stackoverflow", "sepsis", "wireless", "microwave")
CASES = (*SIMULATED, *PLANTED, *noise_logs.NOISES)
MOST_TARGETS = 5000


def score_answers(
    events: chd.Events,
    targets: np.ndarray,
    target_indices: np.ndarray,
    listed: np.ndarray,
    innocent: np.ndarray,
) -> dict[str, float]:
    """How answers compare with the truth. Each target's `listed` events come strongest first."""
    hits, firsts = (
        listed == events.parents[targets[target_indices]],
        np.diff(target_indices, prepend=-1) > 0,
    )
    return {
        "listed": hits.sum() / len(targets),
        "strongest": hits[firsts].sum() / len(targets),
        "other marks": innocent[events.marks[listed]].sum() / max(len(listed), 1),
        "size": len(listed) / max(firsts.sum(), 1),
    }


def score_leave_one_out(answers: chd.Answers) -> tuple[np.ndarray, np.ndarray]:
    """As many events as `why` lists, but those of the window whose deletion costs the most."""
    read, sizes = answers.questions.read, answers.causes.sizes
    candidate_source = create_window_candidates(
        read, read.run.config.window.history, get_local_devices("cpu")[0]
    )
    chosen = np.flatnonzero(sizes)
    candidates = candidate_source.choose_candidates(answers.questions.get_targets(chosen))
    valid, scores = candidates.events >= 0, np.full(candidates.events.shape, -np.inf)
    scores[valid] = candidates.score(*enumerate_flips(np.arange(len(chosen)), valid, valid))
    ranked = np.take_along_axis(candidates.events, np.argsort(-scores, axis=1), axis=1)
    taken = (np.arange(ranked.shape[1]) < sizes[chosen, None]) & (ranked >= 0)
    return chosen[np.nonzero(taken)[0]], read.source.origins[ranked[taken]]


def build_true_hawkes(run: chd.Run) -> chd.Run:
    params = chd.Hawkes.params_of(
        HAWKES["baseline"], HAWKES["branching"][..., None], [HAWKES["decay"]]
    )
    encoding = Encoding(run.encoding.mark_names, simultaneous=True)
    return dataclasses.replace(run, model=chd.Hawkes(1), params=params, encoding=encoding)


def with_causes(case: str, model: str, options: argparse.Namespace) -> dict[str, Any]:
    if case in SIMULATED:
        seen, events = SIMULATED[case](seed=0), SIMULATED[case](seed=1)
        innocent = np.char.startswith(events.mark_names, "noise")
    else:
        log = logs.read_real_log(options.data, case)
        seen, events = (chd.simulate.plant(log, seed=seed) for seed in (0, 1))
        innocent = ~np.char.startswith(events.mark_names, "planted")
    run, targets = (
        logs.fit_or_load(options.workdir, seen, model),
        np.flatnonzero(events.parents >= 0),
    )
    targets = targets[:: -(-len(targets) // MOST_TARGETS)]

    def evaluate_run(run: chd.Run) -> tuple[chd.Answers, dict[str, float]]:
        answers = chd.why(run, events, rows=events.rows[targets])
        listed = answers.questions.read.source.origins[answers.causes.events]
        return answers, score_answers(
            events, targets, answers.causes.target_indices, listed, innocent
        )

    answers, scores = evaluate_run(run)
    results = {model: scores}
    if model == MODELS[0]:
        results["leave-one-out"] = score_answers(
            events, targets, *score_leave_one_out(answers), innocent
        )
        results["the previous event"] = score_answers(
            events, targets, np.arange(len(targets)), targets - 1, innocent
        )
        if case == "hawkes":
            results["the true model"] = evaluate_run(build_true_hawkes(run))[1]
    return results


def measure_noise(case: str, model: str, options: argparse.Namespace) -> dict[str, Any]:
    run, events = (
        logs.fit_or_load(options.workdir, noise_logs.simulate_noise(case), model),
        noise_logs.simulate_noise(case, 1, 50),
    )
    causes, windows = (
        chd.why(run, events).causes,
        chd.evaluate(run, ["refined"], events=events, brief=True),
    )
    shares = {
        "events with a cause": (causes.sizes > 0).mean(),
        "activity": (causes.statuses == ACTIVITY).mean(),
        "windows explained": 1 - windows["uninformative"] / windows["windows"],
    }
    return {model: shares}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--workdir", type=Path, default=Path("runs/trust"))
    parser.add_argument("--output", type=Path, default=Path("runs/truth_why.json"))
    options = parser.parse_args(argv)
    for case in options.cases:
        if case in PLANTED and not options.data:
            continue
        measure, results = measure_noise if case in noise_logs.NOISES else with_causes, {}
        for model in options.models:
            results |= load_or_measure(
                options.output, f"{case}, {model}", functools.partial(measure, case, model, options)
            )
        rows = [
            [name, *(f"{x:.2f}" if key == "size" else f"{x:.1%}" for key, x in row.items())]
            for name, row in results.items()
        ]
        print(f"\n{format_markdown([case, *next(iter(results.values()))], rows)}", flush=True)


if __name__ == "__main__":
    launch.configure_jax("cpu")
    main()

"""Does `diff` name the part that changed, and nothing in a steady log?

python -m experiments.diff [--seeds 20] [--cases steady ...] [--output runs/diff.json]
"""

import argparse
import functools
from pathlib import Path
from typing import Any

import numpy as np

import chd_jax as chd
from chd_jax.data import scenarios
from chd_jax.data.known_changes import KNOWN_CHANGES, count_true_excess, simulate_change
from experiments.common import ROOT, format_markdown, load_or_measure

# Seeds take turns among these.
SETTINGS = {
    "plain": (),
    "unlike sequences": (scenarios.set_lognormal_rates,),
    "busy periods": (scenarios.set_busy_periods,),
    "office hours": (scenarios.restrict_to_office_hours,),
}


def measure_log(case: str, setting: str, seed: int) -> dict[str, Any]:
    """Compares the two periods of one log, at the true time and at the time that it finds."""
    known = KNOWN_CHANGES[case]
    events, since = simulate_change(known.service, seed, SETTINGS[setting])
    given, found = (chd.compare_periods(events, x) for x in (since, None))
    parts = given.to_frame().filter("significant")
    if known.change is None:
        return {"right": parts.is_empty(), "time found": found.since is None}
    errors = parts.filter(effect="error").to_dicts()
    first = max(errors, key=lambda x: abs(x["excess_count"]), default=None)
    is_right = first is not None and (first["change"], first["cause"]) == known[1:]
    truth = count_true_excess(events, since, known)
    origins = set(parts.filter(parts["change"] != "volume").select("effect", "cause").rows())
    expected = {("deploy", None), ("login", None)}
    expected = expected if known.change == "volume" else {("error", known.cause)}
    return {
        "right": is_right,
        "error": abs(first["excess_count"] / truth - 1) if first and is_right else 1.0,
        "false origins": len(origins - expected),
        "time found": bool(found.since and abs(found.since - since).days < 1),
    }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first_seed", type=int, default=100)
    parser.add_argument("--cases", nargs="+", choices=KNOWN_CHANGES, default=list(KNOWN_CHANGES))
    parser.add_argument("--output", type=Path, default=ROOT / "runs" / "diff.json")
    options = parser.parse_args(argv)
    rows = []
    for case in options.cases:
        results = []
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            setting = list(SETTINGS)[seed % len(SETTINGS)]
            measure = functools.partial(measure_log, case, setting, seed)
            results.append(load_or_measure(options.output, f"{case}, {setting}, {seed}", measure))
        summary = {
            x: int(sum(y.get(x, 0) for y in results))
            for x in ("right", "false origins", "time found")
        }
        worst = np.max([x.get("error", 0.0) for x in results])
        rows.append((case, summary | {"worst error": f"{worst:.1%}"}))
    print(
        format_markdown(
            [f"Of {options.seeds} logs", *rows[0][1]], [(x, *y.values()) for x, y in rows]
        )
    )


if __name__ == "__main__":
    main()

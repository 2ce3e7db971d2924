"""Doing the units that have no result yet, beside any other process that does the same."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import filelock

import chd_jax as chd
from chd_jax.runs.storage import compute_fingerprint
from chd_jax.runtime.progress import log_message
from experiments.reproduce import results
from experiments.reproduce.plan import Budget, Unit, build_config
from experiments.reproduce.studies import measure_unit


def process_units(
    units: Sequence[Unit],
    logs: Mapping[str, chd.Events],
    budget: Budget,
    workdir: Path,
    output: Path,
) -> None:
    """Measures each unit that is neither done nor in the hands of another process."""
    recipes = {unit: _describe_recipe(unit, logs[unit.setting.dataset], budget) for unit in units}
    # All are checked now, so that a clash shows before hours of training.
    pending = [unit for unit in units if not results.is_saved(output, unit, recipes[unit])]
    for number, unit in enumerate(pending, 1):
        claim = filelock.FileLock(workdir / f"{unit}.lock", blocking=False)
        try:
            claim.acquire()
        except filelock.Timeout:
            continue
        try:
            if not results.is_saved(output, unit, recipes[unit]):
                started = time.perf_counter()
                values = measure_unit(unit, logs[unit.setting.dataset], budget, workdir)
                results.save(output, unit, recipes[unit], values)
                log_message(
                    f"[{number}/{len(pending)}] {unit}: {time.perf_counter() - started:.0f} s"
                )
        finally:
            claim.release()


def _describe_recipe(unit: Unit, events: chd.Events, budget: Budget) -> results.Values:
    return {
        "budget": budget.name,
        "simulated": events.simulated,
        "data": compute_fingerprint(events),
        "compared_windows": budget.compared_windows,
        "analysed_windows": budget.analysed_windows,
        **build_config(unit, budget).to_flat_dict(),
    }

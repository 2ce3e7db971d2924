"""Simulated logs whose counterfactuals are known, since both worlds share their random draws."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from chd_jax.data.events import Events
from chd_jax.data.scenarios import HOUR, MINUTE, Simulation, add_noise


def find_true_roots(parents: np.ndarray) -> np.ndarray:
    """Returns `[events]`: the first event of each one's tree, given `parents` or −1."""
    roots = np.where(parents < 0, np.arange(len(parents)), parents)
    while (roots != roots[roots]).any():
        roots = roots[roots]
    return roots


def count_avoided(events: Events, mark: str) -> int:
    """Returns the events of other marks that descend from `mark`, in a log with true `parents`."""
    assert events.parents is not None
    is_prevented = events.marks == events.mark_names.index(mark)
    roots = find_true_roots(np.where(is_prevented, -1, events.parents))
    return int((is_prevented[roots] & ~is_prevented).sum())


def simulate_blocking(seed: int, sequence_count: int = 40) -> tuple[Events, Mapping[str, int]]:
    """A `patch` stops every `crash` for 6 h, and a crash brings 0.8 `ticket` events.

    Returns:
      The log, and the events of each mark that the same draws would add without the patches.
    """
    simulation = Simulation(sequence_count, 30, seed)
    add_noise(simulation, rate=1.0)
    simulation.add_background({"patch": 1.5, "crash": 4.0})
    simulation.add_children("crash", "ticket", 20 * MINUTE, mean_count=0.8)
    table = simulation.table.sort("sequence", "time")
    latest_patch = pl.when(mark="patch").then("time").forward_fill().over("sequence")
    crashes = table.filter(pl.col("mark") == "crash", pl.col("time") - latest_patch < 6 * HOUR)
    is_blocked = pl.any_horizontal(pl.col("id", "parent").is_in(crashes["id"].implode()))
    simulation.table = table.filter(~is_blocked)
    return simulation.to_events(), dict(table.filter(is_blocked)["mark"].value_counts().rows())


def compute_pairwise_f1(groups: np.ndarray, true_groups: np.ndarray) -> float:
    """Returns the F1 over pairs of events, of being in one group. Labels are integers from 0."""

    def count_pairs(labels: np.ndarray) -> int:
        sizes = np.unique(labels, return_counts=True)[1]
        return int(sizes @ (sizes - 1)) // 2

    both = count_pairs(groups.astype(np.int64) * (true_groups.max() + 1) + true_groups)
    return 2 * both / max(count_pairs(groups) + count_pairs(true_groups), 1)

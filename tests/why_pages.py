"""A small log with a known story, whose page the browser tests read."""

import numpy as np
import polars as pl
from additive_runs import fit_without_gate

import chd_jax as chd
from chd_jax.data.scenarios import DAY, EPOCH, HOUR, MINUTE, Simulation

HOSTS = ["A", "AB", "BA", "a", *(f"host {number}" for number in range(8))]


def simulate_table(seed=0):
    """Large deploys bring errors, and those refunds. Backups come nightly, and logins at random."""
    simulation = Simulation(len(HOSTS), 30, seed)
    simulation.add_background({"deploy": 0.5, "login": 2.0})
    deploys = simulation.table.filter(mark="deploy")
    sizes = simulation.rng.integers(1, 100, len(deploys))
    simulation.add_children(deploys.filter(sizes > 50), "error", 5 * MINUTE, 2, mean_count=6.0)
    simulation.add_children("error", "refund", 20 * MINUTE, 2, mean_count=0.5)
    hosts, days = np.divmod(np.arange(30 * len(HOSTS)), 30)
    times = days * DAY + 2.5 * HOUR + simulation.rng.normal(0, MINUTE, len(days))
    is_run = simulation.rng.random(len(days)) < 0.75
    simulation.add_events(hosts[is_run], times[is_run], "backup")
    table = simulation.table.join(deploys.select("id", size=sizes), "id", "left").sort("time")
    return table.select(
        sequence=pl.Series(HOSTS).gather(table["sequence"]),
        time=((pl.col("time") + EPOCH) * 1000).cast(pl.Int64).cast(pl.Datetime("ms")),
        mark="mark",
        size="size",
        team=pl.when(pl.col("id") % 2 == 0).then(pl.lit("web")).otherwise(pl.lit("webshop")),
    )


def compute_answers(run, table):
    events = chd.read_events(table, attributes=["size"], keep=["team"])
    return chd.why(fit_without_gate(run, events), events)

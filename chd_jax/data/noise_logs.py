"""Simulated logs of noise, and of attributes that do or do not matter."""

import dataclasses

import numpy as np
import polars as pl

from chd_jax.data import simulate
from chd_jax.data.events import Events
from chd_jax.data.read_events import read_events

NOISES = (
    "plain",
    "rates differ",
    "outages",
    "day and night",
    "dated day and night",
    "duplicates",
    "daily, sorted",
)


def simulate_noise(kind: str, seed: int = 0, sequences: int = 200) -> Events:
    """Four marks that cause nothing, at a rate that may vary for reasons outside the log."""
    rng, duration = np.random.default_rng(seed), 240.0
    peak = 10 if kind == "rates differ" else 2 if "day" in kind or kind == "outages" else 1
    events = simulate.poisson([peak / 4] * 4, sequences=sequences, duration=duration, seed=seed)
    table, sequence_indices = (
        events.to_frame().drop("row"),
        events.find_sequences(np.arange(len(events))),
    )
    shares = np.ones(len(events))
    if kind == "rates differ":
        shares = (rng.lognormal(0, 1, sequences) / peak)[sequence_indices]
    elif kind == "outages":  # On and off in turn, for 40 hours on average.
        switches = rng.exponential(40, (sequences, 30)).cumsum(axis=1)
        shares = (events.times[:, None] < switches[sequence_indices]).argmax(axis=1) % 2 == 0
    elif "day and night" in kind:
        shares = np.where(events.times % 24 < 12, 1, 0.05)
    table = table.filter(rng.random(len(events)) < shares)
    if kind == "dated day and night":
        table = table.with_columns((pl.col("time") * 3.6e9).cast(pl.Int64).cast(pl.Datetime("us")))
    elif kind == "duplicates":
        table = pl.concat([table, table])
    elif kind == "daily, sorted":
        table = table.with_columns(pl.col("time").floor()).sort("mark")
    return read_events(table)


def simulate_payments(sequences: int = 500, seed: int = 0) -> pl.DataFrame:
    """Only a payment of 1,000 or more by the channel `web` sets off reviews, about 3 later.

    `parent` is the row of each review's payment.
    """
    rng = np.random.default_rng(seed)
    events = simulate.poisson(
        [0.5, 0.3], sequences=sequences, seed=seed, mark_names=["payment", "login"]
    )
    paid, count = pl.col("mark") == "payment", len(events)
    table = events.to_frame().with_columns(
        amount=pl.when(paid).then(pl.Series(rng.lognormal(4.5, 2, count))),
        channel=pl.when(paid).then(
            pl.Series(rng.choice(["web", "shop", "phone"], count, p=[0.3, 0.5, 0.2]))
        ),
    )
    large = table.filter(pl.col("amount") >= 1000, channel="web")
    causes = large[np.repeat(np.arange(len(large)), rng.poisson(2, len(large)))]
    later = pl.col("time") + rng.gamma(4, 0.75, len(causes))
    reviews = causes.select("sequence", later, mark=pl.lit("review"), parent="row")
    both = pl.concat([table, reviews.filter(pl.col("time") < 200)], how="diagonal")
    both = both.sort(pl.col("sequence").cast(int), "time").with_row_index("position")
    positions = both.drop_nulls("row")
    return both.with_columns(
        pl.col("parent").replace_strict(positions["row"], positions["position"], default=None)
    ).drop("row", "position")


def with_useless(events: Events, seed: int = 0) -> Events:
    """`events` with five attributes that are noise."""
    rng, count = np.random.default_rng(seed), len(events)
    columns = {
        "normal": rng.normal(size=count),
        "heavy": rng.pareto(0.7, count),
        "gappy": np.where(rng.random(count) < 0.4, np.nan, rng.integers(5, size=count)),
        "few": rng.choice(list("abc"), count),
        "many": rng.zipf(1.3, count).astype(str),
    }
    return dataclasses.replace(events, attributes=pl.DataFrame(columns, nan_to_null=True).to_dict())

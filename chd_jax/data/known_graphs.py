"""Simulated logs whose graph is known, and noise that has none."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from chd_jax.data.events import Events
from chd_jax.data.indexing import expand_ranges

_DAY = 86_400.0
_MARK_SHARES = [0.4, 0.25, 0.2, 0.1, 0.05]


class Known(NamedTuple):
    """A log, and `[cause, effect]` by the marks' numbers: 1 raises, −1 lowers, 0 is no link."""

    events: Events
    signs: np.ndarray
    with_diagonal: bool = False  # Whether grades count it, as those published for the log do.


def build_log(sequences: np.ndarray, times: np.ndarray, marks: np.ndarray) -> Events:
    """Events in any order. The marks are named by their numbers."""
    order = np.lexsort((times, sequences))
    names = tuple(str(mark) for mark in range(marks.max() + 1))
    lengths = np.unique(sequences, return_counts=True)[1]
    return Events(
        times=times[order].astype(float),
        marks=marks[order].astype(np.int32),
        offsets=np.append(0, np.cumsum(lengths)),
        sequence_ids=pl.Series(np.arange(len(lengths))).cast(str),
        mark_names=names,
        rows=np.arange(len(times)),
        simulated=True,
    )


def simulate_cascade(
    roots: tuple[np.ndarray, np.ndarray, np.ndarray],
    branching: np.ndarray,
    delays: Callable[[np.ndarray, np.ndarray], np.ndarray],
    duration: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, ...]:
    """The sequences, times and marks of `roots` and their offspring, after `delays(from, to)`."""
    generations = [roots]
    while len(generations[-1][0]):
        sequences, times, marks = generations[-1]
        litters = rng.poisson(branching[marks])
        parents, children = (np.repeat(x, litters[litters > 0]) for x in np.nonzero(litters))
        times = times[parents] + delays(marks[parents], children)
        seen = times < duration
        generations.append((sequences[parents][seen], times[seen], children[seen]))
    return tuple(map(np.concatenate, zip(*generations, strict=True)))


def simulate_poisson(
    rates: np.ndarray, duration: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Poisson events at the rates `[sequence, mark]`."""
    counts = rng.poisson(rates * duration)
    sequences, marks = (np.repeat(x, counts[counts > 0]) for x in np.nonzero(counts))
    return sequences, rng.uniform(0, duration, len(marks)), marks


def simulate_excitation(seed: int, sequences: int = 1000) -> Known:
    """A Hawkes process of 10 marks with exponential kernels, and about 250 events a sequence."""
    rng = np.random.default_rng(seed)
    branching = _draw_support(rng) * rng.random((10, 10))
    branching *= 0.8 / np.abs(np.linalg.eigvals(branching)).max()
    base, decays = rng.uniform(0, 0.01, 10), rng.exponential(0.05, (10, 10))
    duration = 250 / np.linalg.solve(np.eye(10) - branching.T, base).sum()
    roots = simulate_poisson(np.tile(base, (sequences, 1)), duration, rng)
    found = simulate_cascade(
        roots, branching, lambda a, b: rng.exponential(1 / decays[a, b]), duration, rng
    )
    return Known(build_log(*found), np.sign(branching), True)


def inhibition(seed: int, sequences: int = 1000) -> Known:
    """λₖ = exp(aₖt + Σ wⱼₖNⱼ(t)) for 10 marks, with 250 events a sequence."""
    rng = np.random.default_rng(seed)
    growth, weights = rng.uniform(0, 0.05, 10), -0.5 * _draw_support(rng) * rng.random((10, 10))
    logs, now, times, marks = np.zeros((sequences, 10)), np.zeros(sequences), [], []
    for _ in range(250):
        # Each mark's next time inverts its cumulative hazard, and the earliest comes.
        draws = np.log(growth * rng.exponential(size=logs.shape))
        waits = np.logaddexp(0, draws - logs) / growth
        mark, wait = waits.argmin(axis=1), waits.min(axis=1)
        logs, now = logs + growth * wait[:, None] + weights[mark], now + wait
        times.append(now)
        marks.append(mark)
    sequence_indices = np.tile(np.arange(sequences), 250)
    return Known(
        build_log(sequence_indices, np.concatenate(times), np.concatenate(marks)),
        np.sign(weights),
        True,
    )


def simulate_synergy(seed: int, sequences: int = 1000) -> Known:
    """Two copies of A to E. E rises while both A and B are within 100, and while C is within 10."""
    rng, signs = np.random.default_rng(seed), np.zeros((10, 10))
    rates = np.tile([0.01, 0.01, 0.01, 0.1, 0.14], (sequences, 2))
    sequence_indices, times, marks = simulate_poisson(rates, 500, rng)
    axis, kept = times + 1000 * sequence_indices, np.ones(len(times), bool)

    def is_within(mark: int, span: float) -> np.ndarray:
        others = np.sort(axis[marks == mark])
        return np.searchsorted(others, axis) > np.searchsorted(others, axis - span)

    for a in (0, 5):
        rate = (
            0.01 + 0.1 * (is_within(a, 100) & is_within(a + 1, 100)) + 0.03 * is_within(a + 2, 10)
        )
        kept &= (marks != a + 4) | (rng.uniform(0, 0.14, len(times)) < rate)
        signs[a : a + 3, a + 4] = 1
    return Known(build_log(sequence_indices[kept], times[kept], marks[kept]), signs, True)


def simulate_network(seed: int, devices: int = 60, size: int = 20) -> Known:
    """Like a network's alarms: a dense acyclic graph, with rare marks, ties and much besides.

    Devices differ in their rates and in their links' strengths. They have storms of two hours and
    incidents of a minute, which raise all marks, and their alarms repeat in runs.
    """
    rng, duration = np.random.default_rng(seed), 100 * _DAY
    links = np.triu(rng.random((size, size)) < 0.45, 1)
    branching = links * rng.lognormal(np.log(0.03), 1, links.shape)
    means = rng.lognormal(np.log(10), 1.2, links.shape)
    rates = rng.lognormal(0, 1.3, size) * rng.lognormal(0, 1, (devices, 1))
    rates *= rng.lognormal(0, 1.3, rates.shape)
    rates *= 8000 / rates.sum() / duration

    def draw_delays(causes: np.ndarray, effects: np.ndarray) -> np.ndarray:
        return means[causes, effects] * rng.lognormal(0, 1, len(causes))

    parts = []
    for device in range(devices):
        _, times, marks = simulate_poisson(rates[device, None], duration, rng)
        for share, spells, length in (0.4, 10, 7200), (0.1, 20, 60):
            starts = rng.choice(rng.uniform(0, duration - _DAY, spells), len(times))
            moved = rng.random(len(times)) < share
            times = np.where(moved, starts + rng.uniform(0, length, len(times)), times)
        own = branching * rng.gamma(0.7, 1 / 0.7, links.shape)
        _, times, marks = simulate_cascade(
            (0 * marks, times, marks), own, draw_delays, duration, rng
        )
        runs = np.minimum(rng.zipf(2.2, len(times)), 200)
        _, positions = expand_ranges(0, runs)
        times = np.repeat(times, runs) + positions * np.repeat(
            rng.lognormal(4, 1.5, len(runs)), runs
        )
        parts.append((np.full(len(times), device), np.floor(times), np.repeat(marks, runs)))
    return Known(build_log(*map(np.concatenate, zip(*parts, strict=True))), 1.0 * links)


def simulate_planted(
    links: dict[tuple[int, int], tuple[float, float, float]],
    seed: int,
    sequences: int = 100,
    unprompted: float = 0.02,
) -> Known:
    """Four marks. Each link has a number of children, and its delay's Gamma shape and mean.

    Marks come at the rate 0.02, but those that have a cause at the rate `unprompted`.
    """
    rng, (branching, shapes, means) = np.random.default_rng(seed), np.zeros((3, 4, 4))
    for pair, link in links.items():
        branching[pair], shapes[pair], means[pair] = link

    def draw_delays(*pairs: np.ndarray) -> np.ndarray:
        return rng.gamma(shapes[pairs], means[pairs] / shapes[pairs])

    roots = simulate_poisson(
        np.tile(np.where(branching.any(axis=0), unprompted, 0.02), (sequences, 1)), 1000, rng
    )
    return Known(
        build_log(*simulate_cascade(roots, branching, draw_delays, 1000, rng)), np.sign(branching)
    )


def simulate_noise(kind: str, seed: int, sequences: int = 30) -> Events:
    """Five marks that do not affect each other, about 150 events a sequence. See `NOISES`."""
    rng, duration = np.random.default_rng(seed), 10 * _DAY
    rates = np.tile(_MARK_SHARES, (sequences, 1)) * 150 / duration
    if kind == "rates by sequence":
        rates = rates * rng.lognormal(-0.5, 1, (sequences, 1))
    if kind == "rates by sequence and mark":
        rates = rates * rng.lognormal(-0.5, 1, rates.shape)
    thinned = kind == "outages" or kind.startswith("day and night")
    sequence_indices, times, marks = simulate_poisson(rates * (1 + thinned), duration, rng)
    copies = np.full(len(times), 1 + (kind == "duplicates"))
    if kind == "outages":
        switches = np.sort(rng.uniform(0, duration, (sequences, 10)))
        copies = (times[:, None] > switches[sequence_indices]).sum(axis=1) % 2
    elif thinned:
        copies = 1 * (rng.random(len(times)) < np.where(times % _DAY < _DAY / 2, 0.05, 1))
    events = build_log(*(np.repeat(x, copies) for x in (sequence_indices, times, marks)))
    return dataclasses.replace(events, dated=kind.endswith("dated"))


def _draw_support(rng: np.random.Generator) -> np.ndarray:
    """The diagonal and 16 other pairs of 10 marks."""
    support = np.eye(10)
    support.flat[rng.choice(np.flatnonzero(support == 0), 16, replace=False)] = 1
    return support


SIMULATIONS = {
    "excitation": simulate_excitation,
    "inhibition": inhibition,
    "synergy": simulate_synergy,
}
STRUCTURES = {
    "chain": {(0, 1): (0.9, 4, 5), (1, 2): (0.9, 4, 5)},
    "common cause": {(0, 1): (0.9, 4, 3), (0, 2): (0.9, 4, 10)},
    "sharp common cause": {(0, 1): (0.9, 2500, 50), (0, 2): (0.9, 2500, 60)},
    "long delay": {(0, 1): (0.9, 4, 50)},
    "exponential delay": {(0, 1): (0.5, 1, 10), (1, 1): (0.4, 1, 2)},
}
NOISES = (
    "plain",
    "rates by sequence",
    "rates by sequence and mark",
    "outages",
    "day and night",
    "day and night, dated",
    "duplicates",
)

"""Point processes whose causes are known. `Events.parents` holds each event's true parent."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from chd_jax.data.events import Events
from chd_jax.data.ties import infer_tick
from chd_jax.errors import InputError

Delays = Callable[[np.random.Generator, int], np.ndarray]


def hawkes(
    baseline: ArrayLike,
    branching: ArrayLike,
    decay: float = 1.0,
    *,
    sequences: int = 1000,
    duration: float = 200.0,
    seed: int = 0,
    mark_names: Sequence[str] | None = None,
) -> Events:
    """A multivariate Hawkes process that starts unexcited.

    Args:
      baseline: the rate at which each mark arises with no parent.
      branching: `[parent, child]`, the mean number of children that an event has of each mark.
      decay: the rate of the exponential delay from a parent to its child.
      sequences: how many independent sequences to draw.
      duration: the time for which each is observed.
      seed: the same seed gives the same events.
      mark_names: by default, the marks' numbers.

    Returns:
      The simulated log, with its `parents`.
    """

    def draw_delays(rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.exponential(1 / decay, count)

    return _simulate_cascade(
        baseline, branching, draw_delays, sequences, duration, seed, mark_names
    )


def poisson(
    rates: ArrayLike = (0.25, 0.25, 0.25, 0.25),
    *,
    sequences: int = 1000,
    duration: float = 200.0,
    seed: int = 0,
    mark_names: Sequence[str] | None = None,
) -> Events:
    """Independent events at a constant rate for each mark. Nothing causes anything.

    Args:
      rates: `[marks]`, events in a unit of time.
      sequences: the number of sequences.
      duration: each sequence's length of time.
      seed: seeds the random draws.
      mark_names: a name for each mark.

    Returns:
      The simulated log, with its `parents`.
    """
    none = np.zeros((np.size(rates), np.size(rates)))
    return hawkes(
        rates, none, sequences=sequences, duration=duration, seed=seed, mark_names=mark_names
    )


def triggers(
    *,
    noise_rates: Sequence[float] = (0.25, 0.25, 0.25, 0.25),
    trigger_rate: float = 0.02,
    effects: float = 6.0,
    delay: float = 5.0,
    sequences: int = 2000,
    duration: float = 200.0,
    seed: int = 0,
) -> Events:
    """Among noise marks, each rare `trigger` causes a burst of `effect` events some time later.

    Args:
      noise_rates: the rate of each noise mark.
      trigger_rate: the rate of `trigger`.
      effects: a trigger's mean number of children.
      delay: the mean of their Gamma delays, of shape 4.
      sequences: the number of sequences.
      duration: each sequence's length of time.
      seed: seeds the random draws.

    Returns:
      The simulated log, with its `parents`.
    """
    names = ["trigger", "effect", *_make_noise_names(noise_rates)]
    branching = np.zeros((len(names), len(names)))
    branching[0, 1] = effects

    def draw_delays(rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.gamma(4, delay / 4, count)

    baseline = [trigger_rate, 0.0, *noise_rates]
    return _simulate_cascade(baseline, branching, draw_delays, sequences, duration, seed, names)


def inhibition(
    *,
    noise_rates: Sequence[float] = (0.25, 0.25, 0.25, 0.25),
    blocker_rate: float = 0.03,
    victim_rate: float = 0.7,
    block: float = 10.0,
    sequences: int = 2000,
    duration: float = 200.0,
    seed: int = 0,
) -> Events:
    """Among noise marks, each `blocker` stops all `victim` events for the time `block`.

    What a blocker causes is an absence, so no event has a parent.

    Args:
      noise_rates: the rate of each noise mark.
      blocker_rate: the rate of `blocker`.
      victim_rate: the rate of `victim` while it is not blocked.
      block: how long a blocker acts.
      sequences: the number of sequences.
      duration: each sequence's length of time.
      seed: seeds the random draws.

    Returns:
      The simulated log, with its `parents`.
    """
    names = ["blocker", "victim", *_make_noise_names(noise_rates)]
    rates = [blocker_rate, victim_rate, *noise_rates]
    free = poisson(rates, sequences=sequences, duration=duration, seed=seed, mark_names=names)
    sequence_indices = free.find_sequences(np.arange(len(free)))
    clock = free.times + sequence_indices * (duration + block)
    last_blocker = np.maximum.accumulate(np.where(free.marks == 0, clock, -np.inf))
    kept = (free.marks != 1) | (clock - last_blocker > block)
    parents = np.full(kept.sum(), -1)
    return _assemble_events(
        sequence_indices[kept], free.times[kept], free.marks[kept], parents, sequences, names
    )


def plant(
    events: Events,
    *,
    share: float = 0.01,
    effects: float = 2.0,
    delay: float | None = None,
    seed: int = 0,
    mark_names: Sequence[str] = ("planted cause", "planted effect"),
) -> Events:
    """Adds a cause and its effects to any log, to see whether a method finds them there.

    Causes come at uniformly random times within each sequence, so they owe nothing to the log.
    Added events take the rows after the log's own, and times stay on the log's tick.

    Args:
      events: the log.
      share: the number of causes, as a share of each sequence's events.
      effects: the mean number that each cause has, after Gamma delays of shape 4.
      delay: their mean. By default it is five median gaps.
      seed: the same seed gives the same events.
      mark_names: what to call the cause and the effect.

    Returns:
      `events` with the planted ones, and their `parents`.
    """
    gaps, rng, count = events.compute_gaps(), np.random.default_rng(seed), len(events)
    if not gaps.any() or set(mark_names) & set(events.mark_names):
        raise InputError(
            "Give a log in which time passes, and two mark_names that it does not have."
        )
    delay, tick = delay or 5 * float(np.median(gaps[gaps > 0])), infer_tick(events)
    sequence_indices = np.repeat(
        np.arange(len(events.lengths)), rng.poisson(share * events.lengths)
    )
    first, last = (
        events.times[events.offsets[sequence_indices]],
        events.times[events.offsets[sequence_indices + 1] - 1],
    )
    times = rng.uniform(first, last)
    parents = np.repeat(
        np.arange(len(sequence_indices)), rng.poisson(effects, len(sequence_indices))
    )
    causes = np.concatenate([np.arange(len(sequence_indices)), parents])
    times = np.append(times, times[parents] + rng.gamma(4, delay / 4, len(parents)))
    if tick:
        times = first[causes] + np.ceil((times - first[causes]) / tick) * tick
    is_effect = np.arange(len(causes)) >= len(sequence_indices)
    seen = ~is_effect | ((times <= last[causes]) & (times > times[causes]))
    columns = [
        (events.find_sequences(np.arange(count)), sequence_indices[causes]),
        (events.times, times),
        (events.marks, len(events.mark_names) + is_effect),
        (
            np.full(count, -1) if events.parents is None else events.parents,
            np.where(is_effect, count + causes, -1),
        ),
        (events.rows, events.rows.max() + np.cumsum(seen)),
    ]
    sequence_indices, times, marks, parents, rows = (
        np.append(own, added[seen]) for own, added in columns
    )
    planted = _assemble_events(
        sequence_indices,
        times,
        marks,
        parents,
        len(events.lengths),
        [*events.mark_names, *mark_names],
    )
    return dataclasses.replace(
        planted,
        rows=rows[np.lexsort((times, sequence_indices))],
        sequence_ids=events.sequence_ids,
        splits=events.splits,
        dated=events.dated,
    )


def _make_noise_names(rates: Sequence[float]) -> list[str]:
    return [f"noise {number + 1}" for number in range(len(rates))]


def _simulate_cascade(
    baseline: ArrayLike,
    branching: ArrayLike,
    delays: Delays,
    sequences: int,
    duration: float,
    seed: int,
    names: Sequence[str] | None,
) -> Events:
    """Draws parentless events, then their children, one generation at a time."""
    rates, means = np.atleast_1d(np.asarray(baseline, float)), np.atleast_2d(branching)
    if means.shape != (len(rates), len(rates)) or min(rates.min(), means.min()) < 0:
        raise InputError("Give a rate for each mark and a square branching matrix, none negative.")
    if np.abs(np.linalg.eigvals(means)).max() >= 1:
        raise InputError("The process would explode. Keep branching's spectral radius under 1.")
    rng = np.random.default_rng(seed)

    def draw_children(expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = rng.poisson(expected).ravel()
        return np.divmod(np.repeat(np.arange(len(counts)), counts), len(rates))

    sequence_indices, marks = draw_children(np.tile(rates * duration, (sequences, 1)))
    times = rng.uniform(0, duration, len(sequence_indices))
    generations, born = [(sequence_indices, times, marks, np.full(len(sequence_indices), -1))], 0
    while len(sequence_indices):
        parents, marks = draw_children(means[marks])
        times = times[parents] + delays(rng, len(parents))
        seen = times < duration
        generations.append(
            (sequence_indices[parents][seen], times[seen], marks[seen], born + parents[seen])
        )
        born += len(sequence_indices)
        sequence_indices, times, marks, _ = generations[-1]
    sequence_indices, times, marks, parents = map(np.concatenate, zip(*generations, strict=True))
    return _assemble_events(
        sequence_indices,
        times,
        marks,
        parents,
        sequences,
        names or list(map(str, range(len(rates)))),
    )


def _assemble_events(
    sequence_indices: np.ndarray,
    times: np.ndarray,
    marks: np.ndarray,
    parents: np.ndarray,
    sequences: int,
    names: Sequence[str],
) -> Events:
    order = np.lexsort((times, sequence_indices))
    positions = np.append(np.argsort(order), -1)  # The extra last entry maps -1 to itself.
    return Events(
        times=times[order],
        marks=marks[order].astype(np.int32),
        offsets=np.searchsorted(sequence_indices[order], np.arange(sequences + 1)),
        sequence_ids=pl.Series(np.arange(sequences)).cast(pl.String),
        mark_names=tuple(names),
        rows=np.arange(len(order)),
        parents=positions[parents[order]],
        simulated=True,
    )


_BADGES = (
    "Nice Question,Good Answer,Guru,Popular Question,Famous Question,Nice Answer,Good Question,"
    "Caucus,Notable Question,Necromancer,Promoter,Yearling,Revival,Enlightened,Great Answer,"
    "Populist,Great Question,Constituent,Announcer,Stellar Question,Booster,Publicist"
)
# The marks, the mean gap (Table 4 of the paper) and the tick of each data set.
_STAND_INS = {
    "yelp": (["normal", "influential", "famous"], 7.26 * 86_400, 86_400.0),
    "retweet": (["normal", "influential", "famous"], 2574.0, 1.0),
    "stackoverflow": (_BADGES.split(","), 874_700.0, 0.001),
}


def named(name: str, seed: int = 0) -> Events:
    """Simulates the log that `config.data.simulator` names.

    Args:
      name: `demo`, or the name of a paper's data set, for a stand-in.
      seed: seeds the random draws.

    Returns:
      The simulated log, with its `parents`.
    """
    if name == "demo":
        trigger_events = ("deploy", "error", "login", "search", "page view", "checkout")
        return dataclasses.replace(triggers(seed=seed), mark_names=trigger_events)
    if name not in _STAND_INS:
        raise InputError(f"Unknown simulator {name!r}. Choose demo, {', '.join(_STAND_INS)}.")
    marks, mean_gap, tick = _STAND_INS[name]
    shares = 1 / np.arange(1, len(marks) + 1)
    shares /= shares.sum()
    # Each event has 0.6 children, half of them of its own mark, so the total rate is 1.
    branching = 0.3 * np.eye(len(marks)) + 0.3 * shares
    events = hawkes(0.4 * shares, branching, 0.5, duration=120.0, seed=seed, mark_names=marks)
    return dataclasses.replace(events, times=np.floor(events.times * mean_gap / tick) * tick)

"""Simulated logs whose background can be mistaken for causes. Each event's parent is known.

A scenario is a list of steps, each of which adds events to a `Simulation`. Steps combine freely,
so true links can be placed among unlike sequences, during a drift or beside a schedule.
"""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import polars as pl

from chd_jax.data.events import Events
from chd_jax.data.read_events import read_events

MINUTE, HOUR, DAY = 60.0, 3600.0, 86_400.0
EPOCH = 1_740_960_000  # Monday, 3 March 2025.

# Maps sequence indices and times to a multiple of the base rate.
Modulation = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Simulation:
    """A growing table of events. Times are seconds from the start, and rates are per day."""

    def __init__(self, sequence_count: int, days: float, seed: int) -> None:
        self.sequence_count, self.duration = sequence_count, days * DAY
        self.rng = np.random.default_rng(seed)
        schema = {"sequence": int, "time": float, "mark": str, "parent": int}
        self.table = pl.DataFrame(schema=schema | {"id": int})
        self.modulation: Modulation = lambda _, times: np.ones(len(times))
        self.max_modulation = 1.0
        self.edges: pl.DataFrame | None = None  # The `source` and `target` of each.
        self._next_id = 0

    def add_events(
        self, sequences: np.ndarray, times: np.ndarray, marks: object, parents: object = -1
    ) -> pl.DataFrame:
        """Adds the events that lie within the observed period, and returns them."""
        ids = self._next_id + np.arange(len(times))
        self._next_id += len(times)
        columns = {"sequence": sequences, "time": times, "mark": marks, "parent": parents}
        added = pl.DataFrame(columns | {"id": ids}, self.table.schema)
        added = added.filter(pl.col("time").is_between(0, self.duration))
        self.table = pl.concat([self.table, added])
        return added

    def add_background(
        self, rates: Mapping[str, float], start: float = 0.0, stop: float | None = None
    ) -> None:
        """Adds Poisson events from `start` to `stop`, at `rates` times the modulation."""
        stop = self.duration if stop is None else stop
        exposure = self.max_modulation * self.sequence_count * (stop - start) / DAY
        marks = np.repeat(list(rates), self.rng.poisson(exposure * np.array([*rates.values()])))
        sequences = self.rng.integers(self.sequence_count, size=len(marks))
        times = self.rng.uniform(start, stop, len(marks))
        thresholds = self.rng.uniform(0, self.max_modulation, len(marks))
        kept = thresholds < self.modulation(sequences, times)
        self.add_events(sequences[kept], times[kept], marks[kept])

    def add_children(
        self,
        causes: pl.DataFrame | str,
        mark: str,
        delay: float,
        shape: float = 1.0,
        mean_count: float | None = None,
        across: bool = False,
    ) -> pl.DataFrame:
        """Gives each cause one child, or a Poisson number, after Gamma delays of mean `delay`.

        With `across`, it does so in each neighbour of the cause's sequence, and not in that one.
        """
        causes = self.table.filter(mark=causes) if isinstance(causes, str) else causes
        if across:
            assert self.edges is not None
            directed = pl.concat([self.edges, self.edges.select(source="target", target="source")])
            causes = causes.join(
                directed, left_on="sequence", right_on="source", maintain_order="left_right"
            )
            causes = causes.with_columns(sequence="target")
        if mean_count is not None:
            counts = self.rng.poisson(mean_count, len(causes))
            causes = causes[np.repeat(np.arange(len(causes)), counts)]
        times = causes["time"].to_numpy() + self.rng.gamma(shape, delay / shape, len(causes))
        return self.add_events(causes["sequence"].to_numpy(), times, mark, causes["id"])

    def to_events(self, time_type: str = "date", tick: float = 0.001) -> Events:
        """Returns the log with `parents`. `time_type` is `date`, `epoch` or `number`."""
        table = self.table.sort("sequence", "time")
        seconds = (pl.col("time") / tick).floor() * tick
        times = {
            "date": ((seconds + EPOCH) * 1000).round().cast(pl.Int64).cast(pl.Datetime("ms")),
            "epoch": (seconds + EPOCH).cast(pl.Int64),
            "number": pl.col("time") / HOUR,
        }
        events = read_events(
            table.select("sequence", times[time_type], "mark"), topology=self.edges
        )
        indices = np.full(self._next_id + 1, -1)  # The extra last entry maps -1 to itself.
        indices[table["id"].to_numpy()[events.rows]] = np.arange(len(events))
        parents = indices[table["parent"].to_numpy()[events.rows]]
        return dataclasses.replace(events, parents=parents, simulated=True)


Step = Callable[[Simulation], None]


def set_lognormal_rates(simulation: Simulation) -> None:
    """Gives each sequence a log-normal factor with σ = 1."""
    factors = simulation.rng.lognormal(-0.5, 1, simulation.sequence_count)
    simulation.modulation = lambda sequences, _: factors[sequences]
    simulation.max_modulation = factors.max()


def set_busy_periods(simulation: Simulation, period: float = 150 * HOUR) -> None:
    """Makes each sequence busy for a third of each `period`, with its own phase."""
    phases = simulation.rng.random(simulation.sequence_count)

    def compute_factors(sequences: np.ndarray, times: np.ndarray) -> np.ndarray:
        cycles = times / period + phases[sequences]
        is_busy = cycles % 1 < 1 / 3
        return np.where(is_busy, 2.8, 0.1)

    simulation.modulation, simulation.max_modulation = compute_factors, 2.8


def restrict_to_office_hours(simulation: Simulation) -> None:
    """Allows background events only from 9:00 to 17:00 on weekdays."""

    def compute_factors(_: np.ndarray, times: np.ndarray) -> np.ndarray:
        hours, weekdays = times % DAY / HOUR, times // DAY % 7
        is_open = (hours > 9) & (hours < 17) & (weekdays < 5)
        return np.where(is_open, 4.2, 0.0)

    simulation.modulation, simulation.max_modulation = compute_factors, 4.2


def stop_at_random(simulation: Simulation) -> None:
    """Ends each sequence at a uniform time that no event causes."""
    ends = simulation.rng.uniform(0, simulation.duration, simulation.sequence_count)
    simulation.modulation = lambda sequences, times: 1.0 * (times < ends[sequences])


def add_noise(simulation: Simulation, rate: float = 2.0) -> None:
    simulation.add_background({f"noise {number}": rate for number in (1, 2, 3)})


def add_marks_by_device_type(
    simulation: Simulation, group_count: int = 4, share: float = 1 / 3
) -> None:
    """Independent marks, in groups of three. A group occurs in a `share` of the sequences."""
    for group in range(group_count):
        factors = simulation.rng.random(simulation.sequence_count) < share
        simulation.modulation = partial(lambda x, sequences, _: 1.0 * x[sequences], factors)
        simulation.add_background({f"alarm {3 * group + i}": 1.0 + i for i in range(3)})


def add_aftershocks(simulation: Simulation) -> None:
    """Small shocks, at a rate that triples halfway. A rare large one brings 60 more."""
    simulation.add_background({"small": 2.0, "medium": 0.1, "large": 0.004})
    simulation.add_background({"small": 4.0, "medium": 0.2}, start=simulation.duration / 2)
    for mark, count in (("small", 60), ("medium", 6)):
        simulation.add_children("large", mark, 2 * HOUR, shape=0.5, mean_count=count)


def add_trigger(simulation: Simulation) -> None:
    simulation.add_background({"deploy": 0.5})
    simulation.add_children("deploy", "error", 10 * MINUTE, shape=2, mean_count=1.5)


def add_cascade(simulation: Simulation) -> None:
    """a → b, b → c, d → c, c → c and c → e."""
    simulation.add_background({"a": 0.7, "d": 1.4, "n": 2.0})
    add_children = partial(simulation.add_children, delay=20 * MINUTE)
    add_children("a", "b", mean_count=1.5)
    add_children("b", "c", mean_count=0.8)
    add_children("d", "c", mean_count=0.5)
    generation = simulation.table.filter(mark="c")
    while len(generation):
        generation = add_children(generation, "c", mean_count=0.3)
    add_children("c", "e", mean_count=0.6)


def add_network(simulation: Simulation) -> None:
    """A ring with chords. A fault acts across edges and at home, and so does a link down."""
    count = simulation.sequence_count
    sources = np.append(np.arange(count), simulation.rng.integers(count, size=count // 2))
    targets = np.append(
        np.arange(1, count + 1) % count, simulation.rng.integers(count, size=count // 2)
    )
    pairs = np.unique(np.sort([sources, targets], axis=0)[:, sources != targets], axis=1)
    simulation.edges = pl.DataFrame({"source": pairs[0], "target": pairs[1]})
    simulation.add_background({"fault": 0.5, "link down": 0.2, "timeout": 0.2, "noise": 2.0})
    add_children = partial(simulation.add_children, delay=2 * MINUTE, shape=2)
    add_children("fault", "link down", mean_count=0.5, across=True)
    add_children("fault", "alarm", mean_count=1.0)
    add_children("link down", "timeout", mean_count=0.6)
    add_children("link down", "timeout", mean_count=0.2, across=True)


def add_nightly_jobs(simulation: Simulation, jitter: float = 20.0) -> None:
    """Unrelated jobs at 02:00 and 02:30, each skipped on a random quarter of the days."""
    for mark, hour in (("first job", 2.0), ("second job", 2.5)):
        shape = simulation.sequence_count, int(simulation.duration / DAY)
        sequences, days = np.nonzero(simulation.rng.random(shape) < 0.75)
        times = days * DAY + hour * HOUR + simulation.rng.normal(0, jitter, len(days))
        simulation.add_events(sequences, times, mark)


def add_incidents(simulation: Simulation) -> None:
    """Three incidents of one hour raise two marks in all sequences at once."""
    simulation.add_background({"latency": 0.2, "retry": 0.2})
    for start in simulation.rng.uniform(0, simulation.duration - HOUR, 3):
        simulation.add_background({"latency": 120, "retry": 120}, start, start + HOUR)


def add_drift(simulation: Simulation) -> None:
    """Halfway, one mark stops, another starts and a third triples."""
    halfway = simulation.duration / 2
    simulation.add_background({"stops": 2.0, "triples": 1.0}, stop=halfway)
    simulation.add_background({"starts": 2.0, "triples": 3.0}, start=halfway)


def add_timer(simulation: Simulation) -> None:
    """A backup every 6 h, with a phase for each sequence. Its parent is the previous one."""
    count = simulation.sequence_count
    backups = simulation.add_events(
        np.arange(count), simulation.rng.uniform(0, 6 * HOUR, count), "backup"
    )
    while len(backups):
        backups = simulation.add_children(backups, "backup", 6 * HOUR, shape=1e7)


def add_workflow(simulation: Simulation, delays: tuple[float, ...] = (2, 10, 30)) -> None:
    """Order, approve, ship and invoice, once in each sequence, after `delays` days."""
    count = simulation.sequence_count
    times = simulation.rng.uniform(0, 0.8 * simulation.duration, count)
    step = simulation.add_events(np.arange(count), times, "order")
    for mark, delay in zip(("approve", "ship", "invoice"), delays, strict=True):
        step = simulation.add_children(step, mark, delay * DAY, shape=8)


def add_rare_outages(simulation: Simulation, mark_count: int = 300, count: int = 20) -> None:
    """Zipf noise over `mark_count` marks, and disk failures that bring an outage 60 s later."""
    shares = 1 / np.arange(1, mark_count + 1)
    simulation.add_background({f"m{i}": 40 * x for i, x in enumerate(shares / shares.sum())})
    sequences = simulation.rng.integers(simulation.sequence_count, size=count)
    times = simulation.rng.uniform(0, simulation.duration - HOUR, count)
    failures = simulation.add_events(sequences, times, "disk failure")
    simulation.add_children(failures, "outage", 60.0, shape=100)


def add_fast_timeouts(simulation: Simulation) -> None:
    """Half of the requests time out some 25 ms later, which a 1 s clock cannot resolve."""
    simulation.add_background({"request": 2.0})
    requests = simulation.table.filter(mark="request")
    failing = requests.filter(simulation.rng.random(len(requests)) < 0.5)
    simulation.add_children(failing, "timeout", 0.025, shape=4)


def add_replies_or_timeouts(simulation: Simulation) -> None:
    """A request times out after 30 s, unless a reply comes first, as it does for 70%."""
    simulation.add_background({"request": 3.0})
    requests = simulation.table.filter(mark="request")
    answered = simulation.rng.random(len(requests)) < 0.7
    simulation.add_children(requests.filter(answered), "reply", 5.0, shape=3)
    simulation.add_children(requests.filter(~answered), "timeout", 30.0, shape=1e4)


def add_cancellations(simulation: Simulation) -> None:
    """Logins, and in half of the sequences a `cancel`, which nothing follows."""
    simulation.add_background({"login": 2.0})
    count = simulation.sequence_count
    ends = simulation.rng.uniform(0, 2 * simulation.duration, count)
    table = simulation.table
    simulation.table = table.filter(table["time"] < ends[table["sequence"].to_numpy()])
    simulation.add_events(np.arange(count), ends, "cancel")


@dataclasses.dataclass(frozen=True)
class Scenario:
    """A recipe for a log. `time_type` and `tick` are as in `Simulation.to_events`."""

    steps: tuple[Step, ...]
    sequence_count: int = 40
    days: float = 30.0
    time_type: str = "date"
    tick: float = 0.001

    def generate_events(self, seed: int = 0) -> Events:
        """Returns the log. The same `seed` gives the same events."""
        simulation = Simulation(self.sequence_count, self.days, seed)
        for step in self.steps:
            step(simulation)
        return simulation.to_events(self.time_type, self.tick)


def score_answers(events: Events, table: pl.DataFrame) -> dict[str, float | None]:
    """Compares the `table` of `why` with the true parents of `events`.

    A mark is independent if none of its events has a parent. Marks with under 50 events are pooled.

    Returns:
      `false`: the largest share, over independent marks, of events that list a cause.
      `listed`: the smallest share, over links, of effects whose parent is listed or, if it is in
        the same tick, is named as their partner. None if there is no link.
    """
    assert events.parents is not None
    parents = pl.Series(events.parents)
    truth = events.to_frame().select(
        "row",
        "mark",
        parent_row=pl.when(parents >= 0).then(pl.col("row").gather(parents)),
        parent_mark=pl.when(parents >= 0).then(pl.col("mark").gather(parents)),
    )
    is_named = (pl.col(x).eq_missing(pl.col("parent_row")) for x in ("cause_row", "partner_row"))
    answers = (
        truth.join(table.select("row", "cause_row", "partner_row"), "row")
        .group_by("row", "mark", "parent_mark")
        .agg(listed=pl.any_horizontal(is_named).any(), false=pl.col("cause_row").count() > 0)
    )
    independent = answers.filter(pl.col("parent_mark").count().over("mark") == 0)
    groups = pl.when(pl.len().over("mark") >= 50).then("mark")
    links = answers.drop_nulls("parent_mark").group_by("mark", "parent_mark")
    return {
        "false": independent.group_by(groups).agg(pl.mean("false")).select(pl.max("false")).item(),
        "listed": links.agg(pl.mean("listed")).select(pl.min("listed")).item(),
    }


_add_sparse_noise = partial(add_noise, rate=0.02)
_add_exact_jobs = partial(add_nightly_jobs, jitter=0.0)
_add_many_device_types = partial(add_marks_by_device_type, group_count=70, share=0.05)
_add_equal_waits = partial(add_workflow, delays=(10, 10, 10))
_set_short_busy_periods = partial(set_busy_periods, period=24 * HOUR + 17 * MINUTE)

SCENARIOS = {
    "cascade": Scenario((add_cascade,), 100, time_type="number"),
    "cascade, unlike sequences": Scenario(
        (set_lognormal_rates, add_cascade), 100, time_type="number"
    ),
    "busy periods": Scenario((set_busy_periods, add_noise), 60, 60, "number"),
    "short busy periods": Scenario((_set_short_busy_periods, add_noise), 60, 60, "number"),
    "office hours, epoch seconds": Scenario((restrict_to_office_hours, add_noise), 15, 60, "epoch"),
    "nightly jobs": Scenario((add_noise, add_nightly_jobs), 15, 60, tick=1.0),
    "nightly jobs, to the second": Scenario((add_noise, _add_exact_jobs), 15, 60, tick=1.0),
    "incidents": Scenario((add_noise, add_incidents), 30),
    "drift": Scenario((add_noise, add_drift)),
    "drift, one sequence": Scenario((add_noise, add_drift), 1, 1000),
    "timer": Scenario((partial(add_noise, rate=10), add_timer), 20),
    "one sequence": Scenario((add_noise, add_trigger), 1, 2000),
    "random stops": Scenario((stop_at_random, add_noise), 200),
    "workflow": Scenario((add_workflow,), 800, 365),
    "workflow, equal waits": Scenario((_add_equal_waits, _add_sparse_noise), 800, 365),
    "300 marks": Scenario((add_rare_outages,)),
    "3,000 marks": Scenario((partial(add_rare_outages, mark_count=3000, count=10),)),
    "one tick": Scenario((add_noise, add_fast_timeouts), 20, tick=1.0),
    "reply or timeout": Scenario((add_noise, add_replies_or_timeouts)),
    "cancel": Scenario((add_noise, add_cancellations), 100),
    "aftershocks": Scenario((add_aftershocks,), 1, 2000),
    "device types": Scenario((add_marks_by_device_type,), 45),
    "device types, short sequences": Scenario((add_marks_by_device_type,), 800, 2),
    "device types, 210 marks": Scenario((_add_many_device_types,), 200, 7),
    "trigger, device types": Scenario((add_trigger, add_marks_by_device_type), 45),
    "cascade, busy periods": Scenario((set_busy_periods, add_cascade), 100, 30, "number"),
    "cascade, office hours": Scenario((restrict_to_office_hours, add_cascade), 60),
    "network": Scenario((add_network,), 60),
    "network, unlike sequences, storms": Scenario(
        (set_lognormal_rates, add_network, add_incidents), 60
    ),
    "trigger, drift": Scenario((add_noise, add_drift, add_trigger)),
    "trigger, random stops": Scenario((stop_at_random, add_noise, add_trigger), 200),
    "trigger, all at once": Scenario(
        (add_nightly_jobs, add_incidents, set_lognormal_rates, add_noise, add_drift, add_trigger)
    ),
}

"""Simulated logs in which one thing changes at a known time, or nothing does."""

import dataclasses
import datetime
from typing import NamedTuple

import polars as pl

from chd_jax.data.events import Events
from chd_jax.data.scenarios import DAY, EPOCH, HOUR, MINUTE, Simulation, Step, add_noise


@dataclasses.dataclass(frozen=True)
class Service:
    """Deploys and logins come by themselves, a deploy brings errors, and an error brings retries.

    The first three fields are for each sequence and day, and the others for each cause.
    """

    deploys: float = 0.5
    logins: float = 2.0
    errors: float = 0.3
    errors_per_deploy: float = 1.0
    errors_per_login: float = 0.0
    retries_per_error: float = 1.2


class KnownChange(NamedTuple):
    """The `service` after the change, and the part of the errors' change that accounts for it."""

    service: Service
    change: str | None
    cause: str | None


KNOWN_CHANGES = {
    "changed link": KnownChange(Service(errors_per_deploy=3.0), "link", "deploy"),
    "weakened link": KnownChange(Service(errors_per_deploy=0.2), "link", "deploy"),
    "changed background": KnownChange(Service(errors=1.3), "background", None),
    "new link": KnownChange(Service(errors_per_login=0.5), "link", "login"),
    "more traffic": KnownChange(Service(deploys=1.5, logins=6.0), "volume", "deploy"),
    "steady": KnownChange(Service(), None, None),
}


def simulate_change(
    later: Service,
    seed: int,
    setting: tuple[Step, ...] = (),
    sequence_count: int = 60,
    days: tuple[float, float] = (19.0, 9.0),
) -> tuple[Events, datetime.datetime]:
    """Returns a log whose `Service` turns from the default into `later`, and when it does.

    Args:
      later: the rates in the second period.
      seed: of all random draws.
      setting: steps that modulate the background, such as `restrict_to_office_hours`.
      sequence_count: each spans both periods.
      days: the lengths of the two periods.
    """
    simulation, since = Simulation(sequence_count, sum(days), seed), days[0] * DAY
    for step in (*setting, add_noise):
        step(simulation)
    periods = (Service(), 0.0, since), (later, since, simulation.duration)
    for service, start, stop in periods:
        rates = {"deploy": service.deploys, "login": service.logins, "error": service.errors}
        simulation.add_background(rates, start, stop)
    for cause, effect, field, delay in [
        ("deploy", "error", "errors_per_deploy", 10 * MINUTE),
        ("login", "error", "errors_per_login", 2 * MINUTE),
        ("error", "retry", "retries_per_error", HOUR / 2),
    ]:
        for service, start, stop in periods:
            causes = simulation.table.filter(pl.col("time").is_between(start, stop), mark=cause)
            simulation.add_children(causes, effect, delay, 2, getattr(service, field))
    return simulation.to_events(), datetime.datetime.fromtimestamp(EPOCH + since, datetime.UTC)


def count_true_excess(events: Events, since: datetime.datetime, known: KnownChange) -> float:
    """Returns the `excess_count` of the changed part, from the true parents of the errors."""
    assert events.parents is not None
    parents, moment = pl.Series(events.parents), since.timestamp()
    table = events.to_frame().select(
        "mark",
        cause=pl.when(parents >= 0).then(pl.col("mark").gather(parents)),
        is_later=events.times >= moment,
    )
    children = table.filter(pl.col("cause").eq_missing(known.cause), mark="error")
    (earlier, later), causes = (
        [len(x.filter(is_later=y)) for y in (False, True)]
        for x in (children, table.filter(pl.col("mark").eq_missing(known.cause)))
    )
    ratio = (events.times.max() - moment) / (moment - events.times.min())
    if known.change == "background":
        return later - ratio * earlier
    unchanged = earlier / causes[0] * causes[1]
    return later - unchanged if known.change == "link" else unchanged - ratio * earlier

"""The background takes what would have happened anyway, and leaves the true causes."""

import dataclasses
import datetime

import numpy as np
import polars as pl
import pytest
from additive_runs import compute_drivers, fit_without_gate

import chd_jax as chd
from chd_jax.data import scenarios
from chd_jax.data.observation import get_last_times
from chd_jax.data.scenarios import DAY, SCENARIOS, Scenario, score_answers

NO_DISTILLER = {"distiller.steps": 0}
QUICK_SCENARIOS = [
    "cascade",
    "cascade, unlike sequences",
    "short busy periods",
    "office hours, epoch seconds",
    "nightly jobs",
    "nightly jobs, to the second",
    "incidents",
    "drift, one sequence",
    "timer",
    "trigger, random stops",
    "workflow",
    "aftershocks",
    "trigger, device types",
    "device types, short sequences",
]


def query_moments_after(run, events, origin, target, seconds):
    """Returns one row for each moment that lies `seconds` after one of the events at `origin`."""
    sequences = events.sequence_ids.gather(events.find_sequences(origin))
    moments = list(zip(sequences, events.times[origin] + seconds, strict=True))
    return chd.why(run, events, target, at=moments, force=True).to_frame().unique("target")


def find_events(events, mark):
    return np.flatnonzero(events.marks == events.mark_names.index(mark))


def check_answers(events, table):
    scores = score_answers(events, table)
    assert scores["false"] <= 0.02
    assert scores["listed"] is None or scores["listed"] >= 0.95


@pytest.mark.parametrize("name", QUICK_SCENARIOS)
def test_only_true_causes_are_listed(run, name):
    events = SCENARIOS[name].generate_events(seed=11)
    check_answers(events, chd.why(fit_without_gate(run, events), events, force=True).to_frame())


def test_a_frailty_and_one_close_pair_make_no_link(run):
    events = SCENARIOS["device types, 210 marks"].generate_events(seed=101)
    table = chd.why(fit_without_gate(run, events), events, force=True).to_frame()
    assert score_answers(events, table)["false"] <= 0.02


def test_a_link_is_found_among_a_schedule_incidents_drift_and_unlike_sequences():
    events = SCENARIOS["trigger, all at once"].generate_events(seed=11)
    answers = chd.why(chd.fit(events, config=NO_DISTILLER), events)
    table = answers.to_frame()
    check_answers(events, table)
    assert (table.filter(mark="second job")["status"] == "activity").mean() > 0.9
    # A job runs at most once a night, so it does lower its own rate.
    is_repeat = (pl.col("cause") == pl.col("effect")) & pl.col("cause").str.ends_with("job")
    links = answers.drivers().filter("significant", ~is_repeat | (pl.col("direction") == "raises"))
    assert links.select("cause", "effect").rows() == [("deploy", "error")]


def test_rare_outages_among_thousands_of_marks_get_their_disk_failures():
    events = dataclasses.replace(SCENARIOS["3,000 marks"], sequence_count=15).generate_events(
        seed=11
    )
    run = chd.fit(events, config=NO_DISTILLER)
    assert len(run.encoding.mark_names) == len(events.mark_names) > 2000
    table = chd.why(run, events, "outage").to_frame()
    assert table["cause_mark"].to_list() == ["disk failure"] * 10


def test_too_many_marks_are_refused_or_pooled_when_asked(run):
    count = 5001
    events = chd.read_events({"time": np.arange(count), "mark": np.arange(count)})
    with pytest.raises(chd.InputError, match=r"5,001 marks.*up to 5,000.*data.max_marks"):
        chd.fit(events)
    events = chd.simulate.poisson([1.0, 0.2, 0.05], sequences=20)
    pooling = dataclasses.replace(run, config=run.config.with_overrides({"data.max_marks": 2}))
    table = chd.why(fit_without_gate(pooling, events), events, force=True).to_frame()
    rates = table.group_by("mark").agg(pl.col("rate").median()).sort("mark")["rate"]
    assert rates.to_list() == pytest.approx([1.0, 0.2, 0.05], rel=0.15)


def test_a_cancellation_ends_its_sequence(run):
    events = SCENARIOS["cancel"].generate_events(seed=11)
    fitted, cancellations = fit_without_gate(run, events), find_events(events, "cancel")[:20]
    before, after = (
        query_moments_after(fitted, events, cancellations, "login", x) for x in (-60, 2 * DAY)
    )
    assert before["rate"].median() == pytest.approx(2 / DAY, rel=0.2)
    assert after["rate"].max() < before["rate"].median() / 20
    assert set(after.select("status", "cause_mark").rows()) == {("surprising", "cancel")}


def test_sequences_that_stop_at_random_have_no_preventer():
    events = dataclasses.replace(SCENARIOS["random stops"], sequence_count=80).generate_events(
        seed=11
    )
    run, last_events = chd.fit(events, config=NO_DISTILLER), events.offsets[1:] - 1
    assert query_moments_after(run, events, last_events, None, DAY)["cause_row"].count() == 0


def test_a_reply_prevents_its_timeout():
    events = SCENARIOS["reply or timeout"].generate_events(seed=11)
    run, requests = chd.fit(events, config=NO_DISTILLER), find_events(events, "request")[:300]
    is_answered = np.isin(requests, events.parents[find_events(events, "reply")])
    answered, unanswered = (
        query_moments_after(run, events, x, "timeout", 29.9)["rate"].median()
        for x in (requests[is_answered], requests[~is_answered])
    )
    assert answered < unanswered / 20
    # Without replies, every request would time out.
    counts = chd.simulate_counterfactual(run, events, "reply").to_frame().filter(mark="timeout")
    added = (counts["counterfactual"] - counts["observed"]).item()
    assert added == pytest.approx(len(find_events(events, "reply")), rel=0.15)


def test_silence_after_the_last_event_is_evidence(run):
    def add_rare_follow_ups(simulation):
        times = simulation.rng.uniform(0, 20 * DAY, simulation.sequence_count)
        visits = simulation.add_events(np.arange(len(times)), times, "visit")
        simulation.add_children(visits, "purchase", DAY, shape=4, mean_count=0.3)

    events = Scenario((add_rare_follow_ups,), 1000).generate_events()
    truncated = dataclasses.replace(events, ends=get_last_times(events))
    observed, ignored = (fit_without_gate(run, x).params.graph for x in (events, truncated))
    children = observed.link_weights.sum() + observed.echo_weights.sum()
    assert children == pytest.approx(0.3, abs=0.05)
    assert ignored.link_weights.sum() + ignored.echo_weights.sum() != pytest.approx(0.3, abs=0.1)


def test_marks_that_share_a_tick_come_together(run):
    events = SCENARIOS["one tick"].generate_events(seed=11)
    answers = chd.why(fit_without_gate(run, events), events, force=True)
    table = answers.to_frame()
    check_answers(events, table)
    timeouts = table.filter(mark="timeout")
    assert (timeouts["status"] == "simultaneous").mean() > 0.95
    assert set(table.drop_nulls("partner_mark")["mark"]) == {"request", "timeout"}
    shared = table.filter(mark="request").join(timeouts, ["sequence", "time"]).height
    assert f"come together, at the same time, {shared:,} times. The clock" in repr(answers)


def test_windows_of_busy_noise_are_not_explained(run):
    events = Scenario((scenarios.set_busy_periods, scenarios.add_noise), 30).generate_events()
    found = chd.distill(fit_without_gate(run, events), events, all_windows=True, force=True)
    assert (found.sizes > 0).mean() <= 0.02


def test_the_calendar_follows_summer_time(run):
    days = [datetime.datetime(2025, 3, 1, 9) + datetime.timedelta(days=x) for x in range(60)]
    local = pl.DataFrame({"time": days}).join(pl.DataFrame({"sequence": range(12)}), how="cross")
    # One event in each sequence shows that the clock resolves seconds.
    starts = local.filter(time=days[0]).with_columns(pl.col("time").dt.offset_by("-7s"))
    local = pl.concat([starts, local])
    utc = local.with_columns(pl.col("time").dt.replace_time_zone("Europe/Berlin").dt.epoch("s"))
    rates = []
    for events in chd.read_events(local), chd.read_events(utc, timezone="Europe/Berlin"):
        fitted = fit_without_gate(run, events)
        moments = [("3", f"2025-04-10T{hour}:00") for hour in ("08", "09")]
        rates.append(chd.why(fitted, events, at=moments, force=True).to_frame()["baseline"])
    for early, on_time in rates:
        assert on_time > 1000 * early


@pytest.mark.parametrize("name", ["office_epoch.csv", "office_local.csv", "office_offsets.csv"])
def test_office_hours_are_no_cause(run, shared_data, name):
    events = chd.read_events(shared_data.parent / "cases" / name)
    answers = chd.why(fit_without_gate(run, events), events, force=True)
    assert (events.dated, len(events)) == (True, 2940)
    assert (answers.causes.sizes > 0).mean() <= 0.02


def test_a_weak_link_does_not_take_the_frailty_that_its_marks_share(run):
    def add_link(simulation):
        simulation.add_children("alarm 2", "alarm 0", 30.0, mean_count=0.08)

    events = Scenario((scenarios.add_marks_by_device_type, add_link), 45, 60).generate_events()
    links = compute_drivers(fit_without_gate(run, events), events).filter("significant")
    assert links.select("cause", "effect").rows() == [("alarm 2", "alarm 0")]
    share = (events.parents[find_events(events, "alarm 0")] >= 0).mean()
    assert links["share"].item() == pytest.approx(share, rel=0.15)
    assert links["delay"].item() == pytest.approx(30 * np.log(2), rel=0.25)


def test_the_largest_earthquake_is_the_cause_of_its_aftershocks(run, shared_data):
    path = shared_data / "logs" / "earthquakes.csv"
    events = chd.read_events(path, sequence="", mark="magnitude", mark_bins=[3, 4, 5])
    table = chd.why(fit_without_gate(run, events), events, force=True).to_frame()
    for shock in find_events(events, ">= 5"):
        delays = events.times - events.times[shock]
        aftershocks = table.filter(pl.col("row").is_in(events.rows[(delays > 0) & (delays < 3600)]))
        listed = aftershocks.filter(cause_row=events.rows[shock])
        assert len(listed) > 0.9 * aftershocks["row"].n_unique() > 50

"""What changed between two periods, against planted truth and plain counts."""

import dataclasses
import datetime
import functools

import numpy as np
import polars as pl
import pytest
from additive_runs import fit_without_gate
from browsing import COUNT_OUTSIDE, PHONE, get_texts, launch_browser, open_checked_tab

import chd_jax as chd
from chd_jax.attribution.changed_links import find_changed_links
from chd_jax.attribution.drivers import build_link_table
from chd_jax.cli import main
from chd_jax.counterfactual.steps import Cells, measure_step
from chd_jax.data import scenarios
from chd_jax.data.known_changes import KNOWN_CHANGES, count_true_excess, simulate_change
from chd_jax.report.about import About
from chd_jax.report.overview import Overview
from chd_jax.runs.encoded_log import EncodedLog

COLUMNS = ["effect", "cause", "change", "before", "after", "excess_count", "significant"]
CHANGES = [name for name, known in KNOWN_CHANGES.items() if known.change]


@functools.cache
def compare_case(name):
    events, since = simulate_change(KNOWN_CHANGES[name].service, 0, sequence_count=30)
    return events, since, chd.compare_periods(events, since)


def get_origins(result):
    parts = result.to_frame().filter("significant", pl.col("change") != "volume")
    return set(parts.select("effect", "cause", "change").rows())


def simulate_shop():
    """From day 14, payment sends 55% to support, coupons appear, and wish lists vanish."""
    simulation = scenarios.Simulation(2000, 21, 0)
    starts = simulation.rng.uniform(0, simulation.duration, 2000)
    visits = simulation.add_events(np.arange(2000), starts, "visit")
    payments = simulation.add_children(visits.head(1000), "<b>payment", 300, 3)
    is_later = payments["time"].to_numpy() >= 14 * scenarios.DAY
    is_stuck = simulation.rng.random(len(payments)) < np.where(is_later, 0.55, 0.017)
    simulation.add_children(payments.filter(is_stuck), "chat", 120, 3)
    simulation.add_children(payments.filter(is_later).head(100), "coupon", 600, 3)
    simulation.add_children(visits.filter(starts < 13 * scenarios.DAY).tail(300), "wish", 60, 3)
    return simulation.to_events()


@pytest.mark.parametrize("name", CHANGES)
def test_the_changed_part_is_named_and_traced_downstream(name):
    (events, since, result), known = compare_case(name), KNOWN_CHANGES[name]
    parts = result.to_frame().filter("significant")
    (error,) = parts.filter(effect="error").to_dicts()
    assert (error["change"], error["cause"]) == (known.change, known.cause)
    assert error["excess_count"] == pytest.approx(count_true_excess(events, since, known), rel=0.15)
    assert parts.row(-1)[:3] == ("retry", "error", "volume")
    expected = {("error", known.cause, known.change)}
    if known.change == "volume":
        expected = {(x, None, "background") for x in ("deploy", "login")}
    assert get_origins(result) == expected


@pytest.mark.parametrize("name", CHANGES)
def test_the_parts_add_up_to_plain_counts(name):
    events, since, result = compare_case(name)
    moment, table = since.timestamp(), result.to_frame()
    lengths = np.diff([events.times.min(), moment, events.times.max()])
    assert table.columns == COLUMNS
    for mark, effect in enumerate(events.mark_names):
        earlier, later = np.bincount(events.times[events.marks == mark] >= moment)
        excess = later - earlier * lengths[1] / lengths[0]
        assert table.filter(effect=effect)["excess_count"].sum() == pytest.approx(excess)
        for row in table.filter(cause=effect, change="volume").iter_rows(named=True):
            assert [row["before"], row["after"]] == pytest.approx([earlier, later] / lengths)


def test_a_slow_kernel_does_not_take_a_rise_of_the_background():
    link = compare_case("changed background")[2].to_frame().filter(cause="deploy", change="link")
    assert link.select("before", "after").row(0) == pytest.approx((1, 1), abs=0.2)


def test_cases_are_children_of_their_causes():
    events, since, result = compare_case("new link")
    cases = result.list_cases().filter(change="link")
    indices = events.rows.argsort()[cases["row"]]
    assert len(cases) == 20 and (events.times[indices] >= since.timestamp()).all()
    assert (events.rows[events.parents[indices]] == cases["cause_row"].to_numpy()).mean() >= 0.9


@pytest.mark.parametrize(
    "setting", [scenarios.restrict_to_office_hours, scenarios.set_lognormal_rates]
)
def test_a_steady_log_has_no_finding(setting):
    """The later period is a weekend and a Monday."""
    events, since = simulate_change(KNOWN_CHANGES["steady"].service, 1, (setting,), 30, (19, 3))
    assert repr(chd.compare_periods(events, since)).count("Nothing clearly changed in the") == 1
    result = chd.compare_periods(events)
    assert result.since is None and not result.to_frame()["significant"].any()


def test_the_time_of_a_change_is_found():
    events, since, _ = compare_case("changed link")
    result = chd.compare_periods(events)
    assert abs(result.since - since) < datetime.timedelta(hours=12)
    assert get_origins(result) == {("error", "deploy", "link")}


def test_a_change_across_edges_is_found():
    simulation = scenarios.Simulation(20, 20, 0)
    scenarios.add_network(simulation)
    faults = simulation.table.filter(pl.col("time") > 12 * scenarios.DAY, mark="fault")
    added = simulation.add_children(faults, "link down", 120, 2, 1.0, across=True)
    simulation.add_children(added, "timeout", 120, 2, 0.6)
    simulation.add_children(added, "timeout", 120, 2, 0.2, across=True)
    result = chd.compare_periods(simulation.to_events("number"), since=12 * 24)
    assert get_origins(result) == {("link down", "fault", "link")}
    assert result.to_frame()["excess_count"][0] == pytest.approx(len(added), rel=0.2)


@pytest.mark.parametrize("shape", [np.inf, 4.0])
def test_the_test_holds_its_level_under_overdispersion(shape):
    rng, rhythm = np.random.default_rng(0), np.resize([1.0, 1.0, 0.1], (48, 1))
    p_values = []
    for _ in range(400):
        factors = 1 if np.isinf(shape) else rng.gamma(shape, 1 / shape, rhythm.shape)
        counts = rng.poisson(30 * rhythm * factors) * 1.0
        p_values.append(measure_step(Cells(counts, rhythm, counts[:, 0], 1.0), 24).p_value)
    assert 0.005 < np.mean(np.array(p_values) < 0.05) < 0.07


def test_a_shop_from_the_file_to_the_page(tmp_path, capsys):
    events, page = simulate_shop(), tmp_path / "diff.html"
    events.to_frame().drop("row").write_csv(tmp_path / "log.csv")
    flags = [f"--data={tmp_path / 'log.csv'}", "--since=2025-03-17", f"--output={page}"]
    assert main.main(["diff", *flags]) == 0
    text, log = capsys.readouterr().out, events.to_frame()
    later = log.filter(pl.col("time") >= datetime.datetime(2025, 3, 17))["mark"].to_list()
    share = later.count("chat") / later.count("<b>payment")
    assert f"because each “<b>payment” now brings {share:.2f}"[:-1] in text
    assert f"“coupon” is new, with {later.count('coupon')} events." in text
    assert "“wish” stopped" in text and "3 kinds of event changed" in text
    with launch_browser() as browser, open_checked_tab(browser, page) as tab:
        tab.goto(page.as_uri())
        finding = tab.locator(".finding", has_text="“chat” rose")
        finding.locator("summary", has_text="<b>payment").click()
        assert finding.locator("tbody tr:visible").count() == 20
        assert len(get_texts(tab, ".finding h3")) == tab.locator("svg line").count() == 3
        tab.set_viewport_size(PHONE)
        assert tab.locator("td, svg").evaluate_all(COUNT_OUTSIDE) == 0


@pytest.mark.parametrize(
    ("times", "since", "message"),
    [
        ([1, 2, 3, 4], 9, "leaves one period empty. Give one after 1 and before 4"),
        ([1, 2, 3, 4], "Tuesday", "Cannot read the time 'Tuesday'"),
        ([0, 2, 0, 4], 1, "Every sequence starts at time 0"),
        ([1, 1, 2, 2], 1.5, "No time passes"),
    ],
)
def test_bad_input_is_refused(times, since, message):
    events = chd.read_events({"sequence": list("aabb"), "time": times, "mark": list("xyxy")})
    with pytest.raises(chd.InputError, match=message):
        chd.compare_periods(events, since)


@pytest.mark.parametrize("since", [2.5, None])
def test_a_tiny_log_has_no_finding(since):
    events = chd.read_events({"sequence": list("aabb"), "time": [1, 2, 3, 4], "mark": list("xyxy")})
    result = chd.compare_periods(events, since)
    assert "Nothing clearly change" in repr(result) and "All parts" in result._repr_html_()


@pytest.fixture(scope="module")
def steady_run(run):
    return fit_without_gate(run, compare_case("steady")[0])


@pytest.mark.parametrize("name", KNOWN_CHANGES)
def test_why_says_when_a_link_has_changed_since_training(steady_run, name):
    known = KNOWN_CHANGES[name]
    events, since = simulate_change(known.service, 1, sequence_count=30, days=(1, 27))
    events = dataclasses.replace(events.select_period(since.timestamp(), np.inf), parents=None)
    read = EncodedLog.from_events(steady_run, events)
    changed = find_changed_links(read, build_link_table(read, True))
    assert [x[:2] for x in changed[:1]] == [(known.cause, "error")] * (known.change == "link")
    about = About("log", "", "", True, True, log_fit={"rescaling": {"statistic": 0}})
    gain = {"events": 100, "gain": 1.0, "low": 0.5, "high": 1.5}
    counts = pl.DataFrame({"status": ["explained"], "mark": ["error"], "count": [1]})
    overview = Overview(counts, None, dataclasses.replace(about, link_gain=gain))
    reasons = overview._replace(changed_links=tuple(changed)).verdict.reasons
    assert ("chd diff" in " ".join(reasons)) == (known.change == "link")

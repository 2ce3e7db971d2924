import polars as pl
import pytest
from report_frames import make_frame, make_window

from chd_jax.report import page, summary


def compare(*windows):
    return {(pair.target, pair.mark): pair for pair in summary.compare_marks(make_frame(*windows))}


def list_findings(*windows):
    pairs = summary.compare_marks(make_frame(*windows))
    return [(pair.target, pair.mark) for pair in summary.select_main_findings(pairs)]


def test_marks_are_compared_with_their_base_rates():
    pairs = compare(
        make_window("dllltt", marks="abbbxx"),
        make_window("llldtt", marks="aabbxy"),
        make_window("lllltt", marks="ccccxz"),  # Uninformative, so left out.
    )
    assert list(pairs) == [("x", "a"), ("x", "b"), ("y", "b"), ("y", "a")]
    shares = {key: (pair.target_share, pair.share, pair.base_rate) for key, pair in pairs.items()}
    # For x the second window has weight 1/2: a is 1 of 1.5 distilled, and 2 of 6 in the history.
    assert shares["x", "a"] == pytest.approx((0.75, 2 / 3, 1 / 3))
    assert shares["y", "a"] == pytest.approx((0.25, 0, 1 / 2))
    assert shares["y", "b"] == pytest.approx((0.25, 1, 1 / 2))
    assert [pair.windows for pair in pairs.values()] == [1, 1, 1, 0]
    assert all(pair.scarce for pair in pairs.values())


def test_a_target_that_relies_on_nothing_is_not_explained():
    pairs = compare(make_window("dttt", marks="axyz", reliance=[None, 1.0, 3.0, -0.2]))
    assert [(pair.target, pair.target_share) for pair in pairs.values()] == [
        ("y", 0.75),
        ("x", 0.25),
    ]


@pytest.mark.parametrize(("windows", "scarce"), [(4, True), (5, False)])
def test_a_pair_needs_five_events(windows, scarce):
    assert compare(*[make_window("dltt", marks="abxy")] * windows)["x", "a"].scarce == scarce


def test_a_delay_runs_to_the_target_wherever_the_cut_falls():
    windows = [make_window("dlt", "abx", lags=[-age, 0, 5 - age]) for age in (0, 1, 4)]
    assert compare(*windows)["x", "a"].delays == [5, 5, 5]
    spread = make_window("d" + "t" * 11, "a" + "x" * 11, lags=[0, *range(10, 21)])
    assert compare(spread)["x", "a"].delays == pytest.approx([11, 15, 19])


def test_findings_come_strongest_first():
    weak, strong = make_window("dlt", "abx"), make_window("dlllt", "cbbby")
    assert list_findings(*[weak, strong] * 20) == [("y", "c"), ("x", "a")]


def test_what_chance_would_give_is_no_finding():
    a, b = make_window("dlt", "abx"), make_window("ldt", "abx")
    assert list_findings(*[a] * 8, *[b] * 2) == []
    assert list_findings(*[a] * 80, *[b] * 20) == [("x", "a")]
    assert (
        list_findings(*[a] * 300, *[b] * 200) == []
    )  # Beyond chance, but only 1.2 times the base rate.


@pytest.mark.parametrize(
    ("limit", "value", "shown"),
    [("MAX_WINDOWS", 4, [0, 30, 50, 80]), ("MAX_EVENTS", 12, [0, 50]), ("MAX_EVENTS", 1, [0])],
)
def test_the_page_samples_whole_windows_evenly(monkeypatch, limit, value, shown):
    monkeypatch.setattr(page, limit, value)
    frame = make_frame(*[make_window("ldldtt"), make_window("lllltt")] * 5)
    frame = frame.with_columns(pl.col("window") * 10).lazy()
    totals = page.count_totals(frame)
    assert totals == page.Totals(events=60, windows=10, explained=5, history=20, distilled=10)
    assert page.sample_windows(frame, totals)["window"].to_list() == sorted(shown * 6)

"""Intervals, curves, futures and comparisons, against closed forms and planted truth."""

import dataclasses
import itertools

import jax
import numpy as np
import polars as pl
import pytest
from oracles import CRITERIA, MODELS, draw_params, draw_windows
from scipy import stats

import chd_jax as chd
from chd_jax import problem_builder
from chd_jax.distillation.comparison import compute_chance_jaccard
from chd_jax.distillation.intervals import estimate_ratio
from chd_jax.report.results import format_results
from chd_jax.scoring.batches import MaskedScores
from chd_jax.scoring.registry import create_window_scorer
from chd_jax.search.attribution import integrate_gradients
from chd_jax.search.methods import METHODS


@pytest.fixture(scope="module")
def results(run):
    return chd.evaluate(run, ["refined", "random", "leave_one_out", "integrated_gradients"], 300)


def test_an_interval_is_students_on_the_sequences_and_not_on_their_windows():
    means = np.random.default_rng(0).normal(5, 1, 12)
    mean, interval = estimate_ratio(means.repeat(30), np.ones(360), np.arange(12).repeat(30))
    assert mean == pytest.approx(means.mean())
    np.testing.assert_allclose(interval, stats.ttest_1samp(means, 0).confidence_interval())
    assert estimate_ratio(means, np.ones(12), np.zeros(12))[1] is None
    assert estimate_ratio(0 * means, 0 * means, np.arange(12)) == (None, None)


def test_a_random_order_has_mirrored_curves_and_a_good_one_beats_it(results):
    good, random = (results["methods"][name]["curves"] for name in ("refined", "random"))
    assert random["insertion_mean"] == pytest.approx(random["deletion_mean"], rel=0.35)
    assert good["insertion_mean_interval"][1] < random["insertion_mean_interval"][0]
    assert good["deletion_mean_interval"][0] > random["deletion_mean_interval"][1]
    assert not any(method["violations"] for method in results["methods"].values())


def test_planted_triggers_also_carry_the_futures_and_the_latest_events_do_not(results):
    futures = results["methods"]["refined"]["futures"]
    assert 0.8 < futures["kept"] < 1.02
    assert futures["latest_kept_interval"][1] < futures["kept"]
    assert results["methods"]["random"]["futures"] is None
    assert "not of the forecast" in " ".join(format_results(results).split())


def test_integrated_gradients_add_up_to_the_information(run):
    problem, _ = run.pose(run.test_windows(100))
    problem = problem.restrict(np.flatnonzero(problem.bounds.informative))
    ratios = integrate_gradients(problem).sum(axis=1) / (problem.empty - problem.whole)
    assert np.median(ratios) == pytest.approx(1, abs=0.05)


def test_windows_that_stay_on_the_device_get_the_same_answers(monkeypatch):
    scorer = create_window_scorer(CRITERIA[0], MODELS[0], draw_params(MODELS[0]))
    arguments = scorer, CRITERIA[0], draw_windows(30, 9, 3), jax.devices("cpu")[0]
    on_host = problem_builder.pose(*arguments)
    monkeypatch.setattr(
        problem_builder, "create_subset_scorer", lambda *x: MaskedScores(*x, resident=True)
    )
    resident = problem_builder.pose(*arguments)
    assert resident.traced and not on_host.traced
    np.testing.assert_array_equal(*map(METHODS["refined"].find_subsets, (resident, on_host)))


def test_chance_is_the_mean_over_all_pairs_of_subsets():
    pairs = itertools.product(*(itertools.combinations(range(6), size) for size in (2, 4)))
    mean = np.mean([len({*a} & {*b}) / len({*a} | {*b}) for a, b in pairs])
    np.testing.assert_allclose(
        compute_chance_jaccard(*np.array([[6, 3], [2, 3], [4, 3]])), [mean, 1]
    )


def test_a_run_agrees_with_itself_and_a_stricter_one_meets_a_laxer_ones_constraints(
    run, trigger_events
):
    same = chd.compare(run, run, trigger_events, windows=200)
    assert (same.jaccard, same.a_meets_b, same.b_meets_a, same.only_a) == (1, 1, 1, 0)
    assert same.chance < 0.25 and "by chance" in repr(same)
    strict, lax = (
        dataclasses.replace(run, config=run.config.with_overrides({"criterion": x}))
        for x in ({"keep": 0.99, "resolution": 0.0}, {"keep": 0.6, "lose": 0.01})
    )
    found = chd.compare(strict, lax, trigger_events)
    assert found.b_meets_a < found.a_meets_b == 1
    other = dataclasses.replace(run, config=run.config.with_overrides({"window.targets": 3}))
    with pytest.raises(chd.InputError, match=r"sizes \(12, 5\) and \(12, 3\)"):
        chd.compare(run, other, trigger_events)


def test_runs_that_order_ties_differently_are_compared_event_by_event(run, trigger_events):
    frame = trigger_events.to_frame().drop("row").with_columns((pl.col("time") * 2).floor() / 2)
    ordered = dataclasses.replace(run.encoding, simultaneous=False, tie_gap=0.01)
    other = dataclasses.replace(run, encoding=ordered)
    found = chd.compare(run, other, chd.read_events(frame), windows=400)
    assert found.both > 20
    assert found.jaccard > 0.9 and found.b_meets_a > 0.85

"""Incidents are the trees of most probable parents."""

import numpy as np
import polars as pl
import pytest
from additive_runs import fit_without_gate
from oracles import compute_parent_matrix

import chd_jax as chd
from chd_jax.attribution.incidents import get_forest
from chd_jax.data import scenarios
from chd_jax.data.known_counterfactuals import compute_pairwise_f1, find_true_roots
from chd_jax.data.scenarios import SCENARIOS, Scenario
from chd_jax.runs.encoded_log import EncodedLog


@pytest.fixture(scope="module")
def cascade(run):
    steps = scenarios.set_busy_periods, scenarios.add_cascade, scenarios.add_timer
    events = Scenario(steps, 30, time_type="number").generate_events(seed=5)
    return fit_without_gate(run, events), events


def test_pairwise_f1_counts_pairs():
    assert compute_pairwise_f1(np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1])) == 2 * 1 / (3 + 2)
    assert find_true_roots(np.array([-1, 0, 1, -1, 2])).tolist() == [0, 0, 0, 3, 0]


def test_each_parent_is_the_most_probable_of_all_earlier_events(cascade):
    run, events = cascade
    read = EncodedLog.from_events(run, events.select(np.array([0])), force=True)
    forest, probabilities = get_forest(read), compute_parent_matrix(read)
    forest.find_trees(np.array([0]))
    probabilities = np.column_stack([probabilities, 1 - probabilities.sum(axis=1)])
    chosen = probabilities[np.arange(len(probabilities)), forest.parents]
    assert len(run.params.graph.echo_causes) > 1 and 0.3 < np.mean(forest.parents >= 0) < 0.9
    np.testing.assert_allclose(chosen, probabilities.max(axis=1), rtol=1e-3)


def test_offspring_are_counted_as_by_walking_up_each_chain(cascade):
    run, events = cascade
    forest = get_forest(EncodedLog.from_events(run, events.select(np.array([1])), force=True))
    forest.find_trees(np.array([0]))
    expected = np.zeros((2, len(forest.parents)), int)
    for parent in forest.parents[forest.parents >= 0]:
        expected[0, parent] += 1
        while parent >= 0:
            expected[1, parent] += 1
            parent = forest.parents[parent]
    assert expected[1].max() > 2 * expected[0].mean() + 3
    np.testing.assert_array_equal(forest.count_offspring(), expected)


def test_the_tables_agree_and_match_the_true_trees(cascade):
    run, events = cascade
    answers = chd.why(run, events)
    table, incidents = answers.to_frame().unique("target").sort("row"), answers.list_incidents()
    assert incidents.columns == [
        *("incident", "sequence", "root_row", "root_time", "root_mark", "end_time"),
        *("event_count", "sequence_count"),
    ]
    assert incidents["event_count"].is_sorted(descending=True)
    members = table.drop_nulls("incident").group_by("incident")
    expected = members.agg(pl.min("row"), pl.min("time"), pl.max("time").alias("end"), pl.len())
    columns = "incident", "root_row", "root_time", "end_time", "event_count"
    assert sorted(incidents.select(columns).rows()) == sorted(expected.rows())
    assert table.select(
        pl.col("root_row")
        .eq_missing(pl.when(pl.col("incident") != pl.col("row")).then("incident"))
        .all()
    ).item()
    groups = table.select(pl.coalesce("incident", "row")).to_series().to_numpy()
    assert compute_pairwise_f1(groups[events.rows], find_true_roots(events.parents)) > 0.9

    # An answer has the same incident whatever else is asked.
    row = table.drop_nulls("root_row").row(100, named=True)
    alone = chd.why(run, events.select(np.arange(len(events.lengths))), rows=row["row"])
    assert alone.list_incidents().equals(incidents.filter(incident=row["incident"]))


def test_busy_periods_do_not_chain(run):
    events = SCENARIOS["busy periods"].generate_events()
    answers = chd.why(fit_without_gate(run, events), events)
    assert answers.list_incidents()["event_count"].sum() < 0.01 * len(events)


def test_a_large_shock_roots_each_of_the_largest_incidents(run):
    events = SCENARIOS["aftershocks"].generate_events(seed=4)
    incidents = chd.why(fit_without_gate(run, events), events, "large").list_incidents()
    assert set(incidents["root_mark"].head(3)) == {"large"}
    assert incidents["event_count"].median() == pytest.approx(67, rel=0.2)

"""Replays match simulations that share their random draws, and closed forms."""

import dataclasses
import html
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from additive_runs import fit_without_gate
from oracles import compute_parent_matrix

import chd_jax as chd
from chd_jax.cli import main
from chd_jax.counterfactual import simulation
from chd_jax.counterfactual.impact import choose_candidates, measure_impact
from chd_jax.counterfactual.passes import Limits, Scenarios, iter_passes
from chd_jax.counterfactual.simulation import get_inference
from chd_jax.counterfactual.support import estimate_max_lifetime
from chd_jax.data import scenarios
from chd_jax.data.known_counterfactuals import count_avoided
from chd_jax.data.scenarios import DAY, HOUR, SCENARIOS, Scenario
from chd_jax.models.links.effects import Effect
from chd_jax.models.links.params import pack_params, unpack_background
from chd_jax.runs.encoded_log import EncodedLog


@pytest.fixture(scope="module")
def cascade(run):
    steps = scenarios.set_lognormal_rates, scenarios.add_cascade
    events = Scenario(steps, 40, time_type="number").generate_events(seed=21)
    return fit_without_gate(run, events), events


def get_counts(result):
    return {row["mark"]: row for row in result.to_frame().iter_rows(named=True)}


def test_preventing_nothing_gives_back_the_log(cascade):
    result = chd.simulate_counterfactual(*cascade, prevent=[], prevent_rows=[])
    table = result.to_frame()
    assert table.columns == [
        *("mark", "observed", "counterfactual", "counterfactual_low", "counterfactual_high")
    ]
    expected = dict(cascade[1].to_frame()["mark"].value_counts().rows())
    assert {mark: set(counts) for mark, *counts in table.rows()} == {
        mark: {count} for mark, count in expected.items()
    }
    assert "stays as it is" in repr(result)
    assert result.plot().axes


def test_impact_is_the_number_of_descendants(cascade):
    run, events = cascade
    table = chd.why(run, events).rank_impact()
    assert table.columns == ["mark", "count", "avoided", "avoided_low", "avoided_high"]
    truth = {mark: count_avoided(events, mark) for mark in table["mark"]}
    assert table["mark"].to_list()[:4] == sorted(truth, key=truth.get, reverse=True)[:4]
    for mark, _, avoided, low, high in table.rows():
        assert avoided == pytest.approx(truth[mark], rel=0.05)
        assert low <= avoided <= high <= low + 0.15 * avoided


def test_a_target_limits_what_impact_counts(cascade):
    run, events = cascade
    answers = chd.why(run, events, "b")
    avoided = dict(answers.rank_impact().select("mark", "avoided").rows())
    assert avoided.pop("a") == pytest.approx(len(answers), rel=0.01)
    assert set(avoided.values()) == {0}
    assert "1. Preventing “a”" in repr(answers)
    assert "events of “b”" in repr(answers)


@pytest.mark.parametrize("seed", range(3))
def test_prevented_rows_remove_what_the_parent_probabilities_imply(cascade, seed):
    run, events = cascade
    events = events.select(np.argsort(events.lengths)[[20 + seed]])
    read = EncodedLog.from_events(run, events, force=True)
    prevented = np.random.default_rng(seed).choice(len(events), len(events) // 10, replace=False)
    probabilities, removed = compute_parent_matrix(read), np.zeros(len(events))
    for event in range(len(events)):
        removed[event] = 1 if event in prevented else probabilities[event] @ removed
    rows = read.source.events.rows[prevented]
    counts = get_counts(chd.simulate_counterfactual(run, events, prevent_rows=rows, force=True))
    for index, mark in enumerate(run.encoding.mark_names):
        expected = (1 - removed)[read.source.stream.marks == index].sum()
        assert counts[mark]["counterfactual"] == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize(("sequence_count", "days", "max_share"), [(300, 15, 0.5), (1, 12_000, 1)])
def test_a_sample_stands_for_a_large_log(cascade, sequence_count, days, max_share):
    scenario = Scenario((scenarios.add_cascade,), sequence_count, days, "number")
    events = scenario.generate_events()
    result = chd.simulate_counterfactual(cascade[0], events, "d", max_points=30_000, force=True)
    assert result.outcome.sampled_count < len(events) * max_share
    mean, low, high = result.outcome.net_change
    assert -mean == pytest.approx(count_avoided(events, "d"), abs=high - low)
    assert high - low < 0.2 * -mean
    assert "A sample of" in repr(result)


@pytest.fixture(scope="module")
def cancellations(run):
    events = SCENARIOS["cancel"].generate_events(seed=3)
    return fit_without_gate(run, events), events


def test_without_an_ending_the_background_goes_on(cancellations):
    run, events = cancellations
    table = events.to_frame().with_columns(time=events.times)
    lost_days = (events.times.max() - table.filter(mark="cancel")["time"]).sum() / DAY
    counts = get_counts(chd.simulate_counterfactual(run, events, "cancel"))
    added = counts["login"]["counterfactual"] - counts["login"]["observed"]
    assert added == pytest.approx(2.0 * lost_days, rel=0.15)
    assert counts["cancel"]["counterfactual_high"] == 0


@pytest.mark.parametrize(("children", "is_runaway"), [(0.6, False), (2.0, True)])
def test_added_events_have_children_and_a_runaway_is_stopped(cancellations, children, is_runaway):
    """With n children for each login, an added login brings 1 / (1 − n) in all."""
    run, events = cancellations
    graph, login = run.params.graph, run.encoding.mark_names.index("login")
    results = []
    for weight in (0, children):
        effect = Effect.create_unlinked(login, len(graph.scales)).add_causes(np.array([login]))
        effect.weights[0, 0, 0] = weight
        background = unpack_background(run.params)
        params = pack_params(background, [effect], graph.scales, run.encoding.scale, dated=True)
        params = params._replace(
            graph=params.graph._replace(gate_inputs=0 * params.graph.gate_inputs)
        )
        changed = dataclasses.replace(run, params=params)
        results.append(chd.simulate_counterfactual(changed, events, "cancel", force=True))
    assert ("ran away" in repr(results[1])) == is_runaway
    plain, branching = (get_counts(x)["login"] for x in results)
    ratio = (branching["counterfactual"] - plain["observed"]) / (
        plain["counterfactual"] - plain["observed"]
    )
    assert 5 < ratio < 1000 if is_runaway else ratio == pytest.approx(2.5, rel=0.2)


def test_a_step_that_every_case_has_extrapolates_and_an_optional_one_does_not(run):
    def add_optional_step(simulation):
        orders = simulation.table.filter(mark="order")
        simulation.add_children(orders[::3], "call", 6 * HOUR, shape=4)

    events = Scenario((scenarios.add_workflow, add_optional_step), 400, 365).generate_events()
    run = fit_without_gate(run, events)
    required, optional = (chd.simulate_counterfactual(run, events, x) for x in ("approve", "call"))
    assert "This extrapolates: 100% of the sequences have “approve”" in repr(required)
    assert get_counts(required)["invoice"]["counterfactual"] < 20
    assert "extrapolates" not in repr(optional)
    assert abs(optional.outcome.net_change[0]) < 8


def test_events_of_the_same_tick_are_kept_and_named(run):
    events = SCENARIOS["one tick"].generate_events()
    result = chd.simulate_counterfactual(fit_without_gate(run, events), events, "request")
    assert "the clock cannot order them: “timeout” ×" in repr(result)
    timeouts = get_counts(result)["timeout"]
    assert timeouts["counterfactual"] > 0.9 * timeouts["observed"]


def test_the_same_seed_gives_the_same_counts_and_curves_add_up(cascade):
    first, second = (chd.simulate_counterfactual(*cascade, ["a", "n"]) for _ in range(2))
    assert first.to_frame().equals(second.to_frame())
    sums = first.count_over_time().group_by("mark").agg(pl.sum("observed", "counterfactual"))
    counts = get_counts(first)
    assert set(sums["mark"]) == set("abcen")
    for mark, observed, counterfactual in sums.rows():
        assert observed == counts[mark]["observed"]
        assert counterfactual == pytest.approx(counts[mark]["counterfactual"])
    assert [ax.get_ylabel() for ax in first.plot().axes] == ["c", "b", "e"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prevent": "aa"}, "There is no mark 'aa'"),
        ({"prevent_rows": 10**7}, "holds no event"),
        ({"prevent": "a", "sample_count": 3}, "sample_count must be even"),
        ({"prevent": "a", "max_points": 0}, "must both be positive"),
    ],
)
def test_bad_requests_are_refused(cascade, options, message):
    with pytest.raises(chd.InputError, match=message):
        chd.simulate_counterfactual(*cascade, **options)


def test_a_model_without_a_background_is_refused(cascade):
    run, events = cascade
    with pytest.raises(chd.InputError, match="this run's model is hawkes"):
        chd.simulate_counterfactual(dataclasses.replace(run, model=chd.Hawkes(1)), events, "a")


def test_an_unknown_mark_stays_and_cannot_be_prevented(cascade):
    run, events = cascade
    table = events.to_frame().drop("row").with_columns(pl.col("mark").replace("n", "<b>new</b>"))
    events = chd.read_events(table)
    result = chd.simulate_counterfactual(run, events, "a", force=True)
    new = get_counts(result)["<b>new</b>"]
    assert new["counterfactual_low"] == new["observed"] == len(table.filter(mark="<b>new</b>"))
    assert "<td>&lt;b&gt;new&lt;/b&gt;</td>" in html.unescape(result._repr_html_())
    with pytest.raises(chd.InputError, match="Training never saw the mark '<b>new</b>'"):
        chd.simulate_counterfactual(run, events, "<b>new</b>", force=True)


def test_an_ended_sequence_resumes_only_to_the_ages_that_the_log_shows(run):
    """Trials last about ten days. Without its end, one would not go on for the log's year."""
    simulation, day = scenarios.Simulation(200, 365, seed=0), scenarios.DAY
    rng, sequences = simulation.rng, np.arange(200)
    starts, lengths = rng.uniform(0, 300 * day, 200), rng.gamma(2, 5 * day, 200)
    visitors = sequences.repeat(rng.poisson(3 * lengths / day))
    times = starts[visitors] + lengths[visitors] * rng.random(len(visitors))
    simulation.add_events(visitors, times, rng.choice(["view", "search", "edit"], len(times)))
    simulation.add_events(sequences, starts + lengths, "end")
    events = simulation.to_events()
    run = fit_without_gate(run, events)
    inference = get_inference(EncodedLog.from_events(run, events))
    lifetime = estimate_max_lifetime(inference.background) * inference.log.scale
    assert lifetime == pytest.approx(np.quantile(lengths, 0.95), rel=0.05)
    added = chd.simulate_counterfactual(run, events, "end").outcome.net_change[0]
    assert added == pytest.approx(3 * (lifetime - lengths).clip(0).sum() / day, rel=0.3)


def test_the_marks_with_the_most_descendants_are_replayed():
    rows = [("a", "b", 0.5), ("b", "c", 1.0), ("d", "e", 1.0), ("c", "e", 0.9)]
    links = pl.DataFrame(rows, ["cause", "effect", "share"], orient="row")
    links = links.with_columns(direction=pl.lit("raises"), significant=pl.col("cause") != "c")
    assert choose_candidates(links, {"b": 100, "c": 80, "e": 85}, 2) == ["a", "d"]
    assert choose_candidates(links, {"c": 80}, 6) == ["b", "a"]
    assert choose_candidates(links.clear(), {"c": 80}, 6) == []


def test_a_gate_does_not_stand_in_for_the_type_of_a_device():
    """Only a third of the devices raise errors, so their old errors predict new ones."""
    simulation = scenarios.Simulation(30, 30, seed=0)
    simulation.add_background({"deploy": 1.0, "patch": 1.0, "noise": 2.0})
    for cause in ("deploy", "patch"):
        causes = simulation.table.filter(pl.col("sequence") % 3 == 0, mark=cause)
        simulation.add_children(causes, "error", 300, 2, mean_count=1.5)
    events = simulation.to_events()
    result = chd.simulate_counterfactual(chd.fit(events), events, "deploy")
    errors = get_counts(result)["error"]
    avoided = errors["observed"] - errors["counterfactual"]
    assert avoided == pytest.approx(count_avoided(events, "deploy"), rel=0.05)


def test_a_log_without_links_avoids_nothing(run):
    events = SCENARIOS["random stops"].generate_events()
    run = fit_without_gate(run, events)
    table = measure_impact(EncodedLog.from_events(run, events), events.mark_names)
    assert set(table["avoided_high"]) == {0}
    assert "nothing else would have changed" in repr(
        chd.simulate_counterfactual(run, events, "noise 1")
    )


def test_the_commands(run, trigger_events, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    trigger_events.to_frame().drop("row").write_csv("log.csv")
    flags = ["--data=log.csv", f"--workdir={run.workdir}"]
    expected = count_avoided(trigger_events, "trigger")
    assert main.main(["whatif", *flags, "--prevent=trigger", "--output=out.csv"]) == 0
    assert "no unrecorded cause" in capsys.readouterr().out
    (effect,) = pl.read_csv("out.csv").filter(mark="effect").to_dicts()
    assert effect["observed"] - effect["counterfactual"] == pytest.approx(expected, rel=0.05)
    assert main.main(["whatif", *flags, "--prevent_row=3,4", "--output=out.html"]) == 0
    assert "Without the" in Path("out.html").read_text()
    assert main.main(["why", *flags, "--impact=impact.csv", "--incidents=incidents.csv"]) == 0
    printed = capsys.readouterr().out
    assert "What to fix first:\n1. Preventing “trigger”" in printed
    assert f"form {len(pl.read_csv('incidents.csv')):,} incidents" in printed
    assert pl.read_csv("impact.csv")["avoided"][0] == pytest.approx(expected, rel=0.05)

    for arguments, message in [
        (["whatif"], "Say what to prevent"),
        (["whatif", "--prevent=triger"], "The closest are 'trigger'"),
        (["whatif", "--prevent_row=x"], "whole numbers"),
        (["whatif", "--prevent=trigger", "--output=log.csv"], "would replace the data"),
        (["whatif", "--prevent=trigger", "--config.model.name=hawkes"], "needs the default model"),
        (["why", "--impact=a.csv", "--incidents=a.csv"], "would replace the impact"),
        (["why", "--impact=a.html"], "--impact writes a table"),
        (["why", "--incidents=a.csv", "--at=0,5"], "not moments"),
    ]:
        assert main.main([*arguments, "--data=log.csv"]) == 2
        assert message in capsys.readouterr().err
    assert not Path("runs").exists()  # Each was refused before any training.


def test_a_rare_high_gate_does_not_exceed_the_budget(run, trigger_events, monkeypatch):
    read, counts = EncodedLog.from_events(run, trigger_events), []
    model = simulation.create_log_model(read, 8, 0)
    by_mark = np.where(np.array(run.encoding.mark_names) == "trigger", 0, -1)
    scenarios = Scenarios(1, by_mark[model.inference.log.marks], by_mark)

    def count_proposals(model, scenarios, events, tree, *arguments):
        counts.append(len(tree.kinds))
        return iter_passes(model, scenarios, events, tree, *arguments)

    monkeypatch.setattr(simulation, "iter_passes", count_proposals)
    limits, dense = Limits(max_points=20_000), model._replace(high_gates=1000 * model.high_gates)
    changes = simulation.simulate_changes(read, dense, scenarios, np.zeros(0), limits, 0)
    assert counts[0] < limits.max_points
    effect = run.encoding.mark_names.index("effect")
    child_count = (trigger_events.parents >= 0).sum()
    assert changes.samples[effect].mean() == pytest.approx(-child_count, rel=0.2)

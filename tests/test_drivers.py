"""Which marks drive which, against brute force and planted truth."""

import dataclasses
import io

import numpy as np
import polars as pl
import pytest
from additive_runs import compute_drivers, fit_without_gate
from polars.testing import assert_frame_equal
from scipy.stats import gamma

import chd_jax as chd
from chd_jax.attribution.cross_sequence import count_ordered_pairs
from chd_jax.attribution.drivers import build_delay_profile, build_link_table
from chd_jax.attribution.plain_counts import PlainCounter
from chd_jax.attribution.significance import compute_p_values, select_discoveries
from chd_jax.data import known_graphs
from chd_jax.data.encoding import Encoding
from chd_jax.data.scenarios import DAY, SCENARIOS
from chd_jax.errors import InputError
from chd_jax.models.links.history import HistoryIndex
from chd_jax.report.about import About
from chd_jax.report.graph import compute_graph_layout, plot_delay, plot_graph, select_drawn_links
from chd_jax.runs.encoded_log import EncodedLog

COLUMNS = "cause effect direction score significant share cases delay delay_low delay_high"
ABOUT = About("log", "refined", "conditional", dated=False, simulated=True)


def get_links_between_marks(table):
    return set(select_drawn_links(table, len(table)).select("cause", "effect", "direction").rows())


def compute_default_drivers(events):
    return compute_drivers(chd.fit(events, config={"distiller.steps": 0}), events)


def get_link(table, cause, effect):
    return table.filter(cause=str(cause), effect=str(effect)).row(0, named=True)


@pytest.fixture(scope="module")
def drivers_in(run):
    """Gives the table of a log under the additive model."""
    return lambda events: compute_drivers(fit_without_gate(run, events), events)


@pytest.fixture(scope="module")
def held_out_events():
    return chd.simulate.triggers(sequences=40, trigger_rate=0.03, delay=3.0, seed=1)


@pytest.fixture(scope="module")
def read(run, held_out_events):
    return EncodedLog.from_events(run, held_out_events)


def test_plain_counts_match_brute_force(read):
    log, window = read.source.to_observed_log(read.run.encoding), 4.0
    causes, effects = (np.flatnonzero(log.marks == mark) for mark in (0, 1))
    counts = PlainCounter(HistoryIndex(log, np.ones(1), 1 + log.kinds.max())).count_pairs(
        causes, [1], window
    )
    delays = log.times[effects] - log.times[causes, None]
    is_near = (
        (delays > 0) & (delays <= window) & (log.sequences[effects] == log.sequences[causes, None])
    )
    assert (counts.cause_count, counts.with_cause) == (len(causes), is_near.any(axis=1).mean())
    assert counts.without_cause < 0.1 < 0.9 < counts.with_cause
    assert counts.is_contrary_to(raises=False) and not counts.is_contrary_to(raises=True)


def test_chance_gives_valid_p_values_and_hardly_a_link():
    rng = np.random.default_rng(0)
    p_values = [compute_p_values(*2 * rng.exponential(size=(2, 128))) for _ in range(400)]
    assert 0.007 < np.mean(np.array(p_values) < 0.01) < 0.013
    assert np.mean([select_discoveries(x, 128, 0.05).any() for x in p_values]) < 0.1
    assert select_discoveries(np.array([0.001, 0.02, 0.009]), 10, 0.05).tolist() == [
        True,
        False,
        True,
    ]


@pytest.mark.parametrize("unprompted", [0, 0.02])
@pytest.mark.parametrize("structure", ["chain", "common cause", "sharp common cause"])
def test_links_are_direct_and_have_their_delays(drivers_in, structure, unprompted):
    planted = known_graphs.STRUCTURES[structure]
    table = drivers_in(known_graphs.simulate_planted(planted, 0, 80, unprompted).events)
    assert get_links_between_marks(table) == {(str(a), str(b), "raises") for a, b in planted}
    for pair, (_, shape, mean) in planted.items():
        found, truth = get_link(table, *pair), gamma(shape, scale=mean / shape)
        assert found["delay"] == pytest.approx(truth.median(), rel=0.1)
        ends = [found["delay_low"], found["delay_high"]]
        assert ends == pytest.approx(truth.ppf([0.1, 0.9]).tolist(), rel=0.25)
    assert get_link(table, 0, 1)["share"] == pytest.approx(0.018 / (0.018 + unprompted), abs=0.06)


def test_a_blocker_lowers_by_the_share_that_it_stops():
    events, unblocked = (chd.simulate.inhibition(sequences=60, block=x) for x in (10, 0))
    answers = chd.why(chd.fit(events, config={"distiller.steps": 0}), events, "victim")
    table, impact = answers.drivers(), answers.rank_impact()
    added = -impact.filter(mark="blocker")["avoided"].item()
    assert added == pytest.approx(len(unblocked) - len(events), rel=0.15)
    assert get_links_between_marks(table) == {("blocker", "victim", "lowers")}
    found = get_link(table, "blocker", "victim")
    assert found["share"] == pytest.approx(1 - np.exp(-0.03 * 10), abs=0.05)
    assert found["factor"] < 0.1
    assert 3 < found["delay"] < 7


def test_causes_that_act_only_together_name_each_other():
    known = known_graphs.simulate_synergy(0, 150)
    table = compute_default_drivers(known.events)
    assert get_links_between_marks(table) == {
        (str(a), str(b), "raises") for a, b in np.argwhere(known.signs)
    }
    assert [get_link(table, cause, 4)["together_with"] for cause in range(3)] == ["1", "0", None]
    assert get_link(table, 0, 4)["factor"] == pytest.approx(11, rel=0.3)


@pytest.mark.parametrize("kind", known_graphs.NOISES)
def test_noise_has_no_link(drivers_in, kind):
    assert not any(
        get_links_between_marks(drivers_in(known_graphs.simulate_noise(kind, seed)))
        for seed in range(2)
    )


def test_a_link_among_outages_is_the_only_one(drivers_in):
    table = drivers_in(
        chd.simulate.plant(known_graphs.simulate_noise("outages", 1, 60), share=0.03)
    )
    assert get_links_between_marks(table) == {("planted cause", "planted effect", "raises")}


@pytest.mark.parametrize("branching", [[[0.5]], [[0.3, 0.3], [0, 0.4]], [[0, 0.3], [0.3, 0]]])
def test_few_marks_are_not_taken_for_activity(drivers_in, branching):
    table = drivers_in(chd.simulate.hawkes([0.1] * len(branching), branching, sequences=60))
    expected = {(str(a), str(b)) for a, b in np.argwhere(branching)}
    assert set(table.filter("significant").select("cause", "effect").rows()) == expected


def test_a_tie_is_no_evidence_and_the_next_tick_is(drivers_in):
    rng = np.random.default_rng(0)
    sequence_indices, times, _ = known_graphs.simulate_poisson(np.full((30, 1), 0.05), 1000, rng)
    marks = np.repeat([0, 1], len(times))
    for delay, expected in (0, set()), (1, {("0", "1", "raises")}):
        table = drivers_in(
            known_graphs.build_log(
                np.tile(sequence_indices, 2), np.tile(times // 1, 2) + delay * marks, marks
            )
        )
        assert get_links_between_marks(table) == expected
    assert get_link(table, 0, 1)["delay"] == pytest.approx(1, rel=1e-3)


def test_the_order_of_sequences_does_not_matter(drivers_in):
    events = known_graphs.simulate_planted(known_graphs.STRUCTURES["chain"], 0, 20).events
    table, shuffled = drivers_in(events), events.to_frame().sample(fraction=1, shuffle=True, seed=0)
    assert_frame_equal(table, drivers_in(chd.read_events(shuffled.drop("row"))))
    # In memory, another order draws other control points.
    reverse = drivers_in(events.select(np.arange(20)[::-1]))
    columns = "cause", "effect", "direction", "score", "share", "delay"
    assert_frame_equal(
        *(x.filter("significant").select(columns) for x in (table, reverse)), rel_tol=0.02
    )


def test_a_rare_cause_is_found_among_more_marks_than_are_tried(drivers_in):
    table = drivers_in(chd.simulate.triggers(noise_rates=[0.02] * 80, sequences=20))
    assert len(table) == 82**2 > 10 * (table["score"] > 0).sum()
    assert get_links_between_marks(table) == {("trigger", "effect", "raises")}


def test_a_workflows_steps_are_its_links(drivers_in):
    table = drivers_in(SCENARIOS["workflow"].generate_events(seed=4))
    for cause, effect, days in (
        ("order", "approve", 2),
        ("approve", "ship", 10),
        ("ship", "invoice", 30),
    ):
        found = get_link(table, cause, effect)
        assert found["significant"] and found["share"] > 0.9
        assert found["delay"] == pytest.approx(gamma.median(8, scale=days * DAY / 8), rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_no_finding_contradicts_its_own_cases(run, seed):
    rng = np.random.default_rng(seed)
    pairs = [(a, b) for a in range(4) for b in range(a, 4) if rng.random() < 0.4]
    planted = {
        x: (rng.uniform(0.2, 0.5), rng.choice([1, 4, 400]), rng.uniform(1, 20)) for x in pairs
    }
    events = known_graphs.simulate_planted(planted, seed, 40).events
    answers = chd.why(fit_without_gate(run, events), events, force=True)
    table, links = answers.to_frame(), answers.drivers().filter("significant")
    assert len(links) >= len(pairs) / 2
    for found in links.iter_rows(named=True):
        cases = table.filter(mark=found["effect"], cause_mark=found["cause"])
        assert (found["direction"], found["contradicted"]) == ("raises", False)
        assert (cases["status"] == "explained").all()
        assert (
            cases.is_empty() or found["delay_low"] <= cases["delay"].median() <= found["delay_high"]
        )


def test_links_across_sequences_are_noticed():
    events = chd.simulate.hawkes(
        [0.05, 0, 0], [[0, 1, 0], [0, 0, 1], [0, 0, 0]], 5.0, sequences=3, duration=3000
    )
    assert count_ordered_pairs(events, events.marks) == (3, 0)
    scattered = chd.read_events(events.to_frame().with_columns(sequence="mark").drop("row"))
    assert count_ordered_pairs(scattered, scattered.marks) == (0, 3)


@pytest.mark.parametrize("times", [[0, 1, 2], [0] * 11 + [1], [0] + [1] * 11, range(12)])
def test_tiny_and_odd_logs_give_a_table_without_links(drivers_in, times):
    table = drivers_in(
        known_graphs.build_log(np.zeros(len(times)), np.array(times), np.arange(len(times)) % 2)
    )
    assert len(table) == 4
    assert table["score"].is_finite().all()
    assert not table["significant"].any()


def test_gaps_of_extreme_sizes_leave_only_the_true_links(drivers_in):
    """The marks alternate at intervals of 1, on a clock that resolves far less."""
    times = np.array([0, 1e-9, *range(1, 20), 1e12])
    table = drivers_in(
        known_graphs.build_log(np.zeros(len(times)), times, np.arange(len(times)) % 2)
    )
    assert table["score"].is_finite().all()
    links = table.filter("significant").select("cause", "effect", "direction", "delay")
    assert sorted(links.rows()) == [("0", "1", "raises", 1.0), ("1", "0", "raises", 1.0)]


def test_the_table_of_a_run(run, held_out_events):
    answers = chd.why(run, held_out_events)
    table, listed = (
        answers.drivers(),
        answers.to_frame().filter(cause_mark="trigger", mark="effect"),
    )
    assert table.columns[:10] == COLUMNS.split()
    assert len(table) == 36
    assert table["score"].is_sorted(descending=True)
    assert table["significant"].is_sorted(descending=True)
    assert table["score"].min() >= 0
    assert get_links_between_marks(table) == {("trigger", "effect", "raises")}
    assert table["cases"][0] == listed["target"].n_unique()
    assert table["delay"][0] == pytest.approx(gamma.median(4, scale=3 / 4), rel=0.1)


def test_targets_and_rows_select_rows_and_change_no_link(run, held_out_events):
    whole = chd.why(run, held_out_events).drivers().filter(effect="effect").drop("cases")
    rows = held_out_events.rows[held_out_events.marks == 1][:30]
    for answers in (
        chd.why(run, held_out_events, "effect"),
        chd.why(run, held_out_events, rows=rows),
    ):
        assert_frame_equal(answers.drivers().drop("cases"), whole)


def test_deletions_give_the_parents_of_any_model(run):
    baseline, branching = [0.1, 0.05, 0.1], np.array([[0, 0.8, 0], [0, 0, 0], [0, 0, 0]])
    events = chd.simulate.hawkes(baseline, branching, sequences=60)
    true_run = dataclasses.replace(
        run,
        model=chd.Hawkes(1),
        params=chd.Hawkes.params_of(baseline, branching[..., None], [1.0]),
        encoding=Encoding(events.mark_names, simultaneous=True),
    )
    table = compute_drivers(true_run, events)
    assert get_links_between_marks(table) == {("0", "1", "raises")}
    assert get_link(table, 0, 1)["attributed_count"] == pytest.approx(
        (events.parents >= 0).sum(), rel=0.05
    )
    assert get_link(table, 0, 1)["delay"] == pytest.approx(np.log(2), rel=0.15)


def test_the_profile_peaks_at_the_delay_and_is_flat_without_a_link(read):
    peak = build_delay_profile(read, "trigger", "effect").sort("factor").row(-1, named=True)
    assert 1 < peak["delay_to"] < 4
    assert peak["factor_low"] > 2
    flat = build_delay_profile(read, "noise 1", "effect")
    assert ((flat["factor_low"] < 1) & (flat["factor_high"] > 1)).mean() > 0.8
    with pytest.raises(InputError, match="closest"):
        build_delay_profile(read, "triger", "effect")


def build_links(*pairs):
    columns = {"significant": True, "direction": "raises", "score": 1.0, "share": 0.5, "delay": 2.0}
    frame = pl.DataFrame(pairs, {"cause": pl.String, "effect": pl.String}, orient="row")
    return frame.with_columns(**{name: pl.lit(x) for name, x in columns.items()})


@pytest.mark.parametrize("pairs", [["ab", "bc", "ca"], [a + b for a in "abcdef" for b in "defghi"]])
def test_marks_lie_apart_and_causes_on_the_left(pairs):
    positions = compute_graph_layout(select_drawn_links(build_links(*map(tuple, pairs))))
    assert positions.select("x", "y").n_unique() == len(positions) == len(set("".join(pairs)))
    assert positions.select(pl.col("x", "y").is_between(0, 1).all()).row(0) == (True, True)
    x = dict(positions.select("mark", "x").rows())
    assert x[pairs[0][0]] < x[pairs[0][1]] or len(pairs) > 3


def test_plots_keep_text_as_text(read):
    name = r"$\broken{ a$"
    profile = build_delay_profile(read, "trigger", "effect").with_columns(cause=pl.lit(name))
    graph, empty = (plot_graph(build_links(*x), ABOUT) for x in ([(name, "b")], []))
    delay = plot_delay(profile, ABOUT)
    for ax in graph, empty, delay:
        ax.figure.savefig(io.BytesIO())
    assert name in [text.get_text() for text in graph.texts]
    assert name in delay.get_xlabel()
    assert "No link" in empty.texts[-1].get_text()


def test_testing_the_unlinked_pairs_changes_no_significant_link(read):
    partial, complete = (build_link_table(read, x) for x in (False, True))
    assert 0 < partial["significant"].sum() <= len(partial) < len(complete)
    assert_frame_equal(*(x.filter("significant").drop("score") for x in (partial, complete)))

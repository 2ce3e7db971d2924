"""Events of one tick are simultaneous: neither their order nor the sequences' ids matter."""

import functools

import jax
import numpy as np
import polars as pl
import pytest
from conftest import SMALL
from oracles import CRITERIA, MODELS, build_subset_scorer, draw_params, get_name
from polars.testing import assert_frame_equal

import chd_jax as chd
from chd_jax.config import WindowSettings
from chd_jax.data.encoding import Encoding
from chd_jax.data.ties import infer_coarse_tick, is_tied_to_previous
from chd_jax.data.windows import WindowIndex, WindowSource
from chd_jax.models.evidence import measure_fit, predict_sequences

QUICK = SMALL | {"distiller": SMALL["distiller"] | {"steps": 0}}


def round_to_days(events):
    return events.to_frame().select("sequence", pl.col("time").floor(), "mark")


@pytest.mark.parametrize("model", MODELS, ids=get_name)
def test_a_tick_is_scored_from_the_state_before_it(model):
    times, marks = [0, 1, 1, 3, 5, 5, 5, 6], "01020121"
    events, params = chd.read_events({"time": times, "mark": list(marks)}), draw_params(model)
    encoding = Encoding(events.mark_names, tick=1.0, simultaneous=True)
    source = WindowSource.from_events(events, encoding, WindowSettings(4, 4))
    keep = np.array([[True, False, True, False]])  # The second kept event is the 1 at time 1.
    score = build_subset_scorer(model, params, source.windows(np.array([0])), CRITERIA[1])

    def read_state(state, *events):
        for mark, gap in events:
            state = model.update(params, state, mark, np.float32(gap))
        return state

    def compute_nll(state, begin, end, marks):
        hazards = [chd.cumulative_hazard(model, params, state, x).sum() for x in (begin, end)]
        return (
            hazards[1]
            - hazards[0]
            - np.log(chd.intensity(model, params, state, end - 0.5)[np.array(marks)]).sum()
        )

    kept = read_state(model.start(params), (0, 0), (1, 1))
    total = compute_nll(kept, 2, 4, [0, 1, 2]) + compute_nll(
        read_state(kept, (0, 4), (1, 1e-12), (2, 1e-12)), 0, 1, [1]
    )
    assert score(np.zeros(1, int), keep)[0] == pytest.approx(float(total) / 4, abs=1e-5)


def test_no_cut_divides_a_tick_and_no_sequence_with_two_ticks_lacks_a_window():
    rng = np.random.default_rng(0)
    events = chd.read_events([np.sort(rng.integers(4, size=n)) for n in rng.integers(1, 14, 300)])
    tied = is_tied_to_previous(events)
    index = WindowIndex(events, 4, 3, tied=tied)
    begin, split, end = index.get_spans(np.arange(len(index)))
    assert (events.times[split] > events.times[split - 1]).all()
    assert (events.find_sequences(begin) == events.find_sequences(end - 1)).all()
    assert ((begin < split) & (split < end)).all()
    ticks = np.add.reduceat(~tied, events.offsets[:-1])
    np.testing.assert_array_equal(index.counts > 0, ticks > 1)


def test_the_true_rates_fit_a_daily_poisson_log():
    rates = np.array([0.5, 1.0, 1.5])
    events = chd.read_events(round_to_days(chd.simulate.poisson(rates, sequences=30)))
    encoding = Encoding(events.mark_names, tick=1.0, simultaneous=True)
    stream = encoding.encode_events(events)
    true = chd.Hawkes.params_of(rates, np.zeros((3, 3, 1)), [1.0])
    fit = measure_fit(
        "hawkes",
        functools.partial(predict_sequences, chd.Hawkes(1), true),
        encoding,
        stream,
        stream,
    )
    assert fit["test_nll"] == pytest.approx(1 - rates @ np.log(rates) / 3, abs=0.02)
    assert fit["poisson_nll"] == pytest.approx(fit["test_nll"], abs=1e-3)
    assert fit["rescaling"]["p_value"] > 0.01


def test_one_row_a_day_has_a_tick_without_any_tie():
    days = np.flatnonzero(np.random.default_rng(0).random(500) < 0.3)
    assert infer_coarse_tick(chd.read_events(days)) == 1
    timeouts = np.cumsum(np.maximum(30, np.random.default_rng(0).exponential(60, 500)))
    assert infer_coarse_tick(chd.read_events(timeouts)) == 0
    assert infer_coarse_tick(chd.simulate.poisson(sequences=5)) == 0


@pytest.mark.parametrize("name", ["links", "traces", "fullynn"])
def test_renaming_sequences_and_reordering_rows_change_nothing(trigger_events, name):
    table = round_to_days(trigger_events)
    renamed = table.sample(fraction=1, shuffle=True, seed=0).with_columns(
        pl.col("sequence").str.reverse()
    )
    logs, config = (
        [chd.read_events(x) for x in (table, renamed)],
        QUICK | {"model.name": name, "model.steps": 150},
    )
    one, other = (chd.fit(x, config=config) for x in logs)
    jax.tree.map(np.testing.assert_array_equal, one.params, other.params)
    for ask, columns in [(chd.distill, ["role"]), (chd.why, ["cause_time", "cause_mark"])]:
        frames = [
            ask(one, x).to_frame().select("sequence", "time", "mark", "status", *columns)
            for x in logs
        ]
        assert (frames[0]["status"] == "explained").any()
        restored = frames[1].with_columns(pl.col("sequence").str.reverse())
        assert_frame_equal(frames[0], restored, check_row_order=False)


@pytest.mark.parametrize("kind", ["written twice", "daily, sorted by mark"])
def test_ties_in_noise_explain_nothing(kind):
    noise = chd.simulate.poisson(sequences=200)
    table = noise.to_frame().drop("row")
    table = (
        pl.concat([table, table]) if kind == "written twice" else round_to_days(noise).sort("mark")
    )
    events = chd.read_events(table)
    run = chd.fit(events, config=QUICK)
    assert chd.evaluate(run, ["refined"], 1000)["uninformative"] >= 990
    assert (chd.why(run, events).causes.sizes > 0).mean() <= 0.02


def test_the_seed_of_training_leaves_the_splits_alone(run, trigger_events):
    def test_rows(changes):
        return chd.fit(
            trigger_events, config=QUICK | {"model.steps": 0} | changes
        ).test.rows.tolist()

    assert test_rows({"seed": 1}) == run.test.rows.tolist() != test_rows({"data.split_seed": 1})

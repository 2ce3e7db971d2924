"""The `traces` model, against its formula, against really shortened logs, and on planted truth."""

import dataclasses
import functools
import math

import jax
import numpy as np
import polars as pl
import pytest
from conftest import SMALL
from oracles import CRITERIA, build_subset_scorer, get_name

import chd_jax as chd
from chd_jax.config import WindowSettings
from chd_jax.data.encoding import Encoding
from chd_jax.data.timeline import Timeline
from chd_jax.data.windows import WindowSource
from chd_jax.models.traces.trace_cache import TraceCache
from chd_jax.scoring.registry import select_backend

MODEL = chd.Traces(scales=4, channels=4, hidden_size=6, echoes=2, reach=32)


def fit_quickly(events, model):
    config = SMALL | {"model": SMALL["model"] | {"name": model}, "distiller": {"steps": 0}}
    return chd.fit(events, config=config)


@functools.cache
def draw_trace_params():
    """With a network, echoes and a calendar that all matter."""
    rng, params = np.random.default_rng(0), MODEL.init(jax.random.key(0), 3)
    learned = jax.tree.map(
        lambda x: np.float32(x + 0.05 * rng.normal(size=x.shape)), params["learned"]
    )
    echoes = {
        "centres": rng.uniform(1, 5, (3, 2)),
        "widths": np.full((3, 2), 0.3),
        "masses": rng.random((3, 2, 3)) / 5,
    }
    fixed = params["fixed"] | echoes | {"scales": np.geomspace(0.3, 30, 4), "week": 700.0}
    return {"fixed": jax.tree.map(np.float32, fixed), "learned": learned}


@functools.cache
def build_trace_source(tick):
    events = chd.simulate.poisson([0.3] * 3, sequences=3, duration=150)
    if tick:
        events = dataclasses.replace(events, times=np.floor(events.times / tick) * tick)
    encoding = Encoding(events.mark_names, tick=tick, simultaneous=True, week=700.0)
    source = WindowSource.from_events(events, encoding, WindowSettings(6, 4))
    return select_backend(MODEL).attach_backgrounds(
        source, encoding, draw_trace_params(), jax.devices("cpu")[0]
    )


@jax.jit
def compute_reference_rates(times, event_times, marks, present):
    """λ straight from the list of events, with nothing stored, faded or stepped."""

    def compute_rate(time):
        empty = MODEL.start(draw_trace_params())
        past = empty._replace(
            marks=marks, ages=(time - event_times) * present, weights=present * 1.0
        )
        return MODEL.intensity(
            draw_trace_params(), past._replace(clock=(time / 700 - 4 / 7) % 1), 0.0
        )

    return jax.vmap(compute_rate)(times)


def test_stored_traces_are_the_sum_over_all_earlier_events():
    source, params = build_trace_source(0), draw_trace_params()
    log, scales = Timeline.from_stream(source.stream), params["fixed"]["scales"]
    events = np.arange(len(log.marks))
    history_slices = TraceCache(MODEL, params, log).gather_slices(events + 1, events, MODEL.reach)
    found = jax.vmap(
        lambda x: MODEL.sum_all_traces(params, x.to_state(MODEL, params, MODEL.reach))
    )(history_slices)
    for event in events[::17]:
        earlier = np.arange(log.get_sequence_bounds(event)[0], event + 1)
        x = (log.times[event] - log.times[earlier])[:, None] / scales
        each = np.hstack([x**n * np.exp(-x) / math.factorial(n) for n in range(3)])
        np.testing.assert_allclose(found[event], np.eye(3)[log.marks[earlier]].T @ each, atol=1e-4)


@pytest.mark.parametrize("tick", [0, 0.5])
@pytest.mark.parametrize("criterion", CRITERIA, ids=get_name)
def test_a_subset_scores_as_the_log_in_which_the_other_events_never_happened(tick, criterion):
    source, rng = build_trace_source(tick), np.random.default_rng(1)
    spans, masks = source.index.get_spans(source.index.sample(12, 0)), rng.random((12, 6)) < 0.5
    masks[:, 1] = True
    found = build_subset_scorer(
        MODEL, draw_trace_params(), source.gather_windows(spans), criterion
    )(np.arange(12), masks)
    times, marks = source.events.times, source.stream.marks
    window_indices = source.events.find_sequences(np.arange(len(times)))
    for (begin, split, end), mask, score in zip(
        zip(*spans, strict=True), masks, found, strict=True
    ):
        present = window_indices == window_indices[split]
        present[begin:split] = mask
        origin, total = (
            times[begin + np.flatnonzero(mask)[-1] if criterion.name == "paper" else split - 1],
            0,
        )
        for target in range(split, end):
            earlier = present & (times < times[target])
            grid = np.linspace(
                origin if times[target] == times[split] else times[earlier].max(),
                times[target],
                400,
            )
            rates = np.array(
                compute_reference_rates(
                    np.append(grid, times[target] - tick / 2), times, marks, earlier
                )
            )
            together = (times[window_indices == window_indices[split]] == times[target]).sum()
            hazard = np.trapezoid(rates[:-1].sum(axis=1), grid)
            if criterion.name == "paper" and times[target] == times[split]:
                silent = grid <= times[split - 1]
                hazard += (together * (target == split) - 1) * np.trapezoid(
                    rates[:-1][silent].sum(axis=1), grid[silent]
                )
            total += hazard / together - np.log(rates[-1, marks[target]])
        assert score == pytest.approx(total / 4, abs=0.01)


def test_the_state_at_the_cut_forecasts_as_the_scorer_does():
    source, params = build_trace_source(0), draw_trace_params()
    window = source.windows(np.array([100])).take(0)
    window = window._replace(target_scored=np.arange(4) == 0)
    keep = np.array([1, 0, 1, 1, 0, 0], bool)
    known, wait = chd.read_history(MODEL, params, window, keep), window.target_gaps[0]
    nll = chd.cumulative_hazard(MODEL, params, known.state, known.silence + wait).sum()
    nll -= np.log(
        chd.intensity(MODEL, params, known.state, known.silence + wait)[window.target_marks[0]]
    )
    assert chd.log_perplexity(MODEL, params, window, keep, CRITERIA[1]) == pytest.approx(
        float(nll), abs=2e-3
    )


def test_the_rate_stays_bounded_after_a_huge_burst_and_a_huge_silence():
    params = draw_trace_params()
    start = MODEL.start(params)
    flooded = start._replace(older=start.older + 1e6)
    for elapsed in (0.0, 1e3, 1e12):
        assert np.isfinite(chd.intensity(MODEL, params, flooded, elapsed)).all()
    np.testing.assert_allclose(*(chd.intensity(MODEL, params, x, 1e12) for x in (flooded, start)))


@pytest.mark.parametrize("model", ["traces", "links"])
def test_a_timeout_among_noise_is_learned_and_credited_to_its_request(model):
    noise, rng = (
        chd.simulate.poisson([0.1, 0.5], sequences=100, mark_names=["request", "noise"]),
        np.random.default_rng(0),
    )
    table = noise.to_frame().drop("row")
    requests = table.filter(mark="request")
    timeouts = requests.with_columns(
        pl.col("time") + rng.normal(30, 0.05, len(requests)), mark=pl.lit("timeout")
    )
    events = chd.read_events(pl.concat([table, timeouts.filter(pl.col("time") < 200)]))
    answers = chd.why(fit_quickly(events, model), events, "timeout").to_frame()
    strongest = answers.unique("target", keep="first")
    right = (strongest["cause_mark"] == "request") & ((strongest["delay"] - 30).abs() < 0.3)
    assert right.fill_null(False).mean() > 0.98


@pytest.mark.parametrize("model", ["traces", "links"])
def test_a_daily_rhythm_is_put_down_to_the_calendar(model):
    noise = chd.simulate.poisson([1.0] * 3, sequences=30, duration=24 * 14).to_frame()
    awake = np.random.default_rng(0).random(len(noise)) < np.where(noise["time"] % 24 < 10, 1, 0.05)
    dates = (pl.col("time") * 3.6e9).cast(pl.Int64).cast(pl.Datetime("us"))
    events = chd.read_events(noise.filter(awake).select("sequence", dates, "mark"))
    run = fit_quickly(events, model)
    assert run.fit["test_nll"] < run.fit["poisson_nll"] - 0.5
    assert (chd.why(run, events).causes.sizes > 0).mean() <= 0.01


def test_a_subclass_keeps_the_whole_history_unless_it_overrides_the_rate(run):
    class Renamed(chd.Traces):
        name = "renamed"

    class Doubled(Renamed):
        def intensity(self, params, past, elapsed):
            return 2 * super().intensity(params, past, elapsed)

    assert select_backend(Renamed()).reads_whole_history
    assert not select_backend(Doubled()).reads_whole_history
    assert "latest 12 events" in dataclasses.replace(run, model=Doubled()).notes[0]

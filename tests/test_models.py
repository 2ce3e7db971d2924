"""What must hold for every model."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from oracles import MARKS, MODELS, draw_params, get_name

import chd_jax as chd
from chd_jax.data.encoding import Encoding
from chd_jax.data.stream import Stream
from chd_jax.models.evidence import measure_fit, predict_sequences, run_rescaling_test
from chd_jax.models.likelihood import compute_crop_nll, compute_event_nll
from chd_jax.models.protocol import AtCut, create_empty_history

every_model = pytest.mark.parametrize("model", MODELS, ids=get_name)


def build_state(model):
    params = draw_params(model)
    state = model.start(params)
    for mark, gap in [(0, 0.0), (2, 0.4), (1, 0.05)]:
        state = model.update(params, state, jnp.array(mark), jnp.array(gap))
    return params, state


def evaluate_over_time(function, model, times):
    params, state = build_state(model)
    return np.array(jax.jit(jax.vmap(functools.partial(function, model, params, state)))(times))


@every_model
def test_hazard_starts_at_zero_rises_and_is_unbounded(model):
    hazards = evaluate_over_time(
        chd.cumulative_hazard, model, np.append(0, np.geomspace(1e-2, 1e12, 60))
    )
    assert (hazards[0] == 0).all()
    assert (np.diff(hazards, axis=0) > -1e-7).all()
    assert hazards[-1].sum() > 30


@every_model
def test_intensity_matches_finite_differences(model):
    times = np.array([0.05, 0.5, 2.0, 20.0])
    with jax.enable_x64():
        above, below = (
            evaluate_over_time(chd.cumulative_hazard, model, times + d) for d in (1e-6, -1e-6)
        )
        np.testing.assert_allclose(
            evaluate_over_time(chd.intensity, model, times), (above - below) / 2e-6, rtol=1e-4
        )


@every_model
def test_density_integrates_to_one(model):
    logs = np.linspace(-30, 15, 9000)

    def compute_density(model, params, state, time):
        nll = jax.vmap(lambda mark: compute_event_nll(model, params, state, Stream(mark, time)))(
            jnp.arange(MARKS)
        )
        return jnp.exp(-nll).sum() * time

    assert np.trapezoid(
        evaluate_over_time(compute_density, model, np.exp(logs)), logs
    ) == pytest.approx(1, abs=1e-3)


@every_model
@pytest.mark.parametrize("gaps", [[0, 1e-12, 1, 600_000, 1e-12, 1], [1] * 6])
def test_extreme_gaps_give_finite_losses_and_gradients(model, gaps):
    crop = Stream(np.arange(6) % MARKS, np.float32(gaps))
    loss = jax.jit(jax.value_and_grad(lambda params: compute_crop_nll(model, params, crop)[0]))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(loss(draw_params(model))))


@every_model
def test_a_model_passes_the_rescaling_test_on_its_own_samples_only(model):
    params = draw_params(model)
    draw = jax.jit(jax.vmap(lambda key: chd.sample(model, params, key, 20)))
    marks, gaps = map(np.array, draw(jax.random.split(jax.random.key(1), 150)))
    gaps[:, 0] = 0
    stream = Stream(marks.ravel(), gaps.ravel())
    predictions = predict_sequences(model, params, stream)
    assert run_rescaling_test(predictions.hazard)["p_value"] > 0.01
    assert np.mean(gaps[:, 1:].ravel() < predictions.median_gap) == pytest.approx(0.5, abs=0.03)
    slower = stream._replace(gaps=2 * stream.gaps)
    assert run_rescaling_test(predict_sequences(model, params, slower).hazard)["p_value"] < 1e-4


def test_a_mixture_starts_near_the_datas_own_distribution():
    rng, model = np.random.default_rng(0), chd.LogNormalMix()
    # A fifth of the gaps are one timeout, and the last mark never occurs.
    gaps = np.where(rng.random(4000) < 0.2, 3.0, rng.lognormal(-4, 1, 4000)).astype(np.float32)
    train = Stream(rng.choice(2, 4000, p=[0.9, 0.1]), gaps)
    params = model.init_from_data(jax.random.key(0), 3, train)
    assert jax.tree.map(np.shape, params) == jax.tree.map(
        np.shape, model.init(jax.random.key(0), 3)
    )
    times = np.float32([0.005, 0.02, 0.1, 2.8, 3.2])
    hazard = functools.partial(chd.cumulative_hazard, model, params, model.start(params))
    hazards = np.array(jax.vmap(hazard)(times))
    shorter = (gaps < times[:, None]).mean(axis=1)
    np.testing.assert_allclose(-np.expm1(-hazards.sum(axis=1)), shorter, atol=0.05)
    np.testing.assert_allclose(hazards[0] / hazards[0].sum(), [0.9, 0.1, 0], atol=0.02)


@pytest.mark.parametrize("model", [chd.FullyNN(), chd.LogNormalMix()], ids=get_name)
@pytest.mark.parametrize("gaps", [[0, 1], [0, 1, 1, 1, 1], [0, 1e-12, 1e-12, 1e-12, 600_000]])
def test_a_start_from_degenerate_gaps_has_a_finite_loss_and_gradient(model, gaps):
    train = Stream(np.zeros(len(gaps), int), np.float32(gaps))
    loss = jax.jit(jax.value_and_grad(lambda params: compute_crop_nll(model, params, train)[0]))
    results = loss(model.init_from_data(jax.random.key(0), 2, train))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(results))


def test_fullynn_starts_with_a_peak_at_a_timeout():
    rng, model = np.random.default_rng(0), chd.FullyNN()
    gaps = np.where(rng.random(4000) < 0.3, 3.0, rng.lognormal(-4, 1, 4000)).astype(np.float32)
    params = model.init_from_data(jax.random.key(0), 1, Stream(np.zeros(4000, int), gaps))
    before, at, after = (chd.intensity(model, params, model.start(params), x) for x in (2, 3, 4))
    assert at > 1.1 * max(before, after)


def test_rescaling_test_agrees_with_scipy():
    hazards = np.random.default_rng(0).exponential(1.05, 900)
    ours, theirs = run_rescaling_test(hazards), scipy.stats.kstest(hazards, "expon")
    assert ours["statistic"] == pytest.approx(theirs.statistic)
    assert ours["p_value"] == pytest.approx(theirs.pvalue, abs=0.005)


def test_a_poisson_model_gives_the_closed_form_nll():
    rates, scale = np.array([0.2, 0.5, 1.3]), 7.0
    events = chd.simulate.poisson(rates, sequences=20, duration=150)
    encoding = Encoding(events.mark_names, scale=scale)
    params = chd.Hawkes.params_of(rates * scale, np.zeros((3, 3, 1)), [1.0])
    stream = encoding.encode_events(events)
    fit = measure_fit(
        "hawkes",
        functools.partial(predict_sequences, chd.Hawkes(1), params),
        encoding,
        stream,
        stream,
    )
    marks, gaps = events.marks[~events.is_first()], events.compute_gaps()
    assert fit["events"] == len(events) - 20
    assert fit["test_nll"] == pytest.approx(np.mean(2 * gaps - np.log(rates[marks])), abs=1e-5)
    assert fit["mark_nll"] == pytest.approx(-np.log(rates[marks] / 2).mean(), abs=1e-5)
    assert fit["poisson_time_nll"] == pytest.approx(1 + np.log(gaps.mean()), abs=1e-5)
    assert fit["poisson_nll"] == pytest.approx(fit["test_nll"], abs=2e-3)
    assert fit["mark_accuracy"] == np.mean(marks == 2)
    assert fit["time_error"] == pytest.approx(np.abs(gaps - np.log(2) / 2).mean(), rel=1e-4)


def test_a_crop_restarts_at_each_sequence():
    model = MODELS[0]
    nll = functools.partial(compute_crop_nll, model, draw_params(model))
    one, two = (
        Stream(jnp.array([0, 1]), jnp.array([0.3, 1.0])),
        Stream(jnp.array([2, 0]), jnp.array([0.0, 2.0])),
    )
    total, count = nll(jax.tree.map(jnp.append, one, two))
    assert count == 3
    assert total == pytest.approx(float(nll(one)[0] + nll(two)[0]), rel=1e-5)


def test_expected_intensity_matches_the_hawkes_closed_form():
    mu, alpha, beta, pending, silence = 0.5, 0.6, 2.0, 3.0, 0.2
    model, params = chd.Hawkes(1), chd.Hawkes.params_of([mu], [[[alpha]]], [beta])
    known = AtCut(jnp.array([[pending]]), jnp.array(silence), jnp.array(True))
    times = jnp.linspace(0.01, 4, 9)
    start, steady = mu + beta * pending * np.exp(-beta * silence), mu / (1 - alpha)
    truth = steady + (start - steady) * np.exp(-beta * (1 - alpha) * times)
    found = chd.expected_intensity(model, params, known, times, jax.random.key(0), paths=4000)
    np.testing.assert_allclose(found[:, 0], truth, rtol=0.06)
    assert not create_empty_history(model, params).state.any()

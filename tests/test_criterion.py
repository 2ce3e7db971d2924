import functools

import jax
import numpy as np
import pytest
from oracles import (
    CRITERIA,
    MODELS,
    build_subset_scorer,
    compute_reference_score,
    draw_params,
    draw_windows,
    get_name,
)

import chd_jax as chd
from chd_jax.scoring import batches, recurrent
from chd_jax.scoring.registry import create_scorer

SCORERS = (recurrent.create_packed_scorer, batches.MaskedScores)
every_model = pytest.mark.parametrize("model", MODELS, ids=get_name)
every_criterion = pytest.mark.parametrize("criterion", CRITERIA, ids=get_name)


def compute_masked_scores(model, params, criterion, windows, masks):
    score = functools.partial(chd.log_perplexity, model, params, criterion=criterion)
    return np.array(jax.jit(jax.vmap(score))(windows, masks))


@every_model
@every_criterion
def test_masked_and_packed_scores_equal_those_of_the_shortened_sequence(model, criterion):
    params, windows = draw_params(model), draw_windows(16, 7, 3)
    masks = np.random.default_rng(1).random((16, 7)) < 0.6
    masks[0], masks[1] = False, True
    plain = [
        compute_reference_score(model, params, windows.take(i), masks[i], criterion)
        for i in range(16)
    ]
    for make in SCORERS:
        score = build_subset_scorer(model, params, windows, criterion, make)
        np.testing.assert_allclose(score(np.arange(16), masks), plain, atol=2e-5)
    gated = compute_masked_scores(model, params, criterion, windows, masks.astype(np.float32))
    np.testing.assert_allclose(gated, plain, atol=2e-5)


@every_model
def test_sharing_beginnings_changes_no_score(model, monkeypatch):
    params, windows, criterion = (
        draw_params(model),
        draw_windows(40, 30, 3, padded=False),
        CRITERIA[1],
    )
    rng, rows = np.random.default_rng(2), np.repeat(np.arange(40), 230)
    masks = (rng.random((40, 30)) < 0.7)[rows] ^ (rng.random((len(rows), 30)) < 0.04)
    trails, trail = [], recurrent._scan_states
    monkeypatch.setattr(recurrent, "_scan_states", lambda *args: trails.append(1) or trail(*args))
    shared = build_subset_scorer(model, params, windows, criterion)(rows, masks)
    assert trails
    score = build_subset_scorer(model, params, windows, criterion, batches.MaskedScores)
    np.testing.assert_allclose(shared, score(rows, masks), atol=5e-5)


@every_criterion
def test_padding_changes_nothing(criterion):
    model, windows = MODELS[0], draw_windows(8, 6, 3)
    masks = np.random.default_rng(0).random((8, 6)) < 0.7
    wider = chd.Window(
        *(np.pad(x, ((0, 0), (4, 0))) for x in windows[:3]),
        *(np.pad(x, ((0, 0), (0, 2))) for x in windows[3:6]),
    )
    wider_masks = np.pad(masks, ((0, 0), (4, 0)), constant_values=True)
    scores = functools.partial(compute_masked_scores, model, draw_params(model), criterion)
    np.testing.assert_allclose(scores(wider, wider_masks), scores(windows, masks), atol=1e-6)


@every_model
def test_no_term_depends_on_a_later_event(model):
    params, window = draw_params(model), draw_windows(1, 4, 5, padded=False).take(0)
    later = np.arange(5) >= 3
    changed = window._replace(
        target_gaps=np.float32(window.target_gaps + later),
        target_marks=np.int32((window.target_marks + later) % 3),
    )
    terms = jax.jit(
        lambda window: create_scorer(model, params).compute_terms(window, window.history_valid)
    )
    assert (terms(window) != terms(changed)).tolist() == later.tolist()


def test_the_true_hawkes_model_gives_the_closed_form_for_every_subset():
    mu, beta = np.array([0.3, 0.2, 0.5]), 0.8
    alpha = np.array([[0.1, 0.6, 0.0], [0.3, 0.2, 0.1], [0.0, 0.0, 0.0]])  # Mark 2 does nothing.
    params = chd.Hawkes.params_of(mu, alpha[..., None], [beta])
    windows = draw_windows(1, 7, 4, seed=3, padded=False)
    masks = np.arange(128)[:, None] >> np.arange(7) & 1 > 0
    score = build_subset_scorer(chd.Hawkes(1), params, windows, chd.Criterion())
    scores = score(np.zeros(128, int), masks)

    marks = np.append(windows.history_marks, windows.target_marks)
    times = np.append(windows.history_gaps, windows.target_gaps).cumsum(dtype=float)
    cut, end = times[6], times[-1]
    for mask, found in zip(masks, scores, strict=True):
        present = np.flatnonzero(np.append(mask, [True] * 4))
        t, a = times[present], alpha[marks[present]]
        cumulative = np.exp(-beta * np.maximum(cut - t, 0)) - np.exp(-beta * (end - t))
        nll = mu.sum() * (end - cut) + a.sum(axis=1) @ cumulative
        for time, mark in zip(times[7:], marks[7:], strict=True):
            nll -= np.log(
                mu[mark] + a[t < time, mark] @ (beta * np.exp(-beta * (time - t[t < time])))
            )
        assert found == pytest.approx(nll / 4, abs=1e-5)
    inert = windows.history_marks[0] == 2
    assert inert.any()
    np.testing.assert_allclose(score(np.zeros(128, int), masks & ~inert), scores, atol=1e-6)


@pytest.mark.parametrize("make", SCORERS)
def test_a_small_gap_survives_a_huge_one_nearer_the_cut(make):
    model, criterion = MODELS[0], CRITERIA[0]
    windows = draw_windows(1, 4, 2, padded=False)._replace(
        history_gaps=np.float32([[0, 1e-3, 6e5, 1]])
    )
    mask, params = np.ones((1, 4), bool), draw_params(model)
    score = build_subset_scorer(model, params, windows, criterion, make)
    assert score(np.zeros(1, int), mask)[0] == pytest.approx(
        compute_reference_score(model, params, windows.take(0), mask[0], criterion), abs=1e-5
    )


@every_model
def test_products_stay_float32_under_a_users_own_jit(model):
    window, key = draw_windows(1, 4, 2).take(0), jax.random.key(0)

    def score_all(params):
        known = chd.read_history(model, params, window, window.history_valid)
        return (
            chd.log_perplexity(model, params, window, window.history_valid, CRITERIA[1])
            + chd.cumulative_hazard(model, params, known.state, 1.0).sum()
            + chd.intensity(model, params, known.state, 1.0).sum()
            + chd.sample(model, params, key, 2, known).gaps.sum()
        )

    program = jax.jit(jax.value_and_grad(score_all)).lower(draw_params(model)).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


def test_the_scorer_compiles_twice_whatever_the_batches():
    traces = []

    class Counting(chd.Hawkes):
        def cumulative_hazard(self, *args):
            traces.append(1)
            return super().cumulative_hazard(*args)

    model, rng = Counting(2), np.random.default_rng(0)
    for count, subsets in [(1, 1), (3, 40), (50, 700), (7, 129), (90, 9000)]:
        score = build_subset_scorer(
            model, draw_params(model), draw_windows(count, 9, 2), CRITERIA[0]
        )
        score(np.sort(rng.integers(count, size=subsets)), rng.random((subsets, 9)) < 0.5)
    assert len(traces) == 2

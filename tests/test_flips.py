"""The estimates of what each flip would do, against scoring every one."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import CRITERIA, MODELS, build_subset_scorer, draw_params, draw_windows, get_name
from test_protocol import HAWKES, Counting

import chd_jax as chd
from chd_jax.scoring.flips import estimate_flips
from chd_jax.scoring.registry import create_window_scorer
from chd_jax.search.problem import enumerate_flips

WINDOWS = draw_windows(24, 7, 3)
SUBSETS = (np.random.default_rng(1).random((24, 7)) < 0.5) & WINDOWS.history_valid


@dataclasses.dataclass(frozen=True)
class Linear:
    """The NLL is linear in its state, and an update is too. Gaps and marks enter in any way."""

    name = "linear"

    def start(self, params):
        return jnp.array([0.3, 0.1])

    def update(self, params, state, mark, gap):
        return state * jnp.array([0.9, 0.5]) + jnp.array([1 + jnp.sin(3 * gap + mark), gap == 0])

    def cumulative_hazard(self, params, state, elapsed):
        return jnp.append(jnp.ones(3), state.sum() * elapsed) * elapsed  # No event has mark 3.


def compute_estimated_and_true(model, params, criterion, windows=WINDOWS, subsets=SUBSETS):
    scorer, valid = create_window_scorer(criterion, model, params), windows.history_valid
    found = jax.jit(jax.vmap(functools.partial(estimate_flips, scorer)))(windows, subsets)
    score = build_subset_scorer(model, params, windows, criterion)
    problem, window_indices = chd.Problem.pose(score, valid, 3, criterion), np.arange(len(valid))
    scores = problem.score_both_sides(window_indices, subsets)
    np.testing.assert_allclose(found.scores, scores.T, rtol=1e-4, atol=1e-4)
    changes = np.array(found.changes).swapaxes(0, 1)
    assert not changes[:, ~valid].any()
    with np.errstate(invalid="ignore"):  # The paper's L(∅) is infinite.
        true = (
            problem.score_both_sides(*enumerate_flips(window_indices, subsets, valid))
            - scores[:, np.nonzero(valid)[0]]
        )
    return changes[:, valid][np.isfinite(true)], true[np.isfinite(true)]


@pytest.mark.parametrize("criterion", CRITERIA, ids=get_name)
def test_they_are_exact_where_the_loss_is_linear_in_the_state(criterion):
    estimated, true = compute_estimated_and_true(Linear(), {}, criterion)
    assert np.abs(true).mean() > 0.3
    np.testing.assert_allclose(estimated, true, rtol=1e-3, atol=1e-3)


def test_they_are_close_for_an_lstm():
    estimated, true = compute_estimated_and_true(MODELS[0], draw_params(MODELS[0]), CRITERIA[1])
    assert np.abs(estimated - true).mean() < 0.1 * np.abs(true).mean()


def test_a_state_without_a_gradient_is_asked_about_every_flip():
    estimated, true = compute_estimated_and_true(Counting(2), draw_params(HAWKES), CRITERIA[1])
    np.testing.assert_allclose(estimated, true, atol=1e-4)


def test_so_is_traces(run):
    windows = run.test_windows(20)
    subsets = (np.random.default_rng(0).random((20, 12)) < 0.5) & windows.history_valid
    estimated, true = compute_estimated_and_true(
        run.model, run.params, CRITERIA[1], windows, subsets
    )
    assert np.abs(true).max() > 0.1
    np.testing.assert_allclose(estimated, true, atol=1e-4)

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import SMALL
from oracles import CRITERIA, MARKS, MODELS, compute_reference_score, draw_params, draw_windows

import chd_jax as chd
from chd_jax.config import Settings
from chd_jax.distillation.evaluation import count_violations
from chd_jax.distiller import ranking
from chd_jax.distiller.network import Distiller

MODEL, CRITERION = MODELS[1], CRITERIA[0]
WINDOW = draw_windows(1, 4, 2, seed=5, padded=False).take(0)
LOGITS = jnp.array([0.5, -1.0, 0.2, 1.0])
MASKS = np.arange(16)[:, None] >> np.arange(4) & 1 > 0


def compute_loss_and_gradient(logits=LOGITS, **changes):
    settings = chd.DistillerSettings(**{"samples": 40_000, "beta": 1.0} | changes)
    loss = functools.partial(chd.distiller_loss, MODEL, draw_params(MODEL), WINDOW)
    return jax.jit(jax.value_and_grad(lambda x: loss(x, jax.random.key(0), CRITERION, settings)))(
        logits
    )


def compute_expected_loss(logits, size=1.0, sufficiency=1.0, necessity=1.0):
    """Equation 11, summed over all 16 masks."""
    scores = np.array(
        [compute_reference_score(MODEL, draw_params(MODEL), WINDOW, m, CRITERION) for m in MASKS]
    )
    rises = np.where(np.isinf(scores), 5.0, scores - scores[-1])
    costs = size * MASKS.mean(axis=1) + sufficiency * np.maximum(rises + np.log(0.9), 0)
    costs += necessity * np.maximum(-rises[::-1] - np.log(0.5), 0)
    return jax.nn.sigmoid(jnp.where(MASKS, logits, -logits)).prod(axis=1) @ costs


def test_the_score_function_gradient_is_that_of_the_expected_loss():
    loss, gradient = compute_loss_and_gradient()
    assert loss == pytest.approx(float(compute_expected_loss(LOGITS)), rel=0.02)
    np.testing.assert_allclose(gradient, jax.grad(compute_expected_loss)(LOGITS), atol=0.01)


@pytest.mark.parametrize(
    ("changes", "weights"),
    [
        ({}, {}),
        ({"alpha": 0.0}, {"size": 0}),
        ({"beta": 0.0}, {"sufficiency": 0, "necessity": 0}),
        ({"sufficiency_loss": False}, {"sufficiency": 0}),
        ({"necessity_loss": False, "beta": 2.0}, {"necessity": 0, "sufficiency": 2}),
    ],
)
def test_each_term_can_be_switched_off(changes, weights):
    loss, gradient = compute_loss_and_gradient(estimator="straight_through", **changes)
    assert loss == pytest.approx(float(compute_expected_loss(LOGITS, **weights)), rel=0.03)
    assert np.isfinite(gradient).all()
    assert gradient.all()


def test_the_model_is_frozen():
    settings = chd.DistillerSettings(estimator="straight_through")

    def compute_loss(params):
        return chd.distiller_loss(
            MODEL, params, WINDOW, LOGITS, jax.random.key(0), CRITERION, settings
        )

    assert not any(
        x.any() for x in jax.tree.leaves(jax.jit(jax.grad(compute_loss))(draw_params(MODEL)))
    )


def test_the_network_reads_the_targets_and_ignores_padding():
    network = Distiller(MARKS, dataclasses.replace(chd.DistillerSettings(), decoder_layers=1))
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: ranking.init_params(network, jax.random.key(0), 6, 4))
    params = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.3, x.shape)), shapes)
    windows, hints = draw_windows(8, 6, 4), np.zeros((8, 6, ranking.HINTS), np.float32)

    @jax.jit
    def compute_logits(windows):
        return (
            jax.vmap(functools.partial(network.apply, params))(windows, hints)
            * windows.history_valid
        )

    junk = windows._replace(
        history_marks=np.where(windows.history_valid, windows.history_marks, 2),
        target_marks=np.where(windows.target_valid, windows.target_marks, 1),
    )
    np.testing.assert_allclose(compute_logits(junk), compute_logits(windows), atol=1e-6)
    other = windows._replace(target_marks=(windows.target_marks + 1) % MARKS)
    assert np.abs(compute_logits(other) - compute_logits(windows)).max(axis=1).min() > 1e-4


def test_flips_pulls_each_logit_to_what_keeping_its_event_saves():
    logits = jnp.array([9.0, -9.0, 0.2, 1.0])  # So that neither side is ever empty.
    # The expected loss is linear in each probability.
    added = jax.grad(compute_expected_loss)(logits) / (
        jax.nn.sigmoid(logits) * jax.nn.sigmoid(-logits)
    )
    gradient = compute_loss_and_gradient(logits, estimator="flips", samples=4000)[1]
    goals = logits - gradient * len(logits) * 3**2 / 2
    np.testing.assert_allclose(goals[2:], -3 * len(logits) * added[2:], atol=0.2)


@pytest.mark.parametrize(
    ("changes", "model", "objective"),
    [
        ({}, chd.FullyNN(), "repair"),
        ({"distiller.steps": 5, "criterion.name": "paper"}, chd.Hawkes(), "repair"),
        ({}, chd.Traces(), "imitation"),
        ({"distiller.heads": 4}, chd.FullyNN(), "imitation"),
        ({"distiller.beta": 1.0, "criterion.name": "paper"}, chd.FullyNN(), "paper"),
        ({"distiller.objective": "repair"}, chd.Traces(), "repair"),
    ],
)
def test_auto_ignores_no_key_that_was_set(changes, model, objective):
    assert ranking.select_objective(Settings().with_overrides(changes), model) == objective


def test_the_reviser_learns_from_its_own_repairs_and_a_trusted_search_is_as_good(trigger_events):
    short = {"steps": 200, "examples": 2048, "lessons": 2, "rounds": 3, "max_epochs": 0}
    config = {"window": SMALL["window"], "model": {"name": "fullynn", "steps": 400}}
    run = chd.fit(trigger_events, config=config | {"distiller": short, "criterion.name": "paper"})
    curve = run.curves.filter(stage="distiller")
    assert curve["step"][-1] == 400
    assert curve["validation_loss"][-1] < 0.95 * curve["validation_loss"][0]
    windows = run.test_windows(200)
    problem, rank = run.pose(windows)
    trusted = chd.refined(problem, rank(problem, 2), trusted=True)
    assert count_violations(run, windows, trusted) == 0
    assert trusted.sum() < 1.02 * chd.refined(problem).sum()
    alone, rank_alone = run.pose(windows.take([7]))
    np.testing.assert_allclose(rank_alone(alone)[0], rank(problem)[7], atol=1e-2)

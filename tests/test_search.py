"""The searches against brute force, on tables of every subset's score."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import Table

import chd_jax as chd
from chd_jax.search.attribution import estimate_shapley_values
from chd_jax.search.methods import METHODS
from chd_jax.search.problem import Traced

HISTORY, TARGETS, COUNT = 9, 5, 60
BITS = 1 << np.arange(HISTORY)
CRITERIA = {
    "paper": chd.Criterion("paper"),
    "conditional": chd.Criterion(),
    "necessary only": chd.Criterion("paper", sufficient=False),
    "sufficient only": chd.Criterion(necessary=False),
}


@functools.cache
def build_case(name):
    """Additive effects of either sign, roughened, on histories of every length."""
    rng, criterion = np.random.default_rng(0), CRITERIA[name]
    valid = np.arange(HISTORY) >= np.minimum(rng.integers(-12, HISTORY, (COUNT, 1)), HISTORY - 1)
    valid[0] = np.arange(HISTORY) == HISTORY - 1
    members = np.arange(2**HISTORY)[:, None] & BITS > 0
    scores = -rng.normal(0.15, 0.25, (COUNT, HISTORY)) @ members.T
    scores += rng.normal(0, 0.04, scores.shape)
    if criterion.name == "paper":
        scores[:, 0] = np.inf

    def score_subsets(windows, subsets):
        assert not (subsets & ~valid[windows]).any(), "padding is never chosen"
        return scores[windows, subsets @ BITS]

    tables = [Table(*row, TARGETS, criterion) for row in zip(scores, valid, strict=True)]
    return chd.Problem.pose(score_subsets, valid, TARGETS, criterion), tables


def solve_problem(problem, method, rank=None):
    return METHODS[method].find_subsets(problem, rank and rank(problem))


def iter_answers(name, method, rank=None):
    """Each informative window's table and subset. The others must have none."""
    problem, tables = build_case(name)
    subsets = [set(np.flatnonzero(x).tolist()) for x in solve_problem(problem, method, rank)]
    assert [bool(x) for x in subsets] == [table.informative for table in tables]
    return [(table, x) for table, x in zip(tables, subsets, strict=True) if x]


def get_scores(scores, windows, subsets):
    return scores[windows, subsets @ BITS]


def get_shuffled_priorities(problem):
    return np.tile([4.0, 7, 0, 8, 2, 5, 1, 6, 3], (len(problem), 1))


@pytest.mark.parametrize("name", CRITERIA)
class TestMethods:
    def test_batched_greedy_picks_what_a_plain_loop_picks(self, name):
        assert all(found == table.greedy() for table, found in iter_answers(name, "greedy"))

    def test_recency_and_algorithm_2_take_the_shortest_prefix(self, name):
        for table, found in iter_answers(name, "recency"):
            assert found == table.prefix(range(HISTORY)[::-1])
        for table, found in iter_answers(name, "distiller", get_shuffled_priorities):
            assert found == table.prefix([3, 1, 7, 5, 0, 8, 4, 6, 2])

    def test_exact_is_the_minimum(self, name):
        for table, found in iter_answers(name, "exact"):
            assert table.explains(found)
            assert len(found) == table.minimum()

    @pytest.mark.parametrize("rank", [get_shuffled_priorities, None])
    def test_each_wider_search_is_valid_and_never_larger(self, name, rank):
        sizes = {}
        for method in ("exact", "thorough", "refined", "recency", *["distiller"] * bool(rank)):
            found = iter_answers(name, method, rank)
            assert all(table.explains(subset) for table, subset in found)
            sizes[method] = np.array([len(subset) for _, subset in found])
        assert (sizes["thorough"] <= sizes["refined"]).all()
        assert (sizes["refined"] <= np.minimum(sizes["recency"], sizes.get("distiller", 99))).all()
        assert sizes["thorough"].sum() <= 1.01 * sizes["exact"].sum()

    @pytest.mark.parametrize("method", ["leave_one_out", "shapley"])
    def test_an_attribution_is_cut_at_its_shortest_prefix(self, name, method):
        problem, tables = build_case(name)
        orders = np.argsort(-METHODS[method].order(problem), kind="stable")
        chosen = [order for order, table in zip(orders, tables, strict=True) if table.informative]
        for order, (table, found) in zip(chosen, iter_answers(name, method), strict=True):
            assert found == table.prefix(order.tolist())

    def test_trusting_a_wrong_distiller_still_gives_explanations(self, name):
        problem, tables = build_case(name)
        logits = np.random.default_rng(0).normal(0, 8, problem.valid.shape)
        subsets = METHODS["refined"].find_subsets(problem, logits, trusted=True)
        for table, subset in zip(tables, subsets, strict=True):
            assert not table.informative or table.explains(np.flatnonzero(subset).tolist())

    def test_the_search_on_a_device_is_that_on_the_host(self, name):
        problem, tables = build_case(name)
        scores = jnp.array([table.scores for table in tables])
        traced = Traced(jax.tree_util.Partial(get_scores, scores), np.arange(COUNT), 128)
        resident = dataclasses.replace(problem, traced=traced)
        np.testing.assert_array_equal(
            solve_problem(resident, "refined"), solve_problem(problem, "refined")
        )

    @pytest.mark.parametrize("method", ["refined", "thorough", "recency", "exact"])
    def test_asking_ahead_changes_no_answer(self, name, method):
        lazy, eager = (
            dataclasses.replace(build_case(name)[0], min_batch_size=x) for x in (0, 10**6)
        )
        np.testing.assert_array_equal(solve_problem(lazy, method), solve_problem(eager, method))


def test_greedy_step_works_under_jit_and_vmap():
    problem, tables = build_case("conditional")
    scores = jnp.array([table.scores for table in tables])

    @jax.jit
    @jax.vmap
    def run_step(scores, kept, valid):
        return chd.greedy_step(lambda mask: scores[mask @ BITS], kept, valid)

    kept, final = np.zeros_like(problem.valid), solve_problem(problem, "greedy")
    for size in range(1, HISTORY + 1):
        kept = np.array(run_step(scores, kept, problem.valid))
        done = final.sum(axis=1) == size
        np.testing.assert_array_equal(kept[done], final[done])


def test_random_size_when_only_the_count_matters():
    def score_subsets(_, subsets):
        return -subsets.sum(axis=1) / 20

    problem = chd.Problem.pose(score_subsets, np.ones((3, 20), bool), 10, chd.Criterion(keep=0.72))
    assert chd.random_size(problem).tolist() == [15] * 3


def test_exact_refuses_a_long_history_before_searching():
    calls = []
    problem = chd.Problem.pose(
        lambda w, s: calls.append(1) or -1.0 * s.sum(axis=1),
        np.ones((1, 21), bool),
        3,
        chd.Criterion(),
    )
    with pytest.raises(chd.InputError, match="up to 20 events, not 21"):
        chd.exact(problem)
    assert len(calls) == 1


def test_findings_of_a_plain_function():
    weights = np.array([[0.0, 0.95, 0.01, 0.04], [0.01, 0.01, 0.01, 0.01]])
    found = chd.search_subsets(lambda w, s: 3 - (weights[w] * s).sum(axis=1), np.ones((2, 4)), 10)
    assert found.distilled.tolist() == [[False, True, False, False], [False] * 4]
    assert found.informative.tolist() == [True, False]
    np.testing.assert_allclose(found.information, [10, 0.4])
    np.testing.assert_allclose(found.importance, 10 * weights, atol=1e-12)
    np.testing.assert_allclose([found.kept_share, found.lost_share], [[0.95, np.nan]] * 2)


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda w, s: np.full(len(w), np.nan), "NaN"),
        (lambda w, s: s * 1.0, "one score a subset"),
        (lambda w, s: np.where(s.any(1), 1, np.inf), "finite"),
    ],
)
def test_a_broken_scorer_is_named(score, message):
    with pytest.raises(chd.InputError, match=message):
        chd.search_subsets(score, np.ones((2, 3)), 1)


def test_shapley_values_share_a_pairs_effect_and_add_up():
    weights, valid = np.array([9.0, 0.5, -0.1, 0.0, 2.0]), np.array([[0, 1, 1, 1, 1]] * 2, bool)

    def score_subsets(_, subsets):
        return -(subsets @ weights) - 3 * (subsets[:, 2] & subsets[:, 3])

    found = estimate_shapley_values(chd.Problem.pose(score_subsets, valid, 5, chd.Criterion()))
    np.testing.assert_allclose(found, [[0, 0.5, 1.4, 1.5, 2.0]] * 2, atol=1e-12)


def build_additive_scorer(sign=1.0, start=0.0, noise=0.0, mean=0.05):
    rng = np.random.default_rng(0)
    weights = rng.normal(mean, 0.03, (40, 10))

    def score_subsets(windows, subsets):
        scores = start * ~subsets.any(axis=1) - (weights[windows] * subsets).sum(axis=1)
        return sign * scores + noise * rng.random(len(windows))

    return score_subsets, np.ones((40, 10), bool), 10


@pytest.mark.parametrize(
    ("flaw", "criterion", "message"),
    [
        ({"sign": -1}, "conditional", "check its sign"),
        ({"sign": -1}, "paper", "check its sign"),
        ({"start": 2.0}, "conditional", "untrained start state"),
        ({"noise": 0.05}, "conditional", "two scores"),
    ],
)
def test_a_plainly_wrong_scorer_is_refused_unless_asked(flaw, criterion, message):
    with pytest.raises(chd.InputError, match=message):
        chd.search_subsets(*build_additive_scorer(**flaw), chd.Criterion(criterion))
    chd.search_subsets(*build_additive_scorer(**flaw), chd.Criterion(criterion), check=False)


@pytest.mark.parametrize(("mean", "explained"), [(0.05, 1.0), (0.0, 0.15)])
def test_a_sound_scorer_passes_also_on_noise(mean, explained):
    found = chd.search_subsets(*build_additive_scorer(mean=mean))
    assert found.informative.mean() == pytest.approx(explained, abs=0.12)

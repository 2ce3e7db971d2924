"""Each way of writing a model gives the scores of the plain four functions."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import (
    CRITERIA,
    build_subset_scorer,
    compute_reference_score,
    draw_params,
    draw_windows,
    get_name,
)

import chd_jax as chd
from chd_jax.data.stream import EventFeatures, Stream, Ticks
from chd_jax.models.evidence import predict_sequences
from chd_jax.models.likelihood import compute_crop_nll
from chd_jax.scoring.batches import compute_plain_scores
from chd_jax.scoring.registry import create_scorer

HAWKES = chd.Hawkes(2)


@dataclasses.dataclass(frozen=True)
class ByIntensity:
    name = "by_intensity"
    init, start, update = HAWKES.init, HAWKES.start, HAWKES.update

    def intensity(self, params, state, elapsed):
        return chd.intensity(HAWKES, params, state, elapsed)


@dataclasses.dataclass(frozen=True)
class AtOnce:
    """The Hawkes process as attention over a whole sequence."""

    name = "at_once"
    init, start, cumulative_hazard = HAWKES.init, HAWKES.start, HAWKES.cumulative_hazard

    def read_sequence(self, params, events):
        times, sequences = jnp.cumsum(events.gaps), jnp.cumsum(events.gaps == 0)
        seen = jnp.tril(sequences[:, None] == sequences)
        ages = jnp.where(seen, times[:, None] - times, 0)[..., None]
        left = seen[..., None] * jnp.exp(-jnp.exp(4 * params["decays"]) * ages)
        return jnp.einsum("ijd,jkd->ikd", left, jnp.exp(4 * params["branching"])[events.marks])


@dataclasses.dataclass(frozen=True)
class Counting(chd.Hawkes):
    """Has an integer in its state."""

    def start(self, params):
        return super().start(params), jnp.int32(0)

    def update(self, params, state, mark, gap):
        return super().update(params, state[0], mark, gap), state[1] + 1

    def cumulative_hazard(self, params, state, elapsed):
        return super().cumulative_hazard(params, state[0], elapsed) / (1 + state[1])


@dataclasses.dataclass(frozen=True)
class Tilted(chd.FullyNN):
    """Overrides the hazard in a way that does not take batches."""

    def cumulative_hazard(self, params, state, elapsed):
        return super().cumulative_hazard(params, state, elapsed) * (1 + state.hidden.mean() ** 2)


def check_scores(model, oracle, params, criterion):
    windows, masks = draw_windows(16, 7, 3), np.random.default_rng(1).random((16, 7)) < 0.6
    masks[0], masks[1] = False, True
    plain = [
        compute_reference_score(oracle, params, windows.take(i), masks[i], criterion)
        for i in range(16)
    ]
    score = build_subset_scorer(model, params, windows, criterion)
    np.testing.assert_allclose(score(np.arange(16), masks), plain, atol=2e-4)


@pytest.mark.parametrize("model", [ByIntensity(), AtOnce()], ids=get_name)
class TestOtherForms:
    @pytest.mark.parametrize("criterion", CRITERIA, ids=get_name)
    def test_subsets_score_alike(self, model, criterion):
        check_scores(model, HAWKES, draw_params(HAWKES), criterion)

    def test_training_and_the_evidence_agree(self, model):
        rng, params = np.random.default_rng(0), draw_params(HAWKES)
        gaps = np.float32(rng.exponential(size=3000) * (rng.random(3000) > 0.01))
        stream = Stream(rng.integers(3, size=3000), np.append(np.float32(0), gaps[1:]))
        ours, plain = (predict_sequences(x, params, stream).time_nll for x in (model, HAWKES))
        np.testing.assert_allclose(ours, plain, atol=2e-3)
        ours, plain = (
            compute_crop_nll(x, params, stream.take(slice(5, 200))) for x in (model, HAWKES)
        )
        np.testing.assert_allclose(ours, plain, rtol=1e-4)

    def test_it_is_fitted_and_explained(self, model, trigger_events):
        run = chd.fit(
            trigger_events, config={"model.steps": 100, "distiller.steps": 0}, model=model
        )
        assert run.fit["test_nll"] < run.fit["poisson_nll"]
        results = chd.evaluate(run, ["refined"], windows=50)
        assert results["uninformative"] < 50
        assert results["methods"]["refined"]["violations"] == 0


def test_a_model_that_cannot_step_says_why_it_cannot_sample():
    with pytest.raises(chd.InputError, match="Give the model an update"):
        chd.sample(AtOnce(), draw_params(HAWKES), jax.random.key(0), 3)


def test_a_model_that_reads_both_ways_scores_sampled_futures_of_a_log_with_ties():
    @dataclasses.dataclass(frozen=True)
    class Both(AtOnce):
        update, read_sequence = HAWKES.update, AtOnce.read_sequence

    windows, scorer = draw_windows(2, 4, 2), create_scorer(Both(), draw_params(HAWKES))
    before, after = (
        EventFeatures(Ticks(x < 0, x, x, x)) for x in (windows.history_gaps, windows.target_gaps)
    )
    windows, device = (
        windows._replace(history_details=before, target_details=after),
        jax.devices()[0],
    )
    sampled = scorer.backend.sample_targets(scorer, windows, device, 0)
    ours, plain = (
        compute_plain_scores(x, sampled, device, sampled.history_valid)
        for x in (scorer, create_scorer(HAWKES, scorer.params))
    )
    np.testing.assert_allclose(ours, plain, atol=1e-4)


def test_a_subclass_is_scored_by_its_own_hazard():
    check_scores(Tilted(8, 8), Tilted(8, 8), draw_params(chd.FullyNN(8, 8)), CRITERIA[1])


def test_integer_state_works_under_float_masks():
    model, params = Counting(2), draw_params(HAWKES)
    window, keep = draw_windows(1, 5, 3, padded=False).take(0), np.array([1, 0, 1, 1, 0], bool)
    score, slopes = jax.value_and_grad(
        lambda keep: chd.log_perplexity(model, params, window, keep, CRITERIA[1])
    )(np.float32(keep))
    assert score == pytest.approx(
        compute_reference_score(model, params, window, keep, CRITERIA[1]), abs=1e-5
    )
    assert np.isfinite(slopes).all() and slopes.any()


def test_a_target_can_be_read_without_being_scored():
    scorer, window = (
        create_scorer(HAWKES, draw_params(HAWKES)),
        draw_windows(1, 4, 3, 0, False).take(0),
    )
    terms = scorer.compute_terms(window, window.history_valid)
    last_two = window._replace(target_scored=np.array([False, True, True]))
    assert scorer.score_subset(last_two, window.history_valid) == pytest.approx(
        float(terms[1:].mean())
    )

"""Models from other frameworks, against the same Hawkes process in JAX."""

import numpy as np
import polars as pl
import pytest
from oracles import CRITERIA, build_subset_scorer, compute_reference_score, draw_windows, get_name

import chd_jax as chd
from chd_jax.models.external.curves import Curve, compute_prior_curve
from chd_jax.models.external.model import Sequences

BASELINE, DECAY = np.array([0.05, 0.02, 0.5]), 1.5
BRANCHING = np.array([[0, 2.0, 0], [0, 0, 0], [0, 0, 0]])
NAMES = ["spark", "fire", "noise"]
SHORT = {"window": {"history": 10, "targets": 4}}


def hawkes(marks, times, gaps, elapsed):
    count = elapsed.shape[1]
    ages = times[:, -count:, None] - times[:, None]
    earlier = np.tri(marks.shape[1])[-count:]
    left = (earlier * np.exp(-DECAY * np.abs(ages))) @ BRANCHING[marks]
    return BASELINE + DECAY * left[:, :, None] * np.exp(-DECAY * elapsed)[..., None]


@pytest.fixture(scope="module")
def log():
    return chd.simulate.hawkes(
        BASELINE, BRANCHING, DECAY, sequences=60, duration=100.0, mark_names=NAMES
    )


@pytest.fixture(scope="module")
def model():
    return chd.OutsideModel(hawkes, NAMES, config=SHORT)


@pytest.mark.parametrize("criterion", CRITERIA, ids=get_name)
def test_subsets_score_as_in_jax(model, criterion):
    windows, masks = draw_windows(16, 7, 3), np.random.default_rng(1).random((16, 7)) < 0.6
    masks[0], masks[1] = False, True
    params = chd.Hawkes.params_of(BASELINE, BRANCHING[..., None] + 1e-9, [DECAY])
    plain = [
        compute_reference_score(chd.Hawkes(1), params, windows.take(i), masks[i], criterion)
        for i in range(16)
    ]
    unknown, windows = (
        Curve(np.tile(BASELINE, (1, 96, 1))),
        windows._replace(background=np.ones(16)),
    )
    score = build_subset_scorer(model.model, unknown, windows, criterion)
    np.testing.assert_allclose(score(np.arange(16), masks), plain, atol=2e-4)


def test_an_unknown_history_is_the_mixture_of_the_usual_ones():
    def compute_constant_rates(marks, times, gaps, elapsed):
        return (1.0 + 4 * marks[:, -elapsed.shape[1] :, None] + 0 * elapsed)[..., None] * [0.5, 0.5]

    histories = Sequences(np.array([[0], [1]]), np.zeros((2, 1)))
    curve = compute_prior_curve(
        chd.OutsideModel(compute_constant_rates, 2).model, histories, np.ones((2, 1), bool)
    )
    times = np.array([0.01, 0.3, 2.0])
    survival = (np.exp(-times) + np.exp(-5 * times)) / 2
    np.testing.assert_allclose(curve.compute_hazard(times), -np.log(survival), rtol=0.01)
    np.testing.assert_allclose(curve.invert_hazard(curve.compute_hazard(times)), times)


def test_why_finds_the_planted_parents_in_any_unit(model, log, tmp_path):
    answers = chd.why(model, log, "fire")
    table = answers.to_frame().filter(status="explained")
    assert set(table["cause_mark"]) == {"spark"}
    found = table.filter(pl.col("cause_row") == log.parents[table["row"].to_numpy()])
    assert len(found) > 0.75 * (log.parents >= 0).sum()
    assert answers.about.log_fit["rescaling"]["p_value"] > 0.01
    answers.save(tmp_path / "why.html")
    in_seconds = chd.read_events(log.to_frame().with_columns(pl.col("time") * 60).drop("row"))
    minutes = chd.OutsideModel(hawkes, NAMES, time_unit=60, config=SHORT)
    np.testing.assert_array_equal(chd.why(minutes, in_seconds, "fire").statuses, answers.statuses)
    with pytest.raises(chd.InputError, match="Check time_unit"):
        chd.why(model, in_seconds)


def test_windows_have_frames_forecasts_a_page_and_an_evaluation(model, log, tmp_path):
    found = chd.distill(model, log, all_windows=True)
    distilled = found.to_frame().filter(role="distilled")
    assert (distilled["mark"] == "spark").mean() > 0.6
    one = found[found.findings.information.argmax()]
    times, rates = one.forecasts()
    sparks = one.to_frame().filter(pl.col("role") != "target", mark="spark")["lag"].to_numpy()
    inherited = 2 * DECAY * np.exp(-DECAY * (times[:, None] - sparks)).sum(axis=1)
    new = 2 * BASELINE[0] * -np.expm1(-DECAY * times)
    np.testing.assert_allclose(rates["whole history"][:, 1], 0.02 + inherited + new, 0.2, 0.08)
    assert "explained" in chd.distill_to_file(model, log, tmp_path / "windows.html")
    assert "test split" not in (tmp_path / "windows.html").read_text()
    refined = chd.evaluate(model, ["refined"], 200, events=log)["methods"]["refined"]
    assert refined["violations"] == 0 and refined["futures"]["kept"] > 0.5
    with pytest.raises(chd.InputError, match="needs the gradient"):
        chd.distill(model, log, "integrated_gradients", all_windows=True)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda *x: np.log(hawkes(*x)), "not their logarithms"),
        (lambda *x: hawkes(*x).sum(axis=-1), "must add an axis of 3 marks"),
        (lambda *x: hawkes(*x) * np.random.default_rng().random(), "dropout"),
        (lambda *x: hawkes(*x) / hawkes(*x).mean(axis=0), "alone and in a batch"),
        (lambda *x: hawkes(*x) * x[1][:, -1:, None, None], "only the past"),
        (lambda *x: hawkes(*(y[:, : x[3].shape[1]] for y in x)), "about the last ones"),
    ],
)
def test_a_wrong_model_is_refused_at_once(wrong, message):
    with pytest.raises(chd.InputError, match=message):
        chd.OutsideModel(wrong, 3)


def test_marks_that_are_not_the_models_are_refused(log):
    with pytest.raises(chd.InputError, match="which is not among the model's 3"):
        chd.why(chd.OutsideModel(hawkes, 3), log)
    with pytest.raises(chd.InputError, match="the order of marks"):
        chd.why(chd.OutsideModel(hawkes, NAMES[::-1]), log)


def build_easytpp_batches(log, size=8):
    """EasyTPP's own padding and masks, in batches of `size` sequences."""
    from easy_tpp.config_factory import DataSpecConfig
    from easy_tpp.preprocess import EventTokenizer

    marks = np.array([NAMES.index(name) for name in log.mark_names])[log.marks]
    gaps = np.where(log.is_first(), 0, np.diff(log.times, prepend=0))
    sequences = zip(*(np.split(x, log.offsets[1:-1]) for x in (gaps, marks)), strict=True)
    rows = [
        {"time_seqs": x.cumsum().tolist(), "time_delta_seqs": x.tolist(), "type_seqs": y.tolist()}
        for x, y in sequences
    ]
    rows.sort(key=lambda row: len(row["type_seqs"]))
    tokenizer = EventTokenizer(
        DataSpecConfig(num_event_types=3, pad_token_id=3, padding_side="right")
    )
    return [
        dict(tokenizer.pad(rows[i : i + size], return_tensors="pt"))
        for i in range(0, len(rows), size)
    ]


@pytest.mark.parametrize("name", ["NHP", "THP", "S2P2"])
def test_a_trained_easytpp_model_is_scored_as_by_itself_and_explained(name, log):
    pytest.importorskip("easy_tpp", reason="the easytpp extra is not installed")
    import torch
    from easy_tpp.config_factory import ModelConfig
    from easy_tpp.model import BaseModel

    torch.manual_seed(0)
    options = {"num_event_types": 3, "num_event_types_pad": 4, "event_pad_index": 3}
    if name == "S2P2":
        specs = {"P": 16, "int_backward_variant": True, "relative_time": True, "act_func": "gelu"}
        specs |= {"pre_norm": False, "post_norm": True, "for_loop": True}
        options |= {"model_specs": specs, "loss_integral_num_sample_per_step": 10}
    config = ModelConfig(model_id=name, use_mc_samples=False, **options)
    peer, batches = BaseModel.generate_model_from_config(config), build_easytpp_batches(log)
    optimiser = torch.optim.Adam(peer.parameters(), 0.02)
    for batch in batches * (20 if name == "THP" else 6):  # THP learns the slowest.
        optimiser.zero_grad()
        loss, count = peer.loglike_loss(**batch)
        (loss / count).backward()
        optimiser.step()
    outside = chd.from_easytpp(peer, NAMES, config=SHORT)
    assert peer.training
    answers = chd.why(outside, log, "fire")
    peer.loss_integral_num_sample_per_step = 400
    with torch.no_grad():
        loss = sum(peer.eval().loglike_loss(**batch)[0].item() for batch in batches)
    nll = loss / (len(log) - len(log.lengths))
    assert answers.about.log_fit["test_nll"] == pytest.approx(nll, abs=2e-3)
    causes = answers.to_frame().filter(status="explained")["cause_mark"]
    assert causes.mode()[0] == "spark"
    results = chd.evaluate(outside, ["refined"], 60, events=log, brief=True)
    assert results["uninformative"] < 60 and results["methods"]["refined"]["violations"] == 0


def test_an_easytpp_model_that_reports_other_intensities_than_it_learns_is_refused():
    pytest.importorskip("easy_tpp", reason="the easytpp extra is not installed")
    import torch
    from easy_tpp.config_factory import ModelConfig
    from easy_tpp.model import AttNHP

    class Renamed(AttNHP):
        """It reads times where the others read delays, and is not known by its name to do so."""

    torch.manual_seed(0)
    config = ModelConfig(num_event_types=3, num_event_types_pad=4, event_pad_index=3)
    assert chd.from_easytpp(AttNHP(config)).mark_names == ("0", "1", "2")
    with pytest.raises(chd.InputError, match="not those of its own loss"):
        chd.from_easytpp(Renamed(config))


def test_a_short_log_is_judged_by_the_reference(log):
    short = chd.read_events({"time": [0.0, 0.001], "mark": ["noise", "noise"]})
    assert len(chd.why(chd.OutsideModel(hawkes, np.array(NAMES), reference=log), short)) == 2
    with pytest.raises(chd.InputError, match="Check time_unit"):
        chd.why(chd.OutsideModel(hawkes, NAMES, time_unit=0.01, reference=log), short)

"""The benchmarks' own logic."""

import sys

import jax
import numpy as np
import pytest
from oracles import CRITERIA, MODELS, draw_params, draw_windows, get_name

import chd_jax as chd
from chd_jax.data.windows import WindowIndex
from chd_jax.problem_builder import pose
from chd_jax.scoring.registry import create_window_scorer
from chd_jax.search.methods import METHODS
from experiments import scaling, timing, truth
from experiments.common import measure_cost
from experiments.drivers import compute_auc


@pytest.mark.parametrize("criterion", CRITERIA, ids=get_name)
def test_pytorch_greedy_picks_our_subsets(criterion):
    pytest.importorskip("torch", reason="PyTorch is an optional extra")
    from experiments.torch_baseline import TorchFullyNN, TorchScorer, run_torch_greedy

    params, windows = draw_params(MODELS[0]), draw_windows(40, 7, 3, padded=False)
    scorer = create_window_scorer(criterion, MODELS[0], params)
    ours = METHODS["greedy"].find_subsets(pose(scorer, criterion, windows, jax.devices("cpu")[0]))
    theirs = run_torch_greedy(TorchScorer(TorchFullyNN(params), windows, criterion, batch=50))
    assert ours.any()
    np.testing.assert_array_equal(ours, theirs)


def test_true_causes_are_the_history_parents_of_targets(trigger_events):
    spans = WindowIndex(trigger_events, 6, 3).get_spans(np.arange(500))
    causes = truth.find_true_causes(trigger_events, spans, 6, 3)
    for begin, split, end, found in zip(*spans, causes, strict=True):
        assert found.tolist() == [
            event in trigger_events.parents[split:end] for event in range(begin, split)
        ]
    assert causes.any()


def test_truth_scores_by_hand():
    subsets = np.array([[1, 1, 0], [0, 0, 0], [0, 0, 1], [0, 1, 0]], bool)
    causes = np.array([[1, 0, 1], [1, 0, 0], [0, 0, 0], [1, 0, 0]], bool)
    noise = np.array([[0, 1, 0], [0, 0, 0], [0, 0, 1], [0, 0, 0]], bool)
    assert truth.score_subsets(subsets, causes, noise) == pytest.approx(
        {
            "explained": 3 / 4,
            "size": 4 / 3,
            "precision": 1 / 3,
            "recall": 1 / 3,
            "found": 1 / 2,
            "noise": 1 / 3,
            "other_noise": 1,
        }
    )
    assert truth.compute_agreement([subsets, causes]) == pytest.approx((1 / 3 + 0) / 2)


@pytest.mark.parametrize("count", [1, 1000, 100_000])
def test_the_scaling_log_has_the_windows_asked_for(trigger_events, tmp_path, count):
    scaling.write_log(trigger_events, count, 35, tmp_path / "log.parquet")
    assert len(WindowIndex(chd.read_events(tmp_path / "log.parquet"), 25, 10)) == count


def test_every_public_function_is_timed():
    functions = {x for x in chd.__all__ if x.islower()}
    assert functions - set(timing.FUNCTIONS) == {"get_config"}  # It only fills a dict.


def test_peak_memory_is_the_commands_own():
    held = np.ones(50_000_000)  # 0.4 GB in this process.
    peak = measure_cost([sys.executable, "-c", "b'x' * 100_000_000"])["peak_gb"]
    assert 0.1 < peak < 0.15 < held.nbytes / 1e9


def test_auc_counts_pairs_in_order():
    assert compute_auc(np.array([3, 2, 2, 1]), np.array([True, True, False, False])) == 3.5 / 4

"""What only a machine with a GPU can check."""

import functools

import jax
import numpy as np
import pytest
from conftest import SMALL
from oracles import CRITERIA, MODELS, build_subset_scorer, draw_params, draw_windows, get_name

import chd_jax as chd


@pytest.fixture(scope="module", autouse=True)
def gpu():
    if jax.default_backend() != "gpu":
        pytest.skip("JAX finds no GPU")
    return jax.devices("gpu")[0]


@pytest.mark.parametrize("model", MODELS, ids=get_name)
@pytest.mark.parametrize("criterion", CRITERIA, ids=get_name)
def test_scores_are_the_cpus(model, criterion, gpu):
    rng, windows = np.random.default_rng(0), draw_windows(50, 20, 5)
    rows, subsets = np.sort(rng.integers(50, size=3000)), rng.random((3000, 20)) < 0.5
    on = functools.partial(build_subset_scorer, model, draw_params(model), windows, criterion)
    np.testing.assert_allclose(on(device=gpu)(rows, subsets), on()(rows, subsets), atol=5e-5)


def test_the_default_platform_leaves_the_gpu_alone(trigger_events, gpu):
    before = gpu.memory_stats()["num_allocs"]
    run = chd.fit(trigger_events, config=SMALL)
    chd.distill(run, trigger_events)[0].forecasts()
    chd.evaluate(run, windows=10)
    assert gpu.memory_stats()["num_allocs"] == before


def test_a_run_from_the_gpu_explains_alike_on_the_cpu(trigger_events, run, tmp_path):
    trained = chd.fit(trigger_events, tmp_path, SMALL | {"platform": "gpu"})
    assert trained.fit["test_nll"] == pytest.approx(run.fit["test_nll"], abs=0.01)
    here, there = (
        chd.distill(x, trigger_events).findings.distilled for x in (trained, chd.load(tmp_path))
    )
    assert here.any()
    assert (here == there).all(axis=1).mean() > 0.98
    results = chd.evaluate(trained, windows=100)["methods"].values()
    assert not any(method["violations"] for method in results)


def test_answers_and_drivers_from_the_gpu_are_the_cpus(trigger_events, run):
    trained = chd.fit(trigger_events, config=SMALL | {"platform": "gpu", "distiller": {"steps": 0}})
    here, there = (chd.why(x, trigger_events, "effect") for x in (trained, run))
    assert (here.statuses == there.statuses).mean() > 0.99
    for answers in here, there:
        links = answers.drivers().filter("significant")
        assert links.select("cause", "effect").rows() == [("trigger", "effect")]

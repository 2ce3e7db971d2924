import functools
import json
import math

import jax
import numpy as np
import pytest

from chd_jax.config import Settings
from chd_jax.data import simulate
from chd_jax.models.evidence import measure_fit, predict_sequences
from chd_jax.models.hawkes import Hawkes

pytest.importorskip("easy_tpp", reason="the easytpp extra is not installed")

import torch

from experiments import easytpp_baseline as peers
from experiments import model_benchmark as benchmark
from experiments import race

MARKS = 2


@pytest.fixture(scope="module")
def events():
    return simulate.poisson((2.0, 3.0), sequences=30)


@pytest.fixture(scope="module")
def data(events):
    return race.prepare_data(events, Settings())


def result(seconds, test_nlls, validation_nll=0.0):
    curve = {"seconds": seconds, "test_nll": test_nlls}
    final = {"test_nll": test_nlls[-1], "validation_nll": validation_nll}
    return {**final, "converged": True, "curve": curve}


def test_our_nll_is_the_one_that_eval_reports(data):
    model = Hawkes()
    params = model.init(jax.random.key(0), MARKS)
    fit = measure_fit(
        model.name,
        functools.partial(predict_sequences, model, params),
        data.encoding,
        data.train,
        data.test,
    )
    nll = benchmark.compute_our_nll(model, params, data.test) + math.log(data.encoding.scale)
    assert nll == pytest.approx(fit["test_nll"], abs=1e-4)


def test_peers_are_scored_on_our_events(data):
    batches = peers.build_peer_batches(data.train, MARKS, 5)
    theirs = [
        torch.cat([x[key][:, 1:][x["seq_non_pad_mask"][:, 1:]] for x in batches]).tolist()
        for key in ("type_seqs", "time_delta_seqs")
    ]
    ours = [field[data.train.gaps > 0].tolist() for field in (data.train.marks, data.train.gaps)]
    assert sorted(zip(*theirs, strict=True)) == sorted(zip(*ours, strict=True))


@pytest.mark.parametrize("name", peers.PEERS)
def test_padding_does_not_change_a_peers_nll(name, data):
    model = peers.build_peer(name, MARKS, data.train)
    alone, padded = (peers.build_peer_batches(data.test, MARKS, size) for size in (1, 8))
    assert not padded[0]["seq_non_pad_mask"].all()
    expected = peers.compute_peer_nll(model, alone)
    assert peers.compute_peer_nll(model, padded) == pytest.approx(expected, rel=1e-5)


def test_a_peer_set_to_a_poisson_process_has_its_nll(data):
    model = peers.build_peer("THP", MARKS, data.train)
    for parameter in model.parameters():
        torch.nn.init.zeros_(parameter)
    rate, gaps = math.log(2), data.test.gaps[data.test.gaps > 0]
    nll = peers.compute_peer_nll(model, peers.build_peer_batches(data.test, MARKS, 8))
    assert nll == pytest.approx(MARKS * rate * gaps.mean() - math.log(rate), abs=1e-4)


def test_the_clock_stops_for_evaluation_and_validation_chooses():
    ticks = iter([0, 1, 11, 13, 23, 26, 36])
    recorder = race.Recorder(math.e, lambda: next(ticks))
    recorder.record(lambda: 3.0, lambda: 5.0)
    recorder.record(lambda: 2.0, lambda: 6.0)
    recorder.record(lambda: 2.5, lambda: 0.0)
    found = recorder.result()
    assert found["curve"]["seconds"] == [1, 3, 6]
    assert (found["validation_nll"], found["test_nll"], found["seconds_to_best"]) == (3, 7, 3)


@pytest.mark.parametrize(
    ("losses", "stalled"),
    [([1, 1], False), ([1, 1.2, 0.9999], True), ([1, 1.2, 0.99], False), ([2, 1, 1, 1], True)],
)
def test_early_stopping(losses, stalled):
    assert peers.has_stalled(losses, max_stalled_epochs=2) == stalled


def test_races_take_each_sides_best_on_validation():
    results = {name: result([1], [0.0], 9.0) for name in (*benchmark.MODELS, *peers.PEERS)}
    results["fullynn"] = result([1, 2, 3], [3.0, 2.005, 1.9], 5.0)
    results["FullyNN"] = result([10, 20, 30], [2.5, 2.008, 2.0], 5.0)
    results["hawkes"], results["THP"] = result([1], [1.5]), result([4], [1.0])
    exact, near, best, *_ = benchmark.compare_races(results)
    assert (exact["our_seconds"], exact["their_seconds"], exact["time_ratio"]) == (3, 30, 0.1)
    assert (near["our_seconds"], near["their_seconds"]) == (2, 20)
    assert (best["ours"], best["theirs"], best["time_ratio"]) == ("hawkes", "THP", None)


def test_a_rerun_goes_on_from_the_stored_results(tmp_path, monkeypatch, capsys):
    rng, log, output = np.random.default_rng(0), tmp_path / "log.csv", tmp_path / "out.json"
    rows = [f"{i % 20},{rng.random()},{rng.integers(MARKS)}" for i in range(200)]
    log.write_text("\n".join(["sequence,time,mark", *rows]))
    flags = [f"--data={log}", "--name=toy", f"--output={output}", "--epochs=2", "--our_steps=0"]
    benchmark.main([*flags, "--models", "hawkes", *peers.PEERS])
    first = json.loads(output.read_text())["models"]
    assert first["FullyNN"]["hazard_at_zero"] > 0
    assert not first["FullyNN"]["converged"]

    monkeypatch.setattr(benchmark, "train_ours", lambda *_: result([1], [0.0]))
    benchmark.main(flags)
    report = json.loads(output.read_text())
    assert {name: report["models"][name] for name in first} == first
    assert len(report["races"]) == 6
    assert "| fullynn | FullyNN |" in capsys.readouterr().out

    benchmark.main([*flags, "--epochs=1", "--models", "THP"])
    assert json.loads(output.read_text())["models"]["THP"]["epochs"] == 1
    with pytest.raises(SystemExit, match="other data"):
        benchmark.main([*flags, "--seed=1"])


@pytest.mark.parametrize("name", peers.PEERS)
def test_a_peers_loss_on_an_event_ignores_later_events(name, data):
    model = peers.build_peer(name, MARKS, data.train)
    whole = peers.build_peer_batches(data.test, MARKS, 1)[0]
    pad = torch.arange(whole["type_seqs"].shape[1]) >= 4
    # Later times stay in the input, and only their scores are switched off.
    unscored = whole | {
        "type_seqs": whole["type_seqs"].masked_fill(pad, MARKS),
        "seq_non_pad_mask": ~pad[None],
    }
    cut = {key: x[:, :4, :4] if x.ndim == 3 else x[:, :4] for key, x in whole.items()}
    expected = peers.compute_peer_nll(model, [cut])
    assert peers.compute_peer_nll(model, [unscored]) == pytest.approx(expected, rel=1e-5)

"""The commands, as typed."""

import importlib
import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from chd_jax import config
from chd_jax.cli import eval as evaluation
from chd_jax.cli import explain, train

why = importlib.import_module("chd_jax.cli.why")
CONFIGS = Path(__file__).parents[1] / "configs"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_train_then_eval_with_no_data(capsys):
    assert train.main([f"--config={CONFIGS}/yelp.py:smoke", "--config.window.targets=8"]) == 0
    assert "simulated" in capsys.readouterr().out
    assert evaluation.main(["--windows=20"]) == 0
    printed = capsys.readouterr()
    assert "simulated" in printed.out
    assert "runs/yelp-smoke-simulated" in printed.err
    results = json.loads(Path("runs/yelp-smoke-simulated/eval/results.json").read_text())
    expected = {"simulated": True, "criterion": "paper", "history": 25, "targets": 8, "windows": 20}
    assert {key: results[key] for key in expected} == expected
    assert set(results["methods"]) == {
        "refined",
        "thorough",
        "distiller",
        "greedy",
        "recency",
        "random",
    }
    assert results["model"]["test_nll"] < results["model"]["poisson_nll"]
    assert evaluation.main(["--methods=greedy,exact"]) == 2
    assert "up to 20 events, not 25" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl", "html"])
def test_explain_writes_each_format(run, trigger_events, suffix):
    trigger_events.to_frame()[:500].drop("row").write_csv("log.csv")
    assert (
        explain.main([f"--workdir={run.workdir}", "--data=log.csv", f"--output=out.{suffix}"]) == 0
    )
    readers = {"csv": pl.read_csv, "parquet": pl.read_parquet, "jsonl": pl.read_ndjson}
    if suffix == "html":
        assert "noise 1" in Path("out.html").read_text()
    else:
        frame = readers[suffix](f"out.{suffix}")
        assert frame.columns[:7] == ["sequence", "window", "row", "time", "mark", "role", "status"]
        assert frame["row"].max() == 499


JOINED = "--data=tiny.csv --processes=2 --process=1"
TLS_FLAGS = " ".join(f"--mtls_{role}_file=tiny.csv" for role in ("cert", "key", "ca"))
BAD_INPUT = [
    (train, "", "Name an event log"),
    (train, "--data=missing.csv", "no file or directory missing.csv"),
    (train, "--config=missing.py", "no config file missing.py"),
    (train, "--config=typo.py", "histroy"),
    (train, "--config=:huge", "Unknown budget 'huge'"),
    (train, "--config.window.histroy=3", "Did you mean: config.window.history"),
    (train, "--config.seed=one", "config.seed=one"),
    (train, "--config.criterion.epsilon_l=0.95", "epsilon_l < epsilon_d"),
    (train, "--config.criterion.name=other", "one of 'conditional', 'paper'"),
    (train, "--config.window.history=1001", "window.history must be from 1 to 1000"),
    (train, "--config.model.learning_rate=nan", "learning_rate must be"),
    (train, "--data=tiny.csv --config.model.name=gpt", "Unknown model 'gpt'"),
    (train, "--data=tiny.csv", "too short for any window"),
    (train, "--data=tiny.csv --process=1", "--coordinator=HOST:PORT"),
    (train, f"{JOINED} --coordinator=192.0.2.1:29500", "or else --trusted_network"),
    (train, f"{JOINED} --coordinator=0.0.0.0:29500", "or else --trusted_network"),
    (train, f"{JOINED} --coordinator=[::]:29500", "or else --trusted_network"),
    (train, f"{JOINED} --coordinator=127.0.0.1:1 --mtls_ca_file=a", "needs --mtls_cert_file and"),
    (train, f"{JOINED} --coordinator=127.0.0.1:1 {TLS_FLAGS}", "Cannot load tiny.csv"),
    (evaluation, "", "no finished run"),
    (evaluation, "--workdir=.", "holds no run"),
    (evaluation, "--workdir=RUN --methods=best", "Unknown method 'best'"),
    (evaluation, "--workdir=RUN --windows=0", "at least one"),
    (explain, "--data=tiny.csv", "--output=FILE"),
    (explain, "--data=tiny.csv --output=tiny.csv", "would replace the data"),
    (explain, "--data=tiny.csv --output=out.xls", "must end in"),
    (explain, "--workdir=RUN --data=tiny.csv --output=out.csv", "never saw the mark of 100%"),
    (explain, "--workdir=RUN --data=tiny.csv --output=RUN/test.parquet", "part of a run"),
    (explain, "--workdir=RUN --data=tiny.csv --output=RUN/model/new.csv", "part of a run"),
    (evaluation, "--workdir=RUN --data=tiny.csv", "never saw the mark of 100%"),
    (why, "", "Name the event log"),
    (why, "--data=tiny.csv --output=tiny.csv", "would replace the data"),
    (why, "--workdir=RUN --data=tiny.csv --config.seed=3", "seed was 0 and is now 3"),
    (explain, "--workdir=RUN --data=tiny.csv --output=out.csv --method=random", "only sizes"),
]


@pytest.mark.parametrize(("command", "flags", "message"), BAD_INPUT, ids=[x[1] for x in BAD_INPUT])
def test_bad_input_gets_a_short_error_and_writes_nothing(run, capsys, command, flags, message):
    Path("tiny.csv").write_text("time,mark\n1,new\n2,new\n4,new\n")
    Path("typo.py").write_text(
        "import chd_jax\ndef get_config():\n    chd_jax.get_config().window.histroy = 3\n"
    )
    capsys.readouterr()
    assert command.main(flags.replace("RUN", str(run.workdir)).split()) == 2
    printed = capsys.readouterr()
    assert printed.out == ""
    assert re.fullmatch("error: .{1,300}", printed.err.splitlines()[-1])
    assert message in printed.err
    assert sorted(path.name for path in Path().iterdir()) == ["tiny.csv", "typo.py"]


def test_a_damaged_checkpoint_gets_one_line_and_no_traceback(run):
    for file in shutil.copytree(run.workdir, Path("run")).glob("model/ocdbt.process_0/d/*"):
        file.write_text("damaged")
    words = [sys.executable, "-m", "chd_jax.eval", "--workdir=run"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 2
    assert "run/model is damaged" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("name", "history", "targets", "epsilon_l", "steps", "batch", "layers"),
    [
        ("retweet", 25, 10, 0.5, 400_000, 256, 4),
        ("stackoverflow", 40, 15, 0.5, 200_000, 128, 2),
        ("yelp", 25, 10, 0.6, 200_000, 128, 4),
    ],
)
def test_paper_budgets_follow_tables_7_and_8(
    name, history, targets, epsilon_l, steps, batch, layers
):
    chosen = config.Settings().with_overrides(
        runpy.run_path(CONFIGS / f"{name}.py")["get_config"]("paper")
    )
    assert (chosen.window.history, chosen.window.targets) == (history, targets)
    assert (chosen.criterion.epsilon_l, chosen.criterion.epsilon_d) == (epsilon_l, 0.9)
    assert (chosen.model.count_steps(10), chosen.model.hazard_layers) == (steps, layers)
    assert (chosen.distiller.count_steps(10), chosen.distiller.batch_size) == (100_000, batch)
    assert (chosen.distiller.estimator, chosen.distiller.beta) == ("straight_through", 1)
    assert chosen.resolve_objective(recurrent=True) == "paper" and not chosen.distiller.hints


def test_importing_changes_no_jax_state_and_reading_needs_no_jax():
    script = """
import sys, chd_jax as chd
chd.read_events([1, 2]), chd.simulate.poisson(sequences=1)
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
[getattr(chd, name) for name in chd.__all__]
assert all(jax.config.values[key] == value for key, value in before.items())
jax.config.update("jax_num_cpu_devices", 2)  # Fails if a backend has started.
"""
    subprocess.run([sys.executable, "-c", script], check=True)

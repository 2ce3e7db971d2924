"""Fitting, against planted truth, and the run directory."""

import dataclasses
import errno
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import polars as pl
import pytest
from conftest import SMALL
from polars.testing import assert_frame_equal

import chd_jax as chd
from chd_jax.config import Settings
from chd_jax.distiller.ranking import select_objective
from chd_jax.models.evidence import predict_sequences
from chd_jax.models.registry import get_fields
from chd_jax.runs import storage
from chd_jax.runs.migrations import resolve_config
from chd_jax.runtime.locks import lock_directory

FIXTURES = Path(__file__).parent / "fixtures"
QUICK = {"window": SMALL["window"], "distiller": SMALL["distiller"] | {"steps": 0}}


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in [directory, *directory.rglob("*")]}


def test_poisson_noise_gets_no_explanation_and_samples_at_its_rate():
    run = chd.fit(chd.simulate.poisson(sequences=300), config=QUICK | {"model.steps": 400})
    assert chd.evaluate(run, ["refined"], windows=1000)["uninformative"] >= 990
    assert run.fit["rescaling"]["p_value"] > 0.01
    draw = jax.jit(jax.vmap(lambda key: chd.sample(run.model, run.params, key, 100).gaps.sum()))
    durations = draw(jax.random.split(jax.random.key(0), 100)) * run.encoding.scale
    assert durations.mean() == pytest.approx(100, rel=0.05)


@pytest.mark.parametrize("name", ["links", "traces", "fullynn", "hawkes", "lognormal_mix"])
def test_each_model_nears_the_true_hawkes_likelihood_and_is_explained(name):
    mu, alpha, beta = np.array([0.3, 0.2]), np.array([[0.2, 0.5], [0.3, 0.1]]), 1.5
    events = chd.simulate.hawkes(mu, alpha, beta, sequences=400)
    run = chd.fit(events, config=QUICK | {"model.name": name, "model.steps": 1000})
    scale = run.encoding.scale
    true = chd.Hawkes.params_of(mu * scale, alpha[..., None], [beta * scale])
    oracle = predict_sequences(chd.Hawkes(1), true, run.encoding.encode_events(run.test))
    best = np.mean(oracle.time_nll + oracle.mark_nll) + np.log(scale)
    assert best - 0.005 < run.fit["test_nll"] < best + 0.02 < run.fit["poisson_nll"]
    results = chd.evaluate(run, ["refined"], windows=100)
    assert results["uninformative"] < 100
    assert results["methods"]["refined"]["violations"] == 0


def test_a_model_that_does_not_beat_poisson_says_so(run, trigger_events):
    worse = dataclasses.replace(run, fit=run.fit | {"test_nll": run.fit["poisson_nll"] + 0.1})
    assert "does not beat a Poisson" in repr(chd.distill(worse, trigger_events))
    assert "Poisson" not in repr(chd.distill(run, trigger_events))


def test_a_finished_run_is_left_as_it_is(run, trigger_events):
    before = get_modification_times(run.workdir)
    assert chd.fit(trigger_events, run.workdir, SMALL).fit == run.fit
    with pytest.raises(chd.InputError, match=r"window\.history was 12 and is now 13"):
        chd.fit(trigger_events, run.workdir, SMALL | {"window.history": 13})
    with pytest.raises(chd.InputError, match="other data: sequences was 300 and is now 299"):
        chd.fit(trigger_events.select(np.arange(299)), run.workdir, SMALL)
    with pytest.raises(chd.InputError, match="other data: fingerprint"):
        chd.fit(
            dataclasses.replace(trigger_events, marks=trigger_events.marks[::-1]),
            run.workdir,
            SMALL,
        )
    assert get_modification_times(run.workdir) == before


def test_checkpoints_that_a_last_kill_left_are_removed(run, trigger_events, tmp_path):
    shutil.copytree(run.workdir, tmp_path / "run")
    (tmp_path / "run" / "scratch" / "model").mkdir(parents=True)
    chd.fit(trigger_events, tmp_path / "run", SMALL)
    assert not (tmp_path / "run" / "scratch").exists()


def test_a_directory_of_other_files_or_in_use_is_refused(trigger_events, tmp_path):
    with lock_directory(tmp_path), pytest.raises(chd.InputError, match="Another process"):
        chd.fit(trigger_events, tmp_path, SMALL)
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(chd.InputError, match="holds other files"):
        chd.fit(trigger_events, tmp_path, SMALL)


@pytest.mark.parametrize("estimator", ["score_function", "straight_through"])
def test_the_papers_loss_learns_on_a_reused_model(run, trigger_events, estimator):
    changes = {"criterion.name": "paper", "window.history": 10, "distiller.estimator": estimator}
    other = chd.fit(
        trigger_events, config=SMALL | changes | {"model.steps": 1}, model_from=run.workdir
    )
    jax.tree.map(np.testing.assert_array_equal, other.params, run.params)
    assert (other.config.model, other.fit) == (run.config.model, run.fit)
    losses = other.curves.filter(stage="distiller")["train_loss"].drop_nulls()
    assert losses[-1] < losses[0]
    results = chd.evaluate(other, ["distiller", "refined", "greedy"], windows=50)
    assert (results["history"], results["uninformative"]) == (10, 0)
    assert not any(method["violations"] for method in results["methods"].values())
    assert chd.distill(other, trigger_events).to_frame()["information"].is_null().all()


def test_imitation_learns_what_an_untrained_network_does_not_know(run, trigger_events):
    def measure_size_after(steps):
        no_hints = SMALL["distiller"] | {
            "hints": False,
            "steps": steps,
            "max_epochs": 0,
            "examples": 2048,
        }
        other = chd.fit(trigger_events, config=SMALL | {"distiller": no_hints}, model_from=run)
        assert select_objective(other.config, other.model) == "imitation"
        return chd.evaluate(other, ["distiller"], windows=500)["methods"]["distiller"]["mean_size"]

    assert measure_size_after(400) < 0.6 * measure_size_after(0)


def test_a_model_is_reused_only_on_its_own_splits(run, trigger_events):
    with pytest.raises(chd.InputError, match="seed was 0 and is now 4"):
        chd.fit(trigger_events, config={"seed": 4}, model_from=run)
    with pytest.raises(chd.InputError, match="other data"):
        chd.fit(trigger_events.select(np.arange(50)), model_from=run)


@dataclasses.dataclass(frozen=True)
class Constant:
    outputs: int = 6
    name = "constant"

    def init(self, key, num_marks):
        return np.zeros(self.outputs, np.float32)

    def start(self, params):
        return params

    def update(self, params, state, mark, gap):
        return state

    def cumulative_hazard(self, params, state, elapsed):
        return jax.numpy.exp(params) * elapsed


def test_a_users_model_is_checked_before_training_and_when_it_changes(trigger_events, tmp_path):
    config = QUICK | {"model.steps": 0}
    with pytest.raises(chd.InputError, match=r"shape \(6,\), one a mark"):
        chd.fit(trigger_events, tmp_path, config, model=Constant(5))
    assert not any(tmp_path.iterdir())
    chd.fit(trigger_events, tmp_path, config, model=Constant())
    with pytest.raises(chd.InputError, match="outputs was 6 and is now 7"):
        chd.fit(trigger_events, tmp_path, config, model=Constant(7))
    with pytest.raises(chd.InputError, match="outputs was 6 and is now 7"):
        chd.load(tmp_path, Constant(7))


def test_the_run_holds_its_curves_and_its_test_split(run, trigger_events):
    assert (run.workdir / "curves.png").read_bytes().startswith(b"\x89PNG")
    # The log is additive, so the model stops at its first validation after a quarter of 500 steps.
    assert run.curves.group_by("stage", maintain_order=True).last()["step"].to_list() == [140, 60]
    assert_frame_equal(run.test.to_frame(), trigger_events.to_frame(run.test.rows))


@pytest.mark.parametrize("name", ["run.json", "fit.json", "test.parquet", "model", "distiller"])
def test_a_damaged_file_is_named(run, tmp_path, name):
    copy = shutil.copytree(run.workdir, tmp_path / "run")
    for path in [copy / name, *(copy / name).rglob("*")]:
        if path.is_file():
            path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(chd.InputError, match=f"{name} is .*damaged"):
        chd.load(copy)


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 5}))
    with pytest.raises(chd.InputError, match="run format 5, and this release reads up to 4"):
        chd.load(tmp_path)


def test_a_run_in_format_1_gives_its_stored_explanations():
    run = chd.load(FIXTURES / "format_1")
    stored = pl.read_parquet(FIXTURES / "format_1_explanations.parquet")
    found = chd.distill(run, run.test, "distiller").to_frame()
    assert_frame_equal(found.select(stored.columns), stored, abs_tol=1e-3)
    assert (stored["role"] == "distilled").any()


def test_a_run_in_format_1_keeps_its_rules_and_its_files(tmp_path):
    directory = shutil.copytree(FIXTURES / "format_1", tmp_path / "run")
    manifest = json.loads((directory / "run.json").read_text())
    manifest["config"]["seed"] = 7
    (directory / "run.json").write_text(json.dumps(manifest))
    before, run = get_modification_times(directory), chd.load(directory)
    assert (run.model.name, run.config.data.ties, run.config.data.split_seed) == (
        "fullynn",
        "ordered",
        7,
    )
    # The command that trained it named neither the model nor the rule for ties.
    asked = resolve_config(run.config, 1, Settings().with_overrides({"seed": 7}))
    assert (asked.model.name, asked.data) == ("fullynn", run.config.data)
    assert get_modification_times(directory) == before


@pytest.mark.parametrize("name", ["export[1]", "back\\slash *?"])
def test_any_path_holds_a_run(run, trigger_events, tmp_path, name):
    chd.fit(trigger_events, tmp_path / name, SMALL | QUICK, model_from=run)
    jax.tree.map(np.testing.assert_array_equal, chd.load(tmp_path / name).params, run.params)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_is_named(tmp_path, monkeypatch, code):
    def raise_lock_error(*_):
        raise OSError(code, "Not here")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", raise_lock_error)
    with pytest.raises(chd.InputError, match="has no file locks"), lock_directory(tmp_path):
        pass


def test_a_model_beside_model_from_is_not_dropped(run, trigger_events):
    with pytest.raises(chd.InputError, match="would go unused"):
        chd.fit(trigger_events, model=Constant(), model_from=run)


@dataclasses.dataclass(frozen=True)
class Holder(Constant):
    part: object = None


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ((8, 8), (8, 16)),
        (chd.Hawkes(1), chd.Hawkes(2)),
        (chd.FullyNN(), chd.LogNormalMix()),
        (jax.nn.relu, jax.nn.gelu),
        (frozenset("ab"), frozenset("ac")),
    ],
)
def test_every_kind_of_attribute_tells_models_apart(one, other):
    stored = json.loads(json.dumps(get_fields(Holder(part=one))))
    manifest = storage.Manifest(None, None, {}, stored)
    storage.check_same_model("run", manifest, get_fields(Holder(part=one)))
    with pytest.raises(chd.InputError, match="another model: part was"):
        storage.check_same_model("run", manifest, get_fields(Holder(part=other)))


def test_a_run_in_format_2_gives_its_stored_answers():
    run = chd.load(FIXTURES / "format_2")
    stored = pl.read_parquet(FIXTURES / "format_2_answers.parquet")
    found = chd.why(run, run.test, "review").to_frame()
    assert_frame_equal(found.select(stored.columns), stored, abs_tol=1e-3)
    assert run.encoding.splits and (stored["status"] == "explained").any()


def test_the_command_that_trained_an_older_distiller_still_means_that_one(tmp_path):
    manifest = json.loads((FIXTURES / "format_2" / "run.json").read_text())
    manifest["config"]["model"]["name"] = "fullynn"
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    stored = storage.read_manifest(tmp_path).config
    asked = resolve_config(stored, 2, Settings())
    assert stored.distiller.objective == asked.distiller.objective == "imitation"
    assert asked.model.name == "fullynn"


def test_a_run_in_format_3_gives_its_stored_logits():
    run = chd.load(FIXTURES / "format_3")
    problem, rank = run.pose(run.test_windows(20))
    stored = np.load(FIXTURES / "format_3_logits.npy")
    assert rank.in_rounds and stored.any()
    np.testing.assert_allclose(rank(problem), stored, atol=1e-2)


def test_a_run_in_format_4_gives_its_stored_answers():
    run = chd.load(FIXTURES / "format_4")
    stored = pl.read_parquet(FIXTURES / "format_4_answers.parquet")
    found = chd.why(run, run.test, "error").to_frame()
    assert_frame_equal(found.select(stored.columns), stored, abs_tol=1e-3)
    assert run.model.name == "links" and (stored["status"] == "explained").any()

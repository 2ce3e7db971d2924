"""The training loop and its checkpoints, on a least-squares task."""

import dataclasses
import errno
import shutil
import signal
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest

from chd_jax.config import Schedule
from chd_jax.errors import InputError
from chd_jax.training import checkpoints, loop
from chd_jax.training.step import Curriculum, Task

SCHEDULE = Schedule(steps=200, learning_rate=0.1, weight_decay=0.0, batch_size=4)
TASK = Task(
    name="model",
    init=lambda key: {"mean": jax.random.normal(key, (3,))},
    loss=lambda p, x, key: (((x + 0.1 * jax.random.normal(key) - p["mean"]) ** 2).sum(), 3),
    draw=lambda rng: np.float32(rng.normal(2.0, 0.1, (4, 3))),
    validate=lambda p: float(np.abs(p["mean"] - 2).max()),
    examples=1000,
)


def train_task(directory, task=TASK, seed=0):
    return loop.run_training(task, SCHEDULE, seed, "cpu", directory)


def with_action_at_draw(number, action):
    """The task, but that `action` changes its `number`th batch."""
    count = iter(range(10**6))
    draw = lambda rng: action(TASK.draw(rng)) if next(count) == number else TASK.draw(rng)  # noqa: E731
    return dataclasses.replace(TASK, draw=draw)


def raise_interrupt(batch):
    signal.raise_signal(signal.SIGINT)
    return batch


def assert_same(one, other):
    jax.tree.map(np.testing.assert_array_equal, one, other)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train_task(tmp_path_factory.mktemp("unbroken"))


def test_the_best_on_validation_is_kept(unbroken, tmp_path):
    assert TASK.validate(unbroken.params) == unbroken.curve[:, 2].min() < 0.05
    misled = dataclasses.replace(TASK, validate=lambda p: float(np.abs(p["mean"] - 0.9).mean()))
    trained = train_task(tmp_path, misled)
    assert misled.validate(trained.params) == trained.curve[:, 2].min() < trained.curve[-1, 2]
    last = loop.run_training(
        misled, dataclasses.replace(SCHEDULE, keep_best=False), 0, "cpu", tmp_path / "last"
    )
    assert misled.validate(last.params) == trained.curve[-1, 2]


def test_one_seed_gives_one_result(unbroken, tmp_path):
    assert_same(train_task(tmp_path / "same"), unbroken)
    assert (train_task(tmp_path / "other", seed=1).params["mean"] != unbroken.params["mean"]).all()


@pytest.mark.parametrize("step", [1, 20, 137, 200])
def test_ctrl_c_saves_and_the_run_resumes_exactly(unbroken, tmp_path, capsys, step):
    with pytest.raises(KeyboardInterrupt):
        train_task(tmp_path, with_action_at_draw(step, raise_interrupt))
    assert_same(train_task(tmp_path), unbroken)
    assert f"resuming from step {step}\n" in capsys.readouterr().err


def test_sigterm_saves_as_ctrl_c_does(unbroken, tmp_path, capsys):
    with pytest.raises(KeyboardInterrupt):
        train_task(
            tmp_path,
            with_action_at_draw(77, lambda batch: signal.raise_signal(signal.SIGTERM) or batch),
        )
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert_same(train_task(tmp_path), unbroken)
    assert "resuming from step 77\n" in capsys.readouterr().err


def test_an_unfinished_run_in_format_1_resumes(unbroken, tmp_path, capsys):
    stored = Path(__file__).parent / "fixtures" / "format_1_checkpoints"
    resumed = train_task(shutil.copytree(stored, tmp_path / "model"))
    assert "resuming from step 137\n" in capsys.readouterr().err
    np.testing.assert_allclose(resumed.curve, unbroken.curve, atol=1e-5)


def test_parameters_of_any_shape_and_precision_learn(tmp_path):
    like = {"mu": (np.zeros(()), np.zeros((2, 1))), "half": np.zeros(3, np.float16)}
    goal = {"mu": (1.0, np.array([[2.0], [3.0]])), "half": np.array([-1.0, -2.0, 0.5])}

    def compute_distance(params):
        return sum(jax.tree.leaves(jax.tree.map(lambda x, y: ((x - y) ** 2).sum(), params, goal)))

    task = dataclasses.replace(
        TASK,
        init=lambda _: jax.tree.map(jnp.asarray, like),
        loss=lambda params, *_: (compute_distance(params), 1),
        validate=compute_distance,
    )
    params = train_task(tmp_path, task).params
    assert compute_distance(params) < 1e-3
    assert params["half"].dtype == np.float16


def test_a_task_without_parameters_trains(tmp_path):
    task = dataclasses.replace(
        TASK, init=lambda _: {}, loss=lambda _, x, __: (x.sum(), 3), validate=lambda _: 1.0
    )
    trained = train_task(tmp_path, task)
    assert trained.params == {}
    np.testing.assert_allclose(trained.curve[1:, 1], 2, atol=0.05)


def test_a_damaged_checkpoint_costs_no_earlier_one(unbroken, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train_task(tmp_path, with_action_at_draw(90, raise_interrupt))
    for path in (tmp_path / "90").rglob("d/*"):
        path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(
        InputError, match=r"90 is damaged\. Delete that directory to resume from step 20"
    ):
        train_task(tmp_path)
    (tmp_path / "90").rename(tmp_path / "damaged")
    assert_same(train_task(tmp_path), unbroken)


def test_a_full_disk_costs_no_earlier_checkpoint(unbroken, tmp_path, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        train_task(tmp_path, with_action_at_draw(50, raise_interrupt))

    def raise_disk_full(self, path, *_):
        path.mkdir()
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(ocp.Checkpointer, "save", raise_disk_full)
        with pytest.raises(InputError, match="the disk is full"):
            train_task(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["20", "50"]
    assert_same(train_task(tmp_path), unbroken)


def test_a_non_finite_loss_stops_the_run_unsaved(tmp_path):
    with pytest.raises(InputError, match="not finite by step 60"):
        train_task(tmp_path, with_action_at_draw(45, lambda batch: batch * np.nan))
    assert [path.name for path in tmp_path.iterdir()] == ["20"]


def test_parameters_of_another_shape_are_refused(tmp_path):
    checkpoints.save(tmp_path / "saved", {"w": jnp.ones(3)})
    assert_same(
        checkpoints.restore_tree(tmp_path / "saved", {"w": jnp.zeros(3)}, ""), {"w": np.ones(3)}
    )
    with pytest.raises(InputError, match="different model"):
        checkpoints.restore_tree(tmp_path / "saved", {"w": jnp.zeros(4)}, "")


@pytest.mark.parametrize("draws", [200, 201, 310])
def test_lessons_are_made_by_the_network_as_it_is_and_resume_exactly(tmp_path, draws):
    def build_task(shelf, stop=-1):
        count = iter(range(10**6))

        def create_sampler(phase, params):
            goal = shelf.setdefault(phase, params["mean"] + 1)
            batch = np.tile(goal, (4, 1))
            return lambda _: raise_interrupt(batch) if next(count) == stop else batch

        return dataclasses.replace(
            TASK, draw=Curriculum(3, create_sampler), validate=lambda p: -float(p["mean"].sum())
        )

    goals, shelf = {}, {}
    unbroken = train_task(tmp_path / "unbroken", build_task(goals))
    np.testing.assert_allclose(unbroken.params["mean"], goals[0] + 2, atol=0.4)
    with pytest.raises(KeyboardInterrupt):
        train_task(tmp_path / "broken", build_task(shelf, draws))
    assert_same(train_task(tmp_path / "broken", build_task(shelf)), unbroken)

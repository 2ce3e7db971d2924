"""Real processes: killed, on several devices, and joined on loopback."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import chd_jax as chd
from chd_jax.config import Settings
from experiments.hosts import create_certificate

CONFIG = {
    "window": {"history": 8, "targets": 4},
    "model": {"steps": 200, "name": "fullynn", "state_size": 8, "hazard_size": 8},
    "distiller": {"steps": 60, "examples": 1024, "decoder_layers": 1, "encoder_layers": 0},
}
FLAGS = [
    f"--config.{key}={value}"
    for key, value in Settings().with_overrides(CONFIG).to_flat_dict().items()
    if value != Settings().to_flat_dict()[key]
]


def start(command, *flags, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", f"chd_jax.{command}", *flags],
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def start_two(command, *flags):
    # Gloo listens on the address of the machine's name, whatever the coordinator's is.
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("this machine's name is not a loopback address")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    joint = [f"--coordinator=127.0.0.1:{port}", "--processes=2"]
    return [start(command, *flags, *joint, f"--process={number}") for number in (0, 1)]


def wait_for_processes(*processes):
    errors = [process.communicate(timeout=300)[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), errors
    return errors[0]


def kill_when(process, directory, pattern):
    while not any(directory.glob(pattern)):
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.005)
    process.kill()
    return process.communicate()[1]


@pytest.fixture(scope="module")
def data(trigger_events, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "log.parquet"
    trigger_events.to_frame().drop("row").write_parquet(path)
    return path


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    return chd.fit(chd.read_events(data), tmp_path_factory.mktemp("unbroken"), CONFIG)


def test_kills_in_each_stage_and_during_a_save_lose_nothing(data, unbroken, tmp_path):
    flags = [f"--data={data}", f"--workdir={tmp_path}", *FLAGS]
    kill_when(start("train", *flags), tmp_path, "scratch/model/[0-9]*")
    printed = kill_when(start("train", *flags), tmp_path, "scratch/distiller/.partial*")
    assert "model: resuming from step 20\n" in printed
    wait_for_processes(start("train", *flags))
    run = chd.load(tmp_path)
    for name in ("params", "distiller_params"):
        jax.tree.map(np.testing.assert_array_equal, getattr(run, name), getattr(unbroken, name))
    assert_frame_equal(run.curves, unbroken.curves)
    assert not (tmp_path / "scratch").exists()


def assert_close(run, unbroken):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), run.params, unbroken.params
    )
    np.testing.assert_allclose(run.curves["train_loss"], unbroken.curves["train_loss"], atol=1e-3)


def test_two_devices_train_as_one(data, unbroken, tmp_path):
    wait_for_processes(
        start("train", f"--data={data}", f"--workdir={tmp_path}", *FLAGS, JAX_NUM_CPU_DEVICES="2")
    )
    assert_close(chd.load(tmp_path), unbroken)


def test_two_devices_train_the_default_model_as_one(data, tmp_path):
    config = {"model.steps": 100, "distiller.steps": 0}
    flags = [
        f"--data={data}",
        f"--workdir={tmp_path}",
        *(f"--config.{k}={x}" for k, x in config.items()),
    ]
    process = start("why", *flags, "--row=5", JAX_NUM_CPU_DEVICES="2")
    alone = chd.fit(chd.read_events(data), config=config)
    wait_for_processes(process)
    # Weights that the penalty holds at 0 jitter with the last bit, so the losses are compared.
    assert_frame_equal(chd.load(tmp_path).curves, alone.curves, abs_tol=1e-3)


def test_two_processes_outlive_a_death_and_train_as_one(data, unbroken, tmp_path):
    flags = [f"--data={data}", f"--workdir={tmp_path}", *FLAGS]
    leader, other = start_two("train", *flags)
    kill_when(other, tmp_path, "scratch/model/[0-9]*")
    leader.communicate(timeout=120)
    assert leader.returncode != 0
    assert "resuming from step" in wait_for_processes(*start_two("train", *flags))
    assert_close(chd.load(tmp_path), unbroken)


def test_sigterm_to_one_of_two_processes_saves_and_stops_both(data, tmp_path):
    flags = [f"--data={data}", f"--workdir={tmp_path}", *FLAGS, "--config.model.max_epochs=0"]
    leader, other = start_two("train", *flags, "--config.model.steps=1000")
    while not any(tmp_path.glob("scratch/model/[0-9]*")):
        assert leader.poll() is None, leader.communicate()[1]
        time.sleep(0.005)
    other.terminate()
    printed = [process.communicate(timeout=60)[1] for process in (leader, other)]
    assert (leader.returncode, other.returncode) == (130, 130)
    step = re.search(r"stopped at step (\d+)", printed[0])[1]
    assert (tmp_path / "scratch" / "model" / step).exists()


def test_two_processes_explain_as_one_over_mutual_tls(data, unbroken, tmp_path):
    output = tmp_path / "out.parquet"
    flags = [f"--data={data}", f"--workdir={unbroken.workdir}", f"--output={output}", "--all"]
    if shutil.which("openssl"):
        flags += create_certificate(tmp_path, "cluster", "127.0.0.1")
    wait_for_processes(*start_two("explain", *flags))
    alone = chd.distill(unbroken, chd.read_events(data), all_windows=True)
    assert_frame_equal(pl.read_parquet(output), alone.to_frame(), check_exact=True)

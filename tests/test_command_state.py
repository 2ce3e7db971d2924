"""A command's result depends on its own flags and data, and not on earlier commands."""

import dataclasses
import datetime
import errno
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import chd_jax as chd
from chd_jax.cli import describe, explain, run_selection
from chd_jax.runs import storage

why = importlib.import_module("chd_jax.cli.why")


@pytest.fixture(autouse=True)
def log_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = chd.simulate.triggers(sequences=12, seed=1).to_frame().drop("row")
    frame.with_columns(note=pl.lit("private"), amount=pl.lit(1)).write_csv("log.csv")


@pytest.fixture
def trainings(monkeypatch, run):
    """The arguments of each `fit`, which stores its manifest and stands for `run`."""
    calls = []

    def fit(events, workdir, settings):
        calls.append((events, settings))
        data = {
            "fingerprint": storage.compute_fingerprint(events),
            "clock": storage.hash_clock(events),
        }
        manifest = storage.Manifest(settings, run.encoding, data | {"options": events.options}, {})
        storage.init_run_directory(workdir, manifest, events)
        storage.finalize_run(workdir)
        return run

    def load(workdir, platform):
        manifest = storage.read_manifest(workdir)
        return dataclasses.replace(run, config=manifest.config, data=manifest.data)

    monkeypatch.setattr(run_selection, "fit", fit)
    monkeypatch.setattr(run_selection, "load", load)
    monkeypatch.setattr(why, "why_to_file", lambda _, events, *a, **k: repr(events.kept.keys()))
    return calls


@pytest.mark.parametrize(
    "flag", ["--config=:smoke", "--mark=", "--sequence=", "--attributes=amount", "--config.seed=1"]
)
def test_a_flag_that_changes_the_model_does_not_stick(trainings, flag):
    for flags in ([flag], [], [flag], []):
        assert why.main(["--data=log.csv", *flags]) == 0
    assert len(trainings) == 2
    events, settings = trainings[1]
    assert (events.options, settings.model) == ({}, chd.config.Settings().model)


def test_keep_reuses_the_model_and_does_not_stick(trainings, capsys):
    assert why.main(["--data=log.csv", "--keep=note"]) == 0
    assert "note" in capsys.readouterr().out
    for flags in ([], [f"--workdir={storage.list_finished_runs()[0]}"]):
        assert why.main(["--data=log.csv", *flags]) == 0
        assert "dict_keys([])" in capsys.readouterr().out
    assert len(trainings) == 1


def test_the_same_instants_with_other_offsets_get_their_own_run(trainings):
    for hours, zone in [((9, 10), "+01:00"), ((8, 9), "Z")]:
        Path("log.csv").write_text(
            "time\n" + "".join(f"2025-03-14T{x:02}:00{zone}\n" for x in hours)
        )
        assert why.main(["--data=log.csv"]) == 0
    assert len(trainings) == 2


def test_a_named_run_reads_its_attributes_but_writes_only_the_columns_asked_for(caplog):
    training = ["--config.model.name=traces", "--config.model.steps=2", "--attributes=amount"]
    common = ["--data=log.csv", "--row=5", "--output=out.csv"]

    def get_columns(command, *flags):
        assert command.main([*common, *flags]) == 0
        return {"note", "amount"} & set(pl.read_csv("out.csv").columns)

    assert get_columns(why, "--workdir=runs/a", "--keep=note", *training) == {"note", "amount"}
    assert get_columns(why, "--workdir=runs/a") == get_columns(explain) == set()
    assert get_columns(why, "--workdir=runs/a", "--keep=amount") == {"amount"}
    ids = pl.col("sequence").replace({"0": "a", "1": "A"})
    pl.read_csv("log.csv", infer_schema=False).with_columns(ids).write_csv("log.csv")
    get_columns(explain, "--force")
    assert caplog.text.count("look alike") == 1


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "html"])
def test_kept_columns_of_any_type_are_written(run, tmp_path, suffix):
    frame = pl.read_csv("log.csv").with_columns(
        wait=datetime.timedelta(seconds=1.5),
        tags=pl.lit(["=a", "b"]),
        point=pl.struct(x=1),
        key=pl.lit(b"\xff\x00"),
    )
    events = chd.read_events(frame, keep="wait,tags,point,key")
    chd.why(run, events, rows=[5]).save(path := tmp_path / f"out.{suffix}")
    if suffix == "csv":
        row = pl.read_csv(path).select(*events.kept).row(0)
        assert row == (1.5, '["=a", "b"]', '{"x": 1}', "ff00")
    elif suffix == "jsonl":
        row = json.loads(path.read_text().splitlines()[0])
        assert [row[name] for name in events.kept] == ["1.5", ["=a", "b"], {"x": 1}, "ff00"]
    elif suffix == "parquet":
        assert pl.read_parquet(path)["wait"].dtype == pl.Duration
    else:
        assert "0:00:01.5" in path.read_text()


def test_a_failed_write_names_the_file(run, monkeypatch, capsys):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert (
        why.main(["--data=log.csv", f"--workdir={run.workdir}", "--row=5", "--output=a.csv"]) == 2
    )
    assert "a.csv" in (error := capsys.readouterr().err.splitlines()[-1])
    assert "No space left on device" in error


def test_describe_spells_out_escape_codes(capsys):
    Path("log.csv").write_text("time,mark,\x1b[1m\n1,\x1b[31mred,x\n")
    assert describe.main(["--data=log.csv"]) == 0
    assert "\x1b" not in (printed := capsys.readouterr().out)
    assert r"\x1b[31mred" in printed


def test_a_damaged_cache_entry_is_replaced_silently(tmp_path):
    program = """
import pathlib, jax
from chd_jax.runtime.compilation_cache import MAX_BYTES, configure_compilation_cache
configure_compilation_cache(cache := pathlib.Path("cache"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
assert jax.config.jax_compilation_cache_max_size == MAX_BYTES
for _ in range(2):
    jax.jit(jax.lax.sin)(1.0)
    (entry,) = cache.glob("jit_sin-*-cache")
    assert entry.read_bytes() != b"damaged"
    entry.write_bytes(b"damaged")
    jax.clear_caches()
"""
    environment = {x: y for x, y in os.environ.items() if x != "JAX_COMPILATION_CACHE_DIR"}
    environment["PYTHONPATH"] = str(Path(chd.__file__).parents[1])
    result = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")

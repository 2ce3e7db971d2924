"""A run is used only on a log that it fits, and no output replaces an input."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from conftest import SMALL
from polars.testing import assert_frame_equal

import chd_jax as chd
from chd_jax.cli import eval as evaluation
from chd_jax.cli import explain


@pytest.fixture(scope="module")
def week():
    """Next week's log."""
    events = chd.simulate.triggers(sequences=40, trigger_rate=0.03, delay=3.0, seed=5)
    return events.to_frame().drop("row")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


WRONG = {
    "longer than in training": lambda x: x.with_columns(pl.col("time") * 1000),
    "shorter than in training": lambda x: x.with_columns(pl.col("time") / 60),
    "likely merged": lambda x: x.drop("sequence"),
    "never saw the mark of 100%": lambda x: x.with_columns(pl.col("mark").str.to_uppercase()),
}


@pytest.mark.parametrize("message", WRONG)
@pytest.mark.parametrize("ask", [chd.distill, chd.why])
def test_a_log_that_plainly_does_not_fit_is_refused(run, week, ask, message):
    with pytest.raises(chd.InputError, match=f"{message}.*--force"):
        ask(run, chd.read_events(WRONG[message](week)))


def test_force_goes_on_and_the_output_shows_the_poor_fit(run, week):
    found = chd.distill(run, chd.read_events(week.with_columns(pl.col("time") * 1000)), force=True)
    assert found.about.log_fit["test_nll"] > found.about.log_fit["poisson_nll"]
    assert "say little about it" in repr(found)
    assert "say little about it" not in repr(chd.distill(run, chd.read_events(week)))


def build_burst(mark, count):
    return pl.DataFrame({"sequence": "3", "time": np.linspace(50, 51, count), "mark": mark})


@pytest.mark.parametrize(
    "incident",
    [
        lambda x: pl.concat([x, build_burst("effect", 20 * len(x))]),
        lambda x: pl.concat([x, build_burst("new alarm", 3 * len(x))]),
        lambda x: x.with_columns(pl.col("time") + 1e5 * (pl.col("time") > 100)),
        lambda x: x.filter(sequence="7"),
    ],
    ids=["a flood", "a flood of a new mark", "an outage", "one sequence"],
)
def test_an_incident_is_no_reason_to_refuse(run, week, incident):
    table = incident(week)
    assert len(chd.distill(run, chd.read_events(table))) == table["sequence"].n_unique()


def test_a_new_mark_is_shown_and_counted_and_changes_nothing_else(run, week):
    last = week.filter(sequence="0")["time"].to_numpy()[[-9, -2]] - 1e-6
    events = chd.read_events(
        pl.concat([week, pl.DataFrame({"sequence": "0", "time": last, "mark": "new"})])
    )
    found, clean = chd.distill(run, events), chd.distill(run, chd.read_events(week))
    assert f"mark of 2 of the {len(events):,} events ('new')" in repr(found)
    frame = found.to_frame().drop("sequence_events")
    assert frame.filter(model_mark="(unknown)").select("mark", "role").rows() == [
        ("new", "left"),
        ("new", "target"),
    ]
    assert frame.filter(window=0)["time"].is_sorted()
    assert_frame_equal(
        frame.filter(pl.col("mark") != "new"), clean.to_frame().drop("sequence_events")
    )
    answers = chd.why(run, events, "new").to_frame()
    assert answers.select("status", "rate").rows() == [("spontaneous", None)] * 2


def test_the_run_that_suits_the_log_is_preferred_to_the_latest(run, week, capsys):
    shutil.copytree(run.workdir, "runs/story")
    other = chd.simulate.poisson(sequences=20)
    chd.fit(other, "runs/later", SMALL | {"model.steps": 0, "distiller.steps": 0})
    week.write_csv("week.csv")
    assert explain.main(["--data=week.csv", "--output=out.csv"]) == 0
    assert "runs/story" in capsys.readouterr().err
    assert evaluation.main(["--data=week.csv", "--methods=refined", "--windows=20"]) == 0
    results = json.loads(Path("runs/story/eval/results.json").read_text())
    assert (results["data"], results["model"]["events"]) == ("week.csv", len(week) - 40)
    assert results["model"]["test_nll"] == pytest.approx(run.fit["test_nll"], abs=0.1)


def test_no_output_replaces_an_input_or_a_file_of_a_run(run, week, capsys):
    Path("directory").mkdir()
    week.write_csv("directory/log.csv")
    Path("link.csv").symlink_to("directory/log.csv")
    before = Path("directory/log.csv").read_bytes()
    for output in ("directory/log.csv", "link.csv", "directory/../directory/log.csv"):
        assert (
            explain.main([f"--workdir={run.workdir}", "--data=directory", f"--output={output}"])
            == 2
        )
        assert "would replace the data" in capsys.readouterr().err
    events = chd.read_events("directory")
    for result in (chd.distill(run, events), chd.why(run, events, rows=9)):
        with pytest.raises(chd.InputError, match="would replace the data"):
            result.save("directory/log.csv")
        with pytest.raises(chd.InputError, match="part of a run"):
            result.save(run.workdir / "curves.csv")
    assert Path("directory/log.csv").read_bytes() == before

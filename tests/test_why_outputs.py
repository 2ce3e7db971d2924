"""What `why` prints, plots and writes, and the `chd` command."""

import dataclasses
import html
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot
from polars.testing import assert_frame_equal

import chd_jax as chd
from chd_jax.cli import main
from chd_jax.data.encoding import Encoding


@pytest.fixture(scope="module")
def log():
    return chd.simulate.triggers(sequences=12, trigger_rate=0.03, delay=3.0, seed=1)


@pytest.fixture(scope="module")
def hawkes_run(run):
    """A known model: a excites b, and b excites itself."""
    branching = np.array([[0, 2, 0], [0, 0.5, 0], [0, 0, 0]])[..., None]
    return dataclasses.replace(
        run,
        model=chd.Hawkes(1),
        params=chd.Hawkes.params_of([0.1, 0.01, 0.5], branching, [0.5]),
        encoding=Encoding(tuple("abc"), simultaneous=True),
        test=chd.read_events({"time": [0, 1, 2], "mark": list("abc")}),
    )


def parse_page_data(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])


def test_an_answer_prints_and_plots_its_closed_form(hawkes_run):
    events = chd.read_events({"time": [0, 1, 2, 20, 21], "mark": [*"cabb", "new"]})
    answers = chd.why(hawkes_run, events)
    # The rate is 0.01 + exp(−1/2), against 0.01.
    assert repr(answers[2]).endswith(
        "row 2, at 2:\nThis “b” event is explained by an “a” event 1 time unit earlier. "
        "Without it, the chance that it would still have come is 2%."
    )
    assert repr(answers[4]).endswith("not trained on new events, so it has no answer.")
    assert all(repr(x).splitlines()[-1] in repr(answers) for x in answers)
    moment = chd.why(hawkes_run, events, "b", at=(events.sequence_ids[0], 2))[0]
    assert "a “b” event is expected every 1.6 time units. 98% of that is due to" in repr(moment)
    ax = answers[2].plot()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "b", "c"]
    assert pyplot.gcf() is ax.figure
    pyplot.close(ax.figure)
    assert len(parse_page_data(html.unescape(answers[2]._repr_html_()))["answers"]["event"]) == 1
    assert len(parse_page_data(html.unescape(answers._repr_html_()))["answers"]["event"]) == 5


def test_the_start_of_a_chain_is_named(hawkes_run):
    table = {"time": [0, *range(1, 60, 3)], "mark": ["a", *"b" * 20], "host": ["db", *"w" * 20]}
    answers = chd.why(hawkes_run, chd.read_events(table, keep=["host"]), rows=20)
    assert repr(answers).count("began with an “a” event 58 time units earlier.") == 1
    data = parse_page_data(html.unescape(answers._repr_html_()))
    hosts = dict(zip(data["events"]["row"], data["columns"][0][1], strict=True))
    assert [data["texts"][hosts[row]] for row in (20, 0)] == ["w", "db"]


def test_a_stream_gives_the_same_findings_drivers_and_page(run, log, tmp_path):
    answers = chd.why(run, log)
    files = tmp_path / "why.html", tmp_path / "drivers.parquet"
    text = chd.why_to_file(run, log, files[0], drivers=files[1])
    assert text == repr(answers)
    assert "\n1. An effect follows a trigger " in text
    listed = answers.to_frame().filter(cause_mark="trigger", mark="effect", status="explained")
    link = parse_page_data(files[0].read_text())["links"][0]
    assert link["exampleCount"] == listed["target"].n_unique()
    assert_frame_equal(pl.read_parquet(files[1]), answers.drivers())
    assert len(parse_page_data(files[0].read_text())["answers"]["event"]) == len(log)
    assert sorted(tmp_path.iterdir()) == sorted(files)
    for ax in (answers.plot(), answers.plot_delay("trigger", "effect")):
        assert ax.figure.number in pyplot.get_fignums()
        pyplot.close(ax.figure)


def test_without_an_output_the_table_is_not_written(run, log, monkeypatch):
    monkeypatch.setattr("chd_jax.report.files._open_output", None)
    assert "An effect follows a trigger" in chd.why_to_file(run, log, None, "effect")


def test_binned_marks_have_drivers(hawkes_run):
    rng = np.random.default_rng(0)
    table = {"time": np.sort(rng.uniform(0, 100, 60)), "mark": rng.uniform(0, 3, 60)}
    events = chd.read_events(table, mark_bins=[1, 2])
    run = dataclasses.replace(hawkes_run, encoding=Encoding(events.mark_names), test=events)
    answers = chd.why(run, events)
    listed = answers.to_frame().filter(pl.col("cause_mark") < 1, pl.col("mark").is_between(1, 2))
    cases = answers.drivers().filter(cause="< 1", effect="[1, 2)")["cases"].item()
    assert cases == listed["target"].n_unique() > 0


def test_no_answers_can_be_printed_and_saved(run, log, tmp_path):
    nothing = chd.why(run, log, rows=5)[:0]
    assert repr(nothing) == "No answers."
    nothing.save(tmp_path / "why.csv")
    nothing.save(tmp_path / "why.html")
    assert pl.read_csv(tmp_path / "why.csv").is_empty()
    assert parse_page_data((tmp_path / "why.html").read_text())["answers"]["event"] == []


def test_moments_have_no_drivers(run, log):
    with pytest.raises(chd.InputError, match="not moments"):
        chd.why(run, log, at=("0", 5)).drivers()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--drivers=log.csv", "would replace the data"),
        ("--drivers=out.csv --output=./OUT.csv", "would replace the output"),
        ("--drivers=out.html", "--drivers writes a table"),
        ("--drivers=out.txt", "must end in one of"),
        ("--drivers=out.csv --at=0,1", "not moments"),
    ],
)
def test_a_bad_drivers_file_is_refused_before_training(
    flags, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text("time\n1\n2\n")
    assert main.main(["why", "--data=log.csv", *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


def test_chd_runs_each_command(capsys):
    for name in main.COMMANDS:
        assert main.main([name, "--help"]) == 0
        assert "--data" in capsys.readouterr().out
        assert f"\n  {name} " in main.__doc__
    assert main.main(["wyh"]) == 2
    assert "'wyh' is no command" in capsys.readouterr().err


def test_help_loads_no_large_library():
    code = "import sys, chd_jax.cli.main as c; c.main([]); print({'jax', 'numpy'} & {*sys.modules})"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "chd why --data=log.csv" in output
    assert output.endswith("set()\n")


def test_the_docs_example_runs(run, log, tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs" / "why.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(chd, "fit", lambda *_, **__: run)
    log.to_frame().drop("row").write_csv("log.csv")
    names = {}
    exec(code.replace('"deploy", "error"', '"trigger", "effect"'), names)
    pyplot.close("all")
    assert re.search(r"\nThis effect is explained by a trigger ", repr(names["answer"]))
    assert Path("report.html").exists()

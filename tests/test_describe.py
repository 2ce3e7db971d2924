import csv
import itertools
import json
import os
import subprocess
import sys
from datetime import datetime

import numpy as np
import pytest

from chd_jax.cli.describe import main
from chd_jax.data.read_events import read_events
from chd_jax.data.summary import describe, describe_columns


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("user,time,mark\na,0,x\nb,100,y\na,1,x\na,1,{y}\na,60,x\n")
    return path


def test_json(log, capsys):
    assert main([f"--data={log}", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    expected = {"sequences": 2, "events": 5, "marks": 3, "ties": 1, "mean_gap": 20, "median_gap": 1}
    assert {key: summary[key] for key in expected} == expected
    assert summary["mark_counts"] == {"x": 3, "y": 1, "{y}": 1}


def test_text(log, capsys):
    assert main([f"--data={log}", "--sequence="]) == 0
    text = capsys.readouterr().out
    assert "Sequences  1 " in text
    assert "mean 25," in text
    assert "20.0%  {y}" in text


def test_sequences_without_gaps_are_counted():
    summary = describe(read_events([[], [1.0], []]))
    assert (summary["empty_sequences"], summary["single_event_sequences"]) == (2, 1)
    assert summary["mean_gap"] is None


@pytest.mark.parametrize("argv", [[], ["--data=no/such/log.csv"]])
def test_bad_input_exits_with_one_line(argv, capsys):
    assert main(argv) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)


def test_the_command_imports_neither_jax_nor_pandas(log):
    command = [sys.executable, "-X", "importtime", "-m", "chd_jax.describe", f"--data={log}"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not {"jax", "pandas"} & set(imports.split())


@pytest.mark.parametrize(
    ("path", "flags", "counts"),
    [
        ("stackoverflow", "", (4468, 327_487, 22)),
        ("yelp/events.csv.gz", "", (5044, 608_598, 3)),
        ("retweet/events.csv", "", (100, 395_087, 3)),
        ("taobao", "", (2000, 115_397, 17)),
        ("logs/sepsis.csv", "", (1050, 15_214, 16)),
        ("logs/helpdesk.csv", "", (4580, 21_348, 14)),
        ("logs/earthquakes.csv", "--mark=magnitude --mark_bins=1.5,2", (1, 21_291, 3)),
        ("logs/bgl.csv", "--time=Timestamp --mark=EventId", (1, 2000, 120)),
        ("formats/easytpp.json", "", (8, 298, 3)),
        ("formats/easytpp_with_empty_sequences.pkl", "", (900, 14_748, 7)),
        ("formats/ifl_wikipedia.npz", "", (1000, 157_471, 8227)),
    ],
)
def test_real_counts(shared_data, capsys, path, flags, counts):
    assert main([f"--data={shared_data / path}", "--json", *flags.split()]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["sequences"], summary["events"], summary["marks"]) == counts


def test_real_gaps_agree_with_the_standard_library(shared_data):
    path = shared_data / "logs/sepsis.csv"
    with path.open(newline="") as file:
        events = sorted(
            (row["case:concept:name"], datetime.fromisoformat(row["time:timestamp"]).timestamp())
            for row in csv.DictReader(file)
        )
    gaps = [b[1] - a[1] for a, b in itertools.pairwise(events) if a[0] == b[0]]
    summary = describe(read_events(path))
    assert (summary["ties"], summary["mean_gap"]) == (gaps.count(0), pytest.approx(np.mean(gaps)))


def test_the_columns_and_their_roles_come_first(log, capsys):
    assert main([f"--data={log}", "--mark="]) == 0
    first = capsys.readouterr().out.splitlines()[0]
    assert first == "Columns    sequence from 'user', time from 'time', no mark"
    assert describe_columns(read_events([[1]])) == "a sequence a row, time from 'time', no mark"


def test_marks_that_the_console_lacks_are_escaped(tmp_path):
    (tmp_path / "log.csv").write_text("time,mark\n1,退款é\n", encoding="utf-8")
    command = [sys.executable, "-m", "chd_jax.describe", f"--data={tmp_path / 'log.csv'}"]
    console = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, capture_output=True, check=True, env=console)
    assert r"\u9000\u6b3eé" in done.stdout.decode("cp1252")

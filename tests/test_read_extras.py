import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

from chd_jax.cli.describe import main
from chd_jax.data.read_events import read_events
from chd_jax.data.summary import describe
from chd_jax.errors import InputError

LOG = {
    "user": ["b", "a", "a"],
    "time": [5, 2, 1],
    "event": ["pay", "pay", "open"],
    "size": [9400, None, 3],
    "shop_id": ["x", "NA", None],
}


def to_lists(columns):
    return {name: values.to_list() for name, values in columns.items()}


@pytest.fixture(params=["csv", "parquet", "ndjson", "json", "dict", "polars", "pandas"])
def source(request, tmp_path):
    frames = {"dict": dict, "polars": pl.DataFrame, "pandas": pd.DataFrame}
    if request.param in frames:
        return frames[request.param](LOG)
    getattr(pl.DataFrame(LOG), f"write_{request.param}")(path := tmp_path / f"a.{request.param}")
    return path


def test_extras_follow_their_events(source):
    events = read_events(source, attributes=["size", "shop_id"], keep="shop_id,event")
    assert to_lists(events.attributes) == {"size": [3, None, 9400], "shop_id": [None, "NA", "x"]}
    assert [values.dtype for values in events.attributes.values()] == [pl.Float64, pl.String]
    assert to_lists(events.kept) == {"shop_id": [None, "NA", "x"], "event": ["open", "pay", "pay"]}
    assert events.kept["shop_id"].dtype == pl.String
    assert events.options == {"attributes": ["size", "shop_id"], "keep": ["shop_id", "event"]}
    assert events.to_frame().columns == ["sequence", "row", "time", "mark"]
    part = events.select(np.array([1, 0]), end=np.array([1, 1]))
    assert to_lists(part.attributes)["size"] == [9400, 3]
    assert to_lists(part.kept)["event"] == ["pay", "open"]


def test_marks_are_joined_from_several_columns(source):
    events = read_events(source, mark="event+shop_id")
    assert events.to_frame()["mark"].to_list() == ["open+", "pay+NA", "pay+x"]
    assert (events.columns["mark"], events.unused) == ("event+shop_id", ("size",))
    assert read_events(source, mark="event+user+time").mark_names[0] == "open+a+1"


def test_a_name_with_a_plus_is_one_column():
    log = {"time": [1], "a+b": ["x"], "a": ["y"], "b": ["z"], "c+": [4]}
    events = read_events(log, mark="a+b", keep=["c+"])
    assert (events.mark_names, to_lists(events.kept)) == (("x",), {"c+": [4]})


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1.5", "", "NA", "NaN", "null", "-inf", "1e999", " 2 "], [1.5, *[None] * 6, 2]),
        (["NA", "1.234,5", "2"], [None, 1234.5, 2]),
        (["1,234,567", "", "1,000"], [1234567, None, 1000]),
        ([1.5, np.nan, np.inf], [1.5, None, None]),
        (["", "NA"], [None, None]),
        (["1", "high", "NA", " "], ["1", "high", "NA", None]),
        (["é", "e\u0301"], ["é", "é"]),
        (np.array([True, False]), ["true", "false"]),
    ],
)
def test_an_attribute_is_numbers_or_text(values, expected):
    found = read_events({"time": range(len(values)), "x": values}, attributes="x").attributes["x"]
    assert found.to_list() == expected
    assert found.dtype == (pl.String if isinstance(expected[0], str) else pl.Float64)


def test_the_decimal_mark_of_an_attribute_is_settled_as_that_of_times(tmp_path):
    (tmp_path / "a.csv").write_text("time;x;y\n1;1,234;1.234\n2;;\n3;2;2.500\n")
    events = read_events(tmp_path / "a.csv", attributes="x,y")
    assert to_lists(events.attributes) == {"x": [1.234, None, 2], "y": [1.234, None, 2.5]}
    with pytest.raises(InputError, match=r"x '1,234' in row 1 .* could be 1234 or 1\.234"):
        read_events({"time": [1, 2], "x": ["", "1,234"]}, attributes="x")


def test_kept_columns_keep_their_types():
    frame = pl.DataFrame({"time": [2, 1], "n": [2**60, None], "tags": [["a"], []]})
    assert to_lists(read_events(frame, keep="n,tags").kept) == {
        "n": [None, 2**60],
        "tags": [[], ["a"]],
    }
    nullable = pd.DataFrame({"time": [2, 1], "n": pd.array([2**60, None], "Int64")})
    assert to_lists(read_events(nullable, keep="n").kept) == {"n": [None, 2**60]}


def test_extras_of_lists_nested_keys_and_pickled_splits(tmp_path):
    log = {"time": [[1, 2], [], [3]], "x": [[5, 6], [], [7]], "group": ["a", "b", "c"]}
    events = read_events(log, attributes="x,group")
    assert to_lists(events.attributes) == {"x": [5, 6, 7], "group": ["a", "a", "c"]}
    (tmp_path / "a.jsonl").write_text('{"time": 1}\n{"time": 2, "p": {"size": 4}}')
    nested = read_events(tmp_path / "a.jsonl", attributes="p.size")
    assert to_lists(nested.attributes) == {"p.size": [None, 4]}
    event = {"time_since_start": 0, "type_event": 0}
    splits = {"train": [[], [event | {"x": 1}]], "test": [[event | {"x": 2.5}]]}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(splits))
    assert to_lists(read_events(tmp_path / "a.pkl", attributes="x").attributes) == {"x": [2.5, 1]}


def test_remembered_attributes_must_exist_and_kept_columns_need_not():
    like = read_events(LOG, attributes="size", keep="shop_id,event").options
    later = read_events({"time": [1], "Size": [2], "event": ["pay"]}, like=like)
    assert (to_lists(later.attributes), to_lists(later.kept)) == ({"size": [2]}, {"event": ["pay"]})
    with pytest.raises(InputError, match=r"no column 'size'.*--attributes"):
        read_events({"time": [1]}, like=like)
    assert read_events({"time": [1]}, like=like, attributes=[]).attributes == {}
    with pytest.raises(InputError, match=r"no column 'note'.*--keep"):
        read_events(LOG, keep="note")


def test_duplicates_agree_with_a_set_of_rows():
    rng = np.random.default_rng(0)
    log = pl.DataFrame({name: rng.integers(4, size=200) for name in ("case", "time", "mark", "x")})
    log = log.with_columns(pl.col("x").replace(0, None))
    assert describe(read_events(log, attributes="x"))["duplicates"] == 200 - len(set(log.rows()))
    plain = len(set(log.drop("x").rows()))
    assert describe(read_events(log, keep="x"))["duplicates"] == 200 - plain
    assert describe(read_events([[1], [1], [2, 3]]))["duplicates"] == 0


def test_describe_lists_unused_columns_with_their_flags(tmp_path, capsys):
    (log := tmp_path / "a.csv").write_text("case,time,mark,{a},b,c\nu,1,x,1,2,3\nu,1,x,1,2,4\n")
    assert main([f"--data={log}", "--attributes=b", "--keep=c"]) == 0
    text = capsys.readouterr().out
    assert "mark from 'mark', attribute 'b', kept 'c'\n" in text
    assert "Duplicates 1\n" in text
    assert "Attribute  'b', a number\nUnused     '{a}'\n" in text
    assert "--attributes=A,B" in text
    assert main([f"--data={log}", "--attributes=b,c", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["duplicates"], summary["unused_columns"]) == (0, ["{a}"])

import gzip
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from chd_jax.data.read_events import read_events
from chd_jax.errors import InputError
from chd_jax.io import json_records, tables

CLEAN = "sequence,time,mark\nb,2.5,x\na,1,y\na,1234.25,x\n"
COLUMNS = {"sequence": ["b", "a", "a"], "time": [2.5, 1, 1234.25], "mark": ["x", "y", "x"]}
EXPECTED = [("a", 1, 1.0, "y"), ("a", 2, 1234.25, "x"), ("b", 0, 2.5, "x")]
RECORDS = pl.DataFrame(COLUMNS, strict=False).to_dicts()


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_events(path, **options)

    return read


def get_rows(events):
    return events.to_frame().rows()


RESAVINGS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands commas": CLEAN.replace("1234.25", '"1,234.25"'),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": '\ufeff"' + CLEAN.replace(",", '";"').replace("\n", '"\n"')[:-1],
    "spaces before quotes": CLEAN.replace(",x", ', "x"').replace(",mark", ', "mark"'),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": 'Events by time, on a 5" screen\n\n' + CLEAN,
    "export details": "sep=,\nDate,2024-01-31\nUser,Ada\n,,\n" + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in the data": CLEAN.replace("x\n", "x,\n"),
    "other names": CLEAN.replace("sequence,time,mark", "Case ID,TimeStamp,EVENT_TYPE"),
    "xes": CLEAN.replace("sequence,time,mark", "case:concept:name,time:timestamp,concept:name"),
    "wrapped header": 'sequence,"a\nnote",time,mark\nb,7,2.5,x\na,8,1,y\na,9,1234.25,x',
    "other columns": 'n,mark,n,time,sequence\n1,x,"a,\nb",2.5,b\n2,y,,1,a\n3,x,,1234.25,a',
}


@pytest.mark.parametrize("name", RESAVINGS)
def test_a_resaved_csv_gives_the_same_events(read, name):
    assert get_rows(read(RESAVINGS[name])) == EXPECTED


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log [1].CSV", CLEAN),
        ("log.tsv", RESAVINGS["tabs"]),
        ("log [1].jsonl", "\n\n".join(map(json.dumps, RECORDS))),
        ("lines.json", "\n".join(map(json.dumps, RECORDS))),
        ("array.json", json.dumps(RECORDS, indent=1)),
    ],
    ids=lambda value: value[:14],
)
def test_text_files_plain_and_gzipped(read, name, content, pack):
    assert (
        get_rows(read(pack(content.encode()), name + ("" if pack is bytes else ".gz"))) == EXPECTED
    )


def test_parquet(tmp_path):
    pl.DataFrame(RECORDS).write_parquet(tmp_path / "log [1].parquet")
    assert get_rows(read_events(tmp_path / "log [1].parquet")) == EXPECTED


def test_json_lines_in_batches_whose_types_differ(read, monkeypatch):
    monkeypatch.setattr(json_records, "_BATCH_BYTES", 8)
    events = read('{"time": 1, "mark": 7}\n\n\n{"time": 1.5, "mark": "007"}\n\n', "log.jsonl")
    assert get_rows(events) == [("0", 0, 1.0, "7"), ("0", 1, 1.5, "007")]


@pytest.mark.parametrize(
    "source",
    [
        COLUMNS,
        {name: np.array(values) for name, values in COLUMNS.items()},
        {name: np.array(values, object) for name, values in COLUMNS.items()},
        pl.DataFrame(RECORDS),
        pl.DataFrame(RECORDS).to_numpy(structured=True),
        pl.LazyFrame(RECORDS).cast({"mark": pl.Categorical, "time": pl.Decimal(9, 2)}),
        pd.DataFrame(COLUMNS, index=[7, 7, 3]),
        pd.DataFrame(COLUMNS).astype({"mark": "category", "time": "Float32"}),
        pd.DataFrame(COLUMNS).set_index(["sequence", "time"]),
    ],
)
def test_frames_and_arrays(source):
    assert get_rows(read_events(source)) == EXPECTED


def test_an_array_of_times_is_one_sequence_with_one_mark():
    assert get_rows(read_events(np.array([3, 1]))) == [("0", 1, 1, "event"), ("0", 0, 3, "event")]


@pytest.mark.parametrize("kind", [list, np.array])
def test_a_list_of_arrays_keeps_its_empty_sequences(kind):
    events = read_events([kind([]), kind([1, 2]), kind([]), kind([0.5]), kind([])])
    assert events.lengths.tolist() == [0, 2, 0, 1, 0]
    assert events.times.tolist() == [1, 2, 0.5]


def test_names_stay_the_text_that_they_are(read):
    names = ["007", "7", "7.0", "$a_$", "<b>x</b>", "=1+1", "NA", "null", "退款"]
    events = read("sequence,time,mark\n" + "".join(f" {name} ,1,{name}\n" for name in names))
    assert events.sequence_ids.to_list() == list(events.mark_names) == names


def test_an_accent_has_one_spelling():
    assert read_events({"time": [1, 2], "mark": ["é", "e\u0301"]}).mark_names == ("é",)


def test_whole_floats_are_named_as_integers():
    assert read_events({"time": [1, 2], "mark": [2.0, 0.5]}).mark_names == ("0.5", "2")


def test_named_columns_win_and_can_be_none(read):
    log = "user,Time,date,event\nu,1,5,x\nv,2,4,y\n"
    events = read(log, sequence="", time="time", mark="user")
    assert get_rows(events) == [("0", 0, 1, "u"), ("0", 1, 2, "v")]
    assert events.options == {"sequence": "", "time": "time", "mark": "user"}
    assert read(log, time="date", mark="").mark_names == ("event",)
    assert read(log, time="date", sequence="event").mark_names == ("event",)


def test_a_column_that_is_passed_over_is_mentioned(read, caplog):
    read("who,time,mark\nu,1,x\n", sequence="")
    assert not caplog.text
    read("who,time,mark\nu,1,x\n")
    assert "'who', pass --sequence=NAME" in caplog.text


def test_bins_hold_their_lower_edge_and_keep_the_number():
    log = {"time": [1, 2, 3, 4], "mark": [2.0, 1.9, 7.5, 3.5]}
    events = read_events(log, mark_bins=["2", "3.5", "1e1"])
    assert events.mark_names == ("< 2", "[2, 3.5)", "[3.5, 10)", ">= 10")
    assert events.marks.tolist() == [1, 0, 2, 2]
    assert events.given["mark"].to_list() == log["mark"]
    assert json.dumps(events.options) == '{"mark_bins": [2.0, 3.5, 10.0]}'
    assert read_events(log, mark_bins=np.array([2, 3.5, 10])).mark_names == events.mark_names


def test_like_applies_where_it_fits(read):
    like = {"time": "when", "mark": "size", "time_format": "%d/%m/%Y", "mark_bins": [2.0]}
    same = read("when,size,type\n02/01/1970,3,x\n", like=like)
    assert (same.times.tolist(), same.marks.tolist(), same.options) == ([86400], [1], {})
    other = read("time,mark\n1970-01-03,1\n", like=like)
    assert (other.times.tolist(), other.mark_names) == ([2 * 86400], ("< 2", ">= 2"))
    explicit = read("when,size\n02/01/1970,3\n", like=like, time_format="%m/%d/%Y", mark_bins=[])
    assert (explicit.times.tolist(), explicit.mark_names) == ([31 * 86400], ("3",))
    assert len(read("user,time\nu,1\nv,2\n", like={"sequence": ""}).lengths) == 1


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("when,what\n1,x\n", {}, "--time=NAME.*columns: 'when', 'what'"),
        ("date,Time\n1,2\n", {}, r"time \('date', 'Time'\).*--time=NAME"),
        ("user,session,time\n1,2,3\n", {}, "--sequence=NAME"),
        ("time,time\n1,2\n", {}, "rename one"),
        (CLEAN, {"mark": "kind"}, "no column 'kind'.*columns: 'sequence'"),
        (CLEAN, {"time": ""}, "needs times"),
        (CLEAN + "a,,x\n", {}, "time in row 3 .* is empty"),
        (CLEAN + "a,soon,x\n", {}, "time 'soon' in row 3"),
        (CLEAN + "a,NaN,x\n", {}, "time 'NaN' in row 3"),
        (CLEAN + "a,1\n", {}, "mark in row 3 .* is empty"),
        (CLEAN + " ,1,x\n", {}, "sequence in row 3 .* is empty"),
        (CLEAN + "a,1,5,x\n", {}, "Row 3 .* more fields"),
        (CLEAN + 'a,1,"x\na,2,y\n', {}, 'stray "'),
        (CLEAN, {"mark_bins": [1]}, "mark 'x' in row 0"),
        (CLEAN, {"mark_bins": [2, 1]}, "rising numbers"),
        (CLEAN, {"mark_bins": ["low"]}, "rising numbers"),
        ("time,size\n1,2\n", {"mark_bins": [1]}, "--mark=NAME"),
        (CLEAN.replace("x", "é").encode("latin1"), {}, "UTF-8"),
        (CLEAN.encode("utf-16"), {}, "UTF-8"),
        ("", {}, "no events"),
        ("time,mark\n", {}, "no events"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], {"name": "a.csv.gz"}, "is whole"),
        (CLEAN, {"name": "a.parquet"}, "is whole"),
        (CLEAN, {"name": "a.pkl.gz"}, "Not a gzipped file"),
        (CLEAN, {"name": "a.tar"}, "as CSV"),
        (CLEAN, {"name": "a.xlsx"}, "what its extension says"),
        ('{"time": 1}\n\n{"time": NaN}\n', {"name": "a.jsonl"}, "Line 3 .* not valid JSON"),
        ('[\n{"time": 1},\n{"ti', {"name": "a.json"}, "Line 3 .* not valid JSON"),
        ("[]", {"name": "a.json"}, "no events"),
    ],
)
def test_a_bad_file_gets_an_error_that_names_the_cause(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("no/such/log.csv", "no file or directory"),
        (3, "not int"),
        ([], "no events"),
        ([[], []], "no events"),
        ([1, [2]], "plain values"),
        ([True, False], "'True' in row 0"),
        ([1.0, np.nan], "row 1"),
        ([1, None], "row 1 .* is empty"),
        (np.ma.array([1, 2], mask=[False, True]), "row 1 .* is empty"),
        ({"time": [1, 2], "mark": ["x", pd.NA]}, "mark in row 1"),
        ({"time": [1], "mark": pl.Series([{"a": 1}])}, "one plain value"),
        ({"seq_idx": [0, 0], "time": [[1], [2]]}, "repeats an earlier id"),
        ({"time": 1}, "list or an array"),
        ({"time": [1, 2], "mark": ["x"]}, "2 times, 1 marks"),
        ({"time": [[1], [2, 3]], "mark": [["x"], ["y"]]}, "Sequence 1 .* has 2 times"),
        ({"time": [1], "mark": [["x"]]}, "one plain value"),
        (pd.DataFrame({"time": [1, 2], "mark": ["x", None]}), "mark in row 1"),
        (pd.DataFrame({"time": [1, 2], "user": [1, np.nan]}), "sequence in row 1"),
        (pd.DataFrame({"time": pd.to_datetime(["2024-01-01", None])}), "time in row 1"),
    ],
)
def test_bad_values_get_an_error_that_names_the_cause(source, message):
    with pytest.raises(InputError, match=message):
        read_events(source)


def test_too_many_events_are_refused(read, monkeypatch):
    with pytest.raises(InputError, match="limit"):
        read_events(np.broadcast_to(0.0, tables.MAX_EVENTS + 1))
    monkeypatch.setattr(tables, "MAX_EVENTS", 2)
    for attempt in (
        lambda: read(CLEAN),
        lambda: read("\n".join(map(json.dumps, RECORDS)), "log.jsonl"),
        lambda: read_events(pl.DataFrame(RECORDS)),
        lambda: read_events([[1, 2], [3]]),
    ):
        with pytest.raises(InputError, match="limit is 2"):
            attempt()

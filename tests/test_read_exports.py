"""Small logs of our own, each with a trait that real exports have."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from chd_jax.data.read_events import read_events
from chd_jax.data.summary import describe
from chd_jax.errors import InputError

EXPORTS = Path(__file__).parent / "fixtures" / "exports"
USUAL = (40, 4, 3, 44.03)
DAY = 86_400


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", **options):
        (tmp_path / name).write_bytes(content.encode())
        return read_events(tmp_path / name, **options)

    return read


def get_marks(events):
    return events.to_frame().sort("row")["mark"].to_list()


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("tsv_inch1.tsv", {}, USUAL),
        (
            "event_viewer.csv",
            {"time": "Date and Time", "sequence": "Source", "mark": "Event ID"},
            USUAL,
        ),
        ("influx.csv", {}, (40, 4, 3, 44.03)),
        ("headerless.csv", {}, (40, 1, 3, 42.64)),
        ("headerless.csv", {"time": "column_2", "mark": "column_1"}, (40, 1, 3, 42.64)),
        ("stamps_only.txt", {}, (10, 1, 1, 44)),
        ("salesforce_compact.csv", {}, USUAL),
        ("yyyymm.csv", {"time_format": "%Y%m"}, (4, 1, 2, 92 * DAY / 3)),
        ("colon_ms.csv", {"time_format": "%Y-%m-%d %H:%M:%S:%f"}, USUAL),
        ("no_year.csv", {"time_format": "%m-%d %H:%M:%S.%f"}, USUAL),
        ("order_user.csv", {"sequence": "order_id"}, (6, 3, 2, 5 / 3)),
        ("date_hour.csv", {"time": "date+time_of_day"}, (3, 1, 2, DAY / 2)),
        ("created.csv", {"time": "clicked_at"}, (2, 1, 2, 3600)),
        ("label.csv", {"mark": "api_call"}, (3, 1, 3, 1)),
        ("ga4.csv", {"time": "event_timestamp", "sequence": "user_pseudo_id"}, (40, 4, 3, 44.03)),
        ("mark_spellings.csv", {"mark": "event"}, (6, 1, 5, 1)),
        (
            "mixpanel_nested.jsonl",
            {"time": "properties.time", "sequence": "properties.distinct_id"},
            USUAL,
        ),
        ("array_mixed.json", {}, USUAL),
        ("bom.jsonl", {}, USUAL),
        ("floatid.json", {}, (3, 3, 1, None)),
        ("easytpp_endmark.json", {}, USUAL),
    ],
)
def test_exports_are_read_and_read_again_by_their_columns(caplog, name, options, expected):
    events = read_events(EXPORTS / name, **options)
    summary = describe(events)
    found = tuple(summary[key] for key in ("events", "sequences", "marks", "mean_gap"))
    assert found == (*expected[:3], expected[3] and pytest.approx(expected[3], rel=3e-4))
    assert events.sources == ((EXPORTS / name).resolve(),)
    caplog.clear()
    again = read_events(EXPORTS / name, like={**events.columns, **events.options})
    assert again.to_frame().equals(events.to_frame())
    assert again.columns == events.columns
    assert not caplog.text or "look alike" in caplog.text


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("spark_escape.csv", {}, 'Line 7 has a stray ".*""'),
        ("tsv_stray_quotes.tsv", {}, 'Line 7 has a stray "'),
        ("headerless.csv", {"time": "83"}, "no column '83'.*'column_1', 'column_2'"),
        ("yyyymm.csv", {}, "like dates.*'202311'.*--time_format=%Y%m.*'date'"),
        ("impossible_date.csv", {}, "'20240230' in row 4.*--time_format=number"),
        ("order_user.csv", {}, "'user', 'order_id'.*--sequence=NAME"),
        ("date_hour.csv", {}, r"'date', 'time_of_day'.*--time=NAME\+NAME"),
        ("created.csv", {}, "'created_at', 'clicked_at'.*--time=NAME"),
        ("label.csv", {}, "'label', 'api_call'.*--mark=NAME"),
        ("ga4.csv", {"time": "event_timestamp"}, "'user_id'.*--sequence"),
        ("mark_spellings.csv", {}, "'Buy', 'buy', 'view', 'view.', 'ｖｉｅｗ'.*--mark='event'"),
        ("gaps_as_times.json", {}, "not in order.*--time='event_time'"),
        ("ifl_torchsave.pkl", {}, "torch.save file.*torch.load"),
    ],
)
def test_doubtful_exports_get_a_message_with_the_remedy(name, options, message):
    with pytest.raises(InputError, match=message):
        read_events(EXPORTS / name, **options)


def test_a_start_and_a_completion_are_different_marks(read):
    events = read_events(EXPORTS / "lifecycle.csv")
    assert (len(events), len(events.mark_names)) == (80, 6)
    assert get_marks(events)[:2] == ["scroll+start", "scroll+complete"]
    assert (
        read_events(EXPORTS / "lifecycle.csv", like=events.columns).mark_names == events.mark_names
    )
    assert len(read_events(EXPORTS / "lifecycle.csv", mark="concept:name").mark_names) == 3
    assert get_marks(read("time,activity,lifecycle\n1,a,complete\n2,b,complete\n")) == ["a", "b"]


def test_a_column_vector_is_one_sequence():
    assert read_events(EXPORTS / "spikes_column.npz").lengths.tolist() == [200]


def test_only_easytpps_last_mark_ends_observation():
    assert len(read_events({"time": [[1, 2]], "mark": [[1, -1]]})) == 2
    events = read_events({"time": [[1, 2, 3], [4]], "type_event": [[-1, 0, -1], [-1]]})
    assert (events.lengths.tolist(), get_marks(events)) == ([2, 0], ["-1", "0"])


def test_lists_out_of_order_are_sorted_with_a_warning_once_their_column_is_named(caplog):
    assert (
        read_events(EXPORTS / "gaps_as_times.json", time="event_time").compute_gaps() >= 0
    ).all()
    assert "not in order" in caplog.text
    caplog.clear()
    assert read_events({"arrival_times": [[3, 2, 1]]}).times.tolist() == [1, 2, 3]
    assert not caplog.text


@pytest.mark.parametrize("frame", [dict, pl.DataFrame, pd.DataFrame])
def test_frames_are_asked_the_same_questions(frame):
    with pytest.raises(InputError, match="'label', 'api_call'"):
        read_events(frame(pl.read_csv(EXPORTS / "label.csv").to_dict(as_series=False)))


def test_columns_that_fit_no_role_raise_no_question():
    rows = np.arange(60)
    log = {"user": rows % 6, "date": rows, "type": rows % 3, "event_id": rows, "shop_id": rows % 2}
    log |= {"price": rows % 7 / 2, "note": [f"note {i}" for i in rows], "paid": rows % 2 == 0}
    assert read_events(log).columns == {"sequence": "user", "time": "date", "mark": "type"}


def test_the_columns_of_lists_leave_a_tables_sequences_alone():
    like = read_events([[1, 2], [3]]).columns
    assert len(read_events({"user": ["a", "b"], "time": [1, 2]}, like=like).lengths) == 2


def test_ids_that_look_alike_stay_apart_with_a_warning(caplog):
    assert len(read_events({"user": ["ann", "Ann", "bob"], "time": [1, 2, 3]}).lengths) == 3
    assert "ids look alike ('Ann', 'ann')" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.csv", " \n,,\n", "no events"),
        ("log.json", '[{"time": 1},\n]', r"Line 1 is not valid JSON .*trailing comma"),
        ("log.json", '[{"time": 1},\n{"time" 2}]', "Line 2 is not valid JSON"),
        ("log.json", '[{"time": 1, "user": {"id": 1}}]', "user.id"),
        ("log.json", "[[1, 2], [3]]", "each is an object"),
    ],
)
def test_odd_files_get_a_true_message(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_a_bad_value_is_blamed_on_its_column(read):
    with pytest.raises(InputError, match=r"row 0 .* is empty.*'session_id'; --sequence=NAME"):
        read("session_id,time\n,1\n")


@pytest.mark.parametrize(
    "note",
    ['"a, ""b""\nc, d, e"', '"1\n2"', '"\n\n"', '5" x', ' "a, b"', '"C:\\dir\\"', "x" * 200_000],
    ids=range(7),
)
@pytest.mark.parametrize("layout", ["{n},{t},{m}", "{t},{n},{m}", "{t},{m},{n}"])
def test_free_text_loses_no_row(read, layout, note):
    rows = [("note", "time", "mark"), (note, 1, "a"), ("", 2, "b"), (note, 3, "c")]
    events = read("\n".join(layout.format(n=n, t=t, m=m) for n, t, m in rows))
    assert (events.times.tolist(), get_marks(events)) == ([1, 2, 3], ["a", "b", "c"])


def test_quotes_that_swallow_one_row_far_down_are_found(tmp_path):
    text = "time,mark,note\n" + "1,a,x\n" * 50_000 + '2,a,"open\n3,b,12"\n4,a,x\n'
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(text.encode()))
    with pytest.raises(InputError, match="Line 50002 has a stray"):
        read_events(tmp_path / "log.csv.gz")


def test_decimal_commas_are_not_taken_for_an_unnamed_column(read):
    with pytest.raises(InputError, match="more fields"):
        read("time,mark\n1,5,log in\n2,5,log out\n")


def test_pandas_numbered_header_is_a_header_when_it_is_asked_for(read):
    assert read("0,1\na,5\nb,6\n", time="1", mark="0").times.tolist() == [5, 6]


@pytest.mark.parametrize(
    ("times", "time_format", "gap"),
    [
        (["09:00:00:5 14.3.2024", "09:00:01:25 14.3.2024"], "%H:%M:%S:%f %d.%m.%Y", 0.75),
        (["20240314090000500", "20240314090001250"], "%Y%m%d%H%M%S%f", 0.75),
        ([2024013123, 2024020100], "%Y%m%d%H", 3600),
        (["Feb 28 10:00", "Mar  1 10:00"], "%b %d %H:%M", DAY),
        (["Feb 28 10:00", "Feb 29 10:00", "Mar  1 10:00"], "%b %d %H:%M", DAY),
    ],
)
def test_formats_that_python_reads(times, time_format, gap):
    assert set(read_events(times, time_format=time_format).compute_gaps()) == {gap}


def test_dates_without_years_cannot_cross_new_year():
    with pytest.raises(InputError, match="Add their years"):
        read_events(["12-31", "01-01"], time_format="%m-%d")


def test_keys_of_an_unused_field_get_no_columns(read):
    records = [{"time": i, "mark": "a", "extra": {f"key{i}": 1}} for i in range(16_000)]
    assert len(read(json.dumps(records), "log.json")) == 16_000


@pytest.mark.parametrize("layout", ["[{}]", "{}"])
@pytest.mark.parametrize("before", [0, 10_001])
def test_deep_json_gets_a_message(read, layout, before):
    records = ['{"time": 0}'] * before + ['{"time": 1, "x": ' + "[" * 9999 + "]" * 9999 + "}"]
    with pytest.raises(InputError, match="nested too deeply"):
        read(layout.format((",\n" if "[" in layout else "\n").join(records)), "log.json")


def test_json_too_deep_for_the_stack_gets_the_same_message(read):
    with pytest.raises(InputError, match="nested too deeply"):
        read('{"a":' * 200_000 + "1" + "}" * 200_000, "log.json")


def test_reviews_with_keys_of_their_own_are_not_yelps(read):
    review = {"review_id": 1, "user_id": "u", "business_id": "b", "stars": 5, "date": 1}
    own = json.dumps(review | {"mark": "edit"})
    assert read(own, "log.json").to_frame().rows() == [("u", 0, 1, "edit")]
    assert get_marks(read(json.dumps(review | {"cool": 7}), "log.json", mark="cool")) == ["7"]
    yelp = read(json.dumps(review), "log.json", like={"sequence": "case"})
    assert yelp.sequence_ids.to_list() == ["b"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_called_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", "-"):
        with pytest.raises(InputError, match="is a pipe"):
            read_events(path)


def test_sources_are_all_the_files_that_were_read(tmp_path, monkeypatch):
    files = {"time-train.txt": "1", "event-train.txt": "1", "badges.csv": "id,name\n1,a"}
    files |= {"time-test.txt": "2", "event-test.txt": "1"}
    for name, text in (files | {"notes.md": ""}).items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    assert sorted(read_events(".").sources) == sorted(tmp_path.resolve() / name for name in files)
    assert read_events([1, 2]).sources == ()

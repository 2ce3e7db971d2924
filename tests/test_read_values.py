"""Impossible times, rounded numbers, and the types that frames hold."""

import datetime
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest

from chd_jax.data.read_events import read_events
from chd_jax.data.summary import describe
from chd_jax.errors import InputError

SECONDS = [1_741_944_600 + 3600 * i for i in range(20)]
DATES = [str(np.datetime64(x, "s")) for x in SECONDS]


@pytest.mark.parametrize(
    ("times", "odd"),
    [
        *(
            (DATES, f"{x}T00:00:00")
            for x in ("1970-01-01", "1754-08-30", "0001-01-01", "9999-12-31")
        ),
        (DATES, "0000-00-00T00:00:00"),
        (SECONDS, 0),
        (SECONDS, -1),
        (SECONDS, 1000 * SECONDS[3]),
        ([1000 * x for x in SECONDS], SECONDS[3]),
        ([np.datetime64(x, "s") for x in SECONDS], np.datetime64("1900-01-01T00:00:00")),
    ],
)
def test_impossible_times_are_refused_dropped_or_kept(times, odd):
    table = {"time": [*times[:3], odd, *times[3:]], "mark": [*"aaa", "odd", *"b" * 17]}
    with pytest.raises(InputError, match=r"1 of 21 .*2025-03-14 to 2025-03-15.* row 3 .*=drop"):
        read_events(table)
    events = read_events(table, outliers="drop", keep="mark")
    assert (events.dated, events.times.tolist(), events.mark_names) == (True, SECONDS, ("a", "b"))
    assert events.rows.tolist() == [0, 1, 2, *range(4, 21)]
    assert events.kept["mark"].to_list() == events.to_frame()["mark"].to_list()
    assert len(read_events(table, outliers="keep")) == 21


def test_placeholders_are_the_outliers_even_where_they_are_most_rows():
    events = read_events([*DATES, *["1970-01-01T00:00:00"] * 30], outliers="drop")
    assert events.times.tolist() == SECONDS


@pytest.mark.parametrize(
    "times",
    [
        [f"{year}-06-01" for year in (1755, 1811, 1857, 1906, 1933, *range(1940, 2025))],
        [f"{year}-01-01" for year in range(1950, 1991, 5)],
        [*DATES, "2019-01-01T00:00:00"],
        np.linspace(0, 3e9, 50),
    ],
)
def test_sparse_but_possible_times_are_read(times):
    assert len(read_events(times)) == len(times)


@pytest.mark.parametrize("spelling", ["1.58292E+14", "1,58292E+14", "1.6E+09", "2E+11"])
@pytest.mark.parametrize("role", ["user", "time"])
def test_numbers_that_a_spreadsheet_rounded_are_refused(role, spelling):
    with pytest.raises(InputError, match="was rounded"):
        read_events({"user": ["a", "b"], "time": ["1", "2"], role: [spelling] * 2})


def test_exact_numbers_in_exponent_notation_are_read():
    events = read_events({"user": ["1e+05", "12E45"], "time": ["1.741944600000000e+09", "2e+09"]})
    assert sorted(events.times) == [1_741_944_600, 2e9]


@pytest.mark.parametrize("missing", ["?", "-", "#N/A", "#DIV/0!", "\\N", "None", "unknown"])
def test_a_missing_marker_leaves_an_attribute_a_number(missing):
    events = read_events({"time": [1, 2, 3], "n": ["1", missing, "2"]}, attributes="n")
    assert events.attributes["n"].to_list() == [1, None, 2]


def test_a_mark_that_is_constant_in_each_sequence_is_questioned():
    table = {"case": [*"aabbcc"], "time": range(6), "category": [*"xxyyzz"], "state": [*"ststst"]}
    with pytest.raises(InputError, match="'category', 'state'"):
        read_events(table)


@pytest.mark.parametrize(
    "time_format",
    [
        *("%Y-%j %H:%M:%S", "%G-W%V-%u %H:%M:%S", "%Y %U %w %H%M%S", "%Y %W %a %X", "%c", "%x %X"),
        *("%Y-%m-%d %H:%M:%S %Z", "%A %d %B %Y %I:%M:%S %p", "%j %H:%M", "%d %H:%M", "%H:%M:%S"),
        *("%y%m%d%H", "%Y-%m-%d %H:%M:%S%z", "100%% %d.%m.%Y %Hh"),
    ],
)
def test_formats_give_the_gaps_that_python_does(time_format):
    dates = [datetime.datetime.fromtimestamp(x, datetime.UTC) for x in SECONDS[:5]]
    events = read_events([date.strftime(time_format) for date in dates], time_format=time_format)
    assert events.compute_gaps().tolist() == [3600] * 4


def test_years_roll_over_only_where_the_order_of_rows_shows_it():
    def read_days(days):
        return (read_events(days, time_format="%m-%d").compute_gaps() / 86_400).tolist()

    winter = ["12-29", "12-30", "12-31", "01-01", "01-02", "02-29"]
    assert read_days(winter) == read_days(winter[::-1]) == [1, 1, 1, 1, 58]
    assert read_days(["05-01", "03-01", "04-01", "03-02"]) == [1, 30, 30]
    with pytest.raises(InputError, match=r"'07-01' in row 3 .* another year"):
        read_days(["10-01", "10-02", "10-03", "07-01", "07-02", "07-03"])


def test_times_of_day_cannot_cross_midnight():
    with pytest.raises(InputError, match=r"'00:01' in row 3 .* starts over"):
        read_events(["23:57", "23:58", "23:59", "00:01", "00:02"], time_format="%H:%M")


def test_a_pandas_index_of_times_gives_the_times():
    index = pd.to_datetime(DATES[:3])
    for source in (pd.Series([*"aba"], index), pd.DataFrame({"event": [*"aba"]}, index)):
        events = read_events(source)
        assert (events.times.tolist(), events.marks.tolist()) == (SECONDS[:3], [0, 1, 0])
    sizes = pd.Series([0.5, 7.0, 2.5], index.rename("origin"), name="size")
    assert read_events(sizes).times.tolist() == SECONDS[:3]
    assert read_events(sizes, mark_bins=[5]).marks.tolist() == [0, 1, 0]
    assert read_events(pd.Series([1.0, 4.0])).times.tolist() == [1, 4]


@pytest.mark.parametrize("day", [datetime.date(2025, 3, 14), datetime.datetime(2025, 3, 14)])
@pytest.mark.parametrize(
    "clock", [datetime.time(9, 30, 0, 250_000), datetime.timedelta(seconds=34_200.25)]
)
def test_a_day_and_a_time_of_day_keep_the_fraction(day, clock):
    for build_frame in (pl.DataFrame, pd.DataFrame):
        events = read_events(build_frame({"day": [day], "clock": [clock]}), time="day+clock")
        assert events.times.tolist() == [SECONDS[0] + 0.25]


def test_durations_are_seconds_and_binary_ids_are_uuids():
    ids, waits = [uuid.UUID(int=2**127 + i) for i in range(2)], [datetime.timedelta(0, 1.5), None]
    for build_frame in (pl.DataFrame, pd.DataFrame, dict):
        frame = build_frame({"user": [x.bytes for x in ids], "time": [1, 2], "wait": waits})
        events = read_events(frame, attributes="wait")
        assert events.sequence_ids.to_list() == [str(x) for x in ids]
        assert events.attributes["wait"].to_list() == [1.5, None]
    assert read_events({"time": [1], "mark": ["é".encode()]}).mark_names == ("é",)


def test_describe_gives_the_first_and_last_local_time():
    summary = describe(read_events(["2025-03-14T09:30:00.5+01:00", "2025-07-01T10:00:00+02:00"]))
    assert summary["first_time"] == "2025-03-14T09:30:00.5+01:00"
    assert summary["last_time"] == "2025-07-01T10:00:00+02:00"

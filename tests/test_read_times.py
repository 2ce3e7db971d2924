from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

from chd_jax.data.read_events import read_events
from chd_jax.errors import InputError

SPELLINGS = [
    "%Y-%m-%d",
    "%Y-%m-%d %H:%M",
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M:%S.%f%z",
    "%Y-%m-%d %H:%M:%S,%f",
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y-%m-%d %H:%M:%S %z UTC",
    "%Y-%m-%d-%H.%M.%S.%f",
    "%Y/%m/%d %I:%M:%S %p",
    "%Y%m%d",
    "%Y%m%d%H%M%S",
    "%Y%m%dT%H%M%SZ",
    "%Y年%m月%d日 %H:%M",
    "%d/%m/%Y %H:%M",
    "%d.%m.%Y",
    "%d.%m.%Y, %H:%M:%S",
    "%m/%d/%Y %I:%M\u202f%p",
    "%m/%d/%y %I:%M%p",
    "%d %b %Y",
    "%d-%b-%y",
    "%d%b%Y:%H:%M:%S",
    "%d/%b/%Y:%H:%M:%S %z",
    "%B %d, %Y at %I:%M %p",
    "%A, %B %d, %Y",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%a %b %d %H:%M:%S %z %Y",
]


def to_timestamp(*fields):
    return datetime(*fields, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_random_dates_agree_with_the_standard_library(spelling):
    start = datetime(1995, 1, 1, tzinfo=UTC)
    seconds = np.sort(np.random.default_rng(0).uniform(0, 1e9, 200))
    text = [(start + timedelta(seconds=s)).strftime(spelling) for s in seconds]
    expected = [datetime.strptime(t, spelling).replace(tzinfo=UTC).timestamp() for t in text]
    for time_format in (None, spelling):
        events = read_events(text, time_format=time_format)
        assert events.dated
        assert events.times.tolist() == expected
        assert events.given["time"].cast(pl.String).to_list() == text


def test_one_column_may_mix_spellings():
    text = ["3/4/2024", "3/4/24 9:05", "4/4/2024 12:00:01.5 a.m.", "13/4/2024", "1st Sept 2024"]
    assert read_events(text).times.tolist() == [
        to_timestamp(2024, 4, 3),
        to_timestamp(2024, 4, 3, 9, 5),
        to_timestamp(2024, 4, 4, 0, 0, 1, 500_000),
        to_timestamp(2024, 4, 13),
        to_timestamp(2024, 9, 1),
    ]


def test_a_late_row_settles_day_and_month():
    assert read_events(["03/04/2024"] * 5000 + ["03/13/2024"]).times[0] == to_timestamp(2024, 3, 4)


def test_the_ambiguity_error_offers_formats_that_work():
    with pytest.raises(InputError, match="'03/04/2024 10:00:00' in row 1") as error:
        read_events(["01/01/2024 10:00:00", "03/04/2024 10:00:00"])
    formats = [part.split("'")[1] for part in str(error.value).split("--time_format=")[1:]]
    times = [read_events(["03/04/2024 10:00:00"], time_format=form).times[0] for form in formats]
    assert times == [to_timestamp(2024, 4, 3, 10), to_timestamp(2024, 3, 4, 10)]


BERLIN = [datetime(2024, 3, 31, h, 30, tzinfo=ZoneInfo("Europe/Berlin")) for h in (1, 3)]


@pytest.mark.parametrize(
    "times",
    [
        ["2024-03-31T01:30:00+01:00", "2024-03-31T03:30:00+02:00"],
        ["2024-03-31T00:30:00Z", "2024-03-30 20:30 -0500"],
        BERLIN,
        pl.Series(BERLIN),
        pd.Series(BERLIN),
        pd.DatetimeIndex(BERLIN),
        pd.Series(pd.to_datetime(["2024-03-31 01:30+01:00", "2024-03-31 02:30+01:00"])),
        np.array(["2024-03-31T00:30", "2024-03-31T01:30"], "datetime64[m]"),
    ],
)
def test_gaps_are_true_across_a_change_of_summer_time(times):
    assert read_events(times).times.tolist() == [to_timestamp(2024, 3, 31, h, 30) for h in (0, 1)]


def test_days_and_durations_are_in_seconds():
    assert read_events([date(1970, 1, 2)]).times.tolist() == [86400]
    assert read_events(pl.Series([date(1970, 1, 2)])).times.tolist() == [86400]
    events = read_events(pd.to_timedelta([1.5, 60], unit="s"))
    assert (events.times.tolist(), events.dated) == ([1.5, 60], False)


def test_a_date_and_a_time_of_day_can_be_joined():
    events = read_events({"Date": ["2024-01-31"], "Time": ["1:05 PM"]}, time="Date+Time")
    assert events.times.tolist() == [to_timestamp(2024, 1, 31, 13, 5)]


@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.parametrize("origin", [0, 1_700_000_000, 1_700_000_000_000_000_000])
def test_integers_keep_their_gaps_and_stay_integers(origin, kind):
    times = [origin + offset for offset in (60, 0, 1, 1)]
    events = read_events([kind(time) for time in times], time_format="number")
    assert events.compute_gaps().tolist() == [1, 0, 59]
    assert events.given["time"].to_list() == sorted(times)


def test_numbers_that_look_like_dates(caplog):
    assert read_events([20240131, 20240201]).compute_gaps().tolist() == [86400]
    assert read_events([20240131, 20240201], time_format="number").compute_gaps().tolist() == [70]
    assert read_events([20240131, 20240199]).compute_gaps().tolist() == [68]
    assert read_events([45322.5, 45323.0]).compute_gaps().tolist() == [0.5]
    assert "gaps are in days" in caplog.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("time;mark\n1,234;x\n2;x", [1.234, 2]),
        ("time;mark\n1.234;x\n2.500;x", [1.234, 2.5]),
        ("time;mark\n1.234;x\n2.000.000;x", [1234, 2e6]),
        ("time;mark\n-1,5E+01;x\n1\u00a0234,5;x", [-15, 1234.5]),
        ("time\n0,125\n1,234", [0.125, 1.234]),
        ("time\n1,234\n1,234,567", [1234, 1234567]),
        ("time,mark\n1.234,x\n2,x", [1.234, 2]),
        ("time;mark\n999;x\n1.234;x", "'1.234' in row 1 .* could be 1.234 or 1234"),
        ("time\n999\n1,234", "'1,234' in row 1 .* could be 1234 or 1.234"),
        ("time\n1,5\n2,5\n3.5", "'3.5' in row 2"),
    ],
)
def test_the_whole_column_settles_the_decimal_mark(tmp_path, text, expected):
    (tmp_path / "log.csv").write_text(text, encoding="utf-8")
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_events(tmp_path / "log.csv")
    else:
        assert read_events(tmp_path / "log.csv").times.tolist() == expected


@pytest.mark.parametrize(
    ("times", "time_format", "message"),
    [
        (["03/04/2024"], None, "ambiguous.*--time_format"),
        (["17/06/09"], None, "ambiguous"),
        (["13/04/2024", "14/04/2024", "04/15/2024"], None, "'04/15/2024' in row 2"),
        (["2024-02-28", "2024-02-30"], None, "'2024-02-30' in row 1"),
        (["2024-02-28", "2024-02-29", "7"], None, "'7' in row 2"),
        (["2024-02-28", " "], None, "row 1 .* is empty"),
        (["2024-02-28 13:00 PM"], None, "row 0"),
        (["2024-02-28 10:00 EST"], None, "row 0"),
        (["2024-02-28 10:00Z", "2024-02-28 11:00"], None, "row 1 .* no time zone"),
        (["09:30:00"], None, "--time_format"),
        (["28/02/24"], "%d/%m/%Y", "row 0 .* does not fit"),
        (["2024-02-28 10:00 EST"], "%Y-%m-%d %H:%M %Z", "offsets"),
        (["2024-02-28 10:00"], "%Y-%m-%d %I:%M", "cannot be used"),
    ],
)
def test_doubtful_dates_are_refused(times, time_format, message):
    with pytest.raises(InputError, match=message):
        read_events(times, time_format=time_format)

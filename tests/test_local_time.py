"""Epoch times, time zones, and the end of observation."""

import json

import numpy as np
import polars as pl
import pytest

from chd_jax import InputError, read_events
from chd_jax.data.observation import compute_observation_ends
from chd_jax.data.read_events import convert_epoch_to_numbers, read_moment

# Noon in Berlin, on the days before and of the change to summer time.
NOONS = [1_743_246_000, 1_743_328_800]


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
@pytest.mark.parametrize("time_format", [None, "%s"])
def test_epoch_numbers_are_dates(unit, time_format):
    numbers = [x * unit for x in NOONS]
    events = read_events(numbers, time_format=time_format)
    assert (events.dated, events.times.tolist()) == (True, NOONS)
    assert events.to_frame()["time"].to_list() == numbers
    plain, converted = read_events(numbers, time_format="number"), convert_epoch_to_numbers(events)
    assert not plain.dated and not converted.dated
    np.testing.assert_array_equal(converted.times, plain.times)


@pytest.mark.parametrize("times", [[0, NOONS[0]], [86_400, 10**8], [10**10, 10**11]])
def test_other_numbers_are_not_dates(times):
    assert not read_events(times).dated


@pytest.mark.parametrize(
    ("times", "timezone"),
    [
        (["2025-03-29T12:00:00+01:00", "2025-03-30T12:00:00+02:00"], None),
        (["20250329T120000+0100", "20250330T120000+0200"], None),
        (["29 Mar 2025 12:00:00.0 +0100", "30 Mar 2025 12:00:00.0 +0200"], None),
        (["2025-03-29 12:00", "2025-03-30 12:00"], "Europe/Berlin"),
        (["2025-03-29T11:00Z", "2025-03-30T10:00Z"], "Europe/Berlin"),
        (NOONS, "Europe/Berlin"),
        (pl.from_epoch(pl.Series(NOONS)).dt.convert_time_zone("Europe/Berlin"), None),
    ],
)
def test_local_time_follows_the_offsets_or_the_timezone(times, timezone):
    events = read_events({"time": times}, timezone=timezone)
    assert (events.times.tolist(), events.utc_offsets.tolist()) == (NOONS, [3600, 7200])
    for text in ("2025-03-30T12:00", "2025-03-30T10:00Z", NOONS[1]):
        assert read_moment(events, text, 0, {}) == NOONS[1]


def test_negative_and_fractional_offsets_are_read():
    events = read_events(["2025-01-01T00:00+05:45", "2025-01-01T00:00Z", "2025-01-01T00:00-03:30"])
    assert events.utc_offsets.tolist() == [20_700, 0, -12_600]


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (NOONS, {"timezone": "Europe/Berln"}, "Unknown timezone 'Europe/Berln'"),
        ([1, 2], {"timezone": "UTC"}, "not dates, so they have no timezone"),
        ([1, 5], {"observed_until": 4}, "row 1 is later"),
        ([1, 5], {"observed_until": "soon"}, "Cannot read the time 'soon'"),
    ],
)
def test_a_bad_option_is_named(times, options, message):
    with pytest.raises(InputError, match=message):
        read_events(times, **options)


@pytest.mark.parametrize(
    ("times", "observed_until", "expected"),
    [
        ([[1, 2], [3, 4, 9], [5]], None, [9, 9, 9]),
        ([[1, 2], [3, 4, 9], [5]], "last_event", [2, 9, 5]),
        ([[1, 2], [3, 4, 9], [5]], 20, [20, 20, 20]),
        ([[0, 2], [0, 4, 9], [0]], None, [2, 9, 0]),  # Each starts at its own zero.
        ([[1, 2, 3], [3, 4, 9], [2, 5, 6], [4]], None, [3, 9, 6, 9]),  # Cut at three events.
    ],
)
def test_sequences_are_observed_until_the_logs_end(times, observed_until, expected):
    events = read_events({"time": times}, observed_until=observed_until)
    assert compute_observation_ends(events).tolist() == expected


@pytest.mark.parametrize(
    "records",
    [
        [{"arrival_times": [1, 2], "t_end": 7}, {"arrival_times": [3], "t_end": 4.5}],
        [
            {"time_since_start": [1, 2, 7], "type_event": [0, 1, -1]},
            {"time_since_start": [3, 4.5], "type_event": [0, -1]},
        ],
    ],
)
def test_a_formats_own_ends_are_used(tmp_path, records):
    (tmp_path / "log.json").write_text(json.dumps(records))
    events = read_events(tmp_path / "log.json")
    assert (len(events), events.ends.tolist()) == (3, [7, 4.5])
    assert events.select(np.array([1, 0]), end=np.array([1, 1])).ends.tolist() == [4.5, 1]

import numpy as np
import polars as pl
import pytest

from chd_jax.data.read_events import read_events


def draw_log(seed, ticks):
    """Interleaved sequences, oldest first. Each event's mark is its own."""
    rng = np.random.default_rng(seed)
    times = np.sort(rng.integers(ticks, size=60))
    return pl.DataFrame({"sequence": rng.integers(15, size=60), "time": times, "mark": range(60)})


def assert_same_events(log, reordered):
    events, again = read_events(log), read_events(reordered)
    assert again.to_frame().drop("row").equals(events.to_frame().drop("row"))
    assert again.mark_names == events.mark_names
    assert reordered["mark"].gather(again.rows).to_list() == again.marks.tolist()


@pytest.mark.parametrize("seed", range(10))
def test_shuffled_rows_give_the_same_events(seed):
    log = draw_log(seed, ticks=10**9)
    assert_same_events(log, log.sample(fraction=1, shuffle=True, seed=seed))


@pytest.mark.parametrize("seed", range(10))
def test_ties_survive_reversing_and_grouping(seed):
    log = draw_log(seed, ticks=3)
    grouped = log.sort("sequence", maintain_order=True)
    for reordered in (log.reverse(), grouped, grouped.reverse()):
        assert_same_events(log, reordered)


@pytest.mark.parametrize("seed", range(10))
def test_the_order_matches_a_plain_loop(seed):
    log = draw_log(seed, ticks=4).sample(fraction=1, shuffle=True, seed=seed)
    expected = []
    for sequence in range(15):
        rows = (log["sequence"] == sequence).arg_true().to_list()
        times = [log["time"][row] for row in rows]
        newest_first = times == sorted(times, reverse=True) and times != sorted(times)
        expected += sorted(rows[::-1] if newest_first else rows, key=lambda row: log["time"][row])
    assert read_events(log).rows.tolist() == expected


@pytest.mark.parametrize(
    ("times", "rows"),
    [
        ([5, 5, 9, 8], [1, 0, 3, 2]),
        ([5, 5, 8, 9], [0, 1, 2, 3]),
        ([5, 5, 3, 3], [1, 0, 3, 2]),
        ([5, 5, 5, 5], [0, 1, 2, 3]),
    ],
)
def test_a_sequence_of_equal_times_runs_as_the_file_does(times, rows):
    assert read_events({"sequence": list("aabb"), "time": times}).rows.tolist() == rows


def test_names_are_in_natural_order():
    names = ["-10", "-2", "1.25", "1.5", "02", "2", "10", "A2", "a2", "a10", "a10b3", "a10b20", "B"]
    events = read_events({"sequence": names[::-1], "time": range(13), "mark": names[::-1]})
    assert events.sequence_ids.to_list() == list(events.mark_names) == names

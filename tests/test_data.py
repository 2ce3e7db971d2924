"""Windows, splits, ties, the encoding and the simulators."""

import numpy as np
import polars as pl
import pytest
import scipy.stats

import chd_jax as chd
from chd_jax.config import DataSettings, WindowSettings
from chd_jax.data.encoding import Encoding
from chd_jax.data.splits import split_events
from chd_jax.data.ties import compute_jittered_gaps, infer_tick
from chd_jax.data.windows import WindowIndex, WindowSource

ORDERED = DataSettings(ties="ordered")


def build_sequences(lengths):
    return chd.read_events([np.arange(length) ** 2.0 for length in lengths])


def test_windows_match_their_definition():
    lengths, history, targets = [0, 1, 2, 3, 6, 7, 8, 11, 1], 4, 3
    events, expected = build_sequences(lengths), []
    for first, m in zip(events.offsets, lengths, strict=False):
        if m >= history + targets:
            expected += [(b, b + 4, b + 7) for b in range(first, first + m - 6)]
        elif m >= 2:
            split = first + m - min(targets, m // 2)
            expected.append((max(first, split - history), split, first + m))
    index = WindowIndex(events, history, targets)
    assert list(zip(*index.get_spans(np.arange(len(index))), strict=True)) == expected
    assert index.get_spans(index.find_last_windows()).end.tolist() == events.offsets[3:-1].tolist()
    assert len(WindowIndex(events, history, targets, full_only=True)) == 1 + 2 + 5


def test_a_window_hides_the_gap_before_its_first_event():
    events = build_sequences([3, 9])
    source = WindowSource.from_events(events, Encoding(events.mark_names), WindowSettings(3, 2))
    windows = source.windows(np.array([0, 5]))
    assert windows.history_gaps.tolist() == [[0, 0, 1], [0, 9, 11]]
    assert windows.target_gaps.tolist() == [[3, 0], [13, 15]]
    assert windows.history_valid.sum(axis=1).tolist() == [2, 3]


@pytest.mark.parametrize("count", [1, 2, 3, 4, 9, 10, 11, 19, 200])
def test_splits_share_no_event_and_lose_none(count):
    events = build_sequences(np.random.default_rng(count).integers(30, 40, count))
    splits = split_events(events, DataSettings())
    assert sorted(np.concatenate([part.rows for part in splits])) == list(range(len(events)))
    assert all(len(part) for part in splits)
    ids = [name for part in splits for name in part.sequence_ids]
    assert len(ids) == (count if count >= 9 else 3 * count)


@pytest.mark.parametrize("lengths", [[1000, 1000, 2], [1000, 1000, 5, 5, 5], [5000] + [4] * 60])
def test_uneven_sequences_leave_every_split_its_share(lengths):
    for seed in range(8):
        shares = np.array(
            [len(x) for x in split_events(build_sequences(lengths), DataSettings(split_seed=seed))]
        ) / sum(lengths)
        assert (shares >= [0.55, 0.02, 0.02]).all()


def test_splits_follow_the_seed_and_the_clock():
    events = build_sequences([20] * 200)
    tests = [
        split_events(events, DataSettings(split_seed=seed)).test.sequence_ids.to_list()
        for seed in (0, 0, 1)
    ]
    assert tests[0] == tests[1] != tests[2]
    assert len(tests[0]) == 20
    train, validation, test = split_events(build_sequences([100]), DataSettings())
    assert train.times[-1] < validation.times[0] <= validation.times[-1] < test.times[0]


def test_a_data_sets_own_splits_are_kept(shared_data):
    events = chd.read_events(shared_data / "taobao")
    for index, part in enumerate(split_events(events, DataSettings(split_seed=3))):
        assert len(part.lengths) == (events.splits == index).sum()


def round_to_ticks(tick, origin=0.0, mean_gap=0.7):
    gaps = np.random.default_rng(0).exponential(mean_gap, (30, 300))
    return [origin + np.floor(row.cumsum()) * tick for row in gaps]


@pytest.mark.parametrize("mean_gap", [0.2, 3.0, 40.0, 400.0])
@pytest.mark.parametrize(("tick", "origin"), [(1, 0), (86_400, 1.7e9), (0.001, 1.7e9), (0.1, 0)])
def test_the_tick_is_found(tick, origin, mean_gap):
    events = chd.read_events(round_to_ticks(tick, origin, mean_gap))
    assert infer_tick(events) == pytest.approx(tick, rel=1e-3)


def test_a_few_finer_times_do_not_hide_the_tick_and_no_ties_need_none():
    times = round_to_ticks(86_400)
    times[3][-1] += 17
    events = chd.read_events(times)
    assert infer_tick(events) == 86_400
    assert (compute_jittered_gaps(events, 86_400, 0)[~events.is_first()] > 0).all()
    assert infer_tick(build_sequences([9])) == 0


@pytest.mark.parametrize("jitter", [0, 1])
def test_a_heartbeat_is_not_taken_for_the_tick(jitter):
    beats = np.cumsum(60 + np.random.default_rng(0).integers(-jitter, jitter + 1, 2000))
    assert infer_tick(chd.read_events(np.concatenate([beats, beats[::20] + 1, beats[:1]]))) == 1


def test_spreading_restores_a_poisson_process_inside_each_tick():
    events = chd.read_events(round_to_ticks(1.0))
    gaps = compute_jittered_gaps(events, 1.0, seed=0)
    assert scipy.stats.kstest(gaps[~events.is_first()], "expon", (0, 0.7)).pvalue > 0.01
    assert np.abs(gaps[:300].cumsum() - (events.times[:300] - events.times[0])).max() < 1


def test_offsets_depend_only_on_the_seed_the_id_and_the_position():
    events, moved = (
        chd.read_events(round_to_ticks(1.0)),
        chd.read_events(round_to_ticks(1.0, origin=1.7e9)),
    )
    gaps = compute_jittered_gaps(events, 1.0, 0)
    np.testing.assert_array_equal(compute_jittered_gaps(moved, 1.0, 0), gaps)
    np.testing.assert_array_equal(
        compute_jittered_gaps(events.select(np.array([2])), 1.0, 0), gaps[600:900]
    )
    assert not np.array_equal(compute_jittered_gaps(events, 1.0, 1), gaps)


def test_a_tie_that_training_never_saw_counts_as_its_smallest_gap():
    events = chd.read_events([0, 2, 6, 12])
    encoding = Encoding.from_events(events, events, ORDERED)
    assert encoding.encode_events(chd.read_events([0, 1, 1, 60])).gaps.tolist() == [
        0,
        0.25,
        0.5,
        14.75,
    ]


def build_marked_events(marks):
    return chd.read_events({"time": np.arange(len(marks)), "mark": list(marks)})


def test_rare_and_unseen_marks_are_pooled_or_skipped():
    events = build_marked_events("aaabbbbcd")
    pooled = Encoding.from_events(events, events, DataSettings(max_marks=3))
    assert (pooled.mark_names, pooled.pooled) == (("a", "b", "(other)"), 2)
    assert pooled.encode_events(build_marked_events("zbda")).marks.tolist() == [2, 1, 2, 0]
    whole = Encoding.from_events(events, events, DataSettings(max_marks=4))
    assert whole.encode_events(build_marked_events("db")).marks.tolist() == [3, 1]
    assert whole.sort_events(build_marked_events("azb")).tolist() == [0, 2]


def test_dates_are_not_taken_for_numbers():
    dated = chd.read_events(pl.DataFrame({"time": ["2024-01-01", "2024-01-02"]}))
    with pytest.raises(chd.InputError, match="these are dates"):
        Encoding(dated.mark_names).encode_events(dated)


def test_hawkes_has_its_stationary_rates_and_true_parents():
    mu, alpha = np.array([0.3, 0.1]), np.array([[0.2, 0.5], [0.0, 0.3]])
    events = chd.simulate.hawkes(mu, alpha, 2.0, sequences=200, duration=500)
    rates = np.bincount(events.marks) / 1e5
    np.testing.assert_allclose(rates, np.linalg.solve(np.eye(2) - alpha.T, mu), rtol=0.02)
    children = np.flatnonzero(events.parents >= 0)
    parents = events.parents[children]
    np.testing.assert_array_equal(events.find_sequences(children), events.find_sequences(parents))
    assert np.mean(events.times[children] - events.times[parents]) == pytest.approx(0.5, rel=0.02)
    assert alpha[events.marks[parents], events.marks[children]].all()
    with pytest.raises(chd.InputError, match="explode"):
        chd.simulate.hawkes([1.0], [[1.0]])


def test_only_triggers_have_effects():
    events = chd.simulate.triggers(sequences=300).select(np.arange(100, 300))
    np.testing.assert_array_equal(events.parents >= 0, events.marks == 1)
    assert (events.marks[events.parents[events.marks == 1]] == 0).all()


def test_no_victim_follows_a_blocker_closely():
    frame = chd.simulate.inhibition(sequences=50, block=4.0).to_frame()
    blocked_at = pl.when(pl.col("mark") == "blocker").then("time").forward_fill().over("sequence")
    since = frame.with_columns(since=pl.col("time") - blocked_at).filter(mark="victim")["since"]
    assert 4 < since.min() < 4.1


@pytest.mark.parametrize(
    ("name", "marks", "mean_gap"),
    [("yelp", 3, 7.26 * 86_400), ("retweet", 3, 2574), ("stackoverflow", 22, 874_700)],
)
def test_stand_ins_have_their_data_sets_marks_and_time_scale(name, marks, mean_gap):
    events = chd.simulate.named(name)
    assert events.simulated
    assert len(np.unique(events.marks)) == marks
    assert events.compute_gaps().mean() == pytest.approx(mean_gap, rel=0.1)


def test_a_cause_is_planted_without_touching_the_log():
    log = chd.read_events(round_to_ticks(1.0, mean_gap=3.0))
    planted = chd.simulate.plant(log, share=0.05, effects=3, delay=20)
    own = planted.to_frame().filter(mark="event")
    assert own.equals(log.to_frame().cast(own.schema))
    assert sorted(planted.rows) == list(range(len(planted)))
    effects = np.flatnonzero(planted.marks == 2)
    causes = planted.parents[effects]
    assert (planted.marks[causes] == 1).all()
    np.testing.assert_array_equal(planted.find_sequences(causes), planted.find_sequences(effects))
    assert np.mean(planted.times[effects] - planted.times[causes]) == pytest.approx(20, rel=0.05)
    assert len(effects) == pytest.approx(0.05 * 3 * len(log), rel=0.15)
    assert infer_tick(planted) == 1

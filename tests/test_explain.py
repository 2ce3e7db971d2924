"""Explaining a log from Python, and the inputs that trouble other tools."""

import dataclasses

import jax
import numpy as np
import polars as pl
import pytest
from conftest import SMALL
from matplotlib import pyplot
from polars.testing import assert_frame_equal

import chd_jax as chd
from chd_jax.distillation import distill, evaluation, streaming
from chd_jax.search.methods import METHODS


@pytest.fixture(scope="module")
def log(trigger_events):
    """Forty sequences of the story, as a user's table with times in thousandths."""
    frame = trigger_events.select(np.arange(40), end=np.full(40, 60)).to_frame()
    return frame.select("sequence", pl.col("time").round(3), "mark")


def explain_table(run, table, **options):
    return chd.distill(run, chd.read_events(table), **options).to_frame()


def test_the_planted_trigger_is_found(run):
    held_out_events = chd.simulate.triggers(
        sequences=600, duration=60, trigger_rate=0.03, delay=3.0, seed=1
    )
    frame = chd.distill(run, held_out_events).to_frame().filter(status="explained")
    parents = held_out_events.parents[frame.filter(role="target")["row"].to_numpy()]
    causes = frame.filter(pl.col("row").is_in(parents), pl.col("role") != "target")
    assert len(causes) > 30
    assert (causes["role"] == "distilled").mean() > 0.85


def test_the_frame_is_consistent(run, log):
    frame = explain_table(run, log, all_windows=True)
    assert frame["window"].n_unique() == 40 * (60 - 17 + 1)
    assert_frame_equal(frame.select(log.columns), log[frame["row"]])
    windows = frame.group_by("window").agg(
        pl.first("status", "size", "information", "kept_share", "lost_share"),
        distilled=(pl.col("role") == "distilled").sum(),
        reliance=pl.col("reliance").sum(),
        targets=(pl.col("role") == "target").sum(),
        cut=pl.col("lag").filter(pl.col("role") != "target").max(),
    )
    assert windows.select("targets", "cut").unique().rows() == [(5, 0)]
    assert (windows["size"] == windows["distilled"]).all()
    explained, others = windows.filter(status="explained"), windows.filter(status="uninformative")
    assert others["information"].max() < 1 <= explained["information"].min()
    assert others["size"].max() == 0 < explained["size"].min()
    needed = np.minimum(0.9, 1 - 0.5 / explained["information"].to_numpy())
    assert (explained["kept_share"] >= needed - 1e-4).all()
    lost = explained["lost_share"] * explained["information"]
    np.testing.assert_allclose(explained["reliance"], lost, atol=1e-4)
    assert explained["lost_share"].min() >= 0.5 - 1e-4


def test_the_order_of_rows_changes_only_row(run, log):
    expected = explain_table(run, log)
    for table in (log.reverse(), log.sort("time", maintain_order=True)):
        found = explain_table(run, table)
        assert_frame_equal(found.drop("row"), expected.drop("row"))
        assert_frame_equal(found.select(log.columns), table[found["row"]])


def test_a_large_origin_changes_nothing(run):
    run = dataclasses.replace(run, encoding=dataclasses.replace(run.encoding, tick=1.0))
    table = pl.DataFrame({"time": [0, 1, 1, 60], "mark": ["trigger", "effect", "effect", "effect"]})
    moved = table.with_columns(pl.col("time") + 1.7e9)
    assert_frame_equal(
        explain_table(run, moved).drop("time"), explain_table(run, table).drop("time")
    )


def test_a_change_of_unit_changes_only_the_nll(run, trigger_events):
    scaled = dataclasses.replace(trigger_events, times=trigger_events.times * 1000)
    other = chd.fit(scaled, config=SMALL)
    assert other.fit["test_nll"] - run.fit["test_nll"] == pytest.approx(np.log(1000), abs=1e-4)
    ours, theirs = chd.distill(run, trigger_events), chd.distill(other, scaled)
    np.testing.assert_array_equal(ours.findings.distilled, theirs.findings.distilled)


def test_short_sequences_are_explained_or_counted(run):
    events = chd.simulate.triggers(sequences=3).select(np.arange(3), end=np.array([0, 1, 3]))
    found = chd.distill(run, events)
    assert (found.to_frame()["role"] == "target").to_list() == [False, False, True]
    assert "2 of 3 are left out" in repr(found)
    with pytest.raises(chd.InputError, match="No sequence has two events"):
        chd.distill(run, events.select(np.arange(2)))


def test_an_event_is_named_by_its_row(run, log):
    frame = explain_table(run, log.reverse(), rows=[70, 57])
    assert frame.filter(role="target")["row"].to_list() == [70, 57]
    assert frame.filter(window=0)["row"].to_list() == list(range(82, 69, -1))
    assert frame.filter(window=1)["row"].to_list() == [59, 58, 57]
    for rows, message in [(2400, "holds no event"), ([1.5], "whole")]:
        with pytest.raises(chd.InputError, match=message):
            explain_table(run, log, rows=rows)


def test_results_print_and_plot(run, trigger_events):
    found = chd.distill(run, trigger_events)
    index = int(found.findings.information.argmax())
    one = found[index - len(found)]
    assert_frame_equal(one.to_frame(), found.to_frame().filter(window=index))
    assert "distilled" in repr(one)
    assert_frame_equal(
        found[found.sizes > 0].to_frame(), found.to_frame().filter(status="explained")
    )
    assert len(found[:5]) == 5
    assert one.plot().figure is pyplot.gcf()
    assert one.plot_what_if() is pyplot.gcf()
    pyplot.close("all")
    _, forecasts = one.forecasts()
    whole, distilled, left = (rates[:, 1].mean() for rates in forecasts.values())
    assert abs(distilled - whole) < abs(left - whole) / 2


def test_streaming_resumes_and_gives_the_same_file(run, log, tmp_path, monkeypatch):
    events, output = chd.read_events(log), tmp_path / "all [1].parquet"
    explain_part, done = distill._Job.explain_windows, []

    def explain_then_interrupt(job, numbers, device):
        part = numbers[0] // job.part_size
        if part == 2 and not done.count("stop"):
            done.append("stop")
            raise KeyboardInterrupt
        done.append(part)
        return explain_part(job, numbers, device)

    monkeypatch.setattr(distill._Job, "explain_windows", explain_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        chd.distill_to_file(run, events, output, all_windows=True)
    assert not output.exists()
    summary = chd.distill_to_file(run, events, output, all_windows=True)
    assert done.count(0) == done.count(1) == done.count(2) == 1
    found = chd.distill(run, events, all_windows=True)
    assert_frame_equal(pl.read_parquet(output, glob=False), found.to_frame())
    assert summary == repr(found).splitlines()[-1]
    assert list(tmp_path.iterdir()) == [output]


def test_one_long_sequence_has_an_example_and_a_pointer_to_all_windows(
    run, trigger_events, tmp_path
):
    quiet = np.flatnonzero(chd.distill(run, trigger_events).sizes == 0)
    one = trigger_events.select(quiet[trigger_events.lengths[quiet].argmax(keepdims=True)])
    assert "\ndistilled" in distill.format_example(dataclasses.replace(run, test=one), 200)
    summary = chd.distill_to_file(run, one, tmp_path / "last.csv")
    assert (
        f"1 of the log's {len(one) - 16} windows, and their targets are 5 of its {len(one)}"
        in summary
    )
    assert "Add --all" in summary
    summary = chd.distill_to_file(run, one, tmp_path / "all.csv", all_windows=True)
    assert f"targets are {len(one) - 12} of its {len(one)} events" in summary
    assert "--all" not in summary


def test_another_jobs_parts_are_not_reused(run, log):
    def hash_table_job(table, method="refined", rows=None, run=run):
        return streaming.hash_job(run, chd.read_events(table), method, rows)

    shifted = dataclasses.replace(run, params=jax.tree.map(lambda x: x + 1, run.params))
    others = [
        hash_table_job(log.reverse()),
        hash_table_job(log[1:]),
        hash_table_job(log, "greedy"),
        hash_table_job(log, rows=5),
        hash_table_job(log, run=shifted),
    ]
    assert hash_table_job(log) == hash_table_job(log)
    assert len({hash_table_job(log), *others}) == 6


def test_every_method_is_free_of_violations(run):
    results = chd.evaluate(run, METHODS, windows=60)
    violations = {name: method["violations"] for name, method in results["methods"].items()}
    assert violations == dict.fromkeys(METHODS, 0) | {"random": None}  # It has no subsets to check.
    sizes = {name: method["mean_size"] for name, method in results["methods"].items()}
    assert (
        sizes["exact"]
        <= sizes["thorough"]
        <= sizes["refined"]
        <= sizes["distiller"]
        < sizes["random"]
    )


def test_random_draws_by_the_runs_seed(run):
    windows = run.test_windows(60)
    other = dataclasses.replace(run, config=run.config.with_overrides({"seed": 1}))
    first, again, second = (
        evaluation.find_smallest_subsets(x, windows, "random") for x in (run, run, other)
    )
    assert (first == again).all()
    assert (first != second).any()


def test_violations_are_counted(run):
    windows = run.test_windows(200)
    smallest = evaluation.find_smallest_subsets(run, windows, "exact")
    fewer = smallest & (smallest.cumsum(axis=1) > 1)
    assert evaluation.count_violations(run, windows, fewer) == fewer.any(axis=1).sum() > 0

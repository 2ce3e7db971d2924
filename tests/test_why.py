"""Why an event happened, against closed forms, brute force and planted truth."""

import dataclasses
import importlib
import itertools
import json
from pathlib import Path

import jax
import numpy as np
import polars as pl
import pytest
from conftest import SMALL
from polars.testing import assert_frame_equal

import chd_jax as chd
from chd_jax.data import noise_logs
from chd_jax.data.encoding import Encoding
from chd_jax.distillation import causes, query_set
from chd_jax.models.links.model import LinkState, WeightedEvents, summarize_events

COLUMNS = [
    "sequence",
    "row",
    "time",
    "mark",
    "status",
    "rate",
    "rate_without",
    "baseline",
    "cause_row",
    "cause_time",
    "cause_mark",
    "delay",
    "effect",
]
QUICK = SMALL | {"distiller": SMALL["distiller"] | {"steps": 0}}


@pytest.fixture(scope="module")
def run(trigger_events):
    """With the model's default budget, under which noise has died out."""
    return chd.fit(trigger_events, config=QUICK | {"model": {}})


@pytest.fixture(scope="module")
def held_out_events():
    return chd.simulate.triggers(sequences=40, trigger_rate=0.03, delay=3.0, seed=1)


@pytest.fixture(scope="module")
def frame(run, held_out_events):
    return chd.why(run, held_out_events).to_frame()


def test_the_table_covers_every_event(frame, held_out_events):
    assert frame.columns[:13] == COLUMNS
    assert frame["row"].unique(maintain_order=True).to_list() == list(range(len(held_out_events)))
    lists = frame["status"].is_in(["explained", "surprising"])
    assert (frame["cause_row"].is_not_null() == lists).all()
    assert set(frame.filter(pl.col("row").is_in(held_out_events.offsets[:-1]))["status"]) == {
        "spontaneous"
    }
    listed = frame.filter(lists)
    assert (listed["delay"] == listed["time"] - listed["cause_time"]).all()
    lift = np.log(frame["rate"] / frame["baseline"]).to_numpy()
    np.testing.assert_array_equal(
        np.abs(lift) < 1, frame["status"].is_in(["spontaneous", "activity"])
    )
    lost = np.log(listed["rate"] / listed["rate_without"]) / np.log(
        listed["rate"] / listed["baseline"]
    )
    assert lost.min() >= 0.5 - 1e-4
    ranked = frame.filter(status="explained").select(pl.col("effect").diff().over("target").max())
    assert ranked.item() <= 0


def test_the_trigger_is_listed_and_noise_has_no_cause(frame, held_out_events):
    effects = frame.filter(mark="effect")
    found = effects.with_columns(
        hit=effects["cause_row"] == held_out_events.parents[effects["row"]]
    )
    assert found.group_by("row").agg(pl.col("hit").any())["hit"].mean() > 0.95
    assert effects["cause_mark"].str.starts_with("noise").mean() < 0.01
    assert (frame.filter(pl.col("mark") != "effect")["status"] == "spontaneous").mean() > 0.99


@pytest.fixture(scope="module")
def hawkes_run(run):
    """The run, but with a known model: a excites b, and b excites itself."""
    params = chd.Hawkes.params_of(
        [0.1, 0.01, 0.5], np.array([[0, 2, 0], [0, 0.5, 0], [0, 0, 0]])[..., None], [0.5]
    )
    test = chd.read_events({"time": [0, 1, 2], "mark": list("abc")})
    return dataclasses.replace(
        run,
        model=chd.Hawkes(1),
        params=params,
        encoding=Encoding(tuple("abc"), simultaneous=True),
        test=test,
    )


def test_a_known_model_gives_the_closed_form(hawkes_run):
    events = chd.read_events({"time": [0, 10, 11, 12, 12, 20], "mark": list("aacbab")})
    first, second = (x.to_frame().row(0, named=True) for x in chd.why(hawkes_run, events, "b"))
    rate = 0.01 + np.exp(-6) + np.exp(-1)  # The a at the same time is no cause.
    expected = [rate, 0.01 + np.exp(-6), 0.01, 1, 2, np.log(rate / (0.01 + np.exp(-6)))]
    names = ["rate", "rate_without", "baseline", "cause_row", "delay", "effect"]
    assert [first[name] for name in names] == pytest.approx(expected, rel=1e-4)
    assert (second["status"], second["cause_row"]) == ("explained", 4)


def test_a_first_event_has_the_baseline_as_its_rate(hawkes_run):
    events = chd.read_events({"time": [0, 1], "mark": list("ab")})
    first = chd.why(hawkes_run, events, rows=0).to_frame()
    assert first.select("rate", "baseline").row(0) == pytest.approx((0.1, 0.1))


def test_a_chain_is_followed_back_through_events_that_were_not_asked_about(hawkes_run):
    events = chd.read_events({"time": [0, *range(1, 200, 3)], "mark": ["a", *"b" * 67]})
    last = chd.why(hawkes_run, events, rows=67).to_frame()
    assert last.select("cause_row", "root_row", "root_mark").rows() == [(66, 0, "a")]
    assert set(chd.why(hawkes_run, events, "b").to_frame()["root_row"]) == {0}


def test_a_moment_is_answered_as_an_event_there_would_be(run, held_out_events, frame):
    event = frame.filter(status="explained").row(5, named=True)
    moment = chd.why(
        run, held_out_events, "effect", at=(event["sequence"], event["time"])
    ).to_frame()
    assert moment["row"].is_null().all()
    assert_frame_equal(
        moment.drop("row", "target"),
        frame.filter(row=event["row"]).drop("row", "target"),
        rel_tol=1e-4,
    )
    early = chd.why(run, held_out_events, at=[("0", -5), ("1", 1e6)])
    assert early.statuses.tolist() == ["spontaneous"] * 12


def test_what_kept_an_event_from_coming_is_listed():
    events = chd.simulate.inhibition(sequences=150)
    run, table = chd.fit(events, config=QUICK), events.to_frame()
    blockers = table.filter(mark="blocker").filter(pl.col("time").diff() > 30)[:40]
    at = list(zip(blockers["sequence"], blockers["time"] + 3, strict=True))
    answers = chd.why(run, events, "victim", at=at).to_frame()
    assert set(answers["status"]) == {"surprising"}
    assert set(answers["cause_mark"]) == {"blocker"}
    assert (answers["effect"] < 0).all()


def test_a_cause_200_events_back_is_found():
    events = chd.simulate.triggers(
        trigger_rate=0.0005, effects=3, delay=200, sequences=60, duration=4000
    )
    frame = chd.why(
        chd.fit(events, config=QUICK | {"model.steps": 1500}), events, "effect"
    ).to_frame()
    found = frame.filter(frame["cause_row"] == events.parents[frame["row"]])
    assert len(found) > 0.9 * frame["row"].n_unique()
    assert (found["row"] - found["cause_row"]).max() > 300


def test_being_busy_is_no_cause():
    rng = np.random.default_rng(0)
    counts = rng.poisson(100 * rng.lognormal(0, 1, 200))
    events = chd.read_events(
        {
            "time": [np.sort(rng.uniform(0, 100, n)) for n in counts],
            "mark": [rng.integers(4, size=n) for n in counts],
        }
    )
    statuses = chd.why(chd.fit(events, config=QUICK), events).statuses
    assert (statuses == "activity").mean() > 0.5
    assert np.isin(statuses, ["explained", "surprising"]).mean() <= 0.02


def test_answers_meet_both_constraints_and_are_as_small_as_brute_force_finds(run):
    events = chd.simulate.triggers(sequences=60, trigger_rate=0.2, delay=3.0, duration=8, seed=2)
    answers, sizes = chd.why(run, events, force=True), []
    start, scale = run.model.start(run.params), run.encoding.scale

    def compute_rate(state, mark):
        return chd.intensity(run.model, run.params, state, 0.0)[mark]

    for event in np.flatnonzero(answers.causes.sizes > 0):
        earlier = np.arange(events.offsets[events.find_sequences(event)], event)
        if len(earlier) != 9:
            continue
        masks, mark = np.array(list(itertools.product([0.0, 1.0], repeat=9))), events.marks[event]
        ages = (events.times[event] - events.times[earlier]) / scale
        # The background comes from the whole log, and no deletion changes it.
        factor = np.exp(answers.causes.baseline[event]) / compute_rate(start, mark)
        context = start.context._replace(row_factors=factor * start.context.row_factors)
        histories = jax.vmap(summarize_events, (None, WeightedEvents(None, None, 0)))(
            run.params, WeightedEvents(events.marks[earlier], ages, masks)
        )
        logs = np.log(
            jax.vmap(compute_rate, (LinkState(0, None), None))(LinkState(histories, context), mark)
        )
        logs *= np.sign(logs[-1] - logs[0])
        lift = logs[-1] - logs[0]
        meets = (logs[-1] - logs <= max(0.1 * lift, 0.5) + 1e-4) & (
            logs[-1] - logs[::-1] >= lift / 2 - 1e-4
        )
        listed = np.isin(earlier, answers.causes.take([event]).events)
        assert meets[(masks == listed).all(axis=1)].item()
        sizes.append((listed.sum(), masks[meets].sum(axis=1).min()))
    ours, least = np.sum(sizes, axis=0)
    assert len(sizes) >= 10
    assert ours <= 1.02 * least


def test_explaining_rows_asks_the_same_question(run, held_out_events, frame):
    rows = [0, *frame.filter(status="explained")["row"].unique(maintain_order=True)[:30]]
    found = chd.distill(run, held_out_events, rows=rows).to_frame()
    assert found.columns == chd.distill(run, held_out_events).to_frame().columns
    assert found.filter(window=0).select("role", "status").rows() == [("target", "uninformative")]
    ours = found.filter(role="distilled").select(
        target=pl.lit(pl.Series(rows)).gather("window"), cause="row", effect="importance"
    )
    theirs = frame.filter(pl.col("row").is_in(rows[1:])).select(
        "target", cause="cause_row", effect="effect"
    )
    assert_frame_equal(ours.sort("target", "cause"), theirs.sort("target", "cause"), abs_tol=1e-3)


def test_indexing_and_narrowing_give_the_same_rows(run, held_out_events, frame):
    answers = chd.why(run, held_out_events)
    index = int(answers.causes.sizes.argmax())
    assert_frame_equal(answers[index].to_frame(), frame.filter(target=index))
    assert_frame_equal(
        answers[answers.statuses == "explained"].to_frame(), frame.filter(status="explained")
    )
    narrowed = chd.why(run, held_out_events, ["effect"]).to_frame()
    assert_frame_equal(
        narrowed.drop("target"),
        frame.filter(mark="effect").drop("target"),
        rel_tol=1e-4,
        abs_tol=1e-4,
    )


def test_streaming_resumes_and_gives_the_same_table(
    run, held_out_events, frame, tmp_path, monkeypatch
):
    answer, done = query_set.QuerySet.find_answers, []

    def find_then_interrupt(self, numbers, device):
        if numbers[0] == 6000 and "stop" not in done:
            done.append("stop")
            raise KeyboardInterrupt
        done.append(numbers[0])
        return answer(self, numbers, device)

    monkeypatch.setattr(query_set, "_LINKS_PART_SIZE", 3000)
    monkeypatch.setattr(query_set.QuerySet, "find_answers", find_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        chd.why_to_file(run, held_out_events, tmp_path / "why.parquet")
    chd.why_to_file(run, held_out_events, tmp_path / "why.parquet")
    assert done.count(0) == done.count(3000) == 1
    assert_frame_equal(pl.read_parquet(tmp_path / "why.parquet"), frame, rel_tol=1e-4, abs_tol=1e-4)
    assert [path.name for path in tmp_path.iterdir()] == ["why.parquet"]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"targets": "efect"}, "no mark 'efect'. The closest are 'effect'"),
        ({"rows": 10**6}, "holds no event"),
        ({"at": ("nobody", 1)}, "no sequence 'nobody'"),
        ({"at": ("0", "noon")}, "Cannot read the time 'noon'"),
        ({"at": ("0",)}, "a sequence and a time"),
        ({"at": ("0", 1), "rows": 1}, "not about both"),
    ],
)
def test_a_bad_question_is_named(run, held_out_events, asked, message):
    with pytest.raises(chd.InputError, match=message):
        chd.why(run, held_out_events, **asked)


def test_the_command_trains_once_for_each_log(trigger_events, run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command, flags = (
        importlib.import_module("chd_jax.cli.why"),
        ["--data=log.csv", "--config.model.steps=200"],
    )
    trigger_events.to_frame().drop("row").write_csv("log.csv")
    assert command.main([*flags, "--target=effect", "--output=why.csv"]) == 0
    assert "Training on" in capsys.readouterr().err
    assert set(pl.read_csv("why.csv")["mark"]) == {"effect"}
    assert command.main([*flags, "--at=3,50", "--target=effect"]) == 0
    assert "the run of this data" in capsys.readouterr().err
    trigger_events.to_frame().drop("row")[:-1].write_csv("log.csv")
    assert command.main([*flags, "--row=5"]) == 0
    assert len(list(Path("runs").iterdir())) == 2
    assert (
        len(chd.why(run, trigger_events, rows=5)) == 1
    )  # Still the function, with the command imported.


def test_the_command_leaves_a_run_of_an_older_format_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command, flags = importlib.import_module("chd_jax.cli.why"), ["--data=log.csv", "--row=5"]
    chd.simulate.triggers(sequences=20).to_frame().drop("row").write_csv("log.csv")
    chd.fit(chd.read_events("log.csv"), "runs/older")
    path = Path("runs/older/run.json")
    assert command.main(flags) == 0
    assert "the run of this data" in capsys.readouterr().err
    path.write_text(manifest := json.dumps(json.loads(path.read_text()) | {"format_version": 3}))
    assert command.main(flags) == 0
    assert "Training on" in capsys.readouterr().err
    assert (path.read_text(), len(list(Path("runs").iterdir()))) == (manifest, 2)


def test_waking_after_an_outage_is_no_cause():
    run = chd.fit(noise_logs.simulate_noise("outages", sequences=100), config=QUICK | {"model": {}})
    statuses = chd.why(run, noise_logs.simulate_noise("outages", 1, 20)).statuses
    assert np.isin(statuses, ["explained", "surprising"]).mean() <= 0.02


@pytest.mark.parametrize("seed", range(4))
def test_of_interchangeable_events_the_latest_are_listed(seed):
    """The first event is needed, and so are any two of six others that differ by rounding."""
    weights = np.append(4.0, 1 + 1e-6 * np.random.default_rng(seed).random(6))
    criterion = chd.Criterion(name="conditional")

    def score_subsets(_, subsets):
        return -(2 + np.minimum(subsets[:, 1:] @ weights[1:], 1.99)) * subsets[:, 0]

    problem = chd.Problem.pose(score_subsets, np.ones((1, 7), bool), 1, criterion)
    subsets = causes._search_refined(problem, weights[None], np.zeros((1, 7), bool))
    assert np.flatnonzero(subsets).tolist() == [0, 5, 6]

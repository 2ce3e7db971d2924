"""Attributes change what an event does, and nothing else."""

import dataclasses

import jax
import numpy as np
import polars as pl
import pytest
from conftest import SMALL
from polars.testing import assert_frame_equal

import chd_jax as chd
from chd_jax.data.kinds import Split, assign_kinds, describe_kinds
from chd_jax.data.noise_logs import simulate_payments, with_useless
from chd_jax.data.splitting import find_splits
from chd_jax.data.targets import create_event_targets
from chd_jax.scoring.link_candidates import LinkCandidates

QUICK = SMALL | {"distiller": SMALL["distiller"] | {"steps": 0}}


def read_table(table, **options):
    return chd.read_events(table.drop("parent"), **{"attributes": ["amount", "channel"]} | options)


@pytest.fixture(scope="module")
def table():
    return simulate_payments(sequences=200)


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    return chd.fit(
        read_table(table), tmp_path_factory.mktemp("payments"), QUICK | {"model.steps": 1000}
    )


def test_the_planted_condition_is_found_and_put_into_words(run, table):
    splits, events = run.encoding.splits, read_table(table)
    kinds = assign_kinds(events.marks, events.attributes, splits, len(events.mark_names))
    true = (
        ((events.attributes["amount"] >= 1000) & (events.attributes["channel"] == "web"))
        .fill_null(False)
        .to_numpy()
    )
    kind = np.bincount(kinds[true]).argmax()
    assert ((kinds == kind) == true).mean() > 0.998
    words = describe_kinds([kind], splits, len(events.mark_names))
    assert "channel web" in words and "amount at least" in words


def test_the_large_payment_is_the_strongest_cause(run):
    held_out_events = simulate_payments(sequences=60, seed=1)
    frame = (
        chd.why(run, read_table(held_out_events), "review")
        .to_frame()
        .unique("target", keep="first")
    )
    assert (frame["cause_row"] == held_out_events["parent"].gather(frame["row"])).fill_null(
        False
    ).mean() > 0.85
    assert frame["cause_amount"].equals(held_out_events["amount"].gather(frame["cause_row"]))
    assert chd.evaluate(run, ["refined"], 100)["methods"]["refined"]["violations"] == 0


def test_the_drivers_say_which_payments_matter(run, table):
    answers = chd.why(run, read_table(table), "review")
    link = answers.drivers().row(0, named=True)
    assert (link["cause"], link["effect"], link["significant"]) == ("payment", "review", True)
    assert "channel web" in link["when"] and "amount at least" in link["when"]
    assert link["factor"] > 10 and link["share"] > 0.9
    assert link["when"] in " ".join(repr(answers).split())


def test_a_targets_own_and_later_attributes_never_enter_its_rate(run, table):
    one = table.filter(sequence="0")
    later = pl.int_range(pl.len()) >= 100
    changed = one.with_columns(
        amount=pl.when(later).then(1e6).otherwise("amount"),
        channel=pl.when(later).then(pl.lit("web")).otherwise("channel"),
    )
    # The background is inferred from the whole log, so this compares what the history adds.
    sources = [run.source(read_table(x)) for x in (one, changed)]
    before, after = (
        LinkCandidates(x.backgrounds.inference)._sum_parts(
            create_event_targets(x, np.arange(len(one)))
        )
        for x in sources
    )
    np.testing.assert_array_equal(before[:101], after[:101])
    assert (before[101:] != after[101:]).any()


def test_new_and_missing_values_count_as_the_usual_case(run, table):
    def compute_rates(**columns):
        return chd.why(run, read_table(table[:500].with_columns(**columns))).causes.rate

    usual = compute_rates(channel=pl.lit("shop"), amount=5.0)
    np.testing.assert_array_equal(compute_rates(channel=pl.lit("new"), amount=5.0), usual)
    np.testing.assert_array_equal(
        compute_rates(channel=pl.lit(None, str), amount=pl.lit(None, float)), usual
    )
    with pytest.raises(
        chd.InputError, match="'amount' held numbers in training, but here has 'much'"
    ):
        compute_rates(amount=pl.lit("much"))
    with pytest.raises(chd.InputError, match="which these events lack"):
        chd.why(run, read_table(table, attributes=None))


@pytest.mark.parametrize("seed", range(5))
def test_useless_attributes_make_no_kind(trigger_events, seed):
    assert (
        find_splits(
            with_useless(trigger_events, seed), trigger_events.marks, len(trigger_events.mark_names)
        )
        == ()
    )


def test_useless_attributes_leave_the_model_as_it_was(trigger_events):
    config = QUICK | {"model.steps": 40}
    plain, other = (
        chd.fit(x, config=config) for x in (trigger_events, with_useless(trigger_events))
    )
    jax.tree.map(np.testing.assert_array_equal, plain.params, other.params)
    assert "found no effect of" in other.notes[0]


def test_a_group_of_categories_and_a_missing_value_can_matter():
    events, rng = chd.simulate.triggers(sequences=300), np.random.default_rng(0)
    causing = events.marks == 0
    hidden = np.where(causing, 2, events.marks)  # The triggers pass for noise.
    device = np.where(causing, rng.integers(4, size=len(events)), rng.integers(4, 12, len(events)))
    size = pl.Series(np.where(causing, np.nan, rng.normal(size=len(events))), nan_to_null=True)
    for name, values in [("device", pl.Series(device).cast(str)), ("size", size)]:
        splits = find_splits(dataclasses.replace(events, attributes={name: values}), hidden, 6)
        kinds = assign_kinds(hidden, {name: values}, [x for x in splits if x.parent == 2][:1], 6)
        np.testing.assert_array_equal(kinds == 6, causing)


def test_an_effect_that_grows_with_a_number_gives_its_largest_values_their_own_kinds():
    events = chd.simulate.hawkes([0.05, 0], [[0, 3], [0, 0]], sequences=300)
    children = np.bincount(events.parents[events.parents >= 0], minlength=len(events))
    size = children + np.random.default_rng(0).normal(0, 0.5, len(events))
    splits = find_splits(
        dataclasses.replace(events, attributes={"size": pl.Series(size)}), events.marks, 2
    )
    kinds = assign_kinds(events.marks, {"size": pl.Series(size)}, splits, 2)
    assert 3 <= (kinds == kinds[size.argmax()]).sum() < 12


def test_kinds_are_described_by_their_bounds():
    splits = [
        Split(0, "size", threshold=10),
        Split(1, "size", threshold=5000),
        Split(0, "via", categories=("a", "b")),
    ]
    assert describe_kinds([1], splits, 1) == "size at least 10 and size under 5,000"
    assert describe_kinds([1, 2], splits, 1) == "size at least 10"
    assert describe_kinds([3], splits, 1) == "size under 10 and via a or b"
    assert describe_kinds([0, 1, 2, 3], splits, 1) == ""
    ladder = [Split(kind, "size", threshold=kind + 1) for kind in range(4)]
    assert describe_kinds([0, 1, 2, 4], ladder, 1) == "size under 3, or size at least 4"
    assert describe_kinds([1, 2], ladder, 1) == "size at least 1 and size under 3"


def test_a_model_that_cannot_read_attributes_says_so_before_any_work(table, tmp_path):
    with pytest.raises(chd.InputError, match="'fullynn' cannot read attributes"):
        chd.fit(read_table(table), tmp_path / "run", {"model.name": "fullynn"})
    assert not any(tmp_path.iterdir())


def test_the_run_remembers_its_attributes(run, table):
    loaded = chd.load(run.workdir)
    assert loaded.encoding == run.encoding
    assert list(chd.read_events(table, like=loaded.data["options"]).attributes) == [
        "amount",
        "channel",
    ]
    with pytest.raises(chd.InputError, match="other data"):
        chd.fit(
            read_table(table.with_columns(pl.col("amount") + 1)),
            run.workdir,
            QUICK | {"model.steps": 1000},
        )


def test_kept_columns_come_out_for_targets_and_causes_and_take_no_name_of_ours(run, table):
    table = table[:600].with_columns(
        note=pl.format("#{}", pl.int_range(pl.len())), status=pl.lit("open")
    )
    events = read_table(table, keep=["note", "status"], mark="mark")
    frame = chd.why(run, events).to_frame()
    notes = frame.select(note=pl.format("#{}", "row"), cause_note=pl.format("#{}", "cause_row"))
    assert_frame_equal(frame.select(notes.columns), notes)
    assert set(frame["log_status"]) == {"open"} and "explained" in set(frame["status"])
    windows = chd.distill(run, events).to_frame()
    assert windows["note"].equals(table["note"].gather(windows["row"]))
    assert chd.why(run, events, "review", at=("0", 50)).to_frame()["note"].is_null().all()

"""Causes in neighbouring sequences."""

import dataclasses
import re

import numpy as np
import polars as pl
import pytest
from additive_runs import compute_drivers, fit_without_gate

import chd_jax as chd
from chd_jax.cli import main
from chd_jax.config import DataSettings, WindowSettings
from chd_jax.counterfactual.proposals import Proposer
from chd_jax.counterfactual.simulation import create_log_model
from chd_jax.data import neighbours, scenarios
from chd_jax.data.encoding import Encoding
from chd_jax.data.known_counterfactuals import compute_pairwise_f1, count_avoided, find_true_roots
from chd_jax.data.scenarios import SCENARIOS, Scenario, score_answers
from chd_jax.data.splits import split_events
from chd_jax.data.topology import Topology
from chd_jax.data.windows import WindowSource
from chd_jax.models.links.basis import INFINITE_SCALE, compute_traces
from chd_jax.models.links.history import HistoryIndex
from chd_jax.runs.encoded_log import EncodedLog

TABLE = {"sequence": list("aabbcc"), "time": [1, 2, 3, 4, 5, 6], "mark": list("xyxyxy")}
TRUE_LINKS = {
    ("fault", "link down", "across"),
    ("fault", "alarm", "within"),
    ("link down", "timeout", "both"),
}


def get_scopes(drivers):
    return set(drivers.filter("significant").select("cause", "effect", "scope").rows())


@pytest.mark.parametrize(
    "text",
    [
        "source,target\na,b\nc,b\n",
        "\ufeffSource;TARGET\r\n a ;b\r\n\r\nb;c\r\n",
        "Links of March\n\ntarget\tsource\tcapacity\nb\ta\t1\nb\tc\t10\n",
    ],
)
def test_a_topology_is_read_as_people_save_it(text, tmp_path):
    (tmp_path / "edges.csv").write_text(text)
    events = chd.read_events(TABLE, topology=tmp_path / "edges.csv")
    assert events.topology.edges.rows() == [("a", "b"), ("b", "c")]
    assert events.sources == (tmp_path / "edges.csv",)


def test_numeric_ids_match_in_any_spelling():
    table = TABLE | {"sequence": [1, 1, 2, 2, 30, 30]}
    topology = chd.read_events(table, topology=[("1.0", "2"), (2.0, "3e1")]).topology
    assert topology.edges.rows() == [("1", "2"), ("2", "30")]


def test_useless_edges_are_counted():
    edges = [("a", "b"), ("b", "a"), ("a", "b"), ("c", "c"), ("a", "z")]
    topology = chd.read_events(TABLE, topology=edges).topology
    assert topology.edges.rows() == [("a", "b")]
    assert topology.ignored == {"unknown": 1, "self": 1, "repeated": 2}


@pytest.mark.parametrize(
    ("changes", "topology", "message"),
    [
        ({}, [("p", "q")], "No edge of the topology, such as ('p', 'q'), joins"),
        ({}, {"from": ["a"], "to": ["b"]}, "columns source and target"),
        ({}, [], "The topology has no edge"),
        ({}, "missing.csv", "There is no file or directory missing.csv"),
        ({"sequence": ["a"] * 6}, "all", "needs several sequences"),
        ({"time": [0, 1] * 3}, "all", "needs one clock"),
    ],
)
def test_a_bad_topology_is_refused(changes, topology, message):
    with pytest.raises(chd.InputError, match=re.escape(message)):
        chd.read_events(TABLE | changes, topology=topology)


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("kind", ["copied", "hubs", "all"])
def test_neighbours_traces_match_brute_force(kind, is_tied, monkeypatch):
    monkeypatch.setattr(neighbours, "_MIN_COPIES", 10**6 * (kind == "copied"))
    monkeypatch.setattr(neighbours, "_COPIES_PER_EVENT", 1)
    rng, count = np.random.default_rng(0), 12
    times = rng.uniform(1, 200, 400)
    table = {"sequence": rng.integers(count, size=400), "time": times.round() if is_tied else times}
    edges = [(0, x) for x in range(1, count)] + rng.integers(count, size=(10, 2)).tolist()
    table |= {"mark": rng.integers(2, size=400)}
    events = chd.read_events(table, topology="all" if kind == "all" else edges)
    encoding = Encoding.from_events(events, events, DataSettings())
    source = WindowSource.from_events(events, encoding, WindowSettings())
    log, scales = source.to_observed_log(encoding), np.array([0.3, 3, INFINITE_SCALE], np.float32)
    assert (log.neighbours.reads.nnz > count) == (kind == "hubs")

    is_joined = np.full((count, count), kind == "all")
    is_joined[tuple(np.transpose(edges))] = True
    is_joined = (is_joined | is_joined.T) & ~np.eye(count, dtype=bool)
    scored, times = log.scored, source.events.times / encoding.scale
    ages = times[scored, None] - times
    is_read = is_joined[log.sequences[scored]][:, log.sequences] & (ages > 0) & (log.marks == 1)
    ages = (ages - log.tick / 2).clip(0)
    expected = np.einsum("ne,ones->nos", is_read, compute_traces(ages, scales))
    index, points = HistoryIndex(log, scales, 4), log.get_points(scored)
    np.testing.assert_allclose(index.compute_traces([3], points)[:, 0], expected, 1e-3, 1e-3)
    assert (
        index.count_events(3, points, 0, 2.01).tolist() == (is_read & (ages < 2.01)).sum(1).tolist()
    )
    latest = np.where(is_read, ages, np.inf).min(axis=1)
    np.testing.assert_allclose(index.compute_latest_ages(3, points), latest, atol=1e-4)


def test_a_hub_is_not_copied_to_each_neighbour():
    count = 3000
    lengths = np.append(count, np.ones(count - 1, int))
    edges = pl.DataFrame({"source": ["0"] * (count - 1), "target": map(str, range(1, count))})
    adjacency = Topology(edges).build_adjacency(pl.Series(map(str, range(count))))
    channels = neighbours.Neighbours.from_adjacency(adjacency, lengths, np.zeros(lengths.sum()), 1)
    sequences = np.arange(count).repeat(lengths)
    assert len(channels.list_entries(np.arange(len(sequences)), sequences)[0]) == lengths.sum()
    assert channels.reads.nnz < 2 * count


@pytest.fixture(scope="module")
def network():
    return SCENARIOS["network, unlike sequences, storms"].generate_events(seed=7)


def test_all_sequences_are_split_at_the_same_times(network):
    train, validation, test = split_events(network, DataSettings())
    assert len(train) + len(validation) + len(test) == len(network)
    assert train.ends.max() < validation.times.min() and validation.ends.max() < test.times.min()


def test_a_network_from_the_file_to_its_replay(network, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    network.to_frame().drop("row").write_csv("log.csv")
    pl.concat([network.topology.edges, network.topology.edges.head(2)]).write_csv("edges.csv")
    flags = ["--data=log.csv", "--workdir=run", "--topology=edges.csv"]
    names = "output", "drivers", "impact", "incidents"
    assert main.main(["why", *flags, *(f"--{name}={name}.parquet" for name in names)]) == 0
    printed = capsys.readouterr().out
    assert "ignored: 2 repeated" in printed
    assert "A link down follows a fault in a neighbouring sequence within" in printed
    assert "fair guide" in printed
    table, drivers, impact, incidents = (pl.read_parquet(f"{name}.parquet") for name in names)
    assert get_scopes(drivers) == TRUE_LINKS

    network = dataclasses.replace(network, rows=np.arange(len(network)))  # As the file has them.
    scores = score_answers(network, table)
    assert scores["false"] < 0.02 and scores["listed"] > 0.95
    across = table.filter(mark="link down", cause_mark="fault")
    pairs = {tuple(sorted(x)) for x in across.select("sequence", "cause_sequence").rows()}
    assert pairs <= set(network.topology.edges.rows())
    for mark, _, avoided, *_ in impact.rows():
        assert avoided == pytest.approx(count_avoided(network, mark), rel=0.1, abs=10)
    groups = table.unique("target").sort("row").select(pl.coalesce("incident", "row")).to_series()
    assert compute_pairwise_f1(groups.to_numpy(), find_true_roots(network.parents)) > 0.75
    assert incidents["sequence_count"].max() > 5

    run, events = chd.load("run"), chd.read_events("log.csv", topology="edges.csv")
    assert run.test.topology.edges.equals(events.topology.edges)
    assert run.fit["test_nll"] < run.fit["poisson_nll"] - 1
    row = across.filter(pl.len().over("target") == 1).row(0, named=True)
    answers = chd.why(run, events, rows=row["row"])
    assert f"in “{row['cause_sequence']}”, " in repr(answers)
    assert f"in “{row['cause_sequence']}”, " in answers._repr_html_()
    for arguments, message in [
        (["why", *flags[:2]], "Name this log's with --topology"),
        (["why", *flags, "--output=edges.csv"], "would replace the data"),
        (["explain", *flags, "--output=a.csv"], "A window holds one sequence"),
        (["train", *flags[::2], "--config.model.name=hawkes"], "cannot read neighbours"),
    ]:
        assert main.main(arguments) == 2
        assert message in capsys.readouterr().err


def test_a_shuffled_topology_keeps_only_the_links_within_a_device(run, network):
    ids, edges = network.sequence_ids, network.topology.edges
    shuffled = edges.select(pl.all().replace_strict(ids, ids.shuffle(seed=0)))
    # An edge that is a true one by chance would carry true links.
    pairs = [x for x in shuffled.rows() if tuple(sorted(x)) not in set(edges.rows())]
    events = chd.read_events(network.to_frame().drop("row"), topology=pairs)
    drivers = compute_drivers(fit_without_gate(run, events), events)
    assert {x[2] for x in get_scopes(drivers)} == {"within"}
    assert get_scopes(drivers) >= {("fault", "alarm", "within"), ("link down", "timeout", "within")}


def test_all_joins_every_sequence(run):
    def add_broadcasts(simulation):
        simulation.edges = pl.DataFrame(
            np.argwhere(np.tri(simulation.sequence_count, k=-1)), ["source", "target"]
        )
        simulation.add_background({"deploy": 0.1, "error": 0.3})
        simulation.add_children("deploy", "error", 120.0, shape=2, mean_count=0.15, across=True)

    events = Scenario((scenarios.add_noise, add_broadcasts), 30).generate_events()
    events = dataclasses.replace(events, topology=Topology(None))
    answers = chd.why(fit_without_gate(run, events), events)
    assert get_scopes(answers.drivers()) == {("deploy", "error", "across")}
    table = answers.to_frame()
    assert score_answers(events, table)["listed"] > 0.9
    assert table.filter(pl.col("sequence") == pl.col("cause_sequence")).is_empty()


def test_devices_that_lack_an_alarm_give_it_no_cause_of_its_own(run):
    def remove_alarms(simulation):
        is_absent = (pl.col("mark") == "link down") & (pl.col("sequence") % 2 == 0)
        simulation.table = simulation.table.filter(~is_absent)

    events = Scenario((scenarios.add_network, remove_alarms), 30).generate_events()
    drivers = compute_drivers(fit_without_gate(run, events), events)
    links = drivers.filter("significant", effect="link down")
    assert links.select("cause", "together_with").rows() == [("fault", None)]


def test_the_children_of_a_hubs_event_are_estimated_by_its_own_degree(run, network):
    ids = network.sequence_ids.to_list()
    edges = [*network.topology.edges.rows(), *((ids[0], x) for x in ids[1:])]
    events = chd.read_events(network.to_frame().drop("row"), topology=edges)
    model = create_log_model(EncodedLog.from_events(fit_without_gate(run, events), events), 4, 0)
    log, is_affected = model.inference.log, np.ones(len(events.mark_names), bool)
    proposer = Proposer(model, is_affected, np.random.default_rng(0))
    times = np.full(500, log.times[log.offsets[1] // 2])  # Its neighbours are all observed by then.
    kinds = np.full(500, events.mark_names.index("fault"))
    children = proposer.draw_children(0 * kinds, times, kinds, np.ones(len(log), bool))
    assert len(children.times) > 500 * 10
    assert proposer.estimate_child_count(times, kinds) == pytest.approx(
        len(children.times), rel=0.1
    )


def test_a_run_without_neighbours_refuses_a_topology(run, network):
    with pytest.raises(chd.InputError, match="does not read neighbours"):
        chd.why(run, network)

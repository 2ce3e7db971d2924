"""Findings on public process logs agree with plain counts from those logs."""

import gzip
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import chd_jax as chd
from chd_jax.attribution.drivers import build_link_table
from chd_jax.data.scenarios import DAY
from chd_jax.runs.encoded_log import EncodedLog

NO_DISTILLER = {"distiller.steps": 0}
LINKS = {
    "helpdesk": [
        ("Resolve ticket", "Closed"),
        ("Take in charge ticket", "Resolve ticket"),
        ("Assign seriousness", "Take in charge ticket"),
        ("Take in charge ticket", "Wait"),
    ],
    "sepsis": [
        ("ER Registration", "ER Triage"),
        ("ER Sepsis Triage", "IV Antibiotics"),
        ("Release A", "Return ER"),
    ],
}


def read_xes(path):
    with gzip.open(path) as file:
        traces = ElementTree.parse(file).iterfind("{*}trace")
    rows = [
        (case, values["time:timestamp"], values["concept:name"])
        for case, trace in enumerate(traces)
        for event in trace.iterfind("{*}event")
        for values in [{x.get("key"): x.get("value") for x in event}]
    ]
    return pl.DataFrame(rows, ["sequence", "time", "mark"], orient="row")


@pytest.mark.parametrize("name", LINKS)
def test_a_workflows_links_raise_after_the_logs_own_delays(shared_data, name):
    events = chd.read_events(shared_data / "logs" / f"{name}.csv")
    run = chd.fit(events, config=NO_DISTILLER)
    links = build_link_table(EncodedLog.from_events(run, events), False)
    table = events.to_frame().with_columns(time=events.times)
    for cause, effect in LINKS[name]:
        causes = table.filter(mark=cause).select("sequence", cause_time="time")
        pairs = table.filter(mark=effect).join(causes, "sequence")
        pairs = pairs.filter(pl.col("cause_time") < pl.col("time"))
        delays = pairs.group_by("row").agg(delay=(pl.col("time") - pl.col("cause_time")).min())
        low, high = np.quantile(delays["delay"], [0.25, 0.75])
        link = links.filter(cause=cause, effect=effect).row(0, named=True)
        assert (link["significant"], link["direction"], link["contradicted"]) == (
            True,
            "raises",
            False,
        )
        assert low <= link["delay"] <= high
        near = pairs.filter(pl.col("time") - pl.col("cause_time") <= link["delay_high"])
        followed = len(causes.join(near, ["sequence", "cause_time"], "semi"))
        assert link["with_cause"] * link["cause_count"] == pytest.approx(followed, abs=2)
    if name == "helpdesk":
        assert links.filter(cause="Resolve ticket", effect="Closed")["share"].item() >= 0.9
    else:
        returns = chd.why(run, events, "Return ER").to_frame().unique("target", keep="first")
        assert returns["cause_mark"].str.starts_with("Release").fill_null(False).mean() > 0.75


def test_a_payment_prevents_the_fine_and_its_collection(shared_data):
    events = chd.read_events(read_xes(shared_data / "logs" / "fines.xes.gz"))
    run = chd.fit(events, config=NO_DISTILLER)
    findings = repr(chd.why(run, events))
    cases = events.to_frame().with_columns(time=events.times).group_by("sequence")
    cases = cases.agg(path=pl.col("mark").str.join(" > "), end=pl.col("time").last()).sort(
        "sequence"
    )
    penalised = "Create Fine > Send Fine > Insert Fine Notification > Add penalty"
    for path, effect, days in [
        ("Create Fine", "Send Fine", range(30, 150, 3)),
        (penalised, "Send for Credit Collection", range(200, 700, 3)),
    ]:
        assert f"A “Payment” event makes a “{effect}” event less likely" in findings
        # The same cases, without their payment. They keep the log's last time.
        paid = cases.filter(path=f"{path} > Payment").gather_every(20)
        table = events.to_frame().with_columns(time=events.times).drop("row")
        is_removed = pl.col("sequence").is_in(paid["sequence"].implode()) & (
            pl.col("mark") == "Payment"
        )
        moments = [(case, end + x * DAY) for case, _, end in paid.rows() for x in days]
        after, without = (
            chd.why(run, log, effect, at=moments).to_frame().unique("target")["rate"].mean()
            for log in (events, chd.read_events(table.filter(~is_removed)))
        )
        assert after < without / 5

    # Had nobody paid, all fines would have fared as the unpaid ones did.
    unpaid = cases.filter(~pl.col("path").str.contains("Payment"))["path"]
    counts = chd.simulate_counterfactual(run, events, "Payment").to_frame()
    for mark in ("Send Fine", "Add penalty", "Send for Credit Collection"):
        expected = unpaid.str.contains(mark).mean() * len(cases)
        assert counts.filter(mark=mark)["counterfactual"].item() == pytest.approx(
            expected, rel=0.08
        )

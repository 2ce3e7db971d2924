"""Explanation frames for the report's tests."""

import dataclasses
import datetime
import itertools

import numpy as np
import polars as pl

from chd_jax.report.about import About
from chd_jax.report.cases import Cases, find_user_columns

AWKWARD = ["=1+1", "<b>x</b>", "$a_$", "退款", "_x", "</script><!--"]
ROLES = {"d": "distilled", "l": "left", "t": "target"}
CUT = datetime.datetime(2024, 3, 1, 12)
SECOND = datetime.timedelta(seconds=1)

FIT = {
    "name": "fullynn",
    "test_nll": 9.25,
    "time_nll": 8.0,
    "mark_nll": 1.25,
    "poisson_nll": 10.5,
    "poisson_time_nll": 8.9,
    "poisson_mark_nll": 1.6,
    "unit": "seconds",
    "events": 1200,
    "mark_accuracy": 0.512,
    "poisson_mark_accuracy": 0.3,
    "time_error": 2345.6,
    "poisson_time_error": 3100.0,
    "rescaling": {
        "statistic": 0.035,
        "p_value": 0.104,
        "quantiles": (np.linspace(0, 1, 101) ** 1.1).tolist(),
    },
}


GAIN = {"events": 1200, "gain": 1.25, "low": 1.1, "high": 1.4}


def make_about(**changes):
    about = About("log.csv", "refined", "conditional", dated=True, simulated=False)
    return dataclasses.replace(about, **changes)


def make_window(roles="ldldtt", marks=None, lags=None, **columns):
    """One window, with a letter of `roles` for each event. By default events are hourly."""
    marks = list(marks or ("abc" * len(roles))[: len(roles)])
    if lags is None:
        lags = (np.arange(len(roles)) - roles.index("t") + 1) * 3600
    values = {
        "sequence": "s",
        "window": 0,
        "row": range(100, 100 + len(roles)),
        "time": [CUT + datetime.timedelta(seconds=float(lag)) for lag in lags],
        "mark": marks,
        "role": [ROLES[role] for role in roles],
        "status": "explained" if "d" in roles else "uninformative",
        "model_mark": marks,
        "lag": np.asarray(lags, dtype=float),
        "importance": [{"d": 1.5, "l": -0.02, "t": None}[role] for role in roles],
        "reliance": [0.5 if role == "t" else None for role in roles],
        "size": roles.count("d"),
        "information": 4.0 if "d" in roles else 0.3,
        "kept_share": 0.94 if "d" in roles else None,
        "lost_share": 0.71 if "d" in roles else None,
        "score_all": 2.0,
        "score_distilled": 2.12,
        "score_left": 3.42,
        "simulated": False,
    }
    return pl.DataFrame(values | columns).cast({pl.Null: pl.Float64})


def make_frame(*windows):
    """The windows end to end, numbered in order."""
    return pl.concat(
        window.with_columns(window=pl.lit(number, pl.Int64))
        for number, window in enumerate(windows)
    )


def make_answer(mark="error", causes=(("deploy", 300),), root=None, **columns):
    """One answer of `why`, with what `Cases` adds. Causes and root are a mark and a delay."""
    rows = [
        {
            "sequence": "s",
            "row": 50,
            "time": CUT,
            "mark": mark,
            "status": "explained" if causes else "spontaneous",
            "rate": 40 / 10_800,
            "rate_without": 1 / 10_800,
            "baseline": 1 / 21_600,
            "cause_row": cause and 49 - number,
            "cause_time": cause and CUT - datetime.timedelta(seconds=delay),
            "cause_mark": cause,
            "delay": cause and float(delay),
            "effect": cause and 2.0 / (1 + number),
            "root_row": root and 7,
            "root_time": root and CUT - datetime.timedelta(seconds=root[1]),
            "root_mark": root and root[0],
            "target": 0,
            "_model_mark": mark,
            "_cause_model_mark": cause,
            "_cause_kind": 0,
            "_clock": 0.0,
        }
        for number, (cause, delay) in enumerate(causes or [(None, None)])
    ]
    values = {
        name: pl.Series(x if isinstance(x, list) else [x] * len(rows))
        for name, x in columns.items()
    }
    return pl.DataFrame(rows).with_columns(**values)


def make_cases(*answers):
    """The answers, whose rows are 100 apart. Each comes after a login and a search."""
    tables, events = [], []
    for number, answer in enumerate(answers):
        rows = pl.col("row", "cause_row", "root_row").cast(pl.Int64) + 100 * number
        answer = answer.with_columns(rows, target=pl.lit(number, pl.Int64))
        first, columns = answer.row(0, named=True), find_user_columns(answer.columns)
        own = {
            100 * number + row: {"mark": x, "_model_mark": x, "time": CUT - delay * SECOND}
            for row, x, delay in [(1, "login", 7200), (2, "search", 20)]
        }
        for row, prefix in itertools.product(answer.to_dicts(), ("root_", "cause_", "")):
            values = {x: row.get(prefix + x) for x in ("mark", "time", *columns)}
            model_mark = row.get(f"_{prefix}model_mark", values["mark"])
            own[row[f"{prefix}row"]] = values | {"_model_mark": model_mark}
        own.pop(None, None)
        begin = len(events)
        for row, values in sorted(own.items(), key=lambda item: item[1]["time"]):
            clock = (values["time"] - CUT) / SECOND
            mark = str(values["mark"])
            events.append(
                values | {"sequence": first["sequence"], "row": row, "_clock": clock, "mark": mark}
            )
        end = len(events) - (first["row"] is not None)
        tables.append(answer.with_columns(_begin=begin, _end=end))
    return Cases(
        pl.concat(tables, how="diagonal_relaxed"), pl.from_dicts(events, infer_schema_length=None)
    )


def make_link(cause="deploy", effect="error", **columns):
    """A row of the drivers table."""
    values = {
        "direction": "raises",
        "score": 9.0,
        "significant": True,
        "share": 0.63,
        "cases": 25,
        "delay": 316.0,
        "delay_low": 40.0,
        "delay_high": 504.0,
        "factor": 40.4,
        "together_with": None,
        "p_value": 1e-9,
        "attributed_count": 630.0,
        "with_cause": 0.8,
        "without_cause": 0.02,
        "cause_count": 700,
        "contradicted": False,
        "_kinds": [0],
        "_instances": [49],
    }
    return {"cause": cause, "effect": effect} | values | columns


def make_rate_window(roles="ldt", marks=("login", "deploy", "error"), **columns):
    """A window of `explain --row`, with the rates of `make_answer`."""
    scores = {
        "lags": [-60, 0, 300][-len(roles) :],
        "score_all": np.log(10_800 / 40),
        "score_left": np.log(10_800),
        "information": np.log(80),
    }
    return make_window(roles, marks, **scores | columns)

"""`Cases` as the columns that `assets/why/data.js` unpacks."""

import math
from collections.abc import Iterable
from typing import Any

import polars as pl

from chd_jax.report import sentences, wording
from chd_jax.report.about import About
from chd_jax.report.cases import CELL_WIDTH, STARTS_ANSWER, Case, Cases
from chd_jax.report.overview import MEANINGS

_DATED_TICKS = {
    "ms": (1, 10, 100),
    "s": (1, 3, 10, 30),
    "min": (1, 3, 10, 30),
    "h": (1, 3, 10),
    "d": (1, 3, 10, 30, 100),
    "y": (1, 3, 10, 100),
}


class _Texts(dict[str, int]):
    """Numbers each text when it is first looked up, so that the page holds it only once."""

    def __missing__(self, text: str) -> int:
        self[text] = len(self)
        return self[text]

    def encode_all(self, texts: Iterable[str]) -> list[int]:
        return [self[text] for text in texts]


def pack_cases(cases: Cases, answers: list[Case], about: About) -> dict[str, Any]:
    """Returns the events, and their `answers`. Events are named by their index in those columns.

    A target that `cases.events` lacks, which is a moment or has an unknown mark, is appended.
    """
    texts, table = _Texts(), cases.answers
    scope = ["_window"] if "_window" in table.columns else []

    def find_events(rows: pl.DataFrame, column: str) -> pl.Series:
        keys = cases.events.select(*scope, "row", index=pl.int_range(pl.len()))
        rows = rows.select(*scope, row=pl.col(column).cast(keys["row"].dtype))
        return rows.join(keys, [*scope, "row"], "left", maintain_order="left")["index"]

    firsts = table.filter(STARTS_ANSWER)
    targets = find_events(firsts, "row")
    is_added = targets.is_null()
    targets = targets.fill_null(is_added.cum_sum() + len(cases.events) - 1)
    frames = cases.events, firsts.filter(is_added)

    def get_values(name: str) -> list[Any]:
        parts = (x[name].to_list() if name in x.columns else [None] * len(x) for x in frames)
        return [value for part in parts for value in part]

    def encode_cells(values: list[Any]) -> list[int]:
        cells = map(sentences.format_value, values)
        return texts.encode_all(wording.truncate_text(x, CELL_WIDTH) for x in cells)

    columns, marks = {name: get_values(name) for name in cases.columns}, get_values("mark")
    kinds = get_values("_model_mark")
    if any(isinstance(mark, float) for mark in marks):
        columns = {about.mark_column or "value": marks} | columns
    labels = (sentences.format_event_label(*x, about) for x in zip(marks, kinds, strict=True))
    events = {
        "row": get_values("row"),
        "sequence": texts.encode_all(map(str, get_values("sequence"))),
        "window": get_values("_window") if scope else None,
        "time": texts.encode_all(map(sentences.format_time, get_values("time"))),
        "clock": get_values("_clock"),
        "kind": texts.encode_all(kinds),
        "label": texts.encode_all(labels),
        "omitted": get_values("_omitted"),
        "parent": get_values("_parent"),
        "incident": get_values("_incident"),
        "childCount": get_values("_child_count"),
        "descendantCount": get_values("_descendant_count"),
    }
    listed = table.filter(pl.col("cause_row").is_not_null())
    absent = pl.repeat(None, len(listed), eager=True)
    causes: dict[str, pl.Series] = {
        "event": find_events(listed, "cause_row"),
        "probability": listed.get_column("probability", default=absent).cast(float).round(3),
        "effect": listed["effect"].cast(float).clip(-20, 20).round(3).fill_nan(None),
        "link": listed.get_column("_link", default=absent),
    }
    packed_answers = {
        "event": targets.to_list(),
        "status": texts.encode_all(x.status for x in answers),
        "sentence": [texts.encode_all(sentences.describe_answer(x, about)) for x in answers],
        "survival": [_round_probability(x.survival_probability) for x in answers],
        "heldBack": [_round_probability(x.held_back_share) for x in answers],
        "causeCount": [len(x.listed) for x in answers],
    }
    return {
        "events": events,
        "columns": [[name, encode_cells(values)] for name, values in columns.items()],
        "answers": packed_answers,
        "causes": {name: values.to_list() for name, values in causes.items()},
        "sequences": _pack_sequences(cases.sequences),
        "incidents": []
        if cases.incidents is None
        else cases.incidents.select("incident", "event_count", "sequence_count", "_span").rows(),
        "statuses": MEANINGS,
        "units": wording.SECONDS_IN if about.dated else {"time units": 1},
        "ticks": _choose_ticks(about.dated),
        "texts": list(texts),
    }


def _pack_sequences(sequences: pl.DataFrame | None) -> list[list[Any]]:
    if sequences is None:
        return []
    return [
        [
            *(row[x] for x in ("sequence", "event_count", "start", "end", "histogram")),
            *(sentences.format_time(row[x]) for x in ("start_time", "end_time")),
        ]
        for row in sequences.iter_rows(named=True)
    ]


def _round_probability(probability: float | None) -> float | None:
    return None if probability is None or math.isnan(probability) else round(probability, 4)


def _choose_ticks(dated: bool) -> list[tuple[float, str]]:
    """Round delays that may label a timeline's axis."""
    delays = [step * 10.0**power for power in range(-9, 19) for step in (1, 3)]
    if dated:
        delays = [x * wording.SECONDS_IN[unit] for unit, xs in _DATED_TICKS.items() for x in xs]
    return [(delay, wording.format_span(delay, dated)) for delay in delays]

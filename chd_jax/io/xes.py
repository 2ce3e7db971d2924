"""Reads XES (IEEE 1849) process logs, with their dates as text, so that offsets are kept."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from chd_jax.errors import InputError
from chd_jax.io.columns import Columns
from chd_jax.io.tables import Log, as_table, check_size, read_table

_CASE_PREFIX, _NAME, _LIFECYCLE = "case:", "concept:name", "lifecycle:transition"
_BATCH_EVENTS = 100_000


def read_xes(path: Path, columns: Columns) -> Log:
    """Reads an event a row. A trace's attributes are columns whose names start with `case:`."""
    if not (batches := list(_read_batches(path))):
        return Log(pl.DataFrame(), {})
    table = pl.concat(batches, how="diagonal")
    has_stages = _LIFECYCLE in table and table[_LIFECYCLE].drop_nulls().n_unique() > 1
    mark = f"{_NAME}+{_LIFECYCLE}" if has_stages else _NAME
    columns = columns.with_preferences(
        sequence=_CASE_PREFIX + _NAME, time="time:timestamp", mark=mark
    )
    return read_table(as_table(table.lazy()), columns)


def _read_batches(path: Path) -> Iterator[pl.DataFrame]:
    from lxml import etree

    rows: list[dict[str, str]] = []
    event_count = 0
    # libxml2 limits the nesting, the length of a value and the expansion of internal entities.
    traces = etree.iterparse(
        str(path), tag="{*}trace", resolve_entities=False, load_dtd=False, no_network=True
    )
    try:
        for number, (_, trace) in enumerate(traces):
            case = {_NAME: str(number)} | _get_attributes(trace)
            case = {_CASE_PREFIX + key: value for key, value in case.items()}
            rows += [_get_attributes(event) | case for event in trace.iterchildren("{*}event")]
            trace.clear()
            if len(rows) >= _BATCH_EVENTS:
                check_size(event_count := event_count + len(rows))
                yield pl.DataFrame(rows, infer_schema_length=None)
                rows = []
    except etree.XMLSyntaxError as error:
        problem = f"The file is not valid XES ({error.msg[:200]})."
        raise InputError(f"{problem} Correct it, or export again.") from None
    if rows:
        yield pl.DataFrame(rows, infer_schema_length=None)


def _get_attributes(element: Any) -> dict[str, str]:
    """The element's own attributes that have a value. Lists and nested ones are left out."""
    pairs = ((child.get("key"), child.get("value")) for child in element)
    return {key: value for key, value in pairs if key and value is not None}

"""Reads JSON objects: a line each, pretty-printed, in an array, or inside another's lists."""

import functools
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from chd_jax.errors import InputError
from chd_jax.io.benchmark_formats import read_yelp_or_table
from chd_jax.io.cells import format_names, quote_value
from chd_jax.io.columns import Columns
from chd_jax.io.json_layouts import find_layout
from chd_jax.io.json_paths import (
    KeyPath,
    Record,
    convert_key_values,
    expand_lists,
    find_paths,
    get_values,
    is_record_list,
)
from chd_jax.io.tables import SAMPLE_ROWS, Log, Table, check_size

MAX_DEPTH = 1000
_BATCH_BYTES, _BATCH_RECORDS, _MAX_LISTS = 2**24, 50_000, 100
_RECORD_START, _VALUE_START = re.compile(r"[^\s,\[\]\x1e]"), re.compile(r"\S")
_IDS = pl.selectors.string() & pl.selectors.ends_with("_id")
_JOURNAL_BYTES = r"^\[\d{1,3}(, ?\d{1,3})*\]$"

Paths = Mapping[str, list[KeyPath]]


def read_json(path: Path, columns: Columns) -> Log:
    """Reads the keys that are used. Polars reads plain layouts, and `json` the others."""
    top = next(_read_batches(path), b"")
    by_line = bool(re.match(rb"\s*\{.*\}\s*?(\n|$)", top))
    top = top if by_line else b"".join(_read_batches(path))
    documents = list(
        itertools.islice(_decode_values([top], _RECORD_START, _BATCH_BYTES), SAMPLE_ROWS)
    )
    if not documents or set(map(type, documents)) != {dict}:
        raise InputError('The data holds no events. In JSON, each is an object like {"time": 1}.')
    lists, sample, paths = _find_records(documents, columns)
    if layout := find_layout(paths):
        if len(time_keys := layout.get("time", [])) > 1:
            paths["time"], layout["time"] = [x for key in time_keys for x in paths[key]], ["time"]
        columns = columns.with_preferences(**{role: keys[0] for role, keys in layout.items()})
    objects = {".".join(x[:-1]) for ways in paths.values() for x in ways if len(x) > 1}
    objects = {x for x in objects if _has_only_objects(get_values(sample, paths[x]))}
    # An object is a column only where it is asked for or has a role's name, which is an error.
    names = list(paths)
    claimed = {names[i] for fits in columns.find_candidates(names).values() for i in sum(fits, ())}
    header = [x for x in names if x not in objects or x in claimed or x in columns.extras]

    def read_frames(chosen: Paths) -> Iterator[pl.DataFrame]:
        batches = _read_batches(path) if by_line else [top]
        schema = _build_schema(list(itertools.chain(*chosen.values())), sample)
        has_attributes = any("attributes" in x for ways in chosen.values() for x in ways)
        is_plain = by_line or (re.match(rb"\s*\[", top) and not (layout or objects & set(chosen)))
        if schema and is_plain and not (lists or has_attributes):
            read = pl.read_ndjson if by_line else pl.read_json
            return (_select_paths(read(batch, schema=schema), chosen) for batch in batches)
        records = expand_lists(_decode_values(batches, _RECORD_START), lists)
        return (_build_frame(x, chosen) for x in itertools.batched(records, _BATCH_RECORDS))

    def fetch_columns(indices: Sequence[int]) -> pl.DataFrame:
        chosen, frames = {header[i]: paths[header[i]] for i in indices}, []
        for name in chosen.keys() & objects - columns.extras.keys():
            keys = [x for x in header if x.startswith(f"{name}.") and x not in objects]
            problem = f"The column {quote_value(name)} holds JSON objects."
            raise InputError(
                f"{problem} Name a key in them with its role's flag: {format_names(keys)}."
            )
        # Ids repeat, and as categories take far less memory.
        ids = _IDS - pl.selectors.by_name(*columns.extras, require_all=False)
        for frame in read_frames(chosen):
            frames.append(frame.cast({ids: pl.Categorical}))
            check_size(sum(map(len, frames)))
        table = pl.concat(frames, how="vertical_relaxed")
        return _decode_journal_bytes(table) if "__REALTIME_TIMESTAMP" in paths else table

    table = Table(header, lambda i: get_values(sample, paths[header[i]]), fetch_columns)
    try:
        return read_yelp_or_table(table, columns)
    except pl.exceptions.PolarsError:
        # Python says where the fault is. In lower case, it too refuses NaN and Infinity.
        batches = map(bytes.lower, _read_batches(path) if by_line else [top])
        sum(1 for _ in _decode_values(batches, _VALUE_START))
        raise


def _find_records(
    documents: list[Record], columns: Columns
) -> tuple[list[KeyPath], list[Record], dict[str, list[KeyPath]]]:
    """Finds the outermost objects that have a time, or else the most numerous.

    Returns:
      The nested lists that hold them, a sample of them, and the paths of their columns.
    """
    asked = [*columns.named.values(), *(name for _, name in columns.preferred)]
    asked = [*"+".join(asked).split("+"), *columns.extras]
    levels, pending = [], [([], documents)]  # type: ignore[var-annotated]
    for lists, sample in pending:
        paths = find_paths(sample)
        for ways in paths.values():
            if len(pending) < _MAX_LISTS and any(map(is_record_list, get_values(sample, ways[:1]))):
                children = itertools.islice(expand_lists(sample, ways[:1]), SAMPLE_ROWS)
                pending.append(([*lists, ways[0]], list(children)))
        # A name may start with the lists that it passes through.
        spans = itertools.combinations(range(len(lists) + 1), 2)
        for name, (start, stop) in itertools.product(asked, spans):
            prefix = ".".join(itertools.chain(*lists[start:stop])) + "."
            if name.startswith(prefix) and (inner := name.removeprefix(prefix)) in paths:
                paths.setdefault(name, paths[inner])
        levels.append((lists, sample, paths))
        has_time = any(columns.find_candidates(list(paths))["time"])
        if has_time or ("time" not in columns.named and find_layout(paths)):
            return levels[-1]
    return max(levels, key=lambda level: len(level[1]))


def _has_only_objects(values: list[Any]) -> bool:
    return set(map(type, values)) <= {dict, type(None)}


def _decode_values(
    batches: Iterable[bytes], opening: re.Pattern[str], within: int = 2**62
) -> Iterator[Any]:
    """The values that have their `opening` within a batch's first characters."""
    lines = 0
    for text in map(bytes.decode, batches):
        hook = convert_key_values if '"attributes"' in text else None
        decode, end = json.JSONDecoder(object_hook=hook).raw_decode, 0
        while start := opening.search(text, end, within):
            try:
                value, end = decode(text, start.start())
            except json.JSONDecodeError as error:
                where = f"Line {lines + error.lineno} is not valid JSON at column {error.colno}"
                raise InputError(f"{where} ({error.msg}). Correct it, or export again.") from None
            if end - start.start() > 2 * MAX_DEPTH:
                _check_depth(value)
            yield value
        lines += text.count("\n")


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        children = (x.values() if isinstance(x, dict) else x for x in level)
        if not (level := [y for x in children for y in x if isinstance(y, dict | list)]):
            return
    raise RecursionError("recursion")


def _build_schema(paths: Sequence[KeyPath], records: list[Any]) -> dict[str, Any] | None:
    """All as text, since later records may hold words. None if a key's values have no one type."""
    schema: dict[str, Any] = {}
    for key in dict.fromkeys(path[0] for path in paths):
        values = get_values(records, [(key,)])
        inner = [path[1:] for path in paths if path[0] == key]
        if all(inner) and _has_only_objects(values) and (fields := _build_schema(inner, values)):
            schema[key] = pl.Struct(fields)
        elif any(inner):
            return None
        else:
            schema[key] = pl.List(pl.String) if _has_only_lists(values) else pl.String
    return schema


def _has_only_lists(values: list[Any]) -> bool:
    return set(map(type, values)) - {type(None)} == {list}


def _select_paths(frame: pl.DataFrame, chosen: Paths) -> pl.DataFrame:
    def get_field(path: KeyPath) -> pl.Series:
        return functools.reduce(lambda parent, key: parent.struct[key], path[1:], frame[path[0]])

    def merge_paths(ways: list[KeyPath]) -> pl.Series:
        return functools.reduce(pl.Series.fill_null, map(get_field, ways))

    return pl.DataFrame({name: merge_paths(ways) for name, ways in chosen.items()})


def _build_frame(records: Sequence[Any], chosen: Paths) -> pl.DataFrame:
    def format_value(value: Any) -> str | None:
        is_text = value is None or isinstance(value, str)
        return value if is_text else json.dumps(value, ensure_ascii=False)

    def build_column(values: list[Any]) -> pl.Series:
        if _has_only_lists(values):
            lists = [x and [*map(format_value, x)] for x in values]
            return pl.Series(lists, dtype=pl.List(pl.String))
        return pl.Series([*map(format_value, values)], dtype=pl.String)

    return pl.DataFrame({x: build_column(get_values(records, ways)) for x, ways in chosen.items()})


def _decode_journal_bytes(table: pl.DataFrame) -> pl.DataFrame:
    """journalctl writes a value with control characters as an array of its bytes."""
    for column in table.select(pl.col(pl.String)):
        rows = column.str.contains(_JOURNAL_BYTES).arg_true()
        texts = [bytes(x % 256 for x in json.loads(array)) for array in column.gather(rows)]
        if texts:
            decoded = [text.decode(errors="replace") for text in texts]
            table = table.with_columns(column.scatter(rows, decoded))
    return table


def _read_batches(path: Path) -> Iterator[bytes]:
    """Whole lines, some megabytes at a time. Given the path, Polars would map all into memory."""
    with path.open("rb") as file:
        while batch := file.read(_BATCH_BYTES):
            yield (batch + file.readline()).removeprefix("\ufeff".encode())

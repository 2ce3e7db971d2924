"""Reads what Python holds in memory: pandas frames, NumPy arrays and lists."""

import datetime
import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from chd_jax.errors import InputError
from chd_jax.io.cells import is_missing
from chd_jax.io.columns import Columns
from chd_jax.io.tables import SAMPLE_ROWS, Log, Table, check_size, read_table


def is_array(value: object) -> bool:
    """Whether `value` is a list or an array of any library."""
    return isinstance(value, list | tuple | range) or len(getattr(value, "shape", ())) > 0


def is_pandas(value: object, kind: str) -> bool:
    """Whether `value` is of a pandas class, without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], kind))


def read_arrays(named: Iterable[tuple[Any, Any]], columns: Columns) -> Log:
    """Reads pairs of a name and an array, with a value an event or with an array a sequence."""
    pairs = [(str(name), values) for name, values in named]

    def fetch_columns(requested: Sequence[int]) -> list[pl.Series]:
        for name, values in (chosen := [pairs[i] for i in requested]):
            if not is_array(values):
                raise InputError(f"{name!r} must be a list or an array, not {type(values)}.")
            check_size(len(values))
        if len({len(values) for _, values in chosen}) > 1:
            lengths = ", ".join(f"{len(values):,} {name}s" for name, values in chosen)
            raise InputError(f"The columns must have one length, but there are {lengths}.")
        return [_to_series(values) for _, values in chosen]

    def sample_column(i: int) -> Iterable[object]:
        return itertools.islice(pairs[i][1], SAMPLE_ROWS) if is_array(pairs[i][1]) else ()

    return read_table(Table([name for name, _ in pairs], sample_column, fetch_columns), columns)


def read_pandas(source: Any, columns: Columns) -> Log:
    """Reads a frame or a Series. An index level is a column if it has a name, or holds times."""
    levels = [source.index.get_level_values(i) for i in range(source.index.nlevels)]
    levels = [x.to_timestamp() if is_pandas(x, "PeriodIndex") else x for x in levels]
    time_level = next((x for x in levels if x.dtype.kind in "Mm"), None)
    if is_pandas(source, "DataFrame"):
        named = list(source.items())
    elif time_level is None or source.dtype.kind == "M":
        return read_arrays([("time", source)], columns)
    else:  # The values are marks, unless they are measurements that no option bins.
        named = [("value" if source.name is None else source.name, source)]
        if source.dtype.kind != "f" or "mark_bins" in columns.hints:
            columns = columns.with_preferences(mark=str(named[0][0]))
    names = [name for name, _ in named]
    named += [(x.name, x) for x in levels if x.name is not None and x.name not in names]
    if time_level is not None and not any(
        columns.find_candidates([str(x) for x, _ in named])["time"]
    ):
        if time_level.name is None:
            named.append(("time", time_level))
        columns = columns.with_preferences(time=str(time_level.name or "time"))
    return read_arrays(named, columns)


def _to_series(values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    if is_pandas(values, "Series") or is_pandas(values, "Index"):
        if zone := getattr(values.dtype, "tz", None):
            utc = _to_series(values.array.tz_convert(None).to_numpy()).dt.replace_time_zone("UTC")
            return utc.dt.convert_time_zone(getattr(zone, "key", "UTC"))
        plain = isinstance(values.dtype, np.dtype) and values.dtype != object
        values = values.to_numpy() if plain else values.to_numpy(object, na_value=None)
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if hasattr(values, "shape"):
        values = np.asarray(values)
        values = values[:, 0] if values.shape[1:] == (1,) else values  # A column vector.
        if (kind := values.dtype.kind) in "biufSUMm" and values.ndim == 1:
            if kind in "Mm" and np.datetime_data(values.dtype)[0] not in ("ms", "us", "ns"):
                values = values.astype(f"{kind}8[us]")  # Polars has no other units.
            return pl.Series(values.astype(values.dtype.newbyteorder("="), copy=False))
    nested = len(values) and all(map(is_array, values))
    return _from_sequences(values) if nested else _from_objects(list(values))


def _from_objects(values: list[Any]) -> pl.Series:
    if (kinds := set(map(type, values))) <= {str}:
        return pl.Series(values, dtype=pl.String)
    if any(issubclass(kind, list | tuple | dict | set | np.ndarray) for kind in kinds):
        raise InputError("A column must hold plain values, or one list of them for each sequence.")
    if all(kind in (int, float) or issubclass(kind, np.integer | np.floating) for kind in kinds):
        numbers = np.array(values)
        return _to_series(numbers.astype(str) if numbers.dtype == object else numbers)
    if kinds - {type(None)} in ({int}, {float}, {int, float}):
        return pl.Series(values, strict=False)
    if kinds - {type(None)} in ({bytes}, {datetime.timedelta}):
        return pl.Series(values)
    # Dates and mixtures go through text, where each value is checked.
    return pl.Series([None if is_missing(v) else str(v) for v in values], dtype=pl.String)


def _from_sequences(sequences: Any) -> pl.Series:
    """A column of lists. The values are converted together, so that they get one type."""
    lengths = np.array([len(sequence) for sequence in sequences])
    check_size(int(lengths.sum()))
    filled = [sequence for sequence in sequences if len(sequence)]
    similar = filled and all(type(x) is np.ndarray and x.dtype == filled[0].dtype for x in filled)
    flat = np.concatenate(filled) if similar else list(itertools.chain.from_iterable(filled))
    values = _to_series(flat) if similar else _from_objects(list(flat))
    spans = pl.DataFrame({"start": lengths.cumsum() - lengths, "length": lengths})
    return spans.select(pl.lit(values).implode().list.slice("start", "length")).to_series()

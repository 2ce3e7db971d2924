"""Spells a column of any type as text."""

import json

import polars as pl

_UUID = r"^(.{8})(.{4})(.{4})(.{4})(.{12})$"


def format_as_text(values: pl.Series) -> pl.Series:
    """Gives durations in seconds, and bytes as their text or else in hexadecimal, as UUIDs are.

    Raises:
      PolarsError: for nested values and Python objects.
    """
    if isinstance(values.dtype, pl.BaseExtension):
        values = values.ext.storage()
    if values.dtype == pl.Duration:
        values = values.dt.total_seconds(fractional=True)
    if values.dtype == pl.Time:
        return values.dt.to_string("%H:%M:%S%.f")
    try:
        return values.cast(pl.String)
    except pl.exceptions.PolarsError:
        if values.dtype != pl.Binary:
            raise
        return values.bin.encode("hex").str.replace(_UUID, "$1-$2-$3-$4-$5")


def flatten_columns(frame: pl.LazyFrame, keep_nested: bool = False) -> pl.LazyFrame:
    """Replaces the columns that a text format cannot hold with text: nested ones with JSON."""

    def format_batch(values: pl.Series) -> pl.Series:
        if not (values.dtype.is_nested() or values.dtype == pl.Object):
            return format_as_text(values)
        items = values.to_list()
        texts = [x if x is None else json.dumps(x, ensure_ascii=False, default=str) for x in items]
        return pl.Series(values.name, texts, pl.String)

    names = [
        name
        for name, dtype in frame.collect_schema().items()
        if dtype in (pl.Duration, pl.Binary, pl.Object)
        or isinstance(dtype, pl.BaseExtension)
        or (dtype.is_nested() and not keep_nested)
    ]
    columns = pl.selectors.by_name(names).as_expr()
    return frame.with_columns(columns.map_batches(format_batch, pl.String, is_elementwise=True))

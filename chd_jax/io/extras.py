"""Reads the columns that have no role: attributes, which a model reads, and kept columns."""

from collections.abc import Iterable, Sequence

import polars as pl

from chd_jax.io.cells import as_text, is_number, parse_numbers
from chd_jax.io.tables import Log, get_extra_label

_NO_NUMBER = (
    r"(?i)^(#?n/?a|null|none|nil|unknown|missing|[?.–—-]+|\\n|#\S+!|[+-]?(nan|inf|infinity))$"
)


def read_names(names: Iterable[str] | str) -> list[str]:
    """Column names, each once, from a list or from the text of a flag."""
    listed = names.split(",") if isinstance(names, str) else names
    return list(dict.fromkeys(filter(None, (str(name).strip() for name in listed))))


def read_kept(log: Log, names: Sequence[str]) -> dict[str, pl.Series]:
    """Those of the named columns that the log has, as given."""
    found = [name for name in names if get_extra_label(name) in log.events]
    return {name: log.events[get_extra_label(name)].alias(name) for name in found}


def read_attributes(log: Log, names: Sequence[str]) -> dict[str, pl.Series]:
    """The named columns as finite Float64 if they read as numbers, and otherwise as text."""
    columns = read_kept(log, names)
    return {name: _read_attribute(column, log.decimal_comma) for name, column in columns.items()}


def _read_attribute(column: pl.Series, decimal_comma: bool) -> pl.Series:
    numbers = column if column.dtype.is_numeric() else _as_numbers(as_text(column), decimal_comma)
    if numbers is None:
        return as_text(column).str.normalize("NFC")
    numbers = numbers.cast(pl.Float64)
    return numbers.set(~numbers.is_finite().fill_null(False), None)


def _as_numbers(text: pl.Series, decimal_comma: bool) -> pl.Series | None:
    is_missing = text.str.contains(_NO_NUMBER).fill_null(False)
    if text.filter(is_missing).n_unique() > 1 and is_missing.sum() == text.count():
        return None  # Words such as "none" and "unknown" are categories, if there is no number.
    text = text.set(is_missing, None)
    if not all(map(is_number, text.drop_nulls().head(1))):
        return None  # Most columns of words show it at once.
    numbers = parse_numbers(text, decimal_comma)
    return numbers if numbers.null_count() == text.null_count() else None

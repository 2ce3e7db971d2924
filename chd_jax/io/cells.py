"""Reads a column's values as text or as numbers, and points at those that are wrong."""

import logging
import re
from collections.abc import Sequence

import polars as pl

from chd_jax.errors import InputError
from chd_jax.io.cell_text import format_as_text

_LONGEST_QUOTE, _MOST_LISTED = 60, 40
_ROUNDED = r"^\d(?:[.,]\d{1,5}[eE]|E)\+(?:09|[1-9]\d)$"

warn = logging.getLogger(__package__).warning


def collect_streaming(table: pl.LazyFrame) -> pl.DataFrame:
    """Runs a scan a batch at a time, so that the columns it drops never pile up."""
    return table.collect(engine="streaming")


def find_first_true(flags: pl.Series) -> int | None:
    """The first row that is flagged, if any is."""
    return flags.arg_max() if flags.any() else None


def is_missing(value: object) -> bool:
    """Whether `value` is Python's, NumPy's or pandas' way to say that there is none."""
    return not isinstance(value, str) and str(value) in ("None", "nan", "NaT", "<NA>")


def as_text(values: pl.Series) -> pl.Series:
    """Values as text without spaces around it, and null where nothing is left."""
    try:
        text = format_as_text(values)
    except pl.exceptions.PolarsError:
        raise InputError(f"A {values.name} is text or a number, not {values.dtype}.") from None
    if values.dtype.is_float():
        # pandas and NumPy turn whole numbers into floats unasked, and a missing one into NaN.
        text = values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if not text.str.contains(r"^\s|\s$|^$").any():
        return text  # Stripping would copy the whole column.
    return text.str.strip_chars().replace("", None)


def quote_value(value: object) -> str:
    """A value as an error message shows it."""
    text = str(value)
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


def format_names(names: Sequence[str]) -> str:
    """Names as an error message shows them."""
    return ", ".join(
        [*map(quote_value, names[:_MOST_LISTED]), *["..."] * (len(names) > _MOST_LISTED)]
    )


def make_cell_error(column: pl.Series, row: int, problem: str) -> InputError:
    """The error for one value of a column that is named by its role."""
    shown = "" if column[row] is None else f" {quote_value(column[row])}"
    return InputError(f"The {column.name}{shown} in row {row} (from 0) {problem}")


def require_filled(column: pl.Series) -> None:
    """Refuses a column with a missing value."""
    if (row := find_first_true(column.is_null())) is not None:
        raise make_cell_error(column, row, "is empty. Fill it in, or remove the row.")


def require_unrounded(text: pl.Series) -> None:
    """Refuses ids or times such as 1.58292E+14, which a spreadsheet has cut to a few digits."""
    if text.dtype == pl.String and len(rounded := text.filter(text.str.contains(_ROUNDED))):
        raise InputError(
            f"The {text.name} {quote_value(rounded[0])} was rounded, as a spreadsheet does to long "
            "numbers, so distinct values are merged. Export again, with the column as text."
        )


def _build_number_pattern(decimal: str) -> str:
    group = r"[\s'’,]" if decimal == "." else r"[\s'’.]"
    whole = rf"[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+|[0-9]*"
    return rf"^[+-]?({whole})([{decimal}][0-9]*)?([eE][+-]?[0-9]+)?$"


def is_number(text: str) -> bool:
    """Whether `text` is a number in any spelling."""
    return any(re.match(_build_number_pattern(decimal), text) for decimal in ".,")


def as_numbers_or_text(column: pl.Series) -> pl.Series:
    """A column of integers or floats as it is, and any other as text. Refuses an empty value."""
    if not (column.dtype.is_integer() or column.dtype.is_float()):
        column = as_text(column)
    require_filled(column)
    return column


def read_numbers(values: pl.Series, decimal_comma: bool) -> pl.Series:
    """The numbers in a column without nulls, all of which must be finite."""
    numbers = parse_numbers(values, decimal_comma)
    if (row := find_first_true(~numbers.is_finite().fill_null(False))) is not None:
        raise make_cell_error(values, row, "is not a finite number. Correct it, or remove the row.")
    return numbers


def parse_numbers(values: pl.Series, decimal_comma: bool) -> pl.Series:
    """Numbers in any one spelling, or nulls: Int64 if all are integers, and otherwise Float64."""
    numbers = values.cast(pl.Float64) if values.dtype.is_float() else _cast_to_numbers(values)
    # If only some have a point, as in 998, 999, 1.000, it may group thousands.
    if values.dtype == pl.String and (
        _has_new_nulls(numbers, values)
        or (decimal_comma and values.str.contains(r"\.").drop_nulls().n_unique() > 1)
    ):
        return _read_local(values, decimal_comma)
    return numbers


def _has_new_nulls(numbers: pl.Series, values: pl.Series) -> bool:
    return numbers.null_count() > values.null_count()


def _cast_to_numbers(values: pl.Series) -> pl.Series:
    integers = values.cast(pl.Int64, strict=False)
    return values.cast(pl.Float64, strict=False) if _has_new_nulls(integers, values) else integers


def _read_as(text: pl.Series, decimal: str) -> pl.Series:
    value = pl.first()
    plain = value.str.replace_all(f"[^0-9eE+{decimal}-]", "").str.replace(",", ".", literal=True)
    valid = pl.when(value.str.contains(_build_number_pattern(decimal))).then(plain)
    return _cast_to_numbers(collect_streaming(text.to_frame().lazy().select(valid)).to_series())


def _read_local(text: pl.Series, decimal_comma: bool) -> pl.Series:
    """Reads the column by the one convention that fits all of it."""
    point, comma = _read_as(text, "."), _read_as(text, ",")
    if _has_new_nulls(point, text) or _has_new_nulls(comma, text):
        return min(point, comma, key=pl.Series.null_count)
    row = find_first_true(point != comma)
    if row is None or (decimal_comma and "," in text[row]):
        return comma
    remedy = "Write the numbers with a decimal point and no thousands separator."
    raise make_cell_error(text, row, f"could be {point[row]} or {comma[row]}. {remedy}")

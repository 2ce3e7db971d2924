"""Keeps users' text from running as a formula in a spreadsheet: OWASP's "CSV Injection"."""

import polars as pl
import polars.selectors as cs

# Quoting a cell does not help: a spreadsheet that splits on another separator ignores the quotes.
_CELL_START = r"^|[,;|\t\n\v\f\r\x85\u2028\u2029]"
# What an import may strip. Apostrophes count, so that dropping one always undoes the escape.
_PADDING = r"""['"\x00\p{Zs}\p{Cf}]*"""
_FORMULA = rf"({_CELL_START})({_PADDING}[=+\-@＝＋－＠])"
_LEADING_CONTROL = rf"^({_PADDING}[\t\n\r\x00])"
_NEGATIVE_NUMBER = r"^-([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"


def escape_formulas(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Puts an apostrophe wherever a formula could start, in text columns and in column names."""
    names = pl.Series(frame.collect_schema().names(), dtype=pl.String)
    escaped_names = pl.select(_escape_text(pl.lit(names))).to_series()
    text = (cs.string(include_categorical=True) | cs.enum()).cast(pl.String)
    escaped = frame.with_columns(_escape_text(text).name.keep())
    return escaped.rename(dict(zip(names, escaped_names, strict=True)))


def _escape_text(text: pl.Expr) -> pl.Expr:
    escaped = text.str.replace_all(_FORMULA, "${1}'${2}").str.replace(_LEADING_CONTROL, "'${1}")
    return pl.when(text.str.contains(_NEGATIVE_NUMBER)).then(text).otherwise(escaped)

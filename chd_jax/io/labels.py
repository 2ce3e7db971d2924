"""Reads sequence ids and marks, and numbers them in the natural order of their names."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from chd_jax.errors import InputError
from chd_jax.io import cells
from chd_jax.io.columns import Columns
from chd_jax.io.tables import ONLY_SEQUENCE, Log

ONLY_MARK = "event"
_DIGITS = 20


def read_sequences(log: Log) -> tuple[np.ndarray, pl.Series]:
    """Each event's index into the sequences' ids, and those."""
    if "sequence" not in log.events:
        return np.zeros(len(log.events), np.int32), pl.Series("sequence", [ONLY_SEQUENCE])
    indices, ids = _encode_labels(log.events["sequence"], log.sequences)
    cells.require_unrounded(ids)
    if similar := _find_similar_names(ids):  # Not a question, since ids often differ only in case.
        cells.warn(
            f"Some sequence ids look alike ({similar}), and are read as different sequences."
        )
    return indices, ids


def read_edges(bins: Iterable[float | str] | str) -> list[float]:
    """The edges of bins, from numbers or from the text of a flag."""
    try:
        edges = [float(edge) for edge in (bins.split(",") if isinstance(bins, str) else bins)]
    except (TypeError, ValueError):
        edges = [np.nan]
    if not (np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
        raise InputError(f"--mark_bins takes rising numbers, such as 2,3.5,5, not {bins}.")
    return edges


def read_marks(
    log: Log, edges: Sequence[float], columns: Columns
) -> tuple[np.ndarray, Iterable[str], pl.Series | None]:
    """Each event's index into the marks' names, those, and the numbers if they were binned."""
    if "mark" not in log.events.columns:
        if edges:
            raise InputError("There are bins, but no mark column to bin. Name it with --mark=NAME.")
        return np.zeros(len(log.events), np.int32), [ONLY_MARK], None
    if edges:
        numbers = cells.read_numbers(
            cells.as_numbers_or_text(log.events["mark"]), log.decimal_comma
        )
        ends = [repr(float(edge) + 0.0).removesuffix(".0") for edge in edges]  # -0.0 + 0.0 is 0.0.
        inner = (f"[{low}, {high})" for low, high in itertools.pairwise(ends))
        indices = np.searchsorted(edges, numbers.to_numpy(), side="right").astype(np.int32)
        return indices, [f"< {ends[0]}", *inner, f">= {ends[-1]}"], numbers
    indices, names = _encode_labels(log.events["mark"])
    cells.require_unrounded(names)
    if not log.has_messages and (similar := _find_similar_names(names)):
        doubt = f"Some marks look alike ({similar}). Give each one spelling."
        columns.report_doubt("mark", log.columns["mark"], doubt)
    return indices, names, None


def _sort_naturally(names: pl.Series) -> pl.Series:
    """Sorts numbers by value, and then text in which `a2` comes before `a10`."""
    name = pl.first()
    padded = (
        name.str.to_lowercase()
        .str.replace_all("[0-9]+", "0" * _DIGITS + "${0}")
        .str.replace_all(f"0*([0-9]{{{_DIGITS}}})", "${1}")
    )
    number = name.cast(pl.Float64, strict=False)
    return names.to_frame().sort(number, padded, name, nulls_last=True).to_series()


def _encode_labels(
    values: pl.Series, listed: pl.Series | None = None
) -> tuple[np.ndarray, pl.Series]:
    """Each value's index into the distinct names, and those, with any that are only `listed`."""
    distinct = values.unique()
    every = [distinct] if listed is None else [distinct, listed]
    spelled = [
        cells.as_text(part).str.normalize("NFC") for part in every
    ]  # An accent has one spelling.
    names = _sort_naturally(pl.concat(spelled).drop_nulls().unique())
    positions = spelled[0].replace_strict(names, range(len(names)), default=None).cast(pl.Int32)
    table = pl.LazyFrame({"value": distinct, values.name: positions})
    found = values.to_frame("value").lazy().join(table, "value", "left", maintain_order="left")
    cells.require_filled(indices := cells.collect_streaming(found.select(values.name)).to_series())
    return indices.to_numpy(), names


def _find_similar_names(names: pl.Series) -> str:
    """The names that differ from another only in case, width, spaces or a last full stop."""
    looks = names.str.normalize("NFKC").str.to_lowercase()
    looks = looks.str.replace_all(r"[\s_\p{Cf}]|\b[.,;:!。]+$", "")
    return cells.format_names(names.filter(looks.is_duplicated()).to_list())

"""Explanations to a file, in the format that its extension names."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import polars as pl

from chd_jax.errors import InputError
from chd_jax.io.atomic import write_atomically
from chd_jax.io.cell_text import flatten_columns
from chd_jax.io.spreadsheet import escape_formulas
from chd_jax.report.about import About
from chd_jax.report.page import render_page


def check_output(path: str | os.PathLike[str]) -> None:
    """Raises `InputError` if explanations could not be written to `path`. Creates nothing."""
    path = Path(path).expanduser().absolute()
    try:
        if path.is_dir():
            raise InputError(f"{path} is a directory. Name a file, such as {path / 'report.html'}.")
        if path.suffix.lower() not in _FORMATS:
            raise InputError(f"The output {path.name!r} must end in one of {', '.join(_FORMATS)}.")
        directory = next(parent for parent in path.parents if parent.exists())
        # Only trying reveals a read-only disk, or a name too long for the scratch file.
        tempfile.NamedTemporaryFile(dir=directory, prefix=".partial-", suffix=path.name).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def write_explanations(
    frame: pl.DataFrame | pl.LazyFrame, path: str | os.PathLike[str], about: About
) -> None:
    """Writes an explanation frame, whole or not at all. A lazy frame is streamed."""
    if is_page(path):
        write_page(render_page(frame, about), path)
    else:
        write_table(frame, path)


def is_page(path: str | os.PathLike[str]) -> bool:
    """Whether the extension asks for HTML."""
    return Path(path).suffix.lower() == _PAGE


def write_page(page: str, path: str | os.PathLike[str]) -> None:
    """Writes a page, whole or not at all."""
    with _open_output(path) as file:
        file.write(page.encode())


def write_table(frame: pl.DataFrame | pl.LazyFrame, path: str | os.PathLike[str]) -> None:
    """Writes CSV, Parquet or JSON Lines, whole or not at all. A lazy frame is streamed."""
    with _open_output(path) as file:
        _TABLE_WRITERS[Path(path).suffix.lower()](frame.lazy(), file)


@contextlib.contextmanager
def _open_output(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    path = Path(path).expanduser().absolute()
    check_output(path)
    # Given a path, Polars opens it in the background, which can be after a failure's clean-up.
    with write_atomically(path) as scratch, scratch.open("wb") as file:
        yield file


def _write_csv(frame: pl.LazyFrame, file: IO[bytes]) -> None:
    # Without the byte-order mark, Excel reads UTF-8 in the system's code page.
    escape_formulas(flatten_columns(frame)).sink_csv(file, include_bom=True)


_TABLE_WRITERS: dict[str, Callable[[pl.LazyFrame, IO[bytes]], object]] = {
    ".csv": _write_csv,
    ".parquet": lambda frame, file: frame.sink_parquet(file),
    ".jsonl": lambda frame, file: flatten_columns(frame, keep_nested=True).sink_ndjson(file),
}
_PAGE = ".html"
_FORMATS = (*_TABLE_WRITERS, _PAGE)

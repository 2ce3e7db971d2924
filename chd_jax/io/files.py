"""Chooses the reader for a file, and the files of a directory."""

import contextlib
import csv
import mmap
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from chd_jax.errors import InputError
from chd_jax.io import archives, benchmark_formats, workbooks
from chd_jax.io.columns import Columns
from chd_jax.io.delimited import HEADER_WITHIN, has_time_header, is_tabular, read_delimited
from chd_jax.io.json_records import MAX_DEPTH, read_json
from chd_jax.io.tables import Log, as_table, join_splits, read_table
from chd_jax.io.text_logs import find_timestamps, read_text_log, read_top_lines
from chd_jax.io.xes import read_xes

_JSON, _PICKLE, _PARQUET = (".json", ".jsonl", ".ndjson"), (".pkl", ".pickle"), (".parquet", ".pq")
_DELIMITED = (".csv", ".tsv")
_READERS = {
    **dict.fromkeys(_JSON, read_json),
    **dict.fromkeys(workbooks.EXTENSIONS, workbooks.read_workbook),
    ".npz": benchmark_formats.read_npz,
    ".xes": read_xes,
}
_UNSUPPORTED = (".xml", ".tar", ".tgz", ".7z", ".rar", ".zip", ".npy", ".pt", ".h5")
_MAX_LINE_BYTES = 2**24
_DAMAGE = (
    *(pl.exceptions.PolarsError, OSError, ValueError, EOFError, NotImplementedError),
    *(zipfile.BadZipFile, zlib.error, csv.Error, RecursionError),
)
_CAUSES = {
    "utf-?8": "it is not UTF-8 text. Save it as UTF-8.",
    "recursion|DepthLimit|Stack overflow": (
        f"its JSON is nested too deeply, past {MAX_DEPTH:,} levels. "
        "Export only the keys that you need."
    ),
    "deserializing value": "a column holds JSON objects. Name a key in them, as in user.id.",
    "space left": "the temporary directory is full. Set TMPDIR to a larger one.",
}


def read_path(path: Path, columns: Columns) -> Log:
    """Reads a file, or the data set in a directory or a ZIP archive."""
    if not (path.is_file() or path.is_dir()):
        if path.exists() or str(path) == "-":
            raise InputError(f"{path} is a pipe, and a log is read more than once. Save it first.")
        raise InputError(f"There is no file or directory {path}. Check the path.")
    if path.is_dir():
        return _read_splits(_find_data_files(path), columns)
    if path.suffix.lower() != ".zip":
        return _read_splits({"train": path}, columns)
    with _report_errors(path), archives.extract_zip(path) as directory:
        with _rename_in_errors(directory, path):
            members = list(directory.iterdir())
            files = {"train": members[0]} if len(members) == 1 else _find_data_files(directory)
            log = _read_splits(files, columns, path.stat().st_size)
        return log._replace(sources=(path.resolve(),))


def _read_splits(files: dict[str, Path], columns: Columns, archive_bytes: int = 0) -> Log:
    parts = {}
    for split, file in sorted(files.items(), key=lambda item: item[0] != "train"):
        own_split = split if len(files) > 1 else None
        with _report_errors(file, f"In {file.name}: " if own_split else ""):
            if file.suffix.lower() in archives.STREAM_EXTENSIONS:
                input_bytes = archive_bytes or file.stat().st_size
                with (
                    archives.decompress_stream(file, input_bytes) as copy,
                    _rename_in_errors(copy, file),
                ):
                    log = _read_file(copy, columns, own_split)
            else:
                log = _read_file(file, columns, own_split)
        parts[split] = log
        columns = columns.with_preferences(
            **{role: name for role, name in log.columns.items() if name}
        )
    sources = [*files.values(), *(file for part in parts.values() for file in part.sources)]
    return join_splits(parts)._replace(sources=tuple(dict.fromkeys(map(Path.resolve, sources))))


def _read_file(path: Path, columns: Columns, split: str | None) -> Log:
    extension = path.suffix.lower()
    if extension in (*_UNSUPPORTED, *archives.STREAM_EXTENSIONS):
        raise InputError(f"{extension} files are not read. Extract {path}, or export it as CSV.")
    if "sheet" in columns.given_hints and extension not in workbooks.EXTENSIONS:
        raise InputError(f"{path} is no workbook. Omit --sheet.")
    if extension in _PICKLE:
        return benchmark_formats.read_pickle(path, columns, split)
    if extension in _PARQUET:
        return read_table(as_table(pl.scan_parquet(path, glob=False)), columns)
    if extension in _READERS:
        return _READERS[extension](path, columns)
    if benchmark_formats.find_rmtpp_pair(path):
        return benchmark_formats.read_rmtpp(path, columns)
    _check_line_lengths(path)
    return read_delimited(path, columns) if extension in _DELIMITED else _read_text(path, columns)


def _read_text(path: Path, columns: Columns) -> Log:
    """Reads a file whose extension does not say whether it is JSON, a table or a raw log."""
    top = read_top_lines(path)
    if re.match(r'\x1e?\s*\[?\s*\{\s*"', "".join(top.head(3))):
        return read_json(path, columns._replace(hints={**columns.hints, "is_text_log": True}))
    layout = find_timestamps(top, columns.hints.get("time_format") or "")
    top, is_log = top.head(HEADER_WITHIN), ".log" in map(str.lower, path.suffixes)
    is_stamped = top.str.contains(layout.pattern) if layout else top.is_null()
    names_position = any(name.startswith("column_") for name in columns.named.values())
    if names_position or has_time_header(top.filter(~is_stamped).to_list(), columns):
        return read_delimited(path, columns)
    has_sentences = 2 * top.str.contains(r"\p{L}\S* \S+ \S*\p{L}").sum() > len(top)
    if layout is None:
        if is_log and has_sentences:
            raise InputError(
                f"No line of {path} has a known spelling of a date and time. Give it with "
                "--time_format, as in --time_format='%d %m %Y %H:%M'."
            )
        return read_delimited(path, columns)
    has_words = top.str.replace(layout.pattern, "${1}${3}").str.contains(r"\p{L}").any()
    is_table = is_tabular(top.to_list()) and not (has_sentences and is_stamped[0])
    if has_words and ((is_log and has_sentences) or not is_table):
        return read_text_log(path, layout, columns)
    return read_delimited(path, columns)


def _check_line_lengths(path: Path) -> None:
    """Visits one line break in each `_MAX_LINE_BYTES`, so it reads little of the file."""
    if (size := path.stat().st_size) <= _MAX_LINE_BYTES:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = 0
        while (stop := start + _MAX_LINE_BYTES + 1) <= size:
            after = content.rfind(b"\n", start, stop) + 1 or content.rfind(b"\r", start, stop) + 1
            if not after:
                raise InputError(
                    f"The line at byte {start:,} is longer than the limit of "
                    f"{_MAX_LINE_BYTES >> 20} MB. Shorten it or, for JSON, name the file .json."
                )
            start = after


@contextlib.contextmanager
def _report_errors(path: Path, prefix: str = "") -> Iterator[None]:
    """Turns the libraries' errors about a damaged file into short ones."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}{error}") from None
    except _DAMAGE as error:
        reason = str(error).partition("\n")[0][:200]
        known = (text for sign, text in _CAUSES.items() if re.search(sign, reason, re.IGNORECASE))
        unknown = f"{reason}. Check that the file is whole, and is what its extension says."
        raise InputError(f"Cannot read {path}: {next(known, unknown)}") from None


@contextlib.contextmanager
def _rename_in_errors(copy: Path, original: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(str(error).replace(str(copy), str(original))) from None


def _get_extension(path: Path) -> str:
    """The file's extension, or the one before that of its compression."""
    is_compressed = path.suffix.lower() in archives.STREAM_EXTENSIONS
    return (Path(path.stem) if is_compressed else path).suffix.lower()


def _find_data_files(directory: Path) -> dict[str, Path]:
    """The one file of a data set, or the file of each of its splits."""
    for whole in filter(
        Path.is_file, (directory / "time.txt", directory / benchmark_formats.YELP_FILE)
    ):
        if whole.suffix == ".txt" and not benchmark_formats.find_rmtpp_pair(whole):
            raise InputError(f"{whole} needs its marks beside it, in event.txt.")
        return {"train": whole}
    visible = [path for path in sorted(directory.glob("[!.]*")) if path.is_file()]
    # Notes in a workbook and a training log often lie beside a data set.
    tiers = ((*_DELIMITED, *_JSON, *_PICKLE, *_PARQUET, ".npz"), (*_READERS, ".log"))
    logs = next(filter(None, ([x for x in visible if _get_extension(x) in y] for y in tiers)), [])
    rmtpp = [
        path
        for path in visible
        if path.name.startswith("time") and benchmark_formats.find_rmtpp_pair(path)
    ]
    # RMTPP's folds each divide the same sequences, so the first has them all.
    files = [path for path in rmtpp if path.name.startswith("time-1-")] or rmtpp or logs
    words = {path: re.split(r"[\W_]+", path.name.lower()) for path in files}
    splits = {
        path: [*filter(None, map(benchmark_formats.SPLIT_NAMES.get, words[path]))] for path in files
    }
    named = [(splits[path][0], path) for path in files if splits[path]]
    if len(dict(named)) == len(named) > 1:
        return dict(named)
    if len(files) == 1:
        return {"train": files[0]}
    raise InputError(
        f"{directory} holds {', '.join(x.name for x in files[:10]) or 'no event log'}. "
        "Name one file, or a directory with one file for each of train, dev and test."
    )

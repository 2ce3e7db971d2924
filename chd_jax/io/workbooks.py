"""Reads one sheet of a spreadsheet workbook, by the same rules as its CSV export."""

import re
import tempfile
import zipfile
from pathlib import Path

import polars as pl

from chd_jax.errors import InputError
from chd_jax.io.archives import check_zip_size
from chd_jax.io.cells import format_names, quote_value
from chd_jax.io.columns import Columns
from chd_jax.io.delimited import HEADER_WITHIN, read_delimited
from chd_jax.io.tables import Log

EXTENSIONS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_MAX_CELLS = 100_000_000
_LAST_CELL = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]+)(\d+)"')
# A cell with only a time of day is a date on day 0, and one with only a day is at midnight.
_DAY_ZERO, _MIDNIGHT = "1899-12-31 ", " 00:00:00"


def read_workbook(path: Path, columns: Columns) -> Log:
    """Reads the sheet that the hint `sheet` names, or else the only one that holds a log."""
    import fastexcel

    _check_dimensions(path)
    try:
        workbook = fastexcel.read_excel(path)
        names = [name for name in workbook.sheet_names if name == columns.hints.get("sheet")]
        if "sheet" in columns.given_hints and not names:
            problem = f"There is no sheet {quote_value(columns.hints['sheet'])}: correct --sheet."
            raise InputError(f"{problem} The sheets: {format_names(workbook.sheet_names)}.")
        sheets = [
            workbook.load_sheet(name, header_row=None, dtypes="string")
            for name in names or workbook.sheet_names
        ]
        frames = {x.name: x.to_polars() for x in sheets if names or x.visible == "visible"}
    except fastexcel.FastExcelError as error:
        raise ValueError(str(error)) from None
    frames = {name: frame for name, frame in frames.items() if not frame.is_empty()}
    logs = [name for name, frame in frames.items() if _has_time_column(frame, columns)]
    if len(choices := logs or list(frames)) > 1:
        problem = f"The workbook has the sheets {format_names(choices)}."
        raise InputError(f"{problem} Choose one with --sheet=NAME.")
    if not choices:
        return Log(pl.DataFrame(), {})
    cells = pl.all().cast(pl.String).str.strip_prefix(_DAY_ZERO).str.strip_suffix(_MIDNIGHT)
    with tempfile.TemporaryDirectory() as directory:
        frames[choices[0]].select(cells).write_csv(
            export := Path(directory, "sheet.csv"), include_header=False
        )
        return read_delimited(export, columns)


def _has_time_column(sheet: pl.DataFrame, columns: Columns) -> bool:
    rows = ([cell or "" for cell in row] for row in sheet.head(HEADER_WITHIN).rows())
    return any(any(columns.find_candidates(row)["time"]) for row in rows)


def _check_dimensions(path: Path) -> None:
    """The reader allocates a sheet's whole rectangle, and aborts the process if that fails."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        check_zip_size(archive, path)
        for name in archive.namelist():
            if not (match := _LAST_CELL.search(archive.open(name).read(2**13))):
                continue
            letters, row_count = match[1].decode(), int(match[2])
            column_count = sum((ord(x) - 64) * 26**i for i, x in enumerate(reversed(letters)))
            if column_count * row_count > _MAX_CELLS:
                raise InputError(
                    f"A sheet extends to cell {letters}{row_count}, past the limit of "
                    f"{_MAX_CELLS:,} cells. Delete the unused rows and columns, or export as CSV."
                )

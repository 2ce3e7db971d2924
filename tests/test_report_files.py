import csv
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from report_frames import AWKWARD, make_about, make_frame, make_window

from chd_jax.errors import InputError
from chd_jax.report.files import check_output, write_explanations

EXTENSIONS = [".csv", ".parquet", ".jsonl", ".html"]


def write_csv(frame, directory):
    write_explanations(frame, directory / "out.csv", make_about())
    with (directory / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("name", "read"), [("out.parquet", pl.read_parquet), ("new/OUT.JsonL", pl.read_ndjson)]
)
def test_parquet_and_json_lines_are_verbatim(tmp_path, name, read):
    frame = make_window(marks=AWKWARD, sequence="007").cast({"time": pl.String})
    write_explanations(frame, tmp_path / name, make_about())
    assert_frame_equal(read(tmp_path / name), frame, check_dtypes=False)


@pytest.mark.parametrize("text", ["=1+1", "+x", "@x", "-x", "-1+2", " =1", "\t1", "+44", "'=1"])
def test_csv_escapes_what_a_spreadsheet_would_evaluate(tmp_path, text):
    frame = make_window("dt", marks=[text] * 2, sequence=text).cast({"model_mark": pl.Categorical})
    row = write_csv(frame, tmp_path)[0]
    assert row["sequence"] == row["mark"] == row["model_mark"] == "'" + text


@pytest.mark.parametrize("text", ["-3", "-3.5", "-1e-3", "退款", "a=b", "NA", "'x", 'a,"b"\nc'])
def test_csv_leaves_other_text_alone(tmp_path, text):
    assert write_csv(make_window("dt", marks=[text] * 2), tmp_path)[0]["mark"] == text


@pytest.mark.parametrize("separator", [";", ",", "\t", "|", "\n", "\r", "\r\n", "\u2028"])
@pytest.mark.parametrize("formula", ["=1+1", "-2+3", "@x", " +x", '"=1', "'=1", "＝1"])
def test_csv_escapes_a_formula_wherever_a_cell_could_start(tmp_path, separator, formula):
    text = separator.join(["a", formula, formula])
    row = write_csv(make_window("dt", marks=[text] * 2), tmp_path)[0]
    assert row["mark"] == f"{separator}'".join(["a", formula, formula])


@pytest.mark.parametrize(
    ("text", "written"),
    [
        *((f"{sign}1", f"'{sign}1") for sign in "＝＋－＠\n\0"),
        ("\u3000\ufeff=1", "'\u3000\ufeff=1"),
        ("\t=1", "'\t'=1"),
        (";;=1", ";;'=1"),
        ("-3;=1", "'-3;'=1"),
        ('=1+2";=1+2', "'=1+2\";'=1+2"),  # OWASP's example.
    ],
)
def test_csv_escapes_disguised_formulas(tmp_path, text, written):
    assert write_csv(make_window("dt", marks=[text] * 2), tmp_path)[0]["mark"] == written


def test_csv_escapes_column_names(tmp_path):
    frame = pl.DataFrame({"=a": ["=1"], "'=a": [2], "b;@c": [3], "^d.*$": ["+4"]})
    assert write_csv(frame, tmp_path) == [{"'=a": "'=1", "''=a": "2", "b;'@c": "3", "^d.*$": "'+4"}]


def test_csv_keeps_numbers_and_declares_its_encoding(tmp_path):
    rows = write_csv(make_window("ldt"), tmp_path)
    assert [(row["lag"], row["importance"]) for row in rows] == [
        ("-3600.0", "-0.02"),
        ("0.0", "1.5"),
        ("3600.0", ""),
    ]
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbfsequence,")


@pytest.mark.parametrize("extension", [".csv", ".jsonl", ".html"])
def test_a_scan_of_parts_gives_the_same_file_as_a_frame(tmp_path, extension):
    frame = make_frame(*[make_window()] * 5)
    for number, part in enumerate(frame.iter_slices(8)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    eager, lazy = tmp_path / f"eager{extension}", tmp_path / f"lazy{extension}"
    write_explanations(frame, eager, make_about())
    write_explanations(pl.scan_parquet(tmp_path / "*.parquet"), lazy, make_about())
    assert lazy.read_bytes() == eager.read_bytes()


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_no_windows_still_give_a_file(tmp_path, extension):
    write_explanations(make_window().clear(), tmp_path / f"out{extension}", make_about())
    assert [path.name for path in tmp_path.iterdir()] == [f"out{extension}"]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_failure_leaves_the_old_file(tmp_path, extension):
    path = tmp_path / f"out{extension}"
    path.write_text("old")
    broken = make_window().lazy().with_columns(pl.col("mark").cast(pl.Int64))
    with pytest.raises(pl.exceptions.InvalidOperationError):
        write_explanations(broken, path, make_about())
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("out.xlsx", "must end in one of .csv, .parquet, .jsonl, .html"),
        ("out", "must end in"),
        ("directory.csv", "is a directory"),
        ("file/below/out.csv", "Cannot write"),
        ("x" * 250 + ".csv", "Cannot write"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_outputs_are_refused(tmp_path, name, message):
    (tmp_path / "directory.csv").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=message):
        check_output(tmp_path / name)


def test_checking_creates_nothing(tmp_path):
    check_output(str(tmp_path / "new" / "out.CSV"))
    assert not list(tmp_path.iterdir())


def test_files_and_text_need_neither_jax_nor_matplotlib():
    code = "import sys, chd_jax.report.files, chd_jax.report.text; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "matplotlib"} & set(modules)

"""Reads the formats of point process research: EasyTPP, Neural Hawkes, ifl-tpp, RMTPP and Yelp."""

import math
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import polars as pl
from numpy.lib import format as npy

from chd_jax.errors import InputError
from chd_jax.io.arrays import is_array, read_arrays
from chd_jax.io.columns import Columns
from chd_jax.io.pickles import load_plain
from chd_jax.io.tables import SPLITS, Log, Table, check_size, join_splits, read_table

SPLIT_NAMES = dict.fromkeys(("dev", "val", "valid"), "validation") | {name: name for name in SPLITS}
YELP_FILE = "yelp_academic_dataset_review.json"
_YELP_KEYS = {"review_id", "user_id", "business_id", "stars", "date"}
_YELP_OPTIONAL_KEYS = {"text", "useful", "funny", "cool"}
# The paper's median reviewer has 5 reviews, and its top 5% have more than 92.
_INFLUENTIAL_FROM, _FAMOUS_FROM = 5, 93
# What `torch.save` starts with: a zip archive's header or, before PyTorch 1.6, a magic number.
_TORCH_STARTS = (b"PK\x03\x04", b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19")


def read_pickle(path: Path, columns: Columns, split: str | None = None) -> Log:
    """Reads an EasyTPP or Neural Hawkes pickle: only its `split`, if it has that one."""
    with path.open("rb") as file:
        if file.peek().startswith(_TORCH_STARTS):
            raise InputError(
                f"{path} is a torch.save file. If you trust it, convert it: for ifl-tpp, write "
                "the list torch.load(PATH, weights_only=False)['sequences'] as JSON."
            )
        content = load_plain(file)
    if not (isinstance(content, dict) and content.keys() & SPLIT_NAMES):
        raise InputError(
            f"{path} is not in EasyTPP's layout: a dict whose 'train', 'dev' or 'test' "
            "is a list of sequences. Save it so, or as CSV."
        )
    parts = {name: content[key] for key, name in SPLIT_NAMES.items() if content.get(key)}
    parts = {split: parts[split]} if split in parts else parts
    return join_splits({name: _read_records(part, columns) for name, part in parts.items()})


def _read_records(sequences: Any, columns: Columns) -> Log:
    keys = ("time_since_start", "type_event")  # The stored gaps can disagree with the times.
    try:
        check_size(sum(map(len, sequences)))
        first: Any = next((events[0] for events in sequences if events), {})
        requested = dict.fromkeys([*keys, *(name for name in columns.extras if name in first)])
        lists = [(key, [[event[key] for event in part] for part in sequences]) for key in requested]
    except (TypeError, KeyError):
        raise InputError(f"Each pickled sequence must be a list of dicts with {keys}.") from None
    return read_arrays(lists, columns)


def read_npz(path: Path, columns: Columns) -> Log:
    """Reads NumPy's archive of named arrays, such as ifl-tpp's `arrival_times` and `marks`."""
    with zipfile.ZipFile(path) as archive:
        named = [(x.removesuffix(".npy"), _read_npy(archive.open(x))) for x in archive.namelist()]
    return read_arrays([(name, array) for name, array in named if is_array(array)], columns)


def _read_npy(file: IO[bytes]) -> Any:
    is_first = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)
    check_size(math.prod(shape))
    if dtype.hasobject:
        return load_plain(file)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def find_rmtpp_pair(path: Path) -> list[Path]:
    """RMTPP's files of times and of marks, if `path` is one of such a pair."""
    rest = path.name.removeprefix("time" if path.name.startswith("time") else "event")
    pair = [path.parent / (kind + rest) for kind in ("time", "event")]
    return pair if path in pair and path.suffix == ".txt" and all(map(Path.is_file, pair)) else []


def read_rmtpp(path: Path, columns: Columns) -> Log:
    """Reads a pair of files with a sequence a line. StackOverflow's marks have names beside it."""
    sources, badges = find_rmtpp_pair(path), path.with_name("badges.csv")
    times, marks = (file.read_text("utf-8-sig").rstrip().splitlines() for file in sources)
    if len(times) != len(marks):
        raise InputError(
            f"{sources[0]} has {len(times):,} lines, but {sources[1]} has {len(marks):,}. "
            "Both need one line for each sequence."
        )
    words = pl.DataFrame({"time": times, "mark": marks}).cast(pl.String)
    log = read_arrays(words.select(pl.all().str.extract_all(r"\S+")).to_dict().items(), columns)
    if badges.is_file() and "mark" in log.events:
        table = pl.read_csv(badges, infer_schema=False, glob=False)
        if table.width != 2:
            raise InputError(f"{badges} must have two columns: a mark's number and its name.")
        names = dict(table.select(pl.all().str.strip_chars()).drop_nulls().iter_rows())
        log = log._replace(events=log.events.with_columns(pl.col("mark").replace(names)))
        sources.append(badges)
    return log._replace(sources=tuple(sources))


def read_yelp_or_table(table: Table, columns: Columns) -> Log:
    """Yelp's reviews get a sequence a business, and marks 0, 1 and 2 by the reviewer's fame."""
    keys = set(table.header)
    if not keys >= _YELP_KEYS or keys - _YELP_KEYS - _YELP_OPTIONAL_KEYS:
        return read_table(table, columns)
    author, mark = table.header.index("user_id"), len(table.header)
    written = pl.when(pl.first().is_not_null()).then(pl.len().over(pl.first()))
    fame = (written >= _INFLUENTIAL_FROM).cast(pl.Int8) + (written >= _FAMOUS_FROM).cast(pl.Int8)

    def fetch_columns(requested: Sequence[int]) -> list[pl.Series]:
        others = sorted({*requested, author} - {mark})
        read = dict(zip(others, table.fetch(others), strict=True))
        return [
            read[author].to_frame().select(mark=fame)["mark"] if i == mark else read[i]
            for i in requested
        ]

    header = [*("" if key == "mark" else key for key in table.header), "mark"]
    columns = columns.with_preferences(sequence="business_id", time="date")
    return read_table(Table(header, table.peek, fetch_columns), columns)

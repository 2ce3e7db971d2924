"""Decompresses files into a temporary directory, within a limit on their size."""

import contextlib
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from chd_jax.errors import InputError

STREAM_EXTENSIONS = (".gz", ".bz2", ".xz", ".zst")
# A file may expand to _BASE_BYTES plus _MAX_RATIO times its own size.
_BASE_BYTES, _MAX_RATIO = 2**28, 300
_MAX_ZIP_MEMBERS = 1000
_BLOCK_BYTES = 2**22


@contextlib.contextmanager
def decompress_stream(path: Path, input_bytes: int) -> Iterator[Path]:
    """Yields a decompressed copy of `path`, named without its last extension.

    Args:
      path: a gzip, bzip2, xz or Zstandard file.
      input_bytes: the size of the user's file, which is an archive if `path` came out of one.
    """
    with tempfile.TemporaryDirectory() as directory:
        copy = Path(directory, path.stem)
        with path.open("rb") as compressed, copy.open("wb") as output:
            for block in _read_blocks(compressed):
                output.write(block)
                _check_expansion(output.tell(), min(compressed.tell(), input_bytes))
        yield copy


def _read_blocks(compressed: IO[bytes]) -> Iterator[bytes]:
    from xopen import xopen

    try:
        stream = xopen(compressed, "rb", threads=0)
        while block := stream.read(_BLOCK_BYTES):
            yield block
    except Exception as error:  # Each codec has an error class of its own.
        raise ValueError(str(error)) from error


@contextlib.contextmanager
def extract_zip(path: Path) -> Iterator[Path]:
    """Yields a flat directory with the archive's files, less hidden ones."""
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as directory:
        check_zip_size(archive, path)
        names: set[str] = set()
        for member in archive.infolist():
            name = PurePosixPath(member.filename).name
            if member.is_dir() or name.startswith("."):
                continue
            if member.flag_bits & 1:
                raise InputError("The archive is encrypted. Extract it first.")
            if name.casefold() in names:
                raise InputError(f"The archive has several files {name!r}. Extract one of them.")
            names.add(name.casefold())
            member.filename = name
            archive.extract(member, directory)
        yield Path(directory)


def check_zip_size(archive: zipfile.ZipFile, path: Path) -> None:
    """Refuses an archive by the sizes that it declares, past which `zipfile` never reads."""
    members = archive.infolist()
    if len(members) > _MAX_ZIP_MEMBERS:
        problem = f"The archive has {len(members):,} files, and the limit is {_MAX_ZIP_MEMBERS:,}."
        raise InputError(f"{problem} Extract the log first.")
    _check_expansion(sum(member.file_size for member in members), path.stat().st_size)


def _check_expansion(output_bytes: int, input_bytes: int) -> None:
    if output_bytes > _BASE_BYTES + _MAX_RATIO * input_bytes:
        raise InputError(
            f"The file expands past the limit of {_BASE_BYTES >> 20} MB plus {_MAX_RATIO} times "
            "its compressed size. If you trust it, decompress it first."
        )

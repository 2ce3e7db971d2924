"""One writer a directory."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock

from chd_jax.errors import InputError
from chd_jax.runtime.devices import is_leader


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Keeps other commands out of `directory`. The system frees the lock when its holder dies."""
    with contextlib.ExitStack() as stack:
        if is_leader():
            directory.mkdir(parents=True, exist_ok=True)
            # A lock that is only a file would outlive a kill, and then blame another process.
            lock = filelock.FileLock(directory / ".lock", blocking=False, fallback_to_soft=False)
            try:
                stack.enter_context(lock)
            except filelock.Timeout:
                raise InputError(
                    f"Another process is working in {directory}. Wait for it, or use another path."
                ) from None
            except OSError as error:
                if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    raise
                raise InputError(
                    f"The file system of {directory} has no file locks (flock), which keep two "
                    "commands from writing at once. Use a local disk, or mount it with locks."
                ) from None
        yield

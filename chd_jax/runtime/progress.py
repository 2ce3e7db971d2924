"""Progress bars and messages, on standard error."""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

_SECONDS_A_TICK = 1.0
_open_bars: list[tqdm] = []


def create_progress_bar(label: str, total: int, unit: str, initial: int = 0) -> Any:
    """A bar with the time left, for `with`. It shows only for work that takes over a second."""
    return _update_periodically(desc=label, total=total, initial=initial, unit=unit, delay=1)


def show_elapsed_time(label: str) -> Any:
    """A clock, for `with`, during work that has no steps. It shows after a few seconds."""
    return _update_periodically(desc=label, bar_format="{desc}: {elapsed}", delay=4, leave=False)


@contextlib.contextmanager
def _update_periodically(**options: Any) -> Iterator[tqdm]:
    interval = 0.2 if sys.stderr.isatty() else 4
    bar = tqdm(**options, position=0, miniters=0, mininterval=interval, disable=_is_follower())
    _start_ticker()
    _open_bars.append(bar)
    try:
        yield bar
    finally:
        with tqdm.get_lock():  # By identity, since tqdm's `==` compares positions.
            _open_bars[:] = [x for x in _open_bars if x is not bar]
            bar.close()


@functools.cache
def _start_ticker() -> None:
    """Redraws the innermost bar from a thread, so that it shows also while one step is slow."""

    def update_bar() -> None:
        while True:
            time.sleep(_SECONDS_A_TICK)
            with tqdm.get_lock():
                for bar in _open_bars[-1:]:
                    bar.update(0)

    threading.Thread(target=update_bar, daemon=True).start()


def log_message(message: str) -> None:
    """Prints a line without breaking a bar."""
    if not _is_follower():
        with tqdm.get_lock():
            for bar in _open_bars[-1:]:
                if not bar.disable and bar.last_print_t > bar.start_t:
                    bar.clear(nolock=True)
            print(message, file=sys.stderr)


def _is_follower() -> bool:
    """Whether another process does the talking. Reading a log does not import JAX."""
    jax = sys.modules.get("jax")
    return bool(jax and jax.distributed.is_initialized() and jax.process_index() > 0)

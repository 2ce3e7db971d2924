"""Ends a command soon after Ctrl-C, also while it compiles or waits for a thread."""

import contextlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

INTERRUPTED_STATUS = 130
_GRACE_SECONDS = 1.5


@contextlib.contextmanager
def limit_interrupt_delay(grace_seconds: float = _GRACE_SECONDS) -> Iterator[None]:
    """Exits the process if the block is still running `grace_seconds` after SIGINT.

    Python runs a handler only between bytecodes of the main thread, but writes the signal's number
    to the wakeup socket at once. Files appear whole or not at all, so the exit damages none.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    (reader, writer), is_finished = socket.socketpair(), threading.Event()

    def handle_signals() -> None:
        with reader:
            while numbers := reader.recv(64):
                if signal.SIGINT in numbers and not is_finished.wait(grace_seconds):
                    os.write(2, b"\nInterrupted.\n")
                    os._exit(INTERRUPTED_STATUS)

    if sys.platform != "win32":  # Under Polars' handler, a wait for a lock would be restarted.
        signal.siginterrupt(signal.SIGINT, True)
    threading.Thread(target=handle_signals, daemon=True).start()
    writer.setblocking(False)
    previous = signal.set_wakeup_fd(writer.fileno())
    try:
        yield
    except KeyboardInterrupt:
        # The interpreter would wait for the workers at exit, when the delay is no longer limited.
        for thread in threading.enumerate():
            if thread.name.startswith(ThreadPoolExecutor.__name__):
                thread.join()
        raise
    finally:
        is_finished.set()
        signal.set_wakeup_fd(previous)
        writer.close()

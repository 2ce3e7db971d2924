"""Ctrl-C, in phases where Python itself would not notice it."""

import signal
import subprocess
import sys

import pytest

SCRIPT = """
import hashlib, sys, time
from concurrent.futures import ThreadPoolExecutor
from chd_jax.cli import runner

def run_native_call(seconds):
    print("started", flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)  # Takes minutes, and checks no signal.

def run_python_call(seconds):
    print("started", flush=True)
    time.sleep(seconds)

def run_command(_):
    try:
        {call}
    finally:
        print("unwound", flush=True)

sys.exit(runner.run_command("", lambda _: None, run_command, []))
"""


@pytest.mark.parametrize(
    ("call", "is_unwound"),
    [
        ("run_python_call(600)", True),
        ("ThreadPoolExecutor().submit(run_python_call, 600).result()", True),
        ("run_native_call(600)", False),
    ],
)
def test_an_interrupt_ends_the_command(call, is_unwound):
    words, pipe = [sys.executable, "-c", SCRIPT.format(call=call)], subprocess.PIPE
    with subprocess.Popen(words, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            assert process.stdout.readline() == "started\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
            process.send_signal(signal.SIGINT)
            output, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, errors.strip()) == (130, "Interrupted.")
    assert ("unwound" in output) == is_unwound

"""What the benchmarks share: timing, where results go, and how they are printed."""

import json
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

from chd_jax.runs.storage import write_json
from chd_jax.runtime.threads import count_usable_cores

ROOT = Path(__file__).parents[1]

# A child's peak memory starts at its parent's, so a small process in between starts the command.
_STARTER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def build_command(name: str, *flags: Any) -> list[str]:
    """The words that run one of the package's commands."""
    return [sys.executable, "-m", f"chd_jax.{name}", *map(str, flags)]


def time_call(work: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that `work` takes, and its result."""
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def measure_cost(*commands: list[str]) -> dict[str, float]:
    """The seconds until all the commands end, and their greatest peak memory. Needs Linux."""

    def measure_peak_memory(words: list[str]) -> float:
        done = subprocess.run(
            [sys.executable, "-c", _STARTER, *words], capture_output=True, text=True
        )
        if done.returncode:
            raise SystemExit(f"Failed: {' '.join(words)}\n{done.stderr[-1000:]}")
        return int(done.stdout) * 1024 / 1e9

    with ThreadPoolExecutor(len(commands)) as pool:
        seconds, most = time_call(lambda: max(pool.map(measure_peak_memory, commands)))
    return {"seconds": seconds, "peak_gb": most}


def describe_machine() -> dict[str, Any]:
    """What a timing was taken on."""
    return {
        "cores": count_usable_cores(),
        "system": platform.machine(),
        "jax": metadata.version("jax"),
    }


def load_or_measure(path: Path, key: str, measure: Callable[[], Any]) -> Any:
    """The entry `key` of the JSON file at `path`, measured and stored if it is not there."""
    stored = json.loads(path.read_text()) if path.exists() else {"machine": describe_machine()}
    if key not in stored:
        stored[key] = json.loads(json.dumps(measure()), parse_float=_round_digits)
        write_json(path, stored)
    return stored[key]


def _round_digits(text: str) -> float:
    return float(f"{float(text):.5g}")


def format_markdown(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """A Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)

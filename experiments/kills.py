"""Kills training at random moments, and checks that each resumed run equals an unbroken one.

python -m experiments.kills [--kills 20]
"""

import argparse
import random
import subprocess
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import chd_jax as chd
from chd_jax.runs.storage import is_finished
from experiments.common import ROOT, build_command

FLAGS = [
    f"--config={ROOT}/configs/demo.py",
    "--config.model.name=fullynn",
    "--config.model.steps=2000",
    "--config.distiller.steps=700",
    "--config.distiller.examples=4000",
]


def run_training(directory: Path, seconds: float | None = None) -> bool:
    """Trains in `directory` for at most this long, and says whether it had to be killed."""
    words = build_command("train", *FLAGS, f"--workdir={directory}")
    try:
        subprocess.run(words, timeout=seconds, check=True, capture_output=True)
    except subprocess.TimeoutExpired:  # `run` has sent SIGKILL.
        return not is_finished(directory)
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    requested, rng = parser.parse_args().kills, random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        run_training(Path(scratch, "unbroken"))
        length, unbroken = time.perf_counter() - started, chd.load(Path(scratch, "unbroken"))
        kills = runs = 0
        while kills < requested:
            directory = Path(scratch, str(runs))
            while run_training(
                directory, rng.uniform(0.05, 0.4) * length if kills < requested else None
            ):
                kills += 1
                saved = sorted(
                    str(x.relative_to(directory)) for x in directory.glob("scratch/[md]*/*")
                )
                print(f"run {runs}, kill {kills}: {' '.join(saved) or 'no checkpoint'}", flush=True)
            resumed, runs = chd.load(directory), runs + 1
            both = [(run.params, run.distiller_params) for run in (resumed, unbroken)]
            jax.tree.map(np.testing.assert_array_equal, *both)
    print(f"{kills} kills in {runs} runs: each ended with exactly the unbroken run's parameters.")


if __name__ == "__main__":
    main()

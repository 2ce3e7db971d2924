"""Sets up `.venv`, if need be, and runs a task in it: `python3 tasks.py demo` or `test`."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).absolute().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

DEMO, PAGE = "--config=configs/demo.py", "--output=runs/demo.html"
# What each task installs, and the modules that it runs, each under a heading.
TASKS = {
    "demo": (
        ".",
        {
            "What do the model's predictions rest on?": ["chd_jax.train", DEMO],
            "Why did each error happen?": ["chd_jax.why", DEMO, "--target=error", PAGE],
        },
    ),
    "test": (".[test]", {"": ["pytest", "--numprocesses=2", "--dist=loadfile"]}),
}


def install(requirement):
    """Installs the project, unless that was done since `pyproject.toml` last changed."""
    stamp = ENVIRONMENT / f"installed {requirement}.toml"
    project = (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == project:
        return
    print(f"Installing into {ENVIRONMENT}", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", requirement]
    if subprocess.call(pip, cwd=ROOT):
        sys.exit("The installation failed. See pip's message above.")
    stamp.write_bytes(project)


def main(task="", *arguments):
    if sys.version_info < (3, 15):
        sys.exit("chd_jax needs Python 3.15 or later.")
    if task not in TASKS:
        sys.exit(__doc__)
    requirement, steps = TASKS[task]
    install(requirement)
    for heading, module in steps.items():
        if heading:
            print(f"\n{heading}\n{'=' * len(heading)}", flush=True)
        if status := subprocess.call([PYTHON, "-m", *module, *arguments], cwd=ROOT):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

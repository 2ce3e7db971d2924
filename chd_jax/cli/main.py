"""Finds out why the events of a log happened.

chd COMMAND [--FLAG=VALUE ...]

  why       Why did each event happen, and what leads to what? Trains a model if need be.
  whatif    What would have happened without some events?
  diff      What changed since some time, and why?
  describe  Is the log read as meant? Counts its sequences, events and marks.
  train     Fits a model to a log, and keeps the run.
  explain   Which earlier events does the prediction of the next ones rest on?
  eval      Compares the methods of `explain`.

Start with: chd why --data=log.csv --output=report.html
A command lists its flags: chd why --help
"""

import importlib
import sys
from collections.abc import Sequence

from chd_jax.cli.interrupts import INTERRUPTED_STATUS

COMMANDS = ("why", "whatif", "diff", "describe", "train", "explain", "eval")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command. Only its module is imported, so help needs no JAX."""
    name, *flags = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help", "help"):
        print(__doc__, end="")
        return 0
    if name == "--version":
        from importlib.metadata import version

        print(version("chd-jax"))
        return 0
    if name not in COMMANDS:
        print(f"error: {name!r} is no command. Choose {', '.join(COMMANDS)}.", file=sys.stderr)
        return 2
    try:
        command = importlib.import_module(f"chd_jax.cli.{name}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED_STATUS
    return command.main(flags)


if __name__ == "__main__":
    sys.exit(main())

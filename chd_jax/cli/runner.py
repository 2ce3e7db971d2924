"""What the commands share: flags in, and short errors out."""

import io
import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any

from absl import flags

from chd_jax.cli.interrupts import INTERRUPTED_STATUS, limit_interrupt_delay
from chd_jax.errors import InputError
from chd_jax.report.wording import escape_controls

Define = Callable[[flags.FlagValues], None]


def define_data_flags(values: flags.FlagValues) -> None:
    """Defines `--data` and the flags that say how to read it."""
    texts = {
        "data": "An event log: a table, or a data set in one of the field's formats.",
        "sequence": "The column that says which sequence an event belongs to. Empty for none.",
        "time": "The column of times, or DAY+HOUR to join two.",
        "mark": "The column of marks, or A+B to join several. Empty for none.",
        "time_format": "How dates are spelled, such as %d/%m/%Y, or number.",
        "timezone": "The zone of local time, such as Europe/Berlin. By default, the log's offsets.",
        "observed_until": "When observation ended, or last_event. By default, the log's last time.",
        "outliers": "drop or keep, for rows with impossible dates. By default they are an error.",
        "topology": "A table of the source and target ids of neighbouring sequences, or all.",
        "sheet": "The sheet of a workbook. By default, the only one that holds a log.",
        "sequence_pattern": "A regular expression that finds the sequence id in a text log's line.",
    }
    for name, text in texts.items():
        flags.DEFINE_string(name, None, text, flag_values=values)
    lists = {
        "mark_bins": "Edges at which to bin a numeric mark.",
        "attributes": "Columns of numbers or categories, for the model to read.",
        "keep": "Columns that are only carried into the output.",
    }
    for name, text in lists.items():
        flags.DEFINE_list(name, None, text, flag_values=values)


def read_options(values: flags.FlagValues) -> dict[str, Any]:
    """The data flags, as keyword arguments of `read_events`."""
    names = ["sequence", "time", "mark", "time_format", "timezone", "observed_until"]
    names += [
        "outliers",
        "sheet",
        "sequence_pattern",
        "mark_bins",
        "attributes",
        "keep",
        "topology",
    ]
    return {name: values[name].value for name in names}


def run_command(
    usage: str | None, define: Define, act: Callable[[flags.FlagValues], None], argv: Sequence[str]
) -> int:
    """Parses `argv` (without the program's name), calls `act`, and returns the exit status."""
    logging.basicConfig(format="%(levelname)s: %(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A console may lack a mark's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    values = flags.FlagValues()
    values.set_gnu_getopt()
    # A log is read once for each candidate run, and its warnings are shown once.
    reader_logger, repeat_filter = logging.getLogger("chd_jax.io"), _RepeatFilter()
    reader_logger.addFilter(repeat_filter)
    try:
        define(values)
        if {"-h", "--help"} & set(argv):
            print(usage)
            for name in values:
                print(f"  --{name:<12} {values[name].help}")
            return 0
        _, *stray = values(["chd_jax", *argv])
        if stray:
            raise InputError(f"Unexpected argument {stray[0]!r}. Flags look like --name=value.")
        with limit_interrupt_delay():
            act(values)
    except (InputError, flags.Error, OSError) as error:
        print(f"error: {escape_controls(_format_error(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED_STATUS
    finally:
        reader_logger.removeFilter(repeat_filter)
    return 0


def _format_error(error: Exception) -> str:
    if not (isinstance(error, OSError) and error.filename):
        return str(error)
    remedy = "Check the free space and the permissions there, and run the command again."
    return f"{error.filename}: {error.strerror}. {remedy}"


class _RepeatFilter(logging.Filter):
    """Passes each distinct message once."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in self._seen
        self._seen.add(record.getMessage())
        return is_new

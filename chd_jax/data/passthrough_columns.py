"""The log's own columns that travel into the output: the kept ones, and the attributes."""

from collections.abc import Collection

import numpy as np
import polars as pl

from chd_jax.data.events import Events


def gather_passthrough_columns(
    events: Events, indices: np.ndarray, taken: Collection[str]
) -> dict[str, pl.Series]:
    """Those columns at `indices`, by their names in an output whose own columns are `taken`."""
    columns: dict[str, pl.Series] = {}
    for name, values in events.get_output_columns().items():
        while {
            name,
            f"cause_{name}",
        } & {*taken, *columns} or name.startswith(("cause_", "root_", "_")):
            name = f"log_{name}"
        columns[name] = values.gather(indices).rename(name)
    return columns

"""Which answers of a large table are worth showing on its page, and what they cost there."""

import io

import numpy as np
import polars as pl

from chd_jax.report.cases import CELL_WIDTH, STARTS_ANSWER, find_user_columns

# What the page spends on an event with its sentence, on each listed cause, and on a kept cell.
EVENT_BYTES, _ROW_BYTES, _CELL_BYTES = 220, 30, 8
_GROUP = ["_model_mark", "status", "_link"]


def collect_compactly(frame: pl.LazyFrame) -> pl.DataFrame:
    """Filtered text still points into its whole batch. A copy lets that batch be freed."""
    copy = io.BytesIO()
    frame.sink_parquet(copy, row_group_size=1_000)
    return pl.read_parquet(copy.getvalue())


def estimate_page_bytes(table: pl.LazyFrame) -> int:
    """Returns about what all answers of `table` would cost, in one streamed pass."""
    schema = table.collect_schema()
    names = schema.names()
    cells = find_user_columns(names)
    # By position, since Polars may take a name for a pattern.
    texts = [pl.nth(names.index(name)) for name in cells if schema[name] == pl.String]
    lengths = [text.str.len_bytes().clip(0, CELL_WIDTH) for text in texts]
    own = pl.sum_horizontal(pl.lit(EVENT_BYTES + _CELL_BYTES * len(cells), pl.Int64), *lengths)
    costs = table.select(own * STARTS_ANSWER + _ROW_BYTES)
    return int(costs.sum().collect(engine="streaming").item())


def rank_targets(table: pl.LazyFrame, count: int) -> pl.DataFrame:
    """Returns about `count` of the `target`s of a table with `_link`, which is only streamed.

    Each link, and each mark with each status, is a group. Small groups are given whole, and large
    ones give equally many. Targets are sorted by their `rank` in their group, which is 0 for its
    most extreme one, and otherwise as if random.
    """
    extremity = (pl.col("rate") / pl.col("baseline")).log().abs().fill_null(0)
    rows = table.select(
        "target", "_model_mark", "status", pl.col("_link").fill_null(-1), extremity=extremity
    )
    groups = (
        rows.group_by(_GROUP)
        .agg(size=pl.len(), extreme=pl.col("target").max_by("extremity"))
        .collect(engine="streaming")
    )
    # Its expected index in a shuffled group. Multiples of the golden ratio spread out evenly.
    rank = (pl.col("target") + 1) * (5**0.5 - 1) / 2 % 1 * pl.col("size")
    return (
        rows.join(groups.lazy(), _GROUP)
        .select("target", rank=pl.when(target=pl.col("extreme")).then(0).otherwise(rank))
        .filter(pl.col("rank") <= _compute_quota(groups["size"].to_numpy(), count))
        .group_by("target")
        .agg(pl.col("rank").min())
        .sort("rank", "target")
        .collect(engine="streaming")
    )


def _compute_quota(sizes: np.ndarray, budget: float) -> float:
    """The most that each group may give, if together they give `budget`."""
    sizes = np.sort(sizes).astype(float)
    return float(((budget - np.cumsum(sizes) + sizes) / np.arange(len(sizes), 0, -1)).max())

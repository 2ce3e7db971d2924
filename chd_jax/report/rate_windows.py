"""The windows of `explain --row`, read as the answers of `why` that they are."""

import polars as pl

from chd_jax.data.encoding import UNKNOWN_MARK
from chd_jax.report.cases import Cases

# An event that the model skipped has the role of a target if it came after the cut.
_IS_TARGET = (pl.col("role") == "target") & (pl.col("model_mark") != UNKNOWN_MARK)
_OURS = (
    "sequence window role status model_mark lag importance reliance size information kept_share "
    "lost_share score_all score_distilled score_left simulated sequence_events"
)

# A kept column may have one of these names.
_ADDED = (
    "target",
    "rate",
    "rate_without",
    "baseline",
    "delay",
    "effect",
    "probability",
    "root_row",
)


def align_to_target(windows: pl.DataFrame) -> pl.DataFrame:
    """The windows with their one target last, and with lags that count from it."""
    role = pl.col("role")
    return windows.sort(pl.col("window").rle_id(), _IS_TARGET, maintain_order=True).with_columns(
        role=pl.when(_IS_TARGET).then(role).otherwise(role.replace("target", "left")),
        lag=pl.col("lag") - pl.col("lag").last().over("window"),
    )


def convert_windows_to_cases(windows: pl.DataFrame) -> Cases:
    """Each window's answer, with the whole window as the events before it."""
    windows = windows.rename({name: f"log_{name}" for name in _ADDED}, strict=False)
    events = align_to_target(windows).with_columns(
        _model_mark="model_mark", _clock="lag", _window="window", _end=pl.int_range(pl.len())
    )
    rate = (-pl.col("score_all")).exp()
    targets = (
        events.with_columns(_begin=pl.col("_end").min().over("window"))
        .filter(role="target")
        .with_columns(
            target="window",
            status=pl.col("status").replace("uninformative", "spontaneous"),
            rate=rate,
            rate_without=(-pl.col("score_left")).exp(),
            baseline=rate / pl.col("information").exp(),
        )
    )
    given = [name for name in windows.columns if name not in _OURS.split()]
    sign = pl.when(status="surprising").then(-1).otherwise(1)
    listed = events.filter(role="distilled").sort(
        sign * pl.col("importance"), "lag", descending=True, nulls_last=True
    )
    causes = listed.select(
        *(listed[name].alias(f"cause_{name}") for name in given),
        target="window",
        delay=-pl.col("lag"),
        effect="importance",
        _cause_model_mark="model_mark",
    )
    return Cases(targets.join(causes, "target", how="left", maintain_order="left_right"), events)

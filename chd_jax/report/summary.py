"""Which marks explain which target marks, against their base rates."""

from typing import NamedTuple

import polars as pl

MIN_EVENTS = 5
MIN_TARGET_SHARE = 0.01
MAX_FINDINGS = 6

_MIN_LIFT = 1.5
_MIN_EXCESS = 0.05
_MIN_STANDARD_ERRORS = 3


class Pair(NamedTuple):
    """One mark of the history, in the explained windows of one target mark."""

    target: str
    mark: str
    target_share: float  # Of all the reliance on distilled events.
    share: float  # Of the distilled events.
    base_rate: float  # The mark's share of all history events.
    scarce: bool  # Under `MIN_EVENTS` were distilled, and chance gives no more; or a slight target.
    stands_out: bool  # Distilled well over its base rate, and by more than chance would give.
    windows: int  # Those with such a target in which the mark is distilled.
    delays: list[float] | None  # From distilled event to target: percentiles 10, 50 and 90.


def compare_marks(frame: pl.DataFrame) -> list[Pair]:
    """Every pair that occurs: the most reliant targets first, then their most distilled marks."""
    events = frame.filter(pl.col("status") == "explained").select(
        "window", "role", "lag", "reliance", mark=pl.col("model_mark").cast(pl.String)
    )
    pairs = (
        _compute_shares(events)
        .join(_count_cases(events), on=["target", "mark"], how="left")
        .with_columns(pl.col("windows").fill_null(0))
        .sort("target_share", "target", "share", "mark", descending=[True, False, True, False])
    )
    return [Pair(*row) for row in pairs.select(Pair._fields).iter_rows()]


def select_main_findings(pairs: list[Pair]) -> list[Pair]:
    """The pairs that stand out, by how much of all reliance they take beyond their base rate."""
    findings = [pair for pair in pairs if pair.stands_out]
    findings.sort(key=lambda pair: pair.target_share * (pair.base_rate - pair.share))
    return findings[:MAX_FINDINGS]


def _compute_shares(events: pl.DataFrame) -> pl.DataFrame:
    """A window counts towards a target mark by how much those targets rely on its explanation."""
    weight = pl.col("weight")
    weights = (
        events.filter(role="target")
        .group_by("window", target="mark")
        .agg(weight=pl.col("reliance").sum())
        .filter(weight > 0)
        .with_columns(target_share=weight.sum().over("target") / weight.sum())
    )
    counts = (
        events.filter(pl.col("role") != "target")
        .group_by("window", "mark")
        .agg(history=pl.len(), distilled=(pl.col("role") == "distilled").sum())
    )
    history, distilled = pl.col("history"), pl.col("distilled")
    share = (distilled / distilled.sum().over("target")).fill_nan(0)
    base_rate = history / history.sum().over("target")
    # Weights share windows out among the targets, but the evidence for a pair is whole events.
    seen, target_share = pl.col("seen"), pl.col("target_share")
    draws = seen.sum().over("target")
    too_few = pl.max_horizontal(seen, base_rate * draws) < MIN_EVENTS
    scarce = too_few | (target_share < MIN_TARGET_SHARE)
    chance = _MIN_STANDARD_ERRORS * (base_rate * (1 - base_rate) / draws).sqrt()
    margin = pl.max_horizontal(chance, (_MIN_LIFT - 1) * base_rate, _MIN_EXCESS)
    return (
        counts.join(weights, on="window")
        .group_by("target", "mark")
        .agg(history.dot(weight), distilled.dot(weight), target_share.first(), seen=distilled.sum())
        .with_columns(
            share=share,
            base_rate=base_rate,
            scarce=scarce,
            stands_out=~scarce & (share >= base_rate + margin),
        )
    )


def _count_cases(events: pl.DataFrame) -> pl.DataFrame:
    """Delays run to the targets themselves. The time to the cut would understate them."""
    targets = events.filter(role="target").select("window", target="mark", target_lag="lag")
    delay = pl.col("target_lag") - pl.col("lag")
    return (
        events.filter(role="distilled")
        .join(targets, on="window")
        .group_by("target", "mark")
        .agg(
            windows=pl.col("window").n_unique(),
            delays=pl.concat_list(delay.quantile(level, "linear") for level in (0.1, 0.5, 0.9)),
        )
    )

"""Which answers of a large table a page keeps."""

import numpy as np
import polars as pl
import pytest

from chd_jax.report import sampling

TARGETS = 40_000


@pytest.fixture(scope="module")
def table():
    """Answers of two rows each. A few have a rare mark, a scarce cause or a surprise."""
    target, is_second = pl.col("target"), pl.int_range(pl.len()) % 2 == 1
    return pl.DataFrame({"target": np.repeat(np.arange(TARGETS), 2)}).with_columns(
        _model_mark=pl.when(target % 10_000 == 7).then(pl.lit("rare")).otherwise(pl.lit("common")),
        _link=pl.when(target % 8_000 == 9, is_second).then(1),
        status=pl.when(target % 4 == 2).then(pl.lit("surprising")).otherwise(pl.lit("explained")),
        rate=pl.when(target == 31_234).then(1e-9).otherwise(5.0),
        baseline=1.0,
        size=1,  # A kept column.
    )


def test_every_link_rare_mark_and_extreme_ranks_high(table):
    ranked = sampling.rank_targets(table.lazy(), 1000)["target"]
    assert 450 <= len(ranked) <= 1000
    assert {*range(7, TARGETS, 10_000), *range(9, TARGETS, 8_000), 31_234} <= {*ranked[:30]}
    # The two large groups give about equally many, from all over the log.
    assert (ranked % 4 == 2).mean() == pytest.approx(0.5, abs=0.05)
    assert np.histogram(ranked, 4, (0, TARGETS))[0].min() > 100


def test_long_kept_text_costs_more(table):
    wordy = table.with_columns(**dict.fromkeys(["^a.*$", "cause_^a.*$"], pl.lit("x" * 88)))
    plain, kept = (sampling.estimate_page_bytes(x.lazy()) for x in (table, wordy))
    assert (plain, kept - plain) == (TARGETS * (220 + 2 * 30), TARGETS * (8 + 88))

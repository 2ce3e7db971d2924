"""Where the training gaps lie, so that a model's units can start there."""

import numpy as np

from chd_jax.data.stream import MIN_GAP, Stream

_SAMPLE = 1_000_000


def compute_gap_bins(train: Stream, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The centres and widths, in log time, of `count` bumps that share the gaps equally.

    Gradient descent takes thousands of steps to find a spike, such as a timeout. Here it gets
    narrow bumps at once. Bumps are twice as wide as they are apart, so their sum is smooth.
    """
    gaps, ticks = train.waits, train.with_jitter(np.random.default_rng(0)).details.ticks
    gaps = (gaps if ticks is None else np.maximum(gaps - ticks.leads, MIN_GAP))[gaps > 0]
    levels = np.linspace(0.005, 0.995, 2 * count + 1)
    quantiles = np.log(np.quantile(gaps[:: -(-len(gaps) // _SAMPLE)], levels))
    return quantiles[1::2], 4 * np.diff(quantiles).reshape(-1, 2).min(axis=1)

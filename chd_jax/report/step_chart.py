"""A chart of one mark's counts over time, against other counts, for `parts/chart.html`."""

from typing import Any

import numpy as np
import polars as pl

from chd_jax.report import sentences
from chd_jax.report.about import About
from chd_jax.report.decisions import format_estimate


def compute_chart_layout(curve: pl.DataFrame, about: About) -> dict[str, Any]:
    """Returns the SVG points of step lines, in a box of 100 by 100, and the labels.

    Args:
      curve: a row for each bin: the `mark`, the `time`, the observed count, the other count, and
        optionally the two bounds of that.
      about: the context.
    """
    counts = curve.drop("mark", "time").to_numpy().T
    top = max(np.ceil(counts.max()), 1)
    x = np.linspace(0, 100, len(curve) + 1).repeat(2)[1:-1]
    observed, other, *bounds = (
        [f"{a:.2f},{b:.2f}" for a, b in zip(x, 100 - 100 * y.repeat(2) / top, strict=True)]
        for y in counts
    )
    first, second, last = curve["time"].gather([0, 1, -1])
    times = first, last + (second - first)
    return {
        "label": sentences.format_label(curve["mark"][0], about),
        "top": format_estimate(top),
        "observed": " ".join(observed),
        "other": " ".join(other),
        "band": " ".join(bounds[0] + bounds[1][::-1]) if bounds else "",
        "times": [
            f"{x:%Y-%m-%d %H:%M} UTC" if about.dated else sentences.format_time(x) for x in times
        ],
    }


def format_period(curves: pl.DataFrame, about: About) -> str:
    """The width of one bin of the curves."""
    if len(times := curves["time"]) < 2:
        return ""
    width = times[1] - times[0]
    return sentences.format_span(width.total_seconds() if about.dated else width, about)

"""Observed against replayed counts over time."""

from typing import Any

from matplotlib import dates
from matplotlib.figure import Figure

from chd_jax.report import palette, sentences, style, whatif, wording
from chd_jax.report.about import About
from chd_jax.report.step_chart import format_period

_WIDTH_INCHES, _PANEL_INCHES = 8.0, 1.5


def plot_outcome(outcome: whatif.Outcome, about: About) -> Figure:
    """Returns a figure with a panel for each of the marks that change the most."""
    marks, text_style = outcome.drawn_marks, style.get_literal_text_style()
    panel_count = max(len(marks), 1)
    figure = Figure((_WIDTH_INCHES, 1.6 + _PANEL_INCHES * panel_count), layout="constrained")
    axes = figure.subplots(panel_count, sharex=True, squeeze=False)[:, 0]
    for ax, mark in zip(axes, marks, strict=False):
        curve = outcome.curves.filter(mark=mark)
        times = curve["time"].to_numpy()
        edges = [*times, times[-1] + (times[1] - times[0])]
        _, observed, replayed, low, high = (x.to_numpy() for x in curve.drop("mark"))
        ax.stairs(high, edges, baseline=low, fill=True, color=palette.ORANGE, alpha=0.2)
        ax.stairs(observed, edges, baseline=None, color=palette.BLUE, label="observed")
        line_style: dict[str, Any] = {
            "color": palette.ORANGE,
            "linestyle": "--",
            "label": "replayed, with 90% interval",
        }
        ax.stairs(replayed, edges, baseline=None, **line_style)
        label = wording.truncate_text(sentences.format_label(mark, about), 44)
        ax.set_ylabel("\n".join(wording.wrap_paragraphs([label], 16)), **text_style)
        ax.set_ylim(bottom=0)
        style.apply_axes_style(ax)
    if marks:
        if about.dated:
            axes[-1].xaxis.set_major_formatter(
                dates.ConciseDateFormatter(axes[-1].xaxis.get_major_locator())
            )
        axes[-1].set_xlabel("time (UTC)" if about.dated else "time")
        figure.legend(
            *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
        )
    caption = [
        *about.caveats,
        whatif.describe_net_change(outcome, about),
        *whatif.list_warnings(outcome, about),
    ]
    period = format_period(outcome.curves, about)
    style.draw_heading(axes[0], f"Events in each {period}" if period else "No change", caption)
    return figure

"""One explanation as a picture."""

from typing import NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chd_jax.report import palette, sentences, style, wording
from chd_jax.report.about import About
from chd_jax.report.cases import Cases
from chd_jax.report.layout import SPACING, Layout, compute_layout
from chd_jax.report.rate_windows import convert_windows_to_cases

_MARGIN = 0.02
_CROWDED = 120


class _Words(NamedTuple):
    heading: str
    caption: list[str]
    divider: str  # The tick at the dashed line.
    roles: dict[str, str]  # What the legend calls each.


def plot_timeline(window_frame: pl.DataFrame, about: About, ax: Axes | None = None) -> Axes:
    """Draws one window with a lane for each mark, on `ax` or on a new figure outside pyplot."""
    if about.question == "rate":
        return plot_case(convert_windows_to_cases(window_frame), about, ax)
    caption = [*about.caveats, wording.describe_window(window_frame, about)]
    roles = {role: role for role in style.MARKERS}
    words = _Words(wording.format_window_heading(window_frame), caption, "cut", roles)
    return _draw_timeline(
        compute_layout(window_frame, about.dated), window_frame["role"].to_numpy(), words, ax
    )


def plot_case(cases: Cases, about: About, ax: Axes | None = None) -> Axes:
    """Draws the one answer in `cases`: what it lists, among the latest other events."""
    (case,) = cases
    shown = {
        event.row: (-event.delay, role, event.time, sentences.format_label(event.model_mark, about))
        for role, events in [
            ("left", [*cases.get_recent_events(case), *filter(None, [case.root])]),
            ("distilled", case.listed),
            ("target", [case.target]),
        ]
        for event in events
    }
    rows = sorted(shown.values(), key=lambda event: event[0])
    frame = pl.DataFrame(rows, ["lag", "role", "time", "model_mark"], orient="row")
    target = "this moment" if case.is_moment else "this event"
    listed = "lowers its chance" if case.status == "surprising" else "cause"
    roles = {"distilled": listed, "left": "other recent event", "target": target}
    caption = [*about.caveats, " ".join(sentences.describe_answer(case, about))]
    words = _Words(sentences.format_case_heading(case), caption, target, roles)
    return _draw_timeline(
        compute_layout(frame, about.dated, len(rows) - 1), frame["role"].to_numpy(), words, ax
    )


def _draw_timeline(layout: Layout, roles: np.ndarray, words: _Words, ax: Axes | None) -> Axes:
    if ax is None:
        height = 2.3 + 0.3 * len(layout.lane_names) + 0.2 * len(words.caption)
        ax = Figure(figsize=(10, height), layout="constrained").add_subplot()
    _draw_axes(ax, layout, words.divider)
    _draw_events(ax, layout, roles, words.roles)
    _draw_captions(ax, words)
    return ax


def _draw_axes(ax: Axes, layout: Layout, divider: str) -> None:
    style.apply_axes_style(ax)
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    labels = [
        f"{divider if i == layout.cut else layout.lags[i]}\n"
        f"{wording.escape_controls(layout.times[i])}"
        for i in layout.ticks
    ]
    ax.set_xticks(
        [layout.x[i] for i in layout.ticks], labels, fontsize=8, **style.get_literal_text_style()
    )
    ax.set_yticks(
        range(len(layout.lane_names)), layout.lane_names, **style.get_literal_text_style()
    )
    ax.set(xlim=(-_MARGIN, 1 + _MARGIN), ylim=(len(layout.lane_names) - 0.4, -0.6))
    cut = layout.x[layout.cut]
    ax.axvspan(cut, 1 + _MARGIN, color=palette.TINT, linewidth=0, zorder=0)
    ax.axvline(cut, color=palette.INK, linewidth=0.9, linestyle=(0, (4, 3)))


def _draw_events(ax: Axes, layout: Layout, roles: np.ndarray, names: dict[str, str]) -> None:
    x, lane = np.array(layout.x), np.array(layout.lane)
    area = 0.35 if len(x) > _CROWDED else 1.0
    for role, marker in style.MARKERS.items():
        chosen = roles == role
        if chosen.any():
            sized = marker | {"s": marker["s"] * area}
            ax.scatter(x[chosen], lane[chosen], label=names[role], **sized)
    distilled = roles == "distilled"
    floor, _ = ax.get_ylim()
    ax.vlines(x[distilled], lane[distilled], floor, color=palette.ORANGE, alpha=0.3, linewidth=0.9)


def _draw_captions(ax: Axes, words: _Words) -> None:
    style.draw_heading(ax, words.heading, words.caption)
    ax.set_xlabel(f"Time. {SPACING}", fontsize=8, color=palette.MUTED, labelpad=8)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9, handletextpad=0.2)

"""The drivers as pictures: the graph of links, and one pair's effect against the delay."""

import graphlib
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from matplotlib.transforms import Affine2D

from chd_jax.report import palette, sentences, style, wording
from chd_jax.report.about import About

_LOOKS: dict[str, dict[str, Any]] = {
    "raises": {"color": palette.ORANGE, "linestyle": "-"},
    "lowers": {"color": palette.BLUE, "linestyle": (0, (3, 1.5))},
}
_HEADS = {"raises": "-|>", "lowers": "-[,widthB=0.45,lengthB=0"}
_MOST_COLUMNS, _FEW_LINKS = 5, 10
_NAME_WIDTH = 20
_BEND = 0.12
_LABEL_AT = 0.35  # Of the way along an arrow. Arrows into one mark meet near their heads.
_LEAST_FACTOR = 0.01


def select_drawn_links(drivers: pl.DataFrame, most: int = 30) -> pl.DataFrame:
    """The rows that the graph shows: the `most` likeliest significant links between two marks."""
    links = drivers.filter("significant", pl.col("cause") != pl.col("effect"))
    return links.sort("score", descending=True, maintain_order=True).head(most)


def compute_graph_layout(links: pl.DataFrame) -> pl.DataFrame:
    """The `mark`, `x` and `y` of each mark of `links`, within 0 to 1, with y from the top.

    Causes lie left of their effects: in columns or, where arrows would cross marks, in a ring.
    """
    causes = _remove_cycles(links)
    depths: dict[str, int] = {}
    for mark in graphlib.TopologicalSorter(causes).static_order():
        depths[mark] = max((depths[cause] + 1 for cause in causes[mark]), default=0)
    deepest = max(depths.values(), default=0)
    simple = deepest < _MOST_COLUMNS and (len(links) <= _FEW_LINKS or deepest == 1)
    positions = _compute_column_layout(causes, depths) if simple else _compute_ring_layout(depths)
    rows = [(mark, x, y) for mark, (x, y) in positions.items()]
    return pl.DataFrame(rows, {"mark": pl.String, "x": pl.Float64, "y": pl.Float64}, orient="row")


def plot_graph(drivers: pl.DataFrame, about: About, ax: Axes | None = None) -> Axes:
    """Draws the significant links, on `ax` or on a new figure outside pyplot."""
    links = select_drawn_links(drivers)
    positions = compute_graph_layout(links)
    if ax is None:
        height = min(2.4 + 0.5 * positions["y"].n_unique(), 9)
        ax = Figure(figsize=(10, height), layout="constrained").add_subplot()
    ax.set(xlim=(-0.12, 1.12), ylim=(1.12, -0.12))
    ax.set_axis_off()
    boxes = {
        mark: _draw_mark(ax, sentences.format_label(mark, about), x, y)
        for mark, x, y in positions.rows()
    }
    for link in links.reverse().to_dicts():  # The likeliest on top.
        _draw_link(
            ax,
            link,
            boxes,
            about,
            _compute_curvature(link, links, boxes),
            labelled=len(links) <= _FEW_LINKS,
        )
    if ways := sorted(set(links["direction"]), reverse=True):
        handles = [Line2D([], [], label=way, **_LOOKS[way]) for way in ways]
        ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(0, 0), ncols=2, frameon=False)
    total = len(select_drawn_links(drivers, len(drivers)))
    caption = "A thicker arrow accounts for more of its effect. A mark's own repeats are not drawn."
    if total > len(links):
        caption = f"These are the {len(links)} likeliest of {total:,} links. {caption}"
    caption = caption if total else "No link between two marks is significant."
    _draw_captions(ax, "Which marks drive which", caption, about)
    return ax


def plot_delay(profile: pl.DataFrame, about: About, ax: Axes | None = None) -> Axes:
    """Draws a frame from `build_delay_profile`, on `ax` or on a new figure outside pyplot."""
    ax = ax or Figure(figsize=(8, 4.2), layout="constrained").add_subplot()
    style.apply_axes_style(ax)
    cause, effect = (
        wording.truncate_text(sentences.format_label(profile[x][0], about), 30)
        for x in ("cause", "effect")
    )
    highs = profile["delay_to"].to_numpy()
    lows = np.where(profile["delay_from"].to_numpy() > 0, profile["delay_from"], highs / 2)
    factors, bottoms, tops = (
        np.maximum(profile[x].to_numpy(), _LEAST_FACTOR)
        for x in ("factor", "factor_low", "factor_high")
    )
    ax.set(xscale="log", yscale="log")
    ax.bar(lows, tops - bottoms, highs - lows, bottoms, align="edge", color=palette.RULE)
    ways = np.select([bottoms > 1, tops < 1], [palette.ORANGE, palette.BLUE], palette.GREY)
    ax.hlines(factors, lows, highs, colors=ways.tolist(), linewidth=2.5, zorder=3)
    ax.axhline(1, color=palette.INK, linewidth=0.9)
    ax.set_ylim(min(bottoms.min(), 0.8) / 1.2, max(tops.max(), 1.25) * 1.2)
    labels = (
        (lambda x, _: wording.format_span(x, about.dated)),
        (lambda x, _: f"×{x:g}" + " or less" * bool(x <= _LEAST_FACTOR)),
    )
    for axis, label in zip((ax.xaxis, ax.yaxis), labels, strict=True):
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
        axis.set_major_formatter(FuncFormatter(label))
        axis.set_minor_formatter(NullFormatter())
    text = {"fontsize": 9, "color": palette.MUTED, **style.get_literal_text_style()}
    ax.set_xlabel(f"Delay after “{cause}”", **text)
    ax.set_ylabel("Rate, against that without it", **text)
    caption = "Other causes are allowed for. Grey is a rough 95% interval."
    _draw_captions(ax, f"What one “{cause}” does to “{effect}”", caption, about)
    return ax


def _remove_cycles(links: pl.DataFrame) -> dict[str, list[str]]:
    """Each mark's causes. A link that would close a cycle with earlier rows is left out."""
    pairs = links.select("cause", "effect").rows()
    causes: dict[str, list[str]] = {mark: [] for pair in pairs for mark in pair}
    for cause, effect in pairs:
        causes[effect].append(cause)
        try:
            graphlib.TopologicalSorter(causes).prepare()
        except graphlib.CycleError:
            causes[effect].pop()
    return causes


def _compute_column_layout(
    causes: dict[str, list[str]], depths: dict[str, int]
) -> dict[str, tuple[float, float]]:
    """A column for each depth, in which a mark lies near its causes."""
    positions: dict[str, tuple[float, float]] = {}
    deepest = max(depths.values(), default=0)
    # An arrow that skips a column would run through it, so every other column is set lower.
    skips = any(depths[mark] - depths[x] > 1 for mark in causes for x in causes[mark])
    for depth in range(deepest + 1):
        column = [mark for mark in depths if depths[mark] == depth]
        column.sort(key=lambda mark: np.mean([positions[x][1] for x in causes[mark]] or [0]))
        for row, mark in enumerate(column):
            offset = 0.5 + skips * (0.4 if depth % 2 else -0.4)
            positions[mark] = depth / max(deepest, 1), (row + offset) / len(column)
    return positions


def _compute_ring_layout(depths: dict[str, int]) -> dict[str, tuple[float, float]]:
    """Two arcs, with the marks at even heights, so that long names do not meet."""
    marks, positions = sorted(depths, key=lambda mark: depths[mark]), {}
    for side, arc in (-1, marks[: len(marks) // 2]), (1, marks[len(marks) // 2 :]):
        for mark, y in zip(arc, np.linspace(0, 1, len(arc)).tolist(), strict=True):
            positions[mark] = 0.5 + side * (0.5 - 0.33 * (2 * y - 1) ** 2), y
    return positions


def _draw_mark(ax: Axes, mark: str, x: float, y: float) -> Text:
    box = {"boxstyle": "round,pad=0.45", "facecolor": palette.TINT, "edgecolor": palette.GREY}
    name = wording.truncate_text(mark, _NAME_WIDTH)
    return ax.text(
        x,
        y,
        name,
        ha="center",
        va="center",
        color=palette.INK,
        bbox=box,
        **style.get_literal_text_style(),
    )


def _compute_curvature(link: dict[str, Any], links: pl.DataFrame, boxes: dict[str, Text]) -> float:
    """To the arrow's left, so that a pair stays apart. One down the ring's side bends inwards."""
    (x, y), (other_x, other_y) = (boxes[link[end]].get_position() for end in ("cause", "effect"))
    mutual = not links.filter(cause=link["effect"], effect=link["cause"]).is_empty()
    if mutual or len(links) <= _FEW_LINKS or (x < 0.5) != (other_x < 0.5):
        return _BEND
    return 2 * _BEND * (1 if (other_y > y) == (x < 0.5) else -1)


def _draw_link(
    ax: Axes,
    link: dict[str, Any],
    boxes: dict[str, Text],
    about: About,
    bend: float,
    labelled: bool,
) -> None:
    start, end, way = boxes[link["cause"]], boxes[link["effect"]], link["direction"]
    ends = end.get_position(), start.get_position()
    arrow = {
        "arrowstyle": _HEADS[way],
        "connectionstyle": f"arc3,rad={-bend}",
        "linewidth": 1 + 3 * link["share"],
        "mutation_scale": 16,
        "patchA": start.get_bbox_patch(),
        "patchB": end.get_bbox_patch(),
        "shrinkB": 5,
    }
    # Arrows end at the boxes, whose size is known only once they are drawn. So they come later.
    ax.annotate("", *ends, arrowprops=arrow | _LOOKS[way], zorder=4)
    if labelled and link["delay"] is not None:
        label = f"after {wording.format_span(link['delay'], about.dated)}"
        if partner := link.get("together_with"):
            name = wording.truncate_text(sentences.format_label(partner, about), _NAME_WIDTH)
            label += f", with {name}"

        def get_position(_: object) -> Affine2D:
            """On the curve, in pixels, as the figure is laid out when it is drawn."""
            head, tail = ax.transData.transform(np.array(ends))
            aside = 2 * _LABEL_AT * (1 - _LABEL_AT) * bend * (head - tail)[::-1] * [-1, 1]
            return Affine2D().translate(*(tail + _LABEL_AT * (head - tail) + aside))

        box = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
        text: dict[str, Any] = {
            "ha": "center",
            "va": "center",
            "fontsize": 8.5,
            "color": palette.MUTED,
        }
        ax.annotate(
            label,
            (0, 0),
            xycoords=get_position,
            bbox=box,
            zorder=5,
            **text,
            **style.get_literal_text_style(),
        )


def _draw_captions(ax: Axes, title: str, caption: str, about: About) -> None:
    style.draw_heading(ax, title, [*about.caveats, caption])

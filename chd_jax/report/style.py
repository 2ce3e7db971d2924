"""The look of the plots, set on each artist so that matplotlib's global state stays as it is."""

from collections.abc import Callable, Iterable
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes

from chd_jax.report import palette, wording
from chd_jax.report.about import About

_CJK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Source Han Sans SC",
    "PingFang SC",
    "Hiragino Sans GB",
    "Microsoft YaHei",
    "WenQuanYi Micro Hei",
    "WenQuanYi Zen Hei",
    "Droid Sans Fallback",
    "Arial Unicode MS",
)

MARKERS: dict[str, dict[str, Any]] = {
    "distilled": {"s": 95, "facecolor": palette.ORANGE, "edgecolor": "white", "zorder": 5},
    "left": {"s": 26, "facecolor": "white", "edgecolor": palette.GREY, "zorder": 3},
    "target": {
        "s": 44,
        "marker": "D",
        "facecolor": palette.BLUE,
        "edgecolor": "white",
        "zorder": 4,
    },
}


def get_caption_width(inches: float) -> int:
    """How long a line of a caption may be."""
    return max(30, int(14.5 * inches))


def get_literal_text_style() -> dict[str, Any]:
    """Text properties for users' words: never read as maths or TeX, and with a CJK fallback."""
    installed = set(font_manager.get_font_names())
    fallback = [name for name in _CJK_FONTS if name in installed][:1]
    families = [*matplotlib.rcParams["font.family"], *fallback]
    return {"fontfamily": families, "parse_math": False, "usetex": False}


def draw_heading(ax: Axes, title: str, caption: Iterable[str]) -> None:
    """Puts a title above `ax`, and under it the paragraphs of a caption."""
    width = get_caption_width(ax.bbox.width / ax.figure.dpi)
    lines = wording.wrap_paragraphs(caption, width)
    ax.annotate(
        "\n".join(lines),
        xy=(0, 1),
        xycoords="axes fraction",
        xytext=(0, 7),
        textcoords="offset points",
        verticalalignment="bottom",
        fontsize=9.5,
        color=palette.MUTED,
        **get_literal_text_style(),
    )
    ax.set_title(
        title, loc="left", pad=14 + 12 * len(lines), fontsize=12, **get_literal_text_style()
    )


def run_in_pyplot(plot: Callable[..., Axes], data: Any, about: About, ax: Axes | None) -> Axes:
    """Calls `plot`, and hands its figure to pyplot if it made one, so that a notebook shows it."""
    from matplotlib import pyplot

    drawn = plot(data, about, ax)
    if ax is None:
        pyplot.figure(drawn.figure)  # type: ignore[arg-type]
    return drawn


def apply_axes_style(ax: Axes) -> None:
    """Keeps the frame quieter than the data."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_color(palette.GREY)
    ax.tick_params(color=palette.GREY, labelcolor=palette.INK, labelsize=9)
    ax.grid(axis="y", color=palette.RULE)
    ax.set_axisbelow(True)

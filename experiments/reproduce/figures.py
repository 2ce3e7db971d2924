"""The figures. Each shows the lowest seed, and is None until there is something to draw."""

import itertools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from chd_jax.report import palette, style
from experiments.reproduce import paper
from experiments.reproduce.plan import Study
from experiments.reproduce.results import Results

_WIDTH = 10.0
_MARKS_IN_HALF_A_ROW = 6


def plot_gaps(results: Results) -> Figure | None:
    """Figures 2 and 5: how much better a sampled mask's events predict than those left."""
    settings = results.settings(Study.NO_SUFFICIENCY)
    if not settings:
        return None
    columns = len(settings) // len(results.datasets(Study.NO_SUFFICIENCY))
    columns = columns if columns > 1 else len(settings)
    rows = -(-len(settings) // columns)
    figure = _create_figure(1.2 + 1.9 * rows)
    grid = figure.subplots(rows, columns, squeeze=False)
    for ax, setting in itertools.zip_longest(grid.flat, settings):
        if setting:
            _draw_gaps(ax, results, setting)
        else:
            ax.set_axis_off()
    figure.supylabel("% of windows", size=10)
    figure.supxlabel("L(left) − L(distilled). Below 0, the events left predict better.", size=10)
    _add_legend(figure, grid[0, 0].get_legend_handles_labels()[0])
    return figure


def plot_losses(results: Results) -> Figure | None:
    """Figures 3, 6 and 7: the events above p = 0.5 after training with either loss, or both."""
    names = results.datasets(Study.CONSTRAINT_LOSS)
    if not names:
        return None
    figure = _create_figure(3.2)
    axes = figure.subplots(1, len(names), squeeze=False)[0]
    for name, ax in zip(names, axes, strict=True):
        _draw_losses(ax, results, name)
    axes[0].set_ylabel("Events with p > 0.5", fontsize=9)
    _add_legend(figure, axes[0].get_legend_handles_labels()[0])
    return figure


def plot_marks(results: Results) -> Figure | None:
    """Figures 4, 8 and 9: the share of each mark's events that is distilled, against chance."""
    names = results.datasets(Study.METHODS)
    if not names:
        return None
    wide = [name for name in names if len(_list_mark_names(results, name)) > _MARKS_IN_HALF_A_ROW]
    narrow = [name for name in names if name not in wide]
    rows = [[name] for name in wide] + [narrow] * bool(narrow)
    figure = _create_figure(0.4 + 3.0 * len(rows))
    for row, part in zip(rows, figure.subfigures(len(rows), squeeze=False)[:, 0], strict=True):
        for name, ax in zip(row, part.subplots(1, len(row), squeeze=False)[0], strict=True):
            _draw_marks(ax, results, name)
    dot = {"color": palette.ORANGE, "marker": "o", "ls": ""}
    keys = [
        Line2D([], [], **dot, label=f"distiller, p < {paper.LEVEL}"),
        Line2D([], [], **dot, mfc="white", label="distiller, not significant"),
        Line2D([], [], color=palette.MUTED, marker="_", ls="", label="random, same sizes"),
    ]
    _add_legend(figure, keys)
    return figure


def _draw_gaps(ax: Axes, results: Results, setting: paper.Setting) -> None:
    looks = {
        Study.PAPERS_OWN: {"color": palette.ORANGE, "fill": True, "alpha": 0.6, "label": "with"},
        Study.NO_SUFFICIENCY: {"color": palette.BLUE, "lw": 1.3, "label": "without"},
    }
    for study, look in looks.items():
        for first in results.seeds(study, setting)[:1]:
            counts = np.array(first["gaps"]["counts"])
            edges = np.linspace(*first["gaps"]["range"], len(counts) + 1)
            begin, end = np.flatnonzero(counts)[[0, -1]]
            percent = 100 * counts[begin : end + 1] / counts.sum()
            label = f"{look['label']} the sufficiency constraint"
            ax.stairs(percent, edges[begin : end + 2], **look | {"label": label})
    ax.axvline(0, color=palette.INK, lw=0.8, ls=":")
    _format_axes(
        ax, f"{results.title(setting.dataset)}\nn = {setting.targets}, H = {setting.history}"
    )


def _draw_losses(ax: Axes, results: Results, dataset: str) -> None:
    settings = results.settings(Study.CONSTRAINT_LOSS, dataset)
    positions = range(len(settings))
    ax.bar(positions, [x.history for x in settings], 0.6, color=palette.RULE, label="whole history")
    for study, label, colour, marker in [
        (Study.CONSTRAINT_LOSS, "$L_e$ only", palette.BLUE, "^"),
        (Study.METHODS, "our distiller", palette.ORANGE, "o"),
        (Study.SIZE_LOSS, "$L_n$ only", palette.INK, "v"),
    ]:
        found = [results.seeds(study, setting) for setting in settings]
        counts = [seeds[0]["above_half"] if seeds else np.nan for seeds in found]
        ax.plot(positions, counts, marker, color=colour, label=label, clip_on=False, zorder=3)
    ax.set_xticks(positions, [f"{x.targets}, {x.history}" for x in settings])
    ax.set_xlabel("n, H", fontsize=9)
    _format_axes(ax, results.title(dataset))


def _draw_marks(ax: Axes, results: Results, dataset: str) -> None:
    names, settings = _list_mark_names(results, dataset), results.settings(Study.METHODS, dataset)
    for number, setting in enumerate(settings):
        found = results.seeds(Study.METHODS, setting)[0]["marks"]
        shift = 0.15 * (number - (len(settings) - 1) / 2)
        positions = [names.index(name) + shift for name in found]
        distilled, random = ([100 * x[k] for x in found.values()] for k in ("distilled", "random"))
        faces = [palette.ORANGE if x["p_value"] < paper.LEVEL else "white" for x in found.values()]
        ax.vlines(positions, random, distilled, color=palette.GREY, lw=0.7)
        ax.scatter(positions, random, 22, palette.MUTED, marker="_")
        ax.scatter(positions, distilled, 16, faces, edgecolor=palette.ORANGE, zorder=3)
    slant = {"rotation": 40, "ha": "right"} if len(names) > _MARKS_IN_HALF_A_ROW else {}
    ax.set_xticks(range(len(names)), names, **slant, **style.get_literal_text_style())
    ax.set_xlim(-0.6, len(names) - 0.4)
    ax.set_ylabel("% of events distilled", fontsize=9)
    _format_axes(ax, results.title(dataset))


def _list_mark_names(results: Results, dataset: str) -> list[str]:
    settings = results.settings(Study.METHODS, dataset)
    found = (results.seeds(Study.METHODS, setting)[0]["marks"] for setting in settings)
    return list(dict.fromkeys(name for shares in found for name in shares))


def _create_figure(height: float) -> Figure:
    return Figure(figsize=(_WIDTH, height), layout="constrained")


def _format_axes(ax: Axes, title: str) -> None:
    ax.set_title(title, fontsize=10, color=palette.INK)
    style.apply_axes_style(ax)


def _add_legend(figure: Figure, keys: list) -> None:
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)

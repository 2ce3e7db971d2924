"""Training curves, the plots of `eval` and what-if forecasts, on figures outside pyplot."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from chd_jax.report import evidence, palette, style, wording
from chd_jax.report.about import About

MAX_PANELS = 4

_LOSS_LINES: dict[str, dict[str, Any]] = {
    "train_loss": {"label": "training", "color": palette.GREY, "marker": "."},
    "validation_loss": {"label": "validation", "color": palette.BLUE, "marker": "o"},
}
# The distiller is validated by another measure than its loss, so that gets its own axis.
_CURVE_PANELS = (
    ("model", "NLL, with time in mean gaps", ("train_loss", "validation_loss")),
    ("distiller", "Loss", ("train_loss",)),
    ("distiller", "Mean size after Algorithm 2", ("validation_loss",)),
)
_FORECAST_LINES: dict[str, dict[str, Any]] = {
    "whole history": {"color": palette.INK, "linewidth": 2.2},
    "distilled": {"color": palette.ORANGE, "linewidth": 2.0, "linestyle": (0, (4, 2))},
    "left": {"color": palette.GREY, "linewidth": 1.8, "linestyle": ":"},
}


def plot_curves(curves: pl.DataFrame) -> Figure:
    """The `train_loss` and `validation_loss` against the `step`, for each `stage`."""
    panels = [panel for panel in _CURVE_PANELS if panel[0] in curves["stage"]]
    figure = Figure(figsize=(4.4 * max(len(panels), 1), 3.4), layout="constrained")
    for position, (stage, measure, losses) in enumerate(panels, start=1):
        ax = figure.add_subplot(1, len(panels), position)
        style.apply_axes_style(ax)
        for loss in losses:
            known = curves.filter(stage=stage).drop_nulls(loss).sort("step")
            ax.plot(known["step"], known[loss], markersize=3, **_LOSS_LINES[loss])
        ax.set_title(stage.capitalize(), loc="left")
        ax.set(xlabel="Step", ylabel=measure)
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        ax.legend(frameon=False)
    return figure


def plot_rescaling(fit: Mapping[str, Any]) -> Figure:
    """The quantiles of 1 − exp(−Λ) against a uniform's, which they match if the model is right."""
    quantiles = fit["rescaling"]["quantiles"]
    uniform = np.linspace(0, 1, len(quantiles))
    band = evidence.compute_rescaling_band(fit)
    figure = Figure(figsize=(4.8, 4.9), layout="constrained")
    ax = figure.add_subplot(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    style.apply_axes_style(ax)
    ax.grid(visible=False)
    band_label = f"{1 - evidence.LEVEL:.0%} band of a right model"
    ax.fill_between(uniform, uniform - band, uniform + band, color=palette.RULE, label=band_label)
    ax.plot(uniform, uniform, color=palette.GREY, linewidth=0.8)
    ax.plot(uniform, quantiles, color=palette.BLUE, linewidth=2, label="this model")
    title = f"Time rescaling of {wording.truncate_text(fit['name'], 30)}"
    ax.set_title(
        f"{title}\n{evidence.format_rescaling_result(fit)}",
        loc="left",
        fontsize=10,
        **style.get_literal_text_style(),
    )
    ax.set(xlabel="Uniform quantile", ylabel="Quantile of 1 − exp(−Λ)")
    ax.legend(frameon=False, fontsize=9)
    return figure


def plot_insertion_and_deletion(methods: Mapping[str, Any]) -> Figure:
    """The `curves` of each method in an evaluation's results."""
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    titles = {
        "insertion": "Insertion: only the first events are kept\nLower is better",
        "deletion": "Deletion: the first events are deleted\nHigher is better",
    }
    curves = {name: x["curves"] for name, x in methods.items() if x["curves"]}
    for ax, (test, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        style.apply_axes_style(ax)
        ax.axhline(0, color=palette.MUTED, linewidth=0.8)
        for (name, curve), marker in zip(curves.items(), itertools.cycle("os^vD<>Px*")):
            ax.plot(curve["shares"], curve[test], marker=marker, markersize=4, label=name)
        ax.set_title(title, loc="left", fontsize=10)
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.set(xlabel="Share of the history, in the method's order")
        ax.set(ylabel="Nats a target worse than the whole history")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def plot_what_if(
    elapsed: ArrayLike,
    forecasts: Mapping[str, ArrayLike],
    mark_names: Sequence[str],
    window_frame: pl.DataFrame,
    about: About,
) -> Figure:
    """The forecast after the cut from each part of the history, for the marks that matter most.

    Args:
      elapsed: [T] rising times after the cut, in the unit of the frame's `lag`.
      forecasts: [T, marks] expected intensities per that unit, under the keys "whole history",
        "distilled" and "left".
      mark_names: the model's marks, as in the frame's `model_mark`.
      window_frame: the window's rows of the explanation frame.
      about: the frame's context.
    """
    times = np.asarray(elapsed, dtype=float)
    rates = {name: np.asarray(forecast, dtype=float) for name, forecast in forecasts.items()}
    targets = window_frame.filter(pl.col("role") == "target")
    lags_of = [targets.filter(model_mark=name)["lag"].to_numpy() for name in mark_names]
    shown = _rank_marks(rates, np.array([len(lags) for lags in lags_of]))[:MAX_PANELS]
    unit, length = wording.time_unit(times[-1], about.dated)

    figure = Figure(figsize=(max(7, 3 * len(shown)), 3.6), layout="constrained")
    axes = figure.subplots(1, len(shown), sharex=True, squeeze=False)[0]
    for ax, mark in zip(axes, shown, strict=True):
        style.apply_axes_style(ax)
        for name, rate in rates.items():
            ax.plot(times / length, rate[:, mark] * length, label=name, **_FORECAST_LINES[name])
        lags = lags_of[mark][lags_of[mark] <= times[-1]]
        ax.scatter(
            lags / length,
            np.full(len(lags), 0.04),
            transform=ax.get_xaxis_transform(),
            label="real target",
            **style.MARKERS["target"],
        )
        title = wording.truncate_text(mark_names[mark], 28)
        ax.set_title(title, loc="left", fontsize=10, **style.get_literal_text_style())
        ax.set_xlabel(f"Time after the cut ({unit})" if unit else "Time after the cut")
        _scale_time_axis(ax, times / length)
        ax.set_ylim(0, 1.1 * ax.get_ylim()[1])
    axes[0].set_ylabel(f"Expected events per {unit or 'unit of time'}")
    title = (
        f"{wording.format_window_heading(window_frame)}: the forecast from each part of the history"
    )
    lines = wording.wrap_paragraphs(
        [title, *about.caveats], style.get_caption_width(figure.get_figwidth() - 1)
    )
    figure.suptitle("\n".join(lines), x=0.01, ha="left", size=10, **style.get_literal_text_style())
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    return figure


def _rank_marks(rates: Mapping[str, np.ndarray], target_counts: np.ndarray) -> np.ndarray:
    """Orders marks by their share of the targets plus their share of the forecasts' spread."""
    spread = np.nansum(np.ptp(np.stack(list(rates.values())), axis=0), axis=0)
    weight = target_counts / target_counts.sum() + spread / (spread.sum() or 1)
    return np.argsort(-weight, kind="stable")


def _scale_time_axis(ax: Axes, times: np.ndarray) -> None:
    """Runs from the cut, on a log scale where most times would crowd the start of a linear one."""
    if np.median(times) < times[-1] / 10:
        first_decade = 10 ** np.ceil(np.log10(times[times > 0][0]))
        ax.set_xscale("symlog", linthresh=first_decade)
    ax.set_xlim(0, times[-1] * 1.03)

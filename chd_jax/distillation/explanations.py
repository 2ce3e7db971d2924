"""Results: they turn into a frame, plot themselves, and print readably."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from chd_jax.data.encoding import UNKNOWN_MARK
from chd_jax.data.passthrough_columns import gather_passthrough_columns
from chd_jax.data.windows import Spans, Window, WindowSource
from chd_jax.distillation.context import describe_log_fit
from chd_jax.distillation.streaming import resolve_output
from chd_jax.report.about import About
from chd_jax.report.document import embed_in_notebook
from chd_jax.report.files import write_explanations
from chd_jax.report.page import render_page
from chd_jax.report.text import format_window
from chd_jax.runs.encoded_log import EncodedLog
from chd_jax.runs.storage import PathLike
from chd_jax.runs.trained_model import TrainedModel
from chd_jax.runtime.progress import show_elapsed_time
from chd_jax.search.findings import Findings

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ROLES = pl.Series(["left", "distilled", "target"])
_FORECAST_POINTS = 100


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Explanations:
    """The explanations of some windows of a log. Index it for one of them.

    Attributes:
      findings: the distilled events and the scores, as arrays with a row a window.
      reliance: how many nats worse each target is predicted without the distilled events.
      numbers: what the `window` column calls each.
      spans: where each lies in `source.events`.
    """

    read: EncodedLog
    numbers: np.ndarray
    spans: Spans
    findings: Findings
    reliance: np.ndarray
    statuses: np.ndarray
    context: About

    @property
    def run(self) -> TrainedModel:
        return self.read.run

    @property
    def source(self) -> WindowSource:
        return self.read.source

    @functools.cached_property
    def about(self) -> About:
        """The method, the criterion, notes to read first, and the model's fit on this log."""
        return add_fit_and_coverage(self.context, self.read, self.spans)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        """One `Explanation` for a number, and `Explanations` for a slice, a mask or numbers."""
        chosen = index if isinstance(index, slice) else np.atleast_1d(index)
        findings = Findings(*(field[chosen] for field in self.findings))
        spans, numbers = self.spans.take(chosen), self.numbers[chosen]
        part = dataclasses.replace(
            self,
            numbers=numbers,
            spans=spans,
            findings=findings,
            reliance=self.reliance[chosen],
            statuses=self.statuses[chosen],
        )
        return Explanation(part) if isinstance(index, int | np.integer) else part

    def __iter__(self) -> Iterator["Explanation"]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return "\n".join([*self.about.caveats, summarize_sizes(self.about, self.sizes)])

    def _repr_html_(self) -> str:
        return embed_in_notebook(render_page(self.to_frame().lazy(), self.about))

    @property
    def sizes(self) -> np.ndarray:
        """The number of distilled events in each window; 0 where it is uninformative."""
        return self.findings.distilled.sum(axis=1)

    @property
    def windows(self) -> Window:
        """The padded windows, as the model read them."""
        return self.source.gather_windows(
            self.spans, self.findings.distilled.shape[1], self.reliance.shape[1]
        )

    def to_frame(self) -> pl.DataFrame:
        """A Polars frame with a row for each event of each window. See `docs/output.md`."""
        found, events, shapes = (
            self.findings,
            self.source.events,
            (self.findings.distilled.shape, self.reliance.shape),
        )
        indices, valid = self.spans.get_slots(shapes[0][1], shapes[1][1])
        window_indices, indices = np.nonzero(valid)[0], indices[valid]

        def stack_event_values(history: Any, targets: Any) -> np.ndarray:
            return np.hstack(list(map(np.broadcast_to, (history, targets), shapes)))[valid]

        def mask_infinite(values: np.ndarray) -> pl.Series:
            return pl.Series(np.where(np.isfinite(values), values, np.nan), nan_to_null=True)

        def gather_scores(values: np.ndarray) -> pl.Series:
            return mask_infinite(values + np.log(self.run.encoding.scale)).gather(window_indices)

        given, times = events.to_frame(indices), events.times
        columns = {
            "sequence": given["sequence"],
            "window": self.numbers[window_indices],
            **given.drop("sequence").to_dict(),
            "role": _ROLES.gather(stack_event_values(found.distilled.astype(int), 2)),
            "status": pl.Series(self.statuses).gather(window_indices),
            "model_mark": pl.Series(self.run.encoding.mark_names).gather(
                self.source.stream.marks[indices]
            ),
            "lag": times[indices] - times[self.spans.cuts][window_indices],
            "importance": mask_infinite(stack_event_values(found.importance, np.nan)),
            "reliance": mask_infinite(stack_event_values(np.nan, self.reliance)),
            "size": self.sizes[window_indices],
            "information": mask_infinite(found.information[window_indices]),
            "kept_share": mask_infinite(found.kept_share[window_indices]),
            "lost_share": mask_infinite(found.lost_share[window_indices]),
            "score_all": gather_scores(found.score_all),
            "score_distilled": gather_scores(found.score_distilled),
            "score_left": gather_scores(found.score_left),
            "simulated": np.full(len(window_indices), self.context.simulated),
            "sequence_events": self.read.log.lengths[events.find_sequences(self.spans.split)][
                window_indices
            ],
        }
        frame = pl.DataFrame(columns | gather_passthrough_columns(events, indices, columns))
        return (
            frame
            if len(events) == len(self.read.log)
            else self._with_skipped(frame, window_indices, list(columns))
        )

    def _with_skipped(
        self, frame: pl.DataFrame, window_indices: np.ndarray, ours: list[str]
    ) -> pl.DataFrame:
        """Adds a row for each event inside a window whose mark the model does not know."""
        log, origins, spans = self.read.log, self.source.origins, self.spans
        low, high = np.searchsorted(self.read.skipped, origins[[spans.begin, spans.end - 1]])
        counts = np.maximum(high - low, 0)
        holders = np.repeat(np.arange(len(self)), counts)
        skipped = self.read.skipped[np.arange(counts.sum()) + (high - np.cumsum(counts))[holders]]
        lags = log.times[skipped] - log.times[origins[spans.cuts]][holders]
        added = frame[np.searchsorted(window_indices, holders)].with_columns(
            *log.to_frame(skipped),
            *gather_passthrough_columns(log, skipped, ours).values(),
            role=_ROLES.gather(2 * (lags > 0)),
            model_mark=pl.lit(UNKNOWN_MARK),
            lag=lags,
            importance=pl.lit(None, pl.Float64),
        )
        both = pl.concat([frame, added])
        return both[np.lexsort((both["lag"].to_numpy(), np.append(window_indices, holders)))]

    @show_elapsed_time("writing")
    def save(self, path: PathLike) -> None:
        """Writes CSV, Parquet, JSON Lines or an HTML page, by the extension."""
        write_explanations(self.to_frame(), resolve_output(path, self.read.log), self.about)


def add_fit_and_coverage(about: About, read: EncodedLog, spans: Spans) -> About:
    """`about`, with the model's fit on this log, and how much of the log these windows cover."""
    order = np.argsort(spans.split, kind="stable")
    reached = np.append(0, np.maximum.accumulate(spans.end[order]))
    covered = np.maximum(reached[1:] - np.maximum(spans.split[order], reached[:-1]), 0).sum()
    coverage = (
        f"These are {len(order):,} of the log's {len(read.source.index):,} windows, and their "
        f"targets are {covered:,} of its {len(read.log):,} events."
    )
    if about.question == "rate":
        coverage = f"These are {covered:,} of the log's {len(read.log):,} events."
    elif np.array_equal(
        spans.split, read.source.index.get_spans(read.source.index.find_last_windows()).split
    ) and len(order) < len(read.source.index):
        coverage += (
            " Each is its sequence's last. Add --all (in Python, all_windows=True) for every one."
        )
    return dataclasses.replace(about, log_fit=read.fit, coverage=coverage)


def summarize_sizes(about: About, sizes: np.ndarray) -> str:
    """One line on explanations of these sizes."""
    windows, explained = len(sizes), np.count_nonzero(sizes)
    size = f", by {sizes.sum() / explained:.1f} events on average" if explained else ""
    if about.question == "rate":
        listed = f"Earlier events are listed for {explained:,} of {windows:,} rows."
        return f"{listed} {about.coverage} {describe_log_fit(about.log_fit)}".strip()
    return (
        f"{explained:,} of {windows:,} windows explained{size} ({about.method}, "
        f"{about.criterion} criterion); {windows - explained:,} uninformative. {about.coverage} "
        f"{describe_log_fit(about.log_fit)}"
    ).strip()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """One window's explanation."""

    _one: Explanations

    def __repr__(self) -> str:
        return format_window(self.to_frame(), self._one.context)

    def to_frame(self) -> pl.DataFrame:
        """A row for each event of the window."""
        return self._one.to_frame()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draws the timeline on `ax`, or on a new pyplot figure."""
        from chd_jax.report.style import run_in_pyplot
        from chd_jax.report.timeline import plot_timeline

        return run_in_pyplot(plot_timeline, self.to_frame(), self._one.context, ax)

    def forecasts(self, seed: int = 0) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Times from the cut to the last target, and each mark's expected intensity at them.

        The forecasts are given the "whole history", the "distilled" events and those "left". Times
        and intensities are in the data's unit. Each future event is assumed to have the
        attributes that are usual for its mark.
        """
        run, window = self._one.run, self._one.windows.take(0)
        distilled = self._one.findings.distilled[0]
        masks = {"whole history": window.history_valid, "distilled": distilled, "left": ~distilled}
        steps = np.arange(1, _FORECAST_POINTS + 1, dtype=np.float32) / _FORECAST_POINTS
        times = 1.05 * window.target_gaps.sum() * steps
        subsets = np.stack(list(masks.values()))
        rates = run.backend.compute_forecasts(run.scorer, window, subsets, times, seed)
        scale = run.encoding.scale
        return times * scale, dict(zip(masks, rates / scale, strict=True))

    def plot_what_if(self, seed: int = 0) -> "Figure":
        """Draws the `forecasts` of the marks that matter most, on a new pyplot figure."""
        from matplotlib import pyplot

        from chd_jax.report.figures import plot_what_if

        names = self._one.run.encoding.mark_names
        figure = plot_what_if(*self.forecasts(seed), names, self.to_frame(), self._one.context)
        return pyplot.figure(figure)

"""The results of `why`: they turn into a frame, read as sentences, and plot themselves."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from chd_jax.attribution.drivers import build_delay_profile
from chd_jax.attribution.incidents import add_incident_columns
from chd_jax.attribution.summary import Report, build_marked_table
from chd_jax.distillation.causes import STATUSES, Causes
from chd_jax.distillation.query_set import QuerySet
from chd_jax.distillation.streaming import resolve_output
from chd_jax.report.about import About
from chd_jax.report.document import embed_in_notebook
from chd_jax.report.overview import format_answer
from chd_jax.report.why_page import render_answer
from chd_jax.runs.storage import PathLike
from chd_jax.runtime.progress import show_elapsed_time

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Answers:
    """Why each of some events happened. Index it for one of them.

    Attributes:
      numbers: what the `target` column calls each.
      causes: the statuses, rates and listed events, as arrays.
      roots: the first event of each one's incident, or −1.
    """

    questions: QuerySet
    numbers: np.ndarray
    causes: Causes
    roots: np.ndarray
    title: str = "Event log"

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        """One `Answer` for a number, and `Answers` for a slice, a mask or numbers."""
        chosen = index if isinstance(index, slice) else np.atleast_1d(index)
        part = dataclasses.replace(
            self,
            numbers=self.numbers[chosen],
            causes=self.causes.take(chosen),
            roots=self.roots[chosen],
        )
        return Answer(part) if isinstance(index, int | np.integer) else part

    def __iter__(self) -> Iterator["Answer"]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return self._report.format_text() if len(self) else "No answers."

    def _repr_html_(self) -> str | None:
        return embed_in_notebook(self._report.render_html()) if len(self) else None

    @functools.cached_property
    def _report(self) -> Report:
        table = build_marked_table(self.questions, self.numbers, self.causes).lazy()
        return Report(self.questions, self.numbers, table, self.roots, self.title)

    @property
    def statuses(self) -> np.ndarray:
        """Each target's status, as text."""
        return np.array(STATUSES)[self.causes.statuses]

    @property
    def about(self) -> About:
        """Notes to read first, and the model's fit on this log."""
        return self._report.about

    def to_frame(self) -> pl.DataFrame:
        """A Polars frame with a row for each target and listed event. See `docs/why.md`."""
        table = self.questions.build_table(self.numbers, self.causes).lazy()
        return add_incident_columns(self.questions, table, self.numbers, self.roots).collect()

    def drivers(self) -> pl.DataFrame:
        """Which marks raise or lower which, and after how long: a row for each ordered pair."""
        return self._report.drivers.collect()

    def rank_impact(self) -> pl.DataFrame:
        """What preventing each mark would have avoided of these targets' marks, the most first."""
        return self._report.get_table("impact").collect()

    def list_incidents(self) -> pl.DataFrame:
        """The trees of most probable parents that hold any of these targets, the largest first."""
        return self._report.get_table("incidents").collect()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draws the graph of the drivers on `ax`, or on a new pyplot figure."""
        from chd_jax.report.graph import plot_graph
        from chd_jax.report.style import run_in_pyplot

        return run_in_pyplot(plot_graph, self._report.links, self._report.context, ax)

    def plot_delay(self, cause: str, effect: str, ax: "Axes | None" = None) -> "Axes":
        """Draws how much one mark changes the rate of another, against the time since it."""
        from chd_jax.report.graph import plot_delay
        from chd_jax.report.style import run_in_pyplot

        profile = build_delay_profile(self.questions.read, cause, effect)
        return run_in_pyplot(plot_delay, profile, self._report.context, ax)

    @show_elapsed_time("writing")
    def save(self, path: PathLike) -> None:
        """Writes CSV, Parquet, JSON Lines or an HTML page, by the extension."""
        self._report.save(resolve_output(path, self.questions.read.log))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Answer:
    """Why one event happened. It prints as a sentence."""

    _one: Answers

    def __repr__(self) -> str:
        (case,) = self._one._report.collect_cases()
        return format_answer(case, self._one._report.context)

    def _repr_html_(self) -> str:
        return render_answer(self._one._report.collect_cases(), self._one._report.context)

    def to_frame(self) -> pl.DataFrame:
        """A row for each listed event, or one row with nulls."""
        return self._one.to_frame()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draws the listed events on a timeline, on `ax` or on a new pyplot figure."""
        from chd_jax.report.style import run_in_pyplot
        from chd_jax.report.timeline import plot_case

        return run_in_pyplot(
            plot_case, self._one._report.collect_cases(), self._one._report.context, ax
        )

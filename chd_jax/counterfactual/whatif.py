"""`simulate_counterfactual` and its result."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
import scipy.sparse

from chd_jax.counterfactual.passes import Limits, Scenarios
from chd_jax.counterfactual.simulation import (
    Changes,
    check_replayable,
    compute_interval,
    compute_quantile_interval,
    create_log_model,
    simulate_changes,
)
from chd_jax.counterfactual.support import find_extrapolation
from chd_jax.data.events import Events, check_is_events
from chd_jax.data.targets import find_names, find_rows
from chd_jax.distillation.context import build_about
from chd_jax.distillation.query_set import Marks, Rows
from chd_jax.distillation.streaming import resolve_output
from chd_jax.errors import InputError
from chd_jax.report import files
from chd_jax.report.about import About
from chd_jax.report.document import embed_in_notebook
from chd_jax.report.whatif import Outcome, format_outcome, render_outcome_page
from chd_jax.runs.encoded_log import EncodedLog
from chd_jax.runs.external import resolve_trained_model
from chd_jax.runs.run import Run
from chd_jax.runs.storage import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BIN_COUNT = 60
_MAX_SAMPLES = 1024
_MAX_REPEATED_EVENTS, _MAX_REPEATS = 1000, 16
_REPEAT_BUDGET, _MARK_COST = 1_000_000, 200  # Each repeat costs the log's events, and its marks.
_BOUNDS = ("counterfactual", "counterfactual_low", "counterfactual_high")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Counterfactual:
    """A log's counts as they would have been without some events. It prints as sentences."""

    outcome: Outcome
    about: About
    _log: Events

    def __repr__(self) -> str:
        return format_outcome(self.outcome, self.about)

    def _repr_html_(self) -> str:
        return embed_in_notebook(render_outcome_page(self.outcome, self.about))

    def to_frame(self) -> pl.DataFrame:
        """A Polars frame with a row for each mark, the largest change first."""
        return self.outcome.counts.drop("_prevented")

    def count_over_time(self) -> pl.DataFrame:
        """The columns of `to_frame` for each period from `time` on, for the marks that change."""
        return self.outcome.curves

    def plot(self) -> "Figure":
        """Draws observed against replayed counts over time, on a new pyplot figure."""
        from matplotlib import pyplot

        from chd_jax.report.whatif_plot import plot_outcome

        return pyplot.figure(plot_outcome(self.outcome, self.about))

    def save(self, path: PathLike) -> None:
        """Writes the table as CSV, Parquet or JSON Lines, or an HTML page, by the extension."""
        if files.is_page(output := resolve_output(path, self._log)):
            files.write_page(render_outcome_page(self.outcome, self.about), output)
        else:
            files.write_table(self.to_frame(), output)


def simulate_counterfactual(
    run: Run,
    events: Events,
    prevent: Marks = None,
    prevent_rows: Rows = None,
    *,
    sample_count: int = 32,
    max_points: int = 400_000,
    max_growth: float = 20.0,
    seed: int = 0,
    title: str = "Event log",
    force: bool = False,
) -> Counterfactual:
    """Replays a log without some of its events, and counts what would have happened.

    >>> print(simulate_counterfactual(run, events, prevent="deploy"))

    Args:
      run: from `fit` or `load`, with the default model.
      events: the log.
      prevent: marks of which no event happens.
      prevent_rows: rows of the input whose events do not happen.
      sample_count: how many replays to draw, an even number from 4 to 1,024.
      max_points: past this many events and proposals, a sample of the sequences stands for all.
      max_growth: a replay is stopped once it has added this multiple of the observed events and
        first-generation proposals that it covers.
      seed: of all random draws.
      title: the page's title.
      force: go on although the run plainly does not fit the log.

    Returns:
      Each mark's count in the log and in the replay, with a 90% interval.
    """
    if sample_count not in range(4, _MAX_SAMPLES + 1, 2):
        raise InputError(f"sample_count must be even and from 4 to 1,024, not {sample_count!r}.")
    if not (max_points >= 1 and max_growth > 0):
        raise InputError(f"{max_points=} and {max_growth=} must both be positive.")
    check_replayable(resolve_trained_model(run, events))
    check_is_events(events)
    listed = [*prevent_rows] if isinstance(prevent_rows, Iterable) else [prevent_rows]
    given = [row for row in listed if row is not None]
    rows = np.unique(find_rows(events, given)) if given else np.zeros(0, int)
    names = [prevent] if isinstance(prevent, str) else [*(() if prevent is None else prevent)]
    known = list(dict.fromkeys([*run.encoding.mark_names, *events.mark_names]))
    names = [known[index] for index in find_names("mark", names, known)]
    read = EncodedLog.from_events(run, events, force)
    scenarios, source = _build_scenario(read, names, rows), read.source
    model, mark_names = create_log_model(read, sample_count, seed), run.encoding.mark_names
    times, marks, is_prevented = source.events.times, source.stream.marks, scenarios.by_event >= 0
    edges = np.linspace(times.min(), times.max(), _BIN_COUNT + 1)[:-1]
    simulate = functools.partial(
        simulate_changes, read, model, scenarios, edges[1:], Limits(max_points, max_growth)
    )
    repeats = [changes := simulate(seed)]
    # All samples of one replay add the same trees, so a small replay is repeated.
    if changes.replayed_count < _MAX_REPEATED_EVENTS and not changes.is_runaway[0]:
        cost = len(marks) + _MARK_COST * len(mark_names)
        count = min(_REPEAT_BUDGET // cost, _MAX_REPEATS)
        repeats += [simulate(seed + offset) for offset in range(1, max(count, 2))]

    counts, curves, net_change = _count_replayed_events(read, scenarios, repeats, edges)
    gone_marks = np.flatnonzero(scenarios.by_mark >= 0)
    extrapolations = (
        find_extrapolation(model.inference, x, mark_names) for x in gone_marks.tolist()
    )
    partners = np.unique(read.simultaneity.partners[is_prevented])
    partners = partners[(partners >= 0) & ~is_prevented[partners]]
    outcome = Outcome(
        counts=_add_skipped_marks(read, counts),
        curves=curves,
        net_change=net_change,
        rows=events.to_frame(rows).to_dicts(),
        extrapolations=[x for x in extrapolations if x],
        simultaneous_marks=[mark_names[x] for x in marks[partners].tolist()],
        is_runaway=any(x.is_runaway[0] for x in repeats),
        sampled_count=changes.replayed_count if changes.is_sampled else None,
    )
    return Counterfactual(outcome, build_about(read, title, "refined", "conditional"), read.log)


def _count_replayed_events(
    read: EncodedLog, scenarios: Scenarios, repeats: list[Changes], edges: np.ndarray
) -> tuple[pl.DataFrame, pl.DataFrame, list[float]]:
    """Returns the `counts`, the `curves` and the `net_change` of an `Outcome`."""
    times, marks = read.source.events.times, read.source.stream.marks
    mark_names, is_prevented = read.run.encoding.mark_names, scenarios.by_event >= 0
    cells = marks.astype(int) * _BIN_COUNT + edges[1:].searchsorted(times, "right")
    observed, prevented = (
        np.bincount(x, minlength=len(mark_names) * _BIN_COUNT).reshape(-1, _BIN_COUNT)
        for x in (cells, cells[is_prevented])
    )
    differences = np.concatenate([x.samples[:, :, 0] for x in repeats], axis=-1)
    gone_marks = np.flatnonzero(scenarios.by_mark >= 0)
    differences[gone_marks] = -observed[gone_marks, :, None]
    identity = scipy.sparse.eye_array(len(mark_names))
    variances = repeats[0].compute_variances(
        scipy.sparse.hstack([identity, np.ones((len(mark_names), 1))])
    )
    summarize = compute_interval if len(repeats) == 1 else lambda x, _: compute_quantile_interval(x)

    totals = observed.sum(axis=1)
    bounds = summarize(totals[:, None] + differences.sum(axis=1), variances[:-1]).clip(0)
    counts = pl.DataFrame(
        {"mark": mark_names, "observed": totals} | dict(zip(_BOUNDS, bounds, strict=True))
    )
    changed = np.flatnonzero(differences.any(axis=(1, 2)))
    rises = differences[changed].mean(axis=2).clip(0)
    bin_variances = variances[changed, None] * rises / rises.sum(axis=1, keepdims=True).clip(1e-30)
    bounds = summarize(observed[changed, :, None] + differences[changed], bin_variances).clip(0)
    curves = pl.DataFrame(
        {
            "mark": pl.Series(mark_names).gather(changed.repeat(_BIN_COUNT)),
            "time": read.log.convert_to_times(np.tile(edges, len(changed))),
            "observed": observed[changed].ravel(),
        }
        | dict(zip(_BOUNDS, bounds.reshape(3, -1), strict=True))
    )

    net_change = summarize(differences.sum(axis=(0, 1)) + prevented.sum(), variances[-1])
    return counts.with_columns(_prevented=prevented.sum(axis=1)), curves, net_change.tolist()


def _add_skipped_marks(read: EncodedLog, counts: pl.DataFrame) -> pl.DataFrame:
    """Adds the marks that the model skips, which stay as they are, and sorts by the change."""
    skipped = pl.Series("mark", read.log.mark_names).gather(read.log.marks[read.skipped]).to_frame()
    skipped = skipped.group_by("mark").agg(observed=pl.len(), _prevented=0)
    skipped = skipped.with_columns(**dict.fromkeys(_BOUNDS, pl.col("observed")))
    counts = pl.concat([counts, skipped], how="diagonal_relaxed")
    change = (pl.col("counterfactual") - pl.col("observed")).abs()
    counts = counts.filter(pl.col("observed") + pl.col("counterfactual") > 0)
    return counts.sort(change, "observed", "mark", descending=[True, True, False])


def _build_scenario(read: EncodedLog, names: list[str], indices: np.ndarray) -> Scenarios:
    """Returns the one scenario without the marks `names` and the log's events `indices`."""
    log, mark_names = read.log, read.run.encoding.mark_names
    is_prevented = np.isin(log.mark_names, names)[log.marks]
    is_prevented[indices] = True
    if len(skipped := read.skipped[is_prevented[read.skipped]]):
        raise InputError(
            f"Training never saw the mark {log.mark_names[log.marks[skipped[0]]]!r}, so the model "
            "cannot say what it sets off. Train on a log that has it."
        )
    is_gone = np.isin(mark_names, names)
    is_prevented = is_prevented[read.source.origins] | is_gone[read.source.stream.marks]
    return Scenarios(1, is_prevented.astype(int) - 1, is_gone.astype(int) - 1)

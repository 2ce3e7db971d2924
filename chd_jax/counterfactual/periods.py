"""`compare_periods` and its result."""

import dataclasses
import datetime
from typing import Any

import numpy as np
import polars as pl

from chd_jax.config import MAX_MARKS, Settings
from chd_jax.counterfactual.period_cases import find_cases
from chd_jax.counterfactual.period_changes import (
    CANDIDATE_COUNT,
    Attribution,
    select_significant_parts,
)
from chd_jax.counterfactual.period_parts import iter_mark_parts
from chd_jax.data.encoding import Encoding
from chd_jax.data.events import Events, check_is_events
from chd_jax.data.observation import compute_observation_ends, has_shared_clock
from chd_jax.data.read_events import read_moment
from chd_jax.data.windows import WindowSource
from chd_jax.distillation.streaming import resolve_output
from chd_jax.errors import InputError
from chd_jax.models.links.additive_fit import fit_additive
from chd_jax.models.links.effects import Effect
from chd_jax.models.links.inference import LinkInference
from chd_jax.models.links.model import Links
from chd_jax.models.links.params import pack_params
from chd_jax.report import files
from chd_jax.report.about import About
from chd_jax.report.document import embed_in_notebook
from chd_jax.report.periods import (
    MAX_FINDINGS_IN_PAGE,
    Changes,
    format_changes,
    format_moment,
    render_changes_page,
)
from chd_jax.runs.storage import PathLike
from chd_jax.runtime.progress import show_elapsed_time

_BIN_COUNT = 60
_COLUMNS = ("effect", "cause", "change", "before", "after", "excess_count", "significant")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PeriodComparison:
    """What changed between two periods of a log, and why. It prints as sentences."""

    changes: Changes
    about: About
    _log: Events

    def __repr__(self) -> str:
        return format_changes(self.changes, self.about)

    def _repr_html_(self) -> str:
        return embed_in_notebook(render_changes_page(self.changes, self.about))

    @property
    def since(self) -> datetime.datetime | float | None:
        """When the later period begins, or None if a search found no change."""
        is_known = self.changes.is_given or self.changes.parts["significant"].any()
        return self.changes.bounds[1] if is_known else None

    def to_frame(self) -> pl.DataFrame:
        """A Polars frame with a row for each part of each mark's change. See `docs/diff.md`."""
        return self.changes.parts.select(_COLUMNS)

    def list_cases(self) -> pl.DataFrame:
        """A sample of the events of each significant part, with their most probable parents."""
        return self.changes.cases

    def save(self, path: PathLike) -> None:
        """Writes the table as CSV, Parquet or JSON Lines, or an HTML page, by the extension."""
        if files.is_page(output := resolve_output(path, self._log)):
            files.write_page(render_changes_page(self.changes, self.about), output)
        else:
            files.write_table(self.to_frame(), output)


def compare_periods(
    events: Events,
    since: Any = None,
    *,
    significance_level: float = 0.01,
    min_change: float = 0.1,
    title: str = "Event log",
) -> PeriodComparison:
    """Splits each mark's change in rate into more causes, changed links and its background.

    >>> print(compare_periods(events, since="2026-03-10"))

    Args:
      events: the log, with both periods.
      since: when the later period begins: a number, a date, or text that is spelled as the log's
        times are. By default, the time of the clearest change.
      significance_level: the chance of any finding in a log in which nothing changed.
      min_change: a part is reported only if it changed by this share of itself, and of the largest
        part of its mark's change.
      title: the page's title.

    Returns:
      The parts of each mark's change, which add up to it.
    """
    if not (0 < significance_level < 1 and min_change >= 0):
        raise InputError(
            f"{significance_level=} must lie between 0 and 1, and {min_change=} must be at least 0."
        )
    _check_log(events)
    start, end = events.times.min(), compute_observation_ends(events)[events.lengths > 0].max()
    moment = None if since is None else _read_since(events, since, start, end)

    inference, arranged = _fit_whole_log(events)
    with show_elapsed_time("comparing"):
        marks = list(iter_mark_parts(inference, arranged))
        attribution = Attribution(inference.log, arranged.times, float(end), marks)
        if moment is None:
            moment = attribution.find_clearest_change()
        level = significance_level / (CANDIDATE_COUNT if since is None else 1)
        parts = select_significant_parts(attribution.split_changes(moment), level, min_change)
        shown = parts.filter("significant")["effect"].unique(maintain_order=True)
        shown = shown.head(MAX_FINDINGS_IN_PAGE)
        chosen = parts.filter("significant", pl.col("effect").is_in(shown.implode()))
        cases = find_cases(inference, arranged, marks, chosen, moment)

    names, times = pl.Series(events.mark_names), arranged.times
    counts = [np.bincount(times[x.events] >= moment, minlength=2) for x in marks]
    edges = np.linspace(start, end, _BIN_COUNT + 1)
    bins = edges[1:-1].searchsorted(times, "right")
    observed = [np.bincount(bins.take(marks[x].events), minlength=_BIN_COUNT) for x in shown]
    bin_share = float(end - start) / _BIN_COUNT / float(moment - start)
    earlier = [bin_share * counts[x].item(0) for x in shown]
    starts: np.ndarray = np.tile(edges[:-1], len(shown))
    curves = pl.DataFrame({"mark": names.gather(shown.to_numpy().repeat(_BIN_COUNT))})
    curves = curves.with_columns(
        time=events.convert_to_times(starts),
        observed=np.ravel(observed),
        earlier=np.repeat(earlier, _BIN_COUNT),
    )
    named = {x: pl.lit(names).gather(pl.col(x)) for x in ("effect", "cause")}
    changes = Changes(
        parts=parts.filter(np.sum(counts, axis=1)[parts["effect"]] > 0).with_columns(**named),
        counts={name: x.tolist() for name, x in zip(names, counts, strict=True)},
        cases=cases.with_columns(**named),
        curves=curves,
        bounds=events.convert_to_times(np.array([start, moment, end])).to_list(),
        lengths=(float(moment - start), float(end - moment)),
        is_given=since is not None,
    )
    about = About(title, "", "", events.dated, events.simulated)
    about = dataclasses.replace(about, mark_column=events.columns.get("mark", ""))
    return PeriodComparison(changes, about, events)


def _check_log(events: Events) -> None:
    check_is_events(events)
    if not has_shared_clock(events):
        raise InputError(
            "Every sequence starts at time 0, so the log has no periods to compare. "
            "Give times on one clock."
        )
    if len(events.mark_names) > MAX_MARKS:
        raise InputError(
            f"The log has {len(events.mark_names):,} marks, and the limit is {MAX_MARKS:,}. "
            "Check that --mark names a column of event types."
        )
    if not events.compute_gaps().any():
        raise InputError("No time passes within any sequence. Check --time and --sequence.")


def _read_since(events: Events, since: Any, start: float, end: float) -> float:
    """A date without an offset is in the local time of the event that is nearest to it."""
    nearest = np.abs(events.times - read_moment(events, since, 0, {})).argmin()
    moment = read_moment(events, since, int(events.find_sequences(nearest)), {})
    if not start < moment < end:
        first, last = map(format_moment, events.convert_to_times(np.array([start, end])))
        raise InputError(
            f"The time {str(since)!r} leaves one period empty. Give one after {first} and before "
            f"{last}."
        )
    return moment


@show_elapsed_time("model")
def _fit_whole_log(events: Events) -> tuple[LinkInference, Events]:
    """Returns `links` without its gate, and the events in its order.

    A run would not do: it holds events out, and those may be all that show a change.
    """
    settings, model, events = Settings(), Links(), dataclasses.replace(events, attributes={})
    encoding = Encoding.from_events(events, events, settings.data)
    source = WindowSource.from_events(events, encoding, settings.window)
    log, sizes = (
        source.to_observed_log(encoding),
        (len(events.mark_names), len(encoding.kind_marks)),
    )
    fit = fit_additive(log, *sizes, model.link_evidence, model.echoes, model.max_causes)
    effects = fit.effects or [Effect.create_placeholder(len(fit.index.scales))]
    params = pack_params(fit.background.model, effects, fit.index.scales, log.scale, log.dated)
    return LinkInference(model, params, log), source.events

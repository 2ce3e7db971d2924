"""The events that bear out a part of a change."""

import numpy as np
import polars as pl

from chd_jax.counterfactual.period_parts import MarkParts
from chd_jax.data.events import Events
from chd_jax.models.links.inference import LinkInference
from chd_jax.scoring.link_candidates import LinkCandidates
from chd_jax.scoring.link_parts import RATE

_CASE_COUNT = 20  # For each part.
_SEARCH_WIDTH = 32


def find_cases(
    inference: LinkInference,
    events: Events,
    marks: list[MarkParts],
    parts: pl.DataFrame,
    since: float,
) -> pl.DataFrame:
    """Returns a sample of each part's events, from the period that has more of them.

    Args:
      inference: the model and the log.
      events: the log, in the model's order.
      marks: the parts of each mark.
      parts: rows of `split_changes`.
      since: when the later period begins.
    """
    frames = [_build_frame(events, *np.zeros((3, 0), int)).with_columns(parts.clear()[:, :3])]
    for row in parts.iter_rows(named=True):
        own, cause = marks[row["effect"]], row["cause"]
        times = events.times[own.events]
        column = 0 if cause is None else 1 + own.causes.index(cause)
        probabilities = own.compute_probabilities(times, since)[column]
        is_eligible = (times >= since) == (row["excess_count"] > row["rhythm_count"])
        order = np.flatnonzero(is_eligible)[np.argsort(times[is_eligible], kind="stable")]
        if len(order) == 0:
            continue
        # Systematic sampling by probability spreads the cases over the part's events.
        cumulative = probabilities[order].cumsum()
        quantiles = (np.arange(_CASE_COUNT) + 0.5) / _CASE_COUNT * cumulative[-1]
        chosen = order[np.unique(cumulative.searchsorted(quantiles))]
        chosen = chosen[probabilities[chosen] > 0]
        cases, parents = own.events[chosen], np.full(len(chosen), -1)
        if cause is not None and len(cases):
            log, effect_row = inference.log, inference.effect_rows.item(own.mark)
            indices, earlier, _, rates = LinkCandidates(inference).list_events(
                effect_row, log.get_points(cases), _SEARCH_WIDTH
            )
            ranked = np.argsort(rates[:, RATE], kind="stable")
            ranked = ranked[log.marks[earlier[ranked]] == cause]
            parents[indices[ranked]] = earlier[ranked]  # The strongest is written last.
        labels = {x: pl.lit(row[x], parts.schema[x]) for x in parts.columns[:3]}
        frames.append(
            _build_frame(events, cases, parents, probabilities[chosen]).with_columns(**labels)
        )
    return pl.concat(frames).select(*parts.columns[:3], pl.exclude(parts.columns[:3]))


def _build_frame(
    events: Events, cases: np.ndarray, parents: np.ndarray, probabilities: np.ndarray
) -> pl.DataFrame:
    """`parents` is −1 for a case of the background."""
    causes = events.to_frame(parents.clip(0)).drop("mark").select(pl.all().name.prefix("cause_"))
    causes = causes.with_columns(delay=events.times[cases] - events.times[parents])
    causes = causes.select(pl.when(pl.Series(parents >= 0)).then(pl.all()))
    frame = events.to_frame(cases).drop("mark").hstack(causes)
    return frame.with_columns(probability=probabilities.astype(float))

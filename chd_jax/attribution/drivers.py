"""The drivers table: which marks raise or lower which, and after how long."""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from chd_jax.attribution.deletion_sampler import DeletionSampler
from chd_jax.attribution.link_sampler import LinkSampler
from chd_jax.attribution.link_sizes import compute_delay_profile
from chd_jax.attribution.links import Link, find_links
from chd_jax.attribution.plain_counts import PlainCounter
from chd_jax.attribution.rate_sample import RateSampler
from chd_jax.data.kinds import describe_kinds
from chd_jax.data.observation import get_last_times
from chd_jax.data.observed_log import ObservedLog
from chd_jax.data.targets import Targets, find_names
from chd_jax.distillation.causes import create_candidate_source
from chd_jax.errors import InputError
from chd_jax.models.links.history import HistoryIndex
from chd_jax.report.wording import round_span_up
from chd_jax.runs.encoded_log import EncodedLog
from chd_jax.runtime.devices import get_local_devices
from chd_jax.runtime.threads import map_on_host
from chd_jax.scoring.candidates import Candidates

_SHARES = ("with_cause", "without_cause")
_SATURATED_SHARE = 0.9
_SCHEMA: dict[str, Any] = {
    "cause": pl.String,
    "effect": pl.String,
    "direction": pl.String,
    "score": pl.Float64,
    "significant": pl.Boolean,
    "share": pl.Float64,
    "cases": pl.Int64,
    "delay": pl.Float64,
    "delay_low": pl.Float64,
    "delay_high": pl.Float64,
    "factor": pl.Float64,
    "together_with": pl.String,
    "p_value": pl.Float64,
    "when": pl.String,
    "attributed_count": pl.Float64,
    "with_cause": pl.Float64,
    "without_cause": pl.Float64,
    "cause_count": pl.Int64,
    "contradicted": pl.Boolean,
    "scope": pl.String,
    "_kinds": pl.List(pl.Int64),  # Those of the cause that meet `when`, if there is a condition.
    # What a finding quotes if the effect nearly always comes within `delay_high` anyway.
    "_median_counts": pl.Struct(dict.fromkeys(["delay_high", *_SHARES], pl.Float64)),
    "_instances": pl.List(pl.Int64),  # Rows of some cause events that go in its direction.
}
# The values of a pair that was not tested. Its other columns are null.
_UNTESTED = {
    "direction": "raises",
    "score": 0.0,
    "significant": False,
    "share": 0.0,
    "factor": 1.0,
    "p_value": 1.0,
    "attributed_count": 0.0,
    "contradicted": False,
}
_PROFILE_EVENTS = 12_000


def create_rate_sampler(read: EncodedLog) -> RateSampler | None:
    """Returns the sampler of the run's model, or None if no event of the log has a history."""
    source, encoding = read.source, read.run.encoding
    if not source.stream.waits.any():
        return None
    if inference := read.run.backend.get_link_inference(source):
        return LinkSampler(inference)
    device = get_local_devices(read.run.config.platform)[0]

    def choose_candidates(targets: Targets) -> Candidates:
        candidate_source = create_candidate_source(read, len(targets.marks), device)
        return candidate_source.choose_candidates(
            targets,
            np.subtract(*candidate_source.compute_log_rates(targets)),
            candidate_source.widths[0],
        )

    events = dataclasses.replace(source.events, ends=get_last_times(source.events))
    log = ObservedLog.from_events(events, source.stream, encoding)
    return DeletionSampler(log, len(encoding.mark_names), encoding.num_kinds, choose_candidates)


@functools.lru_cache(maxsize=2)  # Links belong to the whole log, whichever events are asked about.
def build_link_table(read: EncodedLog, is_complete: bool) -> pl.DataFrame:
    """Returns the rows of the pairs that were tested, the likeliest first, without `cases`.

    Unless `is_complete`, only the pairs that the model links are tested.
    """
    if (sampler := create_rate_sampler(read)) is None:
        return pl.DataFrame(schema=_SCHEMA)
    kind_marks, level = read.run.encoding.kind_marks, read.run.config.criterion.false_discovery_rate
    links_by_pair = collections.defaultdict[tuple[int, int], list[Link]](list)
    for link in find_links(sampler, level, is_complete):
        links_by_pair[kind_marks[link.cause], link.effect].append(link)
    build_row = functools.partial(_build_row, read, sampler.index, PlainCounter(sampler.index))
    is_significant, score = pl.col("significant"), pl.col("score")
    frame = pl.DataFrame(map_on_host(build_row, links_by_pair.values()), _SCHEMA).with_columns(
        # The model's gaps are float32, so further digits would only turn 5 s into 5.0000002.
        pl.col("delay", "delay_low", "delay_high").round_sig_figs(6),
        score=score + is_significant * score.filter(~is_significant).max().fill_null(0),
    )
    return frame.sort("score", "cause", "effect", descending=[True, False, False])


def _build_row(
    read: EncodedLog, index: HistoryIndex, counter: PlainCounter, links: list[Link]
) -> dict[str, Any]:
    """Returns the row of one pair of marks. With attributes, it is that of the likeliest kind."""
    encoding, best = read.run.encoding, max(links, key=lambda x: (x.is_significant, x.evidence))
    names, kind_marks, size = encoding.mark_names, encoding.kind_marks, best.size
    similar = [x for x in links if x is best or (x.is_significant and x.size.raises == size.raises)]
    count, kinds = sum(x.size.event_count for x in similar), [x.cause for x in similar]
    effect_kinds = np.flatnonzero(kind_marks == best.effect)
    effect_count = index.kind_counts[effect_kinds[effect_kinds < index.own_kind_count]].sum()
    row: dict[str, Any] = _UNTESTED | {
        "cause": names[kind_marks[best.cause]],
        "effect": names[best.effect],
        "direction": "raises" if size.raises else "lowers",
        "score": np.sqrt(2 * best.evidence),
        "significant": best.is_significant,
        "share": count / (effect_count + count * (not size.raises)),
        "factor": size.factor,
        "p_value": best.p_value,
        "attributed_count": count,
    }
    is_across = [index.is_neighbour_kind(kind) for kind in kinds]
    if encoding.reads_neighbours and size.delays is not None:
        row["scope"] = "across" if all(is_across) else "both" if any(is_across) else "within"
    kinds = sorted({kind % index.own_kind_count for kind in kinds})
    if size.delays is not None:
        median, low, high = size.delays * encoding.scale
        window = round_span_up(high, encoding.dated)  # A sentence can then quote it exactly.
        causes = np.sort(np.concatenate([index.get_events(kind) for kind in kinds]))
        # Edges count in both directions, so the cause's neighbours hold its effects.
        counted = [x for x in effect_kinds.tolist() if index.is_neighbour_kind(x) in is_across]
        counts = counter.count_pairs(causes, counted, window / encoding.scale)
        instances = counts.followed if size.raises else counts.unfollowed
        row["_instances"] = read.source.events.rows[instances].tolist()
        row |= {"delay": median, "delay_low": low, "delay_high": window}
        row |= {x: getattr(counts, x) for x in (*_SHARES, "cause_count")}
        row["contradicted"] = counts.is_contrary_to(size.raises)
        if size.raises and (counts.without_cause or 0) > _SATURATED_SHARE:
            window = round_span_up(median, encoding.dated)
            counts = counter.count_pairs(causes, counted, window / encoding.scale)
            shares = {x: getattr(counts, x) for x in _SHARES}
            row["_median_counts"] = {"delay_high": window} | shares
    if best.is_significant:
        row["when"] = describe_kinds(kinds, encoding.splits, len(names)) or None
        row["_kinds"] = row["when"] and kinds
        row["together_with"] = None if size.partner is None else names[kind_marks[size.partner]]
    return row


def add_untested_pairs(
    read: EncodedLog, links: pl.DataFrame, effects: Sequence[str]
) -> pl.LazyFrame:
    """Returns the public columns of `links`, and then a row for each other pair.

    Those pair each mark of the log with each of `effects`.
    """
    present = pl.Series(read.run.encoding.mark_names).gather(np.unique(read.source.stream.marks))
    pairs = pl.LazyFrame({"cause": present.sort()}).join(
        pl.LazyFrame({"effect": sorted(effects)}, {"effect": pl.String}),
        how="cross",
        maintain_order="left_right",
    )
    untested = pairs.join(links.lazy(), ["cause", "effect"], "anti", maintain_order="left")
    untested = untested.with_columns(
        **{x: pl.lit(value) for x, value in _UNTESTED.items()}, cases=0
    )
    return pl.concat([links.lazy().select(pl.exclude("^_.*$")), untested], how="diagonal_relaxed")


def build_delay_profile(read: EncodedLog, cause: str, effect: str) -> pl.DataFrame:
    """How many times as often `effect` comes at each delay after `cause`, for `plot_delay`.

    A row is a range of delays: `cause`, `effect`, `delay_from`, `delay_to`, the `factor`, and its
    95% interval `factor_low` to `factor_high`.
    """
    encoding, known = read.run.encoding, read.mark_names
    names = [known[position] for position in find_names("mark", [cause, effect], known)]
    codes, frame = encoding.encode_names(names).tolist(), pl.DataFrame()
    if np.isin(codes, read.source.stream.marks).all() and (sampler := create_rate_sampler(read)):
        kinds = np.flatnonzero(encoding.kind_marks == codes[0])
        sample = sampler.draw_sample(codes[1], _PROFILE_EVENTS, focus=codes[0])
        frame = pl.DataFrame(compute_delay_profile(sample, kinds.tolist()))
    if frame.is_empty():
        raise InputError(
            f"The model reads too few events of {cause!r} and {effect!r} in this log to measure "
            "their delays. Choose a pair from the drivers table."
        )
    return frame.select(
        pl.lit(encoding.mark_names[codes[0]]).alias("cause"),
        pl.lit(encoding.mark_names[codes[1]]).alias("effect"),
        pl.col("delay_from", "delay_to") * encoding.scale,
        pl.col("factor", "factor_low", "factor_high"),
    )

"""The links between the marks of a log: tested, measured and counted under one model."""

import functools
from typing import NamedTuple

import numpy as np

from chd_jax.attribution.link_sizes import LinkSize, measure_link
from chd_jax.attribution.rate_sample import RateSampler
from chd_jax.attribution.significance import (
    combine_evidence,
    compute_evidence,
    compute_p_values,
    select_discoveries,
    shift_points,
)
from chd_jax.data.timeline import compute_max_min_cap
from chd_jax.models.links.screening import screen_causes
from chd_jax.runtime.progress import create_progress_bar
from chd_jax.runtime.threads import limit_blas_threads, map_in_threads

_MAX_UNLINKED_EFFECTS = 128  # The most frequent marks are tested even where the model has no link.
_MIN_SURROGATES = 128
_MAX_SURROGATES_PER_EFFECT = 32
_MIN_EVENT_COUNT = 0.5  # That a significant link accounts for or holds back.
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 50, 20_000  # Of one mark, whose sample a thread holds.


class Link(NamedTuple):
    """What the model and the log say about one kind's effect on one mark."""

    cause: int
    effect: int
    evidence: float  # In nats.
    p_value: float
    is_significant: bool
    size: LinkSize


class _Test(NamedTuple):
    cause: int
    effect: int
    evidence: np.ndarray
    size: LinkSize | None  # None if the model has no such link.


def choose_effects(sampler: RateSampler, max_unlinked: int = _MAX_UNLINKED_EFFECTS) -> list[int]:
    """Returns the marks that have links, and the most frequent others."""
    counts = np.array([len(events) for events in sampler.events_by_mark])
    ranked = np.argsort(-counts, kind="stable")
    return [
        x for x in np.union1d(sampler.linked_marks, ranked[:max_unlinked]).tolist() if counts[x]
    ]


def find_links(sampler: RateSampler, false_discovery_rate: float, is_complete: bool) -> list[Link]:
    """Returns a `Link` for each pair that the model has. Only those can be significant.

    If `is_complete`, each other pair that passes the screening gets one too. That changes none of
    the model's links.
    """
    index = sampler.index
    if not (effects := choose_effects(sampler)):
        return []
    candidates, kind_counts = screen_causes(index, sampler.events_by_mark), index.kind_counts
    widths = {mark: max(len(candidates[mark]), 4) for mark in effects}
    costs = np.array([len(sampler.events_by_mark[mark]) * widths[mark] for mark in effects])
    limit = compute_max_min_cap(costs, sampler.work_budget)
    surrogate_count = min(-(-_MIN_SURROGATES // len(effects)), _MAX_SURROGATES_PER_EFFECT)

    def test_causes(mark: int, _: object) -> tuple[list[_Test], list[np.ndarray]]:
        """Returns the tests of the causes of `mark`, and the evidence of some surrogates."""
        max_events = np.clip(limit // widths[mark], _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE)
        sample = sampler.draw_sample(mark, int(max_events))
        causes = np.union1d(candidates[mark], sample.causes).astype(int)
        causes, rng, results = causes[kind_counts[causes] > 0], np.random.default_rng(mark), []
        total_traces = None
        if is_complete and len(causes):
            total_traces = functools.reduce(
                np.add, (index.compute_traces([x], sample.points) for x in causes.tolist())
            ).reshape(len(sample.points.stop), -1)
        for cause in (causes if is_complete else np.intersect1d(causes, sample.causes)).tolist():
            evidence = compute_evidence(sample, cause, total_traces=total_traces)
            size = measure_link(sample, cause, evidence) if cause in sample.causes else None
            results.append(_Test(cause, mark, evidence, size))
        chosen = rng.choice(causes, surrogate_count * bool(len(causes)))
        return results, [compute_evidence(sample, x, shift_points(sample, rng)) for x in chosen]

    tested, surrogates = [], []
    with limit_blas_threads(), create_progress_bar("drivers", len(effects), "mark") as bar:
        for results, null in map_in_threads(test_causes, effects, None):
            tested += results
            surrogates += null
            bar.update()
    index.filter_traces({x.cause for x in tested if x.size})
    if not tested:
        return []
    statistics, null_statistics = combine_evidence(
        np.array([x.evidence for x in tested]),
        np.array(surrogates),
        np.array([x.size is not None for x in tested]),
    )
    p_values = compute_p_values(statistics, null_statistics)
    sizes = [x.size or LinkSize(bool(y >= 0), 0.0) for x, y in zip(tested, statistics, strict=True)]
    has_size = [x.event_count >= _MIN_EVENT_COUNT and x.delays is not None for x in sizes]
    pair_count = int(np.count_nonzero(kind_counts)) * len(np.unique(index.log.marks))
    is_significant = select_discoveries(
        np.where(has_size, p_values, 1), pair_count, false_discovery_rate
    )
    columns = (x.tolist() for x in (np.abs(statistics), p_values, is_significant))
    return [Link(x.cause, x.effect, *y) for x, *y in zip(tested, *columns, sizes, strict=True)]

"""Replays a log under some scenarios, and sums the changes by mark."""

from typing import Any, NamedTuple, cast

import numpy as np
import scipy.sparse
from scipy.special import stdtrit

from chd_jax.counterfactual.passes import Limits, Scenarios, iter_passes
from chd_jax.counterfactual.proposal_tree import ProposalTree
from chd_jax.counterfactual.proposals import Proposer
from chd_jax.counterfactual.replay_model import ReplayModel, create_replay_model
from chd_jax.counterfactual.segments import choose_block_length, choose_segments, merge_sequences
from chd_jax.errors import InputError
from chd_jax.models.links.inference import LinkInference
from chd_jax.runs.encoded_log import EncodedLog
from chd_jax.runs.run import Run
from chd_jax.runs.trained_model import TrainedModel
from chd_jax.runtime.threads import limit_blas_threads

INTERVAL_LEVEL = 0.9


class Changes(NamedTuple):
    """The events of each replay, less those of the log."""

    samples: np.ndarray  # [marks, bins, scenarios, samples]
    additions: scipy.sparse.csr_array  # [trees of added events, marks × scenarios], their means.
    is_runaway: np.ndarray  # [scenarios]
    replayed_count: int  # The observed events that were replayed.
    is_sampled: bool

    def compute_variances(self, groups: Any) -> np.ndarray:
        """Returns what the spread of `samples` lacks, for each sum in `[marks × scenarios, sums]`.

        Samples share the trees that they add. A Poisson variance of trees is thus missing from
        their spread, and is also the error of their mean.
        """
        sums = self.additions @ scipy.sparse.csr_array(groups, dtype=float)
        return 2 * sums.power(2).sum(axis=0)


def compute_interval(samples: np.ndarray, variances: Any = 0) -> np.ndarray:
    """Returns the mean count over the last axis and the whole bounds of its interval, stacked."""
    count, means = samples.shape[-1], samples.mean(axis=-1)
    deviations = np.sqrt(samples.var(axis=-1, ddof=1) * (1 + 1 / count) + variances)
    # Antithetic pairs halve the degrees of freedom.
    margins = stdtrit(count // 2, (1 + INTERVAL_LEVEL) / 2) * deviations
    lows, highs = np.round([means - margins, means + margins], 3)  # Without float32's error.
    return np.stack([means, np.floor(lows), np.ceil(highs)])


def compute_quantile_interval(samples: np.ndarray) -> np.ndarray:
    """As `compute_interval`, for samples that are enough to show a skewed distribution."""
    levels = (1 - INTERVAL_LEVEL) / 2, (1 + INTERVAL_LEVEL) / 2
    return np.stack(
        [samples.mean(axis=-1), *np.quantile(samples, levels, -1, method="inverted_cdf")]
    )


def check_replayable(run: TrainedModel) -> None:
    """Refuses a model that has no background to hold fixed."""
    if not run.backend.has_background:
        raise InputError(
            f"A replay needs the background of the default model, links, and this run's model is "
            f"{run.model.name}. Train a run with the default model."
        )


def get_inference(read: EncodedLog) -> LinkInference:
    """Returns the run's model on the log, if it can be replayed."""
    check_replayable(read.run)
    return cast(LinkInference, read.run.backend.get_link_inference(read.source))


def create_log_model(read: EncodedLog, sample_count: int, seed: int) -> ReplayModel:
    """Returns the run's model on the log, with `sample_count` draws of its parameters."""
    run, inference = read.run, get_inference(read)
    assert isinstance(run, Run)
    training_ratio = max(run.data["events"] - 2 * len(run.test), 1) / len(inference.log)
    return create_replay_model(inference, sample_count, training_ratio, np.random.default_rng(seed))


def list_mark_links(read: EncodedLog, inference: LinkInference) -> tuple[np.ndarray, np.ndarray]:
    """Returns the cause and the effect of each link, `[2, links]`, and the marks with endings."""
    graph, encoding = inference.params.graph, read.run.encoding
    kind_marks = encoding.kind_marks
    causes = kind_marks[graph.source_kinds[graph.link_sources]]
    links = np.stack([causes, graph.effect_marks[graph.link_effects]])
    return links[:, :-1], kind_marks[inference.background_model.endings < 0]


@limit_blas_threads()
def simulate_changes(
    read: EncodedLog,
    model: ReplayModel,
    scenarios: Scenarios,
    bin_edges: np.ndarray,
    limits: Limits,
    seed: int,
) -> Changes:
    """Replays the log once for each scenario and each of the model's samples.

    Args:
      read: the log.
      model: from `create_log_model`.
      scenarios: what is prevented.
      bin_edges: the times, on the clock of the log's `times`, between the bins of the result.
      limits: on the work.
      seed: of all random draws.
    """
    log, rng = model.inference.log, np.random.default_rng([seed, 1])
    mark_count, bin_count = len(scenarios.by_mark), len(bin_edges) + 1
    shape = scenarios.scenario_count, model.params.gate_factors.shape[1]
    is_affected = _find_affected_marks(read, model.inference, scenarios)
    proposer = Proposer(model, is_affected, rng)
    # With more proposals for each event, more are accepted, which also takes more passes.
    ratio = max(proposer.estimate_background_count() / len(log), 1)
    ratio += proposer.estimate_child_count(log.times, log.kinds) / len(log)
    max_events = int(limits.max_points / ratio**2)
    by_mark = bool((scenarios.by_mark >= 0).any())
    (merged, order), block_length = merge_sequences(log), choose_block_length(model.inference)
    segments = choose_segments(
        merged,
        scenarios.by_event[order],
        max_events,
        limits.min_segments,
        block_length,
        by_mark,
        rng,
    )
    # Long segments can exceed the budget. Proposals are then dense only where a gate is high.
    is_sparse = bool((segments.ends - segments.begins).sum() * ratio > 2 * limits.max_points)
    # A multiplier bootstrap gives each sample the error of the sample of segments.
    signs = rng.choice([-1.0, 1.0], (len(segments.begins), shape[1] // 2))
    probabilities = segments.probabilities[:, None]
    weights = (1 + np.sqrt(1 - probabilities) * np.hstack([signs, -signs])) / probabilities

    tree = ProposalTree(log, proposer, segments, is_sparse)
    events = np.flatnonzero(tree.is_replayed & (is_affected[log.marks] | (scenarios.by_event >= 0)))
    bounds = np.append(merged.times, np.inf)[np.stack(segments[:3])]
    totals, additions = np.zeros((mark_count * bin_count, *shape)), []
    is_runaway = np.zeros(shape[0], bool)
    passes = iter_passes(model, scenarios, events, tree, bounds, limits, seed)
    for points, rows, is_stopped in passes:
        is_runaway |= is_stopped
        ids, marks = points.ids[rows.indices], points.marks[rows.indices]
        times = log.convert_times(points.times[rows.indices], read.source.events.times)
        changes = rows.changes * weights[rows.segments, None].astype(np.float32)
        cells = marks * bin_count + bin_edges.searchsorted(times, "right")
        cells, sums = _sum_by_label(cells, changes)
        totals[cells] += sums
        means = changes.mean(axis=2) * (ids >= len(log))[:, None]
        indices, columns = np.nonzero(means)
        roots = tree.roots[ids[indices] - len(log)]
        additions.append((means[indices, columns], roots, marks[indices] * shape[0] + columns))

    # The ratio estimator: the sample stands for as many prevented events as the log has.
    for scenario in range(scenarios.scenario_count):
        prevented = np.flatnonzero(scenarios.by_event[order] == scenario)
        counts = np.diff(prevented.searchsorted([segments.counted_begins, segments.ends]), axis=0)
        estimates = counts[0] @ weights
        totals[:, scenario] *= np.where(estimates > 0, len(prevented) / estimates.clip(1e-30), 1)
    values, *coordinates = map(np.concatenate, zip(*additions, strict=True))
    return Changes(
        totals.reshape(mark_count, bin_count, *shape),
        scipy.sparse.csr_array((values, coordinates), (len(tree.roots), mark_count * shape[0])),
        is_runaway,
        int((segments.ends - segments.counted_begins).sum()),
        bool((probabilities < 1).any()),
    )


def _find_affected_marks(
    read: EncodedLog, inference: LinkInference, scenarios: Scenarios
) -> np.ndarray:
    """Returns `[marks]`: whether some scenario can change a mark's rate."""
    (causes, effects), ending_marks = list_mark_links(read, inference)
    is_changed, is_affected = np.zeros((2, len(scenarios.by_mark)), bool)
    is_changed[inference.log.marks[scenarios.by_event >= 0]] = True
    while len(reached := effects[is_changed[causes] & ~is_affected[effects]]):
        is_changed[reached] = is_affected[reached] = True
    is_affected |= is_changed[ending_marks].any()
    return is_affected & (scenarios.by_mark < 0) if scenarios.scenario_count == 1 else is_affected


def _sum_by_label(labels: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct `labels`, and the sum of the rows of `values` that have each."""
    distinct, rows = np.unique(labels, return_inverse=True)
    entries = np.ones(len(rows), np.float32), (rows, np.arange(len(rows)))
    matrix = scipy.sparse.csr_array(entries, (len(distinct), len(rows)))
    sums = matrix @ values.reshape(len(rows), np.prod(values.shape[1:]))
    return distinct, sums.reshape(-1, *values.shape[1:])

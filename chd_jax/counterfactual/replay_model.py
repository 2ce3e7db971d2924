"""What the replay needs of a fitted model: its rates in the log, and its uncertainty."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from chd_jax.counterfactual.replay import ReplayParams
from chd_jax.data.observed_log import Points
from chd_jax.data.timeline import subsample_evenly
from chd_jax.models.likelihood import MIN_INTENSITY
from chd_jax.models.links.basis import ORDERS
from chd_jax.models.links.gate import compute_log_gate
from chd_jax.models.links.inference import LinkInference
from chd_jax.scoring.link_parts import GATE, RATE, compute_cause_parts

_MAX_SAMPLED_EVENTS = 4000  # Of each effect, from which its information is estimated.
_CHUNK_SIZE = 8192
_MAX_PROBES = 500  # Events of any mark, at which the depth of each gate is measured.
_HIGH_GATE_QUANTILE = 0.98


class ReplayModel(NamedTuple):
    """A model on a log.

    Attributes:
      inference: the model and the log.
      params: for `replay_steps`.
      high_gates: `[rows]`, a value of at least 1 that each effect's gate seldom exceeds, even
        with one of its causes deleted.
    """

    inference: LinkInference
    params: ReplayParams
    high_gates: np.ndarray


def iter_cause_parts(
    inference: LinkInference, marks: np.ndarray, points: Points
) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
    """Yields an effect's row, indices of its points, their `compute_cause_parts` and responses."""
    rows = inference.effect_rows[marks]
    order = np.argsort(rows, kind="stable")[np.count_nonzero(rows < 0) :]
    is_first = np.diff(rows[order], prepend=-1) != 0
    is_first[::_CHUNK_SIZE] = True
    for indices in np.split(order, is_first.nonzero()[0])[1:]:
        row = int(rows[indices[0]])
        features = inference.effects[row].compute_features(inference.index, points.take(indices))
        yield row, indices, compute_cause_parts(inference, row, features), features.response


def compute_gate_bounds(parts: np.ndarray, exponents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the gate at each point, and its greatest value with at most one cause deleted."""
    inputs = parts[..., GATE].sum(axis=0)
    gates = np.exp(compute_log_gate(inputs, exponents))
    without_each = np.exp(compute_log_gate(inputs - parts[..., GATE], exponents))
    return gates, np.maximum(gates, without_each.max(axis=0))


def create_replay_model(
    inference: LinkInference, sample_count: int, training_ratio: float, rng: np.random.Generator
) -> ReplayModel:
    """Draws each sample's factors from a Laplace approximation to the posterior of the fit.

    The parameters are a log factor on each link and on the background, and a factor on the log of
    the gate. Their information is the sum, over an effect's events, of the outer products of the
    gradients of log λ. Their prior is standard normal. A gate may also be absent, with the prior
    odds that a link has, since its many inputs fit some noise.

    Args:
      inference: the model and the log.
      sample_count: an even number, since draws come in antithetic pairs.
      training_ratio: the events that the model was fitted to, over those of this log.
      rng: the source of randomness.
    """
    graph, weights, log = inference.params.graph, inference.weights, inference.log
    links, echoes = (
        np.vstack([table, np.full(table.shape[1], len(entries) - 1)])
        for table, entries in [
            (graph.effect_links, graph.link_sources),
            (graph.effect_echoes, graph.echo_causes),
        ]
    )
    row_count, cause_count = links.shape
    deviations, high_gates = (
        np.zeros((row_count, cause_count + 2, sample_count)),
        np.ones(row_count),
    )
    pair_count = len(inference.effect_rows) * len(graph.kind_sources)
    min_evidence = inference.model.link_evidence + np.log(pair_count)
    probes = log.get_points(subsample_evenly(log.scored, _MAX_PROBES))
    for row, effect in enumerate(inference.effects):
        all_events = inference.events_by_mark[effect.mark]
        if len(events := subsample_evenly(all_events, _MAX_SAMPLED_EVENTS)) == 0:
            continue
        points, scores = log.get_points(events), np.zeros((cause_count + 2, len(events)))
        parts = compute_cause_parts(
            inference, row, effect.compute_features(inference.index, points)
        )
        scores[: len(parts)] = parts[..., RATE]
        scores[-2] = inference.get_baselines(effect.mark, points)
        scores[-2] *= np.exp(inference.get_endings(points))
        scores /= scores.sum(axis=0) + MIN_INTENSITY
        scores[-1] = compute_log_gate(parts[..., GATE].sum(axis=0), weights.exponents[row])
        highest = compute_gate_bounds(parts, weights.exponents[row])[1]
        high_gates[row] = max(np.quantile(highest, _HIGH_GATE_QUANTILE), 1)
        information = scores @ scores.T * (training_ratio * len(all_events) / len(events))
        # A deep inhibition has no events, so its information comes from the probes.
        parts = compute_cause_parts(
            inference, row, effect.compute_features(inference.index, probes)
        )
        depths = compute_log_gate(parts[..., GATE].sum(axis=0), weights.exponents[row]).clip(max=0)
        information[-1, -1] += depths @ depths
        root = np.linalg.cholesky(information + np.eye(len(scores)), upper=True)
        draws = np.linalg.solve(root, rng.standard_normal((len(scores), sample_count // 2)))
        covariances = np.linalg.solve(root.T @ root, np.eye(len(scores))[-1])
        has_no_gate = rng.random(sample_count // 2) < expit(min_evidence - 0.5 / covariances[-1])
        draws = np.hstack([draws, -draws])
        # Conditioning on a factor of 0 moves the other parameters by their covariance with it.
        shifts = np.outer(covariances / covariances[-1], 1 + draws[-1])
        deviations[row] = draws - shifts * np.tile(has_no_gate, 2)

    if log.neighbours:  # Added events cannot saturate there, so they need no dense proposals.
        high_gates[:] = 1
    slots, widths = graph.link_sources[links], np.diff(graph.echo_ranges)[:, 0]
    is_own = slots[..., None] == graph.kind_sources[graph.echo_causes[echoes]][:, None]
    is_own &= (links < len(graph.link_sources) - 1)[..., None]
    padded = np.pad(inference.readout, [(0, 0), (0, ORDERS - 1), (0, 0), (0, 0)])
    readouts = np.stack([padded[:, j : j + ORDERS] for j in range(ORDERS)], axis=1)
    params = ReplayParams(
        scales=graph.scales,
        readouts=np.ascontiguousarray(readouts.transpose(0, 1, 4, 2, 3)[links], np.float32),
        slots=slots,
        exponents=np.vstack([weights.exponents, 0 * weights.exponents[:1]]).astype(np.float32),
        echo_densities=(is_own * (weights.echoes / widths)[echoes][:, None]).astype(np.float32),
        rate_factors=np.exp(deviations[:, :-1], dtype=np.float32),
        gate_factors=(1 + deviations[:, -1]).astype(np.float32),
    )
    return ReplayModel(inference, params, high_gates)

"""Whether a cause acts on a mark: a score test against the model without that cause.

Without the link, the cause's traces have the same distribution at the mark's events as at points
drawn from the model's rate. Each trace gives evidence: the divergence between the two, in nats.
The statistic pools the traces, with more weight on the delays of the log's clear links. Surrogate
causes, taken from other sequences, give its null distribution.
"""

import numpy as np
from scipy.special import logsumexp, rel_entr, softmax

from chd_jax.attribution.rate_sample import RateSample
from chd_jax.data.observed_log import Points
from chd_jax.models.links.basis import ORDERS

_CLEAR_EVIDENCE, _VOTE_SHARPNESS = 8.0, 5.0
_TAIL_QUANTILE = 0.75  # Above it, the surrogates' evidence is fitted by an exponential tail.


def compute_evidence(
    sample: RateSample,
    cause: int,
    points: Points | None = None,
    total_traces: np.ndarray | None = None,
) -> np.ndarray:
    """Returns the evidence of each trace and of the sharp delays. It is negative for a lower rate.

    Args:
      sample: of the effect.
      cause: a kind.
      points: from `shift_points`, to test a surrogate of `cause`.
      total_traces: `[points, traces]`, summed over all causes. If the model lacks the link, only
        what the other causes' traces do not predict is evidence.
    """
    count, index, at = sample.event_count, sample.index, points or sample.points
    is_modelled = points is None and cause in sample.causes
    null = fitted = sample.fitted_counts
    if is_modelled:
        null = sample.integrate_rates(cause) * sample.estimate_susceptibilities(cause)
    features = np.zeros((len(at.stop), ORDERS * len(index.scales) + 1), np.float32)
    if count == 0 or null.sum() == 0:
        return np.zeros(features.shape[1])
    features[:, :-1] = traces = index.compute_traces([cause], at).reshape(len(at.stop), -1)
    other_traces = None
    if total_traces is not None and not is_modelled:
        other_traces = np.log(1 + np.abs(total_traces - traces))
    edges, repeats = np.unique(sample.sharp_ranges.get(cause, ()), return_counts=True)
    for ages in edges[repeats == 1].reshape(-1, 2):  # Adjacent ranges merge.
        features[:, -1] += index.count_events(cause, at, *ages)
    # Bounded in [0, 1), so that a burst counts little more than one event.
    features = 1 - np.exp(features / -features.mean(axis=0).clip(1))
    null = (null / null.sum()).astype(np.float32)
    control_size, means = 1 / (null @ null), null @ features[count:]
    features -= means
    # Any count grows with the sequence's age, which the model follows only roughly, and which
    # it may read from the mark's own history.
    if not is_modelled or index.log.marks[index.get_events(cause)[0]] == sample.mark:
        ages = sample.points.times - index.log.times[sample.points.first]
        trends = np.column_stack([ages, np.log(ages + index.scales[0])]).astype(np.float32)
        trends -= null @ trends[count:]
        weighted = trends[count:].T * null
        features -= trends @ (
            np.linalg.pinv(weighted @ trends[count:]) @ (weighted @ features[count:])
        )
    if other_traces is not None:  # A misfit of the activity shifts the traces of all causes alike.
        other_traces -= null @ other_traces[count:]
        covariances = null @ (other_traces[count:] * features[count:, :-1])
        slopes = covariances / (null @ np.square(other_traces[count:]) + 1e-12)
        features[:, :-1] -= slopes * other_traces

    # The Bernoulli divergence is exact for a rare feature. The variances adapt it to the others.
    shifts = features[:count].mean(axis=0, dtype=float)
    observed = (means + shifts).clip(0, 1)
    expected = (control_size * means.clip(0, 1).astype(float) + 0.5) / (control_size + 1)
    variances = null @ np.square(features[count:]) + 0.5 / control_size
    divergences = rel_entr(observed, expected) + rel_entr(1 - observed, 1 - expected)
    divergences *= np.maximum(expected * (1 - expected) / variances, 1)
    signs = np.sign(shifts) * (shifts * (observed - expected) > 0)

    # Bursts and unlike sequences spread the residuals more than a Poisson process would.
    features -= shifts.astype(np.float32)
    features[count:] *= (-count * fitted / (fitted.sum() + 1e-30)).astype(np.float32)[:, None]
    clustered, independent = (
        np.einsum("nf,nf->f", x, x) for x in (sample.block_sums @ features, features)
    )
    dispersions = np.maximum(clustered / (independent + 1e-30), 1)
    return signs * divergences / (1 / count + 1 / control_size) / dispersions


def combine_evidence(
    evidence: np.ndarray, surrogates: np.ndarray, is_modelled: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a log Bayes factor for each row of both arrays, which are `[tests, features]`.

    Its prior over features and directions is learned from the rows of `evidence` that are clear
    and `is_modelled`. It is negative where the likeliest feature lowers the rate.
    """
    tests, nulls = (np.hstack([x, -x]).clip(0) for x in (evidence, surrogates))
    clear = tests[is_modelled & (tests.max(axis=1) > _CLEAR_EVIDENCE)]
    # Each clear link votes for the features that come near its best, and one vote is uniform.
    votes = softmax(_VOTE_SHARPNESS * clear / clear.max(axis=1, keepdims=True), axis=1).sum(axis=0)
    log_prior = np.log((votes + 1 / tests.shape[1]) / (len(clear) + 1))

    def combine_features(rows: np.ndarray) -> np.ndarray:
        is_raising = (rows + log_prior).argmax(axis=1) < evidence.shape[1]
        return logsumexp(rows + log_prior, axis=1).clip(0) * np.where(is_raising, 1, -1)

    return combine_features(tests), combine_features(nulls)


def shift_points(sample: RateSample, rng: np.random.Generator) -> Points:
    """Returns the points, moved to the same age in other sequences, or else rotated in time.

    Neighbours share their causes, so with a topology the points are moved and rotated.
    """
    log, points = sample.index.log, sample.points
    count, sequences = len(log.ends), log.sequences[points.first]
    ages = points.times - log.times[points.first]
    if count > 1:
        sequences = (sequences + rng.integers(1, count)) % count
    first, is_rotated = log.offsets[sequences], count == 1 or log.neighbours is not None
    lengths = np.maximum(log.ends[sequences] - log.times[first], 1e-30)
    times = log.times[first] + (ages + is_rotated * rng.uniform(0.1, 0.9) * lengths) % lengths
    return Points(first, log.times.searchsorted(times).clip(first), times)


def compute_p_values(evidence: np.ndarray, surrogates: np.ndarray) -> np.ndarray:
    """Returns the chance of at least each absolute `evidence`, given that of the `surrogates`."""
    null, evidence = np.sort(np.abs(surrogates)), np.abs(evidence)
    threshold = np.quantile(null, _TAIL_QUANTILE)
    # The tail of a log likelihood ratio has a scale of 1 even for independent events.
    scale = max(1.0, (null[null >= threshold] - threshold).mean())
    tail = (1 - _TAIL_QUANTILE) * np.exp(-(evidence - threshold).clip(0) / scale)
    return np.where(evidence > threshold, tail, 1 - null.searchsorted(evidence) / len(null))


def select_discoveries(
    p_values: np.ndarray, test_count: int, false_discovery_rate: float
) -> np.ndarray:
    """Returns Benjamini and Hochberg's discoveries, where the tests not given have p = 1."""
    ranked = np.sort(p_values)
    passes = ranked <= false_discovery_rate * np.arange(1, len(ranked) + 1) / test_count
    return p_values <= ranked[passes].max(initial=-1)

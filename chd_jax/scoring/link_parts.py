"""The *part* that some events add to one mark's rate under `links`. Parts of events add up.

A part is a vector: the rate of the kernels, the sum of `endings`, and the inputs of the gate.
"""

import numpy as np

from chd_jax.data.observed_log import Points
from chd_jax.models.likelihood import MIN_INTENSITY
from chd_jax.models.links.basis import compute_traces
from chd_jax.models.links.effects import Features
from chd_jax.models.links.gate import CHANNELS, compute_log_gate
from chd_jax.models.links.inference import LinkInference
from chd_jax.models.links.params import get_effect_indices

RATE, ENDING, GATE = 0, 1, slice(2, None)
PART_SIZE = 2 + CHANNELS


def convert_drives(drives: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """Returns the parts `[..., part size]` of traces times `readout`, under these `responses`."""
    parts = drives.astype(float)
    parts[..., RATE] += drives[..., 1] * responses
    parts[..., ENDING] = 0
    return parts


def compute_cause_parts(inference: LinkInference, row: int, features: Features) -> np.ndarray:
    """Returns `[causes, points, part size]`: what each cause of the effect in `row` adds."""
    effect, (links, echoes) = (
        inference.effects[row],
        get_effect_indices(inference.params.graph, row),
    )
    readout = inference.readout[links].reshape(len(links), -1, PART_SIZE)
    traces = features.traces.reshape(len(features.traces), *readout.shape[:2]).swapaxes(0, 1)
    parts = convert_drives(traces @ readout, features.response)
    columns = effect.causes.searchsorted(effect.echo_causes)
    echo_weights = (columns == np.arange(len(links))[:, None]) * inference.weights.echoes[echoes]
    parts[..., RATE] += echo_weights @ features.echoes.T
    return parts


def compute_event_parts(
    inference: LinkInference, row: int, column: int, ages: np.ndarray, responses: np.ndarray
) -> np.ndarray:
    """Returns `[events, part size]`: what events of one cause add at `ages`, without any ending."""
    effect, (links, echoes) = (
        inference.effects[row],
        get_effect_indices(inference.params.graph, row),
    )
    traces = compute_traces(ages.astype(np.float32), inference.index.scales)
    parts = convert_drives((traces @ inference.readout[links[column]]).sum(axis=0), responses)
    if (is_own := effect.echo_causes == effect.causes[column]).any():
        lows, highs = effect.echo_ranges[is_own].T
        edges = np.union1d(lows, highs)
        is_inside = (edges[:, None] >= lows) & (edges[:, None] < highs)
        steps = is_inside @ (inference.weights.echoes[echoes[is_own]] / (highs - lows))
        parts[:, RATE] += steps[edges.searchsorted(ages, "right") - 1]  # The last step is 0.
    return parts


def compute_log_rates(
    parts: np.ndarray, baselines: np.ndarray, exponents: np.ndarray
) -> np.ndarray:
    """Returns `[points]`: log λ, given the `parts` `[points, part size]` of the whole history."""
    rates = baselines * np.exp(parts[:, ENDING]) + np.maximum(parts[:, RATE], 0)
    return np.log(np.maximum(rates, MIN_INTENSITY)) + compute_log_gate(parts[:, GATE], exponents)


def compute_parent_coefficients(
    parts: np.ndarray, latest: np.ndarray, backgrounds: np.ndarray, exponents: np.ndarray
) -> np.ndarray:
    """Returns coefficients whose product with an event's part is its probability as the parent.

    An event starts with its kernel's share of the rate before the gate. Causes are then added in
    the order of their latest events. One that multiplies the gate by ρ > 1 takes 1 − 1/ρ of the
    probability of the background and of the earlier causes, so the step that completes a
    conjunction is the parent. What is left to 1 is the probability of the background.

    Args:
      parts: `[causes, points, part size]`, summed over each cause's events.
      latest: `[causes, points]`, the time of each cause's latest event.
      backgrounds: `[points]`, after any ending.
      exponents: `[channels]`, of the gate.

    Returns:
      `[causes, points, part size]`.
    """
    order = np.argsort(latest, axis=0, kind="stable")[..., None]
    parts = np.take_along_axis(parts, order, axis=0)
    rates, inputs = parts[..., RATE].clip(0), parts[..., GATE].clip(0)
    totals = backgrounds + rates.sum(axis=0) + MIN_INTENSITY
    log_gates = compute_log_gate(inputs.cumsum(axis=0), exponents)
    log_ratios = np.diff(log_gates, axis=0, prepend=0).clip(0)
    retained = np.exp(log_ratios.cumsum(axis=0) - log_ratios.sum(axis=0)) / totals
    taken = -np.expm1(-log_ratios) * (backgrounds + rates.cumsum(axis=0) - rates) * retained
    # Within a cause, what it takes is shared out by the channels that raise the gate.
    slopes = exponents.clip(0) / (1 + inputs.cumsum(axis=0))
    coefficients = np.zeros(parts.shape)
    coefficients[..., RATE] = retained
    coefficients[..., GATE] = (
        slopes * (taken / ((slopes * inputs).sum(axis=-1) + MIN_INTENSITY))[..., None]
    )
    return np.take_along_axis(coefficients, order.argsort(axis=0), axis=0)


def attribute_causes(
    inference: LinkInference, row: int, points: Points
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the parts of one effect's causes, and their `compute_parent_coefficients`."""
    index, effect = inference.index, inference.effects[row]
    parts = compute_cause_parts(inference, row, effect.compute_features(index, points))
    latest = -np.stack([index.compute_latest_ages(kind, points) for kind in effect.causes])
    backgrounds = inference.get_baselines(effect.mark, points) * np.exp(
        inference.get_endings(points)
    )
    return parts, compute_parent_coefficients(
        parts, latest, backgrounds, inference.weights.exponents[row]
    )

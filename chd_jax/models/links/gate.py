"""The gate: a bounded factor on an effect's whole rate, for saturation, inhibition and synergy.

    gate = Π_c (1 + z_c)^exponent_c,    z_c = Σ_links Σ_traces input[link, trace, c] · trace

Inputs are positive, so the gate is 1 for an empty history, and each channel is monotone in it.
"""

import numpy as np

from chd_jax.data.stream import Array

CHANNELS = 4
_MIN_LOG_GATE, _MAX_LOG_GATE = -12.0, 5.0
_INITIAL_INPUT = 0.1  # The mean of each z before training.
_MIN_TRACE_UNIT = 0.05


def init_exponents() -> np.ndarray:
    """Returns `[channels]`. Pairs of channels cancel, so the gate starts at 1."""
    return np.array([-1.0, 1.0, -0.5, 0.5], np.float32)


def init_gate_inputs(mean_traces: np.ndarray) -> np.ndarray:
    """Returns `[causes, orders, scales, channels]`. One pair leans to fast scales, one to slow."""
    units = np.maximum(mean_traces, _MIN_TRACE_UNIT) * mean_traces.size
    units[:, 1:, -1] = np.inf  # The infinite scale has only order 0.
    tilts = np.linspace(-1, 1, mean_traces.shape[-1])[:, None] * [-1, -1, 1, 1]
    return _INITIAL_INPUT / units[..., None] * np.exp(tilts)


def compute_log_gate(inputs: Array, exponents: Array) -> Array:
    """Returns the log of the gate, for z `[..., channels]`, in NumPy or in JAX."""
    xp = inputs.__array_namespace__()
    # A sum from which events were subtracted may be a rounding error below 0.
    logs = xp.log(1 + xp.maximum(inputs, 0).astype(xp.float32))  # Far faster than log1p.
    unbounded = xp.einsum("...c,...c->...", logs, exponents.astype(xp.float32))
    bound = xp.where(unbounded > 0, xp.float32(_MAX_LOG_GATE), xp.float32(_MIN_LOG_GATE))
    return bound * xp.tanh(unbounded / bound)

"""Erlang traces, the basis of every kernel. The functions take NumPy or JAX arrays.

An event of age a leaves the trace (a/τ)ⁿ exp(−a/τ) / n! for each order n and time scale τ. Traces
are arrays `[orders, ..., scales]`. The last scale is infinite, so its order 0 counts the events.
"""

import math

import numpy as np

from chd_jax.data.observed_log import ObservedLog
from chd_jax.data.stream import Array

ORDERS = 3
INFINITE_SCALE = 1e30
_MAX_SCALES = 12
_SCALE_RATIO = 2.0  # Where `_MAX_SCALES` allows. With coarser shapes, siblings mend a kernel.
_FASTEST_QUANTILE = 0.01  # Of the gaps.
_LONGEST_DELAY = 300.0  # In mean gaps.
_MAX_EXPONENT = 40.0  # Traces are 0 from here on, which avoids slow subnormal numbers.


def choose_scales(log: ObservedLog) -> np.ndarray:
    """Returns time scales from the shortest gaps to the longest delay that `log` could show."""
    gaps = np.delete(log.durations, log.offsets[1:] - 1)
    fastest = np.quantile(gaps[gaps > 0], _FASTEST_QUANTILE)
    if log.neighbours:  # An effect across an edge can be faster than any within a sequence.
        _, channels, times = log.neighbours.list_entries(np.arange(len(log)), log.sequences)
        merged = np.diff(times)[np.diff(channels) == 0]
        if log.neighbours.adjacency is not None and merged.any():
            fastest = min(fastest, np.quantile(merged[merged > 0], _FASTEST_QUANTILE))
    fastest = max(fastest, log.tick)
    longest = (log.times[log.offsets[1:] - 1] - log.times[log.offsets[:-1]]).max()
    slowest = max(min(_LONGEST_DELAY * gaps.mean(), longest) / ORDERS, _SCALE_RATIO * fastest)
    count = min(math.ceil(math.log(slowest / fastest, _SCALE_RATIO)) + 1, _MAX_SCALES)
    return np.array([*np.geomspace(fastest, slowest, count), INFINITE_SCALE], np.float32)


def _compute_decays(ages: Array, scales: Array) -> tuple[Array, Array]:
    """Returns a/τ and exp(−a/τ), both `[..., scales]`. The first is 0 at the infinite scale."""
    xp = ages.__array_namespace__()
    x = ages[..., None] / scales
    x = xp.minimum(x, xp.full_like(x, _MAX_EXPONENT))  # NumPy does not vectorize a scalar bound.
    decays = xp.exp(-x)
    decays *= x < _MAX_EXPONENT
    x *= (scales < INFINITE_SCALE / 2).astype(x.dtype)
    return x, decays


def compute_traces(ages: Array, scales: Array) -> Array:
    """Returns `[orders, ..., scales]`: the traces of single events with `ages` `[...]`."""
    x, first = _compute_decays(ages, scales)
    second = first * x
    return x.__array_namespace__().stack([first, second, second * x / 2])


def decay_traces(traces: Array, elapsed: Array, scales: Array) -> Array:
    """Returns `traces` after the time `elapsed`. Each order feeds the higher ones."""
    x, decays = _compute_decays(elapsed, scales)
    fed = traces[0] * x
    decayed = x.__array_namespace__().stack(
        [traces[0], traces[1] + fed, traces[2] + (traces[1] + fed / 2) * x]
    )
    decayed *= decays
    return decayed


def accumulate_traces(
    times: np.ndarray, groups: np.ndarray, scales: np.ndarray, added: np.ndarray | None = None
) -> np.ndarray:
    """Returns `[orders, events, scales]`: each group's summed traces just after each event.

    Args:
      times: `[events]` float64, ascending.
      groups: `[events]`, ascending labels. Traces do not carry over between groups.
      scales: `[scales]`.
      added: the traces that each event adds, shaped as the result. By default, those of age 0.
    """

    def scan_traces(traces: np.ndarray, times: np.ndarray, groups: np.ndarray) -> None:
        """A prefix sum by odd-even reduction, which takes linear work and logarithmic depth."""
        if len(times) < 2:
            return
        gaps = np.diff(times).astype(np.float32)
        gaps[groups[1:] != groups[:-1]] = np.inf
        traces[:, 1::2] += decay_traces(traces[:, :-1:2], gaps[::2], scales)
        scan_traces(traces[:, 1::2], times[1::2], groups[1::2])
        traces[:, 2::2] += decay_traces(traces[:, 1:-1:2], gaps[1::2], scales)

    traces = np.zeros((ORDERS, len(times), len(scales)), np.float32)
    traces += compute_traces(np.zeros(1, np.float32), scales) if added is None else added
    scan_traces(traces, times, groups)
    return traces

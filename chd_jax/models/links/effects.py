"""The links into one mark, and the rate that they add at any point of a log."""

import dataclasses
import functools
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse

from chd_jax.data.observed_log import DAY_SECONDS, ObservedLog, Points
from chd_jax.data.stream import Array
from chd_jax.models.links.basis import INFINITE_SCALE, ORDERS, accumulate_traces, compute_traces
from chd_jax.models.links.history import HistoryIndex
from chd_jax.models.links.profiles import WEEKDAYS, Calendar, Profiles

HOURS = 24
HOUR_EDGES = np.arange(HOURS + 1, dtype=np.int32) * 3_600_000
_HOUR_SECONDS = DAY_SECONDS / HOURS
_CHUNK_SIZE = 2**17  # Points times causes whose traces are in memory at once.


def is_slow(scales: Array, time_unit: Array) -> Array:
    """Returns whether the response calendar applies to each scale, for `time_unit` in seconds.

    An effect that follows within minutes comes at any hour at which its cause does. One that takes
    days waits for office hours.
    """
    return scales * time_unit >= _HOUR_SECONDS


class Features(NamedTuple):
    """What the history of some points holds for one effect."""

    traces: np.ndarray  # [points, causes, orders, scales]
    echoes: np.ndarray  # [points, echoes]
    response: np.ndarray  # [points], the factor on slow kernels.


@dataclasses.dataclass(frozen=True, eq=False)
class Effect:
    """A mark and its additive kernels. Weights are mean numbers of children for each cause event.

    Attributes:
      mark: the mark whose rate they raise.
      causes: `[causes]`, ascending kinds.
      weights: `[causes, orders, scales]`, of the Erlang densities.
      echo_causes: `[echoes]`, the kind of each uniform density on a narrow range of delays.
      echo_ranges: `[echoes, 2]`, the lowest and highest delay.
      echo_weights: `[echoes]`.
      response: the factors on slow kernels. They have one row, and a cell for each hour.
    """

    mark: int
    causes: np.ndarray
    weights: np.ndarray
    echo_causes: np.ndarray
    echo_ranges: np.ndarray
    echo_weights: np.ndarray
    response: Profiles

    @classmethod
    def create_unlinked(cls, mark: int, scale_count: int) -> Self:
        kinds, weights = np.zeros(0, int), np.zeros((0, ORDERS, scale_count))
        calendar = Calendar(HOUR_EDGES, np.ones((1, HOURS)), np.ones((1, WEEKDAYS)))
        response = Profiles(np.zeros(1, int), calendar, np.zeros(0), np.ones((1, 1)))
        return cls(mark, kinds, weights, kinds, np.zeros((0, 2)), np.zeros(0), response)

    @classmethod
    def create_placeholder(cls, scale_count: int) -> Self:
        """Returns an effect with one link of weight 0, since parameters cannot be empty arrays."""
        return cls.create_unlinked(0, scale_count).add_causes(np.zeros(1))

    def add_causes(self, kinds: np.ndarray) -> Self:
        """Returns the effect with links from `kinds` too. New links have weights of 0."""
        causes = np.union1d(self.causes, kinds).astype(int)
        weights = np.zeros((len(causes), *self.weights.shape[1:]))
        weights[causes.searchsorted(self.causes)] = self.weights
        return dataclasses.replace(self, causes=causes, weights=weights)

    def compute_bump_labels(self) -> np.ndarray:
        """Returns `[echoes]`: the index of each echo's run of adjacent echoes of one cause."""
        order = np.lexsort((self.echo_ranges[:, 0], self.echo_causes))
        causes, (lows, highs) = self.echo_causes[order], self.echo_ranges[order].T
        is_first = (causes != np.roll(causes, 1)) | (lows != np.roll(highs, 1))
        return is_first.cumsum()[order.argsort()] - 1

    def get_response(self, log: ObservedLog, points: Points) -> np.ndarray:
        if not log.dated:
            return np.ones(len(points.stop), np.float32)
        return self.response.get_factors(0, log.get_clock(points)).astype(np.float32)

    def compute_features(self, index: HistoryIndex, points: Points) -> Features:
        return Features(
            index.compute_traces(self.causes, points),
            index.compute_echo_densities(self.echo_causes, self.echo_ranges, points),
            self.get_response(index.log, points),
        )

    def sum_kernels(self, index: HistoryIndex, features: Features) -> np.ndarray:
        """Returns `[2, points]`: the rate from fast kernels and echoes, and from slow kernels."""
        slow = is_slow(index.scales, index.log.scale * index.log.dated)
        readout = (self.weights / index.scales).astype(np.float32)[..., None] * np.stack(
            [~slow, slow], 1
        )
        traces = features.traces.reshape(len(features.traces), self.weights.size)
        fast_rates, slow_rates = (traces @ readout.reshape(-1, 2)).T
        return np.stack(
            [fast_rates + features.echoes @ self.echo_weights, slow_rates * features.response]
        )

    def compute_excitation(self, index: HistoryIndex, points: Points) -> np.ndarray:
        """Returns `sum_kernels` for any number of points, in bounded memory."""
        size = _CHUNK_SIZE // max(len(self.causes), 1)
        chunks = (points.take(slice(x, x + size)) for x in range(0, len(points.stop), size))
        rates = [self.sum_kernels(index, self.compute_features(index, x)) for x in chunks]
        return np.concatenate([np.zeros((2, 0)), *rates], axis=1)


class KernelExposures:
    """How much of each kernel's mass, summed over the events of its cause, was observed."""

    def __init__(self, index: HistoryIndex) -> None:
        self._index = index
        self.get_masses = functools.cache(self._compute_masses)
        self.get_hourly_shares = functools.cache(self._compute_hourly_shares)
        self._drift_cache = np.zeros(0), dict[int, np.ndarray]()

    def get_drift_shares(self, kind: int, edges: np.ndarray) -> np.ndarray:
        """Returns `[orders, scales, cells]`: how the mass spreads over the cells of a drift."""
        cached_edges, shares = self._drift_cache  # One tuple, since threads share it.
        if edges is not cached_edges:
            self._drift_cache = edges, (shares := {})
        if kind not in shares:
            shares[kind] = self._compute_drift_shares(kind, edges)
        return shares[kind]

    def get_echo_masses(self, effect: Effect) -> np.ndarray:
        """Returns `[echoes]`."""
        masses = [
            np.clip((self._get_remaining_times(kind) - low) / (high - low), 0, 1).sum()
            for kind, (low, high) in zip(effect.echo_causes, effect.echo_ranges, strict=True)
        ]
        return np.array(masses)

    def _get_remaining_times(self, kind: int) -> np.ndarray:
        log, events = self._index.log, self._index.get_events(kind)
        return log.ends[log.sequences[events]] - log.times[events]

    def _compute_masses(self, kind: int) -> np.ndarray:
        """Returns `[orders, scales]`."""
        log = self._index.log
        if self._index.is_neighbour_kind(kind):
            first, stop = log.offsets[:-1], log.offsets[1:]
            bounds = Points(first, stop, log.ends), Points(first, first, log.times[first])
            after, before = (self._index.integrate_kernels(kind, x).sum(axis=0) for x in bounds)
            return np.maximum(after - before, 0)
        remaining = self._get_remaining_times(kind)
        unobserved = compute_traces(remaining, self._index.scales).sum(axis=1).cumsum(axis=0)
        return np.maximum(len(remaining) - unobserved, 0)

    def _compute_drift_shares(self, kind: int, edges: np.ndarray) -> np.ndarray:
        """Each event adds its traces, and the end of its sequence removes what is left of them."""
        log, scales = self._index.log, self._index.scales
        begins, remaining = log.clock[self._index.get_events(kind)], self._get_remaining_times(kind)
        added, left = np.zeros((2, len(edges) + 1, ORDERS, len(scales)))
        for sign, ages in ((1, 0 * remaining), (-1, remaining)):
            clock = begins + ages * log.scale
            cells = edges.searchsorted(clock, "right")
            membership = scipy.sparse.csr_array(
                (np.full(len(cells), sign), (cells, np.arange(len(cells)))),
                (len(added), len(cells)),
            )
            until_edge = (np.append(edges, np.inf)[cells] - clock) / log.scale
            for total, x in ((added, ages), (left, ages + until_edge)):
                traces = compute_traces(x.astype(np.float32), scales)
                total += np.stack([membership @ y for y in traces], axis=1)
        times = np.append(edges / log.scale, INFINITE_SCALE)
        left = accumulate_traces(times, 0 * times, scales, left.swapaxes(0, 1))
        # A kernel's mass that is still to come is the sum of the traces up to its order.
        masses = (added.swapaxes(0, 1) - np.diff(left, axis=1, prepend=0)).cumsum(axis=0).clip(0)
        return (masses / (masses.sum(axis=1, keepdims=True) + 1e-9)).swapaxes(1, 2)

    def _compute_hourly_shares(self, kind: int) -> np.ndarray:
        """Returns `[orders, scales, weekdays, hours]`: how the mass spreads over the week."""
        log, size = self._index.log, WEEKDAYS * HOURS
        hours = (log.clock[self._index.get_events(kind)] // _HOUR_SECONDS % size).astype(int)
        spectrum = np.fft.rfft(np.bincount(hours, minlength=size) / max(len(hours), 1))
        frequencies = 2 * np.pi * np.fft.rfftfreq(size, _HOUR_SECONDS / log.scale)
        transfer = 1 / (1 + 1j * frequencies * self._index.scales[:, None])
        transfers = transfer ** np.arange(1, ORDERS + 1)[:, None, None]
        shares = np.fft.irfft(spectrum * transfers, size).clip(0)
        return shares.astype(np.float32).reshape(ORDERS, -1, WEEKDAYS, HOURS)

"""The points at which a replay may add an event.

The background proposes events, and so does the kernel of each observed or added event. A proposal's
weight is 1 over its sampling rate, as a multiple of its source's rate. The thinning is exact where
the sampling rate is at least the rate of added events, and elsewhere it keeps the mean.
"""

import dataclasses
from typing import NamedTuple, Self

import numpy as np

from chd_jax.counterfactual.replay_model import ReplayModel, compute_gate_bounds, iter_cause_parts
from chd_jax.counterfactual.segments import get_positions
from chd_jax.counterfactual.support import estimate_max_lifetime
from chd_jax.models.links.background import Background
from chd_jax.models.links.basis import ORDERS, compute_traces
from chd_jax.models.links.effects import is_slow
from chd_jax.models.links.sampling import IntegralSampler
from chd_jax.scoring.candidates import NO_PARENT

_MIN_SAMPLING_RATE = 0.15
_MAX_TICKS_OF_COUNT = 1.5
_DELAY_BINS, _PROBES_PER_BIN = 24, 4


class Proposals(NamedTuple):
    """Fields are `[proposals]`."""

    times: np.ndarray  # On the axis of the log's `times`.
    marks: np.ndarray
    weights: np.ndarray
    columns: np.ndarray  # As in `Reads`.
    parents: np.ndarray  # An event, the log's length plus a proposal, or `NO_PARENT`.

    def take(self, index: np.ndarray) -> Self:
        return type(self)(*(field[index] for field in self))

    @classmethod
    def from_parts(cls, parts: list[Self]) -> Self:
        empty = (np.zeros(0, dtype) for dtype in (float, int, float, int, int))
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))


class _Terms(NamedTuple):
    """Erlang densities and echoes, sorted by source. Fields are `[terms]`."""

    sources: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    masses: np.ndarray  # Children for each parent.
    shapes: np.ndarray  # Of a Gamma density, or 0 for a uniform one.
    offsets: np.ndarray  # A delay is the offset plus the width times a draw.
    widths: np.ndarray


class Proposer:
    """Draws proposals of the marks whose rate a replay can change, at each one's high gate."""

    def __init__(
        self, model: ReplayModel, is_affected: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._model, self._rng = model, rng
        inference, graph = model.inference, model.inference.params.graph
        is_used = is_affected[graph.effect_marks]
        masses = inference.weights.kernels[graph.effect_links] * is_used[:, None, None, None]
        masses[..., -1] = 0  # The infinite scale has no density.
        self._row_masses = masses.sum(axis=(2, 3))
        # Slow kernels under a response that is not flat are drawn by `_draw_timed_children`.
        tables = ((*x.response.calendar[1:], x.response.drift) for x in inference.effects)
        is_timed = np.array([any((x != 1).any() for x in table) for table in tables])
        self._timed_masses = (
            masses * is_timed[:, None, None, None] * is_slow(graph.scales, graph.time_unit)
        )
        self._background, self._deadlines = _remove_endings(inference.background)
        rows, rates = inference.effect_rows, inference.background.model.rates * is_affected
        rates = rates * np.where(rows >= 0, inference.weights.base[rows], 1)
        self._background_rates = rates * model.high_gates[rows]
        self._response_tables: dict[int, tuple[np.ndarray, np.ndarray]] = {}

        masses -= self._timed_masses
        rows, columns, orders, scales = indices = np.nonzero(masses)
        smooth = rows, columns, masses[indices], orders + 1.0, 0.0 * rows, graph.scales[scales]
        rows, columns, echoes = np.nonzero(
            model.params.echo_densities[:-1] * is_used[:, None, None]
        )
        echoes = graph.effect_echoes[rows, echoes]
        lows, highs = graph.echo_ranges[echoes].T
        sharp = rows, columns, inference.weights.echoes[echoes], 0 * lows, lows, highs - lows
        np.add.at(self._row_masses, (rows, columns), sharp[2])
        fields = [*map(np.append, smooth, sharp)]
        sources = model.params.slots[fields[0], fields[1]]
        order = np.argsort(sources, kind="stable")
        terms = _Terms(sources[order], *(field[order] for field in fields))
        # Events of one tick cannot inhibit each other, so there an echo's weight is a plain count.
        is_counted = (terms.shapes == 0) & (
            terms.widths <= _MAX_TICKS_OF_COUNT * inference.log.tick
        )
        self._terms, self._counts = (
            _Terms(*(x[y] for x in terms)) for y in (~is_counted, is_counted)
        )

    def estimate_background_count(self) -> float:
        """Returns about how many proposals the background gives over the whole log."""
        return float(self._background_rates @ self._background.compute_mark_masses())

    def estimate_child_count(self, times: np.ndarray, kinds: np.ndarray) -> float:
        """Returns about how many proposals `draw_children` gives for these points."""
        model, graph = self._model, self._model.inference.params.graph
        counts = np.bincount(graph.kind_sources[kinds], minlength=len(graph.source_kinds) + 1) * 1.0
        if neighbours := (log := model.inference.log).neighbours:
            sources = graph.kind_sources[kinds + model.inference.index.own_kind_count]
            sequences = log.sequences[log.times.searchsorted(times, "right") - 1]
            counts += np.bincount(sources, neighbours.count_neighbours(sequences), len(counts))
        return float(
            (self._row_masses * counts[model.params.slots[:-1]]).sum(axis=1) @ model.high_gates[:-1]
        )

    def draw_first_generation(
        self, is_replayed: np.ndarray, is_parent: np.ndarray, is_sparse: bool
    ) -> Proposals:
        """Returns the proposals of the background and of observed events.

        Args:
          is_replayed: `[events]`, whether the interval after each event is replayed.
          is_parent: `[events]`, whether each can have children in those intervals.
          is_sparse: whether to expect a gate above 1 only where deleting one cause gives that.
        """
        inference, log = self._model.inference, self._model.inference.log
        events = np.flatnonzero(is_parent)
        children = self.draw_children(events, log.times[events], log.kinds[events], is_replayed)
        proposals = Proposals.from_parts([children, self._draw_background(is_replayed)])

        # These sources add events only as far as the gate, or the lack of an ending, raises a rate.
        points = log.find_points(proposals.times)
        survivals = np.exp(inference.get_endings(points) * (proposals.parents == NO_PARENT))
        rises = 1 - survivals
        for row, indices, parts, _ in iter_cause_parts(inference, proposals.marks, points):
            gates, highest = compute_gate_bounds(parts, inference.weights.exponents[row])
            rises[indices] = (
                np.maximum(highest, 1 if is_sparse else self._model.high_gates[row])
                - gates * survivals[indices]
            )
        shares = np.minimum((rises + _MIN_SAMPLING_RATE) * proposals.weights, 1)
        is_kept = self._rng.random(len(shares)) < shares
        return proposals._replace(weights=proposals.weights / shares).take(is_kept)

    def draw_children(
        self, parents: np.ndarray, times: np.ndarray, kinds: np.ndarray, is_replayed: np.ndarray
    ) -> Proposals:
        """Returns the children, within the replayed intervals, of the points with ids `parents`."""
        inference, log = self._model.inference, self._model.inference.log
        graph, latest = inference.params.graph, log.times.searchsorted(times, "right") - 1
        clock, sequences = (
            log.clock[latest] + (times - log.times[latest]) * log.scale,
            log.sequences[latest],
        )
        children = self._draw_delays(graph.kind_sources[kinds], clock, np.ones(len(kinds)))
        origins, child_times = children.parents, times[children.parents] + children.times
        is_observed = (child_times > times[origins]) & (child_times < log.ends[sequences[origins]])
        parts = [children._replace(times=child_times).take(is_observed)]
        if log.neighbours:
            sources = graph.kind_sources[kinds + inference.index.own_kind_count]
            children = self._draw_delays(sources, clock, log.neighbours.count_neighbours(sequences))
            receivers = log.neighbours.draw_neighbours(sequences[children.parents], self._rng)
            shared_times = get_positions(log, times[children.parents]) + children.times
            child_times = log.convert_shared_times(receivers, shared_times)
            parts.append(children._replace(times=child_times).take(~np.isnan(child_times)))
        children = Proposals.from_parts(parts)
        is_kept = is_replayed[log.times.searchsorted(children.times) - 1]
        return children._replace(parents=parents[children.parents]).take(is_kept)

    def _draw_delays(
        self, sources: np.ndarray, clock: np.ndarray, readers: np.ndarray
    ) -> Proposals:
        """Returns the children of parents that act on `readers` sequences each.

        Their `times` are delays, and their `parents` are indices into the arguments.
        """
        draws = [self._draw_untimed_children(sources, readers)]
        for row, column in np.argwhere(self._timed_masses.any(axis=(2, 3))).tolist():
            if len(own := np.flatnonzero(sources == self._model.params.slots[row, column])):
                origins, delays = self._draw_timed_children(row, column, clock[own], readers[own])
                draws.append((own[origins], delays, 0 * origins + row, 0 * origins + column))
        weights = [1 / self._model.high_gates[rows] for _, _, rows, _ in draws]
        for source, row, column, mass, _, offset, width in zip(*self._counts, strict=True):
            origins = np.flatnonzero(sources == source)
            fields = offset + width / 2, row, column, mass
            delays, rows, columns, masses = (np.full(len(origins), x) for x in fields)
            draws.append((origins, delays, rows, columns))
            weights.append(masses)
        origins, delays, rows, columns = map(np.concatenate, zip(*draws, strict=True))
        marks = self._model.inference.params.graph.effect_marks[rows]
        return Proposals(delays, marks, np.concatenate(weights), columns, origins)

    def draw_kinds(self, marks: np.ndarray) -> np.ndarray:
        """Returns the kind of a random event of each mark, or the mark if the log has none."""
        inference, groups = self._model.inference, self._model.inference.events_by_mark
        if inference.index.own_kind_count == len(groups):
            return marks
        counts = np.array([len(events) for events in groups])
        positions = (counts.cumsum() - counts)[marks] + self._rng.integers(counts[marks].clip(1))
        events = np.concatenate([*groups, [0]])[positions]
        return np.where(counts[marks] > 0, inference.log.kinds[events], marks)

    def _draw_untimed_children(
        self, sources: np.ndarray, readers: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Returns each child's index into `sources`, its delay, and its link's row and column."""
        terms, rng = self._terms, self._rng
        cumulative = np.append(0, np.cumsum(self._model.high_gates[terms.rows] * terms.masses))
        lows, highs = cumulative[terms.sources.searchsorted([sources, sources + 1])]
        origins = np.repeat(np.arange(len(sources)), rng.poisson((highs - lows) * readers))
        chosen = cumulative[1:-1].searchsorted(rng.uniform(lows[origins], highs[origins]), "right")
        shapes = terms.shapes[chosen]
        draws = np.where(shapes > 0, rng.gamma(shapes.clip(1, ORDERS)), rng.random(len(chosen)))
        delays = terms.offsets[chosen] + terms.widths[chosen] * draws
        return origins, delays, terms.rows[chosen], terms.columns[chosen]

    def _draw_timed_children(
        self, row: int, column: int, clock: np.ndarray, readers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the index into `clock` and the delay of each child of one link's slow kernels.

        A response can be hundreds on the day of a batch. So times are drawn from the response,
        under a step function that bounds the kernel, and are then thinned to the kernel.
        """
        inference, log, rng = self._model.inference, self._model.inference.log, self._rng
        scales, masses = inference.index.scales, self._timed_masses[row, column]
        if row not in self._response_tables:
            response, end = inference.effects[row].response, log.clock + log.durations * log.scale
            grid = response.build_grid(log.clock.min(), end.max(), log.dated)
            self._response_tables[row] = grid, response.integrate_factors(grid)[0]
        grid, integral = self._response_tables[row]

        def compute_densities(delays: np.ndarray) -> np.ndarray:
            return np.einsum("ons,os->n", compute_traces(delays, scales), masses / scales)

        used = scales[masses.any(axis=0)]
        probes = np.geomspace(used[0] / 4, 16 * used[-1], _DELAY_BINS * _PROBES_PER_BIN + 1)
        probes[0] = 0
        densities = compute_densities(probes)
        peaks: np.ndarray = densities[1:].clip(min=densities[:-1])
        bounds = peaks.reshape(_DELAY_BINS, -1).max(axis=1)
        cumulative = np.interp(
            clock[:, None] + probes[::_PROBES_PER_BIN] * log.scale, grid, integral
        )
        expected = np.diff(cumulative).clip(0) * (bounds * self._model.high_gates[row] / log.scale)
        counts = rng.poisson(expected * readers[:, None]).ravel()
        origins, bins = np.divmod(np.repeat(np.arange(len(counts)), counts), _DELAY_BINS)
        lows, highs = cumulative[origins, bins], cumulative[origins, bins + 1]
        times = np.interp(rng.uniform(lows, highs), integral, grid)
        delays = np.maximum(times - clock[origins], 0) / log.scale
        is_kept = rng.uniform(0, bounds[bins]) < compute_densities(delays)
        return origins[is_kept], delays[is_kept]

    def _draw_background(self, is_replayed: np.ndarray) -> Proposals:
        """Returns proposals of the background as it would be if no event had ended a sequence."""
        model, inference, rng = self._model, self._model.inference, self._rng
        activity = self._background.activity
        activity = activity._replace(mean=activity.mean * is_replayed)
        background = dataclasses.replace(self._background, activity=activity)
        rows, profile_rows = inference.effect_rows, background.model.profiles.rows
        counts = rng.poisson(self._background_rates * background.compute_mark_masses())
        sampler, parts = IntegralSampler(inference.index, background), []
        for row in np.unique(profile_rows[counts > 0]).tolist():
            marks = np.repeat(np.arange(len(counts)), counts * (profile_rows == row))
            times = sampler.draw_background(row, len(marks), rng)
            times = times[times < self._deadlines[inference.log.times.searchsorted(times) - 1]]
            marks = rng.permutation(marks)[: len(times)]
            columns, parents = (
                np.full(len(marks), x) for x in (model.params.slots.shape[1], NO_PARENT)
            )
            parts.append(
                Proposals(times, marks, 1 / model.high_gates[rows[marks]], columns, parents)
            )
        return Proposals.from_parts(parts)


def _remove_endings(background: Background) -> tuple[Background, np.ndarray]:
    """Returns the background had no event ended a sequence, and `[intervals]`, when each ends.

    A sequence that did end resumes only up to `estimate_max_lifetime`. The log has next to no
    older one, and its background could otherwise fill years of silence.
    """
    log, is_ended = background.log, background.summed_endings < 0
    if not is_ended.any():
        return background, np.full(len(log), np.inf)
    births, lasts = log.times[log.offsets[log.sequences]], log.offsets[1:] - 1
    deadlines = np.where(is_ended, births + estimate_max_lifetime(background), np.inf)
    log = dataclasses.replace(log, ends=deadlines[lasts].clip(log.times[lasts], log.ends))
    activity = background.activity
    resumed = dataclasses.replace(
        background,
        log=log,
        masses=background.model.profiles.integrate_intervals(log),
        summed_endings=np.zeros(len(log)),
        activity=activity._replace(mean=activity.mean * (log.times < deadlines)),
    )
    return resumed, deadlines

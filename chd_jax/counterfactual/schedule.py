"""Arranges the points of some segments of a log as the steps of `replay_steps`."""

from typing import NamedTuple

import jax
import numpy as np

from chd_jax.counterfactual.pairs import find_pairs
from chd_jax.counterfactual.replay import Pairs, Reads, Writes
from chd_jax.counterfactual.replay_model import ReplayModel, iter_cause_parts
from chd_jax.data.observed_log import Points
from chd_jax.scoring.link_parts import GATE, PART_SIZE, RATE


class ReplayPoints(NamedTuple):
    """Observed events and proposals. Fields are `[points]`, by segment and then by position."""

    segments: np.ndarray
    ids: np.ndarray  # As in `Proposals.parents`.
    times: np.ndarray  # On the axis of the log's `times`.
    positions: np.ndarray  # From `get_positions`.
    marks: np.ndarray
    kinds: np.ndarray
    scenarios: np.ndarray  # These three are as in `Reads`.
    weights: np.ndarray
    columns: np.ndarray
    parents: np.ndarray


def build_steps(
    model: ReplayModel, points: ReplayPoints, length: int
) -> tuple[Reads, Writes, np.ndarray, int]:
    """Returns `length` reads and writes, the step that reads each point, and the steps in use.

    An event is written only after all events of its tick were read, so that they stay simultaneous.
    `length` must exceed the number of points, with each observed event counted twice.
    """
    inference, params, log = model.inference, model.params, model.inference.log
    graph, endings = inference.params.graph, inference.background_model.endings
    count, is_observed = len(points.ids), points.ids < len(log)
    at, events = log.find_points(points.times), points.ids[is_observed]
    is_scored = log.stops[events] > log.offsets[log.sequences[events]]
    scored = np.flatnonzero(is_observed)[is_scored]
    at = Points(at.first, at.stop, at.times.copy())
    for field, values in zip(at, log.get_points(events[is_scored]), strict=True):
        field[scored] = values
    unscored = np.flatnonzero(is_observed)[~is_scored]
    sequences = log.sequences.take(points.ids[unscored])
    at.first[unscored] = at.stop[unscored] = log.offsets[sequences]

    # Segments can overlap in the log, so each is moved behind the one before it.
    is_first = np.diff(points.segments, prepend=-1) != 0
    gaps: np.ndarray = 1 + 2 * log.tick - np.diff(points.positions, prepend=points.positions[0])
    shifts = (gaps * is_first).cumsum() + (points.positions - points.times)
    slots = graph.kind_sources[points.kinds]
    is_source = (slots < len(graph.source_kinds)) | (endings[points.kinds] < 0)
    written = np.flatnonzero(is_source & (log.neighbours is None))
    read_times, write_times = at.times + shifts, (points.times + shifts)[written]
    order = np.argsort(np.append(read_times, write_times), kind="stable")
    is_write = order >= count
    steps = np.empty(len(order), int)
    opens_step = is_write.copy()
    opens_step[0] = True
    opens_step[1:] |= ~is_write[:-1]
    steps[order] = opens_step.cumsum() - 1
    read_steps, write_steps = steps[:count], steps[count:]

    keys = slots[written].astype(int) * length + write_steps
    by_slot = np.argsort(keys)
    keys, by_slot = np.append(-1, keys[by_slot]), np.append(-1, by_slot)
    write_segments = np.append(points.segments[written], -1)
    padded_times, padded_steps = np.append(write_times, -np.inf), np.append(write_steps, -1)

    def find_writes(slots: np.ndarray, steps: np.ndarray, segments: np.ndarray) -> np.ndarray:
        """Returns the latest write to each slot up to each step, in the same segment, or −1."""
        positions = keys.searchsorted(slots.astype(int) * length + steps, "right") - 1
        found = by_slot[positions]
        is_valid = (keys[positions] // length == slots) & (write_segments[found] == segments)
        return np.where(is_valid, found, -1)

    rows, segments = inference.effect_rows[points.marks], points.segments
    latest = find_writes(params.slots[rows], read_steps[:, None], segments[:, None])
    previous = find_writes(slots[written], write_steps - 1, segments[written])
    echo_steps = np.full((count, graph.effect_echoes.shape[1], 2), -1)
    echoing, columns = np.nonzero(params.echo_densities.any(axis=1)[rows])
    echoes = graph.effect_echoes[rows[echoing], columns]
    bounds = read_times[echoing, None] - graph.echo_ranges[echoes]
    limits = padded_steps[write_times.searchsorted(bounds, "right") - 1]
    limits = limits.clip(max=read_steps[echoing, None])
    echo_slots = graph.kind_sources[graph.echo_causes[echoes]]
    echo_writes = find_writes(echo_slots[:, None], limits, segments[echoing, None])
    echo_steps[echoing, columns] = padded_steps[echo_writes]

    totals, responses = np.zeros((*latest.shape, PART_SIZE)), np.ones(count)
    for _, indices, parts, response in iter_cause_parts(inference, points.marks, at):
        totals[indices, : len(parts)], responses[indices] = parts.swapaxes(0, 1), response

    # A parent outside the segment is as in the log: present if it was observed, and else absent.
    stride = max(points.ids.max(), len(log)) + 2
    point_keys = segments * stride + points.ids
    by_id = np.argsort(point_keys)

    def find_steps(ids: np.ndarray, segments: np.ndarray) -> np.ndarray:
        keys = segments * stride + ids
        found = by_id.take(point_keys[by_id].searchsorted(keys), mode="clip")
        return np.where(point_keys[found] == keys, read_steps[found], -1)

    pairs = None
    if log.neighbours:
        earlier, columns, parts = find_pairs(inference, points.marks, at, totals)
        pairs = Pairs(find_steps(earlier, segments[:, None]), columns, parts)
    weights = np.where(is_observed, 0, points.weights)
    weights[is_observed if log.neighbours else scored] = 1  # A neighbour can cause a first event.
    is_read = (latest >= 0) & params.readouts.any(axis=(2, 3, 4, 5))[rows]
    is_echoing = echo_steps[..., 0] != echo_steps[..., 1]
    echo_order = np.argsort(~is_echoing, axis=1, kind="stable")
    reads = Reads(
        id=points.ids,
        row=rows,
        ages=read_times[:, None] - padded_times[latest],
        columns=np.argsort(~is_read, axis=1, kind="stable"),
        cause_count=is_read.sum(axis=1),
        echoes=echo_order,
        echo_count=is_echoing.sum(axis=1),
        echo_steps=np.take_along_axis(echo_steps, echo_order[..., None], axis=1),
        cause_rates=totals[..., RATE],
        gate_inputs=totals[..., GATE].sum(axis=1),
        baseline=inference.get_baselines(points.marks, at),
        ending=inference.get_endings(at),
        response=responses,
        scenario=points.scenarios,
        is_observed=is_observed,
        is_first=is_first,
        weight=weights,
        column=points.columns,
        parent_step=find_steps(points.parents, segments),
        is_parent_observed=points.parents < len(log),
        pairs=pairs,
    )
    writes = Writes(
        slot=slots[written],
        age=write_times - padded_times[previous],
        read_step=read_steps[written],
        ending=endings[points.kinds[written]],
    )
    return (
        jax.tree.map(lambda x: _pad_field(x, read_steps, length), reads),
        jax.tree.map(lambda x: _pad_field(x, write_steps, length), writes),
        read_steps,
        int(steps.max()) + 1,
    )


def _pad_field(values: np.ndarray, steps: np.ndarray, length: int) -> np.ndarray:
    """Returns `[length, ...]` in 32 bits. The other steps get index −1, weight 0 and False."""
    padding = {"i": np.int32(-1), "f": np.float32(0), "b": np.False_}[values.dtype.kind]
    field = np.full((length, *values.shape[1:]), padding)
    field[steps] = values
    return field

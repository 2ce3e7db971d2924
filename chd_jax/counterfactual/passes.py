"""The passes of a replay: their points in time order, and the calls that replay them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from chd_jax.counterfactual.proposal_tree import ProposalTree
from chd_jax.counterfactual.replay import replay_steps
from chd_jax.counterfactual.replay_model import ReplayModel
from chd_jax.counterfactual.schedule import ReplayPoints, build_steps
from chd_jax.counterfactual.segments import get_positions
from chd_jax.data.indexing import expand_ranges
from chd_jax.data.observed_log import ObservedLog
from chd_jax.runtime.progress import create_progress_bar
from chd_jax.runtime.threads import map_in_threads
from chd_jax.scoring.candidates import NO_PARENT

_MAX_PASSES = 24
_JOB_LENGTH = 2**14  # Steps in one call, unless a segment needs more.
_MIN_JOB_COUNT = 8  # So that the threads finish together.
_MIN_GROWTH_BASE = 100  # Events, so that `max_growth` leaves room in a short sequence.


class Limits(NamedTuple):
    """How much work a replay does.

    Attributes:
      max_points: about how many events and proposals all passes visit. Past that, a sample of the
        sequences stands for all.
      max_growth: a replay is stopped once it has added this multiple of the observed events and
        first-generation proposals that it covers.
      min_segments: expected in a sample for each scenario, however many events that takes.
      tolerance: the share of a scenario's changes that may be added events without children.
      max_work_ratio: the points of all passes, over those of the first or 1/8 of `max_points`.
    """

    max_points: int = 400_000
    max_growth: float = 20.0
    min_segments: int = 30
    tolerance: float = 0.005
    max_work_ratio: float = 4.0


class Scenarios(NamedTuple):
    """What is prevented in each scenario. The arrays hold a scenario, or −1."""

    scenario_count: int
    by_event: np.ndarray  # [events]
    by_mark: np.ndarray  # [marks]. The replay adds no event of such a mark either.


class ChangedPoints(NamedTuple):
    """The points that some world changes. The first two fields are `[points]`."""

    segments: np.ndarray
    indices: np.ndarray  # Among the `ReplayPoints`.
    changes: np.ndarray  # [points, scenarios, samples]


def iter_passes(
    model: ReplayModel,
    scenarios: Scenarios,
    events: np.ndarray,
    tree: ProposalTree,
    bounds: np.ndarray,
    limits: Limits,
    seed: int,
) -> Iterator[tuple[ReplayPoints, ChangedPoints, np.ndarray]]:
    """Replays each segment until the events that it adds have had their children.

    Args:
      model: from `create_log_model`.
      scenarios: what is prevented.
      events: the observed events that can change.
      tree: the proposals, which this expands.
      bounds: `[3, segments]`, the positions at which each begins, begins to count, and ends.
      limits: on the work.
      seed: of all random draws.

    Yields:
      A pass's points, those of its changes that are final, and whether each scenario ran away.
    """
    log, count = model.inference.log, scenarios.scenario_count
    active, work = np.arange(bounds.shape[1]), list[int]()
    is_runaway, change_counts = np.zeros(count, bool), np.zeros(count)
    for pass_index in range(_MAX_PASSES):
        points = _merge_points(log, scenarios, events, tree)
        begins, _, ends = points.positions.searchsorted(bounds)
        rows, is_stopped = _replay_segments(
            model, count, points, active, begins, ends, limits.max_growth, seed
        )
        ids, means = points.ids[rows.indices], rows.changes.mean(axis=2)
        is_open, is_runaway = tree.is_unexpanded(ids), is_runaway | is_stopped
        tolerances = limits.tolerance * (change_counts + np.abs(means).sum(axis=0))
        is_unfinished = (means[is_open].sum(axis=0) > tolerances) & ~is_runaway
        parents = np.unique(ids[is_open & means[:, is_unfinished].any(axis=1)])
        work.append(int((ends - begins)[active].sum()))
        budget, active = limits.max_work_ratio * max(limits.max_points / 8, work[0]), active[:0]
        if (
            pass_index == _MAX_PASSES - 1
            or max(sum(work), tree.estimate_child_count(parents)) > budget
        ):
            is_runaway |= is_unfinished
        elif len(parents):
            positions = np.sort(get_positions(log, tree.expand_points(parents)))
            firsts, _, stops = positions.searchsorted(bounds)
            active = np.flatnonzero(stops > firsts)
        is_final = points.positions[rows.indices] >= bounds[1, rows.segments]
        is_final &= ~np.isin(rows.segments, active)
        change_counts += np.abs(means[is_final]).sum(axis=0)
        yield points, ChangedPoints(*(x[is_final] for x in rows)), is_runaway
        if len(active) == 0:
            return


def _merge_points(
    log: ObservedLog, scenarios: Scenarios, events: np.ndarray, tree: ProposalTree
) -> ReplayPoints:
    """Returns the observed `events` and all proposals, in time order, without their segments."""
    proposals, ids = tree.proposals, np.append(events, len(log) + np.arange(len(tree.kinds)))
    times = np.append(log.times[events], proposals.times)
    points = ReplayPoints(
        segments=0 * ids,
        ids=ids,
        times=times,
        positions=get_positions(log, times),
        marks=np.append(log.marks[events], proposals.marks),
        kinds=np.append(log.kinds[events], tree.kinds),
        scenarios=np.append(scenarios.by_event[events], scenarios.by_mark[proposals.marks]),
        weights=np.append(np.zeros(len(events)), proposals.weights),
        columns=np.append(0 * events, proposals.columns),
        parents=np.append(np.full(len(events), NO_PARENT), proposals.parents),
    )
    order = np.argsort(points.positions, kind="stable")
    return ReplayPoints(*(field[order] for field in points))


def _replay_segments(
    model: ReplayModel,
    scenario_count: int,
    points: ReplayPoints,
    active: np.ndarray,
    begins: np.ndarray,
    ends: np.ndarray,
    max_growth: float,
    seed: int,
) -> tuple[ChangedPoints, np.ndarray]:
    """Replays the `active` segments, whose points are `begins:ends`.

    Returns:
      The points that changed, and whether each scenario exceeded `max_growth`.
    """
    # A point takes one step, and an observed event a second if others share its tick.
    step_counts: np.ndarray = 1 + (points.ids < len(model.inference.log))
    costs = np.append(0, step_counts.cumsum())
    sizes, length = costs[ends] - costs[begins], _JOB_LENGTH
    while length <= sizes.max(initial=0):  # Each length compiles anew, so they are few.
        length *= 4
    capacity = min(max(int(sizes[active].sum()) // _MIN_JOB_COUNT, length // 8), length - 1)
    jobs = [active[x] for x in _group_segments(sizes[active], capacity)]

    def replay_job(indices: np.ndarray, device: Any) -> tuple[np.ndarray, ...]:
        groups, members = expand_ranges(begins[indices], ends[indices])
        own = ReplayPoints(indices[groups], *(x[members] for x in points[1:]))
        reads, writes, steps, step_count = build_steps(model, own, length)
        first_count = np.count_nonzero(own.parents < len(model.inference.log))
        with jax.default_device(device):
            changes, is_stopped = replay_steps(
                model.params,
                reads,
                writes,
                jax.random.key(seed),
                np.int32(step_count),
                np.float32(max_growth * (first_count + _MIN_GROWTH_BASE)),
                scenario_count=scenario_count,
                slot_count=len(model.inference.params.graph.source_kinds) + 1,
            )
        changes = np.asarray(changes)[steps]
        is_changed = changes.any(axis=(1, 2))
        rows = own.segments[is_changed], members[is_changed], changes[is_changed]
        return *rows, np.asarray(is_stopped).any(axis=1)[None]

    shape = scenario_count, model.params.gate_factors.shape[1]
    results: list[tuple[np.ndarray, ...]] = [
        (active[:0], active[:0], np.zeros((0, *shape), np.float32), np.zeros((0, shape[0])))
    ]
    with create_progress_bar("replay", len(jobs), "part") as bar:
        for result in map_in_threads(replay_job, jobs, "cpu"):
            results.append(result)
            bar.update()
    *fields, is_stopped = map(np.concatenate, zip(*results, strict=True))
    return ChangedPoints(*fields), is_stopped.any(axis=0)


def _group_segments(sizes: np.ndarray, capacity: int) -> list[np.ndarray]:
    """Returns runs of non-empty segments whose `sizes` sum to at most `capacity`, or else one."""
    indices, groups = np.flatnonzero(sizes), [0]
    cumulative = np.append(0, sizes[indices].cumsum())
    while groups[-1] < len(indices):
        limit = cumulative.item(groups[-1]) + capacity
        end = cumulative.searchsorted(limit, "right").item() - 1
        groups.append(max(end, groups[-1] + 1))
    return np.split(indices, groups[1:])[:-1]

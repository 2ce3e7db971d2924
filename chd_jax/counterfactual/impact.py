"""What preventing each mark would have avoided."""

from collections.abc import Collection

import numpy as np
import polars as pl
import scipy.sparse

from chd_jax.counterfactual.passes import Limits, Scenarios
from chd_jax.counterfactual.simulation import (
    compute_interval,
    create_log_model,
    get_inference,
    list_mark_links,
    simulate_changes,
)
from chd_jax.runs.encoded_log import EncodedLog

_MAX_SCENARIOS, _MIN_SAMPLE_PAIRS, _MAX_SAMPLE_PAIRS = 32, 4, 20  # In one replay.
_MIN_BATCH_POINTS = 20_000
_MAX_GENERATIONS = 30
_DEFAULT_LIMITS = Limits()


def measure_impact(
    read: EncodedLog,
    targets: Collection[str],
    candidates: Collection[str] | None = None,
    world_count: int = 160,
    limits: Limits = _DEFAULT_LIMITS,
    seed: int = 0,
) -> pl.DataFrame:
    """Replays the log without each mark in turn.

    Args:
      read: the log, and a run of `links`.
      targets: the marks whose events are counted.
      candidates: the marks that are prevented. By default, all are.
      world_count: the samples of all marks in one replay. Each mark gets from 8 to 40.
      limits: on the work. Batches of marks share `max_points`.
      seed: of all random draws.

    Returns:
      A row for each candidate in the log, the largest `avoided` first. `_is_runaway` says that its
      replay was stopped.
    """
    names, inference = read.run.encoding.mark_names, get_inference(read)
    marks, is_target = inference.log.marks, np.isin(names, list(targets))
    counts = np.bincount(marks, minlength=len(names))
    # A mark from which no link leads to another mark avoids exactly nothing.
    (causes, effects), ending_marks = list_mark_links(read, inference)
    active = np.union1d(causes[causes != effects], ending_marks)
    is_listed = (counts > 0) & (candidates is None or np.isin(names, list(candidates)))
    active = active[is_listed[active]]
    batch_count = -(-len(active) // _MAX_SCENARIOS)
    batch_size = max(-(-len(active) // max(batch_count, 1)), 1)
    pair_count = min(world_count // batch_size // 2, _MAX_SAMPLE_PAIRS)
    model = create_log_model(read, 2 * max(pair_count, _MIN_SAMPLE_PAIRS), seed)
    results, is_runaway = np.zeros((3, len(names))), np.zeros(len(names), bool)
    for batch in np.array_split(active, batch_count) if batch_count else ():
        by_mark, columns = np.full(len(names), -1), np.arange(len(batch))
        by_mark[batch] = columns
        scenarios = Scenarios(batch_size, by_mark[marks], by_mark)
        budget = limits._replace(
            max_points=max(limits.max_points // batch_count, _MIN_BATCH_POINTS)
        )
        changes = simulate_changes(read, model, scenarios, np.zeros(0), budget, seed)
        is_counted = is_target[:, None] & (by_mark[:, None] != np.arange(scenarios.scenario_count))
        avoided = -np.einsum("mk,mbks->ks", is_counted, changes.samples)
        groups = (is_counted[..., None] * np.eye(scenarios.scenario_count)).reshape(
            -1, scenarios.scenario_count
        )
        results[:, batch] = compute_interval(avoided, changes.compute_variances(groups))[:, columns]
        is_runaway[batch] = changes.is_runaway[columns]
    # No more can be avoided than there was. Adding 0 turns −0 into 0.
    avoided, low, high = np.minimum(results, counts @ is_target - counts * is_target) + 0.0
    table = pl.DataFrame({"mark": names, "count": counts}).with_columns(
        avoided=avoided, avoided_low=low, avoided_high=high, _is_runaway=is_runaway
    )
    return table.filter(is_listed).sort("avoided", "count", "mark", descending=[True, True, False])


def choose_candidates(links: pl.DataFrame, target_counts: dict[str, int], count: int) -> list[str]:
    """Returns the `count` marks from which the most targets descend, by the shares of `links`.

    This ignores what marks hold back, so it only says which are worth a replay.

    Args:
      links: rows of the drivers table. Only the significant ones count.
      target_counts: the events of each mark that is counted.
      count: the most marks to return.
    """
    links = links.filter("significant", direction="raises")
    names, indices = np.unique([*links["cause"], *links["effect"]], return_inverse=True)
    causes, effects = indices.reshape(2, -1)
    shares = scipy.sparse.csr_array((links["share"], (effects, causes)), (len(names),) * 2)
    # Entry [e, m] is the share of the events of e that are, or descend from, events of m.
    descendants = is_same = np.eye(len(names))
    for _ in range(_MAX_GENERATIONS):
        descendants = np.maximum(shares @ descendants, is_same)
    totals = [target_counts.get(x, 0) for x in names] @ (descendants - is_same)
    return [str(names[x]) for x in np.argsort(-totals, kind="stable")[:count] if totals[x] > 0]

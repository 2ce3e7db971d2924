"""The earlier events that act most on each point, for a replay under a topology."""

import numpy as np

from chd_jax.data.indexing import rank_within_groups
from chd_jax.data.observed_log import Points
from chd_jax.models.links.inference import LinkInference
from chd_jax.scoring.link_candidates import LinkCandidates
from chd_jax.scoring.link_parts import ENDING, PART_SIZE, RATE

PAIR_COUNT = 16
_SEARCH_WIDTH = 8


def find_pairs(
    inference: LinkInference, marks: np.ndarray, points: Points, totals: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns `[points, pairs]`: events or −1, the column of each one's cause, and its part.

    The parts of a cause's events are scaled to its whole part, so they stand for those left out.

    Args:
      inference: the model and the log.
      marks: `[points]`, whose rates are read.
      points: `[points]`.
      totals: `[points, causes, part size]`, the whole part of each cause.
    """
    shape, source = (len(marks), PAIR_COUNT), LinkCandidates(inference)
    events, columns, parts = np.full(shape, -1), np.zeros(shape, int), np.zeros((*shape, PART_SIZE))
    rows, has_endings = inference.effect_rows[marks], inference.background_model.endings.any()
    # An event's strength is its share of the rate, plus that of each other term.
    scales = totals.sum(axis=1) + 1
    scales[:, RATE] += inference.get_baselines(marks, points) - 1
    sums = np.zeros(totals.shape)
    for row in np.unique(rows if has_endings else rows[rows >= 0]).tolist():
        indices = np.flatnonzero(rows == row)
        listed, *fields = source.list_events(row, points.take(indices), _SEARCH_WIDTH)
        listed = indices[listed]
        strengths = abs(fields[-1] / scales[listed].clip(1e-30)).sum(axis=1)
        order = np.lexsort((-strengths, listed))
        ranks = rank_within_groups(listed[order])
        chosen = order[ranks < PAIR_COUNT]
        slots = listed[chosen], ranks[ranks < PAIR_COUNT]
        events[slots], columns[slots], parts[slots] = (x[chosen] for x in fields)
    cells = np.arange(len(marks))[:, None], columns
    np.add.at(sums, cells, parts)
    ratios = totals[cells] / sums[cells].clip(1e-30)
    ratios[..., ENDING] = 1
    return events, columns, parts * ratios

"""Where preventing a mark leaves what the log has shown, so that a replay extrapolates."""

import numpy as np

from chd_jax.models.links.background import Background
from chd_jax.models.links.inference import LinkInference
from chd_jax.report.decisions import Extrapolation
from chd_jax.scoring.link_parents import find_link_parents

_CHUNK_SIZE = 2**15
_MIN_SHARE, _MIN_COUNT = 0.95, 20


def estimate_max_lifetime(
    background: Background, min_share: float = _MIN_SHARE, min_count: int = _MIN_COUNT
) -> float:
    """Returns the age by which `min_share` of the sequences have ended or stopped, or infinity.

    It is a Kaplan-Meier quantile, in the model's unit, from at least `min_count` sequences. One
    that no event ends counts as stopped once it has been silent for longer than it was active.
    """
    log, is_ended = background.log, background.summed_endings < 0
    firsts, lasts = log.offsets[:-1], log.offsets[1:] - 1
    deaths = np.minimum.reduceat(np.where(is_ended, log.times, np.inf), firsts)
    lifetimes = np.minimum(deaths, log.times[lasts]) - log.times[firsts]
    order = np.argsort(lifetimes)
    has_ended = (is_ended[lasts] | (log.durations[lasts] > lifetimes))[order]
    remaining = np.cumprod(1 - has_ended / np.arange(len(order), 0, -1))
    if len(order) < min_count or remaining[-1] > 1 - min_share:
        return np.inf
    return float(lifetimes[order][np.argmax(remaining <= 1 - min_share)])


def find_extrapolation(
    inference: LinkInference,
    mark: int,
    mark_names: tuple[str, ...],
    min_share: float = _MIN_SHARE,
    min_count: int = _MIN_COUNT,
    max_repeats: int = 2,
) -> Extrapolation | None:
    """Returns why the log has next to no comparable case without `mark`, or None if it has some.

    Args:
      inference: the model and the log.
      mark: the prevented mark.
      mark_names: the model's.
      min_share: of the sequences that have the mark, or of another mark's events that it follows.
      min_count: the fewest sequences, or events of that other mark, from which a share is taken.
      max_repeats: a mark is a step of a workflow if the median sequence has it at most this often.
    """
    log, row = inference.log, int(inference.effect_rows[mark])
    counts = np.bincount(log.sequences[log.marks == mark], minlength=len(log.ends))
    share = float(np.mean(counts > 0))
    if len(counts) >= min_count and share >= min_share and np.median(counts) <= max_repeats:
        return Extrapolation(mark_names[mark], share, None)
    if row < 0 or len(events := inference.events_by_mark[mark]) == 0:
        return None
    chunks = np.split(events, range(_CHUNK_SIZE, len(events), _CHUNK_SIZE))
    parents = np.concatenate([find_link_parents(inference, row, log.get_points(x)) for x in chunks])
    totals = np.bincount(log.marks, minlength=len(mark_names))
    distinct = np.unique(parents[parents >= 0])
    followed = np.bincount(log.marks[distinct], minlength=len(totals))
    followed[mark] = 0
    shares = followed / totals.clip(1) * (totals >= min_count)
    if shares.max() < min_share:
        return None
    return Extrapolation(mark_names[mark], float(shares.max()), mark_names[shares.argmax()])

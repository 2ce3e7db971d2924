"""How far two runs agree on the explanations of one log."""

from typing import Any, NamedTuple

import numpy as np

from chd_jax.data.events import Events
from chd_jax.data.windows import Spans
from chd_jax.distillation.evaluation import DEFAULT_WINDOWS
from chd_jax.distillation.intervals import estimate_ratio
from chd_jax.errors import InputError
from chd_jax.report.results import format_comparison
from chd_jax.runs.encoded_log import EncodedLog
from chd_jax.runs.external import OutsideModel
from chd_jax.runs.run import Run
from chd_jax.runtime.parts import map_windows
from chd_jax.search.methods import get_method, limit_window_count
from chd_jax.search.problem import SUFFICIENCY


class Comparison(NamedTuple):
    """Two runs' explanations. Means are over the windows that both explain, and None without any.

    Attributes:
      windows: how many were compared.
      both: how many of them both runs explain. `only_a` and `only_b` count those that one does.
      jaccard: the events that both distil, over those that either does.
      jaccard_interval: its 95% interval, by sequence.
      chance: what random subsets of the same sizes would get.
      a_meets_b: how often the first run's subset meets both constraints of the second.
      b_meets_a: the reverse.
    """

    windows: int
    both: int
    only_a: int
    only_b: int
    jaccard: float | None
    jaccard_interval: list[float] | None
    chance: float | None
    a_meets_b: float | None
    b_meets_a: float | None

    def __repr__(self) -> str:
        return format_comparison(self._asdict())


def compare(
    run_a: Run | OutsideModel,
    run_b: Run | OutsideModel,
    events: Events,
    method: str = "refined",
    windows: int | None = None,
    *,
    force: bool = False,
) -> Comparison:
    """Explains a seeded sample of the log's windows with both runs, and measures their agreement.

    A window that the runs would cut differently, at a tie, is left out.

    Args:
      run_a: a run, or an outside model.
      run_b: another, which may differ in all but the windows' sizes.
      events: the log.
      method: a search, as for `distill`.
      windows: the sample size. By default 1,000, or fewer for a history past 40.
      force: go on although the run plainly does not fit the log.

    Returns:
      The agreement, with its intervals.
    """
    search = get_method(method, subsets=True)
    a, b = (EncodedLog.from_events(run, events, force) for run in (run_a, run_b))
    (history, _), _ = sizes = [
        (x.run.config.window.history, x.run.config.window.targets) for x in (a, b)
    ]
    if sizes[0] != sizes[1]:
        raise InputError(
            f"The runs' windows have the sizes {sizes[0]} and {sizes[1]}. Give both the same "
            "window.history and window.targets; model_from reuses a fitted model."
        )
    count = limit_window_count(DEFAULT_WINDOWS, history) if windows is None else max(windows, 0)
    spans = a.source.index.get_spans(a.source.index.sample(count, 0))
    ours, theirs, slots = _find_shared_windows(a, b, spans)
    if len(slots) == 0:
        raise InputError("The runs share no window of this log. Give longer sequences.")

    def compare_part(numbers: np.ndarray, device: Any) -> tuple[np.ndarray, ...]:
        posed = [
            x.run.pose(x.source.gather_windows(y.take(numbers)), device)
            for x, y in ((a, ours), (b, theirs))
        ]
        first, second = (
            x.run.solve_problem(*y, method) for x, y in zip((a, b), posed, strict=True)
        )
        # Simultaneous events may stand in another order.
        moved = np.take_along_axis(first, slots[numbers].argsort(axis=1), axis=1)
        second = np.take_along_axis(second, slots[numbers], axis=1)
        window_indices, sides = np.arange(len(numbers)), np.full(len(numbers), SUFFICIENCY)
        met = (
            posed[1][0].check_constraints(window_indices, moved, sides),
            posed[0][0].check_constraints(window_indices, second, sides),
        )
        return first, second, *(x[0] for x in met)

    platform = a.run.config.platform
    size = search.get_batch_size(history, platform)
    first, second, *met = map_windows(compare_part, len(slots), size, platform, "compare")
    both, sequences = first.any(1) & second.any(1), a.source.events.find_sequences(ours.split)

    def compute_mean(values: np.ndarray) -> Any:
        return estimate_ratio(values * both, both, sequences)

    jaccard = compute_mean(
        (first & second).sum(axis=1) / np.maximum((first | second).sum(axis=1), 1)
    )
    chance = compute_chance_jaccard(ours.split - ours.begin, first.sum(axis=1), second.sum(axis=1))
    counts = (int(x.sum()) for x in (both, first.any(1) & ~both, second.any(1) & ~both))
    return Comparison._make(
        [len(both), *counts, *jaccard, *(compute_mean(x)[0] for x in (chance, *met))]
    )


def compute_chance_jaccard(lengths: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The mean Jaccard index of random subsets of these sizes, whose overlap is hypergeometric."""
    from scipy import stats  # It is slow to import.

    shared = np.arange(np.minimum(ours, theirs).max() + 1)[:, None]
    odds = stats.hypergeom.pmf(shared, lengths, ours, theirs)
    return (odds * shared / np.maximum(ours + theirs - shared, 1)).sum(axis=0)


def _find_shared_windows(
    a: EncodedLog, b: EncodedLog, spans: Spans
) -> tuple[Spans, Spans, np.ndarray]:
    """The windows that `b` can read too: its spans, and its slot for each of `a`'s, [W, H]."""
    history = a.run.config.window.history
    indices, valid = spans.get_slots(history, a.run.config.window.targets)
    positions = b.positions[a.source.origins[indices]]
    split = np.where(valid, positions, -1)[:, :history].max(axis=1) + 1
    theirs = Spans(*(x - spans.split + split for x in spans))
    # Each event is known to it, and lies on the same side of the cut.
    requested, offsets = np.arange(indices.shape[1]) < history, positions - split[:, None]
    inside = (
        (positions >= theirs.begin[:, None]) & (positions < theirs.end[:, None]) & (positions >= 0)
    )
    whole = (~valid | (inside & ((offsets < 0) == requested))).all(axis=1)
    whole &= ~b.source.stream.tied.take(split, mode="clip")
    slots = np.where(valid[:, :history], offsets[:, :history] + history, np.arange(history))
    return spans.take(whole), theirs.take(whole), slots[whole]

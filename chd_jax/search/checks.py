"""What can be seen to be wrong with a stranger's scoring function, before a search trusts it."""

import numpy as np

from chd_jax.errors import InputError
from chd_jax.search.prefix import compute_recency_priorities
from chd_jax.search.problem import Problem

_REPEATED = 8
_ROUNDING = 1e-3
_FEWEST_WINDOWS, _FEWEST_EVENTS = 5, 5  # With fewer, a sound scorer may look wrong by chance.
_SURE = 3.0  # Standard errors.
_GO_ON = "If it is right all the same, add check=False."


def check_scorer(problem: Problem) -> None:
    """Refuses a scorer that is random, has its sign flipped, or has an untrained start state."""
    some = np.arange(min(len(problem), _REPEATED) - 1, -1, -1)  # In another order and batch.
    again = problem.score(some, problem.valid[some])
    if not np.allclose(again, problem.whole[some], _ROUNDING, _ROUNDING):
        raise InputError(
            "The scorer gave the same subset two scores. Switch dropout off, fix the points at "
            f"which it integrates, and keep a batch's windows apart. {_GO_ON}"
        )
    lengths = problem.valid.sum(axis=1)
    windows = np.flatnonzero(lengths > 1)
    if len(windows) < _FEWEST_WINDOWS:
        return
    oldest = problem.score(
        windows, (problem.valid & (compute_recency_priorities(problem) == 1))[windows]
    )
    whole, empty, targets = (x[windows] for x in (problem.whole, problem.empty, problem.targets))
    gains = targets * ((empty if problem.criterion.relative else oldest) - whole)
    if _is_significantly_positive(-gains, 0.0) and -gains.mean() > problem.criterion.resolution:
        raise InputError(
            f"The whole history scores {-gains.mean():.3g} nats worse than next to none, on "
            f"average. The scorer must give the negative log-likelihood: check its sign. {_GO_ON}"
        )
    long = lengths[windows] >= _FEWEST_EVENTS
    if problem.criterion.relative and long.sum() >= _FEWEST_WINDOWS:
        unearned, gains = (targets * (empty - oldest))[long], gains[long]
        if _is_significantly_positive(
            unearned, max(gains.mean() / 2, problem.criterion.min_information)
        ):
            raise InputError(
                f"The oldest event alone gives {unearned.mean():.3g} of the history's "
                f"{gains.mean():.3g} nats, so the empty history is likely scored from an untrained "
                f"start state. from_torch and from_easytpp need none. {_GO_ON}"
            )


def _is_significantly_positive(values: np.ndarray, level: float) -> bool:
    return bool(values.mean() - _SURE * values.std(ddof=1) / np.sqrt(len(values)) > level)

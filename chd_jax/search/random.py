"""The paper's random distillation (RD)."""

import numpy as np

from chd_jax.search.prefix import compute_ranks
from chd_jax.search.problem import NECESSITY, SUFFICIENCY, Problem

DRAWS = 16


def random_size(problem: Problem, seed: int = 0) -> np.ndarray:
    """The smallest size at which the mean scores of 16 random subsets meet both constraints.

    Args:
      problem: W windows of H history slots.
      seed: seeds the random draws.

    Returns:
      `[W]`: the sizes.
    """
    rng = np.random.default_rng(seed)
    sizes = problem.valid.sum(axis=1)

    def is_met_on_average(
        window_indices: np.ndarray, subsets: np.ndarray, side: bool
    ) -> np.ndarray:
        rows = np.repeat(window_indices, DRAWS)
        violations = problem.compute_violation(
            rows, subsets.reshape(len(rows), -1), np.full(len(rows), side)
        )
        return violations.reshape(-1, DRAWS).mean(axis=1) <= 0

    for size in range(1, sizes.max(initial=0)):
        window_indices = np.flatnonzero(size < sizes)
        valid = np.repeat(problem.valid[window_indices, None], DRAWS, axis=1)
        priorities = rng.random(valid.size).reshape(valid.shape)
        subsets = compute_ranks(priorities, valid) < size
        for side in (SUFFICIENCY, NECESSITY):
            if len(window_indices):
                met = is_met_on_average(window_indices, subsets, side)
                window_indices, subsets = window_indices[met], subsets[met]
        sizes[window_indices] = size
    return sizes

"""The two constraints that make a subset S of the history an explanation, as bounds on L."""

import math
from typing import NamedTuple

from chd_jax.config import Criterion
from chd_jax.data.stream import Array


class Bounds(NamedTuple):
    """What a criterion asks of one window, or of each in a batch."""

    most_distilled: Array  # S is sufficient if L(S) is at most this.
    least_left: Array  # S is necessary if L(all∖S) is at least this.
    unit: Array  # The scale on which to compare violations from the two.
    informative: Array

    def compute_insufficiency(self, distilled: Array) -> Array:
        """How far L(S) is from sufficient; at most 0 if it is (inside Equation 8's L_d)."""
        return (distilled - self.most_distilled) / self.unit

    def compute_redundancy(self, left: Array) -> Array:
        """How far L(all∖S) is from necessary; at most 0 if it is (inside Equation 8's L_l)."""
        return (self.least_left - left) / self.unit


def compute_bounds(criterion: Criterion, whole: Array, empty: Array, targets: Array) -> Bounds:
    """The bounds, from L(all), L(∅) and the number of targets, in NumPy or in JAX."""
    xp = whole.__array_namespace__()
    if criterion.relative:
        information = empty - whole
        informative = targets * information >= criterion.min_information
        unit = xp.where(informative, information, 1.0)
        # Asked for finer than the model's own error, a search adds noise events to cancel it.
        slack = xp.maximum((1 - criterion.keep) * unit, criterion.resolution / targets)
        drop = criterion.lose * unit
    else:
        informative, unit = xp.ones_like(whole, dtype=bool), xp.ones_like(whole)
        slack, drop = -math.log(criterion.epsilon_d), -math.log(criterion.epsilon_l)
    return Bounds(
        whole + (slack if criterion.sufficient else math.inf),
        whole + (drop if criterion.necessary else -math.inf),
        unit,
        informative,
    )

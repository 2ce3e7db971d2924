"""A model's likelihood beside that of a Poisson process, from a run's `fit`."""

from collections.abc import Mapping
from typing import Any


def compute_gain(fit: Mapping[str, Any]) -> float:
    """The model's lead over a Poisson process, in nats an event."""
    return fit["poisson_nll"] - fit["test_nll"]


def is_better_than_baseline(fit: Mapping[str, Any]) -> bool:
    """Whether the model's likelihood is higher than a Poisson process's."""
    return bool(compute_gain(fit) > 0)

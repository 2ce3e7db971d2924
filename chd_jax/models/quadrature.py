"""Λ from λ."""

from collections.abc import Callable

import jax
import numpy as np

# λ changes fastest just after an event, so the panels shrink towards 0.
_PANELS = np.concatenate([[0], np.geomspace(1e-6, 0.25, 10), [0.5, 0.75, 1]])
_ROOTS, _SHARES = np.polynomial.legendre.leggauss(4)
_NODES = (_PANELS[:-1, None] + np.diff(_PANELS)[:, None] * (_ROOTS + 1) / 2).ravel()
_WEIGHTS = (np.diff(_PANELS)[:, None] * _SHARES / 2).ravel()


def integrate_rates(rates: Callable[[jax.Array], jax.Array], elapsed: jax.Array) -> jax.Array:
    """[marks]: the integral up to `elapsed` of `rates`, which maps [times] to [times, marks]."""
    return elapsed * _WEIGHTS @ rates(elapsed * _NODES)

"""Chooses a model's backend, and scores windows through it."""

import jax

from chd_jax.config import Criterion
from chd_jax.data.stream import Array
from chd_jax.data.windows import Window
from chd_jax.models.protocol import AtCut, Model, Params
from chd_jax.scoring.backends.external import ExternalBackend
from chd_jax.scoring.backends.generic import Backend
from chd_jax.scoring.backends.links import LinksBackend
from chd_jax.scoring.backends.recurrent import RecurrentBackend
from chd_jax.scoring.backends.traces import TracesBackend
from chd_jax.scoring.scorer import Question, Scorer

BACKENDS = (LinksBackend, TracesBackend, ExternalBackend, RecurrentBackend, Backend)


def select_backend(model: Model) -> Backend:
    """Returns the first of `BACKENDS` that can score `model`."""
    return next(backend(model) for backend in BACKENDS if backend.can_score(model))


def create_scorer(model: Model, params: Params, question: Question = Question.SINCE_CUT) -> Scorer:
    return Scorer(select_backend(model), params, question)


def create_window_scorer(criterion: Criterion, model: Model, params: Params) -> Scorer:
    """Returns the scorer whose L `criterion` bounds."""
    return create_scorer(model, params, Question.from_criterion(criterion))


def read_history(model: Model, params: Params, window: Window, keep: Array) -> AtCut:
    """Computes what is known at one window's cut, from the kept history events.

    Args:
      model: the point process model.
      params: its parameters.
      window: one window, with H history slots.
      keep: `[H]`, which history events are kept: bool, or float 0s and 1s.

    Returns:
      The `known` argument of `sample` and `expected_intensity`.
    """
    return create_scorer(model, params).read_history(window, keep)


def log_perplexity(
    model: Model, params: Params, window: Window, keep: Array, criterion: Criterion
) -> jax.Array:
    """L(S): the mean NLL of one window's targets, given the history events where `keep` [H] is set.

    This is the logarithm of Equation 4, in the model's unit of time. It works under `jit` and
    `vmap`, and under `grad` for a `keep` of float 0s and 1s.

    Args:
      model: the point process model.
      params: its parameters.
      window: one window, with H history slots.
      keep: `[H]`, which history events are kept: bool, or float 0s and 1s.
      criterion: defines L.

    Returns:
      A scalar.
    """
    return create_window_scorer(criterion, model, params).score_subset(window, keep)

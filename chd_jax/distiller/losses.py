"""The distiller's losses on one window: the paper's, and imitation of a search."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from chd_jax.config import Criterion, DistillerSettings
from chd_jax.criterion import compute_bounds
from chd_jax.data.stream import Array
from chd_jax.data.windows import Window
from chd_jax.models.protocol import Model, Params
from chd_jax.scoring.flips import estimate_flips
from chd_jax.scoring.registry import create_window_scorer

# The paper's L(∅) is +∞. In a loss it is this far above L(all), and has no gradient.
_EMPTY_CAP = 5.0
# `flips` counts a saving in events' worth of L_n, up to this many.
_MOST_EVENTS, _LOGITS_AN_EVENT = 8.0, 3.0


class _Draw(NamedTuple):
    mask: jax.Array
    log_probability: jax.Array


def _with_gradient_of(surrogate: jax.Array, value: jax.Array) -> jax.Array:
    return value + (surrogate - jax.lax.stop_gradient(surrogate))


def _draw_masks(
    logits: jax.Array, valid: Array, key: jax.Array, settings: DistillerSettings
) -> _Draw:
    """Algorithm 1. The difference of the two classes' Gumbel noises is logistic noise."""
    noisy = logits + jax.random.logistic(key, logits.shape)
    mask = (noisy > 0) & valid
    log_probability = -optax.sigmoid_binary_cross_entropy(logits, mask).sum(where=valid)
    if settings.estimator == "straight_through":
        soft = jax.nn.sigmoid(noisy / settings.temperature) * valid
        mask = _with_gradient_of(soft, mask)
    return _Draw(mask, log_probability)


def distiller_loss(
    model: Model,
    params: Params,
    window: Window,
    logits: jax.Array,
    key: jax.Array,
    criterion: Criterion,
    settings: DistillerSettings,
) -> jax.Array:
    """α · L_n + β · L_e (Equation 11), averaged over masks drawn from the distiller's `logits` [H].

    The model is frozen. The gradient with respect to `logits` is the paper's straight-through one,
    or the unbiased score-function one, where each sample has the others as its baseline. Both
    vanish once a logit is large, which leaves the order of such events untrained. `flips` pulls
    each logit towards what keeping its event is estimated to save of the loss.

    Args:
      model: the point process model.
      params: its parameters.
      window: one window, with H history slots.
      logits: `[H]`, the distiller's output.
      key: the random key.
      criterion: defines L.
      settings: α, β, the estimator and the number of masks.

    Returns:
      A scalar.
    """
    scorer = create_window_scorer(criterion, model, jax.lax.stop_gradient(params))
    valid = jnp.asarray(window.history_valid)
    whole, empty = scorer.score_subsets(window, valid, jnp.zeros_like(valid))
    bounds = compute_bounds(criterion, whole, empty, window.scored.sum())

    def clip_scores(scores: jax.Array) -> jax.Array:
        return jnp.where(jnp.isinf(scores), whole + _EMPTY_CAP, scores)

    def compute_loss(size: jax.Array, distilled: jax.Array, left: jax.Array) -> jax.Array:
        hinges = settings.sufficiency_loss * jax.nn.relu(bounds.compute_insufficiency(distilled))
        hinges += settings.necessity_loss * jax.nn.relu(bounds.compute_redundancy(left))
        return settings.alpha * size / valid.sum() + settings.beta * hinges

    def compute_cost(mask: jax.Array) -> jax.Array:
        if settings.estimator != "flips":
            rest = valid & ~mask if mask.dtype == bool else valid - mask
            return compute_loss(mask.sum(), *clip_scores(scorer.score_subsets(window, mask, rest)))
        scores, changes = estimate_flips(scorer, window, mask)
        scores, joins = clip_scores(scores), jnp.where(mask, -1, 1)
        own = compute_loss(mask.sum(), *scores)
        added = joins * (compute_loss(mask.sum() + joins, *(scores[:, None] + changes)) - own)
        goals = jnp.clip(-added * valid.sum(), -_MOST_EVENTS, _MOST_EVENTS)
        return _with_gradient_of(
            jnp.square(logits / _LOGITS_AN_EVENT - goals).mean(where=valid), own
        )

    keys = jax.random.split(key, settings.samples)
    draws = jax.vmap(lambda key: _draw_masks(logits, valid, key, settings))(keys)
    costs = jax.vmap(compute_cost)(draws.mask)
    loss = costs.mean()
    if settings.estimator == "score_function":
        advantages = (costs - loss) / (settings.samples - 1)
        loss = _with_gradient_of(jnp.vdot(advantages, draws.log_probability), loss)
    return jnp.where(bounds.informative, loss, 0.0)


def compute_imitation_loss(logits: jax.Array, taught: Array, valid: Array) -> jax.Array:
    """The cross-entropy of each history event being in the teacher's subset, in each round."""
    return optax.sigmoid_binary_cross_entropy(logits, taught).mean(where=valid)

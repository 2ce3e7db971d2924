"""A small distiller that works in rounds: it proposes a subset, sees how it fares, and revises."""

import functools
from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp

from chd_jax.config import DistillerSettings
from chd_jax.criterion import Bounds
from chd_jax.data.stream import Array
from chd_jax.data.windows import Window
from chd_jax.distiller.network import compute_history_features
from chd_jax.models.protocol import Params
from chd_jax.scoring.flips import estimate_flips
from chd_jax.scoring.scorer import Scorer

FEEDBACK = 11
_FAR = 20.0  # Shortfalls are cut off here, since the paper's may be infinite.


class Draft(NamedTuple):
    """One window, between two rounds."""

    tokens: Array  # [H, width]: what the network remembers of each event.
    subset: Array  # bool[H]: what it proposes.


class Reviser(nn.Module):
    """Gives each history event a logit, from feedback on the subset that it proposed last.

    It never sees the targets. The feedback holds what the model makes of them.
    """

    num_marks: int
    settings: DistillerSettings

    @nn.compact
    def __call__(self, window: Window, tokens: Array, feedback: Array) -> tuple[Array, Array]:
        """One round's tokens and logits. `tokens` are the last round's, and 0 before the first."""
        width, valid = self.settings.width, window.history_valid[:, None]
        positions = self.param("places", nn.initializers.normal(0.1), (len(valid), width))
        features = jnp.hstack([compute_history_features(window), feedback])
        marks = nn.Embed(self.num_marks, width)(window.history_marks)
        tokens = tokens + marks + positions + nn.Dense(width)(features)

        # An event reads its two neighbours and the mean of each side, which is linear in H.
        normed, inside = nn.LayerNorm()(tokens) * valid, feedback[:, :1] > 0
        means = [(normed * x).sum(axis=0) / ((x & valid).sum() + 1) for x in (inside, ~inside)]
        padded = jnp.pad(normed, ((1, 1), (0, 0)))
        hidden = nn.Dense(self.settings.hidden_size)(jnp.hstack([padded[:-2], normed, padded[2:]]))
        hidden += nn.Dense(self.settings.hidden_size)(jnp.concatenate(means))
        tokens += nn.Dense(width)(nn.relu(hidden))
        # Untrained, it moves the events that help sufficiency or necessity most.
        prior = feedback[:, 0] / 2 + 2 * (feedback[:, 1] + feedback[:, 2])
        head = nn.Dense(1, kernel_init=nn.initializers.zeros)
        return tokens, head(nn.LayerNorm()(tokens))[:, 0] + prior


def init_draft(network: Reviser, valid: Array) -> Draft:
    """The latest quarter of one history or of each. In NumPy or in JAX."""
    xp = valid.__array_namespace__()
    latest = 4 * xp.cumsum(valid, axis=-1) > 3 * valid.sum(axis=-1, keepdims=True)
    tokens = xp.zeros((*valid.shape, network.settings.width), xp.float32)
    return Draft(tokens, latest)


def refine_draft(
    network: Reviser, params: Params, scorer: Scorer, window: Window, bounds: Bounds, draft: Draft
) -> tuple[Draft, jax.Array, jax.Array]:
    """One window's next draft, the logits behind it, and the feedback on this one."""
    valid, feedback = window.history_valid, _compute_feedback(scorer, window, bounds, draft.subset)
    tokens, logits = cast(tuple, network.apply(params, window, draft.tokens, feedback))
    size = jnp.maximum(jnp.round(jax.nn.sigmoid(logits).sum(where=valid)), 1)
    # Counted, since a CPU sorts short rows slowly.
    ahead = (valid & (logits > logits[:, None])).sum(axis=1)
    return Draft(tokens, valid & (ahead < size)), logits, feedback


def replay_rounds(network: Reviser, params: Params, window: Window, feedbacks: Array) -> jax.Array:
    """[rounds, H]: the logits after each of some stored rounds' feedback."""

    step: Any = functools.partial(network.apply, params, window)
    return jax.lax.scan(step, init_draft(network, window.history_valid).tokens, feedbacks)[1]


def _compute_feedback(
    scorer: Scorer, window: Window, bounds: Bounds, subset: jax.Array
) -> jax.Array:
    """[H, FEEDBACK]: each event's side, its use to each constraint, and the violations."""
    (distilled, left), changes = estimate_flips(scorer, window, subset)
    violations = jnp.stack(
        [bounds.compute_insufficiency(distilled), bounds.compute_redundancy(left)]
    )[:, None]
    violations = jnp.where(jnp.isnan(violations), -_FAR, violations)  # A constraint is off.
    side = jnp.where(subset, 1.0, -1.0)
    # A constraint that is off has infinite bounds, and no use for any event.
    on = jnp.isfinite(jnp.stack([bounds.most_distilled, bounds.least_left]))[:, None]
    changes = on * jnp.array([[1], [-1]]) * jnp.nan_to_num(changes) / bounds.unit

    def compress_values(values: jax.Array, scale: float) -> jax.Array:
        return jnp.arcsinh(scale * jnp.clip(values, -_FAR, _FAR)) / 2

    rows = [
        side,
        *compress_values(side * changes, 10),
        *compress_values(side * changes, 100),
        *compress_values(violations, 20),
        *compress_values(violations + changes, 20),
        3 * subset.mean(),
        jnp.log(bounds.unit),
    ]
    return jnp.stack(jnp.broadcast_arrays(*rows), axis=-1)

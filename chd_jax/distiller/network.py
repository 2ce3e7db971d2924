"""The history distiller: an encoder-decoder transformer (Figure 1 of the paper)."""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from chd_jax.config import DistillerSettings
from chd_jax.data.stream import Array
from chd_jax.data.windows import Window
from chd_jax.models.lstm import compute_gap_features

HINTS = 4


def compute_history_features(window: Window) -> jax.Array:
    """[H, any]: each event's gaps to the one before, to the one after, and to the cut."""
    until_next = jnp.append(window.history_gaps[1:], 0.0)
    ages = jax.lax.cumsum(until_next, reverse=True)
    return jnp.hstack([compute_gap_features(x) for x in (window.history_gaps, until_next, ages)])


class Attention(nn.Module):
    """A pre-norm residual block of attention, to the tokens themselves unless given `memory`."""

    heads: int
    size: int

    @nn.compact
    def __call__(
        self, tokens: jax.Array, valid: Array, memory: jax.Array | None = None
    ) -> jax.Array:
        attend = nn.MultiHeadDotProductAttention(self.heads, qkv_features=self.size)
        return tokens + attend(nn.LayerNorm()(tokens), memory, mask=valid[None, None, :])


class FeedForward(nn.Module):
    """A pre-norm residual block of two dense layers."""

    size: int

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        hidden = nn.relu(nn.Dense(self.size)(nn.LayerNorm()(tokens)))
        return tokens + nn.Dense(tokens.shape[-1])(hidden)


class Distiller(nn.Module):
    """Gives each history event of one window the logit of p(yᵢ = 1 | history, targets).

    The encoder reads the targets and the decoder the history. Only padding is masked. The
    parameters fit windows of one size, and `jax.vmap` runs it on a batch:

    >>> network = Distiller(num_marks=3)
    >>> params = network.init(key, windows.take(0))
    >>> logits = jax.vmap(network.apply, (None, 0))(params, windows)
    """

    num_marks: int
    settings: DistillerSettings = dataclasses.field(default_factory=DistillerSettings)

    @nn.compact
    def __call__(self, window: Window, hints: Array = None) -> jax.Array:
        """`hints` are `[H, 4]` more features of the history events. The paper has none."""
        hints = jnp.zeros((len(window.history_valid), HINTS)) if hints is None else hints
        sizes = self.settings
        attention = functools.partial(Attention, sizes.heads, sizes.attention_size)
        embed_mark = nn.Embed(self.num_marks, sizes.width)

        def embed_events(role: str, marks: Array, *features: jax.Array) -> jax.Array:
            positions = self.param(
                f"{role}_places", nn.initializers.normal(0.1), (len(marks), sizes.width)
            )
            return embed_mark(marks) + positions + nn.Dense(sizes.width)(jnp.hstack(features))

        gaps = window.target_gaps
        targets = embed_events(
            "target",
            window.target_marks,
            compute_gap_features(gaps),
            compute_gap_features(jnp.cumsum(gaps)),
        )
        for _ in range(sizes.encoder_layers):
            targets = attention()(targets, window.target_valid)
            targets = FeedForward(sizes.hidden_size)(targets)
        targets = nn.LayerNorm()(targets)

        history = embed_events(
            "history", window.history_marks, compute_history_features(window), hints[:, 1:]
        )
        for _ in range(sizes.decoder_layers):
            history = attention()(history, window.history_valid)
            history = attention()(history, window.target_valid, targets)
            history = FeedForward(sizes.hidden_size)(history)
        # Untrained, the network ranks by the first hint, which is a fair ranking already.
        head = nn.Dense(1, kernel_init=nn.initializers.zeros)
        return head(nn.LayerNorm()(history))[:, 0] + hints[:, 0]

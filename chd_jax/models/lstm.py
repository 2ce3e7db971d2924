"""The LSTM that sums up a history for the neural models."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from chd_jax.models.protocol import Params

GAP_FEATURES = 4


class LSTMState(NamedTuple):
    hidden: jax.Array
    cell: jax.Array


def compute_gap_features(gap: jax.Array) -> jax.Array:
    """A gap on three scales, and a flag for "no predecessor".

    The logarithm tells tiny gaps apart; the linear feature lets gaps add up to a clock.
    """
    first = gap == 0
    logarithm = jnp.where(first, 0.0, jnp.log(gap + 1e-7))
    return jnp.stack([logarithm / 4, jnp.log1p(gap), jnp.minimum(gap, 32.0) / 4, first], axis=-1)


def init(key: jax.Array, num_marks: int, size: int) -> Params:
    """Weights of the gates, in the order input, forget, candidate, output."""
    marks, gaps, hidden = jax.random.split(key, 3)
    remember = jnp.repeat(jnp.array([0.0, 1.0, 0.0, 0.0]), size)
    return {
        # A mark's embedding only ever meets the input weights, so their product is stored.
        "marks": 0.3 * jax.random.normal(marks, (num_marks, 4 * size)),
        "gaps": 0.3 * jax.random.normal(gaps, (GAP_FEATURES, 4 * size)),
        "hidden": 0.5 * size**-0.5 * jax.random.normal(hidden, (size, 4 * size)),
        "bias": remember,
        "start": jnp.zeros((2, size)),
    }


def start(params: Params) -> LSTMState:
    return LSTMState(jnp.tanh(params["start"][0]), params["start"][1])


def update(params: Params, state: LSTMState, mark: jax.Array, gap: jax.Array) -> LSTMState:
    gates = (
        jnp.take(params["marks"] + params["bias"], mark, axis=0, mode="clip")
        + compute_gap_features(gap) @ params["gaps"]
        + state.hidden @ params["hidden"]
    )
    write, forget, candidate, read = jnp.split(gates, 4)
    cell = jax.nn.sigmoid(forget) * state.cell + jax.nn.sigmoid(write) * jnp.tanh(candidate)
    return LSTMState(jax.nn.sigmoid(read) * jnp.tanh(cell), cell)


class Recurrent:
    """The `start` and `update` of a model that keeps an LSTM's weights in `params["lstm"]`."""

    def start(self, params: Params) -> LSTMState:
        return start(params["lstm"])

    def update(
        self, params: Params, state: LSTMState, mark: jax.Array, gap: jax.Array
    ) -> LSTMState:
        return update(params["lstm"], state, mark, gap)

"""FullyNN (Omi et al., 2019) for marked events, with a density that integrates to 1."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from chd_jax.data.stream import Stream
from chd_jax.models import lstm
from chd_jax.models.gap_bins import compute_gap_bins
from chd_jax.models.protocol import Params

_STEEPEST_START = 30.0


@dataclasses.dataclass(frozen=True)
class FullyNN(lstm.Recurrent):
    """An LSTM over the history, and a monotone network for each mark's cumulative hazard.

    With h the LSTM's output, and every w and W positive,

        z₁ = σ(w · log t + A h + a)
        zᵢ = tanh(Wᵢ zᵢ₋₁ + bᵢ) − tanh(bᵢ)
        Λ  = exp(B h + b) · W z + exp(C h + c) · t

    Each layer rises with t from 0, and the last term makes Λ unbounded.
    """

    state_size: int = 32
    hazard_size: int = 32
    hazard_layers: int = 2
    name: ClassVar[str] = "fullynn"

    def init(self, key: jax.Array, num_marks: int) -> Params:
        size, state = self.hazard_size, self.state_size
        keys = iter(jax.random.split(key, self.hazard_layers + 4))

        def init_head(outputs: int, bias: jax.Array | float) -> Params:
            weights = 0.1 * state**-0.5 * jax.random.normal(next(keys), (state, outputs))
            return {"weights": weights, "bias": jnp.zeros(outputs) + bias}

        def log_weights(outputs: int) -> jax.Array:
            return jax.random.normal(next(keys), (size, outputs)) - jnp.log(size)

        return {
            "lstm": lstm.init(next(keys), num_marks, state),
            # The first layer's units start out spread over the decades below the mean gap.
            "shift": init_head(size, jnp.linspace(-2.0, 6.0, size)),
            "log_slope": jnp.zeros(size),
            "layers": [
                {"log_weights": log_weights(size), "bias": jnp.full(size, -0.5)}
                for _ in range(self.hazard_layers - 1)
            ],
            "log_output": log_weights(num_marks),
            "gain": init_head(num_marks, -2.0 - jnp.log(num_marks)),
            "rate": init_head(num_marks, -0.3 - jnp.log(num_marks)),
        }

    def init_from_data(self, key: jax.Array, num_marks: int, train: Stream) -> Params:
        """Has each of the first layer's units rise across its own share of the training gaps."""
        centres, widths = compute_gap_bins(train, self.hazard_size)
        slopes = 1 / jnp.clip(widths, 1 / _STEEPEST_START, 1)
        params = self.init(key, num_marks)
        shift = params["shift"] | {"bias": -slopes * centres}
        return params | {"shift": shift, "log_slope": jnp.log(slopes)}

    def cumulative_hazard(
        self, params: Params, state: lstm.LSTMState, elapsed: jax.Array
    ) -> jax.Array:
        # A batch goes on the last axis, where it fills the CPU's vectors whatever the marks.
        def as_column(vector: jax.Array) -> jax.Array:
            return vector.reshape(-1, *[1] * jnp.ndim(elapsed))

        shift, gain, rate = (
            params[name]["weights"].T @ state.hidden.T + as_column(params[name]["bias"])
            for name in ("shift", "gain", "rate")
        )
        begun = elapsed > 0
        log_elapsed = jnp.log(jnp.where(begun, elapsed, 1.0))
        units = jax.nn.sigmoid(log_elapsed * as_column(jnp.exp(params["log_slope"])) + shift)
        for layer in params["layers"]:
            inner = jnp.exp(layer["log_weights"]).T @ units + as_column(layer["bias"])
            units = jnp.tanh(inner) - as_column(jnp.tanh(layer["bias"]))
        transient = jnp.exp(gain) * (jnp.exp(params["log_output"]).T @ units)
        return begun * transient + jnp.exp(rate) * elapsed

    batched_hazard = cumulative_hazard

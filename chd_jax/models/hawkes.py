"""A multivariate Hawkes process with exponential kernels."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from chd_jax.models.protocol import Params

# Parameters are logarithms divided by this, so that the networks' learning rate suits them too.
_PACE = 4.0


@dataclasses.dataclass(frozen=True)
class Hawkes:
    """λₖ(t) = μₖ + Σᵢ Σ_d α[mᵢ, k, d] · β_d · exp(−β_d (t − tᵢ)).

    The state is the number of children of each mark that are still to come through each kernel.
    It starts at zero, so deleting an event is the exact counterfactual.
    """

    kernels: int = 4
    name: ClassVar[str] = "hawkes"

    @staticmethod
    def params_of(baseline: ArrayLike, branching: ArrayLike, decays: ArrayLike) -> Params:
        """The parameters for μ `[marks]`, α `[parent, child, kernels]` and β `[kernels]`."""
        values = {"baseline": baseline, "branching": branching, "decays": decays}
        return {name: jnp.log(jnp.asarray(x, float)) / _PACE for name, x in values.items()}

    def init(self, key: jax.Array, num_marks: int) -> Params:
        del key  # The likelihood is concave in μ and α, so there is no symmetry to break.
        shape = (num_marks, num_marks, self.kernels)
        return self.params_of(
            jnp.full(num_marks, 0.7 / num_marks),
            jnp.full(shape, 0.3 / (num_marks * self.kernels)),
            jnp.geomspace(0.1, 30.0, self.kernels),
        )

    def start(self, params: Params) -> jax.Array:
        return jnp.zeros(params["branching"].shape[1:])

    def update(
        self, params: Params, state: jax.Array, mark: jax.Array, gap: jax.Array
    ) -> jax.Array:
        remaining = jnp.exp(-jnp.exp(_PACE * params["decays"]) * gap)
        return state * remaining + jnp.exp(_PACE * params["branching"])[mark]

    def cumulative_hazard(self, params: Params, state: jax.Array, elapsed: jax.Array) -> jax.Array:
        cumulative = -jnp.expm1(-jnp.exp(_PACE * params["decays"]) * elapsed)
        return jnp.exp(_PACE * params["baseline"]) * elapsed + state @ cumulative

"""A mixture of log-normal gaps (Shchur et al., 2020)."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc, logsumexp

from chd_jax.data.stream import Stream
from chd_jax.models import lstm
from chd_jax.models.gap_bins import compute_gap_bins
from chd_jax.models.protocol import Params

_FAR_TAIL = 8.0
_MIN_WIDTH = 1e-2  # Keeps the likelihood bounded when all gaps are equal.


@dataclasses.dataclass(frozen=True)
class LogNormalMix(lstm.Recurrent):
    """An LSTM gives a mixture for the next gap and, independently, the next mark's probabilities.

    With S the mixture's survival function, Λₖ(t) = −pₖ · log S(t).
    """

    state_size: int = 32
    components: int = 16
    name: ClassVar[str] = "lognormal_mix"

    def init(self, key: jax.Array, num_marks: int) -> Params:
        recurrent, head = jax.random.split(key)
        zeros = jnp.zeros(self.components)
        means = jnp.linspace(-5.0, 1.5, self.components)
        bias = jnp.concatenate([means / 2, means, zeros - 0.5, jnp.zeros(num_marks)])
        weights = jax.random.normal(head, (self.state_size, len(bias)))
        return {
            "lstm": lstm.init(recurrent, num_marks, self.state_size),
            "weights": 0.1 * self.state_size**-0.5 * weights,
            "bias": bias,
        }

    def init_from_data(self, key: jax.Array, num_marks: int, train: Stream) -> Params:
        """Starts as the training events' distribution, whatever the history."""
        means, widths = compute_gap_bins(train, self.components)
        log_widths = np.log(np.maximum(widths, _MIN_WIDTH))
        counts = np.bincount(train.marks, minlength=num_marks) + 0.5
        bias = [np.zeros(self.components), means, log_widths, np.log(counts / counts.sum())]
        return self.init(key, num_marks) | {"bias": jnp.asarray(np.concatenate(bias), float)}

    def cumulative_hazard(
        self, params: Params, state: lstm.LSTMState, elapsed: jax.Array
    ) -> jax.Array:
        outputs = state.hidden @ params["weights"] + params["bias"]
        edges = [self.components * i for i in (1, 2, 3)]
        logits, means, log_widths, mark_logits = jnp.split(outputs, edges)
        begun = elapsed > 0
        widths = jnp.exp(log_widths) + _MIN_WIDTH
        scores = (jnp.log(jnp.where(begun, elapsed, 1.0)) - means) / widths
        log_survival = logsumexp(jax.nn.log_softmax(logits) + _log_normal_survival(scores))
        return jnp.where(begun, -log_survival, 0.0) * jax.nn.softmax(mark_logits)


def _log_normal_survival(z: jax.Array) -> jax.Array:
    """log P(Z > z), by an asymptotic series where float32's `erfc` would underflow.

    Training needs the second derivative, which JAX's `log_ndtr` gets 17% wrong at z = 50, and with
    the wrong sign at 1,000.
    """
    near, far = jnp.minimum(z, _FAR_TAIL), jnp.maximum(z, _FAR_TAIL)
    series = -0.5 * far**2 - jnp.log(far * (2 * jnp.pi) ** 0.5) - far**-2 + 2.5 * far**-4
    return jnp.where(z < _FAR_TAIL, jnp.log(0.5 * erfc(near * 0.5**0.5)), series)

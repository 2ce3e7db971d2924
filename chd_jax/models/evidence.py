"""How well a model fits held-out events, beside a Poisson process with the marks' frequencies."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from chd_jax.data.encoding import Encoding
from chd_jax.data.stream import Array, Stream
from chd_jax.models.forecast import wait_for_hazard
from chd_jax.models.likelihood import MIN_INTENSITY, compute_hazard_and_rates, cumulative_hazard
from chd_jax.models.protocol import Model, Params, State
from chd_jax.models.reading import ScanState, can_read_sequence, compute_prior_states, scan_events
from chd_jax.runtime.devices import fast_jit

_LANES = 16
TILE_SIZE = 128


class Predictions(NamedTuple):
    """What a model made of each event, given all before it in its sequence."""

    hazard: Array  # Σₖ Λₖ at its time, which is a unit exponential if the model is right.
    time_nll: Array
    mark_nll: Array
    likeliest_mark: Array  # At the event's true time.
    median_gap: Array


def predict_sequences(model: Model, params: Params, stream: Stream) -> Predictions:
    """Predictions for every event past its sequence's first tick, in the model's time unit."""
    # Lanes of whole sequences run side by side, a fixed number of steps a call.
    total, firsts = len(stream.gaps), np.flatnonzero(stream.gaps == 0)
    shares = np.arange(_LANES) * total // _LANES
    begins = np.unique(firsts[np.searchsorted(firsts, shares, side="right") - 1])
    ends = np.append(begins[1:], total)
    readings = jax.vmap(lambda _: ScanState(model.start(params), model.start(params)))(begins)
    context = TILE_SIZE * can_read_sequence(
        model
    )  # Such a model carries no state from call to call.
    fields = np.empty((len(Predictions._fields), total))
    for offset in range(0, (ends - begins).max(), TILE_SIZE):
        indices = begins[:, None] + offset + np.arange(TILE_SIZE)
        crops = stream.take(np.clip(indices[:, :1] + np.arange(-context, TILE_SIZE), 0, total - 1))
        readings, predictions = _predict_crops(model, params, readings, crops)
        real = indices < ends[:, None]
        fields[:, indices[real]] = np.array(predictions)[:, :, context:][:, real]
    return Predictions(*fields[:, stream.waits > 0])


@functools.partial(fast_jit, static_argnums=0)
def _predict_crops(
    model: Model, params: Params, readings: ScanState, crops: Stream
) -> tuple[ScanState, Predictions]:
    def read_crop(reading: ScanState, crop: Stream) -> tuple[ScanState, State]:
        if can_read_sequence(model):
            return reading, compute_prior_states(model, params, crop)
        return scan_events(model, params, reading, crop, lambda state: state)

    readings, before = jax.vmap(read_crop)(readings, crops)
    return readings, jax.vmap(jax.vmap(functools.partial(predict_event, model, params)))(
        before, crops
    )


def predict_event(model: Model, params: Params, state: State, event: Stream) -> Predictions:
    hazards, rates = compute_hazard_and_rates(
        model, params, state, event._replace(gaps=event.waits)
    )
    rates, reached = jnp.maximum(rates, MIN_INTENSITY), hazards
    if (ticks := event.details.ticks) is not None:
        reached = cumulative_hazard(model, params, state, event.waits - ticks.leads)
    return Predictions(
        reached.sum(),
        hazards.sum() - jnp.log(rates.sum()),
        jnp.log(rates.sum()) - jnp.log(rates[event.marks]),
        rates.argmax(),
        wait_for_hazard(model, params, state, jnp.log(2.0)),
    )


def run_rescaling_test(hazards: np.ndarray) -> dict[str, Any]:
    """The Kolmogorov-Smirnov test that 1 − exp(−Λ) is uniform, as it is for the true model.

    Importing `scipy.stats` for its `kstest` would add 0.4 s to every command.
    """
    uniforms, count = np.sort(-np.expm1(-hazards)), len(hazards)
    above = np.arange(1, count + 1) / count - uniforms
    statistic = float(max(above.max(), 1 / count - above.min()))
    root = np.sqrt(count)
    return {
        "samples": count,
        "statistic": statistic,
        # Stephens's correction makes the limiting distribution hold for small samples too.
        "p_value": float(scipy.special.kolmogorov((root + 0.12 + 0.11 / root) * statistic)),
        "quantiles": np.quantile(uniforms, np.linspace(0, 1, 101)).round(5).tolist(),
    }


def measure_fit(
    name: str,
    predict_stream: Callable[[Stream], Predictions],
    encoding: Encoding,
    train: Stream,
    test: Stream,
) -> dict[str, Any]:
    """The evidence of fit on `test`, in the data's own unit.

    It covers each sequence from its first event to its last, so that all models are comparable.

    Args:
      name: the model's.
      predict_stream: gives its predictions of `test`, with each time drawn within its tick.
      encoding: gives the marks and the unit of time.
      train: the events to which the baseline is fitted.
      test: the events that are scored.
    """
    test = test.with_jitter(np.random.default_rng(0))
    ours, scored = predict_stream(test), test.waits > 0
    marks, waits = test.marks[scored], test.waits[scored].astype(np.float64)
    opens = np.flatnonzero(~test.tied[scored])
    counts = np.bincount(train.marks[train.waits > 0], minlength=len(encoding.mark_names))
    # Half an event more for each mark, so that one that training lacks is not impossible.
    shares = (counts + 0.5) / (counts + 0.5).sum()
    mean_gap = train.gaps.sum(dtype=np.float64) / counts.sum()
    poisson = Predictions(
        waits / mean_gap,
        test.gaps[scored] / mean_gap + np.log(mean_gap),
        -np.log(shares[marks]),
        shares.argmax(),
        np.log(2) * mean_gap,
    )

    def compute_metrics(predictions: Predictions, total: str, prefix: str) -> dict[str, float]:
        time_nll = float(predictions.time_nll.mean() + np.log(encoding.scale))
        mark_nll = float(predictions.mark_nll.mean())
        error = np.abs(predictions.median_gap - waits)[opens].mean() * encoding.scale
        return {
            total: time_nll + mark_nll,
            f"{prefix}time_nll": time_nll,
            f"{prefix}mark_nll": mark_nll,
            f"{prefix}mark_accuracy": float(np.mean(predictions.likeliest_mark == marks)),
            f"{prefix}time_error": float(error),
        }

    return {
        "name": name,
        "unit": "seconds" if encoding.dated else "the data's time unit",
        "events": len(marks),
        **compute_metrics(ours, "test_nll", ""),
        **compute_metrics(poisson, "poisson_nll", "poisson_"),
        # Of simultaneous events, only the one that is taken to have come first ends a wait.
        "rescaling": run_rescaling_test(np.minimum.reduceat(ours.hazard, opens)),
    }

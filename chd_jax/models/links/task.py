"""Trains the gate and refines the kernels, as a task for the training loop.

The background and the set of links come from `fit_additive`. Effects share no parameter, so each
example is a bundle of one effect's events and integration points.

The loss is noise-contrastive: a logistic regression tells the events from the points, which were
drawn at a known rate. A sampled likelihood would let the gate rise wherever no point fell.

A gate must gain as much as a link must. One that only reshapes a delay, by a few nats, would
otherwise also suppress the children of an earlier cause.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from chd_jax.config import Settings
from chd_jax.data.observed_log import ObservedLog
from chd_jax.data.stream import Array
from chd_jax.models.links.additive_fit import fit_additive
from chd_jax.models.links.dataset import Dataset, Example
from chd_jax.models.links.effects import Effect
from chd_jax.models.links.gate import compute_log_gate
from chd_jax.models.links.gate_links import add_gate_links
from chd_jax.models.links.inference import LinkInference
from chd_jax.models.links.model import Links
from chd_jax.models.links.params import (
    LinkParams,
    Weights,
    compute_readout,
    compute_weights,
    pack_params,
    reset_effects,
)
from chd_jax.models.links.sampling import IntegralSampler
from chd_jax.runtime.devices import fast_jit, get_local_devices
from chd_jax.runtime.threads import limit_blas_threads
from chd_jax.training.step import Task

_MAX_TRACE_VALUES = 120_000_000  # Of 2 bytes each.
_VALIDATION_BATCHES, _SELECTION_BATCHES = 6, 60
_MIN_STEPS, _MAX_STEPS = 300, 2000
_MAX_CAUSE_STEPS = 15_000  # Steps times the most causes of an effect, to which a batch is padded.
# In nats over the whole log, so that they weigh less as the evidence grows.
_GATE_COST, _BASE_COST = 0.1, 0.5


@limit_blas_threads()
def create_links_task(
    model: Links,
    mark_count: int,
    kind_count: int,
    train: ObservedLog,
    validation: ObservedLog,
    settings: Settings,
) -> Task:
    """Fits the additive model, and returns the task that trains `LinkParams.learned`."""
    fit = fit_additive(
        train, mark_count, kind_count, model.link_evidence, model.echoes, model.max_causes
    )
    scales, sampler = fit.index.scales, IntegralSampler(fit.index, fit.background)
    linked = add_gate_links(fit, sampler, model.max_causes)
    effects = linked or [Effect.create_placeholder(len(scales))]
    dataset = Dataset(effects, sampler, _MAX_TRACE_VALUES)
    initial = pack_params(
        fit.background.model, effects, scales, train.scale, train.dated, dataset.mean_traces
    )

    held_out = LinkInference(model, initial, validation)
    sampler = IntegralSampler(held_out.index, held_out.background)
    validation_set, size = (
        Dataset(held_out.effects, sampler, _MAX_TRACE_VALUES // 8),
        settings.model.batch_size,
    )
    batches = [
        validation_set.draw_batch(size, np.random.default_rng(seed))
        for seed in range(_VALIDATION_BATCHES)
    ]
    event_counts, device = (
        dataset.event_counts.astype(np.float32),
        get_local_devices(settings.platform)[0],
    )

    def compute_loss(learned: Weights, example: Example, _: jax.Array) -> tuple[jax.Array, int]:
        losses = _compute_losses(initial._replace(learned=learned), event_counts, example)
        return example.weight * losses.sum(), 1

    def validate_weights(learned: Weights) -> float:
        params = jax.device_put(initial._replace(learned=learned), device)
        losses = [x.weight @ _compute_batch_losses(params, event_counts, x) for x in batches]
        return float(np.sum(losses) / size / len(batches))

    def sum_training_losses(learned: Weights) -> np.ndarray:
        """Returns `[2, effects]`: the summed loss of fixed examples, and their count."""
        params = jax.device_put(initial._replace(learned=learned), device)
        rng, sums = np.random.default_rng(0), np.zeros((2, len(effects)))
        for _ in range(_SELECTION_BATCHES * bool(linked)):
            batch = dataset.draw_batch(size, rng)
            losses = np.asarray(_compute_batch_losses(params, event_counts, batch))[:, 0]
            sums += [np.bincount(batch.row, x, len(effects)) for x in (losses, None)]
        return sums

    get_initial_losses = functools.cache(lambda: sum_training_losses(initial.learned)[0])

    def find_unsupported_effects(learned: Weights) -> np.ndarray:
        """Returns `[effects]`: whether training has gained fewer nats than a link must."""
        losses, counts = sum_training_losses(learned)
        # Only the sample is evidence. An effect that no batch drew keeps its training.
        return dataset.sampled_counts * (get_initial_losses() - losses) < fit.min_evidence * counts

    def select_gates(learned: Weights) -> LinkParams:
        return reset_effects(initial._replace(learned=learned), find_unsupported_effects(learned))

    point_count = int(dataset.point_counts.sum()) * bool(linked)
    max_steps = min(_MAX_STEPS, _MAX_CAUSE_STEPS // initial.graph.effect_links.shape[1])
    return Task(
        name="model",
        init=lambda _: jax.tree.map(jnp.asarray, initial.learned),
        loss=compute_loss,
        draw=functools.partial(dataset.draw_batch, size),
        validate=validate_weights,
        examples=point_count,
        enough=int(np.clip(18 * np.sqrt(event_counts.sum()), _MIN_STEPS, max_steps)),
        finish=select_gates,
        is_futile=lambda learned: bool(find_unsupported_effects(learned).all()),
    )


def _compute_losses(params: LinkParams, event_counts: Array, example: Example) -> jax.Array:
    """Returns `[2]`: the loss and the penalty, for each event of one effect."""
    params = jax.tree.map(jnp.asarray, params)
    bundle, row, _, points_per_event, mean_traces = example
    graph, weights = params.graph, compute_weights(params)
    links, echoes = graph.effect_links[row], graph.effect_echoes[row]
    # With the traces last in both operands, XLA transposes neither, which would cost most.
    readout = jnp.moveaxis(compute_readout(graph, weights), -1, 1)[links].swapaxes(0, 1)
    drives = jnp.inner(readout.reshape(len(readout), -1), bundle.traces.astype(jnp.float32)).T
    rates = weights.base[row] * bundle.background_rates + bundle.echoes @ weights.echoes[echoes]
    rates += drives[:, 0] + drives[:, 1] * bundle.responses
    log_gates = compute_log_gate(drives[:, 2:], weights.exponents[row])
    log_rates = jnp.log(rates + 1e-15) + log_gates
    losses = jax.nn.softplus(bundle.signs * (bundle.log_noise_rates - log_rates))

    # A concave cost on each link's input at each scale removes weak inputs, and spares strong ones.
    # A slow input is nearly constant, so it would otherwise trade off against the baseline.
    count = jnp.asarray(event_counts)[row]
    usage = jnp.moveaxis((readout[2:] * mean_traces).sum(axis=2), 0, -1)
    usage = jnp.log1p(usage) @ jnp.abs(weights.exponents[row])
    penalty = _GATE_COST * (jnp.sqrt(1 + count * usage) - 1).sum()
    # A cause that is in every history could otherwise cancel any change of the baseline.
    penalty += _BASE_COST * jnp.square(jnp.log(weights.base[row]))
    return jnp.stack([points_per_event * losses.mean(), penalty / count])


@fast_jit
def _compute_batch_losses(params: LinkParams, event_counts: Array, batch: Example) -> jax.Array:
    return jax.vmap(functools.partial(_compute_losses, params, event_counts))(batch)

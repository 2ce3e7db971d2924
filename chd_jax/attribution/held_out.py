"""How much earlier events improve the model's predictions, on events that it was not trained on."""

import numpy as np

from chd_jax.attribution.links import choose_effects
from chd_jax.attribution.rate_sample import RateSampler
from chd_jax.data.timeline import compute_max_min_cap

_MAX_EVENTS = 20_000
_Z_95 = 1.96


def estimate_link_gain(sampler: RateSampler) -> dict[str, float]:
    """Returns the log likelihood that the history gains over rates that do not read it.

    For each mark, the reference is the better of the model's baseline and a constant, scaled to the
    mark's count. So neither the background nor an outlying gap can pass for links.

    Returns:
      `events`, the number of scored events; `gain`, in nats for each; and its 95% interval `low` to
      `high`, from the variation between blocks of events.
    """
    log, effects = sampler.index.log, choose_effects(sampler, max_unlinked=0)
    counts = np.array([len(sampler.events_by_mark[mark]) for mark in effects] or [1])
    limit, gains, sizes = (
        compute_max_min_cap(counts, _MAX_EVENTS),
        np.zeros(len(log)),
        np.zeros(len(log)),
    )
    for mark in effects:
        sample = sampler.draw_sample(mark, max(limit, 1))
        count, weights = sample.event_count, sample.weights * sample.sampled_share

        baseline, rates = sample.compute_rates(tuple(sample.causes)), sample.compute_rates(())
        total = count / sample.sampled_share
        references = (
            baseline * total / (sample.weights @ baseline[count:]),
            np.full(len(rates), total / log.durations.sum()),
        )
        best = max(references, key=lambda x: np.log(x[:count]).sum())
        # The integral of a constant is known, and so the reference is charged at its events.
        terms = np.append(np.log(rates / best)[:count] + 1, -weights * rates[count:])
        gains += np.bincount(sample.blocks, terms, len(log)) / sample.sampled_share
        sizes += np.bincount(sample.blocks[:count], minlength=len(log)) / sample.sampled_share
    event_count, block_count = max(len(log.scored), 1), np.count_nonzero(sizes)
    deviations = gains - sizes * gains.sum() / max(sizes.sum(), 1) * (block_count > 3)
    gain, margin = gains.sum() / event_count, _Z_95 * np.sqrt(deviations @ deviations) / event_count
    return {"events": event_count, "gain": gain, "low": gain - margin, "high": gain + margin}

"""The most probable parent of each target under `links`."""

import numpy as np

from chd_jax.data.observed_log import Points
from chd_jax.models.links.history import Ranges
from chd_jax.models.links.inference import LinkInference
from chd_jax.scoring.candidates import NO_PARENT
from chd_jax.scoring.link_parts import attribute_causes, compute_event_parts

# How many events of a cause to go back. Kernels are smooth, so far back a sample of them suffices.
_OFFSETS = sorted({int(2 ** (step / 10)) for step in range(161)})


def find_link_parents(inference: LinkInference, row: int, points: Points) -> np.ndarray:
    """Returns an event for each point, or `NO_PARENT` where the background is the most probable.

    The search goes back through each cause's events, until all that are left are together less
    probable than the best one.

    Args:
      inference: the model and the log.
      row: the effect whose rate is asked about at all `points`.
      points: `[points]`.
    """
    index, effect = inference.index, inference.effects[row]
    parts, coefficients = attribute_causes(inference, row, points)
    totals, responses = (parts * coefficients).sum(axis=-1), effect.get_response(index.log, points)
    best, parents = 1 - totals.sum(axis=0), np.full(len(points.stop), NO_PARENT)

    def update_parents(
        column: int, history: Ranges, slices: np.ndarray, positions: np.ndarray
    ) -> np.ndarray:
        """Returns the probability of one event of a cause in each of some `slices`."""
        indices, ages = history.indices[slices], index.get_ages(history, slices, positions)
        own_parts = compute_event_parts(inference, row, column, ages, responses[indices])
        probabilities = np.einsum("np,np->n", own_parts, coefficients[column, indices])
        better = np.flatnonzero(probabilities > best[indices])
        better = better[np.argsort(probabilities[better])]  # A point's best slice is written last.
        best[indices[better]] = probabilities[better]
        parents[indices[better]] = history.events[positions[better]]
        return probabilities

    for column in np.argsort(-totals.sum(axis=1)).tolist():
        kind, remaining = effect.causes[column], totals[column]
        history = index.find_ranges(kind, points)
        slices = np.flatnonzero((remaining > best)[history.indices])
        for ages in effect.echo_ranges[effect.echo_causes == kind]:
            first, stop = (x[slices] for x in history.restrict_ages(*ages))
            update_parents(column, history, slices[first < stop], stop[first < stop] - 1)
        for offset in _OFFSETS:
            indices, sizes = history.indices[slices], history.stop[slices] - history.first[slices]
            if len(slices := slices[(remaining[indices] > best[indices]) & (sizes >= offset)]) == 0:
                break
            probabilities = update_parents(column, history, slices, history.stop[slices] - offset)
            np.subtract.at(remaining, history.indices[slices], probabilities)
    return parents

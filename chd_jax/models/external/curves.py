"""An outside model's λ as steps over a long wait, for when the next event's time is not known."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from chd_jax.models.external.model import ExternalModel, Sequences, group_by_length

_STEPS = 96
_EDGES = np.append(0, np.geomspace(1e-6, 1e3, _STEPS))  # In mean gaps. The last step has no end.
MIDDLES = (_EDGES[:-1] + _EDGES[1:]) / 2
_CONTEXT = 256  # The events that a sampled path remembers.


class Curve(NamedTuple):
    """[..., steps, marks]: λ at `MIDDLES`. Times have its leading axes, or broadcast to them."""

    rates: np.ndarray

    def get_rates(self, elapsed: np.ndarray) -> np.ndarray:
        """[..., marks]: λ, joined by straight lines so that a forecast shows no steps."""
        positions = np.interp(elapsed, MIDDLES, np.arange(_STEPS))[..., None, None]
        steps = np.minimum(positions.astype(int), _STEPS - 2)
        before, after = (np.take_along_axis(self.rates, steps + i, axis=-2) for i in (0, 1))
        return (before * (steps + 1 - positions) + after * (positions - steps))[..., 0, :]

    def compute_hazard(self, elapsed: np.ndarray) -> np.ndarray:
        """Σₖ Λₖ."""
        widths = np.append(np.diff(_EDGES[:-1]), np.inf)
        cumulative = np.clip(elapsed[..., None] - _EDGES[:-1], 0, widths)
        return (cumulative * self.rates.sum(axis=-1)).sum(axis=-1)

    def invert_hazard(self, hazard: np.ndarray) -> np.ndarray:
        """When Σₖ Λₖ reaches `hazard`, or else the last edge."""
        rates = self.rates.sum(axis=-1)
        before = np.cumsum(rates * np.diff(_EDGES), axis=-1) - rates * np.diff(_EDGES)
        return np.clip((hazard[..., None] - before) / rates, 0, np.diff(_EDGES)).sum(axis=-1)


def compute_curve(model: ExternalModel, events: Sequences, now: np.ndarray) -> Curve:
    """Each sequence's λ from `now` on, if nothing has come since its last event."""
    elapsed = (now - events.times[:, -1])[:, None, None] + MIDDLES
    return Curve(model.compute_rates(events, elapsed)[:, 0].astype(float))


def compute_prior_curve(model: ExternalModel, histories: Sequences, present: np.ndarray) -> Curve:
    """[1, steps, marks]: λ after an event of which nothing is known, nor of any before it.

    Such models never predict a sequence's first event, so their start state is untrained. This is
    the mixture of their predictions after the `histories`, which the start state of ours learns.
    """
    groups = (events for _, events in group_by_length(histories, present))
    each = Curve(np.concatenate([compute_curve(model, x, x.times[:, -1]).rates for x in groups]))
    still_waiting = special.softmax(-each.compute_hazard(MIDDLES[:, None]), axis=1)
    return Curve(np.einsum("sh,hsm->sm", still_waiting, each.rates)[None])


def sample_continuations(
    model: ExternalModel,
    unknown: Curve,
    events: Sequences,
    now: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[tuple[Curve, np.ndarray, np.ndarray]]:
    """Samples on from `now` for ever: each next event's curve, its wait and its mark."""
    while True:
        curve = compute_curve(model, events, now) if events.marks.size else unknown
        waits = curve.invert_hazard(rng.exponential(size=len(now)))
        rates = curve.get_rates(waits)
        marks, now = (np.log(rates) + rng.gumbel(size=rates.shape)).argmax(axis=1), now + waits
        yield curve, waits, marks
        longer = (np.column_stack(x) for x in zip(events, (marks, now), strict=True))
        events = Sequences(*longer).take(np.s_[:, -_CONTEXT:])

"""Events as a model reads them: one pytree, whether of one event, a sequence or a batch."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

# NumPy on the host, JAX under a transformation.
Array = Any

# Real gaps are at least this, so that a gap of exactly 0 can mean "no predecessor".
MIN_GAP = 1e-12


class Ticks(NamedTuple):
    """How events are scored when those of one tick of the clock are simultaneous.

    A model reads a tick's events only at its end, so none of them explains another. An event's NLL
    is share · Λ(wait) − log λ(wait − lead), from the state before its tick.
    """

    tied: Array  # Whether the event before is in the same tick.
    waits: Array  # Since the last earlier tick with events; 0 in a sequence's first.
    shares: Array  # 1 / the events in its tick, so that the wait is charged once.
    leads: Array  # How long before the end of its tick it is taken to have happened.


class Calendar(NamedTuple):
    """When in the week events came."""

    clock: Array  # The fraction of the week that had passed, from Monday at 0:00 UTC.
    week: Array  # The length of a week, which is the same for all events.
    # Not None where gaps often span much of a day, so that an integral needs more points. Only its
    # presence is read, since that is known when a program is compiled.
    sparse: Array | None = None


class EventFeatures(NamedTuple):
    """What a log may know of each event beyond its mark and gap. None where it does not."""

    ticks: Ticks | None = None
    calendar: Calendar | None = None
    kinds: Array | None = None  # int32: the mark, divided by the attributes that matter.


class Stream(NamedTuple):
    """Events, with the model's own marks and in its own unit of time."""

    marks: Array  # int32[...]
    gaps: Array  # float32[...], since the event before; 0 for the first of a sequence.
    details: EventFeatures = EventFeatures()

    @property
    def kinds(self) -> Array:
        """What a model that reads attributes takes each event for. Without any, its mark."""
        return self.marks if self.details.kinds is None else self.details.kinds

    @property
    def waits(self) -> Array:
        """The time over which each event was awaited; 0 for one that cannot be predicted."""
        return self.gaps if self.details.ticks is None else self.details.ticks.waits

    @property
    def tied(self) -> Array:
        """Whether each event is simultaneous with the one before."""
        return self.gaps < 0 if self.details.ticks is None else self.details.ticks.tied

    def compute_times(self) -> np.ndarray:
        """Of a whole log on the host: each event's float64 time since its sequence began."""
        times = self.gaps.cumsum(dtype=float)
        return times - np.maximum.accumulate(np.where(self.gaps == 0, times, 0))

    def with_jitter(self, rng: np.random.Generator) -> Self:
        """With each event at a random moment of its tick, and not in the middle.

        A model that is fitted to the middles could earn any likelihood from spikes there.
        """
        if (ticks := self.details.ticks) is None:
            return self
        leads = 2 * ticks.leads * rng.random(ticks.leads.shape, np.float32)
        return self._replace(details=self.details._replace(ticks=ticks._replace(leads=leads)))

    def take(self, index: Any) -> Self:
        """Indexes the leading axis."""
        return map_arrays(lambda x: x[index], self)


def map_arrays(function: Callable[[Array], Array], tree: Any) -> Any:
    """`jax.tree.map` for nested named tuples, since reading a log must not import JAX."""
    if isinstance(tree, tuple):
        return type(tree)(*(map_arrays(function, field) for field in tree))
    return None if tree is None else function(tree)

"""The events that may explain a rate, for any model: those of its window."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import scipy.sparse

from chd_jax.data.stream import Stream
from chd_jax.data.targets import Targets
from chd_jax.data.windows import Spans, Window, WindowSource
from chd_jax.scoring.batches import create_subset_scorer
from chd_jax.scoring.scorer import Scorer

PADDING, REST = -1, -2
NO_PARENT = -1


class Candidates(NamedTuple):
    """For each of W targets, K events that an answer may list, the oldest first."""

    # [W, K]: indices into the log, `PADDING`, or `REST` for all other earlier events as one.
    events: np.ndarray
    score: Callable[[np.ndarray, np.ndarray], np.ndarray]  # −log λ, as a `Problem` asks for it.
    priorities: np.ndarray | None  # [W, K]: which to try first, if that is known.
    probabilities: np.ndarray | None = None  # [W, K]: of being the parent, if the model gives it.


class CandidateSource(Protocol):
    """Asks a model about the rates of targets."""

    widths: ClassVar[tuple[int, ...]]  # How many candidates to offer, in turn.

    def compute_log_rates(self, targets: Targets) -> np.ndarray:
        """Returns `[2, W]`: log λ given all earlier events, and given none."""

    def choose_candidates(self, targets: Targets, lifts: np.ndarray, width: int) -> Candidates:
        """Returns up to `width` candidates a target. `lifts` is the difference of `rates`."""

    def find_parents(self, targets: Targets) -> np.ndarray:
        """Returns each target's most probable parent, or `NO_PARENT` if that is the baseline."""
        parents = np.full(len(targets.marks), NO_PARENT)
        lifts = np.subtract(*self.compute_log_rates(targets))
        # Under twice the baseline, all events together are less probable than it is.
        if len(raised := np.flatnonzero(lifts > np.log(2))):
            candidates = self.choose_candidates(targets.take(raised), lifts[raised], self.widths[0])
            rows = np.arange(len(raised))
            probabilities = compute_parent_probabilities(candidates, rows) * (
                candidates.events >= 0
            )
            best = rows, probabilities.argmax(axis=1)
            is_likelier = probabilities[best] > np.exp(-lifts[raised])
            parents[raised[is_likelier]] = candidates.events[best][is_likelier]
        return parents


def compute_parent_probabilities(candidates: Candidates, rows: np.ndarray) -> np.ndarray:
    """Returns `[rows, K]`: the probability that each candidate is the parent of those targets.

    For a model that does not give them, they share out the rate above the baseline by the mean of
    what each event adds alone and what deleting it alone removes.
    That is exact for a Hawkes process.
    """
    if candidates.probabilities is not None:
        return candidates.probabilities[rows]
    is_valid = candidates.events[rows] != PADDING
    gains = np.zeros(is_valid.shape)
    if len(rows) == 0:
        return gains
    target_indices, slots = np.nonzero(is_valid)
    singles = slots[:, None] == np.arange(is_valid.shape[1])
    whole, empty = (np.exp(-candidates.score(rows, x)) for x in (is_valid, is_valid & False))
    alone, without = (
        np.exp(-candidates.score(rows[target_indices], x))
        for x in (singles, is_valid[target_indices] ^ singles)
    )
    gains[target_indices, slots] = (
        alone - empty[target_indices] + whole[target_indices] - without
    ).clip(0)
    return gains * ((1 - empty / whole).clip(0) / (gains.sum(axis=1) + 1e-300))[:, None]


def sum_subset_parts(
    parts: np.ndarray, target_indices: np.ndarray, subsets: np.ndarray
) -> np.ndarray:
    """The sum of each subset's parts. A search asks for neighbours, which are an addition apart."""

    def add_up(target_indices: np.ndarray, chosen: np.ndarray, added: np.ndarray) -> np.ndarray:
        positions, width = np.flatnonzero(chosen), chosen.shape[1]
        rows, slots = np.divmod(positions, width)
        entries = (
            2.0 * added.take(positions) - 1,
            target_indices[rows] * width + slots,
            rows.searchsorted(np.arange(len(target_indices) + 1)),
        )
        signs = scipy.sparse.csr_array(entries, (len(target_indices), len(parts) * width))
        return signs @ parts.reshape(len(parts) * width, -1)

    opens = np.append(True, target_indices[1:] != target_indices[:-1])
    leaders, groups = subsets[opens], np.cumsum(opens) - 1
    sums = add_up(target_indices[opens], leaders, leaders)
    return (
        sums
        if opens.all()
        else sums[groups] + add_up(target_indices, subsets ^ leaders[groups], subsets)
    )


@dataclasses.dataclass(frozen=True)
class WindowCandidates(CandidateSource):
    """Asks a model about the rate of targets, given the latest `history` events."""

    scorer: Scorer
    source: WindowSource
    history: int
    device: Any
    widths: ClassVar[tuple[int, ...]] = (0,)  # All of the window is offered at once.

    def compute_log_rates(self, targets: Targets) -> np.ndarray:
        """[2, W]: log λ given all earlier events, and given none.

        A sequence's first event has no wait, so it is given the mean gap.
        """
        waits = np.where(targets.stop > targets.first, targets.waits, np.float32(1))
        windows, target_indices = (
            self._build_windows(targets._replace(waits=waits))[0],
            np.arange(len(waits)),
        )
        subsets = np.concatenate([windows.history_valid, windows.history_valid & False])
        score = create_subset_scorer(self.scorer, windows, self.device)
        return -score(np.tile(target_indices, 2), subsets).reshape(2, -1)

    def choose_candidates(
        self,
        targets: Targets,
        lifts: np.ndarray | None = None,
        width: int = 0,
        begin: np.ndarray | None = None,
    ) -> Candidates:
        """The candidates of targets that have a history, from `begin` if that is given."""
        windows, events = self._build_windows(targets, begin)
        return Candidates(events, create_subset_scorer(self.scorer, windows, self.device), None)

    def _build_windows(
        self, targets: Targets, begin: np.ndarray | None = None
    ) -> tuple[Window, np.ndarray]:
        begin = np.maximum(targets.first, targets.stop - self.history) if begin is None else begin
        spans = Spans(begin, targets.stop, targets.stop)
        indices, valid = spans.get_slots(self.history, 0)
        windows = self.source.gather_windows(spans, self.history, 1).drop_ticks()
        asked = Stream(targets.marks[:, None], targets.waits[:, None], windows.target_details)
        return windows.with_targets(asked), np.where(valid, indices, PADDING)

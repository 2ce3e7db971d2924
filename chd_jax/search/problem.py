"""A batch of windows as the searches see it: a scorer of subsets, and the bounds to meet."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from chd_jax.config import Criterion
from chd_jax.criterion import Bounds, compute_bounds
from chd_jax.errors import InputError

# `score(window_indices, subsets)[i]` is L of the mask `subsets[i]` in window `window_indices[i]`.
Score = Callable[[np.ndarray, np.ndarray], np.ndarray]

# A constraint is named by whether it scores the events that are left, not the distilled ones.
SUFFICIENCY, NECESSITY = False, True


class Traced(NamedTuple):
    """A `Score` for use under `jax.jit`, on windows that stay on a device."""

    score: Score  # A pytree.
    rows: np.ndarray  # [W]: what it calls each window.
    capacity: int  # Batches that are padded to this many windows share a compiled search.


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """Windows to explain. Subsets are bool masks, each of the window that `window_indices` gives.

    Attributes:
      score: gives L of each subset.
      criterion: what counts as an explanation.
      valid: bool[W, H], the history slots that hold an event.
      targets: [W], the number of targets.
      whole: [W], L(all).
      empty: [W], L(∅).
      min_batch_size: this many subsets cost little more to score than one does.
      effects: `leave_one_out`, once `with_effects` has paid for it.
      gradient: like `score`, the gradient of L by float masks, if the model has one.
      terms: `terms(*subsets)` gives each target's part of L, [subsets, W, n], if that is known.
      traced: given where a search should stay on the device.
    """

    score: Score
    criterion: Criterion
    valid: np.ndarray
    targets: np.ndarray
    whole: np.ndarray
    empty: np.ndarray
    min_batch_size: int = 32
    effects: np.ndarray | None = None
    gradient: Score | None = None
    terms: Callable[..., np.ndarray] | None = None
    traced: Traced | None = None

    @classmethod
    def pose(
        cls,
        score: Score,
        valid: np.ndarray,
        targets: np.ndarray | int,
        criterion: Criterion,
        min_batch_size: int = 32,
    ) -> Self:
        """Scores each window's whole and empty history."""

        def score_and_check(window_indices: np.ndarray, subsets: np.ndarray) -> np.ndarray:
            if len(window_indices) == 0:
                return np.zeros(0)
            scores = np.asarray(score(window_indices, subsets), np.float64)
            if scores.shape != window_indices.shape:
                raise InputError(
                    f"The scorer gave shape {scores.shape} for {len(window_indices)} subsets. "
                    "It must give one score a subset."
                )
            if np.isnan(scores).any():
                raise InputError("The model scored a subset as NaN. Check its cumulative hazard.")
            return scores

        valid = np.asarray(valid, bool)
        if valid.ndim != 2 or not valid.any(axis=1).all():
            raise InputError("valid must be [windows, history], with an event in every window.")
        subsets = np.concatenate([valid, valid & False]) if criterion.relative else valid
        scores = score_and_check(np.arange(len(subsets)) % len(valid), subsets).reshape(
            -1, len(valid)
        )
        whole, empty = scores[0], scores[1] if criterion.relative else np.full(len(valid), np.inf)
        if not np.isfinite(scores).all():
            raise InputError(
                "The whole history must have a finite score, and under the conditional criterion "
                "the empty one too."
            )
        return cls(
            score_and_check,
            criterion,
            valid,
            np.broadcast_to(targets, len(valid)),
            whole,
            empty,
            min_batch_size,
        )

    def __len__(self) -> int:
        return len(self.valid)

    @functools.cached_property
    def bounds(self) -> Bounds:
        return compute_bounds(self.criterion, self.whole, self.empty, self.targets)

    @property
    def leave_one_out(self) -> np.ndarray:
        """[W, H]: how much L rises when one event alone is deleted; 0 for padding."""
        if self.effects is not None:
            return self.effects
        window_indices, subsets = enumerate_flips(np.arange(len(self)), self.valid, self.valid)
        rises = np.zeros(self.valid.shape)
        rises[self.valid] = (
            self.log_perplexity(window_indices, subsets) - self.whole[window_indices]
        )
        return rises

    def with_effects(self) -> Self:
        """The same problem, holding its `leave_one_out`, so that several readers pay once."""
        return dataclasses.replace(self, effects=self.leave_one_out)

    def restrict(self, chosen: np.ndarray) -> Self:
        """The problem of the windows with these indices alone."""
        rows = {x: getattr(self, x)[chosen] for x in ("valid", "targets", "whole", "empty")}

        def restrict_score(score: Score) -> Score:
            return lambda window_indices, subsets: score(chosen[window_indices], subsets)

        return dataclasses.replace(
            self,
            score=restrict_score(self.score),
            effects=None if self.effects is None else self.effects[chosen],
            gradient=self.gradient and restrict_score(self.gradient),
            terms=None,
            traced=self.traced and self.traced._replace(rows=self.traced.rows[chosen]),
            **rows,
        )

    def log_perplexity(self, window_indices: np.ndarray, subsets: np.ndarray) -> np.ndarray:
        """L(S). The scorer is never asked for L(∅), which the paper's criterion fixes."""
        some = subsets.any(axis=1)
        if some.all():
            return self.score(window_indices, subsets)
        scores = self.empty[window_indices]
        scores[some] = self.score(window_indices[some], subsets[some])
        return scores

    def score_both_sides(self, window_indices: np.ndarray, subsets: np.ndarray) -> np.ndarray:
        """L(S) and L(all∖S), stacked."""
        both = np.concatenate([subsets, self.valid[window_indices] & ~subsets])
        return self.log_perplexity(np.tile(window_indices, 2), both).reshape(2, -1)

    def compute_violation(
        self, window_indices: np.ndarray, subsets: np.ndarray, sides: np.ndarray
    ) -> np.ndarray:
        """How far each subset is from meeting the one constraint that `sides` names for it."""
        on = np.where(sides, self.criterion.necessary, self.criterion.sufficient)
        window_indices, sides = window_indices[on], sides[on]
        scores = self.log_perplexity(
            window_indices, subsets[on] ^ (self.valid[window_indices] & sides[:, None])
        )
        bounds = self._get_bounds(window_indices)
        result = np.full(len(on), -np.inf)
        with np.errstate(invalid="ignore"):  # ∞ − ∞, only on the side that is not chosen.
            result[on] = np.where(
                sides, bounds.compute_redundancy(scores), bounds.compute_insufficiency(scores)
            )
        return result

    def compute_both_violations(
        self, window_indices: np.ndarray, subsets: np.ndarray, sides: np.ndarray
    ) -> np.ndarray:
        """The `violation` on `sides` and that on the other constraint, stacked, from one call."""
        window_indices, subsets = (np.concatenate([x, x]) for x in (window_indices, subsets))
        return self.compute_violation(
            window_indices, subsets, np.concatenate([sides, ~sides])
        ).reshape(2, -1)

    def compute_worst_violation(self, window_indices: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The greater violation, from `score_both_sides`. It is at most 0 for an explanation."""
        bounds = self._get_bounds(window_indices)
        with np.errstate(invalid="ignore"):  # ∞ − ∞, only where a constraint is off.
            return np.fmax(
                bounds.compute_insufficiency(scores[0]), bounds.compute_redundancy(scores[1])
            )

    def check_constraints(
        self, window_indices: np.ndarray, subsets: np.ndarray, sides: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Whether each subset meets both constraints and, where not, one that it fails.

        `sides` is checked first, and the other constraint only where that holds.
        """
        if len(window_indices) <= self.min_batch_size:
            own, other = self.compute_both_violations(window_indices, subsets, sides)
            return np.maximum(own, other) <= 0, sides ^ (other > own)
        passed = self.compute_violation(window_indices, subsets, sides) <= 0
        met = passed.copy()
        met[passed] = (
            self.compute_violation(window_indices[passed], subsets[passed], ~sides[passed]) <= 0
        )
        return met, sides ^ passed

    def _get_bounds(self, window_indices: np.ndarray) -> Bounds:
        return Bounds(*(field[window_indices] for field in self.bounds))


def enumerate_flips(
    window_indices: np.ndarray, subsets: np.ndarray, allowed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Every subset that differs from a given one in one allowed slot, with its window."""
    parents, slots = np.nonzero(allowed)
    children = subsets[parents]
    children[np.arange(len(slots)), slots] ^= True
    return window_indices[parents], children

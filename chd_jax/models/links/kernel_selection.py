"""EM for the kernels of one effect, and the choice of the terms that the data supports.

A term is the smooth kernel of one cause, or one echo. Each has one or more columns of weights.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

_EM_STEPS = 20
_MIN_WEIGHT = 1e-10  # EM cannot raise a weight of 0, and subnormal numbers are slow.
_RESTART_CHILDREN = 0.1  # Given to each kernel before a refit, so that it can grow in few steps.
_PRIOR_COUNT = 0.5  # Of background events, so that no mark is impossible without a cause.
# In nats. Siblings gain this much for each event that they take over from their parent's kernel,
# whose shape is never exact.
_MISFIT_PER_EVENT = 0.05
_TAIL_COST = 3.0  # In nats, since a kernel could end at any of a dozen scales.
_MIN_RIVAL_SHARE = 0.03  # Of the effect's events, which a group's echoes account for.


class Estimate(NamedTuple):
    weights: np.ndarray  # [columns]
    rate: float  # Of the background.
    is_kept: np.ndarray  # [terms]
    log_likelihood: float = -np.inf  # Without the integral, which EM keeps equal to the count.


@dataclasses.dataclass(frozen=True, eq=False)
class KernelProblem:
    """The likelihood of one effect's events, as a function of the weights.

    Attributes:
      design: `[events, columns]`, the rate that each column adds at a weight of 1.
      masses: `[columns]`, the integral of that rate.
      is_identified: `[columns]`. The other columns get weight 0.
      terms: `[columns]`, ascending.
      causes: `[terms]`, the position of each term's cause among the effect's causes.
      costs: `[terms]`, the log likelihood that each must gain for having been searched for.
      multiples: `[events]`, the background at a rate of 1.
      background_mass: its integral.
    """

    design: np.ndarray
    masses: np.ndarray
    is_identified: np.ndarray
    terms: np.ndarray
    causes: np.ndarray
    costs: np.ndarray
    multiples: np.ndarray
    background_mass: float

    def run_em(self, start: Estimate) -> Estimate:
        weights, rate = start.weights, start.rate
        is_active: np.ndarray = self.is_identified & start.is_kept[self.terms]
        for _ in range(_EM_STEPS):
            weights = weights.clip(_MIN_WEIGHT).astype(np.float32) * is_active
            rates: np.ndarray = self.design @ weights + rate * self.multiples + 1e-20
            inverses = np.reciprocal(rates)
            weights = weights / self.masses * (inverses.astype(np.float32) @ self.design)
            rate = (rate * float(self.multiples @ inverses) + _PRIOR_COUNT) / self.background_mass
        return Estimate(weights, rate, start.is_kept, float(np.log(rates).sum()))

    def remove_ancestors(
        self, estimate: Estimate, groups: np.ndarray, delays: np.ndarray, min_evidence: float
    ) -> Estimate:
        """Removes the groups of terms whose echoes another group's echoes can replace.

        This precedes `prune_terms`, which would leave each of two such groups a part of the events.
        Where either could go, the one with the longer delay does, as in a chain of steps.

        Args:
          estimate: from `run_em`.
          groups: `[terms]`, labels.
          delays: `[echoes]`. Echoes are the last columns and the last terms.
          min_evidence: the log likelihood that a term must gain, in nats.
        """
        first_echo = len(self.masses) - len(delays)
        labels = groups[self.terms[first_echo:]]
        while True:
            children = (estimate.weights * self.masses)[first_echo:]
            counts = np.bincount(labels, children)
            means = np.bincount(labels, children * delays) / counts.clip(1e-30)
            rivals = np.flatnonzero(counts > _MIN_RIVAL_SHARE * len(self.design)).tolist()
            if len(rivals) < 2:
                return estimate
            trials = {x: self._fit_remaining_terms(estimate, groups == x) for x in rivals}
            bound = max(x.log_likelihood for x in trials.values()) - min_evidence
            farthest = max((x for x in rivals if trials[x].log_likelihood >= bound), key=means.item)
            if self._is_supported(estimate, trials[farthest], min_evidence):
                return estimate
            estimate = trials[farthest]

    def prune_terms(self, estimate: Estimate, min_evidence: float, refit: bool) -> Estimate:
        """Removes the terms that gain less than `min_evidence`, in nats.

        With `refit`, the weakest causes are also tested against a refit of all others.
        """
        starts = np.flatnonzero(np.diff(self.terms, prepend=-1))
        column_rates = self.design * estimate.weights.astype(np.float32)
        evidence = _run_backward_elimination(
            np.add.reduceat(column_rates, starts, axis=1).T,
            np.bincount(self.terms, estimate.weights * self.masses),
            self.costs,
            estimate.rate * self.multiples,
            estimate.rate * self.background_mass,
            min_evidence,
        )
        is_kept = evidence >= min_evidence
        estimate = estimate._replace(is_kept=is_kept)
        # Rescaling the other terms overstates the evidence for a cause that they could replace.
        ranked = np.bincount(self.causes, evidence * is_kept).argsort().tolist()
        weakest = [x for x in ranked if is_kept[self.causes == x].any()][:-1]
        for cause in weakest if refit else []:
            estimate = self.run_em(estimate)
            reduced = self._fit_remaining_terms(estimate, self.causes == cause)
            if self._is_supported(estimate, reduced, min_evidence):
                break
            estimate = reduced
        return estimate

    def truncate_kernels(
        self, estimate: Estimate, shape: tuple[int, ...], periods: np.ndarray
    ) -> Estimate:
        """Removes the slowest scales of each smooth kernel, as far as the background replaces them.

        A slow trace is nearly constant within a sequence, as a frailty is. EM would leave it a
        share of the events, although only the kernel's fast scales have evidence. It can also keep
        a drift that it took early on, so the background replaces it within each period.

        Args:
          estimate: from `run_em`.
          shape: `[causes, orders, scales]`, of the smooth kernels. They are the first columns.
          periods: `[events]`, the range of time in which each lies.
        """
        weights, rate = estimate.weights * estimate.is_kept[self.terms], estimate.rate
        rates = self.design @ weights.astype(np.float32) + rate * self.multiples + 1e-20
        members = (periods == np.unique(periods)[:, None]).astype(float)
        for columns in np.arange(np.prod(shape)).reshape(shape)[estimate.is_kept[: shape[0]]]:
            # Column s of `tails` holds the scales from s on, for s ≥ 1.
            scales = np.arange(columns.size) % shape[-1]
            tails = weights[columns].reshape(-1, 1) * (scales[:, None] >= np.arange(1, shape[-1]))
            counts = self.masses[columns.ravel()] @ tails
            tail_rates = self.design[:, columns.ravel()] @ tails.astype(np.float32)
            # Sums over the events of a rate divided by λ estimate its integral in each period. They
            # miss the background where no event comes, so that is scaled to its known integral.
            shares = members / rates
            masses = shares @ self.multiples + 1e-30
            added_rates = (
                shares @ tail_rates / (masses / masses.sum() * self.background_mass)[:, None]
            )
            changes = members.T @ added_rates * self.multiples[:, None] - tail_rates
            losses = -np.log1p((changes / rates[:, None]).clip(1e-12 - 1)).sum(axis=0)
            first = int(np.argmax(losses <= _TAIL_COST + _MISFIT_PER_EVENT * counts))
            weights[columns[:, first + 1 :]] = 0
            rate += counts[first] / self.background_mass
            rates = np.maximum(rates + changes[:, first], 1e-20)
        return estimate._replace(weights=weights, rate=rate)

    def _fit_remaining_terms(self, estimate: Estimate, is_removed: np.ndarray) -> Estimate:
        weights = estimate.weights + _RESTART_CHILDREN / self.masses
        return self.run_em(Estimate(weights, estimate.rate, estimate.is_kept & ~is_removed))

    def _is_supported(self, full: Estimate, reduced: Estimate, min_evidence: float) -> bool:
        """Returns whether the further terms of `full` gain more than chance and misfit could."""
        term_count = int(full.is_kept.sum() - reduced.is_kept.sum())
        changes = (reduced.weights - full.weights) * self.masses
        moved_count = max(float(changes @ reduced.is_kept[self.terms]), 0)
        loss = full.log_likelihood - reduced.log_likelihood
        return loss >= min_evidence * term_count + _MISFIT_PER_EVENT * moved_count


def _run_backward_elimination(
    rates: np.ndarray,
    masses: np.ndarray,
    costs: np.ndarray,
    background_rates: np.ndarray,
    background_mass: float,
    min_evidence: float,
) -> np.ndarray:
    """Returns each term's evidence after backward elimination, which is 0 for a removed term.

    The evidence is the log likelihood that is lost when the term is removed, and all the others
    are rescaled to make up for its mass.

    Args:
      rates: `[terms, events]`.
      masses: `[terms]`, the integral of each term's rate.
      costs: `[terms]`, subtracted from the evidence.
      background_rates: `[events]`.
      background_mass: its integral.
      min_evidence: the evidence at which elimination stops.
    """
    evidence, kept = np.zeros(len(rates)), np.flatnonzero(masses > 0)
    while len(kept):
        total_rates = rates[kept].sum(axis=0, dtype=float) + background_rates + 1e-20
        mass_shares = masses[kept] / (masses[kept].sum() + background_mass)
        shares = (rates[kept] / total_rates).clip(max=1 - 1e-12)
        losses = -np.log1p(-shares).sum(axis=1)
        losses += len(total_rates) * np.log1p(-mass_shares) - costs[kept]
        if losses.min() >= min_evidence:
            evidence[kept] = losses
            break
        # Terms with next to no children cannot stand in for each other, so they go together.
        is_negligible = (losses + costs[kept] < min_evidence / 4) & (mass_shares < 0.02)
        kept = kept[~is_negligible & (losses > losses.min())]
    return evidence

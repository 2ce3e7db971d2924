"""The search behind `why`: the fewest earlier events that account for the rate of each target."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from chd_jax.config import Criterion
from chd_jax.data.indexing import expand_ranges
from chd_jax.data.targets import Targets
from chd_jax.runs.encoded_log import EncodedLog
from chd_jax.scoring.candidates import (
    PADDING,
    REST,
    Candidates,
    CandidateSource,
    WindowCandidates,
    compute_parent_probabilities,
)
from chd_jax.scoring.link_candidates import LinkCandidates
from chd_jax.scoring.registry import create_scorer
from chd_jax.scoring.scorer import Question
from chd_jax.search.exact import EXACT_LIMIT
from chd_jax.search.methods import METHODS, Method
from chd_jax.search.prefix import compute_ranks, shortest_prefix
from chd_jax.search.problem import NECESSITY, Problem, enumerate_flips
from chd_jax.search.trim import trim_subsets

STATUSES = ("spontaneous", "explained", "surprising", "activity", "diffuse", "simultaneous")
SPONTANEOUS, EXPLAINED, SURPRISING, ACTIVITY, DIFFUSE, SIMULTANEOUS = range(len(STATUSES))

_BATCH_SLOTS = 2**16  # Targets times candidates in one search.


class Causes(NamedTuple):
    """Answers for W targets, which list E events in all. Rates are logs, in the model's unit."""

    statuses: np.ndarray  # [W], indices into `STATUSES`.
    rate: np.ndarray
    baseline: np.ndarray
    rate_with: np.ndarray  # Given the listed events alone.
    rate_without: np.ndarray
    sizes: np.ndarray  # [W]: how many events each lists.
    events: np.ndarray  # [E], target by target, the strongest first.
    effects: np.ndarray  # [E]: the log rate with the event, less that without it alone.
    probabilities: np.ndarray  # [E]: that the event is the parent; NaN where it lowers the rate.

    @property
    def target_indices(self) -> np.ndarray:
        """[E]: the target of each listed event."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def row_targets(self) -> np.ndarray:
        """The target of each row of the table, where one that lists nothing has a row too."""
        return np.repeat(np.arange(len(self.sizes)), np.maximum(self.sizes, 1))

    def take(self, index: Any) -> Self:
        """Indexes the targets."""
        ends = self.sizes.cumsum()[index]
        _, listed = expand_ranges(ends - self.sizes[index], ends)
        return type(self)(*(x[index] for x in self[:-3]), *(x[listed] for x in self[-3:]))


def get_rate_criterion(read: EncodedLog) -> Criterion:
    """The run's thresholds, as shares of the lift."""
    return dataclasses.replace(read.run.config.criterion, name="conditional")


def create_window_candidates(read: EncodedLog, history: int, device: Any) -> WindowCandidates:
    """Asks the run's model about rates given the latest `history` events."""
    scorer = create_scorer(read.run.model, read.run.params, Question.RATE)
    return WindowCandidates(scorer, read.source, history, device)


def find_causes(read: EncodedLog, targets: Targets, device: Any, method: str = "refined") -> Causes:
    """Answers a batch of targets. One with a mark of −1 is left without an answer."""
    candidate_source, count = (
        create_candidate_source(read, len(targets.marks), device),
        len(targets.marks),
    )
    rates = np.full((4, count), np.nan)
    if len(known := np.flatnonzero(targets.marks >= 0)):
        rates[:2, known] = candidate_source.compute_log_rates(targets.take(known))
    rates[2:] = rates[1], rates[0]
    lifts, statuses = rates[0] - rates[1], np.full(count, SPONTANEOUS)
    todo = np.flatnonzero(np.abs(lifts) >= get_rate_criterion(read).min_information)
    listed = [(todo[:0], todo[:0], lifts[:0], lifts[:0])]
    for width in [EXACT_LIMIT - 1] if METHODS[method].check_history else candidate_source.widths:
        # A batch of few marks takes few calls, and a wide one takes more memory for each target.
        todo, size = (
            todo[np.argsort(targets.marks[todo], kind="stable")],
            _BATCH_SLOTS // max(width, 1),
        )
        for start in range(0, len(todo), size):
            batch = todo[start : start + size]
            candidates = candidate_source.choose_candidates(
                targets.take(batch), lifts[batch], width
            )
            result = _search_candidates(read, candidates, np.sign(lifts[batch]), METHODS[method])
            statuses[batch], rates[:, batch[result.found]] = result.statuses, result.rates
            listed.append(
                (batch[result.target_indices], result.events, result.effects, result.probabilities)
            )
        todo = todo[statuses[todo] == DIFFUSE]
    if len(known) and (inference := read.run.backend.get_link_inference(read.source)):
        ratios = LinkCandidates(inference).compute_background_ratios(targets.take(known))
        is_busy = ratios >= get_rate_criterion(read).activity_ratio
        statuses[known[is_busy & (statuses[known] == SPONTANEOUS)]] = ACTIVITY
    target_indices, events, effects, probabilities = map(np.concatenate, zip(*listed, strict=True))
    order = np.lexsort((-events, -np.sign(lifts[target_indices]) * effects, target_indices))
    sizes = np.bincount(target_indices, minlength=count)
    by_event = (x[order] for x in (events, effects, probabilities))
    return Causes._make([statuses, *rates, sizes, *by_event])


def create_candidate_source(read: EncodedLog, count: int, device: Any) -> CandidateSource:
    """Returns what asks the run's model about the rates of `count` targets."""
    run, history = read.run, read.run.config.window.history
    return run.backend.create_candidate_source(run.params, read.source, history, count, device)


class _SearchResult(NamedTuple):
    """What a search among one set of candidates found for W targets."""

    statuses: np.ndarray
    found: np.ndarray  # The targets that list events.
    rates: np.ndarray  # [4, found], as in `Causes`.
    target_indices: np.ndarray  # The target of each listed event.
    events: np.ndarray
    effects: np.ndarray
    probabilities: np.ndarray


def _search_candidates(
    read: EncodedLog, candidates: Candidates, signs: np.ndarray, method: Method
) -> _SearchResult:
    problem = _build_problem(candidates, signs, get_rate_criterion(read))
    priorities = (
        _compute_exact_effects(problem) if candidates.priorities is None else candidates.priorities
    )
    is_rest = candidates.events == REST
    if method is METHODS["refined"]:
        subsets = _search_refined(problem, priorities, is_rest)
    else:
        subsets = method.find_subsets(problem, priorities)
    # The lift can be under the threshold after all, by rounding.
    cases = [~problem.bounds.informative, (subsets & is_rest).any(axis=1), signs > 0]
    statuses = np.select(cases, [SPONTANEOUS, DIFFUSE, EXPLAINED], SURPRISING)
    found = np.flatnonzero((statuses == EXPLAINED) | (statuses == SURPRISING))
    scores = (
        problem.whole[found],
        problem.empty[found],
        *problem.score_both_sides(found, subsets[found]),
    )
    target_indices, others = enumerate_flips(found, problem.valid[found], subsets[found])
    effects = signs[target_indices] * (
        problem.log_perplexity(target_indices, others) - problem.whole[target_indices]
    )
    rates, events = -signs[found] * np.stack(scores), candidates.events[found][subsets[found]]
    probabilities = compute_parent_probabilities(candidates, found)[subsets[found]].clip(0, 1)
    probabilities[signs[target_indices] < 0] = np.nan
    return _SearchResult(statuses, found, rates, target_indices, events, effects, probabilities)


def _build_problem(candidates: Candidates, signs: np.ndarray, criterion: Criterion) -> Problem:
    """L is −log λ where the history raised the rate, and log λ where it lowered it."""

    def score_subsets(target_indices: np.ndarray, subsets: np.ndarray) -> np.ndarray:
        return signs[target_indices] * candidates.score(target_indices, subsets)

    return Problem.pose(
        score_subsets, candidates.events != PADDING, 1, criterion, min_batch_size=64
    )


def _search_refined(problem: Problem, priorities: np.ndarray, is_rest: np.ndarray) -> np.ndarray:
    """Returns the trimmed shortest prefix, which holds the rest if the candidates are too few."""
    helpful, subsets = problem.valid & (priorities > 0), problem.valid.copy()
    # Where even all helpful candidates together are not necessary, no prefix of them is.
    has_rest, is_solvable = np.flatnonzero(is_rest.any(axis=1)), np.ones(len(problem), bool)
    sides = np.full(len(has_rest), NECESSITY)
    is_solvable[has_rest] = problem.compute_violation(has_rest, helpful[has_rest], sides) <= 0
    if len(chosen := np.flatnonzero(is_solvable)):
        subsets[chosen] = shortest_prefix(problem.restrict(chosen), priorities[chosen])
    chosen = np.flatnonzero(~(subsets & is_rest).any(axis=1) & (subsets.sum(axis=1) > 1))
    if len(chosen):
        subsets[chosen] = trim_subsets(
            problem.restrict(chosen), subsets[chosen], priorities[chosen], ~is_rest[chosen]
        )
        subsets[chosen] = _choose_latest_events(
            problem.restrict(chosen),
            subsets[chosen],
            priorities[chosen],
            (helpful & ~is_rest)[chosen],
        )
    return subsets


def _choose_latest_events(
    problem: Problem, subsets: np.ndarray, priorities: np.ndarray, is_eligible: np.ndarray
) -> np.ndarray:
    """Breaks ties in size: the strongest event and the latest others are listed, if they explain.

    Repeats of a periodic event can replace each other, so rounding would otherwise choose.
    """
    is_strongest = compute_ranks(priorities, subsets) == 0
    recency = np.where(is_strongest, np.inf, np.arange(subsets.shape[1]))
    sizes = subsets.sum(axis=1, keepdims=True)
    latest = compute_ranks(recency, is_eligible | subsets) < sizes
    is_chosen = (latest != subsets).any(axis=1)
    if len(rows := np.flatnonzero(is_chosen)):
        sides = np.full(len(rows), NECESSITY)
        is_chosen[rows], _ = problem.check_constraints(rows, latest[rows], sides)
    return np.where(is_chosen[:, None], latest, subsets)


def _compute_exact_effects(problem: Problem) -> np.ndarray:
    """[W, K]: what each event does alone, and what deleting it alone does."""
    alone = np.zeros(problem.valid.shape)
    target_indices, subsets = enumerate_flips(
        np.arange(len(problem)), problem.valid & False, problem.valid
    )
    alone[problem.valid] = problem.empty[target_indices] - problem.log_perplexity(
        target_indices, subsets
    )
    return alone + problem.leave_one_out

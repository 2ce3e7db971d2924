"""A model that can be asked about a history with events deleted."""

import dataclasses
import enum
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import chex
import jax
import jax.numpy as jnp

from chd_jax.config import Criterion
from chd_jax.data.stream import MIN_GAP, Array, Stream
from chd_jax.data.windows import Window
from chd_jax.models.forecast import expected_intensity
from chd_jax.models.likelihood import (
    MIN_INTENSITY,
    compute_event_nll,
    compute_hazard_and_rates,
    cumulative_hazard,
)
from chd_jax.models.protocol import AtCut, Model, Params, State, SupportsReadSequence
from chd_jax.models.reading import (
    ScanState,
    can_read_sequence,
    compute_prior_states,
    read_event,
    scan_events,
    select_state,
)
from chd_jax.runtime.devices import with_float32_precision

if TYPE_CHECKING:
    from chd_jax.scoring.backends.generic import Backend

# A float mask keeps an event from this on, so that rounding keeps none.
_TRACE = 1e-3


class Question(enum.Enum):
    """What L(S) measures."""

    SINCE_CUT = "the targets' mean NLL, given that nothing else came before the cut"
    SINCE_KEPT = "their mean NLL, with the silence since the last kept event. L(∅) is +∞"
    RATE = "−log λ of the target's mark, at its time"

    @classmethod
    def from_criterion(cls, criterion: Criterion) -> "Question":
        """What `explain` asks under this criterion."""
        return cls.SINCE_KEPT if criterion.name == "paper" else cls.SINCE_CUT


def delete_events(history: Stream, keep: Array) -> tuple[Stream, jax.Array]:
    """The history with each gap counted from the last kept event, and the silence up to the cut.

    This is all that deletion means: kept events keep their times. Gaps are summed, and not taken
    as differences of times, so that a small one survives beside a huge one.
    """

    def scan_step(since: tuple[Array, Array], event: tuple[Array, Array]) -> tuple[Any, jax.Array]:
        (silence, any_kept), (gap, kept) = since, event
        gap = jnp.where(any_kept, silence + gap, 0.0)
        return ((1 - kept) * gap, any_kept | (kept > _TRACE)), gap

    (silence, _), gaps = jax.lax.scan(scan_step, (jnp.zeros(()), False), (history.gaps, keep))
    return history._replace(gaps=gaps), silence


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Scorer:
    """A model's backend, its parameters and a question.

    It is a pytree, and its methods take one window.

    `keep` is bool[H], or float 0s and 1s, which gate the state and the clock, for a gradient.
    """

    backend: "Backend" = dataclasses.field(metadata={"static": True})
    params: Params
    question: Question = dataclasses.field(default=Question.SINCE_CUT, metadata={"static": True})

    @property
    def model(self) -> Model:
        return self.backend.model

    @with_float32_precision
    def read_history(self, window: Window, keep: Array) -> AtCut:
        """What is known at the cut, from the kept events."""
        chex.assert_shape(keep, window.history_valid.shape)
        model, params, keep = self.model, self.params, jnp.asarray(keep * window.history_valid)
        if path := self.backend.additive_path:  # Its state is at the cut, so it needs no silence.
            return AtCut(
                path.read_state(model, params, window, keep), jnp.zeros(()), jnp.array(True)
            )
        events, silence = delete_events(window.history, keep)
        start, any_kept = model.start(params), (keep > _TRACE).any()
        if can_read_sequence(model) and keep.dtype == bool:
            states = cast(SupportsReadSequence, model).read_sequence(
                params, _align_kept_right(events, keep)
            )
            last = jax.tree.map(lambda x: x[-1], states)
            return AtCut(select_state(any_kept, last, start), silence, any_kept)

        def scan_step(state: State, inputs: tuple[Stream, jax.Array]) -> tuple[State, None]:
            event, kept = inputs
            return _interpolate_states(kept, read_event(model, params, state, event), state), None

        return AtCut(jax.lax.scan(scan_step, start, (events, keep))[0], silence, any_kept)

    @with_float32_precision
    def prepare_window(self, window: Window) -> Any:
        """What the subsets of a window share. A caller with many may work it out once."""
        path, is_waited = self.backend.additive_path, self.question is not Question.RATE
        return path and path.prepare_window(self.model, self.params, window, is_waited)

    @with_float32_precision
    def compute_terms(self, window: Window, keep: Array, prepared: Any = None) -> jax.Array:
        """[n]: each target's term of L, given the kept events and the earlier targets."""
        keep = jnp.asarray(keep * window.history_valid)
        if path := self.backend.additive_path:
            terms = path.compute_terms(
                self.model, self.params, prepared or self.prepare_window(window), keep
            )
            if self.question is Question.SINCE_KEPT:
                silence = delete_events(window.history, keep)[1]
                terms = terms.at[0].add(
                    path.compute_silence_hazard(self.model, self.params, window, keep, silence)
                )
            return jnp.where(window.scored, terms, 0.0)
        if not (can_read_sequence(self.model) and keep.dtype == bool):
            return self.compute_terms_from(self.read_history(window, keep), window)
        events, silence = delete_events(window.history, keep)
        read, scored = shift_targets(silence, keep.any(), window)
        joined = jax.tree.map(lambda *x: jnp.concatenate(x), _align_kept_right(events, keep), read)
        states = compute_prior_states(self.model, self.params, joined)
        return self.compute_terms_at(
            jax.tree.map(lambda x: x[len(keep) :], states), scored, silence, window
        )

    def compute_terms_at(
        self, states: State, scored: Stream, silence: Array, window: Window
    ) -> jax.Array:
        """`terms`, from the state that predicts each target."""
        terms = jax.vmap(functools.partial(self._compute_term, compute_event_nll))(states, scored)
        return self._finalize_terms(terms, jax.tree.map(lambda x: x[0], states), silence, window)

    def compute_terms_from(
        self, known: AtCut, window: Window, nll: Callable[..., jax.Array] = compute_event_nll
    ) -> jax.Array:
        """`terms` for a model that steps, from what is known at the cut."""
        term = functools.partial(self._compute_term, nll)
        read, scored = shift_targets(known.silence, known.any_kept, window)
        _, terms = scan_events(
            self.model, self.params, ScanState(known.state, known.state), read, term, scored
        )
        return self._finalize_terms(terms, known.state, known.silence, window)

    def _compute_term(
        self, nll: Callable[..., jax.Array], state: State, target: Stream
    ) -> jax.Array:
        if self.question is not Question.RATE:
            return nll(self.model, self.params, state, target)
        rates = compute_hazard_and_rates(self.model, self.params, state, target)[1]
        return -jnp.log(jnp.maximum(rates[target.marks], MIN_INTENSITY))

    def _finalize_terms(
        self, terms: jax.Array, state: State, silence: Array, window: Window
    ) -> jax.Array:
        if self.question is Question.SINCE_CUT:
            ticks = window.target_details.ticks
            shares = _is_in_first_tick(window) * (1.0 if ticks is None else ticks.shares)
            terms -= shares * cumulative_hazard(self.model, self.params, state, silence).sum()
        return jnp.where(window.scored, terms, 0.0)

    def mask_empty_score(self, score: Array, any_kept: Array) -> Array:
        """`score`, or the paper's +∞ for the empty subset. In NumPy or in JAX."""
        finite = any_kept | (self.question is not Question.SINCE_KEPT)
        return score.__array_namespace__().where(finite, score, jnp.inf)

    def compute_finite_score(self, window: Window, keep: Array, prepared: Any = None) -> jax.Array:
        """L(S), where the empty subset gets what the model predicts from no history."""
        return self.compute_terms(window, keep, prepared).sum() / window.scored.sum()

    def score_subset(self, window: Window, keep: Array, prepared: Any = None) -> jax.Array:
        """L(S)."""
        any_kept = jnp.any(keep * window.history_valid > _TRACE)
        return self.mask_empty_score(self.compute_finite_score(window, keep, prepared), any_kept)

    def score_subsets(self, window: Window, *keeps: Array) -> jax.Array:
        """L of each of several subsets."""
        return jax.vmap(lambda keep: self.score_subset(window, keep))(jnp.stack(keeps))

    def compute_forecast(
        self, window: Window, keep: Array, times: Array, key: jax.Array
    ) -> jax.Array:
        """[times, marks]: the expected intensity after the cut, given the kept events."""
        known = self.read_history(window, keep)
        return expected_intensity(self.model, self.params, known, jnp.asarray(times), key)


def _interpolate_states(kept: jax.Array, new: State, old: State) -> State:
    def interpolate_leaf(new: jax.Array, old: jax.Array) -> jax.Array:
        if kept.dtype == bool or not jnp.issubdtype(jnp.result_type(new), jnp.inexact):
            return jnp.where(kept > _TRACE, new, old)
        return (kept * new + (1 - kept) * old).astype(jnp.result_type(new))

    return jax.tree.map(interpolate_leaf, new, old)


def _align_kept_right(events: Stream, keep: jax.Array) -> Stream:
    """The kept events at the right end. The first of them has no predecessor, so starts afresh."""
    return jax.tree.map(jnp.asarray, events).take(jnp.argsort(keep, stable=True))


def _is_in_first_tick(window: Window) -> jax.Array:
    """bool[n]: the first target, and those that are simultaneous with it."""
    return jnp.cumsum(~window.targets.tied) <= 1


def shift_targets(silence: jax.Array, any_kept: jax.Array, window: Window) -> tuple[Stream, Stream]:
    """The targets after a silence, as the model reads them and as they are scored."""
    targets, first = window.targets, jnp.arange(len(window.target_gaps)) == 0
    gaps, waits = (
        jnp.where(window.target_valid, jnp.maximum(x, MIN_GAP), 1.0)
        for x in (targets.gaps, targets.waits)
    )
    gaps = jnp.where(first & ~any_kept, 0.0, gaps + first * silence)
    return targets._replace(gaps=gaps), targets._replace(
        gaps=waits + _is_in_first_tick(window) * silence
    )

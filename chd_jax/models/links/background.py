"""The background of a log: the rate of each mark that no deletion of events changes."""

import dataclasses
import functools
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse
from scipy.special import gammaln, rel_entr

from chd_jax.data.observed_log import ObservedLog, Points
from chd_jax.data.stream import Array
from chd_jax.data.timeline import subsample_evenly
from chd_jax.models.links.activity import (
    PROPORTIONAL,
    STEADY,
    Activity,
    ActivityModel,
    infer_activity,
    init_activity_model,
)
from chd_jax.models.links.profile_fit import BOUNDARY_PENALTY, fit_profiles
from chd_jax.models.links.profiles import Profiles, init_profiles

NO_FRAILTY = 1e4  # A Gamma shape under which all sequences are alike.
_FRAILTY_SHAPES = np.array([NO_FRAILTY, 64, 16, 4, 2, 1, 0.5, 0.25, 0.125])
_MAX_FRAILTY_SEQUENCES = 4096  # From which the shapes are estimated.
_MIN_ACTIVITY = 1e-3
_MIN_EXPECTED_FOLLOWERS = 3.0  # With fewer, silence after an event says little.
_MAX_SURVIVAL_RATIO = np.exp(-2)  # A weaker suppression is left to the gate.


class BackgroundModel(NamedTuple):
    """The parameters of the background.

    In sequence s, a mark k in row r of the profiles has the rate

        rates[k] · profile[r](t) · activity[s, classes[r]](t) · frailty[s, r] · exp(Σ endings)

    where the frailty has a Gamma prior of mean 1, and the sum is over the earlier events.
    """

    rates: np.ndarray  # [marks]
    profiles: Profiles
    activity: ActivityModel
    classes: np.ndarray  # [rows], `PROPORTIONAL` or `STEADY`.
    frailty_shapes: np.ndarray  # [rows]
    endings: np.ndarray  # [kinds], at most 0.

    @property
    def row_rates(self) -> np.ndarray:
        """`[classes, rows]`: the summed rates of each row's marks, and 0 in the other class."""
        rates = np.bincount(self.profiles.rows, self.rates, len(self.classes))
        return rates * (self.classes == np.array([[PROPORTIONAL], [STEADY]]))


def init_background_model(
    mark_counts: np.ndarray, kind_count: int, duration: float
) -> BackgroundModel:
    """Returns a Poisson process that has `mark_counts` events in the observed `duration`."""
    profiles = init_profiles(mark_counts)
    return BackgroundModel(
        rates=(mark_counts + 0.5) / duration,
        profiles=profiles,
        activity=init_activity_model(),
        classes=np.full(len(profiles.drift), PROPORTIONAL),
        frailty_shapes=np.full(len(profiles.drift), NO_FRAILTY),
        endings=np.zeros(kind_count),
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Background:
    """A `BackgroundModel` applied to a log, with the posterior of its latent factors.

    Attributes:
      model: the parameters.
      log: the events.
      masses: `[rows, intervals]`, the integral of each profile.
      summed_endings: `[intervals]`, the sum of `endings` over the sequence so far.
      activity: the posterior of each sequence's level.
      frailties: `[rows, sequences]`, posterior means.
      multiples: `[scored events]`, the background as a multiple of `model.rates`. The latent
        factors leave the event itself out, so that it cannot explain itself.
      responsibilities: `[scored events]`, the probability that each is a background event.
    """

    model: BackgroundModel
    log: ObservedLog
    masses: np.ndarray
    summed_endings: np.ndarray
    activity: Activity
    frailties: np.ndarray
    multiples: np.ndarray
    responsibilities: np.ndarray

    @classmethod
    def estimate_latents(
        cls,
        model: BackgroundModel,
        log: ObservedLog,
        excitations: np.ndarray,
        previous: Self | None = None,
        predict: bool = False,
    ) -> Self:
        """Updates the frailties, which are 1 without a `previous` estimate, and then the activity.

        Args:
          model: the parameters.
          log: the events.
          excitations: `[scored events]`, the rate that links add at each.
          previous: an estimate for the same log.
          predict: whether to keep `Activity.prediction`.
        """
        is_cached = previous is not None and previous.model.profiles is model.profiles
        masses = (
            previous.masses if previous and is_cached else model.profiles.integrate_intervals(log)
        )
        endings = sum_within_sequences(log, model.endings[log.kinds])
        marks, points = log.marks[log.scored], log.get_points(log.scored)
        rows, sequences = model.profiles.rows[marks], log.sequences[log.scored]
        multiples = model.profiles.get_factors(marks, log.get_clock(points))
        multiples = multiples * np.exp(endings[points.stop - 1])
        frailties, weighted = np.ones((len(masses), len(log.ends)), np.float32), masses
        if previous is not None and (model.frailty_shapes < NO_FRAILTY).any():
            current = dataclasses.replace(previous, model=model, masses=masses)
            counts, expected = (x + model.frailty_shapes[:, None] for x in current.count_events())
            frailties = (counts / expected).astype(np.float32)
            weighted = masses * frailties.T.take(log.sequences, axis=0).T
            others = counts[rows, sequences] - previous.responsibilities
            multiples *= others / expected[rows, sequences]
        exposures = model.row_rates.astype(np.float32) @ weighted * np.exp(endings)
        rates, classes = model.rates[marks] * multiples + 1e-20, model.classes[rows]
        activity = infer_activity(
            model.activity, log, exposures, rates, excitations, classes, predict
        )
        multiples *= activity.cavity[classes, np.arange(len(classes))]
        rates = model.rates[marks] * multiples + 1e-25
        responsibilities = rates / (rates + excitations)
        return cls(model, log, masses, endings, activity, frailties, multiples, responsibilities)

    @classmethod
    def predict_latents(
        cls, model: BackgroundModel, log: ObservedLog, excitations: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Predicts the latent factors of each interval from earlier events only.

        Returns:
          The distribution of the level, `[intervals, levels]`, and the frailties,
          `[rows, intervals]`.
        """
        background = cls.estimate_latents(model, log, excitations, predict=True)
        prediction, shapes = background.activity.prediction, model.frailty_shapes[:, None]
        assert prediction is not None
        levels = (model.activity.factors @ prediction.T * np.exp(background.summed_endings)).astype(
            np.float32
        )
        # Given its own silence, an interval cannot have expected many more events than it had.
        totals = (model.row_rates.astype(np.float32) @ background.masses * levels).sum(axis=0)
        levels /= 1 + totals
        marks, points = log.marks[log.scored], log.get_points(log.scored)
        rows = model.profiles.rows[marks]
        rates = model.rates[marks] * model.profiles.get_factors(marks, log.get_clock(points))
        rates = rates * levels[model.classes[rows], points.stop - 1] + 1e-25
        counts = np.zeros(background.masses.shape, np.float32)
        counts[rows, log.scored] = rates / (rates + excitations)
        expected = model.row_rates.sum(axis=0)[:, None] * background.masses * levels[model.classes]
        expected = sum_within_sequences(log, expected) - expected
        counts = sum_within_sequences(log, counts)
        # The frailties share out the level among the marks, so their weighted mean is 1.
        overall = (shapes.min() + counts.sum(axis=0)) / (shapes.min() + expected.sum(axis=0))
        return prediction, ((shapes + counts) / (shapes + expected * overall)).astype(np.float32)

    @functools.cached_property
    def interval_weights(self) -> np.ndarray:
        """`[classes, intervals]`: the activity times the endings."""
        return (self.activity.mean * np.exp(self.summed_endings)).astype(np.float32)

    def integrate_sequences(self) -> np.ndarray:
        """Returns `[rows, sequences]`: the integral of the profile times `interval_weights`."""
        layout, classes = (np.arange(len(self.log)), self.log.offsets), self.model.classes
        sums = [scipy.sparse.csr_array((x, *layout)) @ self.masses.T for x in self.interval_weights]
        return np.where(classes == STEADY, sums[STEADY], sums[PROPORTIONAL]).T

    def compute_mark_masses(self) -> np.ndarray:
        """Returns `[marks]`: the integral of the background over the log, for a rate of 1."""
        masses = (self.integrate_sequences() * self.frailties).sum(axis=1, dtype=float)
        return masses[self.model.profiles.rows] + 1e-9

    def count_events(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the background events, and those expected at frailty 1, `[rows, sequences]`."""
        log, shape = self.log, self.frailties.shape
        cells = self.model.profiles.rows[log.marks].astype(int) * shape[1] + log.sequences
        counts = np.bincount(cells[log.scored], self.responsibilities, self.frailties.size)
        expected = self.model.row_rates.sum(axis=0)[:, None] * self.integrate_sequences()
        return counts.reshape(shape), expected

    def get_latent_factors(self, rows: np.ndarray, points: Points) -> np.ndarray:
        """Returns activity times frailty, which is above 0 even where a sequence has stopped."""
        intervals = np.maximum(points.stop - 1, points.first)
        levels = np.maximum(self.activity.mean[self.model.classes[rows], intervals], _MIN_ACTIVITY)
        return levels * self.frailties[rows, self.log.sequences[intervals]]

    def get_multiples(self, marks: Array, points: Points) -> np.ndarray:
        """Returns the background at `points`, before any ending, as a multiple of `model.rates`."""
        factors = self.model.profiles.get_factors(marks, self.log.get_clock(points))
        return factors * self.get_latent_factors(self.model.profiles.rows[marks], points)

    @functools.cached_property
    def usual_multiples(self) -> np.ndarray:
        """`[marks]`: the mean of the profile times the median activity, up to each last event."""
        log, model = self.log, self.model
        is_closed = np.ones(len(log), np.float32)
        is_closed[log.offsets[1:] - 1] = 0
        if not (weights := is_closed * log.durations).any():
            return np.ones(len(model.rates))
        levels = np.maximum(self.activity.mean, _MIN_ACTIVITY)
        medians = np.quantile(levels, 0.5, axis=1, weights=weights, method="inverted_cdf")
        multiples = medians[model.classes] * (self.masses @ is_closed) / weights.sum()
        return multiples[model.profiles.rows]

    def fit_profiles(self, fit_calendar: bool = True) -> Profiles:
        weights = self.responsibilities, self.interval_weights
        model = self.model
        return fit_profiles(model.profiles, self.log, model.row_rates, *weights, fit_calendar)

    def fit_classes(self) -> np.ndarray:
        """Returns `BackgroundModel.classes`. A row is `STEADY` if that is clearly more likely."""
        rows, row_count = (
            self.model.profiles.rows[self.log.marks[self.log.scored]],
            len(self.masses),
        )
        counts, scores = np.bincount(rows, self.responsibilities, row_count), []
        for mark_class, cavity in enumerate(self.activity.cavity):
            masses = self.masses @ self.interval_weights[mark_class]
            log_factors = self.responsibilities * np.log(cavity + _MIN_ACTIVITY)
            scores.append(
                np.bincount(rows, log_factors, row_count) - counts * np.log(masses + 1e-9)
            )
        return np.where(
            scores[STEADY] > scores[PROPORTIONAL] + BOUNDARY_PENALTY, STEADY, PROPORTIONAL
        )

    def fit_frailty_shapes(self) -> np.ndarray:
        """Returns `BackgroundModel.frailty_shapes`."""
        return choose_frailty_shapes(*self.count_events())

    def estimate_own_frailties(self, event_groups: list[np.ndarray]) -> np.ndarray:
        """Returns `[events]`: a further frailty for each mark that shares row 0, and otherwise 1.

        Args:
          event_groups: the scored events of some marks. Each event's factor leaves itself out.
        """
        log, factors = self.log, np.ones(len(self.log))
        masses = self.integrate_sequences()[0] * self.frailties[0].astype(float)
        for events in event_groups:
            mark = log.marks.item(events[0])
            if self.model.profiles.rows[mark] == 0:
                sequences = log.sequences[events]
                counts = np.bincount(sequences, minlength=len(masses))
                expected = masses * len(events) / (masses.sum() + 1e-30)
                shape = choose_frailty_shapes(counts[None], expected[None])[0]
                factors[events] = (counts[sequences] - 1 + shape) / (expected[sequences] + shape)
        return factors

    def fit_endings(self, min_evidence: float) -> np.ndarray:
        """Returns `BackgroundModel.endings`, which are below 0 for the kinds that end a sequence.

        A kind ends a sequence if background events follow it far less often than they follow the
        other kinds. Sequences that stop at random stop after every kind alike.
        """
        log, model = self.log, self.model
        kind_count, last_events = len(model.endings), log.offsets[log.sequences + 1] - 1
        weights = np.zeros(len(log))
        weights[log.scored] = self.responsibilities
        cumulative, last_in_tick = (
            np.cumsum(weights),
            log.stops.searchsorted(log.stops, "right") - 1,
        )
        followers = cumulative[last_events] - cumulative[last_in_tick]
        exposures = model.row_rates.astype(np.float32) @ self.masses
        cumulative = exposures.cumsum(axis=1, dtype=float)
        intervals = np.maximum(log.stops - 1, log.offsets[log.sequences])
        levels = self.activity.mean[:, intervals]
        expected = (levels * (cumulative[:, last_events] - cumulative + exposures)).sum(axis=0)
        is_testable = expected > _MIN_EXPECTED_FOLLOWERS

        def sum_by_kind(values: np.ndarray) -> np.ndarray:
            return np.bincount(log.kinds, values * is_testable, kind_count)

        trials, survivals = sum_by_kind(np.ones(len(log))), sum_by_kind(followers.clip(0, 1))
        own = survivals / np.maximum(trials, 1)
        others = (survivals.sum() - survivals + 0.5) / (trials.sum() - trials + 1)
        evidence = trials * (rel_entr(own, others) + rel_entr((1 - own).clip(0), 1 - others))
        is_ending = (evidence > min_evidence) & (own < _MAX_SURVIVAL_RATIO * others)
        ratios = (sum_by_kind(followers) + 0.5) / (sum_by_kind(expected) + 0.5)
        return is_ending * np.log(ratios.clip(max=1))


def choose_frailty_shapes(counts: np.ndarray, exposures: np.ndarray) -> np.ndarray:
    """Returns the Gamma shapes that maximise the negative binomial likelihood of each row.

    Args:
      counts: `[rows, sequences]`.
      exposures: `[rows, sequences]`, in proportion to the counts expected at frailty 1.
    """
    sequences = subsample_evenly(np.arange(counts.shape[1]), _MAX_FRAILTY_SEQUENCES)
    counts, exposures = counts[:, sequences], exposures[:, sequences]
    expected = exposures * (counts.sum(axis=1) / (exposures.sum(axis=1) + 1e-9))[:, None]
    scores = [
        gammaln(x + counts) - gammaln(x) + x * np.log(x) - (x + counts) * np.log(x + expected)
        for x in _FRAILTY_SHAPES
    ]
    penalties = BOUNDARY_PENALTY / 2 * (_FRAILTY_SHAPES[:, None] < NO_FRAILTY)
    return _FRAILTY_SHAPES[(np.sum(scores, axis=2) - penalties).argmax(axis=0)]


def estimate_susceptibilities(
    event_sequences: np.ndarray, point_sequences: np.ndarray, masses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a Gamma frailty on a mark's whole rate, at its events and at integration points.

    A mark that only some sequences can have would otherwise seem to depend on its own history,
    and on any mark that tells those sequences apart. An event's factor leaves that event out.

    Args:
      event_sequences: `[events]`, the sequence of each.
      point_sequences: `[points]`, likewise.
      masses: `[points]`, in proportion to the events that each stands for.
    """
    size = max(event_sequences.max(initial=0), point_sequences.max(initial=0)) + 1
    counts = np.bincount(event_sequences, minlength=size)
    expected = np.bincount(point_sequences, masses, size) * counts.sum() / (masses.sum() + 1e-30)
    shape = choose_frailty_shapes(counts[None], expected[None])[0]
    at_events, at_points = ((shape + counts - x) / (shape + expected) for x in (1, 0))
    return at_events[event_sequences], at_points[point_sequences]


def sum_within_sequences(log: ObservedLog, values: np.ndarray) -> np.ndarray:
    """Returns the cumulative sum of `values` `[..., events]`, restarted at each sequence."""
    cumulative = np.cumsum(values, axis=-1, dtype=float)
    return cumulative - (cumulative - values)[..., log.offsets[log.sequences]]

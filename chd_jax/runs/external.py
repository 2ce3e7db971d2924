"""A model that was trained elsewhere, which `why`, `distill` and `evaluate` take for a run."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from chd_jax.config import Settings
from chd_jax.data.encoding import Encoding
from chd_jax.data.events import Events
from chd_jax.data.timeline import subsample_evenly
from chd_jax.data.windows import Spans
from chd_jax.errors import InputError
from chd_jax.models.external.curves import compute_prior_curve
from chd_jax.models.external.model import ExternalModel, Intensities, Sequences
from chd_jax.models.protocol import Model
from chd_jax.runs.trained_model import TrainedModel

_HISTORIES = 256  # That stand for an unknown one.
_RELATIVE_TOLERANCE = 1e-3  # How far rounding may move a rate, as a share of the greatest.


class OutsideModel:
    """A trained model from any framework, which stands in for a run.

    Args:
      intensities: `intensities(marks, times, gaps, elapsed)` on NumPy arrays. The first three are
        [B, L]: B sequences of L events, with no padding. `elapsed` is [B, n, K]: K times after
        each of the last n events. It returns λ of each mark at those times, [B, n, K, marks].
      marks: the log's names of the model's marks, in its order; or their number, if the log
        calls them 0, 1 and so on.
      time_unit: the model's unit of time, in the log's. Dates count in seconds.
      config: changes to `window` and `criterion`, as in `{"window.history": 40}`.
      reference: a log of usual histories, which stand for an unknown one. By default, the log
        that is explained.
      name: what reports call the model.
    """

    def __init__(
        self,
        intensities: Intensities,
        marks: int | Sequence[Any],
        *,
        time_unit: float = 1.0,
        config: Any = None,
        reference: Events | None = None,
        name: str = "outside model",
    ) -> None:
        names = range(marks) if isinstance(marks, int | np.integer) else marks
        self.mark_names = tuple(map(str, names))
        if isinstance(marks, str) or not 0 < len(set(self.mark_names)) == len(self.mark_names):
            raise InputError("marks must be a number, or a list of distinct names.")
        if not 0 < time_unit < np.inf:
            raise InputError(f"time_unit must be above 0, not {time_unit}.")
        fixed = {"model.name": name, "data.ties": "ordered", "distiller.steps": 0}
        self.config = Settings().with_overrides(config or {}).with_overrides(fixed)
        self.time_unit, self.reference = time_unit, reference
        self.model = ExternalModel(name, intensities, len(self.mark_names))
        _check_calls(self.model)

    def __repr__(self) -> str:
        return f"OutsideModel({self.model.name}, {len(self.mark_names)} marks)"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BoundOutsideModel(TrainedModel):
    """An `OutsideModel`, with the unit of time and the usual histories of the log `reference`."""

    reference: Events


def resolve_trained_model(run: TrainedModel | OutsideModel, log: Events | None) -> TrainedModel:
    """Returns `run` itself, or an outside model bound to its reference log or else to `log`."""
    if isinstance(run, TrainedModel):
        return run
    if not isinstance(run, OutsideModel):
        raise InputError(
            f"A run comes from chd.fit, chd.load, chd.from_easytpp or chd.from_torch. This is a "
            f"{type(run).__name__}."
        )
    if not isinstance(log, Events):
        raise InputError("An outside model has no log of its own. Give Events, from read_events.")
    return _bind_to_log(run, log)


@functools.lru_cache(maxsize=2)  # So that the next question about the same log is quick.
def _bind_to_log(outside: OutsideModel, log: Events) -> BoundOutsideModel:
    usual, config = outside.reference or log, outside.config
    if not usual.compute_gaps().any():
        raise InputError("No time passes within any sequence. Check --time and --sequence.")
    encoding = Encoding(
        outside.mark_names, scale=float(usual.compute_gaps().mean()), dated=usual.dated
    )
    for events in (usual, log):
        used = [events.mark_names[mark] for mark in np.unique(events.marks)]
        if strange := [name for name in used if name not in outside.mark_names]:
            raise InputError(
                f"The log has the mark {strange[0]!r}, which is not among the model's "
                f"{len(outside.mark_names)}. Give their names in the model's order, with marks=[…]."
            )
    model = dataclasses.replace(outside.model, unit=encoding.scale / outside.time_unit)
    stream, cuts = encoding.encode_events(usual), np.flatnonzero(~usual.is_first())
    cuts = subsample_evenly(cuts, _HISTORIES)
    begins = np.maximum(usual.offsets[usual.find_sequences(cuts)], cuts - config.window.history)
    indices, present = Spans(begins, cuts, cuts).get_slots(config.window.history, 0)
    histories = Sequences.from_stream(stream).take(indices)
    prior_curve = compute_prior_curve(model, histories, present)
    # It is scored by `ExternalBackend`, and so needs none of the methods of `Model`.
    return BoundOutsideModel(config, encoding, cast(Model, model), prior_curve, None, usual)


def _check_calls(model: ExternalModel) -> None:
    """Refuses a model whose answer about a sequence depends on anything but its past."""
    rng = np.random.default_rng(0)
    events = Sequences(
        rng.integers(model.num_marks, size=(3, 6)), rng.random((3, 6)).cumsum(axis=1)
    )
    elapsed = rng.random((3, 6, 2))
    rates = model.compute_rates(events, elapsed)
    trials = {
        "two calls alike. Switch dropout off, with model.eval()": np.s_[:, :],
        "a sequence alone and in a batch. Switch it to model.eval()": np.s_[:1, :],
        "an event with and without later ones. It must read only the past": np.s_[:, :4],
    }
    for cause, part in trials.items():
        if not _is_close(model.compute_rates(events.take(part), elapsed[part]), rates[part]):
            raise InputError(f"The model gives different intensities for {cause}.")
    if not _is_close(model.compute_rates(events, elapsed[:, -2:]), rates[:, -2:]):
        raise InputError("Where `elapsed` has fewer rows than events, it is about the last ones.")


def _is_close(rates: np.ndarray, others: np.ndarray) -> bool:
    return bool(np.abs(rates - others).max() <= _RELATIVE_TOLERANCE * others.max())

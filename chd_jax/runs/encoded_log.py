"""A log as a run reads it."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np
import polars as pl

from chd_jax.data.events import Events, check_is_events
from chd_jax.data.read_events import convert_epoch_to_numbers
from chd_jax.data.simultaneity import Simultaneity, find_simultaneous_marks
from chd_jax.data.ties import compute_canonical_order
from chd_jax.data.windows import WindowSource
from chd_jax.errors import InputError
from chd_jax.runs.compatibility import (
    check_compatibility,
    check_external_fit,
    check_topology,
    list_notes,
    measure_log_fit,
)
from chd_jax.runs.external import BoundOutsideModel, OutsideModel, resolve_trained_model
from chd_jax.runs.run import Run
from chd_jax.runs.trained_model import TrainedModel


@dataclasses.dataclass(frozen=True, eq=False)
class EncodedLog:
    """A log as a run reads it."""

    run: TrainedModel
    log: Events
    source: WindowSource

    @classmethod
    def from_events(
        cls, run: TrainedModel | OutsideModel, log: Events, force: bool = False
    ) -> Self:
        """Refuses a log that the run does not suit, unless `force` is set."""
        check_is_events(log)
        return cls._create_cached(resolve_trained_model(run, log), log, force)

    @classmethod
    @functools.lru_cache(maxsize=1)  # So that the next question about the same log is quick.
    def _create_cached(cls, run: TrainedModel, log: Events, force: bool) -> Self:
        log = log if run.encoding.dated else convert_epoch_to_numbers(log)
        check_topology(run, log)
        if isinstance(run, Run) and not force:
            check_compatibility(run, log)
        if (run.encoding.encode_marks(log) < 0).all():
            raise InputError("The model knows the mark of no event. Check --mark and --workdir.")
        read = cls(run, log, run.source(log))
        if isinstance(run, BoundOutsideModel) and not force:
            is_reference = run.reference is log
            check_external_fit(read.fit if is_reference else measure_log_fit(run, run.reference))
        return read

    @property
    def mark_names(self) -> list[str]:
        """The model's, and then any others of the log."""
        return list(dict.fromkeys([*self.run.encoding.mark_names, *self.log.mark_names]))

    @functools.cached_property
    def fit(self) -> dict[str, Any] | None:
        return measure_log_fit(self.run, self.log)

    @functools.cached_property
    def skipped(self) -> np.ndarray:
        """The indices of the log's events whose marks the model does not know."""
        return np.flatnonzero(self.run.encoding.encode_marks(self.log) < 0)

    @functools.cached_property
    def order(self) -> np.ndarray:
        """The log's events in the order in which the model reads them, skipped ones included."""
        return (
            compute_canonical_order(self.log)
            if self.run.encoding.simultaneous
            else np.arange(len(self.log))
        )

    @functools.cached_property
    def positions(self) -> np.ndarray:
        """Where each of the log's events stands in `source`; −1 for one that is skipped."""
        positions = np.full(len(self.log), -1)
        positions[self.source.origins] = np.arange(len(self.source.origins))
        return positions

    @functools.cached_property
    def simultaneity(self) -> Simultaneity:
        """The marks that share a tick far beyond chance. Indices are those of `source`."""
        encoding, source = self.run.encoding, self.source
        tick = encoding.tick * encoding.simultaneous
        return find_simultaneous_marks(
            source.events, source.stream.marks, tick, self.run.config.model.link_evidence
        )

    def compute_pool_shares(self, names: pl.Series) -> np.ndarray:
        """Returns each mark's share of its model mark's events, which is 1 unless it is pooled."""
        encoding, log = self.run.encoding, self.log
        if not (encoding.pooled and encoding.divides_pool):
            return np.ones(len(names))
        counts = np.bincount(log.marks, minlength=len(log.mark_names)) + 0.5
        is_pooled = encoding.encode_names(log.mark_names) == len(encoding.mark_names) - 1
        shares = np.where(is_pooled, counts / max(counts @ is_pooled, 0.5), 1)
        return names.replace_strict(log.mark_names, shares, default=1.0).to_numpy()

    @functools.cached_property
    def notes(self) -> list[str]:
        return list_notes(self.run, self.log)

"""A trained run, and how to load one."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import polars as pl

from chd_jax.config import Settings
from chd_jax.data.encoding import Encoding
from chd_jax.data.events import Events
from chd_jax.data.fit_metrics import is_better_than_baseline
from chd_jax.data.windows import Window
from chd_jax.distiller import ranking
from chd_jax.errors import InputError
from chd_jax.models.protocol import Model, Params
from chd_jax.models.registry import MODELS, build_model, check_model, get_fields
from chd_jax.runs import storage
from chd_jax.runs.trained_model import TrainedModel
from chd_jax.runtime.devices import get_local_devices
from chd_jax.scoring.registry import select_backend


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Run(TrainedModel):
    """A model that `fit` trained, with its distiller and the records of that training.

    Attributes:
      workdir: the run directory, or None if the run was not kept.
      data: about the training data: `simulated`, the reader's `options`, counts, a `fingerprint`.
      fit: the evidence that the model fits the test split.
      curves: the training curves.
      test: the test split.
    """

    workdir: Path | None
    data: Mapping[str, Any]
    fit: Mapping[str, Any]
    curves: pl.DataFrame
    test: Events

    def __repr__(self) -> str:
        window = self.config.window
        return (
            f"Run({self.model.name}, {self.config.criterion.name} criterion, history "
            f"{window.history}, targets {window.targets}, test NLL {self.fit['test_nll']:.3f} "
            f"against Poisson's {self.fit['poisson_nll']:.3f}"
            f"{', simulated data' if self.data['simulated'] else ''})"
        )

    @functools.cached_property
    def distiller_steps(self) -> int:
        """For how many steps the distiller was trained."""
        return max(self.curves.filter(stage="distiller")["step"], default=0)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of its explanations should know first."""
        if is_better_than_baseline(self.fit):
            return super().notes
        return (
            f"The model does not beat a Poisson process on the test split (NLL "
            f"{self.fit['test_nll']:.3f} against {self.fit['poisson_nll']:.3f}), so its "
            "explanations say little about the data.",
            *super().notes,
        )

    def test_windows(self, count: int) -> Window:
        """A seeded sample of up to `count` windows of the test split."""
        source, spans = self.sample_spans(self.test, count)
        return source.gather_windows(spans)


def load(workdir: storage.PathLike, model: Model | None = None, platform: str = "cpu") -> Run:
    """Opens a finished run. Nothing in it is executed.

    Args:
      workdir: the run directory.
      model: the model, if it was trained with one of your own.
      platform: where to compute, `cpu` or `gpu`, wherever it was trained.

    Returns:
      The run, with its parameters on `platform`.
    """
    directory = Path(workdir).expanduser()
    manifest = storage.read_manifest(directory)
    if not storage.is_finished(directory):
        raise InputError(f"The run in {directory} is unfinished. Run its training again to resume.")
    config, encoding = manifest.config.with_overrides({"platform": platform}), manifest.encoding
    model = _resolve_model(directory, config, model)
    storage.check_same_model(directory, manifest, get_fields(model))
    distiller_params = None
    if storage.has_stage(directory, "distiller"):
        network = ranking.build_network(config, model, len(encoding.mark_names))
        shapes = ranking.get_param_shapes(network, config.window)
        distiller_params = storage.read_params(directory, "distiller", shapes)
    params, weights = jax.device_put(
        (restore_model(directory, model, encoding), distiller_params),
        get_local_devices(platform)[0],
    )
    records = (
        storage.read_fit(directory),
        storage.read_curves(directory),
        storage.read_test(directory, manifest),
    )
    return Run(config, encoding, model, params, weights, directory, manifest.data, *records)


def _resolve_model(directory: Path, config: Settings, model: Model | None) -> Model:
    """The built-in model that a run names, or the user's own if its name is that one."""
    name = config.model.name
    if model is None and name not in MODELS:
        raise InputError(
            f"The run in {directory} was trained with your own model, {name!r}, and holds no code. "
            "Open it in Python: chd.load(workdir, model=YourModel())."
        )
    if model is None:
        return build_model(config.model)
    check_model(model)
    if model.name != name:
        raise InputError(f"The run in {directory} holds the model {name!r}, not {model.name!r}.")
    return model


def restore_model(directory: Path, model: Model, encoding: Encoding) -> Params:
    backend = select_backend(model)
    shapes = backend.get_param_shapes(encoding)
    return storage.read_params(directory, "model", shapes, backend.has_fixed_shapes)

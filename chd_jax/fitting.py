"""Training a run: the model, then the distiller. Each stage that is on disk is skipped."""

import dataclasses
import gc
import importlib
import shutil
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax

from chd_jax.config import DistillerSettings, Settings
from chd_jax.data.encoding import Encoding
from chd_jax.data.events import Events, check_is_events
from chd_jax.data.read_events import convert_epoch_to_numbers
from chd_jax.data.splits import Splits, split_events
from chd_jax.data.ties import is_tied_to_previous
from chd_jax.data.windows import WindowIndex, WindowSource
from chd_jax.distiller.ranking import build_network
from chd_jax.distiller.task import create_distiller_task
from chd_jax.errors import InputError
from chd_jax.io.atomic import write_atomically
from chd_jax.io.tables import SPLITS
from chd_jax.models.protocol import Model
from chd_jax.models.registry import MODELS, build_model, check_model, check_shapes, get_fields
from chd_jax.runs import storage
from chd_jax.runs.compatibility import SCORED_EVENTS, encode_sample
from chd_jax.runs.migrations import resolve_config
from chd_jax.runs.run import Run, load, restore_model
from chd_jax.runtime.devices import get_local_devices, is_leader, wait_for_all
from chd_jax.runtime.locks import lock_directory
from chd_jax.runtime.progress import log_message, show_elapsed_time
from chd_jax.scoring.registry import select_backend
from chd_jax.training.loop import Trained, run_training


def fit(
    events: Events,
    workdir: storage.PathLike | None = None,
    config: Any = None,
    *,
    model: Model | None = None,
    model_from: Run | storage.PathLike | None = None,
) -> Run:
    """Fits a model to `events`, and then a distiller to the model.

    Called again on the same `workdir`, it resumes an unfinished run and loads a finished one.

    Args:
      events: from `read_events` or a simulator.
      workdir: the run directory. Without one, the run lives only in memory.
      config: a `ConfigDict` from `get_config`, or changes such as `{"window.history": 40}`.
      model: your own model, in place of the one that `config.model.name` names.
      model_from: a run on the same events, whose fitted model is used without fitting it again.

    Returns:
      The finished run.
    """
    check_is_events(events)
    if workdir is None:
        if jax.process_count() > 1:
            raise InputError("Several processes need a workdir that all of them see.")
        with tempfile.TemporaryDirectory() as scratch:
            run = fit(events, scratch, config, model=model, model_from=model_from)
        return dataclasses.replace(run, workdir=None)

    directory = Path(workdir).expanduser()
    settings = Settings().with_overrides(config or {})
    if model_from is not None and not isinstance(model_from, Run):
        model_from = load(model_from, model)
    begun = storage.read_manifest(directory) if storage.has_begun(directory) else None
    if begun is not None:
        settings = resolve_config(begun.config, begun.format_version, settings)
    earlier = begun or model_from
    if earlier is not None and not earlier.encoding.dated:
        events = convert_epoch_to_numbers(events)
    data = _describe_data(events)
    if model_from is not None:
        _check_is_model_of(model_from, model)
        settings, model = _merge_model_settings(model_from, settings, data), model_from.model
        data["options"] = model_from.data["options"] | data["options"]
    model = model or build_model(settings.model)
    check_model(model)
    backend = select_backend(model)
    if events.attributes and not backend.reads_whole_history:
        raise InputError(
            f"The model {model.name!r} cannot read attributes. Use links, or carry "
            f"{', '.join(events.attributes)} into the output with --keep."
        )
    if events.topology and not backend.has_background:
        raise InputError(
            f"The model {model.name!r} cannot read neighbours. Use links, or omit --topology."
        )
    # A built-in model that is passed as an object brings its sizes.
    own = get_fields(model) if model.name in MODELS else {}
    settings = settings.with_overrides({"model": {"name": model.name, **own}})
    _check_devices(settings)

    if _is_finished(directory, settings, data, model):
        log_message(f"The run in {directory} is finished, and is left as it is.")
    else:
        with show_elapsed_time("preparing"):
            _check_mark_count(events, settings, model)
            splits = split_events(events, settings.data, use_silence=backend.uses_silence)
            _check_windows(splits, settings)
            encoding = Encoding.from_events(events, splits.train, settings.data)
            if model.name not in MODELS:
                check_shapes(model, len(encoding.mark_names))
            sources = [WindowSource.from_events(x, encoding, settings.window) for x in splits]
        with lock_directory(directory):
            # Checked again under the lock, since another command may have got in first.
            if not _is_finished(directory, settings, data, model):
                manifest = storage.Manifest(settings, encoding, data, get_fields(model))
                wait_for_all("checked")
                if is_leader():
                    storage.init_run_directory(directory, manifest, splits.test)
                _fit_model(directory, manifest, model, sources, model_from)
                gc.collect()  # Reference cycles hold the training data, which can take gigabytes.
                _finalize_run(directory, _fit_distiller(directory, manifest, model, sources))
    if is_leader():  # Also where a kill came between the last save and this.
        shutil.rmtree(storage.get_scratch_directory(directory), ignore_errors=True)
    return load(directory, model, settings.platform)


def _describe_data(events: Events) -> dict[str, Any]:
    return {
        "sequences": len(events.lengths),
        "events": len(events),
        "marks": len(events.mark_names),
        "fingerprint": storage.compute_fingerprint(events),
        "clock": storage.hash_clock(events),
        "simulated": events.simulated,
        "options": {role: x for role, x in events.columns.items() if x}
        | {key: x for key, x in events.options.items() if key != "keep"},
    }


def _compare_data(stored: Mapping[str, Any], data: Mapping[str, Any]) -> str:
    """The differences, in words. Formats before 4 have no `clock`."""
    return storage.describe_differences({"clock": data["clock"], **stored}, data, ignore="options")


def _is_finished(
    directory: Path, settings: Settings, data: Mapping[str, Any], model: Model
) -> bool:
    """Whether this very run is finished in `directory`. Anything else there is refused."""
    if not storage.has_begun(directory):
        storage.check_free(directory)
        return False
    manifest = storage.read_manifest(directory)
    stored = manifest.config
    for what, changes in [
        (
            "another config",
            storage.describe_differences(
                stored.to_flat_dict(), settings.to_flat_dict(), ignore="platform"
            ),
        ),
        ("other data", _compare_data(manifest.data, data)),
    ]:
        if changes:
            raise InputError(
                f"{directory} holds a run with {what}: {changes}. Give a new --workdir."
            )
    storage.check_same_model(directory, manifest, get_fields(model))
    return storage.is_finished(directory)


def _check_is_model_of(source: Run, model: Model | None) -> None:
    def get_identity(model: Model) -> tuple[str, dict[str, Any]]:
        return model.name, get_fields(model)

    if model is not None and get_identity(model) != get_identity(source.model):
        raise InputError(
            f"model_from holds a fitted {source.model!r}, so {model!r} would go unused. "
            "Give only one of model and model_from."
        )


def _merge_model_settings(source: Run, settings: Settings, data: Mapping[str, Any]) -> Settings:
    """Takes over what a fitted model depends on, since other splits would leak into the test."""
    if changes := _compare_data(source.data, data):
        raise InputError(f"That model was fitted to other data: {changes}. Give the same data.")
    ours, defaults = settings.to_flat_dict(), Settings().to_flat_dict()
    theirs = source.config.to_flat_dict()
    fixed = ("seed", "data.max_marks", "data.ties", "data.split_seed")
    asked = {k: ours[k] for k in (*fixed, "model.name") if ours[k] != defaults[k]}
    if changes := storage.describe_differences(theirs, asked):
        raise InputError(f"That model was fitted otherwise: {changes}. Leave those keys unset.")
    taken = (*fixed, "model.")
    return settings.with_overrides(
        {key: value for key, value in theirs.items() if key.startswith(taken)}
    )


def _check_devices(settings: Settings) -> None:
    get_local_devices(settings.platform)
    count = jax.device_count(settings.platform)
    if settings.model.batch_size % count or settings.distiller.batch_size % count:
        raise InputError(
            f"Batches are split among {count} devices. Set --config.model.batch_size and "
            f"--config.distiller.batch_size to multiples of {count}."
        )


def _check_mark_count(events: Events, settings: Settings, model: Model) -> None:
    limit, count = select_backend(model).max_marks, len(events.mark_names)
    if min(count, settings.data.max_marks or count) > limit:
        raise InputError(
            f"The log has {count:,} marks, and the model {model.name!r} takes up to {limit:,}. "
            "Check that --mark names a column of event types, or pool the rarest marks with "
            f"--config.data.max_marks=N, where N is at most {limit:,}."
        )


def _check_windows(splits: Splits, settings: Settings) -> None:
    window = settings.window
    for name, events in zip(SPLITS, splits, strict=True):
        tied = is_tied_to_previous(events) if settings.data.simultaneous else None
        if len(WindowIndex(events, window.history, window.targets, window.full_only, tied)) == 0:
            needed = window.history + window.targets if window.full_only else 2
            shorter = ", or a shorter --config.window.history" if window.full_only else ""
            raise InputError(
                f"The data is too short for any window: one needs {needed} events in a sequence, "
                f"not all at one time, and the longest in the {name} split has "
                f"{events.lengths.max(initial=0)}. Give longer sequences{shorter}."
            )


@show_elapsed_time("model")
def _fit_model(
    directory: Path,
    manifest: storage.Manifest,
    model: Model,
    sources: list[WindowSource],
    reused: Run | None,
) -> None:
    if storage.has_stage(directory, "model"):
        steps = storage.read_curves(directory).filter(stage="model")["step"].max()
        log_message(f"model: resuming from step {steps!r}, its last")
        return
    settings, encoding = manifest.config, manifest.encoding
    training, validation, test = sources
    if reused:
        params, evidence = reused.params, reused.fit
        curve = reused.curves.filter(stage="model").drop("stage").to_numpy()
    else:
        backend = select_backend(model)
        task = backend.create_training_task(encoding, training, validation, settings)
        # Matplotlib takes seconds to import, and the interpreter is idle while XLA works.
        (importer := ThreadPoolExecutor(1)).submit(
            importlib.import_module, "chd_jax.report.figures"
        )
        importer.shutdown(wait=False)
        scratch = storage.get_scratch_directory(directory) / task.name
        params, curve = run_training(
            task, settings.model, settings.seed, settings.platform, scratch
        )
        scored = test.events, test.stream
        if len(test.events) > SCORED_EVENTS:
            scored = encode_sample(test.events, encoding)
        with jax.default_device(device := get_local_devices(settings.platform)[0]):
            on_device = jax.device_put(params, device)
            evidence = backend.measure_fit(on_device, encoding, training.stream, *scored)
    if is_leader():
        storage.write_model(directory, params, curve, evidence)
    wait_for_all("model")


@show_elapsed_time("distiller")
def _fit_distiller(
    directory: Path, manifest: storage.Manifest, model: Model, sources: list[WindowSource]
) -> Trained | None:
    settings, encoding = manifest.config, manifest.encoding
    # With an additive model, windows cost more and `refined` gains under 1% from a distiller.
    is_default = settings.distiller == DistillerSettings()
    is_skipped = is_default and select_backend(model).reads_whole_history
    if is_skipped or encoding.reads_neighbours or not settings.distiller.steps:
        return None
    network = build_network(settings, model, len(encoding.mark_names))
    params, scratch = (
        restore_model(directory, model, encoding),
        storage.get_scratch_directory(directory),
    )
    task = create_distiller_task(
        network, model, params, encoding, sources[0], sources[1], settings, scratch / "teacher"
    )
    return run_training(
        task, settings.distiller, settings.seed, settings.platform, scratch / task.name
    )


def _finalize_run(directory: Path, distiller: Trained | None) -> None:
    from chd_jax.report.figures import plot_curves  # Matplotlib is slow to import.

    wait_for_all("trained")
    if is_leader():
        if distiller:
            storage.write_curve(directory, "distiller", distiller[1])
        with write_atomically(storage.get_curves_plot_path(directory)) as scratch:
            plot_curves(storage.read_curves(directory)).savefig(scratch, dpi=120)
        storage.finalize_run(directory, distiller and distiller[0])
    wait_for_all("finished")

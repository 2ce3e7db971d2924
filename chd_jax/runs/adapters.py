"""PyTorch's and EasyTPP's models, as outside models. Neither is imported before it is needed."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chd_jax.errors import InputError
from chd_jax.models.external.model import Sequences
from chd_jax.runs.external import OutsideModel

_SAME_NLL = 0.01  # Nats an event, by which two ways to integrate may differ.


def from_torch(
    intensities: Callable[..., Any], marks: int | Sequence[Any], device: Any = "cpu", **options: Any
) -> OutsideModel:
    """Wraps a PyTorch model.

    Args:
      intensities: as for `OutsideModel`, but on tensors. Marks are int64 and times float32.
      marks: as for `OutsideModel`.
      device: where the tensors go.
      **options: the other arguments of `OutsideModel`.

    Returns:
      A stand-in for a run.
    """
    import torch

    def call_on_arrays(marks: np.ndarray, *times: np.ndarray) -> np.ndarray:
        floats = (torch.tensor(x, dtype=torch.float32, device=device) for x in times)
        with torch.no_grad():
            return intensities(torch.tensor(marks, device=device), *floats).detach().cpu().numpy()

    return OutsideModel(call_on_arrays, marks, **options)


def from_easytpp(model: Any, marks: Sequence[Any] | None = None, **options: Any) -> OutsideModel:
    """Wraps an EasyTPP model.

    >>> answers = why(from_easytpp(model), read_events("test.json"))

    Args:
      model: a trained EasyTPP model, such as `runner.model`. It is copied.
      marks: the log's names of its marks. By default 0, 1 and so on, as in EasyTPP's files.
      **options: those of `OutsideModel`. After training with `rescale_time`, give that time scale
        as `time_unit`.

    Returns:
      A stand-in for a run.
    """
    import torch

    if not hasattr(model, "compute_intensities_at_sample_times"):
        raise InputError(f"{type(model).__name__} is no EasyTPP model. Give runner.model.")
    if marks is not None and len(marks) != model.num_event_types:
        raise InputError(f"The model has {model.num_event_types} marks, not {len(marks)}.")
    model, name = copy.deepcopy(model).eval(), type(model).__name__

    def compute_intensities(marks: Any, times: Any, gaps: Any, elapsed: Any) -> Any:
        length, count = marks.shape[1], elapsed.shape[1]
        if length == 1:  # NHP cannot read a lone event, and a later one changes nothing.
            twice = (x.repeat_interleave(2, dim=1) for x in (marks, times, gaps, elapsed))
            return compute_intensities(*twice)[:, :1]
        at_every_event = torch.nn.functional.pad(elapsed, (0, 0, length - count, 0))
        if name == "AttNHP":  # It alone counts them from the start of the sequence.
            at_every_event = at_every_event + times[..., None]
        with torch.set_grad_enabled(name == "FullyNN"):  # Its λ is a gradient.
            rates = model.compute_intensities_at_sample_times(
                times, gaps, marks, at_every_event, compute_last_step_only=count == 1
            )
        return rates[:, -count:, :, : model.num_event_types]  # IntensityFree adds the padding mark.

    try:
        outside = from_torch(
            compute_intensities,
            model.num_event_types if marks is None else marks,
            model.device,
            **{"name": name} | options,
        )
        agrees = _is_consistent_with_loss(outside, model)
    except (RuntimeError, AttributeError) as error:
        raise InputError(f"{name} gave no intensities ({error}). Use from_torch.") from error
    if not agrees:
        raise InputError(
            f"The intensities that {name} reports are not those of its own loss, so they would "
            "explain another model. Give the right ones to from_torch."
        )
    return outside


def _is_consistent_with_loss(outside: OutsideModel, model: Any) -> bool:
    """Compares on gaps so short that both integrals are exact enough, and at times far from 0."""
    import torch

    rng, length = np.random.default_rng(0), 12
    marks = rng.integers(model.num_event_types, size=(1, length))
    unit = np.ones((1, length, 1))
    busiest = (
        outside.model.compute_rates(Sequences(marks, 0 * unit[..., 0]), 0 * unit).sum(axis=-1).max()
    )
    gaps = np.append(0, rng.random(length - 1))[None] * min(0.2, 0.2 / busiest)
    times, model.loss_integral_num_sample_per_step = 20 + gaps.cumsum(axis=1), 200
    hazards, rates = outside.model.compute_hazard_and_rates(Sequences(marks, times), length - 1)
    own = np.take_along_axis(rates, marks[:, 1:, None], axis=-1)[..., 0]
    batch = {
        "time_seqs": np.float32(times),
        "time_delta_seqs": np.float32(gaps),
        "type_seqs": marks,
        "seq_non_pad_mask": marks >= 0,
        "attention_mask": ~np.tri(length, dtype=bool)[None],
    }
    loss = model.loglike_loss(**{k: torch.tensor(x, device=model.device) for k, x in batch.items()})
    ours = np.mean(hazards - np.log(own + model.eps))
    return bool(abs(loss[0].item() / (length - 1) - ours) < _SAME_NLL)

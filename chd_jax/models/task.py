"""Maximum likelihood for any model, as a task for the training loop."""

import functools

import jax
import numpy as np

from chd_jax.config import Settings
from chd_jax.data.stream import Stream
from chd_jax.models.likelihood import compute_crop_nll
from chd_jax.models.protocol import Model, Params, SupportsInitFromData
from chd_jax.runtime.devices import fast_jit, get_local_devices
from chd_jax.training.step import Task

_MIN_CROP = 64
_VALIDATION_EVENTS = 65_536


def create_model_task(
    model: Model, num_marks: int, train: Stream, validation: Stream, settings: Settings
) -> Task:
    """Trains on crops that start at a random event and run on through sequence boundaries.

    So every event is drawn equally often, and short sequences need no padding.
    """
    length = max(_MIN_CROP, settings.window.history + settings.window.targets)
    device = get_local_devices(settings.platform)[0]

    def take_crops(stream: Stream, starts: np.ndarray) -> Stream:
        return stream.take((starts[:, None] + np.arange(length)) % len(stream.gaps))

    def init(key: jax.Array) -> Params:
        if isinstance(model, SupportsInitFromData):
            return model.init_from_data(key, num_marks, train)
        return model.init(key, num_marks)

    count = -(-min(len(validation.gaps), _VALIDATION_EVENTS) // length)
    held_out = take_crops(validation, np.arange(count) * len(validation.gaps) // count)
    held_out = held_out.with_jitter(np.random.default_rng(0))
    validate = fast_jit(functools.partial(_compute_mean_nll, model))
    return Task(
        name="model",
        init=init,
        loss=lambda params, crop, _: compute_crop_nll(model, params, crop),
        draw=lambda rng: take_crops(
            train, rng.integers(len(train.gaps), size=settings.model.batch_size)
        ).with_jitter(rng),
        validate=lambda params: float(validate(jax.device_put(params, device), held_out)),
        examples=-(-len(train.gaps) // length),
    )


def _compute_mean_nll(model: Model, params: Params, crops: Stream) -> jax.Array:
    sums, counts = jax.vmap(lambda crop: compute_crop_nll(model, params, crop))(crops)
    return sums.sum() / counts.sum()

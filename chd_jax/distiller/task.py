"""The distiller's three objectives, as tasks for the training loop."""

import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from chd_jax import problem_builder
from chd_jax.config import Settings
from chd_jax.data.encoding import Encoding
from chd_jax.data.windows import WindowSource
from chd_jax.distiller import ranking
from chd_jax.distiller.losses import compute_imitation_loss, distiller_loss
from chd_jax.distiller.reviser import FEEDBACK, Reviser, replay_rounds
from chd_jax.distiller.teacher import TRAINED_ROUNDS, Teacher
from chd_jax.models.protocol import Model, Params
from chd_jax.runtime.devices import get_local_devices
from chd_jax.scoring.registry import create_window_scorer
from chd_jax.search.methods import METHODS, limit_window_count
from chd_jax.training.step import Curriculum, Draw, Task

_VALIDATION_WINDOWS = 512


def create_distiller_task(
    network: ranking.Network,
    model: Model,
    params: Params,
    encoding: Encoding,
    train: WindowSource,
    validation: WindowSource,
    settings: Settings,
    directory: Path,
) -> Task:
    """Trains against the frozen model, and validates by the mean size after Algorithm 2.

    A teacher's subsets are kept in `directory`, so that a resumed run need not search again.
    """
    device, sizes, own = (
        get_local_devices(settings.platform)[0],
        settings.window,
        settings.distiller,
    )
    scorer = create_window_scorer(settings.criterion, model, params)
    pose = functools.partial(problem_builder.pose, scorer, settings.criterion)
    train, validation = (
        scorer.backend.attach_backgrounds(x, encoding, params, device) for x in (train, validation)
    )
    count = limit_window_count(_VALIDATION_WINDOWS, sizes.history)
    held_out = validation.windows(validation.index.sample(count, settings.seed))
    problem = pose(held_out, device).with_effects()

    def validate_params(weights: Params) -> float:
        rank = ranking.Ranker(network, weights, scorer, held_out, device)
        subsets = METHODS["distiller"].find_subsets(problem, rank(problem, TRAINED_ROUNDS))
        return subsets.sum() / max(problem.bounds.informative.sum(), 1)

    def init(key: jax.Array) -> Params:
        return ranking.init_params(network, key, sizes.history, sizes.targets)

    if ranking.select_objective(settings, model) == "paper":

        def draw_batch(rng: np.random.Generator) -> Any:
            windows = train.windows(rng.integers(len(train.index), size=own.batch_size))
            return windows, ranking.compute_hints(
                network, pose(windows, device)
            ) if own.hints else None

        def compute_loss(weights: Params, example: Any, key: jax.Array) -> tuple[jax.Array, int]:
            window, criterion = example[0], settings.criterion
            logits: Any = network.apply(weights, *example)
            return distiller_loss(model, params, window, logits, key, criterion, own), 1

        return Task("distiller", init, compute_loss, draw_batch, validate_params, len(train.index))

    teacher = Teacher(network, scorer, train, settings, directory)
    searched = teacher.search_examples()

    def compute_imitation(weights: Params, example: Any, _: jax.Array) -> tuple[jax.Array, int]:
        window, hints, taught = example
        logits: Any
        if isinstance(network, Reviser):
            logits = replay_rounds(
                network, weights, window, hints.reshape(-1, sizes.history, FEEDBACK)
            )
        else:
            logits = network.apply(weights, window, hints.reshape(sizes.history, -1))
        return compute_imitation_loss(logits, taught, window.history_valid), 1

    batches: Draw | Curriculum = teacher.create_batch_sampler(searched)
    if isinstance(network, Reviser):
        batches = Curriculum(
            own.lessons,
            lambda *x: teacher.create_batch_sampler(teacher.repair_examples(searched, *x)),
        )
    return Task(
        "distiller", init, compute_imitation, batches, validate_params, len(searched.numbers)
    )

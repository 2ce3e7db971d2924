"""The one training loop: the best average on validation, and exact resumption."""

import contextlib
import functools
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from chd_jax.config import Schedule
from chd_jax.errors import InputError
from chd_jax.runtime import devices
from chd_jax.runtime.progress import create_progress_bar, log_message
from chd_jax.training import checkpoints
from chd_jax.training.step import Curriculum, Draw, Params, Task, TrainState, make_stepper

_VALIDATIONS = 25
_MIN_STEPS_BETWEEN_VALIDATIONS = 20
_SECONDS_BETWEEN_SAVES = 5.0
_STEPS_BETWEEN_POLLS = 10
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Trained(NamedTuple):
    """The best parameters so far, and a row (step, train loss, validation loss) a validation."""

    params: Params
    curve: np.ndarray


def run_training(
    task: Task, schedule: Schedule, seed: int, platform: str, directory: Path
) -> Trained:
    """Trains, going on from the checkpoints in `directory` as if it had never stopped."""
    steps = schedule.count_steps(task.examples) if task.examples else 0
    steps = min(steps, task.enough) if schedule.max_epochs else steps
    draw, phase_steps = task.draw, max(steps, 1)
    lessons = draw if isinstance(draw, Curriculum) else Curriculum(1, lambda *_: draw)
    steps *= lessons.total
    every = max(-(-steps // _VALIDATIONS), _MIN_STEPS_BETWEEN_VALIDATIONS)
    validations = [*range(0, steps, every), steps]
    # A schedule without a limit on passes takes all of its steps.
    futility_step = next(x for x in validations if x >= steps / 4) * bool(schedule.max_epochs)
    copied, split = devices.create_shardings(platform)
    begin, advance, flatten, unflatten = make_stepper(task, schedule, steps, seed, split)

    blank = np.full((len(validations), 3), np.nan)
    shapes = jax.eval_shape(unflatten, jax.eval_shape(begin))
    if saved := checkpoints.restore_latest(directory, (shapes, Trained(shapes.params, blank))):
        learner, best = saved
        log_message(f"{task.name}: resuming from step {learner.step}")
    else:
        if directory.exists():
            log_message(f"{task.name}: resuming from step 0")
        with jax.default_device(devices.get_local_devices(platform)[0]):
            learner = unflatten(jax.device_get(begin()))
        best = _run_validation(task, schedule, learner, Trained(learner.params, blank), 0)
    if devices.is_leader():
        directory.mkdir(parents=True, exist_ok=True)
    first, last_save = int(learner.step), -np.inf
    learner = devices.to_sharding(flatten(learner), copied)

    @functools.lru_cache(maxsize=1)
    def get_draw(phase: int) -> Draw:
        return lessons.teach(phase, unflatten(_check_finite(task, learner)).average)

    def draw_batch(step: int) -> Any:
        batch = get_draw((step - 1) // phase_steps)(np.random.default_rng([seed, step]))
        # `jit` moves host arrays to one device several times as fast as `device_put` does.
        return devices.to_sharding(batch, split) if len(split.device_set) > 1 else batch

    if first < steps:
        advance(learner, draw_batch(first + 1))  # Compiles, which would spoil the time left.
    with (
        _handle_interrupts() as interrupted,
        create_progress_bar(task.name, steps, "step", first) as bar,
    ):
        for step in range(first + 1, steps + 1):
            batch = draw_batch(step)
            jax.block_until_ready(learner)  # The host draws only one batch ahead.
            learner = advance(learner, batch)
            if step in validations:
                row, host = validations.index(step), _check_finite(task, learner)
                best = _run_validation(task, schedule, unflatten(host), best, row)
                learner = devices.to_sharding(
                    host._replace(summed_loss=np.zeros((), np.float32)), copied
                )
                bar.set_postfix_str(f"validation {best.curve[row, 2]:.3f}", refresh=False)
                if step == futility_step and task.is_futile(unflatten(host).average):
                    best = best._replace(curve=best.curve[: row + 1])
                    break
            stopping = interrupted.is_set()
            if jax.process_count() > 1:  # All must stop at the same step, whichever got the signal.
                polled = step % _STEPS_BETWEEN_POLLS == 0 or step == steps
                stopping = polled and devices.is_true_on_any_process(stopping)
            due = time.monotonic() > last_save + _SECONDS_BETWEEN_SAVES and step >= validations[1]
            if (due or stopping) and devices.is_leader():
                checkpoints.save_step(
                    directory, step, (unflatten(_check_finite(task, learner)), best)
                )
                last_save = time.monotonic()
            if stopping:
                devices.wait_for_all("saved")
                log_message(
                    f"{task.name}: stopped at step {step}. The same command goes on from here."
                )
                raise KeyboardInterrupt
            bar.update()
    return best._replace(params=task.finish(best.params))


def _run_validation(
    task: Task, schedule: Schedule, learner: TrainState, best: Trained, row: int
) -> Trained:
    loss, curve = task.validate(learner.average), best.curve.copy()
    if not np.isfinite(loss):
        raise _make_divergence_error(task, learner)
    mean = learner.summed_loss / (learner.step - curve[row - 1, 0]) if row else np.nan
    curve[row] = learner.step, mean, loss
    keep = loss <= np.nanmin(curve[:, 2]) or not schedule.keep_best
    return Trained(learner.average if keep else best.params, curve)


def _check_finite(task: Task, learner: TrainState) -> TrainState:
    """The flat learner on the host, unless it has diverged."""
    learner = jax.device_get(learner)
    if not (np.isfinite(learner.summed_loss) and np.isfinite(learner.params).all()):
        raise _make_divergence_error(task, learner)
    return learner


def _make_divergence_error(task: Task, learner: TrainState) -> InputError:
    return InputError(
        f"The {task.name}'s loss is not finite by step {learner.step}, and that was not saved. "
        f"Train in a new --workdir with a lower --config.{task.name}.learning_rate."
    )


@contextlib.contextmanager
def _handle_interrupts() -> Iterator[threading.Event]:
    """Turns Ctrl-C and SIGTERM into an event, so that the loop can save before it stops."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return
    previous = {x: signal.signal(x, lambda *_: interrupted.set()) for x in _STOP_SIGNALS}
    try:
        yield interrupted
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if interrupted.is_set():
        raise KeyboardInterrupt

"""One step of AdamW on a task, compiled for all devices."""

import dataclasses
import itertools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec

from chd_jax.config import Schedule
from chd_jax.data.stream import Array
from chd_jax.runtime.devices import fast_jit

Params = Any

# Gives a batch of NumPy arrays, from a generator that depends only on the seed and the step.
Draw = Callable[[np.random.Generator], Any]

_AVERAGE_DECAY = 0.99


class Curriculum(NamedTuple):
    """Training data that is made anew several times, by the network as it then is.

    `teach(number, params)` must store what it makes, since a resumed run asks with later `params`.
    """

    total: int
    teach: Callable[[int, Params], Draw]


@dataclasses.dataclass(frozen=True)
class Task:
    """What to train.

    Attributes:
      name: the stage, as users see it.
      init: fresh parameters, from a key.
      loss: `loss(params, example, key)` gives a sum of losses, and how many are in the sum.
      draw: the batches. Each of several lessons takes all the schedule's steps.
      validate: how bad some parameters are.
      examples: how many examples `draw` has to draw from.
      enough: the most steps that are of use, unless the schedule sets no limit on passes.
      finish: turns the trained parameters into those to keep.
      is_futile: whether to stop, given the parameters after a quarter of the steps.
    """

    name: str
    init: Callable[[jax.Array], Params]
    loss: Callable[[Params, Any, jax.Array], tuple[jax.Array, Any]]
    draw: Draw | Curriculum
    validate: Callable[[Params], float]
    examples: int
    enough: int = sys.maxsize
    finish: Callable[[Params], Params] = lambda params: params
    is_futile: Callable[[Params], bool] = lambda _: False


class TrainState(NamedTuple):
    """What changes at each step."""

    step: jax.Array
    params: Params
    optimiser: optax.OptState
    average: Params  # A moving average has less of the last batches' noise.
    summed_loss: Any  # Since the last validation.


class Stepper(NamedTuple):
    """Pure functions of a flat learner: one in which each tree of parameters is one vector.

    An update of one vector compiles in half the time that an update of dozens of arrays takes.
    """

    begin: Callable[[], TrainState]
    advance: Callable[[TrainState, Any], TrainState]
    flatten: Callable[[TrainState], TrainState]
    unflatten: Callable[[TrainState], TrainState]


def make_stepper(
    task: Task, schedule: Schedule, steps: int, seed: int, split: NamedSharding
) -> Stepper:
    """The steps of a run of this length, on batches that are laid out as `split`."""
    warmup = int(schedule.warmup_share * steps)
    rate = optax.warmup_cosine_decay_schedule(0.0, schedule.learning_rate, warmup, max(steps, 1))
    optimiser = optax.chain(
        optax.clip_by_global_norm(1.0), optax.adamw(rate, weight_decay=schedule.weight_decay)
    )
    init = jax.jit(lambda: task.init(jax.random.key(seed)))  # So that it is traced once.
    shapes = jax.eval_shape(init)

    def init_state() -> TrainState:
        params = _to_vector(init())
        return TrainState(jnp.zeros((), int), params, optimiser.init(params), params, jnp.zeros(()))

    # Spelled out, so that devices talk twice a step. Left to itself, the compiler sums a scan's
    # gradient across them at every event.
    @jax.shard_map(
        mesh=split.mesh,
        in_specs=(PartitionSpec(), split.spec, split.spec),
        out_specs=PartitionSpec(),
        check_vma=False,
    )
    def compute_loss_and_gradient(params: jax.Array, batch: Any, keys: jax.Array) -> Any:
        def compute_local_loss(params: Params) -> jax.Array:
            sums, counts = jax.vmap(task.loss, (None, 0, 0))(params, batch, keys)
            return sums.sum() / jax.lax.psum(counts.sum(), split.mesh.axis_names)

        both = _to_vector(jax.value_and_grad(compute_local_loss)(_to_tree(params, shapes)))
        both = jax.lax.psum(both, split.mesh.axis_names)
        return both[0], both[1:].astype(params.dtype)

    def advance_state(learner: TrainState, batch: Any) -> TrainState:
        step = learner.step + 1
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), step), schedule.batch_size)
        loss, gradient = compute_loss_and_gradient(learner.params, batch, keys)
        updates, state = optimiser.update(gradient, learner.optimiser, learner.params)
        params = optax.apply_updates(learner.params, updates)
        weight = jnp.maximum(1 - _AVERAGE_DECAY, 9 / (step + 8))
        average = optax.incremental_update(params, learner.average, weight)
        return TrainState(step, params, state, average, learner.summed_loss + loss)

    flat = jax.eval_shape(init_state)  # All its arrays but the counters and the loss are vectors.
    return Stepper(
        fast_jit(init_state),
        fast_jit(advance_state),
        lambda trees: jax.tree.map(
            lambda x, tree: _to_vector(tree) if x.ndim else tree, flat, trees
        ),
        lambda vectors: jax.tree.map(lambda x: _to_tree(x, shapes) if x.ndim else x, vectors),
    )


def _to_vector(tree: Any) -> Array:
    """Like `ravel_pytree`, but NumPy arrays stay on the host, where nothing has to compile."""
    leaves = [x.ravel() for x in jax.tree.leaves(tree)] or [np.zeros(0, np.float32)]
    return leaves[0].__array_namespace__().concat(leaves)


def _to_tree(vector: Array, shapes: Any) -> Any:
    leaves, tree = jax.tree.flatten(shapes)
    edges = itertools.pairwise(itertools.accumulate((x.size for x in leaves), initial=0))
    pairs = zip(edges, leaves, strict=True)
    pieces = [vector[begin:end].reshape(x.shape).astype(x.dtype) for (begin, end), x in pairs]
    return jax.tree.unflatten(tree, pieces)

"""Which devices there are, and how work is compiled for them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from chd_jax.errors import InputError


def with_float32_precision[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Gives `function` true float32 products, also under a user's own `jit`.

    A GPU would otherwise round them to 10 bits, which is coarser than the constraints.
    """

    @functools.wraps(function)
    def call_function(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.default_matmul_precision("float32"):
            return function(*args, **kwargs)

    return call_function


def fast_jit(
    function: Callable[..., Any],
    *,
    in_threads: bool = False,
    is_brief: bool = False,
    **options: Any,
) -> Callable[..., Any]:
    """`jax.jit` for outermost functions, with the widest vectors and `precise` products.

    A function that `map_in_threads` keeps every core busy with should not split its loops too.
    One that `is_brief` skips LLVM's optimization, which takes over half of its compilation.
    """
    compiler: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if in_threads:
        compiler["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    if is_brief:
        compiler["xla_backend_optimization_level"] = 0
    return jax.jit(with_float32_precision(function), compiler_options=compiler, **options)


def get_local_devices(platform: str) -> list[Any]:
    """This process's devices of one kind."""
    try:
        return jax.local_devices(backend=platform)
    except (RuntimeError, AssertionError):  # JAX asserts when a named platform has no plugin.
        raise InputError(
            f"JAX finds no {platform}. Install JAX's build for it, or use --config.platform=cpu."
        ) from None


def to_device(tree: Any, device: Any) -> Any:
    """`jax.device_put`, which would take a lone question's time even where nothing has to move."""
    there = (
        isinstance(x, jax.Array) and x.committed and x.devices() == {device}
        for x in jax.tree.leaves(tree)
    )
    return tree if all(there) else jax.device_put(tree, device)


def is_leader() -> bool:
    """Whether this is the one process that writes what all of them know."""
    return jax.process_index() == 0


def create_shardings(platform: str) -> tuple[NamedSharding, NamedSharding]:
    """For data-parallel training: a copy on every device, and a batch split among them."""
    mesh = Mesh(np.array(jax.devices(platform)), ("batch",))
    return NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("batch"))


def to_sharding(tree: Any, sharding: NamedSharding) -> Any:
    """Lays out host arrays that every process holds alike."""
    if len(sharding.device_set) == 1:
        return jax.device_put(tree, sharding)

    def to_global_array(x: np.ndarray) -> jax.Array:
        return jax.make_array_from_callback(x.shape, sharding, x.__getitem__)

    return jax.tree.map(to_global_array, tree)


def wait_for_all(name: str) -> None:
    """Returns once every process has got here."""
    if jax.process_count() > 1:
        from jax.experimental import multihost_utils

        multihost_utils.sync_global_devices(name)


def is_true_on_any_process(condition: bool) -> bool:
    """Whether `condition` holds in any process. All of them must ask."""
    from jax.experimental import multihost_utils

    return bool(multihost_utils.process_allgather(np.array(condition)).any())

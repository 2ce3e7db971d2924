"""The methods by name, with all that a caller has to know of each."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from chd_jax.errors import InputError
from chd_jax.search import attribution
from chd_jax.search.exact import check_history, exact
from chd_jax.search.greedy import greedy
from chd_jax.search.prefix import compute_recency_priorities, shortest_prefix
from chd_jax.search.problem import Problem
from chd_jax.search.random import random_size
from chd_jax.search.refine import refined, thorough


class Method(NamedTuple):
    """A way to search."""

    search: Callable[..., np.ndarray]
    ranked: bool = False  # Whether `search` takes a distiller's priorities.
    needs_ranking: bool = False
    order: Callable[[Problem], np.ndarray] | None = None  # Its own priorities, if it has any.
    usual: bool = True  # Whether `eval` runs it unasked.
    sizes_only: bool = False  # Then `search` takes a seed, and gives no subsets.
    check_history: Callable[[int], None] | None = None  # Refuses one that is too long for it.
    cpu_batch: int = 512  # The windows that fill the scorer's tiles.
    gpu_batch: int = 2048

    def get_batch_size(self, history: int, platform: str = "cpu") -> int:
        """A batch whose candidate subsets stay within bounded memory."""
        room = max(1, 2**23 // history**2)
        return min(self.gpu_batch, 4 * room) if platform == "gpu" else min(self.cpu_batch, room)

    def find_subsets(
        self,
        problem: Problem,
        priorities: np.ndarray | None = None,
        seed: int = 0,
        trusted: bool = False,
    ) -> np.ndarray:
        """bool[W, H]: each window's explanation, which is empty where it is uninformative.

        A method that gives only sizes fills that many slots. `trusted` is that of `refined`.
        """
        if self.needs_ranking and priorities is None:
            raise InputError("This method needs a trained distiller. Use refined.")
        chosen, subsets = np.flatnonzero(problem.bounds.informative), np.zeros_like(problem.valid)
        if len(chosen) == 0:
            return subsets
        part = problem.restrict(chosen)
        if self.sizes_only:
            subsets[chosen] = np.arange(subsets.shape[1]) < self.search(part, seed)[:, None]
        elif self.order:
            subsets[chosen] = self.search(part, self.order(part))
        elif self.ranked and priorities is not None:
            options = {"trusted": True} if trusted else {}
            subsets[chosen] = self.search(part, priorities[chosen], **options)
        else:
            subsets[chosen] = self.search(part)
        return subsets


METHODS = {
    "refined": Method(refined, ranked=True),
    "thorough": Method(thorough, ranked=True, cpu_batch=64, gpu_batch=1024),
    "distiller": Method(shortest_prefix, ranked=True, needs_ranking=True),
    "greedy": Method(greedy, cpu_batch=128),
    "recency": Method(shortest_prefix, order=compute_recency_priorities),
    "random": Method(random_size, sizes_only=True, cpu_batch=128),
    "exact": Method(exact, usual=False, check_history=check_history, cpu_batch=4, gpu_batch=4),
    **{
        name: Method(shortest_prefix, order=order, usual=False, cpu_batch=128)
        for name, order in (
            ("leave_one_out", attribution.compute_leave_one_out),
            ("shapley", attribution.estimate_shapley_values),
            ("integrated_gradients", attribution.integrate_gradients),
        )
    },
}


def get_method(name: str, subsets: bool = False) -> Method:
    """Refuses an unknown method and, if `subsets` are needed, one that gives only sizes."""
    choices = [key for key, method in METHODS.items() if not (subsets and method.sizes_only)]
    if name not in choices:
        cause = f"{name} gives only sizes" if name in METHODS else f"Unknown method {name!r}"
        raise InputError(f"{cause}. Choose one of {', '.join(choices)}.")
    return METHODS[name]


def limit_window_count(windows: int, history: int) -> int:
    """Fewer windows past a history of 40, since a search's cost grows at least as its square."""
    return max(min(windows, 8), int(windows * min(1.0, (40 / history) ** 2)))

"""A distiller as the searches use it: a ranking of each window's history."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from chd_jax.config import Settings, WindowSettings
from chd_jax.criterion import Bounds
from chd_jax.data.stream import Array, Stream
from chd_jax.data.windows import Window
from chd_jax.distiller.network import HINTS, Distiller
from chd_jax.distiller.reviser import FEEDBACK, Draft, Reviser, init_draft, refine_draft
from chd_jax.models.protocol import Model, Params
from chd_jax.models.reading import is_recurrent
from chd_jax.runtime.devices import fast_jit, to_device
from chd_jax.runtime.tiles import map_tiles
from chd_jax.scoring.scorer import Question, Scorer
from chd_jax.search.problem import Problem

Network = Distiller | Reviser

_TILES = {"cpu": 16, "gpu": 512}
_ROUND_TILES = {"cpu": 64, "gpu": 2048}
_USUAL_HISTORY = 40  # Longer ones get fewer windows a tile, and come in smaller batches too.
_CELLS = 2**25  # Pairs of events in a tile. Long histories would otherwise fill a GPU.


def select_objective(settings: Settings, model: Model) -> str:
    """How the distiller of this model learns: `repair`, `paper` or `imitation`."""
    return settings.resolve_objective(is_recurrent(model))


def build_network(settings: Settings, model: Model, num_marks: int) -> Network:
    kind = Reviser if select_objective(settings, model) == "repair" else Distiller
    return kind(num_marks, settings.distiller)


def init_params(network: Network, key: jax.Array, history: int, targets: int) -> Params:
    """Fresh parameters for windows of this size."""
    past, future = (
        Stream(np.ones(n, np.int32), np.ones(n, np.float32)) for n in (history, targets)
    )
    window = Window.from_streams(past, past.marks > 0, future, future.marks > 0)
    if isinstance(network, Distiller):
        return network.init(key, window)
    tokens = init_draft(network, window.history_valid).tokens
    return network.init(key, window, tokens, np.zeros((history, FEEDBACK), np.float32))


def get_param_shapes(network: Network, sizes: WindowSettings) -> Params:
    """The shapes of `init_params`."""
    return jax.eval_shape(
        lambda: init_params(network, jax.random.key(0), sizes.history, sizes.targets)
    )


def compute_hints(network: Network, problem: Problem) -> np.ndarray:
    """[W, H, 4]: a first ranking, each event's leave-one-out effect on two scales, and log I.

    From marks and times alone, the transformer would have to learn the model over again.
    """
    count, history = problem.valid.shape
    if not network.settings.hints:
        return np.zeros((count, history, HINTS), np.float32)
    unit = problem.bounds.unit[:, None]
    effects = np.clip(problem.leave_one_out / unit, -100, 100)
    coarse, fine = np.arcsinh(10 * effects), np.arcsinh(100 * effects) / 2
    # Where the silence before the cut is charged for, the latest events are the best guess.
    charged = Question.from_criterion(problem.criterion) is Question.SINCE_KEPT
    first = np.linspace(-5, 2, history) if charged else coarse
    return np.stack(np.broadcast_arrays(first, coarse, fine, np.log(unit)), -1, dtype=np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class Ranker:
    """Ranks the histories of some windows. Without `params`, it does so by the first hint."""

    network: Network
    params: Params | None
    scorer: Scorer
    windows: Window
    device: Any

    @property
    def in_rounds(self) -> bool:
        return isinstance(self.network, Reviser) and self.params is not None

    @property
    def reads_effects(self) -> bool:
        """Whether it asks a problem for `leave_one_out`."""
        return self.network.settings.hints and not self.in_rounds

    def __call__(self, problem: Problem, rounds: int | None = None) -> np.ndarray:
        """[W, H]: the logits of the windows, of which `problem` was posed."""
        if self.in_rounds:
            return self.run_rounds(problem, rounds)[0]
        hints = compute_hints(self.network, problem)
        if self.params is None:
            return hints[..., 0]
        tile = functools.partial(_apply_network, self.network, to_device(self.params, self.device))
        return map_tiles(tile, self._get_tile_size(_TILES), self.windows, hints)

    def run_rounds(
        self, problem: Problem, rounds: int | None = None, recorded: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The logits after at most `rounds`, and if `recorded`, [W, rounds, H, any] feedback.

        Late rounds swing between good subsets, so the logits are the mean of all but the first's.
        Unless it is recorded, a window stops once its subset stays. An uninformative one gets 0.
        """
        network, (count, history) = self.network, problem.valid.shape
        assert isinstance(network, Reviser)
        rounds = min(rounds or network.settings.rounds, network.settings.rounds)
        tile = functools.partial(
            _refine_drafts, network, *to_device((self.params, self.scorer), self.device)
        )
        size = 1 if count == 1 else self._get_tile_size(_ROUND_TILES)
        logits = np.zeros((count, history), np.float32)
        feedbacks = np.zeros((count, rounds * recorded, history, FEEDBACK), np.float32)
        rows, bounds = (
            np.flatnonzero(problem.bounds.informative),
            np.array(problem.bounds, np.float32),
        )
        draft = init_draft(network, problem.valid[rows])
        for number in range(rounds):
            if len(rows) == 0:
                break
            inputs = self.windows.take(rows), Bounds(*bounds[:, rows]), draft
            revised, latest, feedback = map_tiles(tile, size, *inputs)
            logits[rows] += (latest - logits[rows]) / max(number, 1)
            if recorded:
                feedbacks[rows, number] = feedback
            going = recorded | (revised.subset != draft.subset).any(axis=1)
            rows, draft = rows[going], Draft(*(x[going] for x in revised))
        return logits, feedbacks

    def _get_tile_size(self, sizes: dict[str, int]) -> int:
        size, history = sizes[self.device.platform], self.windows.history_valid.shape[1]
        return max(1, min(size, size * _USUAL_HISTORY // history, _CELLS // history**2))


@functools.partial(fast_jit, static_argnums=0)
def _apply_network(network: Distiller, params: Params, windows: Window, hints: Array) -> Any:
    return jax.vmap(functools.partial(network.apply, params))(windows, hints)


@functools.partial(fast_jit, static_argnums=0, in_threads=True)
def _refine_drafts(network: Reviser, params: Params, scorer: Scorer, *batches: Any) -> Any:
    return jax.vmap(functools.partial(refine_draft, network, params, scorer))(*batches)

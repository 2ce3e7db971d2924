"""A trained model with its settings: all that answering a question about a log needs."""

import dataclasses
import functools
from typing import Any

import numpy as np

from chd_jax import problem_builder
from chd_jax.config import Settings
from chd_jax.data.encoding import POOLED_MARK, Encoding
from chd_jax.data.events import Events
from chd_jax.data.read_events import convert_epoch_to_numbers
from chd_jax.data.windows import Spans, Window, WindowSource
from chd_jax.distiller import ranking
from chd_jax.errors import InputError
from chd_jax.models.links.model import Links
from chd_jax.models.protocol import Model, Params
from chd_jax.models.traces.model import Traces
from chd_jax.runtime.devices import get_local_devices
from chd_jax.runtime.progress import show_elapsed_time
from chd_jax.scoring.backends.generic import Backend
from chd_jax.scoring.registry import create_window_scorer, select_backend
from chd_jax.scoring.scorer import Scorer
from chd_jax.search.methods import METHODS
from chd_jax.search.problem import Problem

NO_DISTILLER = (
    "This run's distiller is untrained, so that method ranks by its first hint. "
    "To train one, set --config.distiller.steps=2000."
)
_TRUSTED_STEPS = 4000  # After fewer, `refined` checks more.
_ROUNDS_BEFORE_A_SEARCH = 2  # Further ones gain less than a search does in the same time.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TrainedModel:
    """The base of `Run`, and of a model that was trained elsewhere.

    Attributes:
      config: every setting.
      encoding: the model's marks, and its unit of time.
      model: the point process model.
      params: its parameters.
      distiller_params: the distiller's, or None if none was trained.
    """

    config: Settings
    encoding: Encoding
    model: Model
    params: Params
    distiller_params: Params

    @functools.cached_property
    def backend(self) -> Backend:
        return select_backend(self.model)

    @property
    def network(self) -> ranking.Network:
        """The distiller's Flax module."""
        return ranking.build_network(self.config, self.model, len(self.encoding.mark_names))

    @property
    def distiller_steps(self) -> int:
        """For how many steps the distiller was trained."""
        return 0

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of its explanations should know first."""
        notes = []
        if isinstance(self.model, Links | Traces) and not self.backend.reads_whole_history:
            notes.append(
                f"{self.model.name!r} overrides its base model's rate, so answers rest on the "
                f"latest {self.config.window.history} events and not on the whole history."
            )
        if self.encoding.pooled:
            notes.append(f"The {self.encoding.pooled:,} rarest marks are pooled as {POOLED_MARK}.")
        used = {split.attribute for split in self.encoding.splits}
        if idle := [name for name in self.encoding.attributes if name not in used]:
            notes.append(
                f"Training found no effect of {', '.join(map(repr, idle))} on later events."
            )
        return tuple(notes)

    @show_elapsed_time("preparing")
    def source(self, events: Events, full_only: bool = False) -> WindowSource:
        """The windows of `events`, as this run's model reads them."""
        events = events if self.encoding.dated else convert_epoch_to_numbers(events)
        sizes = dataclasses.replace(self.config.window, full_only=full_only)
        source, device = (
            WindowSource.from_events(events, self.encoding, sizes),
            get_local_devices(self.config.platform)[0],
        )
        return self.backend.attach_backgrounds(source, self.encoding, self.params, device)

    def check_windows(self) -> None:
        """Refuses a model whose rates depend on more than a window and its own sequence."""
        if self.encoding.reads_neighbours:
            raise InputError(
                "A window holds one sequence, and this run's model reads neighbours. Use why, or "
                "train a run without --topology."
            )

    def sample_spans(self, events: Events, count: int) -> tuple[WindowSource, Spans]:
        """The windows of `events`, and where a seeded sample of up to `count` lies."""
        self.check_windows()
        source = self.source(events, self.config.window.full_only)
        return source, source.index.get_spans(
            source.index.sample(count, self.config.data.split_seed)
        )

    @property
    def scorer(self) -> Scorer:
        """The model, as `explain` questions it."""
        return create_window_scorer(self.config.criterion, self.model, self.params)

    def pose(self, windows: Window, device: Any = None) -> tuple[Problem, ranking.Ranker]:
        """The problem of explaining `windows`, and a function for the distiller's ranking."""
        device = device or get_local_devices(self.config.platform)[0]
        params = self.distiller_params if self.distiller_steps else None
        rank = ranking.Ranker(self.network, params, self.scorer, windows, device)
        return problem_builder.pose(self.scorer, self.config.criterion, windows, device), rank

    def solve_problem(self, problem: Problem, rank: ranking.Ranker, name: str) -> np.ndarray:
        """bool[W, H]: a method's explanations, of what `pose` gave."""
        method = METHODS[name]
        if not method.ranked:
            return method.find_subsets(problem, seed=self.config.seed)
        trained = rank.in_rounds and self.distiller_steps >= _TRUSTED_STEPS
        if trained and not method.needs_ranking:
            return method.find_subsets(
                problem, rank(problem, _ROUNDS_BEFORE_A_SEARCH), trusted=True
            )
        problem = problem.with_effects() if rank.reads_effects else problem
        return method.find_subsets(problem, rank(problem))

"""The subsets that a distiller imitates: a search's, and its own once they are repaired."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from chd_jax import problem_builder
from chd_jax.config import Settings
from chd_jax.data.windows import WindowSource
from chd_jax.distiller import ranking
from chd_jax.distiller.reviser import Reviser
from chd_jax.io.parts import make_parts
from chd_jax.models.protocol import Params
from chd_jax.runtime.parts import get_part_indices
from chd_jax.scoring.scorer import Scorer
from chd_jax.search.methods import METHODS, limit_window_count
from chd_jax.search.prefix import shortest_prefix
from chd_jax.search.refine import search_from_empty
from chd_jax.search.trim import trim_subsets
from chd_jax.training.step import Draw

TRAINED_ROUNDS = 4  # All rounds share their weights, so later ones need no training.
_SLACK = 1  # By how many events an answer of its own may exceed the search's, and still be taught.


class Examples(NamedTuple):
    """Informative windows, with what the network reads of each and the subset to learn."""

    numbers: np.ndarray
    hints: np.ndarray  # [W, any]
    taught: np.ndarray  # bool[W, H]


@dataclasses.dataclass(frozen=True, eq=False)
class Teacher:
    """Keeps its examples in `directory`, so that a resumed run need not make them again."""

    network: ranking.Network
    scorer: Scorer
    source: WindowSource
    settings: Settings
    directory: Path

    def search_examples(self) -> Examples:
        """The answers of a search that needs no ranking, on a sample of the windows."""
        count = limit_window_count(self.settings.distiller.examples, self.settings.window.history)
        numbers = self.source.index.sample(count, self.settings.seed)

        def search_part(rows: np.ndarray, device: Any) -> Examples:
            windows = self.source.windows(numbers[rows])
            problem = problem_builder.pose(self.scorer, self.settings.criterion, windows, device)
            informative = np.flatnonzero(problem.bounds.informative)
            problem = problem.restrict(informative)
            # A reviser's hints depend on its weights, so they wait for its lessons.
            reads = not isinstance(self.network, Reviser)
            hints = (
                ranking.compute_hints(self.network, problem) if reads else problem.valid[..., None]
            )
            return Examples(numbers[rows][informative], hints, search_from_empty(problem))

        return self._load_or_compute("search", len(numbers), search_part)

    def repair_examples(self, searched: Examples, phase: int, params: Params) -> Examples:
        """The same windows, with a reviser's feedback and, where they are as good, its answers.

        Many subsets are about equally small. It learns best the one that it was heading for.
        """

        def repair_part(rows: np.ndarray, device: Any) -> Examples:
            windows, taught = self.source.windows(searched.numbers[rows]), searched.taught[rows]
            problem = problem_builder.pose(self.scorer, self.settings.criterion, windows, device)
            rank = ranking.Ranker(self.network, params, self.scorer, windows, device)
            logits, feedbacks = rank.run_rounds(problem, TRAINED_ROUNDS, recorded=True)
            if phase:
                own = trim_subsets(problem, shortest_prefix(problem, logits), logits, problem.valid)
                good = own.sum(axis=1) <= taught.sum(axis=1) + _SLACK
                taught = np.where(good[:, None], own, taught)
            return Examples(searched.numbers[rows], feedbacks, taught)

        return self._load_or_compute(f"lesson {phase}", len(searched.numbers), repair_part)

    def create_batch_sampler(self, examples: Examples) -> Draw:
        unread = dataclasses.replace(self.source, backgrounds=None)  # No network reads them.

        def draw_batch(rng: np.random.Generator) -> Any:
            rows = rng.integers(len(examples.numbers), size=self.settings.distiller.batch_size)
            return unread.windows(examples.numbers[rows]), *(x[rows] for x in examples[1:])

        return draw_batch

    def _load_or_compute(
        self, name: str, count: int, make: Callable[[np.ndarray, Any], Examples]
    ) -> Examples:
        # The parts are the same on every platform, since a resumed run may change it.
        size = METHODS["refined"].get_batch_size(self.settings.window.history)

        def build_frame(part: int, device: Any) -> pl.DataFrame:
            made = make(get_part_indices(part, size, count), device)
            flat = made.hints.reshape(len(made.hints), np.prod(made.hints.shape[1:]))
            return pl.DataFrame(
                [pl.Series(*x) for x in made._replace(hints=flat)._asdict().items()]
            )

        parts, platform = -(-count // size), self.settings.platform
        paths = make_parts(self.directory / name, parts, build_frame, platform, f"teacher: {name}")
        return Examples(*(x.to_numpy() for x in pl.read_parquet(paths, glob=False)))

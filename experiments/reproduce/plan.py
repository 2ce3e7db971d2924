"""The budgets, the units of work that each asks for, and every unit's config."""

import dataclasses
import enum
import itertools
import runpy
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from chd_jax.config import Settings
from experiments.reproduce import REPOSITORY, paper


class Study(enum.StrEnum):
    """What a unit of work measures."""

    DATA = "data"
    METHODS = "methods"
    PAPERS_OWN = "papers_own"
    NO_SUFFICIENCY = "no_sufficiency"
    CONSTRAINT_LOSS = "constraint_loss"
    SIZE_LOSS = "size_loss"


# The hints alone would put many events above p = 0.5, whatever the loss. The step that ranks best
# would hide where a bad loss leads.
_ONE_LOSS = {"distiller": {"objective": "paper", "hints": False, "keep_best": False}}
# The paper's loss, gradient and inputs, whatever the budget. The step that ranks best may be an
# early one, whose masks are still random.
_UNAIDED = {"distiller": _ONE_LOSS["distiller"] | {"estimator": "straight_through", "beta": 1.0}}
PAPERS_METHOD: dict[Study, Mapping[str, Any]] = {
    Study.PAPERS_OWN: _UNAIDED,
    Study.NO_SUFFICIENCY: _UNAIDED | {"criterion.sufficient": False},
}
ABLATIONS: dict[Study, Mapping[str, Any]] = {
    Study.CONSTRAINT_LOSS: _ONE_LOSS | {"distiller.alpha": 0.0},
    Study.SIZE_LOSS: _ONE_LOSS | {"distiller.beta": 0.0},
}


class Unit(NamedTuple):
    """The work behind one result file."""

    study: Study
    setting: paper.Setting
    seed: int

    def __str__(self) -> str:
        dataset, targets, history = self.setting
        return f"{dataset}-n{targets}-h{history}-seed{self.seed}-{self.study}"


@dataclasses.dataclass(frozen=True)
class Budget:
    """How much to train and measure.

    Attributes:
      name: what `--budget` calls it.
      config: the budget to ask of the files in `configs/`.
      compared_windows: the test windows on which all methods are compared.
      analysed_windows: the test windows for what needs only the distiller, which is cheap.
      changes: to every config.
      ablation_changes: further ones, for training with one loss.
      own_changes: further ones, for our own distiller.
      settings: how many of each data set's settings to run.
      every_seed: whether all seeds run everything. Otherwise later seeds run just the methods, and
        both they and the paper's own method only the first settings.
    """

    name: str
    config: str
    compared_windows: int
    analysed_windows: int
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    ablation_changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    own_changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    settings: int = 5
    every_seed: bool = False


_TINY = {"steps": 20, "batch_size": 8, "samples": 4, "encoder_layers": 0, "decoder_layers": 1}
_BRIEF = {"distiller.steps": 200, "distiller.samples": 4}
_FEWER = {"distiller.examples": 3000}
BUDGETS = {
    budget.name: budget
    for budget in (
        Budget("tiny", "smoke", 8, 64, {"distiller": _TINY}, settings=1),
        Budget("small", "default", 200, 1000, {"distiller.steps": 1000}, _BRIEF, _FEWER),
        Budget("default", "default", 1000, 5000),
        Budget("paper", "paper", sys.maxsize, sys.maxsize, every_seed=True),
    )
}


def list_units(budget: Budget, datasets: Sequence[str], seeds: Sequence[int]) -> list[Unit]:
    """All the work, with what matters most first, so that a run cut short still has Table 2."""

    def list_units(
        studies: Sequence[Study], positions: Sequence[int], chosen_seeds: Sequence[int]
    ) -> list[Unit]:
        # Neighbours differ in data set, so that two processes seldom wait for the same model.
        grid = itertools.product(studies, chosen_seeds, positions, datasets)
        return [Unit(study, paper.SETTINGS[name][at], seed) for study, seed, at, name in grid]

    positions, ablations = range(budget.settings), list(ABLATIONS)
    units = [
        *list_units([Study.DATA], positions[:1], seeds[:1]),
        *list_units([Study.METHODS], positions, seeds[:1]),
        *list_units([*PAPERS_METHOD, *ablations], positions[:1], seeds[:1]),
        *list_units([Study.METHODS], positions[:1], seeds),
        *list_units(
            [Study.METHODS, *ablations], positions, seeds if budget.every_seed else seeds[:1]
        ),
        *list_units(list(PAPERS_METHOD), positions, seeds if budget.every_seed else []),
    ]
    return list(dict.fromkeys(units))


def build_config(unit: Unit, budget: Budget) -> Settings:
    """The data set's file in `configs/`, changed as the budget and the unit ask."""
    dataset, targets, history = unit.setting
    get_config = runpy.run_path(str(REPOSITORY / "configs" / f"{dataset}.py"))["get_config"]
    config = Settings().with_overrides(get_config(budget.config)).with_overrides(budget.changes)
    if unit.study in ABLATIONS:
        config = config.with_overrides(budget.ablation_changes).with_overrides(
            ABLATIONS[unit.study]
        )
    config = config.with_overrides(
        {**PAPERS_METHOD, Study.METHODS: budget.own_changes}.get(unit.study, {})
    )
    return config.with_overrides(
        {
            "seed": unit.seed,
            "data.split_seed": unit.seed,
            "window": {"targets": targets, "history": history},
        }
    )

"""The result files: one for each unit of work."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from chd_jax.errors import InputError
from chd_jax.runs.storage import read_json, write_json
from experiments.reproduce import paper
from experiments.reproduce.plan import Study, Unit

Values = Mapping[str, Any]


def save(directory: Path, unit: Unit, recipe: Values, values: Values) -> None:
    """Writes what was measured, with the `recipe`: the budget, the data and the config."""
    header = {"study": unit.study, "setting": unit.setting._asdict(), "seed": unit.seed}
    write_json(directory / f"{unit}.json", {**header, **values, "recipe": recipe})


def is_saved(directory: Path, unit: Unit, recipe: Values) -> bool:
    """Whether the unit is done. A result of another recipe is refused, so that none are mixed."""
    path = directory / f"{unit}.json"
    if not path.exists():
        return False
    for key, stored in read_json(path)["recipe"].items():
        if stored != recipe.get(key, stored):
            raise InputError(
                f"{path} was measured otherwise: {key} was {stored!r} and is now {recipe[key]!r}. "
                "Give another --output, or delete the old results."
            )
    return True


@dataclasses.dataclass(frozen=True)
class Results:
    """All that a directory holds so far."""

    by_unit: Mapping[Unit, Values]

    @classmethod
    def read(cls, directory: Path) -> Self:
        files = [
            read_json(path) for name in paper.TITLES for path in directory.glob(f"{name}-*.json")
        ]
        if not files:
            raise InputError(
                f"{directory} holds no results. Check --output, or drop --only_report."
            )
        return cls(
            {Unit(Study(x["study"]), paper.Setting(**x["setting"]), x["seed"]): x for x in files}
        )

    def seeds(self, study: Study, setting: paper.Setting) -> list[Values]:
        """The results of every seed, the lowest first."""
        units = sorted(unit for unit in self.by_unit if unit[:2] == (study, setting))
        return [self.by_unit[unit] for unit in units]

    def settings(self, study: Study, dataset: str | None = None) -> list[paper.Setting]:
        """The settings that have a result, in the paper's order."""
        among = paper.SETTINGS[dataset] if dataset else paper.ROWS
        return [setting for setting in among if self.seeds(study, setting)]

    def datasets(self, study: Study) -> list[str]:
        """The data sets that have a result, in the paper's order."""
        return [name for name in paper.TITLES if self.settings(study, name)]

    def title(self, dataset: str) -> str:
        """The data set's name, which says so if a stand-in took its place."""
        own = (values for unit, values in self.by_unit.items() if unit.setting.dataset == dataset)
        simulated = any(values["recipe"]["simulated"] for values in own)
        return paper.TITLES[dataset] + (" (simulated)" if simulated else "")

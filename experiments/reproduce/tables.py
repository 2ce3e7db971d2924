"""The tables in Markdown, with the paper's numbers beside ours."""

import statistics
from collections.abc import Iterable, Iterator, Sequence

from experiments import common
from experiments.reproduce import paper
from experiments.reproduce.plan import Study
from experiments.reproduce.results import Results, Values
from experiments.reproduce.studies import READINGS

_MISSING = "–"
_SETTING = ("Data set", "n", "H")
_PAPERS_METHODS = ("distiller", "greedy", "random")
_OUR_METHODS = ("recency", "refined", "thorough")
_METHODS = (*_PAPERS_METHODS, *_OUR_METHODS)
_METHOD_COLUMNS = (
    *(column for name in _PAPERS_METHODS for column in (f"`{name}`", "*paper*")),
    *(f"`{name}`" for name in _OUR_METHODS),
)

# A table's rows, the header first.
Rows = Iterator[Sequence[object]]


def format_markdown(rows: Rows) -> str:
    """The table, or nothing if it has only a header."""
    header, *body = rows
    return common.format_markdown(header, body) if body else ""


def build_conditions(results: Results) -> Rows:
    """What was run, and how well each data set's model fits."""
    yield (
        *("Data set", "Budget", "Seeds", "Cores", "Model steps", "Distiller steps"),
        *("Windows compared", "Windows analysed", "Test NLL", "Poisson's NLL"),
    )
    for name in results.datasets(Study.METHODS):
        seeds = results.seeds(Study.METHODS, results.settings(Study.METHODS, name)[0])
        first, fits = seeds[0], [x["evaluation"]["model"] for x in seeds]
        yield (
            results.title(name),
            f"`{first['recipe']['budget']}`",
            ", ".join(str(x["seed"]) for x in seeds),
            first["cores"],
            *(f"{first['recipe'][f'{stage}.steps']:,}" for stage in ("model", "distiller")),
            *(f"{x['windows']:,}" for x in (first["evaluation"], first)),
            *(_format_spread(fit[key] for fit in fits) for key in ("test_nll", "poisson_nll")),
        )


def build_sufficiency(results: Results) -> Rows:
    """Table 1: the percentage of windows whose events left predict better, by each reading."""
    readings = ("Algorithm 2", "p > 0.5", "Sampled")
    yield (
        *_SETTING,
        *(f"Without: {x}" for x in readings),
        "*paper*",
        *(f"With: {x}" for x in readings),
    )
    for setting in results.settings(Study.NO_SUFFICIENCY):
        without, with_it = (
            [
                _format_spread(x["worse"][key] for x in results.seeds(study, setting))
                for key in READINGS
            ]
            for study in (Study.NO_SUFFICIENCY, Study.PAPERS_OWN)
        )
        quoted = _format_quoted(paper.WORSE_PERCENT.get(setting), ".2f")
        yield (*_describe_setting(results, setting), *without, quoted, *with_it)


def build_greedy_ratios(results: Results) -> Rows:
    """The size after Algorithm 2 over greedy's, for the paper's distiller and for ours."""
    yield (*_SETTING, "The paper's method", "*paper*", "Ours", "`recency`")
    for setting in results.settings(Study.PAPERS_OWN):

        def format_ratios(study: Study, method: str, setting: paper.Setting = setting) -> str:
            sizes = (
                _get_method_values(results.seeds(study, setting), x, "mean_size")
                for x in (method, "greedy")
            )
            return _format_spread(ours / greedy for ours, greedy in zip(*sizes, strict=True))

        row = paper.ROWS[setting]
        yield (
            *_describe_setting(results, setting),
            format_ratios(Study.PAPERS_OWN, "distiller"),
            _format_quoted(row.distiller[0] / row.greedy[0], ".2f"),
            *(format_ratios(Study.METHODS, method) for method in ("distiller", "recency")),
        )


def build_sizes(results: Results) -> Rows:
    """Table 2, with three more methods."""
    yield (*_SETTING, *_METHOD_COLUMNS, "Violations")
    for setting in results.settings(Study.METHODS):
        seeds, row = results.seeds(Study.METHODS, setting), paper.ROWS[setting]._asdict()
        ours = [_format_spread(_get_method_values(seeds, name, "mean_size")) for name in _METHODS]
        theirs = ["*{:.2f} ± {:.2f}*".format(*row[name]) for name in _PAPERS_METHODS]
        violations = sum(
            x or 0 for name in _METHODS for x in _get_method_values(seeds, name, "violations")
        )
        yield (*_describe_setting(results, setting), *_merge_cells(ours, theirs), violations)


def build_times(results: Results) -> Rows:
    """Tables 3 and 9, in milliseconds a window."""
    yield (*_SETTING, *_METHOD_COLUMNS, "Training (s)", "*paper*")
    for setting in results.settings(Study.METHODS):
        seeds = results.seeds(Study.METHODS, setting)
        seconds = {name: 3600 * hours for name, hours in paper.HOURS.get(setting, {}).items()}
        each = {name: 1000 * x / paper.ROWS[setting].windows[-1] for name, x in seconds.items()}
        ours = [
            _format_spread(1000 * x for x in _get_method_values(seeds, name, "seconds_per_window"))
            for name in _METHODS
        ]
        yield (
            *_describe_setting(results, setting),
            *_merge_cells(
                ours, [_format_quoted(each.get(name), ",.0f") for name in _PAPERS_METHODS]
            ),
            _format_cell(results, Study.METHODS, setting, "training_seconds", ",.0f"),
            _format_quoted(seconds.get("training"), ",.0f"),
        )


def build_losses(results: Results) -> Rows:
    """The numbers behind Figures 3, 6 and 7."""
    studies = (Study.CONSTRAINT_LOSS, Study.METHODS, Study.SIZE_LOSS)
    yield (*_SETTING, "L_e only", "Σp", "Our distiller", "Σp", "L_n only", "Σp")
    for setting in results.settings(Study.CONSTRAINT_LOSS):
        keys = ("above_half", "summed_probability")
        cells = (
            _format_cell(results, study, setting, key, ".1f") for study in studies for key in keys
        )
        yield (*_describe_setting(results, setting), *cells)


def build_marks(results: Results) -> Rows:
    """The marks that pass the test of Figures 4, 8 and 9."""
    yield (*_SETTING, "Sequences", "Distilled more than by chance", "Distilled less")
    for setting in results.settings(Study.METHODS):
        first = results.seeds(Study.METHODS, setting)[0]
        more, less = [], []
        for name, mark in first["marks"].items():
            if mark["p_value"] < paper.LEVEL:
                (more if mark["distilled"] > mark["random"] else less).append(name)
        lists = (", ".join(names) or "none" for names in (more, less))
        yield (*_describe_setting(results, setting), first["sequences"], *lists)


def build_datasets(results: Results) -> Rows:
    """Table 4."""
    yield ("Data set", "Sequences", "Events", "Marks", "Mean gap", "Its deviation", "Start", "End")
    for name in results.datasets(Study.DATA):
        ours = results.seeds(Study.DATA, paper.SETTINGS[name][0])[0]["statistics"]
        yield (results.title(name), *map(_format_rounded, paper.Statistics(**ours)))
        yield ("*paper*", *(f"*{_format_rounded(x)}*" for x in paper.STATISTICS[name]))


def build_windows(results: Results) -> Rows:
    """Table 6."""
    yield (*_SETTING, "Training", "*paper*", "Validation", "*paper*", "Test", "*paper*")
    for name in results.datasets(Study.DATA):
        settings = paper.SETTINGS[name]
        counted = results.seeds(Study.DATA, settings[0])[0]["windows"]
        for setting, ours in zip(settings, counted, strict=True):
            theirs = [_format_quoted(count, ",") for count in paper.ROWS[setting].windows]
            yield (
                *_describe_setting(results, setting),
                *_merge_cells([f"{x:,}" for x in ours], theirs),
            )


def _describe_setting(results: Results, setting: paper.Setting) -> tuple[str, int, int]:
    return results.title(setting.dataset), setting.targets, setting.history


def _get_method_values(seeds: Sequence[Values], method: str, key: str) -> list[float]:
    return [x["evaluation"]["methods"][method][key] for x in seeds]


def _format_cell(
    results: Results, study: Study, setting: paper.Setting, key: str, spec: str = ".2f"
) -> str:
    return _format_spread((x[key] for x in results.seeds(study, setting)), spec)


def _format_spread(values: Iterable[float], spec: str = ".2f") -> str:
    """The mean, with the standard deviation if there are several values."""
    values = list(values)
    if len(values) < 2:
        return f"{values[0]:{spec}}" if values else _MISSING
    return f"{statistics.mean(values):{spec}} ± {statistics.stdev(values):{spec}}"


def _format_quoted(value: float | None, spec: str) -> str:
    return _MISSING if value is None else f"*{value:{spec}}*"


def _format_rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.4g}"


def _merge_cells(ours: Sequence[str], theirs: Sequence[str]) -> list[str]:
    """Each of the paper's cells after ours, and then those of ours that it lacks."""
    paired = [cell for pair in zip(ours, theirs, strict=False) for cell in pair]
    return [*paired, *ours[len(theirs) :]]

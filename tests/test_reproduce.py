import os
import subprocess
import sys

import filelock
import numpy as np
import pytest
from scipy import stats

import chd_jax as chd
from chd_jax.data import simulate
from experiments.reproduce import REPOSITORY, paper, results, tables, work
from experiments.reproduce.__main__ import main
from experiments.reproduce.page import fill_blocks
from experiments.reproduce.plan import BUDGETS, Study, Unit, build_config, list_units
from experiments.reproduce.significance import compare_marks, run_sign_flip_test

MARKS, HISTORY = 3, 20
YELP = paper.SETTINGS["yelp"][0]


def build_overlapping_windows(rng, sequences, favour=0.0):
    """Windows at stride 1. An event has one appeal in all of them, raised by `favour` on mark 2."""
    marks = rng.integers(MARKS, size=(sequences, 100))
    appeal = rng.normal(size=marks.shape) + favour * (marks == 2)
    marks, appeal = (
        np.lib.stride_tricks.sliding_window_view(x, HISTORY, axis=1).reshape(-1, HISTORY)
        for x in (marks, appeal)
    )
    subsets = appeal > np.median(appeal, axis=1, keepdims=True)
    return marks, subsets, np.repeat(np.arange(sequences), len(marks) // sequences)


@pytest.mark.parametrize("sequences", [10, 40])
def test_a_favoured_mark_is_found(sequences):
    found = compare_marks(
        *build_overlapping_windows(np.random.default_rng(0), sequences, 1.0), MARKS
    )
    assert found.p_value[2] < paper.LEVEL
    assert found.random == pytest.approx(0.5)
    assert found.distilled[2] > 0.6 > 0.5 > found.distilled[0]


def test_overlap_fools_a_test_by_window_but_not_the_one_by_sequence():
    rng, by_sequence, by_window = np.random.default_rng(0), [], []
    for _ in range(200):
        marks, subsets, sequences = build_overlapping_windows(rng, 10)
        by_sequence.append(compare_marks(marks, subsets, sequences, MARKS).p_value[0])
        by_window.append(stats.ttest_1samp(((marks == 0) * (subsets - 0.5)).sum(axis=1), 0).pvalue)
    assert 0.01 <= np.mean(np.less(by_sequence, 0.05)) <= 0.09
    assert np.mean(np.less(by_window, 0.05)) > 0.4


@pytest.mark.parametrize(("groups", "least"), [(10, 2 / 2**10), (60, 1 / 2**14)])
def test_p_is_never_zero(groups, least):
    assert run_sign_flip_test(np.tile([1.0, 0.0], (groups, 1))).tolist() == [least, 1.0]


def test_an_absent_mark_has_no_share():
    found = compare_marks(*build_overlapping_windows(np.random.default_rng(0), 4), MARKS + 1)
    assert np.isnan(found.distilled[-1]) and found.p_value[-1] == 1


def test_table_2_comes_first_and_only_the_paper_runs_every_seed_everywhere():
    def filter_trained(budget):
        units = list_units(BUDGETS[budget], list(paper.TITLES), [7, 1, 2])
        return [unit for unit in units if unit.study != Study.DATA]

    small = filter_trained("small")
    assert set(small[:15]) == {Unit(Study.METHODS, setting, 7) for setting in paper.ROWS}
    assert {unit.setting for unit in small if unit.seed != 7} == set(paper.HOURS)
    assert (len(small), len(filter_trained("paper"))) == (15 * 3 + 3 * 2 + 6, 15 * 5 * 3)


@pytest.mark.parametrize("budget", BUDGETS.values(), ids=BUDGETS)
def test_every_unit_has_a_config(budget):
    for unit in list_units(budget, ["yelp"], [3]):
        config = build_config(unit, budget)
        assert (config.window.targets, config.window.history) == unit.setting[1:]
        assert (config.seed, config.criterion.name) == (3, "paper")


def test_work_skips_what_is_done_or_claimed_and_refuses_another_budget(tmp_path, monkeypatch):
    measured = []
    monkeypatch.setattr(work, "measure_unit", lambda unit, *_: measured.append(unit) or {})
    units = list_units(BUDGETS["tiny"], ["yelp"], [0])
    logs = {"yelp": simulate.poisson(sequences=3)}
    with filelock.FileLock(tmp_path / f"{units[0]}.lock"):
        work.process_units(units, logs, BUDGETS["tiny"], tmp_path, tmp_path)
    work.process_units(units, logs, BUDGETS["tiny"], tmp_path, tmp_path)
    assert measured == [*units[1:], units[0]]
    with pytest.raises(chd.InputError, match="budget was 'tiny' and is now 'small'"):
        work.process_units(units, logs, BUDGETS["small"], tmp_path, tmp_path)


def test_a_table_gives_the_spread_over_seeds_beside_the_paper(tmp_path):
    for seed, percent in enumerate([1.0, 2.0, 3.0]):
        values = {"worse": {"algorithm_2": 0.0, "above_half": 0.5, "sampled": percent}}
        results.save(tmp_path, Unit(Study.NO_SUFFICIENCY, YELP, seed), {"simulated": False}, values)
    table = tables.format_markdown(tables.build_sufficiency(results.Results.read(tmp_path)))
    assert "| Yelp | 10 | 25 | 0.00 ± 0.00 | 0.50 ± 0.00 | 2.00 ± 1.00 | *1.01* | – |" in table


def test_only_the_text_between_markers_is_replaced():
    page = "a <!-- begin x -->{}<!-- end x --> b"
    assert fill_blocks(page.format("old"), {"x": r"\1"}) == page.format("\n\n\\1\n\n")
    with pytest.raises(chd.InputError, match="begin y"):
        fill_blocks(page, {"y": ""})


@pytest.mark.parametrize("flag", ["--seeds=a", "--datasets=imdb", "--budget=big", "--only_report"])
def test_bad_flags_get_a_short_error(flag, tmp_path, capsys):
    assert main([flag, *(f"--{name}={tmp_path}" for name in ("workdir", "output", "docs"))]) == 2
    assert capsys.readouterr().err.startswith("error: ")


def test_the_tiny_budget_makes_every_table_and_figure(tmp_path):
    directories = [f"--{name}={tmp_path / name}" for name in ("workdir", "output", "docs")]
    flags = ["--budget=tiny", "--datasets=yelp", "--seeds=0", *directories]
    # A process of its own, since the command sets JAX's platform and cache.
    caches = {name: str(tmp_path / name) for name in ("JAX_COMPILATION_CACHE_DIR", "MPLCONFIGDIR")}
    unoptimised = {"XLA_FLAGS": "--xla_backend_optimization_level=0"}  # Compiling is most of it.
    done = subprocess.run(
        [sys.executable, "-B", "-m", "experiments.reproduce", *flags],
        cwd=REPOSITORY,
        env=os.environ | caches | unoptimised,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "simulated stand-in" in done.stderr

    found = {unit.study: x for unit, x in results.Results.read(tmp_path / "output").by_unit.items()}
    assert set(found) == set(Study)
    assert all(x["recipe"]["simulated"] for x in found.values())
    assert (
        found["methods"]["worse"]["algorithm_2"] == 0 == found["papers_own"]["worse"]["algorithm_2"]
    )
    assert found["no_sufficiency"]["worse"]["sampled"] > 10  # Its masks are still next to random.
    sums = [found[study]["summed_probability"] for study in ("size_loss", "constraint_loss")]
    assert sums[0] < YELP.history / 2 < sums[1]

    page = tmp_path / "docs" / "reproduction.md"
    text = page.read_text(encoding="utf-8")
    assert "Not measured" not in text and "| Yelp (simulated) | 10 | 25 |" in text
    assert len(list((tmp_path / "docs" / "figures").glob("*.png"))) == 3
    page.unlink()
    assert main(["--only_report", *directories]) == 0
    assert page.read_text(encoding="utf-8") == text

"""The docs' code runs, and their lists and links match the product."""

import re
from pathlib import Path

import polars as pl
import pytest

import chd_jax as chd
from chd_jax import config
from chd_jax.cli import eval as evaluation

ROOT = Path(__file__).parents[1]


def read_python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def find_block(text):
    return next(block for block in read_python_blocks("own_model.md") if text in block)


@pytest.fixture
def run_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_blocks(*blocks):
        names = {"__name__": __name__}
        exec("\n".join(blocks), names)
        return names

    return run_blocks


def test_the_tutorial(run_code):
    names = run_code(*read_python_blocks("tutorial.md"))
    assert names["distilled"]["mark"].is_in(["deploy", "error"]).mean() > 0.75
    # The log's rows are the simulator's, which knows the deploy behind each error.
    parents, frame = chd.simulate.named("demo").parents, names["frame"].filter(status="explained")
    planted = parents[frame.filter(role="target")["row"].to_numpy()]
    causes = frame.filter(pl.col("row").is_in(planted), pl.col("role") != "target")
    assert len(causes) > 100
    assert set(causes["mark"]) == {"deploy"}
    assert (causes["role"] == "distilled").mean() > 0.8
    assert "deploy" in repr(names["answer"])
    assert (names["distilled"]["mark"] == "deploy").mean() > 0.5
    assert (names["found"].sizes == 0).mean() > 0.5
    assert names["first_pick"].sum() == 1
    assert all(Path(name).exists() for name in ("timeline.png", "what_if.png", "report.html"))


def test_a_researchers_own_model(run_code, capsys):
    names = run_code(find_block("class FadingMemory"))
    run = names["run"]
    assert run.fit["test_nll"] < run.fit["poisson_nll"] - 0.1
    assert chd.distill(run, names["events"]).sizes.any()
    assert evaluation.main([]) == 2
    assert "your own model, 'fading_memory'" in capsys.readouterr().err
    with pytest.raises(chd.InputError, match="holds the model 'fading_memory', not 'other'"):
        chd.load("runs/fading", model=names["FadingMemory"]("other"))


def test_an_attention_model(run_code):
    names = run_code(find_block("class Attentive"))
    run = names["run"]
    assert run.fit["test_nll"] < run.fit["poisson_nll"] - 0.05
    frame = chd.distill(run, names["events"]).to_frame().filter(status="explained")
    distilled, left = (
        (frame.filter(role=x)["mark"] == "trigger").mean() for x in ("distilled", "left")
    )
    assert distilled > 10 * left


def test_a_training_loop_of_ones_own(run_code):
    names = run_code(find_block("chd.Distiller("))
    problem = names["problem"].restrict(names["informative"])
    assert names["subsets"].sum() < 0.6 * chd.recency(problem).sum()


def test_pytorch_models(run_code):
    pytest.importorskip("torch", reason="PyTorch is an optional extra")
    findings = run_code(find_block("search_subsets("))["findings"]
    assert findings.informative.tolist() == [True, False]
    assert findings.distilled[0, 3:].any()
    assert not findings.distilled[:, :3].any()
    table = run_code(find_block("from_torch("))["answers"].to_frame()
    assert set(table.filter(status="explained")["cause_mark"]) == {"spark"}


def test_the_reference_lists_every_key_and_public_name():
    page = (ROOT / "docs" / "reference.md").read_text()
    for key, default, about in config.iter_keys():
        assert f"| `{key}` | `{default!r}` | {about} |" in page
    assert [name for name in chd.__all__ if not re.search(rf"`{name}\b", page)] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda x: x.name
)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]

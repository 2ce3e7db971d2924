"""Writing the figures, and the generated parts of `reproduction.md`."""

import re
from collections.abc import Mapping
from pathlib import Path

from chd_jax.errors import InputError
from chd_jax.io.atomic import write_atomically
from experiments.reproduce import REPOSITORY, figures, tables
from experiments.reproduce.results import Results

PAGE = "reproduction.md"
_NOT_MEASURED = "Not measured yet."
_TABLES = {
    "conditions": tables.build_conditions,
    "sufficiency": tables.build_sufficiency,
    "against greedy": tables.build_greedy_ratios,
    "sizes": tables.build_sizes,
    "times": tables.build_times,
    "losses": tables.build_losses,
    "marks": tables.build_marks,
    "datasets": tables.build_datasets,
    "windows": tables.build_windows,
}
_FIGURES = {
    "gaps": (figures.plot_gaps, "The gap in log-perplexity, with and without sufficiency"),
    "losses": (figures.plot_losses, "Events above p = 0.5, by the loss that was trained"),
    "marks": (figures.plot_marks, "The share of each mark that is distilled, against random"),
}


def write_page(results: Results, docs: Path) -> None:
    """Redraws everything in `docs`. A missing page is copied from the repository."""
    blocks = {
        f"{name} table": tables.format_markdown(rows(results)) for name, rows in _TABLES.items()
    }
    for name, (draw, description) in _FIGURES.items():
        link, figure = f"figures/paper_{name}.png", draw(results)
        blocks[f"{name} figure"] = f"![{description}]({link})" if figure else ""
        if figure:
            with write_atomically(docs / link) as scratch:
                figure.savefig(scratch, dpi=100)
    template = docs / PAGE if (docs / PAGE).exists() else REPOSITORY / "docs" / PAGE
    text = fill_blocks(template.read_text(encoding="utf-8"), blocks)
    with write_atomically(docs / PAGE) as scratch:
        scratch.write_text(text, encoding="utf-8")


def fill_blocks(text: str, blocks: Mapping[str, str]) -> str:
    """Puts each block between its `<!-- begin NAME -->` and `<!-- end NAME -->`."""
    for name, block in blocks.items():
        begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
        old = re.search(f"{begin}(.*?){end}", text, re.DOTALL)
        if not old:
            raise InputError(f"{PAGE} lacks {begin} or {end}. Put them back.")
        text = f"{text[: old.start(1)]}\n\n{block or _NOT_MEASURED}\n\n{text[old.end(1) :]}"
    return text

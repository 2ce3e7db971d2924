import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "chd_jax"
# Each may import only from itself and from those after it.
LAYERS = (
    "train eval explain why whatif diff describe cli attribution counterfactual distillation "
    "fitting report runs distiller problem_builder search scoring criterion models training data "
    "io runtime config errors"
)
FORBIDDEN = {
    "search": {"scoring", "models", "training", "runtime"},
    "report": {
        "jax",
        "runs",
        "distiller",
        "problem_builder",
        "search",
        "scoring",
        "models",
        "training",
        "runtime",
    },
    "data": {"jax"},
}


def list_imports(source, package):
    """The parts of chd_jax, and the other libraries, that a module of `package` imports."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            base = package[: len(package) + 1 - level] if level else []
            for name in node.names:
                parts = [*base, *(module.split(".") if module else []), *name.name.split(".")]
                yield parts[1] if parts[0] == "chd_jax" and len(parts) > 1 else parts[0]


@pytest.mark.parametrize(
    "line",
    [
        "import chd_jax.models.lstm",
        "from chd_jax import models",
        "from chd_jax.models import lstm",
        "from .. import models",
        "def late():\n    from ..models.lstm import init",
    ],
)
def test_every_spelling_of_an_import_is_seen(line):
    assert list(list_imports(line, ["chd_jax", "search"])) == ["models"]


def test_imports_point_one_way():
    layers = LAYERS.split()
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        *package, file = path.relative_to(PACKAGE.parent).with_suffix("").parts
        layer = [*package, file][1]
        # The bare package would reach every public name.
        above = {"chd_jax", *layers[: layers.index(layer)], *FORBIDDEN.get(layer, ())}
        assert not above & set(list_imports(path.read_text(), package)), path

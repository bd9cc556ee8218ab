import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[1] / "evalcore"

# Each layer may import those after it, and the modules at the top of the package.
LAYERS = [
    "dashboard",
    "cli",
    "reports",
    "catalog",
    "tracking",
    "importers",
    "models",
    "analysis",
    "comparison",
    "metrics",
    "stats",
    "inputs",
]


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def depth(name):
    return LAYERS.index(name) if name in LAYERS else len(LAYERS)


def test_every_package_has_its_place_in_the_order():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == {*LAYERS, "_util"}


def test_imports_point_down_the_layers():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {module}"
        for path in PACKAGE.rglob("*.py")
        if path.name != "__main__.py"
        for module in imported_modules(path)
        if module.startswith("evalcore.")
        and depth(module.split(".")[1]) < depth(path.relative_to(PACKAGE).parts[0])
    ]
    assert upward == []


@pytest.mark.parametrize(
    ("library", "layers"),
    [
        ("streamlit", {"dashboard"}),
        ("duckdb", {"catalog"}),
        ("mlflow", {"tracking", "catalog"}),
        ("transformers", {"models"}),
    ],
)
def test_each_heavy_library_stays_in_its_layer(library, layers):
    users = {
        path.relative_to(PACKAGE).parts[0]
        for path in PACKAGE.rglob("*.py")
        if any(module.split(".")[0] == library for module in imported_modules(path))
    }
    assert users <= layers


@pytest.mark.parametrize("statement", ["import evalcore", "import evalcore.cli"])
def test_starting_up_loads_nothing_heavy(statement):
    script = f"import sys; {statement}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    heavy = {"numpy", "pandas", "pyarrow", "scipy", "torch", "mlflow", "streamlit", "duckdb"}
    assert heavy & set(loaded.stdout.split()) == set()

import json
import re
from pathlib import Path

import pytest
from compatibility.surface import MEMBERS, SNAPSHOT, UNRELEASED, additions, surface

import evalcore as ec

DOCS = Path(__file__).resolve().parents[2] / "docs"


@pytest.fixture(scope="module")
def today():
    return surface()


@pytest.fixture(scope="module")
def promised():
    return json.loads(SNAPSHOT.read_text())


def test_nothing_that_was_promised_has_gone(today, promised):
    assert sorted(promised.keys() - today.keys()) == []
    gone = [(name, line) for name, lines in promised.items() for line in lines if line not in today[name]]
    assert [entry for entry in gone if not entry[1].startswith("requires ")] == []


def test_nothing_more_is_required(today, promised):
    added = [(name, line) for name, lines in promised.items() for line in today[name] if line not in lines]
    assert [entry for entry in added if entry[1].startswith("requires ")] == []


def test_the_snapshot_is_up_to_date(today, promised):
    recorded = json.loads(UNRELEASED.read_text())
    assert additions(today, promised) == recorded, "run python tests/compatibility/surface.py"


def test_the_catalog_shows_nothing_but_what_is_promised():
    assert [name for name in dir(ec.Catalog) if not name.startswith("_")] == MEMBERS["Catalog"].split()


def test_the_docs_name_every_function_attribute_and_command(today):
    api, commands = ((DOCS / page).read_text(encoding="utf-8") for page in ("api.md", "commands.md"))
    last_parts = [name.rpartition(".")[2] for name in today if name.startswith("ec.")]
    assert [name for name in last_parts if not re.search(rf"[`.]{name}\b", api)] == []
    assert [name for name in today if name.startswith("evalcore ") and f"`{name}" not in commands] == []

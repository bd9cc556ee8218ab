import json
import sys
from datetime import UTC, datetime

import pytest

from evalcore import importers
from evalcore.catalog import FullCatalog
from evalcore.comparison.compare import compare
from evalcore.importers import reading

from support.result_files import (
    STAMP,
    harness_03,
    harness_04,
    harness_samples,
    inspect_log,
    runs_in,
    write_eval,
    write_json,
    write_lines,
)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "old results"
    (folder / "logs").mkdir(parents=True)
    write_json(folder / f"results_{STAMP}.json", harness_04())
    write_lines(folder / f"samples_quiz_{STAMP}.jsonl", harness_samples([1, 0, 1, 1]))
    write_eval(folder / "logs" / "sums.eval", inspect_log(), zstd=True)
    write_json(folder / "logs" / "sums.json", inspect_log())
    write_json(folder / "logs" / "logs.json", {})
    (folder / "sheet.csv").write_text("model,acc\n\x1b[31mred,0.5\n")
    (folder / "notes.txt").write_text("Not results.")
    return folder


def test_importing_twice_adds_nothing_and_a_bad_file_stops_nothing(cli, folder, tracking_uri):
    first = cli("import", folder, "--tracking-uri", tracking_uri, "--experiment", "old")
    assert first.exit_code == 0
    assert first.stdout.endswith("Imported 3 runs with 3 results. 1 run already imported (=).\n")
    assert r"+ \x1b[31mred" in first.stdout

    (folder / "broken.json").write_text('{"results": {')
    write_json(folder / "more.json", harness_03(shots=5))
    preview = cli("import", folder, "--tracking-uri", tracking_uri, "--dry-run")
    assert "Would import 1 run with 2 results. 4 runs already imported (=). Skipped 1 file." in preview.stdout
    second = cli("import", folder, "--tracking-uri", tracking_uri, "--json")
    summary = json.loads(second.stdout)
    assert (preview.exit_code, second.exit_code) == (1, 1)
    assert [run["name"] for run in summary["runs"] if run["is_new"]] == ["net-5shot"]
    assert summary["skipped"] == [
        {
            "file": str(folder / "broken.json"),
            "reason": "line 1, character 14: is not valid JSON (it is cut short).",
        }
    ]

    with FullCatalog(tracking_uri) as catalog:
        assert catalog.count_runs() == 4
        stored = catalog.run("net")
        (original,) = runs_in(folder / f"results_{STAMP}.json")
        assert (stored.experiment, stored.started) == ("old", datetime(2025, 3, 1, 10, 20, 30, tzinfo=UTC))
        assert stored.results == original.results
        assert compare(stored.results[0], original.results[0]).delta == 0
        assert stored.results[0].evidence.table()["total"].to_pylist() == [1, 0, 1, 1]


def test_a_dry_run_makes_no_store(cli, folder, tmp_path, tracking_uri):
    outcome = cli("import", folder, "--dry-run", "--tracking-uri", tracking_uri)
    assert (outcome.exit_code, "Would import 3 runs" in outcome.stdout) == (0, True)
    assert list(tmp_path.iterdir()) == [folder]


def test_nothing_to_import_makes_no_store(cli, tmp_path, tracking_uri):
    outcome = cli("import", tmp_path, tmp_path / "absent.json", "--tracking-uri", tracking_uri)
    assert outcome.exit_code == 2
    assert "holds no files of results" in outcome.stdout
    assert "absent.json: no such file." in outcome.stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("option", "cause"), [("model", "ROLE=HEADER"), ("colour=x", "can't be 'colour'")])
def test_a_bad_column_option(cli, folder, option, cause):
    outcome = cli("import", folder, "--dry-run", "--column", option)
    assert (outcome.exit_code, cause in outcome.output) == (2, True)


def test_a_new_importer_is_one_file(tmp_path, monkeypatch):
    (tmp_path / "zebra").mkdir()
    (tmp_path / "zebra" / "__init__.py").write_text(
        "from evalcore.run import Run\n\n"
        "def read(file):\n"
        "    return [Run(name='striped')] if file.source.head(5) == b'ZEBRA' else None\n"
    )
    (tmp_path / "results.dat").write_text("ZEBRA")
    monkeypatch.setattr(importers, "__path__", [*importers.__path__, str(tmp_path)])
    monkeypatch.setattr(reading, "_importers", reading._importers.__wrapped__)
    assert runs_in(tmp_path / "results.dat")[0].name == "striped"
    del sys.modules[f"{importers.__name__}.zebra"]

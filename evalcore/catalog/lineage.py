"""What a run is tied to: its parent, its children, its logged models and its steps."""

from typing import Any, NamedTuple

from evalcore.catalog.catalog import FullCatalog
from evalcore.run import Run


class Lineage(NamedTuple):
    """Runs are rows of run_id, name and status, oldest first. Models: model_id, name, source_run_id."""

    parents: list[dict[str, Any]]
    children: list[dict[str, Any]]
    models: list[dict[str, Any]]


def lineage(catalog: FullCatalog, run: Run) -> Lineage:
    """That of a run, or of all the members of a candidate."""

    def rows(statement: str, run_ids: list[str]) -> list[dict[str, Any]]:
        return list(catalog.arrow(statement, [run_ids]).to_pylist()) if run_ids else []

    runs = "SELECT run_id, name, status FROM runs WHERE list_contains(?, {}) ORDER BY started, run_id"
    models = """SELECT DISTINCT model_id, name, source_run_id FROM logged_models
                WHERE list_contains(?, run_id) ORDER BY name, model_id"""
    return Lineage(
        rows(runs.format("run_id"), [each.parent_id for each in run.members or (run,) if each.parent_id]),
        rows(runs.format("parent_id"), run.run_ids),
        rows(models, run.run_ids),
    )


def runs_with_steps(catalog: FullCatalog, experiment: str) -> set[str]:
    """The ids of an experiment's runs that logged anything at a step."""
    statement = "SELECT DISTINCT run_id FROM results WHERE experiment = ? AND step NOT NULL"
    return set(catalog.arrow(statement, [experiment])["run_id"].to_pylist())

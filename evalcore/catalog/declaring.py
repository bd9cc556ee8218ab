"""Declaring how runs were measured: for some runs or a whole experiment, and undoing it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from evalcore.catalog.catalog import FullCatalog
from evalcore.errors import EvalcoreError
from evalcore.protocol import SettingLike
from evalcore.run import Run
from evalcore.tracking.backend.address import StoreLike
from evalcore.tracking.declarations import (
    check_effect,
    check_field,
    in_force,
    new_declaration,
    withdrawal,
    write_declaration,
)
from evalcore.tracking.format.documents import DECLARATION, REVIEWS_TAG, DeclarationDocument
from evalcore.tracking.reading import as_datetime, read_documents
from evalcore.tracking.reviews import declare_for_experiment


@dataclass(frozen=True, slots=True)
class Declared:
    """A declaration that is in force, and the runs that hold it."""

    batch: str
    document: DeclarationDocument
    run_ids: list[str] = field(default_factory=list)

    @property
    def written(self) -> datetime:
        time = self.batch.partition("-")[0]
        return as_datetime(int(time[:14]) if time.isdecimal() else 0)


def declare(
    *runs: str,
    experiment: str | None = None,
    only_dataset: str | None = None,
    only_metric: str | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
    tracking_uri: StoreLike = None,
    **settings: SettingLike,
) -> list[Run]:
    """Declare protocol fields or conditions of stored runs, such as `tokenizer="gpt2"`, and return the runs.

    They fill in the results that lack them, and are shown as declared. What was measured or recorded is never
    replaced, but an earlier declaration is.

    Args:
        runs: Each an id, a unique name, an id prefix or `model:NAME`.
        experiment: In place of runs: all of this experiment's, and those that it gets later.
        only_dataset, only_metric: Leave the runs' other results alone.
        protocol: Fields of your own, such as `{"rubric_version": 2}`.
    """
    for name in settings:
        check_field(name)
    declaration = new_declaration(
        {**settings, **(protocol or {})},
        dataset=only_dataset,
        metric=only_metric,
        whole_experiment=experiment is not None,
    )
    with FullCatalog(tracking_uri) as catalog:
        return declare_in(catalog, runs, experiment, declaration)


def declare_in(
    catalog: FullCatalog, names: Sequence[str], experiment: str | None, declaration: DeclarationDocument
) -> list[Run]:
    """Store a declaration for these runs or that experiment, and return the runs as they then are."""
    if bool(names) == (experiment is not None):
        raise EvalcoreError("There is nothing to declare it for: give either runs or an experiment.")
    if experiment is not None:
        declare_for_experiment(catalog.find_experiment(experiment), declaration, catalog.address)
        run_ids = list(catalog.runs(experiment=experiment)["run_id"])
    else:
        runs = [member for run in map(catalog.run, names) for member in run.members or (run,)]
        check_effect(runs, declaration)
        run_ids = list(dict.fromkeys(run.run_id for run in runs))
        write_declaration(run_ids, declaration, catalog.address)
    catalog.refresh()
    return catalog.load(run_ids)


def declarations(catalog: FullCatalog, experiment: str | None = None) -> list[Declared]:
    """Those in force in an experiment, or in the whole store, newest first."""
    found: dict[str, Declared] = {}
    for run in catalog.declaring_runs(experiment):
        for batch, document in in_force(read_documents(run, DECLARATION, DeclarationDocument, [])).items():
            if document.whole_experiment == (REVIEWS_TAG in run.tags):
                found.setdefault(batch, Declared(batch, document)).run_ids.append(run.run_id)
    return [found[batch] for batch in sorted(found, reverse=True)]


def undo(catalog: FullCatalog, batch: str, *, author: str | None = None) -> Declared:
    """Withdraw a declaration. What it had replaced applies again."""
    declared = next((each for each in declarations(catalog) if each.batch == batch), None)
    if declared is None:
        raise EvalcoreError(f"No declaration in force has the id {batch!r}. It may have been undone already.")
    write_declaration(declared.run_ids, withdrawal(batch, author=author), catalog.address)
    return declared

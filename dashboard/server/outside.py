"""The runs of other experiments that an experiment's pages read."""

from collections.abc import Iterable
from contextlib import suppress

from evalcore.catalog import FullCatalog
from evalcore.errors import EvalcoreError


def runs_named_in(catalog: FullCatalog, experiment: str) -> frozenset[str]:
    """Its baseline's runs, its runs' parents and its notes' subjects, less those that are plainly its own."""
    runs = catalog.runs(experiment=experiment)
    named = {
        *catalog.experiments().query("name == @experiment").baseline.dropna(),
        *(run for each in catalog.promotions(experiment)[-1:] for run in each.reference.split("+")),
        *runs.parent_id.dropna().unique(),
        *(note.run_id for note in catalog.notes(experiment) if note.run_id),
    }
    return frozenset(named.difference(runs.run_id[runs.run_id.isin(named)]))


def experiments_of(catalog: FullCatalog, references: Iterable[str]) -> set[str]:
    """The experiments of those of these runs that exist."""
    ids = {reference.partition("@")[0] for reference in references}
    runs = catalog.load(ids, series=[])
    for start in ids.difference(run.run_id for run in runs):
        with suppress(EvalcoreError):
            runs.append(catalog.run(start))
    return {run.experiment for run in runs if run.experiment}

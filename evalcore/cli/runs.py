"""`evalcore runs`"""

import click

from evalcore.cli._options import COUNT, experiment_option, format_option, tracking_uri_option
from evalcore.cli._output import emit

_LINES = 50


@click.command("runs")
@click.argument("words", nargs=-1)
@experiment_option
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="Only runs that have this metric.")
@click.option("--dataset", "datasets", multiple=True, metavar="NAME", help="Only runs on this dataset.")
@click.option("--where", metavar="FILTER", help="Such as 'lr < 1e-3 and optimizer = adamw'.")
@click.option("--limit", type=COUNT, metavar="N", help=f"How many.  [default: {_LINES}, or all as JSON]")
@format_option("text", "json")
@tracking_uri_option
def command(
    words: tuple[str, ...],
    experiment: str | None,
    metrics: tuple[str, ...],
    datasets: tuple[str, ...],
    where: str | None,
    limit: int | None,
    form: str,
    tracking_uri: str | None,
) -> None:
    """List runs, newest first.

    With WORDS, only those whose name, id, model or experiment holds them all. The JSON has every result.
    """
    from evalcore.catalog import FullCatalog, RunFilters
    from evalcore.reports.runs import runs_as_json, runs_as_text

    filters = RunFilters(
        search=" ".join(words), experiment=experiment, metric=metrics, dataset=datasets, where=where
    )
    with FullCatalog(tracking_uri) as catalog:
        if experiment is not None:
            catalog.find_experiment(experiment)
        found = catalog.runs(limit=limit or (_LINES if form == "text" else None), **filters)
        runs = catalog.load(found["run_id"])
        emit(
            runs_as_json(runs) if form == "json" else runs_as_text(runs, catalog.count_runs(**filters)), None
        )

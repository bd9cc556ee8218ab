"""`evalcore runs`"""

from __future__ import annotations

import click

from evalcore.cli._options import experiment_option, tracking_uri_option
from evalcore.cli._output import emit

_LINES = 50


@click.command("runs")
@click.argument("words", nargs=-1)
@experiment_option
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="Only runs that have this metric.")
@click.option("--dataset", "datasets", multiple=True, metavar="NAME", help="Only runs on this dataset.")
@click.option(
    "--limit", type=click.IntRange(min=1), metavar="N", help=f"How many.  [default: {_LINES}, or all as JSON]"
)
@click.option("--format", "name", type=click.Choice(["text", "json"]), default="text", show_default=True)
@tracking_uri_option
def command(
    words: tuple[str, ...],
    experiment: str | None,
    metrics: tuple[str, ...],
    datasets: tuple[str, ...],
    limit: int | None,
    name: str,
    tracking_uri: str | None,
) -> None:
    """List runs, newest first.

    With WORDS, only those whose name, id, model or experiment holds them all. The JSON has every result.
    """
    from evalcore.catalog import Catalog, RunFilters
    from evalcore.reports.listing import runs_as_json, runs_as_text
    from evalcore.reports.weekly import find_experiment

    filters = RunFilters(search=" ".join(words), experiment=experiment, metric=metrics, dataset=datasets)
    with Catalog(tracking_uri) as catalog:
        if experiment is not None:
            find_experiment(catalog, experiment)
        found = catalog.runs(limit=limit or (_LINES if name == "text" else None), **filters)
        runs = catalog.load(found["run_id"])
        emit(
            runs_as_json(runs) if name == "json" else runs_as_text(runs, catalog.count_runs(**filters)), None
        )

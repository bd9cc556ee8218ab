"""`evalcore promote`"""

import click

from evalcore.cli._options import tracking_uri_option


@click.command("promote")
@click.argument("candidate", metavar="[RUN]", required=False)
@click.option("--experiment", metavar="NAME", help="[default: the run's, or else the last one used]")
@click.option("--note", default="", metavar="TEXT", help="Why, for the history.")
@tracking_uri_option
def command(candidate: str | None, experiment: str | None, note: str, tracking_uri: str | None) -> None:
    """Make a run's candidate the experiment's baseline, and print the baseline's history.

    With no RUN, only print the history.
    """
    from evalcore._util.text import format_time
    from evalcore.catalog import FullCatalog
    from evalcore.catalog.deciding import baseline_name, promote
    from evalcore.catalog.periods import latest_week
    from evalcore.reports.terminal import aligned, printable

    if note and candidate is None:
        raise click.UsageError("--note goes with the RUN to promote.")
    with FullCatalog(tracking_uri) as catalog:
        run = None if candidate is None else catalog.run(candidate)
        experiment = catalog.find_experiment(experiment or (run.experiment if run else None))
        if run:
            promote(catalog, experiment, run, week=str(latest_week(catalog, experiment)), text=note)
            catalog.refresh(thorough=True)
        name, history = baseline_name(catalog, experiment), catalog.promotions(experiment)
    click.echo(printable(f"Baseline of {experiment}: {name or 'none is pinned'}"))
    rows = [[format_time(it.written), it.name, it.replaces or "", it.author, it.text] for it in history[::-1]]
    if rows:
        click.echo("\n".join(aligned([["When", "Promoted", "In place of", "By", "Note"], *rows])))

"""`evalcore promote`"""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from evalcore.cli._options import tracking_uri_option
from evalcore.errors import EvalcoreError

if TYPE_CHECKING:
    from evalcore.catalog import FullCatalog
    from evalcore.run import Run


@click.command("promote")
@click.argument("candidate", metavar="[RUN]", required=False)
@click.option("--experiment", metavar="NAME", help="[default: the run's, or else the last one used]")
@click.option("--note", default="", metavar="TEXT", help="Why, for the history.")
@tracking_uri_option
def command(candidate: str | None, experiment: str | None, note: str, tracking_uri: str | None) -> None:
    """Make a run's candidate the experiment's baseline, and print the baseline's history.

    RUN may also be a name in the latest review. With no RUN, only print the history.
    """
    from evalcore._util.text import format_time
    from evalcore.catalog import FullCatalog
    from evalcore.catalog.baselines import baseline_name
    from evalcore.reports.review.weekly import current_review, promote_from
    from evalcore.reports.terminal import aligned, printable

    if note and candidate is None:
        raise click.UsageError("--note goes with the RUN to promote.")
    with FullCatalog(tracking_uri) as catalog:
        run = None if candidate is None else _named(catalog, candidate, experiment)
        experiment = catalog.find_experiment(experiment or (run.experiment if run else None))
        if run:
            promote_from(catalog, current_review(catalog, experiment=experiment), run, text=note)
            catalog.refresh(thorough=True)
            if run.has_failed:
                click.echo(printable(f"Warning: the run {run.label} did not finish."), err=True)
        name, history = baseline_name(catalog, experiment), catalog.promotions(experiment)
    click.echo(printable(f"Baseline of {experiment}: {name or 'none is pinned'}"))
    rows = [[format_time(it.written), it.name, it.replaces or "", it.author, it.text] for it in history[::-1]]
    if rows:
        click.echo("\n".join(aligned([["When", "Promoted", "In place of", "By", "Note"], *rows])))


def _named(catalog: FullCatalog, name: str, experiment: str | None) -> Run:
    """By any name of a run's or a candidate's, or else by the one that the latest review gives it."""
    from evalcore.reports.review.weekly import current_review

    try:
        return catalog.run(name)
    except EvalcoreError:
        lines = current_review(catalog, experiment=experiment).score_lines()
        fitting = [heading.reference for heading, _, _ in lines if heading.title == name]
        if len(fitting) != 1 or fitting[0] is None:
            raise
        return catalog.run(fitting[0])

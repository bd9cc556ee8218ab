"""`evalcore report`"""

from pathlib import Path

import click

from evalcore.cli._options import tracking_uri_option
from evalcore.cli._output import emit


@click.command("report")
@click.option("--experiment", metavar="NAME", help="The MLflow experiment.  [default: the last one used]")
@click.option("--week", metavar="WEEK", help="Such as 2026-W11, or any of its days.  [default: the latest]")
@click.option(
    "--baseline", metavar="RUN", help="[default: the pinned run, or else an earlier one like these]"
)
@click.option("--freeze", is_flag=True, help="Also keep the review in the store, as it reads now.")
@click.option(
    "--frozen", is_flag=True, help="Write the review that was frozen last, in place of a fresh one."
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="[default: review-EXPERIMENT-WEEK.html]",
)
@tracking_uri_option
def command(
    experiment: str | None,
    week: str | None,
    baseline: str | None,
    freeze: bool,
    frozen: bool,
    output: Path | None,
    tracking_uri: str | None,
) -> None:
    """Write a week's model review as one offline HTML file."""
    from evalcore.analysis.review import Week
    from evalcore.catalog import FullCatalog
    from evalcore.reports.html import review_page
    from evalcore.reports.review import weekly
    from evalcore.reports.terminal import printable

    if frozen and (freeze or baseline):
        raise click.UsageError("A frozen review cannot change, so --frozen takes no --baseline or --freeze.")
    chosen = None if week is None else Week.parse(week)
    with FullCatalog(tracking_uri) as catalog:
        if frozen:
            report = weekly.frozen_review(catalog, experiment=experiment, week=chosen)
        else:
            run = None if baseline is None else catalog.run(baseline)
            report = weekly.current_review(catalog, experiment=experiment, week=chosen, baseline=run)
        if freeze:
            review_id = weekly.freeze(catalog, report)
            report = weekly.frozen_review(catalog, experiment=report.experiment, review_id=review_id)
    lines = [report.title, report.summary, *(f"{it.kind.capitalize()}: {it.text}" for it in report.alerts)]
    lines += [f"Frozen on {report.frozen}."] if report.frozen else []
    click.echo("\n".join(map(printable, lines)), err=True)
    emit(review_page(report), output or Path(report.file_name))

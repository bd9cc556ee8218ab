"""`evalcore report`"""

from pathlib import Path

import click

from evalcore.cli._options import tracking_uri_option
from evalcore.cli._output import emit

_FORMATS = ("html", "md", "json")


@click.command("report")
@click.option("--experiment", metavar="NAME", help="The MLflow experiment.  [default: the last one used]")
@click.option("--week", metavar="WEEK", help="Such as 2026-W11, or any of its days.  [default: the latest]")
@click.option("--since", metavar="DAY", help="In place of a week: the first day, such as 2026-03-01.")
@click.option("--until", metavar="DAY", help="With --since: the last day.  [default: today]")
@click.option(
    "--baseline", metavar="RUN", help="[default: the pinned one, or else an earlier one like these]"
)
@click.option("--freeze", is_flag=True, help="Also keep the review in the store, as it reads now.")
@click.option(
    "--frozen", is_flag=True, help="Write the review that was frozen last, in place of a fresh one."
)
@click.option(
    "--format", "form", type=click.Choice(_FORMATS), help="[default: the output's suffix, or else html]"
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="[default: review-EXPERIMENT-WEEK.html for HTML, and otherwise the terminal]",
)
@tracking_uri_option
def command(
    experiment: str | None,
    week: str | None,
    since: str | None,
    until: str | None,
    baseline: str | None,
    freeze: bool,
    frozen: bool,
    form: str | None,
    output: Path | None,
    tracking_uri: str | None,
) -> None:
    """Write a week's model review: as one offline HTML file, as Markdown or as JSON."""
    from datetime import UTC, datetime

    from evalcore.analysis.period import Period
    from evalcore.catalog import FullCatalog
    from evalcore.reports.html import review_page
    from evalcore.reports.review import weekly
    from evalcore.reports.review.exports import review_as_json, review_as_markdown
    from evalcore.reports.terminal import printable

    if frozen and (freeze or baseline):
        raise click.UsageError("A frozen review cannot change, so --frozen takes no --baseline or --freeze.")
    if (week is not None and since is not None) or (until is not None and since is None):
        raise click.UsageError("Give either --week, or --since with or without --until.")
    days = week if since is None else f"{since}..{datetime.now(UTC).date() if until is None else until}"
    period = None if days is None else Period.parse(days)
    with FullCatalog(tracking_uri) as catalog:
        if frozen:
            report = weekly.frozen_review(catalog, experiment=experiment, period=period)
        else:
            run = None if baseline is None else catalog.run(baseline)
            report = weekly.current_review(catalog, experiment=experiment, period=period, baseline=run)
        if freeze:
            review_id = weekly.freeze(catalog, report)
            report = weekly.frozen_review(catalog, experiment=report.experiment, review_id=review_id)
    form = form or (output.suffix.lower().removeprefix(".") if output else "")
    if form in ("md", "json"):
        emit(review_as_json(report) if form == "json" else review_as_markdown(report), output)
        return
    lines = [report.title, report.summary, *(f"{it.kind.capitalize()}: {it.text}" for it in report.alerts)]
    lines += [f"Frozen on {report.frozen}."] if report.frozen else []
    click.echo("\n".join(map(printable, lines)), err=True)
    emit(review_page(report), output or Path(report.file_name))

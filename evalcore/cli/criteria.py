"""`evalcore criteria`"""

import shlex

import click

from evalcore.cli._options import direction_options, tracking_uri_option
from evalcore.result import Direction


@click.command("criteria")
@click.option("--experiment", metavar="NAME", help="The MLflow experiment.  [default: the last one used]")
@click.option("--improve", multiple=True, metavar="METRIC", help="What should improve. May be repeated.")
@click.option(
    "--guardrail",
    "guardrails",
    multiple=True,
    metavar="METRIC[=AMOUNT]",
    help="What must not get worse, with the loss that it may take: 0.05, 2% or 1.5pp. May be repeated.",
)
@direction_options("metric")
@click.option("--clear", is_flag=True, help="Go back to judging on every result of the baseline's.")
@tracking_uri_option
def command(
    experiment: str | None,
    improve: tuple[str, ...],
    guardrails: tuple[str, ...],
    lower: tuple[str, ...],
    higher: tuple[str, ...],
    clear: bool,
    tracking_uri: str | None,
) -> None:
    """Show the criteria that an experiment's candidates are judged on, or replace them.

    A METRIC may be DATASET/METRIC, and may be a pattern with *.
    """
    from evalcore.analysis.criteria import Criteria, parse_guardrails
    from evalcore.catalog import FullCatalog
    from evalcore.catalog.criteria import set_criteria
    from evalcore.reports.terminal import printable

    criteria = Criteria(
        improve=improve,
        guardrails=parse_guardrails(guardrails),
        directions=dict.fromkeys(lower, Direction.LOWER) | dict.fromkeys(higher, Direction.HIGHER),
    )
    if both := set(lower) & set(higher):
        raise click.UsageError(f"{min(both)} is given both directions.")
    if clear and criteria:
        raise click.UsageError("--clear takes no criteria.")
    with FullCatalog(tracking_uri) as catalog:
        experiment = catalog.find_experiment(experiment)
        if criteria or clear:
            set_criteria(catalog, experiment, criteria)
        elif saved := catalog.criteria(experiment):
            criteria = saved.criteria
    options = [("--improve", name) for name in criteria.improve]
    options += [
        ("--guardrail", f"{name}={amount}" if amount else name)
        for name, amount in criteria.guardrails.items()
    ]
    options += [(f"--{way}-is-better", name) for name, way in criteria.directions.items()]
    default = "none, so a gain in any of the baseline's results counts, and so does a loss"
    click.echo(printable(f"Criteria of {experiment}: {'' if options else default}".strip()))
    for option in options:
        click.echo(printable(f"  {shlex.join(option)}"))

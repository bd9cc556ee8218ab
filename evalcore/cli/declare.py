"""`evalcore declare`"""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence

import click

from evalcore.cli._options import Command, tracking_uri_option
from evalcore.protocol import FIELD_EXAMPLES, FIELDS
from evalcore.result import settings_of
from evalcore.run import Run, short_id


def _field_options(command: Command) -> Command:
    for field in reversed(FIELDS):
        option = click.option(
            f"--{field.replace('_', '-')}", help=f"For example {shlex.quote(FIELD_EXAMPLES[field])}."
        )
        command = option(command)
    return command


@click.command("declare")
@click.argument("runs", metavar="RUN...", nargs=-1)
@_field_options
@click.option(
    "--protocol", "own", multiple=True, metavar="NAME=VALUE", help="A field of your own. May be repeated."
)
@click.option("--experiment", metavar="NAME", help="In place of runs: all of its runs, and its later ones.")
@click.option("--only-dataset", metavar="NAME", help="Declare it only for results on this dataset.")
@click.option("--only-metric", metavar="NAME", help="Declare it only for this metric.")
@click.option("--undo", "undone", metavar="ID", help="Withdraw the declaration that printed this id.")
@tracking_uri_option
def command(
    runs: tuple[str, ...],
    own: tuple[str, ...],
    experiment: str | None,
    only_dataset: str | None,
    only_metric: str | None,
    undone: str | None,
    tracking_uri: str | None,
    **fields: str | None,
) -> None:
    """State settings that runs did not record, so that their results can be compared.

    They are shown as declared, and never replace what was measured. To correct one, declare it again.
    """
    from evalcore.catalog import FullCatalog
    from evalcore.catalog.declaring import declare_in, undo
    from evalcore.tracking.declarations import new_declaration

    settings = {field: value for field, value in fields.items() if value is not None}
    settings |= {name.strip(): value for name, _, value in (text.partition("=") for text in own)}
    if undone and (runs or settings or experiment):
        raise click.UsageError("--undo takes no runs and no settings.")
    if undone:
        with FullCatalog(tracking_uri) as catalog:
            _echo(f"No longer declared: {', '.join(undo(catalog, undone).document.settings)}.")
        return
    declaration = new_declaration(
        settings, dataset=only_dataset, metric=only_metric, whole_experiment=experiment is not None
    )
    with FullCatalog(tracking_uri) as catalog:
        found = declare_in(catalog, runs, experiment, declaration)
    if experiment is not None:
        _told(f"{experiment}, and its later runs", found, settings)
    for run in found if experiment is None else ():
        _told(f"{run.name} ({short_id(run.run_id)})", [run], settings)
    click.echo(f"To undo it: evalcore declare --undo {declaration.batch}", err=True)


def _told(title: str, runs: Sequence[Run], fields: Iterable[str]) -> None:
    from evalcore._util.text import counted

    _echo(title)
    known = [settings_of(result) for run in runs for result in run.results]
    for field in fields:
        labels = Counter(each[field].label for each in known if field in each and each[field].declared)
        for label, count in labels.items():
            _echo(f"  {field}: {label}, declared for {counted(count, 'result')}")
        if not labels:
            _echo(f"  {field}: no result so far lacks it")


def _echo(line: str) -> None:
    from evalcore.reports.terminal import printable

    click.echo(printable(line))

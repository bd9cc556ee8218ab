"""`evalcore declare`"""

import click

from evalcore.cli._options import Command, tracking_uri_option
from evalcore.protocol import FIELDS
from evalcore.result import settings_of
from evalcore.run import short_id

_EXAMPLES = {
    "dataset": "wikitext-2",
    "tokenizer": "gpt2",
    "masking": "'all tokens'",
    "context": "window=1024,stride=512",
    "sample_count": "1200",
    "extractor": "inception-v3",
    "preprocessing": "'bicubic 299'",
    "reference": "cifar10-train",
    "scorer": "'exact match'",
    "model": "gpt2",
    "prompt": "shots=5",
    "sampling": "temperature=0.7,top_p=0.9",
    "retrieval": "bm25",
}


def _field_options(command: Command) -> Command:
    for field in reversed(FIELDS):
        option = click.option(f"--{field.replace('_', '-')}", help=f"For example {_EXAMPLES[field]}.")
        command = option(command)
    return command


@click.command("declare")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@_field_options
@click.option(
    "--protocol", "own", multiple=True, metavar="NAME=VALUE", help="A field of your own. May be repeated."
)
@click.option("--only-dataset", metavar="NAME", help="Declare it only for results on this dataset.")
@click.option("--only-metric", metavar="NAME", help="Declare it only for this metric.")
@tracking_uri_option
def command(
    runs: tuple[str, ...],
    own: tuple[str, ...],
    only_dataset: str | None,
    only_metric: str | None,
    tracking_uri: str | None,
    **fields: str | None,
) -> None:
    """State settings that runs did not record, so that their results can be compared.

    They are shown as declared, and never replace what was measured. To correct one, declare it again.
    """
    from evalcore._util.text import counted
    from evalcore.catalog import declare
    from evalcore.reports.terminal import printable

    settings = {field: value for field, value in fields.items() if value is not None}
    settings |= {name.strip(): value for name, _, value in (text.partition("=") for text in own)}
    for run in declare(
        *runs,
        only_dataset=only_dataset,
        only_metric=only_metric,
        tracking_uri=tracking_uri,
        protocol=settings,
    ):
        click.echo(printable(f"{run.name} ({short_id(run.run_id)})"))
        known = [settings_of(result) for result in run.results]
        for field in settings:
            labels = [each[field].label for each in known if field in each and each[field].declared]
            for label in dict.fromkeys(labels):
                click.echo(
                    printable(f"  {field}: {label}, declared for {counted(labels.count(label), 'result')}")
                )

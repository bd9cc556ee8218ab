"""`evalcore demo`"""

import click

from evalcore.cli._launcher import launch, server_options


@click.command("demo")
@server_options
@click.option(
    "--tracking-uri", metavar="URI", help="A new or empty store to fill.  [default: one of its own]"
)
def command(**settings: object) -> None:
    """Open the dashboard on sample runs of real models, in a store of its own."""
    launch(demo=True, **settings)

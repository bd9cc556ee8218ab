"""`evalcore demo`"""

import click

from evalcore.cli._launcher import launch, server_options


@click.command("demo")
@server_options
@click.option("--tracking-uri", hidden=True)
def command(tracking_uri: str | None, **settings: object) -> None:
    """Open the dashboard on sample runs of real models, in a store of its own."""
    if tracking_uri:
        raise click.UsageError("The demo keeps a store of its own. To open another, use `evalcore ui`.")
    launch(demo=True, **settings)

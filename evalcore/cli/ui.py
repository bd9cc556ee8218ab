"""`evalcore ui`"""

import click

from evalcore.cli._launcher import launch, server_options
from evalcore.cli._options import tracking_uri_option


@click.command("ui")
@tracking_uri_option
@server_options
@click.option("--read-only", is_flag=True, help="Offer no way to pin, write a note or freeze a review.")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="The address to listen on. Beyond loopback it needs --allow or --behind-proxy.",
)
@click.option(
    "--allow",
    multiple=True,
    metavar="EMAIL",
    help="Require sign-in, and let in this address or this whole @domain. May be repeated.",
)
@click.option("--behind-proxy", is_flag=True, help="A reverse proxy decides who gets in.")
def command(**settings: object) -> None:
    """Open the dashboard on a store."""
    launch(**settings)

"""`evalcore score`. Each public module here is one subcommand."""

import click

from evalcore.cli._options import add_commands


@click.group("score")
def command() -> None:
    """Measure a model or a file of its outputs, and log the results."""


add_commands(command, __name__)

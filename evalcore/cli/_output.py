"""Where a command's document goes: to the terminal, or to a file."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from evalcore.errors import EvalcoreError

output_option = click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write to this file, and not to the terminal.",
)


def emit(content: str | bytes, path: Path | None) -> None:
    """Write a document to `path`, or else to stdout. Text is UTF-8 in both, whatever the locale."""
    data = content.encode() if isinstance(content, str) else content
    if path is None:
        if isinstance(content, bytes) and sys.stdout.isatty():
            raise EvalcoreError("This format cannot be shown in a terminal. Name a file with --output.")
        click.echo(data, nl=False)
        return
    try:
        path.write_bytes(data)
    except OSError as error:
        raise EvalcoreError(f"Cannot write {path}: {error.strerror}.") from error
    click.echo(f"Wrote {click.format_filename(path)}", err=True)

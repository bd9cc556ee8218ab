"""What a command shows: its progress, and its document, on the terminal or in a file."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from evalcore._util.progress import Progress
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


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Show a bar and a time estimate for each task, on stderr so that stdout stays fit for a pipe."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    tasks: dict[str, bars.TaskID] = {}

    def report(task: str, done: int, total: int | None) -> None:
        if task not in tasks:
            tasks[task] = display.add_task(task, total=total, completed=done)
        display.update(tasks[task], completed=done, total=total)

    with display:
        yield report

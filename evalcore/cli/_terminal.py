"""Progress bars for long work."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from evalcore.progress import Progress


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

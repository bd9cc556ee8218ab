"""`evalcore send`"""

from pathlib import Path

import click

from evalcore.cli._options import PATH
from evalcore.errors import EvalcoreError


@click.command("send")
@click.argument("folders", metavar="[FOLDER]...", nargs=-1, type=PATH)
@click.option("--tracking-uri", metavar="URI", help="Send them here.  [default: where they were meant to go]")
@click.option("--dry-run", is_flag=True, help="List what is waiting, and send nothing.")
def command(folders: tuple[Path, ...], tracking_uri: str | None, dry_run: bool) -> None:
    """Send the results that were kept on this machine while their store could not be used.

    Each arrives exactly once, however often this is run or interrupted. With no FOLDER, all are sent.
    """
    from evalcore._util.text import counted
    from evalcore.reports.terminal import printable
    from evalcore.tracking.delivery import OutboxEntry, list_outbox

    outbox = [OutboxEntry(folder) for folder in folders] or list_outbox()
    if not outbox:
        click.echo("No results are waiting to be sent.")
    failures = 0
    for entry in outbox:
        try:
            delivery = entry.delivery(tracking_uri)
            what = f"{delivery.run.name} ({counted(len(delivery.run.results), 'result')})"
            if dry_run:
                click.echo(printable(f"{what} waits for {delivery.address}, in {entry.folder}"))
                continue
            run_id, was_missing = delivery.store_if_missing()
        except EvalcoreError as error:
            failures += 1
            click.echo(printable(f"{entry.folder} was not sent. {error}"), err=True)
            continue
        entry.discard()
        state = "is now" if was_missing else "was already"
        click.echo(printable(f"{what} {state} in {delivery.address}, run {run_id}"))
    if failures:
        raise EvalcoreError(
            f"{failures} of {len(outbox)} could not be sent. Nothing is lost: try again later."
        )

"""`evalcore import`"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import click

from evalcore._util.text import counted
from evalcore.cli._options import encoding_option, experiment_option, json_option, tracking_uri_option
from evalcore.cli._output import progress_bars
from evalcore.errors import EvalcoreError, StoreNotFoundError, StoreUnavailableError
from evalcore.run import Run, short_id

MAX_NOTES = 3


@dataclass(frozen=True)
class _Imported:
    """What became of one run. In a dry run, a new one has no id."""

    file: str
    run_id: str | None
    name: str
    model: str | None
    date: str | None
    results: int
    is_new: bool
    notes: list[str]


def _columns(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [value.partition("=") for value in values]
    if not all(role.strip() and header for role, _, header in pairs):
        raise click.BadParameter("write it as ROLE=HEADER, such as model=System.")
    return {role.strip().lower(): header for role, _, header in pairs}


@click.command("import")
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(readable=False, path_type=Path)
)
@click.option(
    "--column",
    "columns",
    metavar="ROLE=HEADER",
    multiple=True,
    callback=_columns,
    help="Say what a table's column holds, as in model=System or n=Size. May be repeated.",
)
@click.option("--dry-run", is_flag=True, help="Show what would be imported, and store nothing.")
@encoding_option
@experiment_option
@tracking_uri_option
@json_option
def command(
    paths: tuple[Path, ...],
    columns: dict[str, str],
    dry_run: bool,
    experiment: str | None,
    tracking_uri: str | None,
    as_json: bool,
) -> None:
    """Import results from lm-evaluation-harness, Inspect or a spreadsheet.

    Each PATH is a file, or a folder to search. Formats are told by content, runs keep their dates, and
    importing twice adds nothing. The exit status is 1 if some files were skipped, and 2 if all were.
    """
    from evalcore.importers.reading import read_all
    from evalcore.importers.table.layout import check_roles
    from evalcore.tracking import log_run

    check_roles(columns)
    store = (
        _dry_run_store(tracking_uri)
        if dry_run
        else partial(log_run, experiment=experiment, tracking_uri=tracking_uri)
    )
    imported: list[_Imported] = []
    skipped: dict[str, str] = {}
    with progress_bars() as progress:
        for reading in read_all(paths, columns=columns, progress=progress):
            file = click.format_filename(reading.path)
            if not reading.runs:
                skipped[file] = reading.reason
            for run in reading.runs:
                try:
                    imported.append(_outcome(file, run, *store(run)))
                except StoreUnavailableError:
                    raise
                except EvalcoreError as error:
                    skipped[file] = str(error)
    click.echo(_as_json(imported, skipped, dry_run) if as_json else _as_text(imported, skipped, dry_run))
    if skipped:
        raise SystemExit(1 if imported else 2)


def _dry_run_store(tracking_uri: str | None) -> Callable[[Run], tuple[str, bool]]:
    """What `log_run` would answer, without writing to the store or making one."""
    from evalcore.catalog import FullCatalog

    stored: dict[str, str] = {}
    with suppress(StoreNotFoundError), FullCatalog(tracking_uri) as catalog:
        stored = dict(catalog.origins())

    def store(run: Run) -> tuple[str, bool]:
        is_new = run.origin not in stored
        return stored.setdefault(str(run.origin), ""), is_new

    return store


def _outcome(file: str, run: Run, run_id: str, is_new: bool) -> _Imported:
    from evalcore.importers.files import DATED_BY

    notes = list(dict.fromkeys(note for result in run.results for note in result.notes))
    if source := run.provenance.get(DATED_BY):
        notes.append(f"No date is recorded, so it is dated by {source}.")
    date = run.started.isoformat() if run.started else None
    return _Imported(file, run_id or None, run.name, run.model, date, len(run.results), is_new, notes)


def _as_json(imported: list[_Imported], skipped: dict[str, str], dry_run: bool) -> str:
    from evalcore.reports.records import dump_document

    document = {
        "dry_run": dry_run,
        "runs": [asdict(run) for run in imported],
        "skipped": [{"file": file, "reason": reason} for file, reason in skipped.items()],
    }
    return dump_document(document)


def _as_text(imported: list[_Imported], skipped: dict[str, str], dry_run: bool) -> str:
    from evalcore.reports.terminal import printable

    lines = []
    for index, run in enumerate(imported):
        if index == 0 or run.file != imported[index - 1].file:
            lines.append(run.file)
        facts = [
            counted(run.results, "result"),
            (run.date or "")[:10],
            run.run_id and f"run {short_id(run.run_id)}",
        ]
        lines.append(f"  {'+' if run.is_new else '='} {run.name}  ({', '.join(filter(None, facts))})")
        lines += [f"    {note}" for note in run.notes[:MAX_NOTES] if run.is_new]
    lines += [f"Skipped {file}: {reason}" for file, reason in skipped.items()]
    new = [run for run in imported if run.is_new]
    summary = f"{'Would import' if dry_run else 'Imported'} {counted(len(new), 'run')}"
    summary += f" with {counted(sum(run.results for run in new), 'result')}." if new else "."
    if len(new) < len(imported):
        summary += f" {counted(len(imported) - len(new), 'run')} already imported (=)."
    summary += f" Skipped {counted(len(skipped), 'file')}." if skipped else ""
    return "\n".join([*map(printable, lines), "", summary])

"""The rows behind a result, such as overlapping pairs: the first few on screen, and all in a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from evalcore._util.text import truncate
from evalcore.cli._output import emit
from evalcore.errors import EvalcoreError
from evalcore.reports.formats.csv import csv_text
from evalcore.reports.terminal import aligned

_ROWS_SHOWN = 10
_CELL_WIDTH = 36


def show_rows(title: str, header: Sequence[str], rows: Sequence[Sequence[Any]], *, option: str) -> None:
    if not rows:
        return
    more = (
        f", the first {_ROWS_SHOWN} of {len(rows):,} ({option} FILE writes all)"
        if len(rows) > _ROWS_SHOWN
        else ""
    )
    cells = [[_short(value) for value in row] for row in rows[:_ROWS_SHOWN]]
    lines = aligned([[name.replace("_", " ").capitalize() for name in header], *cells])
    click.echo("\n".join([f"{title}{more}:", *lines, ""]))


def write_rows(path: Path, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    emit(csv_text(header, rows).encode("utf-8", "replace"), path)


def check_destination(path: Path | None, *inputs: Path) -> None:
    """Refuse a file that cannot or must not be written, before the long work and not after."""
    if path is None:
        return
    if path.is_dir() or not path.parent.is_dir():
        raise EvalcoreError(f"Cannot write {path}: it is a folder, or its folder does not exist.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise EvalcoreError(f"Writing {path} would overwrite an input. Name another file.")


def _short(value: object) -> str:
    text = f"{value:.2f}" if isinstance(value, float) else " ".join(str(value or "").split())
    return truncate(text, _CELL_WIDTH)

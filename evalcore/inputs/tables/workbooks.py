"""XLSX workbooks. Formulas are never run: a cell's value is the one that was saved with it."""

import datetime
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evalcore.errors import EvalcoreError
from evalcore.inputs.archives import open_archive
from evalcore.inputs.files import InputFile, damage_errors, logger
from evalcore.inputs.tables.grid import NumberedRow, grid_tables, is_blank
from evalcore.inputs.tables.table import Table

_LAST_ROW = 1_048_576


@contextmanager
def open_workbook(source: InputFile, *, size: int) -> Iterator[dict[str, Iterator[Table]]]:
    """The visible sheets that are not blank, by name. Each is read only as far as it is iterated."""
    import openpyxl  # Slow to import, and only workbooks need it.

    with open_archive(source) as archive:
        if not any(name.startswith("xl/") for name in archive.names):
            raise EvalcoreError(
                f"{source.path}: is a zip archive, but not an XLSX workbook. Save the table as XLSX or CSV."
            )
        # openpyxl reports damage with whatever its parsing happens to raise.
        with damage_errors(source.path, "workbook", Exception), warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(archive.file, read_only=True, data_only=True, keep_links=False)
        sheets = {}
        for sheet in book.worksheets:
            if all(is_blank(row) for _, row in _rows(sheet, source.path)):
                continue
            if sheet.sheet_state == "visible":
                rows, empty = _rows(sheet, source.path), Table(source.path, sheet=sheet.title)
                sheets[sheet.title] = grid_tables(rows, empty=empty, size=size, ragged=True)
            else:
                logger.warning(f"{source.path}: left out the hidden sheet {sheet.title!r}.")
        yield sheets


def _rows(sheet: Any, path: Path) -> Iterator[NumberedRow]:
    # Some programs state a wrong size for the sheet, which would cut rows off.
    sheet.reset_dimensions()
    with damage_errors(path, "workbook", Exception):
        for number, row in enumerate(sheet.iter_rows(values_only=True), start=1):
            if number > _LAST_ROW:
                raise ValueError("it has more rows than a sheet can")
            yield number, [_value(cell) for cell in row]


def _value(cell: Any) -> Any:
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    if isinstance(cell, str) and "_x00" in cell:
        from openpyxl.utils.escape import unescape

        return unescape(cell)  # A workbook stores a carriage return as _x000D_.
    return "" if cell is None else cell

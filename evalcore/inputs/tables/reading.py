"""Read a table from CSV, TSV, JSON, JSON Lines, Parquet or XLSX, gzipped or not, told by its content."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby

from evalcore.errors import EvalcoreError
from evalcore.inputs import limits
from evalcore.inputs.files import ZIP_MAGIC, InputFile, StrPath
from evalcore.inputs.json_text import is_json
from evalcore.inputs.tables.cells import header_key
from evalcore.inputs.tables.delimited import delimited_tables
from evalcore.inputs.tables.parquet import parquet_tables
from evalcore.inputs.tables.records import json_tables
from evalcore.inputs.tables.table import Table
from evalcore.inputs.tables.workbooks import workbook_tables

__all__ = ["TABLE_SUFFIXES", "Table", "read_sheets", "read_table", "stream_tables"]

#: For picking tables out of a folder. A file's format is still told by its content.
TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xls"}
#: Rows that are Python objects at one time. More would spend half the time in garbage collection.
_BATCH_ROWS = 2_000
_PARQUET_BATCH_ROWS = 50_000
_COVER_SHEETS = {"readme", "about", "notes", "info", "cover", "contents", "instructions", "legend"}
MAX_LINES_OF_NOTES = 20
_UNNAMED = re.compile(r"Unnamed: [0-9]+(\.[0-9]+)?|__index_level_[0-9]+__|")
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file",
    b"\x93NUMPY": "a NumPy array",
    b"%PDF-": "a PDF",
    b"ARROW1": "an Arrow file",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b"\x80\x04\x95": "a pickle, which is never opened",
    b"\x80\x05\x95": "a pickle, which is never opened",
    b"version https://git-lfs": "a Git LFS pointer, whose content has not been fetched",
}


def read_table(path: StrPath) -> Table:
    """Read a whole table, which has at least one row. Of a workbook, that is the first sheet with data."""
    return _whole(_main_sheet(_sheets(path, size=_BATCH_ROWS, streamed=False)))


def read_sheets(path: StrPath) -> list[Table]:
    """As `read_table`, with one table for each sheet of a workbook."""
    return [_whole(sheet) for sheet in _sheets(path, size=_BATCH_ROWS, streamed=False)]


def stream_tables(path: StrPath, *, rows: int = 10_000) -> Iterator[Table]:
    """Read a table of any size in parts of at most `rows` rows.

    A JSON document, unlike JSON Lines, has to be parsed whole.
    """
    return map(_without_index, _main_sheet(_sheets(path, size=rows, streamed=True)))


def _main_sheet(sheets: Iterator[Iterator[Table]]) -> Iterator[Table]:
    """The first sheet that is not a cover or a few lines of notes, or else the first."""
    covers: list[list[Table]] = []
    for parts in sheets:
        first = next(parts)
        is_brief = len(first.names) == 1 and len(first) < MAX_LINES_OF_NOTES
        if first.sheet is None or not (is_brief or header_key(first.sheet) in _COVER_SHEETS):
            return chain([first], parts)
        covers.append([first, *parts])
    return iter(covers[0])


def _sheets(path: StrPath, *, size: int, streamed: bool) -> Iterator[Iterator[Table]]:
    source = InputFile.at(path, streamed=streamed)
    found = False
    for _, parts in groupby(_parts(source, size=size, streamed=streamed), key=lambda part: part.sheet):
        found = True
        yield parts
    if not found:
        raise EvalcoreError(f"{source.path}: has no rows of data.")


def _parts(source: InputFile, *, size: int, streamed: bool) -> Iterator[Table]:
    head = source.head(32)
    if head.startswith(b"PAR1"):
        return parquet_tables(source, size=size if streamed else _PARQUET_BATCH_ROWS, streamed=streamed)
    if head.startswith(ZIP_MAGIC):
        return workbook_tables(source, size=size)
    for magic, description in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise EvalcoreError(
                f"{source.path}: is {description}. "
                "A table must be CSV, TSV, JSON, JSON Lines, Parquet or XLSX."
            )
    return json_tables(source, size=size) if is_json(source) else delimited_tables(source, size=size)


def _whole(parts: Iterable[Table]) -> Table:
    kept: list[Table] = []
    names: set[str] = set()
    rows = size = 0
    for part in parts:
        kept.append(part)
        names.update(part.columns)
        rows += len(part)
        size += sum(column.nbytes for column in part.columns.values())
        limits.check_shape(part.path, rows=rows, columns=len(names))
        limits.check_size(part.path, size)
    return _without_index(Table.concat(kept))


def _without_index(table: Table) -> Table:
    """Drop columns without a name that are empty or only number the rows, as pandas' index does."""

    def is_index(name: str) -> bool:
        if not _UNNAMED.fullmatch(name):
            return False
        return all(re.fullmatch("[0-9]*", text) for text in set(table.ids(name, missing="")))

    return replace(table, columns={name: data for name, data in table.columns.items() if not is_index(name)})

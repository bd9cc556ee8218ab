"""JSON and JSON Lines as tables, in each of the layouts that pandas and scripts write."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from evalcore._util.text import encodable, listed
from evalcore.errors import EvalcoreError
from evalcore.inputs import limits
from evalcore.inputs.files import InputFile, logger, plain_suffix
from evalcore.inputs.json_text import is_json_lines, read_json, read_json_lines
from evalcore.inputs.tables.cells import as_text
from evalcore.inputs.tables.table import Table, to_column


def json_tables(source: InputFile, *, size: int) -> Iterator[Table]:
    numbered: Iterable[tuple[int, Any]]
    if is_json_lines(source):
        numbered = read_json_lines(source)
    else:
        document = read_json(source.path)
        one_line = isinstance(document, dict) and plain_suffix(source.path) in {".jsonl", ".ndjson"}
        numbered = enumerate([document] if one_line else _records(document, source.path), start=1)
    filled = (record for record in numbered if record[1] != {})
    while batch := list(islice(filled, size)):
        yield _table(source.path, batch)


def _records(document: Any, path: Path) -> list[Any]:
    if isinstance(document, list):
        return [{"text": item} for item in document] if _all(document, str) else document
    parts = list(document.values())
    names, rows = document.get("columns"), document.get("data")
    if isinstance(names, list) and _all(rows, list) and all(len(row) == len(names) for row in rows):
        return [dict(zip(map(as_text, names), row, strict=True)) for row in rows]
    if (
        _all(parts, list)
        and len(set(map(len, parts))) == 1
        and not (len(parts) == 1 and _all(parts[0], dict))
    ):
        return [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]
    if len(wrappers := [key for key, part in document.items() if _all(part, dict)]) == 1:
        if others := [repr(key) for key in document if key not in wrappers]:
            logger.warning(f"{path}: read the rows in {wrappers[0]!r}, and left out {listed(others)}.")
        return list(document[wrappers[0]])
    if _all(parts, dict):
        return _keyed_records(document)
    return [document]


def _keyed_records(document: dict[str, dict[str, Any]]) -> list[Any]:
    """An object of objects: columns of numbered rows, as pandas writes by default, or else named rows."""
    first = next(iter(document.values()))
    if all(map(str.isdigit, first)) and all(part.keys() == first.keys() for part in document.values()):
        return [{name: column[key] for name, column in document.items()} for key in first]
    return [{"Unnamed: 0": key, **record} for key, record in document.items()]


def _all(values: Any, kind: type) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(value, kind) for value in values)


def _table(path: Path, batch: list[tuple[int, Any]]) -> Table:
    names: dict[str, Any] = {}
    for number, record in batch:
        if not isinstance(record, dict):
            raise EvalcoreError(f'{path}, row {number}: is not an object such as {{"column": "value"}}.')
        names.update(record)
    limits.check_shape(path, rows=len(batch), columns=len(names))
    if len(names) > 1000 and sum(len(record) for _, record in batch) < len(names) * len(batch) / 100:
        raise EvalcoreError(
            f"{path}: is not a table: its records have {len(names):,} keys, and few in common."
        )
    columns = {encodable(name): to_column([record.get(name) for _, record in batch]) for name in names}
    return Table(path, columns, np.array([number for number, _ in batch], dtype=np.int64))

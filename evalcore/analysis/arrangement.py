"""A table's rows and columns, sorted and narrowed. No cell changes by it."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace

from evalcore.analysis.table import Column, ComparisonTable, Row
from evalcore.comparison.compare import Comparison
from evalcore.comparison.verdicts import Outcome, Verdict
from evalcore.result import Direction, ResultKey

#: The cells that a reader may want alone.
FINDINGS: dict[str, Callable[[Comparison], bool]] = {
    "changed": lambda cell: cell.outcome not in (None, Outcome.INCONCLUSIVE),
    "better": lambda cell: cell.outcome is Outcome.BETTER,
    "worse": lambda cell: cell.outcome is Outcome.WORSE,
    "grey": lambda cell: cell.verdict.is_grey,
    "unverified": lambda cell: cell.verdict is Verdict.UNVERIFIED,
}
# A grey value is never put in order among those that it cannot be compared with.
_BLOCKS = {Verdict.COMPARABLE: 0, Verdict.NO_BASELINE: 0, Verdict.UNVERIFIED: 1}
_GREY, _NO_VALUE = 2, 3


def narrowed(
    table: ComparisonTable, *, words: str = "", run_ids: Collection[str] | None = None, finding: str = ""
) -> ComparisonTable:
    """Keep the rows that have all these words and one of these runs, and what holds one of the FINDINGS."""
    rows = [
        row
        for row in table.rows
        if all(word in _searched(row) for word in words.lower().split())
        and (run_ids is None or any(run_id in run_ids for run_id in row.run.run_ids))
    ]
    if not finding:
        return _with(table, rows, {key for row in rows for key in row.cells}, baselines=True)
    found = [{key for key, cell in row.cells.items() if FINDINGS[finding](cell)} for row in rows]
    return _with(table, [row for row, keys in zip(rows, found, strict=True) if keys], set().union(*found))


def _with(
    table: ComparisonTable, rows: list[Row], keys: set[ResultKey], *, baselines: bool = False
) -> ComparisonTable:
    columns = [column for column in table.columns if column.key in keys or (baselines and column.baseline)]
    rows = [Row(row.run, {key: cell for key, cell in row.cells.items() if key in keys}) for row in rows]
    return replace(table, rows=rows, columns=columns)


def _searched(row: Row) -> str:
    run = row.run
    names = (member.name for member in run.members)
    return " ".join([run.label, run.model or "", run.differs, run.experiment or "", *names]).lower()


def sort_rows(table: ComparisonTable, by: ResultKey | str, *, reverse: bool = False) -> ComparisonTable:
    """By a column, best first; by "name"; or by the count of one of the FINDINGS, most first."""
    if isinstance(by, ResultKey):
        column = next(column for column in table.columns if column.key == by)
        return replace(table, rows=sorted(table.rows, key=lambda row: _place(row, column, reverse=reverse)))
    if by == "name":
        rows = sorted(table.rows, key=lambda row: row.run.label.casefold(), reverse=reverse)
    else:
        rows = sorted(
            table.rows, key=lambda row: sum(map(FINDINGS[by], row.cells.values())), reverse=not reverse
        )
    return replace(table, rows=rows)


def _place(row: Row, column: Column, *, reverse: bool) -> tuple[int, float]:
    cell = row.cells.get(column.key)
    if cell is None or math.isnan(cell.candidate.value) or row.run.has_failed:
        return _NO_VALUE, 0
    if cell.verdict.is_grey:
        return _GREY, 0
    ascending = (column.definition.direction is Direction.LOWER) != reverse
    return _BLOCKS[cell.verdict], cell.candidate.value if ascending else -cell.candidate.value


def sort_columns(table: ComparisonTable, by: str) -> ComparisonTable:
    """By the "metric", or by the count of one of the FINDINGS, most first."""

    def count(column: Column) -> int:
        return sum(FINDINGS[by](row.cells[column.key]) for row in table.rows if column.key in row.cells)

    if by == "metric":
        return replace(
            table, columns=sorted(table.columns, key=lambda column: column.definition.label.casefold())
        )
    return replace(table, columns=sorted(table.columns, key=count, reverse=True))

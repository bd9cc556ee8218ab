"""`evalcore sql`"""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Any

import click

from evalcore.cli._options import format_option, tracking_uri_option
from evalcore.cli._output import emit


@click.command("sql")
@click.argument("query")
@format_option("text", "csv", "json")
@tracking_uri_option
def command(query: str, form: str, tracking_uri: str | None) -> None:
    """Query results, runs, params and histories, in DuckDB's SQL.

    The tables are results, runs, experiments, params, tags, history and logged_models.
    Rows are as they were logged: only `evalcore compare` says which of them may be compared.

    \b
        evalcore sql "DESCRIBE results"
        evalcore sql "SELECT run_name, value FROM results WHERE metric = 'perplexity' ORDER BY value"
        evalcore sql "SELECT run_name, min(value) FROM history WHERE metric = 'eval_loss' GROUP BY ALL"
    """
    from evalcore.catalog import FullCatalog
    from evalcore.reports.formats.csv import csv_text

    with FullCatalog(tracking_uri) as catalog:
        table = catalog.arrow(query)
    columns = (map(_plain, column.to_pylist()) for column in table.columns)
    render = {"text": _as_text, "csv": csv_text, "json": _as_json}[form]
    emit(render(table.column_names, list(zip(*columns, strict=True))), None)


def _plain(value: object) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral() else float(value)
    if isinstance(value, date):
        return value.isoformat()
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _as_text(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    from evalcore.reports.terminal import aligned

    def cell(value: object) -> str:
        text = "NULL" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
        return text or " "  # A column of empty texts would be left out.

    numeric = [i for i in range(len(names)) if any(isinstance(row[i], int | float) for row in rows)]
    return "\n".join(aligned([names, *(list(map(cell, row)) for row in rows)], right=numeric)) + "\n"


def _as_json(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    from evalcore.reports.records import dump_document

    return dump_document({"rows": [dict(zip(names, row, strict=True)) for row in rows]}) + "\n"

"""`evalcore sql`"""

from __future__ import annotations

import csv
import io
from datetime import date
from decimal import Decimal
from typing import Any

import click

from evalcore.cli._options import tracking_uri_option


@click.command("sql")
@click.argument("query")
@click.option(
    "--format", "form", type=click.Choice(["text", "csv", "json"]), default="text", show_default=True
)
@tracking_uri_option
def command(query: str, form: str, tracking_uri: str | None) -> None:
    """Query the tables results, runs and experiments, in DuckDB's SQL.

    Rows are as they were logged: only `evalcore compare` says which of them may be compared.

    \b
        evalcore sql "DESCRIBE results"
        evalcore sql "SELECT run_name, value FROM results WHERE metric = 'perplexity' ORDER BY value"
    """
    from evalcore.catalog import Catalog

    with Catalog(tracking_uri) as catalog:
        table = catalog.arrow(query)
    rows = [
        [_plain(value) for value in row] for row in zip(*(c.to_pylist() for c in table.columns), strict=True)
    ]
    click.echo({"text": _as_text, "csv": _as_csv, "json": _as_json}[form](table.column_names, rows))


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


def _as_text(names: list[str], rows: list[list[Any]]) -> str:
    from evalcore.reports.plain import aligned

    def cell(value: object) -> str:
        return "NULL" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)

    numeric = [i for i in range(len(names)) if any(isinstance(row[i], int | float) for row in rows)]
    # A column of empty texts would be left out.
    return "\n".join(
        aligned([names, *([cell(value) or " " for value in row] for row in rows)], right=numeric)
    )


def _as_csv(names: list[str], rows: list[list[Any]]) -> str:
    from evalcore.reports.formats.csv import inert

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(inert, row) for row in (names, *rows))
    return text.getvalue().removesuffix("\n")


def _as_json(names: list[str], rows: list[list[Any]]) -> str:
    from evalcore.reports.strict_json import dump_document

    return dump_document({"rows": [dict(zip(names, row, strict=True)) for row in rows]})

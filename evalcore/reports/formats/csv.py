"""CSV with a row a result, and every digit."""

import csv
import io
from collections.abc import Iterable, Sequence

from evalcore._util.text import spell_non_finite
from evalcore.reports.formats import Format
from evalcore.reports.table.layout import COLUMNS, Field, Layout, flat_rows


def render_csv(layout: Layout) -> str:
    return csv_text(COLUMNS, flat_rows(layout))


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Field]]) -> str:
    """CSV in which no text can act as a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(map(_escape_formula, header))
    # Quoted, so that a spreadsheet which also splits at semicolons finds no formula inside a name.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_escape_formula, row) for row in rows)
    return text.getvalue()


def _escape_formula(field: Field) -> Field:
    """CSV cannot mark a field as text. An apostrophe is how spreadsheets are told that it is no formula."""
    if isinstance(field, str):
        return f"'{field}" if field.lstrip().startswith(("=", "+", "-", "@")) else field
    return spell_non_finite(field) if isinstance(field, float) else field


FORMAT = Format("CSV", ".csv", "text/csv", render_csv)

"""CSV with a row a result, and every digit."""

import csv
import io

from evalcore.reports.flat import COLUMNS, Field, flat_rows
from evalcore.reports.formats import Format
from evalcore.reports.layout import Layout
from evalcore.reports.strict_json import spelled


def render_csv(layout: Layout) -> str:
    text = io.StringIO()
    # Quoted, so that a spreadsheet which splits at semicolons cannot find a formula inside a name.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    text.write(",".join(COLUMNS) + "\n")
    writer.writerows([_inert(field) for field in row] for row in flat_rows(layout))
    return text.getvalue()


def _inert(field: Field) -> Field:
    """CSV cannot mark a field as text. An apostrophe is how spreadsheets are told that it is no formula."""
    if isinstance(field, str):
        return f"'{field}" if field.lstrip().startswith(("=", "+", "-", "@")) else field
    return spelled(field) if isinstance(field, float) else field


FORMAT = Format("CSV", ".csv", "text/csv", render_csv)

"""A column of dates, however a spreadsheet wrote them."""

import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pandas as pd

from evalcore.importers import loose
from evalcore.importers.files import parse_date
from evalcore.inputs.cells import is_missing
from evalcore.inputs.tables import Table

_DAY_AND_MONTH = re.compile(r"([0-9]{1,2})([/.-])([0-9]{1,2})\2[0-9]{2,4}\b")
_EXCEL_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)


def column_dates(table: Table, column: str) -> list[datetime | None]:
    """Whether the day or the month comes first is settled by the whole column, or else is an error."""
    texts = ["" if is_missing(text) else text for text in table.ids(column, missing="")]
    pairs = {text: found for text in texts if (found := _DAY_AND_MONTH.match(text))}
    # Where dates are written with points, the day always leads.
    day_first = any(int(found[1]) > 12 or found[2] == "." for found in pairs.values())
    month_first = any(int(found[3]) > 12 for found in pairs.values())
    dates: dict[str, datetime | None] = {"": None}
    for row, text in enumerate(texts):
        if text in dates:
            continue
        if text in pairs and day_first == month_first and int(pairs[text][1]) != int(pairs[text][3]):
            cause = f"{text!r} could have the day or the month first. Write dates as 2025-01-31"
            raise table.error(cause, row=row, column=column)
        dates[text] = _date(text, day_first=day_first and text in pairs)
        if dates[text] is None:
            raise table.error(f"{text[:40]!r} is not a date. Write it as 2025-01-31", row=row, column=column)
    return [dates[text] for text in texts]


def _date(text: str, *, day_first: bool) -> datetime | None:
    if date := parse_date(text):
        return date
    if (number := loose.finite(text.replace(",", "."))) is not None:
        if 20_000 < number < 100_000:  # Excel counts days.
            return parse_date((_EXCEL_EPOCH + timedelta(days=number)).timestamp())
        return parse_date(number)
    if re.search("[0-9]{2}", text):  # pandas also reads "now".
        with suppress(ValueError, ArithmeticError), warnings.catch_warnings(action="ignore"):
            return parse_date(pd.to_datetime(text[:100], dayfirst=day_first).isoformat())
    return None

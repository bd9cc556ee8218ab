"""The days that a review covers."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from evalcore.errors import EvalcoreError
from evalcore.result import Result

_DAY, _WEEK = timedelta(days=1), timedelta(weeks=1)


@dataclass(frozen=True, slots=True, order=True)
class Period:
    """Whole days in UTC, so that colleagues anywhere see the same results. Most are ISO weeks.

    >>> week, days = Period.parse("2027-01-01"), Period.parse("2026-03-01..2026-03-20")
    >>> str(week), week.label
    ('2026-W53', '28 December 2026 to 3 January 2027')
    >>> str(days), days.label
    ('2026-03-01..2026-03-20', '1 to 20 March 2026')
    """

    first: date
    last: date

    def __post_init__(self) -> None:
        if self.last < self.first:
            raise EvalcoreError(f"These dates end on {self.last}, before they start on {self.first}.")

    @classmethod
    def week_of(cls, moment: date) -> Period:
        """From Monday to Sunday."""
        day = moment.astimezone(UTC).date() if isinstance(moment, datetime) else moment
        monday = day - day.weekday() * _DAY
        return cls(monday, monday + _WEEK - _DAY)

    @classmethod
    def parse(cls, text: str) -> Period:
        """A week from its name or any of its days, or `FIRST..LAST`, each of which is a day or a week."""
        first, dots, last = text.partition("..")
        return cls(_days(first).first, _days(last).last) if dots else cls.week_of(_days(text).first)

    @property
    def start(self) -> datetime:
        return datetime.combine(self.first, time(), UTC)

    @property
    def end(self) -> datetime:
        """The first moment after it."""
        return datetime.combine(self.last + _DAY, time(), UTC)

    @property
    def milliseconds(self) -> range:
        """Since 1970, as MLflow keeps times."""
        return range(int(self.start.timestamp()) * 1000, int(self.end.timestamp()) * 1000)

    @property
    def is_week(self) -> bool:
        return self == self.week_of(self.first)

    @property
    def noun(self) -> str:
        return "week" if self.is_week else "period"

    @property
    def label(self) -> str:
        first, last = self.first, self.last
        year = f" {first.year}" if first.year != last.year else ""
        month = f" {first:%B}" if year or first.month != last.month else ""
        return f"{first.day}{month}{year} to " * (first != last) + f"{last.day} {last:%B %Y}"

    def holds(self, result: Result) -> bool:
        return result.logged in self.milliseconds

    def overlaps(self, name: str | None) -> bool:
        """Whether it shares a day with the period of this name, if that is one."""
        try:
            other = self.parse(name or "")
        except EvalcoreError:
            return False
        return self.first <= other.last and other.first <= self.last

    def __str__(self) -> str:
        year, number, _ = self.first.isocalendar()
        return f"{year}-W{number:02d}" if self.is_week else f"{self.first}..{self.last}"


def _days(text: str) -> Period:
    named = re.fullmatch(r"(\d{4})-?W(\d\d?)", text.strip(), re.IGNORECASE)
    try:
        day = (
            date.fromisocalendar(int(named[1]), int(named[2]), 1)
            if named
            else date.fromisoformat(text.strip())
        )
    except ValueError:
        day = date.max
    if day.year == date.max.year:
        raise EvalcoreError(
            f"{text!r} is not a week or a day. Give one such as 2026-W11 or 2026-03-12, "
            "or a span such as 2026-03-01..2026-03-20."
        )
    return Period.week_of(day) if named else Period(day, day)

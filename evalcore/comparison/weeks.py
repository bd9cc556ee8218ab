"""The weeks that reviews are about: ISO weeks in UTC, so that colleagues anywhere see the same runs."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from evalcore.errors import EvalcoreError


@dataclass(frozen=True, slots=True, order=True)
class Week:
    """From Monday to Sunday.

    >>> week = Week.parse("2027-01-01")
    >>> str(week), week.label
    ('2026-W53', '28 December 2026 to 3 January 2027')
    """

    start: datetime

    @classmethod
    def of(cls, moment: datetime) -> Week:
        day = moment.astimezone(UTC).date()
        return cls(datetime.combine(day - timedelta(days=day.weekday()), time(), UTC))

    @classmethod
    def parse(cls, text: str) -> Week:
        """A week from its name, such as 2026-W11, or from any of its days, such as 2026-03-12."""
        try:
            if named := re.fullmatch(r"(\d{4})-?W(\d\d?)", text.strip(), re.IGNORECASE):
                day = date.fromisocalendar(int(named[1]), int(named[2]), 1)
            else:
                day = date.fromisoformat(text.strip())
        except ValueError:
            day = date.max
        if day.year == date.max.year:
            raise EvalcoreError(
                f"{text!r} is not a week. Give one such as 2026-W11, or a day such as 2026-03-12."
            )
        return cls.of(datetime.combine(day, time(), UTC))

    @property
    def end(self) -> datetime:
        """The first moment after it."""
        return self.start + timedelta(weeks=1)

    @property
    def label(self) -> str:
        first, last = self.start, self.end - timedelta(days=1)
        month = f" {first:%B}" if first.month != last.month else ""
        year = f" {first.year}" if first.year != last.year else ""
        return f"{first.day}{month}{year} to {last.day} {last:%B %Y}"

    def __str__(self) -> str:
        year, number, _ = self.start.isocalendar()
        return f"{year}-W{number:02d}"

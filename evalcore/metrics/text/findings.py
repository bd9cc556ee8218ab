"""Several results that are measured together."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields

from evalcore.result import Result


@dataclass(frozen=True)
class Findings:
    """Unpacks into those of its results that could be measured, as in `ec.log(*findings)`."""

    def __iter__(self) -> Iterator[Result]:
        values = (getattr(self, field.name) for field in fields(self))
        return (value for value in values if isinstance(value, Result))

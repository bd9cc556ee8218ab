"""A weekly review worked out to the last word, which is what a frozen review stores.

A new attribute needs a default and none may be renamed, or else reviews frozen earlier cannot be read.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import StrEnum

import msgspec

from evalcore.comparison.verdicts import Outcome
from evalcore.errors import EvalcoreError
from evalcore.reports.records import SCHEMA_VERSION, dump_document
from evalcore.reports.table.layout import Heading, Layout
from evalcore.result import ResultKey


class AlertKind(StrEnum):
    """What to know before reading the results, in the order in which it is told."""

    PROTOCOL = "protocol change"
    MISSING = "missing evals"
    FAILED = "failed run"
    UNFINISHED = "still running"
    UNREADABLE = "unreadable"
    REUSE = "many candidates"
    LEFT_OUT = "left out"


@dataclass(frozen=True, slots=True)
class Alert:
    kind: AlertKind
    text: str


@dataclass(frozen=True, slots=True)
class Finding:
    """One new result in a sentence, and in `detail` its bridge or what would settle it."""

    key: ResultKey
    sentence: str
    detail: str = ""


@dataclass(frozen=True, slots=True)
class FindingGroup:
    """A run's results that came out alike.

    Attributes:
        reason: What they share that keeps them from being compared, and what to do about it.
    """

    status: str
    outcome: Outcome | None
    is_grey: bool
    reason: str
    findings: list[Finding]


@dataclass(frozen=True, slots=True)
class RunFindings:
    """One of the week's runs, with its regressions first."""

    heading: Heading
    summary: str
    groups: list[FindingGroup]


@dataclass(frozen=True, slots=True)
class Remark:
    """A note or a decision, with who made it and when."""

    text: str
    byline: str
    decision: str = ""
    about: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class ReviewReport:
    """A review, which reads alike whether it is live or frozen.

    Attributes:
        week, period: Such as "2026-W11" and "9 to 15 March 2026".
        baseline: The baseline's reference, if there is one.
        basis: Sentences on which run is the baseline and why, and on how the results were tested.
        tally: How many new results came out each way.
        layout: The table, unless no run of the week has a result to show.
        frozen: When it was frozen, if it was.
    """

    experiment: str
    week: str
    period: str
    baseline: str | None
    summary: str
    basis: list[str]
    tally: dict[str, int]
    alerts: list[Alert]
    runs: list[RunFindings]
    layout: Layout | None
    remarks: list[Remark] = field(default_factory=list)
    frozen: str = ""

    @property
    def title(self) -> str:
        return f"Model review: {self.experiment}, {self.period}"

    @property
    def file_name(self) -> str:
        experiment = "-".join(re.findall(r"\w+", self.experiment.lower()))[:50]
        return "-".join(filter(None, ["review", experiment, *re.findall(r"\w+", self.week)])) + ".html"

    def to_json(self) -> str:
        return dump_document(msgspec.to_builtins(self))

    @classmethod
    def from_json(cls, text: str) -> ReviewReport:
        try:
            version = msgspec.json.decode(text, type=_Versioned).schema_version
            if version > SCHEMA_VERSION:
                raise EvalcoreError(f"This review is in format {version}, which needs a newer evalcore.")
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError as error:
            raise EvalcoreError(f"This frozen review is damaged: {error}.") from None


@dataclass(frozen=True, slots=True)
class _Versioned:
    schema_version: int

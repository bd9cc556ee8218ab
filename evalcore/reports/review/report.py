"""A weekly review worked out to the last word, which is what a frozen review stores.

A new attribute needs a default and none may be renamed, or else reviews frozen earlier cannot be read.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import StrEnum

import msgspec

from evalcore._util.text import file_stem
from evalcore.analysis.standing import Standing
from evalcore.comparison.verdicts import Outcome
from evalcore.errors import EvalcoreError
from evalcore.reports.records import SCHEMA_VERSION, Record, dump_document
from evalcore.reports.table.layout import Cell, Heading, Layout
from evalcore.result import ResultKey

SHOULD_IMPROVE = "should improve"


class AlertKind(StrEnum):
    """What to know before reading the results, in the order in which it is told."""

    CRITERIA = "criteria"
    BASELINE = "baseline"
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
    is_promotion: bool = False


@dataclass(frozen=True, slots=True)
class Criterion:
    """A required result, and in `role` what is asked of it."""

    key: ResultKey
    is_goal: bool
    role: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ScoredResult:
    """What the criteria make of one of a candidate's results, beside what its cell says."""

    key: ResultKey
    is_worse: bool
    is_judged: bool
    remark: str
    explanation: str
    margin: Record | None


@dataclass(frozen=True, slots=True, kw_only=True)
class MovedSlice:
    name: str
    n: int
    delta: float
    adjusted_p_value: float
    outcome: Outcome | None
    change: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Moved:
    """Where one change lies: how many examples went each way, those that weigh most, and the slices."""

    key: ResultKey
    subject: str
    summary: str
    better: int
    worse: int
    better_examples: list[str]
    worse_examples: list[str]
    slices_tested: int
    slices: list[MovedSlice]


@dataclass(frozen=True, slots=True, kw_only=True)
class Score:
    """Where one candidate stands, why, and what would settle it."""

    name: str
    model: str | None
    step: int | None
    runs: list[str]
    standing: Standing
    needs_confirmation: bool
    family_size: int
    reason: str
    next_step: str
    results: list[ScoredResult]
    changes: list[Moved] = field(default_factory=list)
    command: str = ""

    def result(self, key: ResultKey) -> ScoredResult | None:
        return next((each for each in self.results if each.key == key), None)

    def moved(self, key: ResultKey) -> Moved | None:
        return next((each for each in self.changes if each.key == key), None)


@dataclass(frozen=True, slots=True, kw_only=True)
class Scorecard:
    """The criteria that a review was made under, and each candidate's standing.

    Attributes:
        columns: The few results that it shows.
        scores: In the order of the table's rows, which is best first.
    """

    criteria: list[Criterion]
    columns: list[ResultKey]
    scores: list[Score]
    baseline_runs: list[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class ReviewReport:
    """A review, which reads alike whether it is live or frozen.

    Attributes:
        week, period: Such as "2026-W11" or "2026-03-01..2026-03-20", and "9 to 15 March 2026".
        baseline: The baseline's reference, if there is one.
        basis: Sentences on which run is the baseline and why, and on how the results were tested.
        tally: How many new results came out each way.
        layout: The table, unless no run of the week has a result to show.
        scorecard: None with no table, and in reviews that version 0.1 froze.
        promotions: The history of the baseline, latest first.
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
    scorecard: Scorecard | None = None
    promotions: list[Remark] = field(default_factory=list)

    @property
    def title(self) -> str:
        return f"Model review: {self.experiment}, {self.period}"

    @property
    def file_name(self) -> str:
        return "-".join([file_stem("review", self.experiment), *re.findall(r"\w+", self.week)]) + ".html"

    def score_columns(self) -> list[tuple[ResultKey, Heading, str]]:
        """The scorecard's columns, each with its heading, and its role unless all have the default."""
        if not (self.scorecard and self.layout):
            return []
        headings = {metric.key: metric for metric in self.layout.metrics}
        criteria = self.scorecard.criteria
        is_default = all(each.role == SHOULD_IMPROVE for each in criteria)
        roles = {} if is_default else {each.key: each.role for each in criteria}
        return [(key, headings[key], roles.get(key, "")) for key in self.scorecard.columns]

    def score_lines(self) -> list[tuple[Heading, Score | None, list[Cell | None]]]:
        """The scorecard's rows. The first is the baseline's, which has no score."""
        if not (self.scorecard and self.layout):
            return []
        keys = [metric.key for metric in self.layout.metrics]
        places = list(map(keys.index, self.scorecard.columns))
        rows = zip(self.layout.runs, [None, *self.scorecard.scores], self.layout.cells, strict=True)
        return [(heading, score, [cells[place] for place in places]) for heading, score, cells in rows]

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

"""What a weekly review finds: the week's results against a baseline, and what to know before reading them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from evalcore.analysis.candidates import build_candidates
from evalcore.analysis.params import comparable_params, hyperparameters
from evalcore.analysis.series import condition_identities
from evalcore.analysis.table import ComparisonTable, column_filter, compare_runs
from evalcore.comparison.verdicts import Reason, Verdict
from evalcore.errors import EvalcoreError
from evalcore.result import Result
from evalcore.run import Run

# The best of ten equal candidates lies about one and a half standard errors above the truth.
MANY_CANDIDATES = 10


class ProtocolChange(NamedTuple):
    """One way in which results were measured unlike the baseline's."""

    reason: Reason
    runs: list[Run]
    results: list[Result]


class Gap(NamedTuple):
    """Results of the baseline's that these finished runs lack."""

    missing: list[Result]
    runs: list[Run]


class Reuse(NamedTuple):
    """A dataset on which many candidates have been tried.

    Attributes:
        is_test: Whether it was logged as a test split. Otherwise its split was not given.
    """

    dataset: str
    candidates: int
    is_test: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Review:
    """The findings on one week's runs.

    Attributes:
        table: Every test in it is one family. None when no run has a result to be the baseline.
    """

    table: ComparisonTable | None
    failed: list[Run]
    unfinished: list[Run]
    protocol_changes: list[ProtocolChange] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    reuse: list[Reuse] = field(default_factory=list)


def evaluated(runs: Sequence[Run]) -> list[Run]:
    """The runs that have an eval. Where none has, those that have training logs."""
    return [run for run in runs if run.evals()] or [run for run in runs if run.results]


def default_baseline(new: Sequence[Run], earlier: Sequence[Run]) -> Run | None:
    """The latest earlier run that was measured most like the new ones, or else the first of those.

    Both lists are oldest first. Taking simply the latest would let one odd run turn a whole week grey.
    """
    new, earlier = evaluated(new), evaluated(earlier)
    wanted = Counter(_measurement(result) for run in new for result in run.evals().values())
    datasets = {(key.dataset, key.metric) for run in new for key in run.evals() or run.shown()}

    def likeness(run: Run) -> tuple[int, int]:
        results = run.shown().values()
        alike = sum(wanted[_measurement(result)] for result in results)
        return alike, sum((result.dataset, result.metric) in datasets for result in results)

    usable = [run for run in reversed(earlier) if run.results and run.status == "FINISHED"]
    if (best := max(usable, key=likeness, default=None)) and any(likeness(best)):
        return best

    def is_alone(run: Run) -> bool:
        return all(wanted[_measurement(result)] == 1 for result in run.shown().values())

    measured = (run for run in new if run.results)
    return min(measured, key=lambda run: (run.status != "FINISHED", is_alone(run)), default=best)


def review_runs(baseline: Run | None, new: Sequence[Run], earlier: Sequence[Run]) -> Review:
    """Review the new runs. Earlier ones complete the baseline, and count as candidates tried."""
    failed = [run for run in new if run.has_failed]
    unfinished = [run for run in new if run.status != "FINISHED" and not run.has_failed]
    if baseline is None:
        return Review(table=None, failed=failed, unfinished=unfinished)
    measured = evaluated(new)
    keep = column_filter([baseline, *measured])
    siblings = [run for run in earlier if run.model == baseline.model and run.status == "FINISHED"]
    # Another job for the baseline's model completes it. A new seed or a rerun of an older baseline is news.
    is_new = any(run.run_id == baseline.run_id for run in new)
    whole = build_candidates(siblings, baseline=baseline)[0]
    joining = [run for run in measured if is_new or not run.evals().keys() & whole.evals().keys()]
    joined = build_candidates([*(whole.members or [whole]), *joining], baseline=baseline)[0]
    rest = [run for run in new if run.reference not in _references(joined)]
    if not any(keep(key) for run in rest for key in run.shown()):
        joined, rest = whole, [run for run in new if run.reference not in _references(whole)]
    candidates = [run for run in build_candidates(rest) if any(keep(key) for key in run.shown())]
    table = compare_runs(joined, candidates, keep=keep, fold=False).adjusted()
    return Review(
        table=table,
        failed=failed,
        unfinished=unfinished,
        protocol_changes=_protocol_changes(table),
        gaps=_gaps(table, [run for run in new if not any(run is each for each in measured)]),
        reuse=_reuse(table, [*earlier, *new]),
    )


def _measurement(result: Result) -> Hashable:
    return result.metric, frozenset(result.protocol.items())


def _references(candidate: Run) -> set[str]:
    return {run.reference for run in candidate.members or (candidate,)}


def _protocol_changes(table: ComparisonTable) -> list[ProtocolChange]:
    changes: dict[Reason, ProtocolChange] = {}
    for row in table.rows:
        for cell in row.cells.values():
            for reason in cell.reasons if cell.baseline and cell.verdict is Verdict.INCOMPARABLE else ():
                change = changes.setdefault(reason, ProtocolChange(reason, [], []))
                change.results.append(cell.candidate)
                if not change.runs or change.runs[-1] is not row.run:
                    change.runs.append(row.run)
    # Metrics may word one change differently: only some of them count reference images, for example.
    merged: dict[Hashable, ProtocolChange] = {}
    for reason, runs, results in sorted(changes.values(), key=lambda change: -len(change.results)):
        where = frozenset(run.reference for run in runs), frozenset(result.dataset for result in results)
        merged.setdefault((reason.field, where), ProtocolChange(reason, runs, [])).results.extend(results)
    return list(merged.values())


def _gaps(table: ComparisonTable, empty: Sequence[Run]) -> list[Gap]:
    expected = {column.key: column.baseline for column in table.columns if column.baseline}
    gaps: dict[Hashable, Gap] = {}
    for run, present in [
        *((row.run, set(row.cells)) for row in table.rows),
        *((run, set()) for run in empty),
    ]:
        if run.status == "FINISHED" and (keys := tuple(key for key in expected if key not in present)):
            gaps.setdefault(keys, Gap([expected[key] for key in keys], [])).runs.append(run)
    return list(gaps.values())


def _reuse(table: ComparisonTable, runs: Sequence[Run]) -> list[Reuse]:
    in_use = {cell.candidate.dataset for row in table.rows for cell in row.cells.values()}
    tried: dict[tuple[str, str], set[Hashable]] = defaultdict(set)
    tests = set()
    for run in runs:
        # A curve over training is a choice among checkpoints only where the data is known to be for testing.
        on_test = [result for result in run.results if result.split == "test"]
        tests |= {result.dataset for result in on_test}
        for result in [*on_test, *(result for result in run.evals().values() if result.split is None)]:
            if result.dataset in in_use:
                tried[result.dataset, result.metric].add(_candidate(run, result))
    counts: dict[str, int] = {}
    for (dataset, _), candidates in tried.items():
        counts[dataset] = max(counts.get(dataset, 0), len(candidates))
    return [Reuse(name, count, name in tests) for name, count in counts.items() if count >= MANY_CANDIDATES]


def _candidate(run: Run, result: Result) -> Hashable:
    """What was tried. Seeds of one model are one candidate, though their weights differ."""
    tried = condition_identities(result)
    params = comparable_params(hyperparameters(run))
    if result.seed is not None or "model" not in result.conditions:
        tried["model"] = run.model or (None if params else run.name), result.step
    tried |= {f"param {name}": value for name, value in params.items()}
    return frozenset(tried.items())


@dataclass(frozen=True, slots=True, order=True)
class Week:
    """An ISO week, from Monday to Sunday in UTC, so that colleagues anywhere see the same runs.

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

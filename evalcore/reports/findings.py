"""A review's results in plain sentences, run by run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from evalcore.comparison.verdicts import Outcome, Verdict
from evalcore.phrases import counted, listed
from evalcore.reports.layout import Cell, Layout
from evalcore.reports.review import Finding, FindingGroup, RunFindings

_NOT_COMPARABLE = "not comparable"
_ALWAYS_COUNTED = (Outcome.WORSE, Outcome.BETTER, Outcome.INCONCLUSIVE, _NOT_COMPARABLE)
_READING_ORDER = (Outcome.WORSE, Outcome.BETTER, Outcome.HIGHER, Outcome.LOWER, _NOT_COMPARABLE, "unverified")


def run_findings(layout: Layout) -> list[RunFindings]:
    """Runs with a regression come first, then those with a gain, and otherwise the order is kept."""
    rows = [
        (heading, sorted(filter(None, cells), key=_place))
        for heading, cells in zip(layout.runs[1:], layout.cells[1:], strict=True)
    ]
    rows = sorted((row for row in rows if row[1]), key=lambda row: _place(row[1][0]))
    return [RunFindings(heading, in_words(tally(cells)), _groups(cells)) for heading, cells in rows]


def tally(cells: Iterable[Cell]) -> dict[str, int]:
    """How many of the candidates' results came out each way."""
    counts = Counter(_kind(cell) for cell in sorted(cells, key=_place) if cell.verdict)
    return {str(kind): 0 for kind in _ALWAYS_COUNTED} | counts


def in_words(counts: dict[str, int]) -> str:
    """A tally as in a sentence."""
    said = {"no baseline": "without a baseline"}
    return listed((f"{count:,} {said.get(kind, kind)}" for kind, count in counts.items() if count), most=10)


def summary(counts: dict[str, int], runs: int) -> str:
    """The week in one sentence."""
    return f"{counted(sum(counts.values()), 'new result')} from {counted(runs, 'run')}: {in_words(counts)}."


def _kind(cell: Cell) -> str:
    return _NOT_COMPARABLE if cell.is_grey else cell.status


def _place(cell: Cell) -> tuple[int, bool]:
    place = _READING_ORDER.index(kind) if (kind := _kind(cell)) in _READING_ORDER else len(_READING_ORDER)
    return place, cell.verdict is Verdict.NO_BASELINE


def _groups(cells: Iterable[Cell]) -> list[FindingGroup]:
    groups: dict[tuple[str, str], FindingGroup] = {}
    for cell in cells:
        said = cell.explanation
        reason = f"{said.reason} {said.remedy}".strip()
        empty = FindingGroup(cell.status, cell.outcome, cell.is_grey, reason, [])
        detail = said.bridge or said.power or (said.method if cell.outcome is None else "")
        groups.setdefault((cell.status, reason), empty).findings.append(
            Finding(cell.key, said.finding, detail)
        )
    return list(groups.values())

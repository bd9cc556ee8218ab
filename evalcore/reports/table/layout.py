"""A comparison table worked out to the last word, so that a format only has to draw it.

Frozen reviews store a Layout as JSON, so a new attribute needs a default and none may be renamed.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from evalcore.comparison.verdicts import Outcome, Verdict
from evalcore.reports.records import Record
from evalcore.reports.terminal import printable
from evalcore.reports.wording import Explanation
from evalcore.result import ResultKey

Field = str | float | None

_IDENTITY = ("run", "run_id", "dataset", "metric", "variant", "step")
_TEST = ("outcome", "delta", "low", "high", "p_value")
_BRIDGE = ("label", "n", "value", "baseline_value", *_TEST)
COLUMNS = (
    *_IDENTITY,
    *("value", "value_stderr", "value_low", "value_high", "seed_spread", "n", "verdict", "reason"),
    *_TEST,
    *("adjusted_p_value", "method", "detectable", "examples_needed", "best"),
    *(f"bridge_{name}" for name in _BRIDGE),
    *("remedy", "caption", "notes", "signature", "about", "runs"),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Heading:
    """What names a run or a metric, on either side of the table.

    Attributes:
        detail: A second line: a run's model, or a metric's dataset and n.
        about: What a metric does and does not tell.
        reference: A run's, as in a command. None for a metric.
        signature: A metric's protocol, as the baseline measured it.
        members: The names of a candidate's runs, if it has several.
    """

    title: str
    detail: str = ""
    about: str = ""
    reference: str | None = None
    is_baseline: bool = False
    key: ResultKey | None = None
    signature: str = ""
    members: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True, kw_only=True)
class BridgeSummary:
    """A bridge in the few words that fit a cell."""

    label: str
    status: str
    outcome: Outcome | None
    delta: str
    n: str
    delta_interval: str = ""

    @property
    def change(self) -> str:
        return f"{self.delta} {self.delta_interval}".strip()


@dataclass(frozen=True, slots=True, kw_only=True)
class Cell:
    """One result, and what may be said of it.

    Attributes:
        reference, key: Its run and its column.
        verdict: None for the baseline's own.
        status: The outcome or the verdict in a word or two.
        cause: What the verdict rests on, in a few words.
        n: Empty when it is the n in its metric's heading.
        footnote: The number of its footnote.
        command: One that would mend it, if it is grey.
        record: Its numbers, with every digit.
    """

    reference: str
    key: ResultKey
    value: str
    interval: str
    n: str
    caption: str
    best: bool
    explanation: Explanation
    record: Record
    verdict: Verdict | None = None
    outcome: Outcome | None = None
    status: str = ""
    cause: str = ""
    delta: str = ""
    delta_interval: str = ""
    bridge: BridgeSummary | None = None
    footnote: int | None = None
    command: str = ""

    @property
    def is_grey(self) -> bool:
        return self.verdict is not None and self.verdict.is_grey

    @property
    def doubt(self) -> str:
        """What follows the delta: its interval, or a question mark if it is unverified."""
        return "?" if self.verdict is Verdict.UNVERIFIED else self.delta_interval

    @property
    def change(self) -> str:
        return f"{self.delta} {self.doubt}".strip()


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    """Runs × metrics, with the baseline first.

    Attributes:
        cells: By run and then by metric. None where a run has no such result.
        footnotes: In order, numbered from 1.
        legend: Sentences on how to read the table.
        family_size: How many tests Holm's correction was applied over, if it was.
        transposed: Whether metrics go down and runs across.
    """

    runs: list[Heading]
    metrics: list[Heading]
    cells: list[list[Cell | None]]
    footnotes: list[str]
    legend: list[str]
    family_size: int | None = None
    transposed: bool = False

    @property
    def title(self) -> str:
        return f"Results against the baseline “{self.runs[0].title}”"

    @property
    def corner(self) -> str:
        """The heading over the first column."""
        return "Metric" if self.transposed else "Run"

    @property
    def across(self) -> list[Heading]:
        """The headings along the top."""
        return self.runs if self.transposed else self.metrics

    @property
    def has_greys_among_peers(self) -> bool:
        """Whether a cell is grey in a column that the baseline lacks."""
        return any(
            cell and cell.is_grey and not own
            for row in self.cells
            for cell, own in zip(row, self.cells[0], strict=True)
        )

    def lines(self) -> list[tuple[Heading, list[Cell | None]]]:
        """Each heading down the side, with its cells."""
        if not self.transposed:
            return list(zip(self.runs, self.cells, strict=True))
        return [(metric, [row[index] for row in self.cells]) for index, metric in enumerate(self.metrics)]

    def every_cell(self) -> Iterator[Cell]:
        """The cells that hold a result, run by run."""
        return (cell for row in self.cells for cell in row if cell)

    def commands(self) -> list[tuple[str, str]]:
        """Each command that would mend a grey cell, after its run's title."""
        rows = zip(self.runs, self.cells, strict=True)
        return list(
            dict.fromkeys(
                (run.title, cell.command) for run, row in rows for cell in row if cell and cell.command
            )
        )

    def parts(self, *, columns: int, lines: int | None = None) -> Iterator[Layout]:
        """The table cut into pieces that fit a page. Each piece begins with the baseline."""
        others = len(self.runs) - 1
        most_runs, most_metrics = (columns, lines) if self.transposed else (lines, columns)
        for metrics in _even_slices(len(self.metrics), most_metrics):
            for runs in _even_slices(others, most_runs and most_runs - 1):
                yield replace(
                    self,
                    runs=[self.runs[0], *self.runs[1:][runs]],
                    metrics=self.metrics[metrics],
                    cells=[row[metrics] for row in (self.cells[0], *self.cells[1:][runs])],
                )


def _even_slices(count: int, most: int | None) -> list[slice]:
    pieces = max(math.ceil(count / most), 1) if most else 1
    size = math.ceil(count / pieces)
    return [slice(index * size, (index + 1) * size) for index in range(pieces)]


def flat_rows(layout: Layout) -> list[list[Field]]:
    """Each result's fields in the order of COLUMNS, the baseline's first."""
    return [[_plain(fields.get(name)) for name in COLUMNS] for fields in map(_fields, layout.every_cell())]


def _fields(cell: Cell) -> dict[str, object]:
    fields = cell.record | {
        "reason": cell.explanation.reason,
        "runs": " ".join(cell.record.get("runs", ())),
        "best": "yes" if cell.best else None,
        "notes": " ".join(cell.explanation.notes),
    }
    if cell.verdict is None:
        own = {f"value_{name}": fields.pop(name) for name in ("stderr", "low", "high", "method")}
        return fields | own | {"verdict": "baseline"}
    return fields | {f"bridge_{name}": value for name, value in (cell.record["bridge"] or {}).items()}


def _plain(value: object) -> Field:
    if isinstance(value, int | float):
        return value
    return None if value is None or value == "" else printable(str(value))

"""From runs to a table's Layout: which columns it has, and what each cell says."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from evalcore._util.text import counted, truncate
from evalcore.analysis.table import Column, ComparisonTable, Remember, Row, afresh
from evalcore.comparison.compare import Bridge, Comparison
from evalcore.comparison.difference import spread
from evalcore.reports import numbers
from evalcore.reports.records import Record, comparison_record, result_record, row_record
from evalcore.reports.remedies import mending_command
from evalcore.reports.table.layout import BridgeSummary, Cell, Heading, Layout
from evalcore.reports.wording import (
    Explanation,
    bridge_notes,
    candidate_facts,
    cause,
    explain,
    explain_baseline,
    metric_heading,
    scope_legend,
    signature,
    status,
    with_command,
)
from evalcore.result import Result, ResultKey
from evalcore.run import MAX_NAME_LENGTH, Run, short_id

#: The attributes of a Cell that no other row changes.
_Words = dict[str, Any]


def lay_out(
    table: ComparisonTable,
    *,
    transposed: bool = False,
    digits: Mapping[ResultKey, int | None] | None = None,
    remember: Remember = afresh,
) -> Layout:
    """Work out every number, sentence and footnote of a table. `digits` fix the places of some columns."""
    runs = [table.baseline, *(row.run for row in table.rows)]
    columns = [_ColumnOfCells(column, table, (digits or {}).get(column.key)) for column in table.columns]
    words = _baseline_words(table.baseline, table.columns)
    cells = [[each.cell(own, words[each.key]) if (own := each.column.baseline) else None for each in columns]]
    for row in table.rows:
        name = "words", table.baseline.reference, row.run.reference
        words = remember(name, partial(_row_words, table.baseline, row), (table.baseline, row))
        cells.append(
            [
                each.cell(row.cells[each.key].candidate, words[each.key]) if each.key in row.cells else None
                for each in columns
            ]
        )
    places = [(run, metric) for run in range(len(table.rows)) for metric in range(len(columns))]
    footnotes: dict[str, int] = {}
    for run, metric in sorted(places, key=lambda place: place[::-1]) if transposed else places:
        cell, comparison = cells[run + 1][metric], table.rows[run].cells.get(columns[metric].key)
        if cell and comparison and (text := _footnote(cell.explanation, comparison)):
            cells[run + 1][metric] = replace(cell, footnote=footnotes.setdefault(text, len(footnotes) + 1))
    return Layout(
        runs=run_headings(runs),
        metrics=[column.heading() for column in columns],
        cells=cells,
        footnotes=list(footnotes),
        legend=_legend(table),
        family_size=table.family_size,
        transposed=transposed,
    )


def run_headings(runs: Sequence[Run]) -> list[Heading]:
    """Headings for a baseline and its candidates. Runs of one name are told apart by their ids."""
    uses = Counter(run.label for run in runs)
    headings = []
    for index, run in enumerate(runs):
        details = [
            "baseline" if index == 0 else "",
            truncate(run.model, MAX_NAME_LENGTH) if run.model and run.model not in run.name else "",
            *candidate_facts(run),
        ]
        headings.append(
            Heading(
                title=f"{run.label} ({short_id(run.run_id)})" if uses[run.label] > 1 else run.label,
                detail=" · ".join(filter(None, details)),
                reference=run.reference,
                is_baseline=index == 0,
                members=_member_names(run),
            )
        )
    return headings


def _member_names(run: Run) -> list[str]:
    uses = Counter(member.label for member in run.members)
    return [short_id(each.run_id) if uses[each.label] > 1 else each.label for each in run.members]


class _ColumnOfCells:
    """Makes one column's cells, which share their digits, their n and their signature where they can."""

    def __init__(self, column: Column, table: ComparisonTable, digits: int | None) -> None:
        self.column, self.key, self.digits = column, column.key, digits
        cells = [row.cells[self.key] for row in table.rows if self.key in row.cells]
        results = [*filter(None, [column.baseline]), *(cell.candidate for cell in cells)]
        self.first = results[0]
        of_values = statistics.median_high(map(numbers.value_decimals, results))
        of_deltas = [numbers.delta_decimals(cell) for cell in cells if cell.outcome]
        self.decimals = max(of_values, statistics.median_low(of_deltas or [0]))

    def heading(self) -> Heading:
        return Heading(
            title=" · ".join(filter(None, [metric_heading(self.column.definition), self.key.variant])),
            detail=f"{self.key.dataset} · {numbers.format_n(self.first)}",
            about=self.column.definition.about,
            key=self.key,
            signature=signature(self.first),
        )

    def cell(self, result: Result, words: _Words) -> Cell:
        decimals = numbers.decimals_near(result, self.decimals) if self.digits is None else self.digits
        return Cell(
            key=self.key,
            value=numbers.format_value(result, decimals),
            interval=numbers.format_interval(result, decimals),
            n="" if result.n == self.first.n else numbers.format_n(result),
            best=words["reference"] in self.column.best,
            **words,
        )


def _baseline_words(run: Run, columns: Sequence[Column]) -> dict[ResultKey, _Words]:
    step = run.last_step
    return {
        each.key: _result_words(run, step, result, explain_baseline(result), result_record(result))
        for each in columns
        if (result := each.baseline) is not None
    }


def _row_words(baseline: Run, row: Row) -> dict[ResultKey, _Words]:
    found, step = {}, row.run.last_step
    for key, comparison in row.cells.items():
        record, command = comparison_record(comparison), mending_command(baseline, row.run, comparison)
        record["remedy"] = with_command(comparison.remedy, command)
        found[key] = _result_words(row.run, step, comparison.candidate, explain(comparison), record) | {
            "command": command,
            "verdict": comparison.verdict,
            "outcome": comparison.outcome,
            "status": status(comparison),
            "cause": cause(comparison),
            "delta": numbers.format_delta(comparison),
            "delta_interval": numbers.format_delta_interval(comparison),
            "bridge": _bridge(comparison.bridge) if comparison.bridge else None,
        }
    return found


def _result_words(
    run: Run, last_step: int | None, result: Result, said: Explanation, record: Record
) -> _Words:
    return {
        "reference": run.reference,
        "caption": " · ".join(filter(None, [result.caption, earlier_step(result, last_step)])),
        "explanation": said,
        "record": row_record(run, result) | record | {"signature": signature(result)},
    }


def earlier_step(result: Result, last_step: int | None) -> str:
    """A run's evals need not all have reached its last checkpoint."""
    return f"at step {result.step:,}" if result.step not in (None, last_step) else ""


def _bridge(bridge: Bridge) -> BridgeSummary:
    return BridgeSummary(
        label=bridge.label,
        status=status(bridge),
        outcome=bridge.outcome,
        delta=numbers.format_delta(bridge),
        n=numbers.format_n(bridge.candidate),
        delta_interval=numbers.format_delta_interval(bridge),
    )


def _footnote(said: Explanation, comparison: Comparison) -> str:
    """No cell's own numbers, so that cells with one reason share one footnote."""
    merged = comparison.candidate.details.get("merged", ())
    if said.remedy:
        bridge = f"Bridge: {comparison.bridge.label}." if comparison.bridge else ""
        notes = dict.fromkeys([*comparison.notes, *bridge_notes(comparison)])
        return " ".join(filter(None, [said.reason, bridge, said.remedy, *notes, *merged]))
    untested = [f"{comparison.method.capitalize()}."] if comparison.method and not comparison.outcome else []
    return " ".join([*untested, *comparison.notes, *merged])


def _legend(table: ComparisonTable) -> list[str]:
    cells = [cell for row in table.rows for cell in row.cells.values()]
    results = [cell.candidate for cell in cells] + [col.baseline for col in table.columns if col.baseline]
    legend = ["Brackets hold 95% intervals, and Δ is the run minus the baseline."]
    if any(cell.delta is not None and cell.candidate.definition.share for cell in cells):
        legend.append("“pp” is percentage points.")
    if any(spread(result) is not None for result in results):
        legend.append("± is the standard deviation between seeds.")
    if table.family_size:
        legend.append(
            f"Outcomes are at the 5% level after Holm's correction over "
            f"{counted(table.family_size, 'test')}; intervals are not widened."
        )
    elif any(cell.adjusted_p_value is not None for cell in cells):
        legend.append("Outcomes are at the 5% level after Holm's correction within each candidate.")
    elif any(cell.outcome for cell in cells):
        legend.append("Each outcome is a test of its own, at the 5% level.")
    if about := {cell.about for cell in cells if cell.outcome}:
        legend.append(scope_legend(about))
    legend += [f"Baseline: {note}" for note in _merged_notes(table)]
    if folded := _folded_subtasks(table):
        legend.append(f"Not shown: {counted(folded, 'subtask')} of the groups here.")
    return legend


def _merged_notes(table: ComparisonTable) -> list[str]:
    results = (column.baseline for column in table.columns if column.baseline)
    return list(dict.fromkeys(note for result in results for note in result.details.get("merged", ())))


def _folded_subtasks(table: ComparisonTable) -> int:
    shown = {column.key.dataset for column in table.columns}
    runs = [table.baseline, *(row.run for row in table.rows)]
    groups = {result.dataset: result.details.get("group") for run in runs for result in run.results}
    reached = set(shown)
    while below := {dataset for dataset, group in groups.items() if group in reached} - reached:
        reached |= below
    return len(reached - shown)

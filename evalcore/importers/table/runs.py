"""A table's results, and which of them form one run."""

import json
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from evalcore.importers.files import ResultsFile
from evalcore.importers.names import is_loss, metric_named
from evalcore.importers.reported import reported_result
from evalcore.importers.table.cells import ParsedCell, column_cells, column_dates, names_in
from evalcore.importers.table.layout import TableSchema
from evalcore.inputs.settings import settings_from
from evalcore.inputs.tables.table import Table
from evalcore.metrics.likelihood.perplexity import PERPLEXITY
from evalcore.protocol import Setting, digest, stated_n
from evalcore.result import UNNAMED_DATASET, Direction, Result, ResultKey, settings_of
from evalcore.run import Run

#: More than this many versions of one model's result on one date is a table of examples, not of results.
MAX_VERSIONS = 1000

_DIRECTIONS = {
    **dict.fromkeys(["higher", "up", "max", "↑", "true", "yes", "1"], Direction.HIGHER),
    **dict.fromkeys(["lower", "down", "min", "↓", "false", "no", "0"], Direction.LOWER),
}
_SPLITS = {
    "train": "train",
    "test": "test",
    **dict.fromkeys(["selection", "validation", "val", "dev"], "selection"),
}


class TableResult(NamedTuple):
    """One result, with what its row says of its run, and where it lies."""

    result: Result
    run: str
    model: str
    date: datetime | None
    others: dict[str, str]
    table: Table
    row: int
    column: str


def table_results(schema: TableSchema, *, one_of_several: bool) -> Iterator[TableResult]:
    """Of several sheets without a dataset column, each is taken to be named after its dataset."""
    table, roles = schema.table, schema.roles
    names = {
        role: names_in(table, roles.get(role))
        for role in ("run", "model", "dataset", "metric", "variant", "split", "direction")
    }
    steps, seeds = (_counts(table, roles.get(role)) for role in ("step", "seed"))
    dates = column_dates(table, roles["date"]) if "date" in roles else [None] * len(table)
    recorded = {name: names_in(table, column) for name, column in schema.settings.items()}
    others = {column: names_in(table, column) for column in schema.others}
    default = (table.sheet if one_of_several else None) or ""
    of_rows = [
        settings_from({name: values[row] for name, values in recorded.items()}) for row in range(len(table))
    ]
    for column in schema.values:
        for cell in column_cells(schema, column, names, default):
            row = cell.row
            model = column if schema.by_model else names["model"][row]
            if {"model", "run"} & roles.keys() and not (model or names["run"][row]):
                cause = "is empty. Write the name on every row, also where it is the same as above"
                raise table.error(cause, row=row, column=roles.get("model") or roles["run"])
            settings = of_rows[row] | ({"model": Setting(model)} if model else {})
            settings |= {"dataset": _dataset(cell.dataset, names["split"][row])} if cell.dataset else {}
            direction = _DIRECTIONS.get(names["direction"][row].lower(), cell.heading.direction)
            result = replace(
                _result(cell, direction, settings),
                variant=names["variant"][row].removesuffix("none"),
                step=steps[row],
                seed=seeds[row],
                split=_SPLITS.get(names["split"][row].lower()),
            )
            facts = {name: values[row] for name, values in others.items() if values[row]}
            yield TableResult(result, names["run"][row], model, dates[row], facts, table, row, column)


def _dataset(name: str, split: str) -> Setting:
    return Setting(f"{name} ({split.lower()})" if split else name)


def _result(cell: ParsedCell, direction: Direction | None, settings: dict[str, Setting]) -> Result:
    stderr, low, high = cell.spread
    metric = metric_named(cell.heading.metric, direction)
    if is_loss(metric.name) and not metric.protocol and "tokenizer" in settings:
        metric = replace(metric, protocol=tuple(name for name in PERPLEXITY.protocol if name in settings))
    result = reported_result(
        metric,
        cell.value,
        stderr=stderr,
        n=stated_n(settings),
        settings=settings,
        dataset=cell.dataset or UNNAMED_DATASET,
        notes=cell.notes,
    )
    return replace(result, low=low, high=high, method="as reported") if low <= cell.value <= high else result


def _counts(table: Table, column: str | None) -> list[int | None]:
    if column is None:
        return [None] * len(table)
    counts = table.counts(column, allow_missing=True).tolist()
    for row, count in enumerate(counts):
        if count < 0 or count > 2**53:
            raise table.error("is not a whole number from 0 up", row=row, column=column)
    return [None if math.isnan(count) else int(count) for count in counts]


@dataclass
class _Draft:
    """A run in the making. `trait` tells it from the first run of the same name."""

    trait: str
    series: dict[ResultKey, dict[int | None, TableResult]] = field(default_factory=dict)

    @property
    def entries(self) -> list[TableResult]:
        return [entry for steps in self.series.values() for entry in steps.values()]

    def clash(self, entry: TableResult) -> str:
        """What keeps an entry out of this run, if anything. Checkpoints may differ in their notes."""
        steps = self.series.get(entry.result.key)
        if not steps:
            return ""
        rival = steps.get(entry.result.step) or next(iter(steps.values()))
        before, now = settings_of(rival.result), settings_of(entry.result)
        changes = [
            str(now.get(name, f"no {name}")) for name in before | now if before.get(name) != now.get(name)
        ]
        if changes or entry.result.step not in steps:
            return ", ".join(changes)
        names = [
            name for name in rival.others | entry.others if rival.others.get(name) != entry.others.get(name)
        ]
        return ", ".join(f"{name}={entry.others.get(name, '')[:30]}" for name in names)


def gather_runs(entries: Iterable[TableResult], file: ResultsFile) -> list[Run]:
    """A run for each model and seed, and another wherever a row measures the same thing again."""
    runs = []
    for own in _grouped(entries, lambda entry: (entry.run, entry.model, entry.result.seed)):
        results = _grouped(own, lambda entry: (entry.result.key, entry.result.step))
        by_date = any(entry.date != same[0].date for same in results for entry in same)
        for together in _grouped(own, lambda entry: entry.date) if by_date else [own]:
            date = together[0].date
            drafts = _drafts(together, f"{date:%Y-%m-%d}" if by_date and date else "")
            runs += [_run(draft, file) for draft in drafts]
    return runs


def _grouped(
    entries: Iterable[TableResult], key: Callable[[TableResult], Hashable]
) -> list[list[TableResult]]:
    groups: dict[Hashable, list[TableResult]] = {}
    for entry in entries:
        groups.setdefault(key(entry), []).append(entry)
    return list(groups.values())


def distinct_results(entries: Iterable[TableResult]) -> list[TableResult]:
    """A result that is listed twice counts once, and must have one value."""

    def identity(entry: TableResult) -> Hashable:
        result = entry.result
        facts = frozenset(settings_of(entry.result).items()), frozenset(entry.others.items())
        return entry.run, entry.model, entry.date, result.key, result.step, result.seed, facts

    groups = _grouped(entries, identity)
    for first, *repeats in groups:
        for entry in repeats:
            if entry.result.value != first.result.value:
                raise entry.table.error(
                    f"gives a second value of {entry.result.metric} for the model, dataset and settings "
                    f"of row {first.table.row_numbers[first.row]}. "
                    "Tell them apart with a column such as run, seed, step or date",
                    row=entry.row,
                    column=entry.column,
                )
    return [group[0] for group in groups]


def _drafts(entries: list[TableResult], trait: str) -> list[_Draft]:
    """Each row goes, whole, into the first run that has room for it."""
    drafts = [_Draft(trait)]
    for row in _grouped(entries, lambda entry: (entry.table.sheet, entry.row)):
        draft = next((draft for draft in drafts if not any(map(draft.clash, row))), None)
        if draft is None:
            if len(drafts) == MAX_VERSIONS:
                cause = f"has more than the limit of {MAX_VERSIONS:,} versions of one result"
                raise row[0].table.error(cause, row=row[0].row)
            draft = _Draft(", ".join(filter(None, [trait, max(map(drafts[0].clash, row))])))
            drafts.append(draft)
        for entry in row:
            draft.series.setdefault(entry.result.key, {})[entry.result.step] = entry
    return drafts


def _run(draft: _Draft, file: ResultsFile) -> Run:
    entries = draft.entries
    first = entries[0]
    seed = first.result.seed
    traits = ", ".join(filter(None, [draft.trait, "" if seed is None or first.run else f"seed {seed}"]))
    date = min((entry.date for entry in entries if entry.date), default=None)
    # From the results alone, so that neither the file's format nor rows added for other runs matter.
    identity = sorted(
        json.dumps(
            [
                e.run,
                e.model,
                seed,
                str(e.date),
                e.result.key,
                e.result.step,
                e.result.value,
                e.result.stderr,
                sorted(map(str, settings_of(e.result).values())),
            ]
        )
        for e in entries
    )
    shared = {
        name: value
        for name, value in first.others.items()
        if all(e.others.get(name) == value for e in entries)
    }
    return file.run(
        "a table",
        date=date,
        facts=shared,
        name=(first.run or first.model or file.name) + (f" ({traits})" if traits else ""),
        results=tuple(entry.result for entry in entries),
        model=first.model or None,
        origin=f"table:{digest(' '.join(identity))}",
    )

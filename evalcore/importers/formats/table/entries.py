"""The cells of a table of results as Results, each with the run that its row names."""

import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from evalcore.importers.formats.table.cells import Cell, column_cells, names_in
from evalcore.importers.formats.table.dates import column_dates
from evalcore.importers.formats.table.layout import Layout
from evalcore.importers.metric_names import metric_named
from evalcore.importers.reported import reported_result
from evalcore.importers.setting_names import settings_from
from evalcore.inputs.tables import Table
from evalcore.protocol import Setting, stated_n
from evalcore.result import UNNAMED_DATASET, Direction, Result

_DIRECTIONS = {
    **dict.fromkeys(["higher", "up", "max", "↑", "true", "yes", "1"], Direction.HIGHER),
    **dict.fromkeys(["lower", "down", "min", "↓", "false", "no", "0"], Direction.LOWER),
}
_SPLITS = {
    "train": "train",
    "test": "test",
    **dict.fromkeys(["selection", "validation", "val", "dev"], "selection"),
}


class Entry(NamedTuple):
    """One result, with what its row says of its run, and where it lies."""

    result: Result
    run: str
    model: str
    date: datetime | None
    others: dict[str, str]
    table: Table
    row: int
    column: str


def table_entries(layout: Layout, *, one_of_several: bool) -> Iterator[Entry]:
    """Of several sheets without a dataset column, each is taken to be named after its dataset."""
    table, roles = layout.table, layout.roles
    names = {
        role: names_in(table, roles.get(role))
        for role in ("run", "model", "dataset", "metric", "variant", "split", "direction")
    }
    steps, seeds = (_counts(table, roles.get(role)) for role in ("step", "seed"))
    dates = column_dates(table, roles["date"]) if "date" in roles else [None] * len(table)
    recorded = {name: names_in(table, column) for name, column in layout.settings.items()}
    others = {column: names_in(table, column) for column in layout.others}
    default = (table.sheet if one_of_several else None) or ""
    of_rows = [
        settings_from({name: values[row] for name, values in recorded.items()}) for row in range(len(table))
    ]
    for column in layout.values:
        for cell in column_cells(layout, column, names, default):
            row = cell.row
            model = column if layout.by_model else names["model"][row]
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
            yield Entry(result, names["run"][row], model, dates[row], facts, table, row, column)


def _dataset(name: str, split: str) -> Setting:
    return Setting(f"{name} ({split.lower()})" if split else name)


def _result(cell: Cell, direction: Direction | None, settings: dict[str, Setting]) -> Result:
    stderr, low, high = cell.spread
    result = reported_result(
        metric_named(cell.heading.metric, direction),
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

"""The cells of a table of results as Results, each with the run that its row names."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from evalcore.importers.formats.table.dates import column_dates
from evalcore.importers.formats.table.layout import Heading, Layout
from evalcore.importers.reported import reported_result
from evalcore.importers.vocabulary import metric_named, settings_from
from evalcore.inputs.cells import header_key, is_missing
from evalcore.inputs.tables import Table
from evalcore.protocol import Setting
from evalcore.result import UNNAMED_DATASET, Direction, Result

_PLUS_MINUS = re.compile(r"±|\+/-|\+-")
_DIRECTIONS = {
    **dict.fromkeys(["higher", "up", "max", "↑", "true", "yes", "1"], Direction.HIGHER),
    **dict.fromkeys(["lower", "down", "min", "↓", "false", "no", "0"], Direction.LOWER),
}
_SPLITS = {
    "train": "train",
    "test": "test",
    **dict.fromkeys(["selection", "validation", "val", "dev"], "selection"),
}
#: Not "none" or "NA", which can be a masking and a model.
_NOT_KNOWN = {"-", "--", "–", "—", "?", "n/a", "#n/a", "nan", "null", "unknown"}
_IN_PERCENT = "The table's values above 1 were read as percentages."
_SPREAD = "The table's ± was read as a standard error."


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


class _Cell(NamedTuple):
    row: int
    heading: Heading
    dataset: str
    value: float
    #: The standard error, and the ends of the interval.
    spread: tuple[float, float, float]
    in_percent: bool
    notes: tuple[str, ...]


def table_entries(layout: Layout, *, one_of_several: bool) -> Iterator[Entry]:
    """Of several sheets without a dataset column, each is taken to be named after its dataset."""
    table, roles = layout.table, layout.roles
    names = {
        role: _names(table, roles.get(role))
        for role in ("run", "model", "dataset", "metric", "variant", "split", "direction")
    }
    steps, seeds = (_counts(table, roles.get(role)) for role in ("step", "seed"))
    dates = column_dates(table, roles["date"]) if "date" in roles else [None] * len(table)
    recorded = {name: _names(table, column) for name, column in layout.settings.items()}
    others = {column: _names(table, column) for column in layout.others}
    default = (table.sheet if one_of_several else None) or ""
    of_rows = [
        settings_from({name: values[row] for name, values in recorded.items()}) for row in range(len(table))
    ]
    for column in layout.values:
        for cell in _scaled(table, column, list(_cells(layout, column, names, default))):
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


def _result(cell: _Cell, direction: Direction | None, settings: dict[str, Setting]) -> Result:
    stderr, low, high = cell.spread
    counts = settings["sample_count"].details if "sample_count" in settings else {}
    n = counts.get("examples", counts.get("generated"))
    result = reported_result(
        metric_named(cell.heading.metric, direction),
        cell.value,
        stderr=stderr,
        n=n if isinstance(n, int) else None,
        settings=settings,
        dataset=cell.dataset or UNNAMED_DATASET,
        notes=cell.notes,
    )
    return replace(result, low=low, high=high, method="as reported") if low <= cell.value <= high else result


def _cells(layout: Layout, column: str, names: dict[str, list[str]], default: str) -> Iterator[_Cell]:
    table = layout.table
    written = [_PLUS_MINUS.split(text.strip("*† "), maxsplit=1) for text in _names(table, column)]
    # In `52.5 ± 1.2%` and `52.5% ± 1.2`, the one sign speaks for both numbers.
    signed = ["%" in "".join(parts) for parts in written]
    halves = [
        [
            parts[side].replace("%", "") + "%" * sign if parts[side:] else ""
            for parts, sign in zip(written, signed, strict=True)
        ]
        for side in (0, 1)
    ]
    typed = halves[0] == _names(table, column)  # Its own cells know whether 1.234 was text or a number.
    values = (table if typed else table.with_texts(column, halves[0])).numbers(column, allow_missing=True)
    errors = table.with_texts(column, halves[1]).numbers(column, allow_missing=True)
    ends = [layout.roles.get(role) if len(layout.values) == 1 else None for role in ("low", "high")]
    spreads = [
        table.numbers(name, allow_missing=True) if name else [math.nan] * len(table)
        for name in (layout.values[column], *ends)
    ]
    header = Heading.of(column)
    for row, parts in enumerate(written):
        if is_missing(parts[0]):
            continue
        heading = Heading.of(names["metric"][row]) if names["metric"][row] else header
        dataset = names["dataset"][row] or heading.dataset or default
        if "metric" in layout.roles and not names["metric"][row]:
            raise table.error(
                "is empty, where a metric's name is needed", row=row, column=layout.roles["metric"]
            )
        if layout.by_model and "metric" not in layout.roles:
            heading = header._replace(metric="score")
        elif "metric" in layout.roles and column != layout.roles.get("value") and not layout.by_model:
            dataset = header.metric  # A row names the model and the metric, so a column is a dataset.
        stderr, low, high = (float(spread[row]) for spread in spreads)
        notes = (_SPREAD,) if parts[1:] else ()
        cell = _Cell(
            row,
            heading,
            dataset,
            float(values[row]),
            (float(errors[row]) if parts[1:] else stderr, low, high),
            signed[row],
            notes,
        )
        yield _hundredth(cell) if (heading.percent or header.percent) and not signed[row] else cell


def _scaled(table: Table, column: str, cells: list[_Cell]) -> list[_Cell]:
    """A share can't exceed 1, so an accuracy of 71.2 is a percentage. Beside it, 0.8 could be either."""
    series = defaultdict(list)
    for cell in cells:
        if not cell.in_percent and metric_named(cell.heading.metric).share:
            series[cell.dataset, header_key(cell.heading.metric)].append(cell)
    in_percent = set()
    for members in series.values():
        if large := [cell for cell in members if 1 < cell.value <= 100]:
            if small := [cell for cell in members if 0 < cell.value <= 1]:
                raise table.error(
                    f"{small[0].value:g} could be a share or a percentage, as {large[0].value:g} is. "
                    "Write % after each percentage, or (%) after the metric's name",
                    row=small[0].row,
                    column=column,
                )
            in_percent |= {cell.row for cell in members}
    return [_hundredth(cell, _IN_PERCENT) if cell.row in in_percent else cell for cell in cells]


def _hundredth(cell: _Cell, *notes: str) -> _Cell:
    # Through its digits, since 71.2 / 100 is not the float that 0.712 is.
    value, stderr, low, high = (float(Decimal(repr(number)) / 100) for number in (cell.value, *cell.spread))
    return cell._replace(value=value, spread=(stderr, low, high), in_percent=True, notes=cell.notes + notes)


def _names(table: Table, column: str | None) -> list[str]:
    if column is None:
        return [""] * len(table)
    return ["" if name.lower() in _NOT_KNOWN else name for name in table.ids(column, missing="")]


def _counts(table: Table, column: str | None) -> list[int | None]:
    if column is None:
        return [None] * len(table)
    counts = table.counts(column, allow_missing=True).tolist()
    for row, count in enumerate(counts):
        if count < 0 or count > 2**53:
            raise table.error("is not a whole number from 0 up", row=row, column=column)
    return [None if math.isnan(count) else int(count) for count in counts]

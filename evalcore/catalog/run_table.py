"""A page of runs with chosen params, tags and metrics as columns, and the params that there are to choose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from evalcore._util.text import listed
from evalcore.catalog.columns import Column, Columns, Sql, metric_column
from evalcore.catalog.index import Index
from evalcore.errors import EvalcoreError
from evalcore.result import ResultKey
from evalcore.run import short_id
from evalcore.tracking.reading import as_datetime

PARENT = "parent"

_HEAD = "run_id, name, experiment, model, epoch_ms(started), status, evals, parent_id"
# One spelling for equal numbers. Beyond 2**53, a double no longer tells whole numbers apart.
_CANONICAL = (
    """CASE WHEN abs(TRY_CAST({0} AS DOUBLE)) < 9e15 THEN TRY_CAST({0} AS DOUBLE)::VARCHAR ELSE {0} END"""
)


@dataclass(frozen=True, slots=True)
class RunGroup:
    """Runs that share a value or a parent.

    Attributes:
        key: The value, or the parent's id. None for the runs that have none.
        label: The value, or the parent's name.
        runs: How many pass the filters, on any page.
    """

    key: str | None
    label: str | None
    runs: int


@dataclass(frozen=True, slots=True)
class RunRow:
    """`values` has, by the names asked for, a param's or tag's text, a metric's last value, or None."""

    run_id: str
    name: str
    experiment: str
    model: str | None
    started: datetime
    status: str
    evals: int
    parent_id: str | None
    values: Mapping[str, str | float | None]
    group: RunGroup | None


@dataclass(frozen=True, slots=True)
class RunTable:
    """One page. No rule has been applied to it: `load` the `series` of its runs to compare them.

    Attributes:
        total: How many runs pass the filters.
        series: The series of each metric column, among those runs.
        groups: Every group in order, also those on other pages.
    """

    rows: Sequence[RunRow]
    total: int
    series: Mapping[str, ResultKey]
    groups: Sequence[RunGroup]


@dataclass(frozen=True, slots=True)
class ParamSummary:
    """A param or tag among some runs.

    Attributes:
        runs: How many have it.
        values: How many values it takes. 0.001 and 1e-3 are one.
        is_numeric: Whether every value is a number, but for `None`.
        example: One of its values.
    """

    key: str
    runs: int
    values: int
    is_numeric: bool
    example: str

    @property
    def varies(self) -> bool:
        return self.values > 1


def read_run_table(
    index: Index,
    chosen: Sql,
    names: Sequence[str],
    *,
    sort: str | None,
    descending: bool,
    group_by: str | None,
    limit: int | None,
    offset: int,
) -> RunTable:
    if offset < 0 or (limit or 0) < 0:
        raise EvalcoreError("A page's limit and offset cannot be negative.")
    finder, sort_name = Columns(index), sort or "started"
    columns = {
        name: _narrowed(index, finder.find(name), chosen) for name in dict.fromkeys([*names, sort_name])
    }
    aliases = {name: f"c{number}" for number, name in enumerate(columns)}
    cells = [_cell(column) for column in columns.values()] + [_group_cell(finder, group_by)]
    selected = ", ".join(
        f"{text} AS {alias}" for (text, _), alias in zip(cells, [*aliases.values(), "g"], strict=True)
    )
    by_parent = group_by == PARENT
    group_key = "g" if by_parent else _CANONICAL.format("g")
    order = _order(columns[sort_name], aliases[sort_name], descending or sort is None)
    if by_parent:
        order = f"run_id = g DESC, {order}"
    # One statement, so that the page and its counts are of one moment.
    statement = f"""
        WITH cells AS (SELECT run_id, name, experiment, model, started, status, evals, parent_id, {selected}
                       FROM cache.shown_runs r WHERE {chosen[0]}),
             keyed AS MATERIALIZED (SELECT *, {group_key} AS k FROM cells),
             groups AS (SELECT k, min(g) AS value, count(*) AS runs, max(started) AS latest
                        FROM keyed GROUP BY k),
             ranked AS (SELECT k, value, runs, row_number() OVER (ORDER BY {_group_order(group_by)}) AS place
                        FROM groups),
             page AS (SELECT {_HEAD}, place, {", ".join(aliases.values())},
                             row_number() OVER (ORDER BY place, {order}, started DESC, run_id) AS line
                      FROM keyed JOIN ranked ON keyed.k IS NOT DISTINCT FROM ranked.k
                      ORDER BY line LIMIT ? OFFSET ?)
        SELECT (SELECT list(page ORDER BY line) FROM page),
               (SELECT list((value, p.name, runs) ORDER BY place)
                FROM ranked LEFT JOIN cache.runs p ON p.run_id = value)"""
    parameters = [*(value for _, values in cells for value in values), *chosen[1], limit, offset]
    ((page, counted),) = index.fetch(statement, parameters)
    groups = [
        RunGroup(value, (parent or short_id(value)) if value and by_parent else value, runs)
        for value, parent, runs in counted or ()
    ]
    rows = []
    for row in page or ():
        run_id, name, experiment, model, started, status, evals, parent_id, place, *_ = row.values()
        values = {column: row[aliases[column]] for column in names}
        head = (run_id, name, experiment, model, as_datetime(started), status, evals, parent_id)
        rows.append(RunRow(*head, values, groups[place - 1] if group_by else None))
    series = {name: columns[name].series[0][0] for name in names if columns[name].series}
    return RunTable(rows, sum(group.runs for group in groups), series, groups if group_by else [])


def summarise_pairs(index: Index, kind: str, chosen: Sql) -> list[ParamSummary]:
    """Each of the `params` or `tags` of some runs, by name."""
    statement = f"""
        SELECT key, sum(runs)::BIGINT, count(DISTINCT {_CANONICAL.format("value")}),
               bool_and(TRY_CAST(value AS DOUBLE) NOT NULL OR value = 'None') AND bool_or(value <> 'None'),
               min(value)
        FROM (SELECT pair.key AS key, pair.value AS value, count(*) AS runs
              FROM (SELECT unnest(map_entries({kind}::JSON::MAP(VARCHAR, VARCHAR))) AS pair
                    FROM cache.shown_runs WHERE {chosen[0]}) GROUP BY ALL)
        GROUP BY key ORDER BY key"""
    return [ParamSummary(*row) for row in index.fetch(statement, chosen[1])]


def _narrowed(index: Index, column: Column, chosen: Sql) -> Column:
    """A metric's one series among the chosen runs, as a column never mixes datasets."""
    if len(column.series) < 2:
        return column
    statement = f"""SELECT DISTINCT series FROM cache.results
                    WHERE run IN (SELECT run FROM cache.shown_runs WHERE {chosen[0]})"""
    used = {number for (number,) in index.fetch(statement, chosen[1])}
    series = tuple(each for each in column.series if used.intersection(each[1]))
    if len(series) > 1:
        choices = listed((repr(metric_column(key)) for key, _ in series), most=6)
        raise EvalcoreError(f"These runs have {column.key!r} in several series. Choose among {choices}.")
    return column._replace(series=series or column.series[:1])


def _cell(column: Column) -> Sql:
    if column.kind == "metrics":
        return f"(SELECT value FROM ({column.last_values()}) m WHERE m.run = r.run)", []
    return column.text()


def _group_cell(finder: Columns, group_by: str | None) -> Sql:
    if group_by is None:
        return "NULL::VARCHAR", []
    if group_by == PARENT:  # A run that has children heads their group.
        return "CASE WHEN run_id IN (SELECT parent_id FROM cache.runs) THEN run_id ELSE parent_id END", []
    column = finder.find(group_by)
    if column.kind == "metrics":
        raise EvalcoreError(
            f"Runs are grouped by a param, a tag or `{PARENT}`, and {group_by!r} is a metric."
        )
    return column.text()


def _group_order(group_by: str | None) -> str:
    return (
        "k IS NULL, latest DESC, k"
        if group_by == PARENT
        else "TRY_CAST(k AS DOUBLE) NULLS LAST, k NULLS LAST"
    )


def _order(column: Column, alias: str, descending: bool) -> str:
    """Numbers, then other text and NaN, then the runs that lack it, whichever way it is sorted."""
    way = f"{'DESC' if descending else 'ASC'} NULLS LAST"
    if column == Column("attribute", "started"):
        return f"started {way}"
    return f"nullif(TRY_CAST({alias} AS DOUBLE), 'NaN'::DOUBLE) {way}, lower({alias}::VARCHAR) {way}"

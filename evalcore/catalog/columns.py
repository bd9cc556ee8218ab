"""The names that a filter or a table of runs may use: `lr`, `params.lr`, `tags.owner`, `metrics.loss`."""

import difflib
from functools import cached_property
from typing import Literal, NamedTuple

from evalcore._util.text import listed
from evalcore.catalog.index import Index
from evalcore.errors import EvalcoreError
from evalcore.result import ResultKey
from evalcore.tracking.format.documents import storable

ATTRIBUTES = ("name", "model", "experiment", "status", "run_id", "parent_id", "started", "evals")

#: A piece of SQL, and its parameters.
Sql = tuple[str, list[object]]

_PREFIXES = {"params": "params", "param": "params", "tags": "tags", "tag": "tags"} | dict.fromkeys(
    ("metrics", "metric"), "metrics"
)


class Column(NamedTuple):
    """Something that a run may have. `series` has each series of a metric's name, with its numbers."""

    kind: Literal["attribute", "params", "tags", "metrics"]
    key: str
    series: tuple[tuple[ResultKey, tuple[int, ...]], ...] = ()

    def text(self) -> Sql:
        """An attribute, param or tag of a row of `cache.shown_runs`."""
        if self.kind == "attribute":
            return f"{self.key}::VARCHAR", []
        # As a JSON pointer, since a bare key that starts with $ or / would be read as a path.
        return f"({self.kind} ->> ?)", ["/" + self.key.replace("~", "~0").replace("/", "~1")]

    def last_values(self) -> str:
        """A query for `run` and `value`: each series of this metric, at its last step."""
        numbers = ", ".join(str(number) for _, each in self.series for number in each)
        return f"""SELECT run, first(value ORDER BY step DESC NULLS LAST) AS value
                   FROM cache.results JOIN cache.series USING (series) WHERE series IN ({numbers})
                   GROUP BY run, dataset, metric, variant"""


def metric_column(key: ResultKey) -> str:
    """The name of exactly this series."""
    return f"metrics.{key}"


class Columns:
    """Finds what a name means in the whole store. A bare one is an attribute, a param, a metric or a tag."""

    def __init__(self, index: Index) -> None:
        self._index = index

    def find(self, name: str) -> Column:
        name = storable(name)
        prefix, dot, rest = name.partition(".")
        if name in ATTRIBUTES:
            return Column("attribute", name)
        tries = [(_PREFIXES[prefix], rest)] if dot and prefix in _PREFIXES else []
        for kind, key in (*tries, ("params", name), ("metrics", name), ("tags", name)):
            if found := self._metric(key) if kind == "metrics" else self._pair(kind, key):
                return found
        known = {*ATTRIBUTES, *(key.metric for key, *_ in self._series)}
        for kind in ("params", "tags"):
            keys = self._index.fetch(f"SELECT DISTINCT unnest(json_keys({kind})) FROM cache.shown_runs")
            known.update(key for (key,) in keys)
        close = difflib.get_close_matches((rest if tries else name)[:250], known, n=3)
        advice = f" The closest names are {listed(map(repr, close))}." if close else ""
        raise EvalcoreError(f"No run has a param, metric or tag named {name!r}.{advice}")

    def _pair(self, kind: str, key: str) -> Column | None:
        column = Column("params" if kind == "params" else "tags", key)
        text, parameters = column.text()
        statement = f"SELECT 1 FROM cache.runs WHERE {text} NOT NULL LIMIT 1"
        return column if self._index.fetch(statement, parameters) else None

    def _metric(self, name: str) -> Column | None:
        found: dict[ResultKey, list[int]] = {}
        for key, number, logged_as in self._series:
            if name in (key.metric, logged_as, str(key)):
                found.setdefault(key, []).append(number)
        series = tuple((key, tuple(numbers)) for key, numbers in sorted(found.items()))
        return Column("metrics", name, series) if found else None

    @cached_property
    def _series(self) -> list[tuple[ResultKey, int, str | None]]:
        statement = "SELECT series, logged_as, dataset, metric, variant FROM cache.series"
        return [
            (ResultKey(*key), number, logged_as) for number, logged_as, *key in self._index.fetch(statement)
        ]

"""Stored runs as rows of the catalog's tables."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import pyarrow as pa

from evalcore.catalog.tables import SCHEMAS
from evalcore.protocol import CONDITION_FIELDS, PROTOCOL_FIELDS, Setting
from evalcore.tracking.plain import PlainReader
from evalcore.tracking.reading import Contents, read_contents, run_name, within_calendar
from evalcore.tracking.records import Measurement, Series
from evalcore.tracking.redaction import redact_values
from evalcore.tracking.reviews import review_problems
from evalcore.tracking.schema import ORIGIN_TAG, REVIEWS_TAG
from evalcore.tracking.stored_run import StoredRun

_Labels = tuple[str | None, ...]
_params_encoder = msgspec.json.Encoder(order="deterministic")


class _Numbering:
    """Gives each distinct row of labels a number, so that a result's row holds no text."""

    def __init__(self, rows: Iterable[Sequence[Any]]) -> None:
        self._numbers: dict[_Labels, int] = {tuple(labels): number for number, *labels in rows}
        self._new: list[tuple[Any, ...]] = []

    def number(self, labels: _Labels) -> int:
        if labels not in self._numbers:
            self._numbers[labels] = len(self._numbers)
            self._new.append((self._numbers[labels], *labels))
        return self._numbers[labels]

    def take_new(self) -> list[tuple[Any, ...]]:
        new, self._new = self._new, []
        return new


class RowMaker:
    """Continues from the rows that the tables already have."""

    def __init__(
        self, plain: PlainReader, *, series: Iterable[Any], conditions: Iterable[Any], last_run: int
    ) -> None:
        self._plain = plain
        self._series, self._conditions = _Numbering(series), _Numbering(conditions)
        self._last_run = last_run
        self._series_number = functools.lru_cache(maxsize=2**14)(self._number_series)

    def tables(self, runs: Iterable[StoredRun]) -> dict[str, pa.Table]:
        """The rows to add to each table."""
        heads: list[tuple[Any, ...]] = []
        owners: list[int] = []
        measurements: list[Measurement] = []
        for run in runs:
            self._last_run += 1
            contents = read_contents(run, self._plain)
            heads.append((self._last_run, *_describe(run, contents)))
            owners += [self._last_run] * len(contents.measurements)
            measurements += contents.measurements
        results = self._results(owners, measurements)
        return {
            "runs": as_table("runs", heads),
            "series": as_table("series", self._series.take_new()),
            "conditions": as_table("conditions", self._conditions.take_new()),
            "results": results,
        }

    def _results(self, owners: list[int], measurements: list[Measurement]) -> pa.Table:
        """A column at a time, which is several times as fast as a row at a time."""
        entries = [each.entry for each in measurements]
        conditions: list[int] = []
        for shared, repeats in itertools.groupby([each.conditions for each in measurements]):
            conditions += [self._conditions.number(_labels(shared, CONDITION_FIELDS))] * len(list(repeats))
        columns = {
            "run": owners,
            "series": list(map(self._series_number, [each.series for each in measurements])),
            "conditions": conditions,
            "step": [entry.step for entry in entries],
            "n": [entry.n for entry in entries],
            "value": [entry.value for entry in entries],
            "stderr": [entry.stderr for entry in entries],
            "low": [entry.low for entry in entries],
            "high": [entry.high for entry in entries],
            "seed": [None if entry.seed is None else str(entry.seed) for entry in entries],
            "split": [entry.split for entry in entries],
        }
        return pa.table(columns, schema=SCHEMAS["results"])

    def _number_series(self, series: Series) -> int:
        described = (series.definition.label, series.definition.direction.value)
        return self._series.number((*series.key, *described, *_labels(series.protocol, PROTOCOL_FIELDS)))


def as_table(name: str, rows: Sequence[Sequence[Any]]) -> pa.Table:
    schema = SCHEMAS[name]
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()


def _describe(run: StoredRun, contents: Contents) -> tuple[Any, ...]:
    holds_reviews = REVIEWS_TAG in run.tags
    return (
        run.run_id,
        run_name(run),
        run.experiment_id,
        contents.model,
        run.status,
        run.tags.get(ORIGIN_TAG),
        _params_encoder.encode(redact_values(run.params)),
        within_calendar(run.started),
        len(contents.measurements),
        review_problems(run) if holds_reviews else contents.problems,
        holds_reviews,
    )


def _labels(settings: Mapping[str, Setting], fields: tuple[str, ...]) -> _Labels:
    return tuple([settings[field].label if field in settings else None for field in fields])

"""Stored runs as rows of the catalog's tables."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import pyarrow as pa

from evalcore.catalog.tables import SCHEMAS
from evalcore.protocol import CONDITION_FIELDS, PROTOCOL_FIELDS, Setting
from evalcore.tracking.plain import PlainReader
from evalcore.tracking.reading import read_contents, run_name, within_calendar
from evalcore.tracking.records import Series
from evalcore.tracking.redaction import redact_values
from evalcore.tracking.reviews import review_problems
from evalcore.tracking.schema import ORIGIN_TAG, REVIEWS_TAG
from evalcore.tracking.stored_run import StoredRun

_Labels = tuple[str | None, ...]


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
        heads, entries = [], []
        results: dict[str, list[Any]] = {"run": [], "series": [], "conditions": []}
        for run in runs:
            self._last_run += 1
            contents = read_contents(run, self._plain)
            found, holds_reviews = contents.measurements, REVIEWS_TAG in run.tags
            heads.append(
                (
                    self._last_run,
                    run.run_id,
                    run_name(run),
                    run.experiment_id,
                    contents.model,
                    run.status,
                    run.tags.get(ORIGIN_TAG),
                    msgspec.json.encode(redact_values(run.params), order="deterministic"),
                    within_calendar(run.started),
                    len(found),
                    review_problems(run) if holds_reviews else contents.problems,
                    holds_reviews,
                )
            )
            if found:
                series, conditions, run_entries = zip(*found, strict=True)
                distinct = {id(each): each for each in conditions}
                numbers = {
                    key: self._conditions.number(_labels(each, CONDITION_FIELDS))
                    for key, each in distinct.items()
                }
                results["run"] += [self._last_run] * len(found)
                results["series"] += map(self._series_number, series)
                results["conditions"] += map(numbers.__getitem__, map(id, conditions))
                entries += run_entries
        results |= {
            "step": [entry.step for entry in entries],
            "n": [entry.n for entry in entries],
            "value": [entry.value for entry in entries],
            "stderr": [entry.stderr for entry in entries],
            "low": [entry.low for entry in entries],
            "high": [entry.high for entry in entries],
            "seed": [None if entry.seed is None else str(entry.seed) for entry in entries],
            "split": [entry.split for entry in entries],
        }
        return {
            "runs": as_table("runs", heads),
            "series": as_table("series", self._series.take_new()),
            "conditions": as_table("conditions", self._conditions.take_new()),
            "results": pa.table(results, SCHEMAS["results"]),
        }

    def _number_series(self, series: Series) -> int:
        described = (series.definition.label, series.definition.direction.value)
        return self._series.number((*series.key, *described, *_labels(series.protocol, PROTOCOL_FIELDS)))


def as_table(name: str, rows: Sequence[Sequence[Any]]) -> pa.Table:
    schema = SCHEMAS[name]
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()


def _labels(settings: Mapping[str, Setting], fields: tuple[str, ...]) -> _Labels:
    return tuple([settings[field].label if field in settings else None for field in fields])

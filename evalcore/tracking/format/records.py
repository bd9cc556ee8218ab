"""Results to documents, and back."""

import functools
import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import msgspec

from evalcore.errors import EvalcoreError
from evalcore.evidence import Evidence
from evalcore.protocol import Setting, digest
from evalcore.result import Metric, Result, ResultKey
from evalcore.run import Run
from evalcore.tracking.format.documents import (
    FORMAT,
    NO_DETAILS,
    ResultsDocument,
    SeriesDocument,
    StoredResult,
    StoredSeries,
    StoredSetting,
    UnreadableError,
    decode,
    decode_setting,
    embedded,
    encode,
    restored_details,
    stored_details,
)

T = TypeVar("T")


@dataclass(frozen=True, eq=False, slots=True)
class Series:
    """What was measured and how. One object serves every result that shares it."""

    key: ResultKey
    definition: Metric
    protocol: Mapping[str, Setting]


class StoredMeasurement(msgspec.Struct, gc=False):
    """A stored result in a form that is cheap to make by the million."""

    series: Series
    conditions: Mapping[str, Setting]
    entry: StoredResult
    logged: int = 0
    other_settings: msgspec.Raw = NO_DETAILS

    def result(self, evidence: Evidence | None = None) -> Result:
        series, entry = self.series, self.entry
        return Result(
            definition=series.definition,
            dataset=series.key.dataset,
            variant=series.key.variant,
            protocol=dict(series.protocol),
            conditions=dict(self.conditions),
            other_settings=_read_details(self.other_settings) if self.other_settings else {},
            step=entry.step,
            seed=entry.seed,
            split=entry.split,
            value=entry.value,
            stderr=entry.stderr,
            low=entry.low,
            high=entry.high,
            n=entry.n,
            method=entry.method,
            caption=entry.caption,
            notes=entry.notes,
            details=_read_details(entry.details),
            evidence=evidence,
            logged=self.logged,
        )


class Record(NamedTuple):
    """The two documents that hold the results of one call to `log`."""

    series: str
    results: str


def write_record(
    run: Run,
    evidence_files: Sequence[str | None],
    sums_files: Mapping[str, str] | None = None,
    *,
    replaces: bool = False,
) -> Record:
    """Encode a run's results, given the name of each one's evidence file, and by that its file of sums."""
    metrics: list[Metric] = []
    settings: list[StoredSetting] = []
    series: list[StoredSeries] = []
    conditions: list[dict[str, StoredSetting]] = []
    others: list[msgspec.Raw] = []
    entries = []
    for result, file in zip(run.results, evidence_files, strict=True):
        described = StoredSeries(
            dataset=result.dataset,
            metric=_place(result.definition, metrics),
            variant=result.variant,
            protocol={name: _place(stored, settings) for name, stored in _stored(result.protocol).items()},
        )
        entry = _entry(
            result, _place(described, series), _place(_stored(result.conditions), conditions), file
        )
        entry.sums = sums_files.get(file) if sums_files and file else None
        if result.other_settings:
            entry.other_settings = _place(embedded(stored_details(result.other_settings)), others)
        entries.append(entry)
    shared = encode(SeriesDocument(format=FORMAT, metrics=metrics, settings=settings, series=series))
    own = ResultsDocument(
        format=FORMAT,
        series=digest(shared),
        model=run.model,
        provenance={str(name): str(value) for name, value in run.provenance.items()},
        conditions=[
            {name: embedded(msgspec.to_builtins(stored)) for name, stored in each.items()}
            for each in conditions
        ],
        other_settings=others,
        results=entries,
        replaces=replaces,
    )
    record = Record(shared, encode(own))
    try:
        read_record(decode(record.results, ResultsDocument), record.series)
    except UnreadableError as error:
        raise EvalcoreError(f"These results cannot be stored: their record {error}.") from None
    return record


def read_record(
    document: ResultsDocument, series_text: str | None, logged: int = 0
) -> list[StoredMeasurement]:
    """The results in a document, given the text of the series document that it names."""
    if series_text is None:
        raise UnreadableError("has lost the tag that describes its protocol")
    try:
        series = _read_series(series_text)
        conditions = [
            {name: decode_setting(bytes(text)) for name, text in each.items()} for each in document.conditions
        ]
        others = document.other_settings
        return [
            StoredMeasurement(
                series[entry.series],
                conditions[entry.conditions],
                entry,
                logged,
                NO_DETAILS if entry.other_settings is None else others[entry.other_settings],
            )
            for entry in document.results
        ]
    except IndexError:
        raise UnreadableError("is damaged (it refers to something that it does not hold)") from None


def restored_settings(stored: Mapping[str, StoredSetting]) -> dict[str, Setting]:
    return {name: setting.restored() for name, setting in stored.items()}


@functools.lru_cache(maxsize=1024)
def _read_series(text: str) -> list[Series]:
    document = decode(text, SeriesDocument)
    settings = [setting.restored() for setting in document.settings]
    return [
        Series(
            ResultKey(series.dataset, document.metrics[series.metric].name, series.variant),
            document.metrics[series.metric],
            {name: settings[index] for name, index in series.protocol.items()},
        )
        for series in document.series
    ]


def _read_details(text: msgspec.Raw) -> dict[str, Any]:
    """Details only add to a result, so one whose details are damaged is still shown."""
    with suppress(msgspec.DecodeError, RecursionError):
        if text and isinstance(details := msgspec.json.decode(text), dict):
            is_plain = b"$float" not in bytes(text)
            if is_plain or isinstance(details := restored_details(details), dict):
                return details
    return {}


def _entry(result: Result, series: int, conditions: int, evidence: str | None) -> StoredResult:
    stderr, low, high = (None if x is None else float(x) for x in (result.stderr, result.low, result.high))
    step, seed, n = (None if x is None else operator.index(x) for x in (result.step, result.seed, result.n))
    return StoredResult(
        series=series,
        conditions=conditions,
        step=step,
        seed=seed,
        split=result.split,
        value=float(result.value),
        stderr=stderr,
        low=low,
        high=high,
        n=n,
        method=result.method,
        caption=result.caption,
        notes=tuple(result.notes),
        details=embedded(stored_details(result.details)) if result.details else NO_DETAILS,
        evidence=evidence,
    )


def _stored(settings: Mapping[str, Setting]) -> dict[str, StoredSetting]:
    return {name: StoredSetting.of(Setting.of(setting)) for name, setting in settings.items()}


def _place(item: T, items: list[T]) -> int:
    """Where an item is in a list, to which it is added if it is new."""
    try:
        return items.index(item)
    except ValueError:
        items.append(item)
        return len(items) - 1

"""Format version 1, as docs/storage.md specifies it: JSON documents, kept in a run's tags.

Keys may be added, but never renamed or removed. A document's first part is in the tag named after it, and
further parts are in `NAME.1`, `NAME.2` and so on. The first part is written last, so it is the commit marker:
parts without it are ignored.
"""

from __future__ import annotations

import functools
import json
import math
import re
import secrets
import time
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Raw

from evalcore._util.text import encodable, spell_non_finite
from evalcore.analysis.table_spec import TableSpec
from evalcore.errors import EvalcoreError
from evalcore.protocol import Setting
from evalcore.result import Direction, Metric

FORMAT = 1
PREFIX = "evalcore."
TAG_LIMIT = 5000  # Servers up to MLflow 2.16 cut a longer tag, with no error.

_NAME = re.compile(r"evalcore\.([a-z]+)\.([0-9a-f-]+)")

T = TypeVar("T", bound="Document")

SERIES, RESULTS, DECLARATION, NOTE, FROZEN = "series", "results", "declared", "note", "frozen"
CRITERIA, PROMOTION, TABLE = "criteria", "promoted", "table"
SERIES_PREFIX, DECLARATION_PREFIX = f"{PREFIX}{SERIES}.", f"{PREFIX}{DECLARATION}."

ORIGIN_TAG = "evalcore.origin"
UPDATED_TAG = "evalcore.updated"
WRITER_TAG = "evalcore.writer"
REVIEWS_TAG = "evalcore.reviews"
BASELINE_TAG = "mlflow.evaluation.baselineRunId"
METRIC_PREFIX = "evalcore/"

NO_DETAILS = Raw()

Index = Annotated[int, Meta(ge=0)]
Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Milliseconds = Annotated[int, Meta(ge=0, le=10**14)]


class Part(msgspec.Struct, omit_defaults=True, gc=False):
    """A JSON object of the stored format. Keys that hold their default are left out."""


class Document(Part):
    format: int


class UnreadableError(Exception):
    """A document that is damaged or of a newer format. The message completes "This record ..."."""


def now_in_milliseconds() -> int:
    return time.time_ns() // 10**6


def new_id() -> str:
    """The time in milliseconds, by which documents are ordered, and a random part."""
    return f"{now_in_milliseconds():013d}-{secrets.token_hex(6)}"


def moved_after(identifier: str, others: Iterable[str]) -> str:
    """The same id at a time after all these others, even if their writers' clocks ran ahead."""
    later = (int(other[:13]) + 1 for other in others if other[:13].isdecimal())
    return f"{max([int(identifier[:13]), *later]):013d}{identifier[13:]}"


def random_part(identifier: str) -> str:
    """What stays of an id when it is moved."""
    return identifier[13:]


def encode(document: Document) -> str:
    """Compact JSON, which any database can hold."""
    return _compact(_plain(msgspec.to_builtins(document, builtin_types=[msgspec.Raw])))


def embedded(value: object) -> msgspec.Raw:
    """A value as the JSON that a reader may leave unparsed."""
    return msgspec.Raw(_compact(value))


def storable(text: str) -> str:
    """Text without what databases refuse: NUL, and the surrogates left by undecodable file names."""
    return encodable(text).replace("\0", "\ufffd")


def decode(text: str, kind: type[T]) -> T:
    """Read and check a document."""
    try:
        document: T = _decoder(kind).decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        if kind is not Document:
            decode(text, Document)  # A newer format explains the error better than its details do.
        raise UnreadableError(f"is damaged ({error})") from None
    if document.format != FORMAT:
        raise UnreadableError(f"is in format {document.format}, which needs a newer evalcore")
    return document


@functools.lru_cache(maxsize=1024)
def decode_setting(text: bytes) -> Setting:
    """Read and check a setting that its document left unparsed."""
    try:
        stored: StoredSetting = _decoder(StoredSetting).decode(text)
        return stored.restored()
    except (msgspec.DecodeError, RecursionError) as error:
        raise UnreadableError(f"is damaged ({error}, in a condition)") from None


def as_tags(kind: str, identifier: str, text: str) -> dict[str, str]:
    """The tags that hold a document, with its commit marker last."""
    name = f"{PREFIX}{kind}.{identifier}"
    first, *rest = (text[start : start + TAG_LIMIT] for start in range(0, len(text), TAG_LIMIT))
    return {f"{name}.{number}": part for number, part in enumerate(rest, 1)} | {name: first}


def from_tags(tags: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """The committed documents among these tags, by kind and then by id, oldest first."""
    found: dict[str, dict[str, str]] = {}
    for kind, identifier, name in sorted(filter(None, map(_document_named, tags))):
        parts = [tags[name]]
        while (part := tags.get(f"{name}.{len(parts)}")) is not None:
            parts.append(part)
        found.setdefault(kind, {})[identifier] = _shared_text(*parts) if kind == SERIES else "".join(parts)
    return found


@functools.lru_cache(maxsize=1024)
def _document_named(tag: str) -> tuple[str, str, str] | None:
    return (named[1], named[2], tag) if (named := _NAME.fullmatch(tag)) else None


@functools.lru_cache(maxsize=1024)
def _shared_text(*parts: str) -> str:
    """One object for what many runs repeat, so that it is hashed once."""
    return "".join(parts)


@functools.cache
def _decoder(kind: type[Part]) -> msgspec.json.Decoder[Any]:
    # Not strict, so that "NaN", "Infinity" and "-Infinity" are read as numbers.
    return msgspec.json.Decoder(kind, strict=False)


def _compact(value: object) -> str:
    return storable(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return spell_non_finite(value)
    return json.loads(bytes(value)) if isinstance(value, msgspec.Raw) else value


class StoredSetting(Part, kw_only=True):
    label: str
    fingerprints: tuple[str, ...] = ()
    details: dict[str, Any] = {}
    declared: bool = False

    @classmethod
    def of(cls, setting: Setting) -> StoredSetting:
        return cls(
            label=str(setting.label),
            fingerprints=tuple(setting.fingerprints),
            details=stored_details(setting.details),
            declared=setting.declared,
        )

    def restored(self) -> Setting:
        details = self.details and restored_details(self.details)
        return Setting(self.label, self.fingerprints, details, self.declared)


class StoredSeries(Part, kw_only=True):
    dataset: str
    metric: Index
    variant: str = ""
    protocol: dict[str, Index]


class SeriesDocument(Document, kw_only=True):
    """What was measured and how. Runs of one evaluation suite repeat it exactly, so it is read only once."""

    metrics: list[Metric]
    settings: list[StoredSetting]
    series: list[StoredSeries]


class StoredResult(Part, kw_only=True):
    """One result's numbers."""

    series: Index
    conditions: Index = 0
    other_settings: Index | None = None
    step: Integer | None = None
    seed: int | None = None
    split: str | None = None
    value: float
    stderr: float | None = None
    low: float | None = None
    high: float | None = None
    n: Integer | None = None
    method: str = ""
    caption: str = ""
    notes: tuple[str, ...] = ()
    details: Raw = NO_DETAILS  # left unparsed until the result is asked for
    evidence: str | None = None
    sums: str | None = None


class ResultsDocument(Document, kw_only=True):
    """The results of one call to `log`."""

    series: str
    model: str | None = None
    provenance: dict[str, str]
    conditions: list[dict[str, Raw]]  # each a StoredSetting, which most runs repeat from others
    other_settings: list[Raw] = []  # left unparsed, as details are
    results: list[StoredResult]
    replaces: bool = False  # whether it takes the place of what was imported into the run before


class DeclarationDocument(Document, kw_only=True):
    settings: dict[str, StoredSetting]
    dataset: str | None = None
    metric: str | None = None
    author: str
    batch: str | None = None  # the same in every run that it was declared for at once
    undoes: str | None = None
    whole_experiment: bool = False


class NoteDocument(Document, kw_only=True):
    text: str
    author: str
    written: Milliseconds
    week: str | None = None
    run: str | None = None
    decision: str | None = None
    reference: str | None = None
    subject: str | None = None


class CriteriaDocument(Document, kw_only=True):
    improve: list[str] = []
    guardrails: dict[str, str] = {}
    directions: dict[str, Direction] = {}
    author: str
    written: Milliseconds


class PromotionDocument(Document, kw_only=True):
    reference: str
    steps: list[int | None]
    name: str
    replaces: str | None = None
    week: str | None = None
    standing: str | None = None
    text: str = ""
    author: str
    written: Milliseconds


class TableDocument(Document, kw_only=True):
    name: str
    table: TableSpec | None = None  # None withdraws the name
    content: str = ""
    author: str
    written: Milliseconds


class FrozenDocument(Document, kw_only=True):
    title: str
    author: str
    written: Milliseconds
    week: str
    file: str


def stored_details(details: Any) -> Any:
    """Free-form values as strict JSON, in which a number that is not finite stays a number."""
    if isinstance(details, Mapping):
        return {str(name): stored_details(item) for name, item in details.items()}
    if isinstance(details, list | tuple):
        return [stored_details(item) for item in details]
    if hasattr(details, "tolist"):
        return stored_details(details.tolist())
    if isinstance(details, float) and not math.isfinite(details):
        return {"$float": json.dumps(details)}
    if details is None or isinstance(details, str | int | float):
        return details
    raise EvalcoreError(f"Details hold text, numbers, lists and dicts, but got a {type(details).__name__}.")


def restored_details(details: Any) -> Any:
    if isinstance(details, dict):
        if details.get("$float") in ("NaN", "Infinity", "-Infinity") and len(details) == 1:
            return float(details["$float"])
        return {name: restored_details(item) for name, item in details.items()}
    return [restored_details(item) for item in details] if isinstance(details, list) else details

"""Format version 1, as docs/storage.md specifies it. Keys may be added, but never renamed or removed."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta, Raw

from evalcore.errors import EvalcoreError
from evalcore.protocol import Setting
from evalcore.result import Metric
from evalcore.tracking.format.documents import Document, Part

SERIES, RESULTS, DECLARATION, NOTE, FROZEN = "series", "results", "declared", "note", "frozen"

ORIGIN_TAG = "evalcore.origin"
UPDATED_TAG = "evalcore.updated"
REVIEWS_TAG = "evalcore.reviews"
BASELINE_TAG = "mlflow.evaluation.baselineRunId"
METRIC_PREFIX = "evalcore/"

NO_DETAILS = Raw()

Index = Annotated[int, Meta(ge=0)]
Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Milliseconds = Annotated[int, Meta(ge=0, le=10**14)]


class StoredSetting(Part, kw_only=True):
    label: str
    fingerprints: tuple[str, ...] = ()
    details: dict[str, Any] = {}  # noqa: RUF012  (msgspec copies an empty default)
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


class ResultsDocument(Document, kw_only=True):
    """The results of one call to `log`."""

    series: str
    model: str | None = None
    provenance: dict[str, str]
    conditions: list[dict[str, StoredSetting]]
    results: list[StoredResult]


class DeclarationDocument(Document, kw_only=True):
    settings: dict[str, StoredSetting]
    dataset: str | None = None
    metric: str | None = None
    author: str


class NoteDocument(Document, kw_only=True):
    text: str
    author: str
    written: Milliseconds
    week: str | None = None
    run: str | None = None
    decision: str | None = None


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

"""Metrics of generated images: features, reference sets, and values at smaller sample sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from evalcore.comparison.families.base import BridgeCandidate, Family, Related, with_settings
from evalcore.comparison.settings import differing_counts, field_agrees, field_differs
from evalcore.comparison.verdicts import BridgeKind, Reason
from evalcore.inputs.images.storage import QUALITY_UNKNOWN, describe_storage, stored_differently
from evalcore.metrics.images.measurement import STORED_AS
from evalcore.protocol import Scheme, sample_count
from evalcore.result import Result, has_reference_set
from evalcore.stats.intervals import normal_estimate

if TYPE_CHECKING:
    from evalcore.comparison.pairing import Pairer

_OF_GENERATED = ("preprocessing", "scorer")


class Images(Family):
    follows_from: ClassVar = {
        Scheme.FEATURES: {"extractor", "preprocessing"},
        Scheme.MOMENTS: {"extractor", "preprocessing"},
    }

    def proven_equal(self, baseline: Result, candidate: Result, fields: set[str]) -> set[str]:
        schemes = Scheme.CONTENT, Scheme.FEATURES
        same = any(field_agrees(baseline, candidate, "reference", scheme) for scheme in schemes)
        return {"dataset"} if same else set()

    def proven_different(self, baseline: Result, candidate: Result) -> set[str]:
        """The generated images' compression. A reference is known by its pixels, whatever file held them."""
        return {field for field in _OF_GENERATED if _stored_differently(baseline, candidate, field)}

    def causes(
        self, baseline: Result, candidate: Result, fields: set[str], pairer: Pairer | None
    ) -> set[str]:
        if "extractor" in fields and all(map(_has_own_preprocessing, (baseline, candidate))):
            fields = fields - {"preprocessing"}
        return fields - {"dataset"} if "reference" in fields and has_reference_set(candidate) else fields

    def reason(self, baseline: Result, candidate: Result, field: str, *, use_evidence: bool) -> Reason | None:
        if not _stored_differently(baseline, candidate, field):
            return None
        named = field == "reference" or field_differs(baseline, candidate, field)
        images = "" if field == "reference" else "generated images "
        labels = (
            f"{side.protocol[field]}, " * named
            + f"{images}stored as {describe_storage(_storage(side, field))}"
            for side in (baseline, candidate)
        )
        return Reason(field, *labels)

    def caveats(self, baseline: Result, candidate: Result, fields: Sequence[str]) -> Iterator[str]:
        if "reference" in fields and has_reference_set(candidate) and not candidate.definition.unbiased_in_n:
            yield "The difference holds at these numbers of images."
        for field in _OF_GENERATED:
            if kinds := QUALITY_UNKNOWN & {*_storage(baseline, field)} & {*_storage(candidate, field)}:
                yield f"Both sets are stored as {min(kinds)}, at qualities that are assumed to be equal."

    def may_pair(self, result: Result) -> bool:
        """Against a reference, each side has images of its own."""
        return not has_reference_set(result)

    def bridges(
        self, baseline: Result, candidate: Result, fields: set[str], related: Related
    ) -> Iterator[BridgeCandidate]:
        if fields != {"sample_count"} or candidate.definition.unbiased_in_n:
            return
        if differing_counts(baseline, candidate) == {"generated"}:
            first, second = (
                {rung["n"]: rung for rung in side.details.get("ladder", ())} for side in (baseline, candidate)
            )
            if size := max(first.keys() & second.keys(), default=0):
                rungs = _at_rung(baseline, first[size]), _at_rung(candidate, second[size])
                yield BridgeCandidate(BridgeKind.SHARED_SIZE, f"both at {size:,} generated images", *rungs)


def _storage(result: Result, field: str) -> Mapping[str, float]:
    shares = result.protocol[field].details.get(STORED_AS) if field in result.protocol else None
    return shares if isinstance(shares, Mapping) else {}


def _stored_differently(baseline: Result, candidate: Result, field: str) -> bool:
    first, second = _storage(baseline, field), _storage(candidate, field)
    return bool(first and second) and stored_differently(first, second)


def _has_own_preprocessing(result: Result) -> bool:
    """Whether the preprocessing is simply the one that comes with the extractor."""
    return "preprocessing" in result.protocol and bool(result.protocol["preprocessing"].details.get("own"))


def _at_rung(result: Result, rung: Mapping[str, Any]) -> Result:
    counts = {**result.protocol["sample_count"].details, "generated": rung["n"]}
    found = normal_estimate(rung["value"], rung.get("stderr"), result.method)
    smaller = replace(result, n=rung["n"], caption="", details={}, evidence=None, **found._asdict())
    return with_settings(smaller, {"sample_count": sample_count(**counts)})

"""The one rule that decides whether two results may be compared."""

from __future__ import annotations

from dataclasses import dataclass

from evalcore.comparison.causes import causes_in_evidence, counted_masking
from evalcore.comparison.identity import (
    field_agrees,
    field_differs,
    fingerprints_agree,
    known_to_differ,
    partly_seen,
    same_content,
    same_setting,
)
from evalcore.comparison.verdicts import Reason, Verdict
from evalcore.protocol import CONDITION_FIELDS, PROTOCOL_FIELDS, Scheme, Setting
from evalcore.result import Result

# A fingerprint of each kind is bound to differ once one of these fields does. Causes are named, not these.
_FOLLOWS_FROM = {
    Scheme.TOKENS: {"tokenizer"},
    Scheme.FEATURES: {"extractor", "preprocessing"},
    Scheme.MOMENTS: {"extractor", "preprocessing"},
    Scheme.CLASS_COUNTS: {"sample_count"},
    Scheme.POSITIONS: {"dataset", "sample_count", "tokenizer"},
    Scheme.BYTE_SPANS: {"dataset", "sample_count"},
}
_CAUSES_FIRST = (
    "tokenizer",
    "extractor",
    "preprocessing",
    "sample_count",
    "context",
    "scorer",
    "reference",
    "dataset",
    "masking",
)


@dataclass(frozen=True, slots=True)
class RuleResult:
    """All that the rule finds between two results.

    Attributes:
        differing: Protocol fields that differ.
        changed: Conditions that changed.
        unknown: Protocol fields that either lacks, and conditions that only one has.
    """

    differing: tuple[Reason, ...]
    changed: tuple[Reason, ...]
    unknown: tuple[Reason, ...]

    @property
    def verdict(self) -> Verdict:
        if self.differing:
            return Verdict.INCOMPARABLE
        if len(self.changed) > 1:
            return Verdict.CONFOUNDED
        return Verdict.UNVERIFIED if self.unknown else Verdict.COMPARABLE

    @property
    def reasons(self) -> tuple[Reason, ...]:
        """What the verdict rests on."""
        return self.differing or (self.changed if len(self.changed) > 1 else self.unknown)


def apply_rule(baseline: Result, candidate: Result, *, use_evidence: bool = True) -> RuleResult:
    """Judge two results. Evidence never changes a verdict: it only tells a cause from its consequences."""
    unknown = [
        Reason.between(name, baseline.protocol.get(name), candidate.protocol.get(name))
        for name in open_fields_of(baseline, candidate)
        if name not in baseline.protocol or name not in candidate.protocol
    ]
    conditions = {*baseline.definition.condition_fields, *candidate.definition.condition_fields}
    changed = []
    for name in (name for name in CONDITION_FIELDS if name in conditions):
        first, second = baseline.conditions.get(name), candidate.conditions.get(name)
        if (first is None) != (second is None):
            unknown.append(Reason.between(name, first, second))
        elif name == "model":
            changed += _model_change(baseline, candidate)
        elif known_to_differ(first, second):
            changed.append(Reason.between(name, first, second))
    differing = protocol_differences(baseline, candidate, use_evidence=use_evidence)
    return RuleResult(tuple(differing), tuple(changed), tuple(unknown))


def protocol_differences(baseline: Result, candidate: Result, *, use_evidence: bool = True) -> list[Reason]:
    """The protocol fields that are known to differ, leaving out those that only follow from another."""
    if baseline.metric != candidate.metric:
        return [Reason("scorer", baseline.definition.label, candidate.definition.label)]
    if baseline.protocol == candidate.protocol:
        return []
    open_fields = open_fields_of(baseline, candidate)
    differing = {"tokenizer"} if "tokenizer" in open_fields and _retokenized(baseline, candidate) else set()
    for name in _CAUSES_FIRST:
        first, second = baseline.protocol.get(name), candidate.protocol.get(name)
        hidden = partly_seen(baseline, candidate) if name == "dataset" else set()
        excused = {scheme for scheme, causes in _FOLLOWS_FROM.items() if causes & differing} | hidden
        if name in open_fields and first and second and _differs(name, first, second, excused):
            differing.add(name)
    if "extractor" in differing and all(map(_has_own_preprocessing, (baseline, candidate))):
        differing.discard("preprocessing")
    if "reference" in differing:
        differing.discard("dataset")
    if not (use_evidence and differing):
        return [_difference(name, baseline, candidate) for name in PROTOCOL_FIELDS if name in differing]
    causes = causes_in_evidence(baseline, candidate, differing)
    return [
        (counted_masking(baseline, candidate) if name == "masking" else None)
        or _difference(name, baseline, candidate)
        for name in PROTOCOL_FIELDS
        if name in causes
    ]


def same_dataset(baseline: Result, candidate: Result) -> bool:
    """Whether two results are known to be about the same data, whatever they call it."""
    first, second = baseline.protocol.get("dataset"), candidate.protocol.get("dataset")
    return "dataset" not in open_fields_of(baseline, candidate) or bool(
        first and second and same_setting(first, second)
    )


def open_fields_of(baseline: Result, candidate: Result) -> list[str]:
    """The protocol fields that the metric depends on, less those that other content proves equal."""
    needed = {*baseline.definition.protocol_fields, *candidate.definition.protocol_fields}
    if "tokenizer" in needed and field_agrees(baseline, candidate, "dataset", Scheme.TOKENS):
        needed -= {"dataset", "tokenizer"}
    if any(
        field_agrees(baseline, candidate, "reference", scheme) for scheme in (Scheme.CONTENT, Scheme.FEATURES)
    ):
        needed -= {"dataset"}
    return [name for name in PROTOCOL_FIELDS if name in needed]


def _differs(name: str, first: Setting, second: Setting, excused: set[Scheme]) -> bool:
    """Whether one field differs in its own right, when the `excused` fingerprints have another cause."""
    if first == second:
        return False
    same = same_content(first, second, excused=excused)
    if same is not None:
        return not same
    # A label that was made from the content follows the same cause. A name that the user gave does not.
    follows = any(fingerprints_agree(first, second, scheme) is False for scheme in excused)
    named = name == "dataset" and not (first.details.get("unnamed") or second.details.get("unnamed"))
    return first.label != second.label and (named or not follows)


def _retokenized(baseline: Result, candidate: Result) -> bool:
    """Whether one text became other tokens, and not because a context added some to one tokenizer's."""
    same_text = field_agrees(baseline, candidate, "dataset", Scheme.CONTENT)
    if not same_text or field_agrees(baseline, candidate, "dataset", Scheme.TOKENS) is not False:
        return False
    if partly_seen(baseline, candidate):
        return False
    other_context = field_differs(baseline, candidate, "context")
    return not (other_context and field_agrees(baseline, candidate, "tokenizer", Scheme.CONTENT))


def _has_own_preprocessing(result: Result) -> bool:
    """Whether the preprocessing is simply the one that comes with the extractor."""
    return "preprocessing" in result.protocol and bool(result.protocol["preprocessing"].details.get("own"))


def _difference(name: str, baseline: Result, candidate: Result) -> Reason:
    first, second = baseline.protocol.get(name), candidate.protocol.get(name)
    if name == "tokenizer" and not known_to_differ(first, second):
        # The tokens showed what the names do not.
        first, second = (_as_seen_in_tokens(side) for side in (baseline, candidate))
    return Reason.between(name, first, second)


def _as_seen_in_tokens(result: Result) -> Setting:
    label = str(result.protocol.get("tokenizer", "unnamed"))
    return Setting(label, (result.protocol["dataset"].fingerprint(Scheme.TOKENS) or "",))


def _model_change(baseline: Result, candidate: Result) -> list[Reason]:
    """Another checkpoint is another model, unless the weights are known to be the same."""
    first, second = baseline.conditions.get("model"), candidate.conditions.get("model")
    if known_to_differ(first, second):
        return [Reason.between("model", first, second)]
    if (baseline.step or 0) == (candidate.step or 0) or fingerprints_agree(first, second, Scheme.CONTENT):
        return []
    steps = [f"{first or 'model'} at step {side.step or 0:,}" for side in (baseline, candidate)]
    return [Reason("model", *steps)]

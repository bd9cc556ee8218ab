"""What qualifies a comparison that the rule allows."""

from __future__ import annotations

from evalcore.comparison.identity import field_agrees, fingerprints_agree, partly_seen
from evalcore.comparison.rule import RuleResult, open_fields_of
from evalcore.comparison.verdicts import Reason, field_names
from evalcore.metrics.likelihood.scored import FULL_CONTEXT
from evalcore.protocol import Scheme
from evalcore.result import Result
from evalcore.stats.significance import Difference


def caveats(
    baseline: Result, candidate: Result, rule_result: RuleResult, difference: Difference
) -> list[str]:
    """What a reader should know of a comparison that the rule allows."""
    open_fields = open_fields_of(baseline, candidate)
    found = []
    if difference.lost_evidence:
        found.append("The stored examples cannot be read, so the test is not paired and may mislead.")
    if (
        "model" not in candidate.conditions
        and rule_result.changed
        and rule_result.changed[0].field != "model"
    ):
        found.append(
            f"Neither names its model, so more than the {field_names(rule_result.changed)} may differ."
        )
    declared = [
        Reason(name, None, None)
        for name in open_fields
        if any(name in side.protocol and side.protocol[name].declared for side in (baseline, candidate))
    ]
    if declared:
        found.append(f"Declared, not measured: {field_names(declared)}.")
    if "dataset" in open_fields and (doubt := _doubt_about_examples(baseline, candidate)):
        found.append(doubt)
    if "context" in open_fields and _windows_span_other_text(baseline, candidate):
        found.append("The windows hold equally many tokens, which span other text under another tokenizer.")
    if "reference" in open_fields and not candidate.definition.unbiased_in_n:
        found.append("The difference holds at this sample count, against this reference.")
    return found


def _doubt_about_examples(baseline: Result, candidate: Result) -> str:
    first, second = baseline.protocol["dataset"], candidate.protocol["dataset"]
    agreeing = {scheme for scheme in Scheme if fingerprints_agree(first, second, scheme)}
    if agreeing == {Scheme.CLASS_COUNTS}:
        return "Without example ids on both sides the test is not paired, and so misses small differences."
    unnamed = first.details.get("unnamed") or second.details.get("unnamed")
    if agreeing == {Scheme.IDS} and first.details.get("numbered") and unnamed:
        return "Only their numbers say that these are the same examples, as a dataset has no name."
    return ""


def _windows_span_other_text(baseline: Result, candidate: Result) -> bool:
    other_tokens = field_agrees(baseline, candidate, "dataset", Scheme.TOKENS) is False
    uncut = field_agrees(baseline, candidate, "context", Scheme.UNCUT)
    whole = uncut or candidate.protocol["context"].label == FULL_CONTEXT.label
    return other_tokens and not whole and not partly_seen(baseline, candidate)

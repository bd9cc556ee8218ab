"""Telling the field that differs from those that only follow from it, by looking at the examples."""

from evalcore.comparison.identity import differing_counts, field_agrees, field_differs, partly_seen
from evalcore.comparison.pairing import excerpts, pair, read_evidence
from evalcore.comparison.verdicts import Reason
from evalcore.protocol import Scheme
from evalcore.result import Result


def causes_in_evidence(baseline: Result, candidate: Result, differing: set[str]) -> set[str]:
    """The fields that differ in their own right, now that the examples themselves can be seen."""
    if Scheme.TOKENS in partly_seen(baseline, candidate):
        if "tokenizer" not in differing and _share_nothing(baseline, candidate):
            differing = (differing | {"dataset"}) - {"masking"}
    elif differing & {"dataset", "tokenizer"} and _cut_differently(baseline, candidate):
        differing = (differing | {"masking"}) - {"dataset", "tokenizer"}
    if {"dataset", "sample_count"} <= differing:
        return differing - _consequence_of_other_examples(baseline, candidate)
    return differing


def counted_masking(baseline: Result, candidate: Result) -> Reason | None:
    """Two maskings that go by one label, told apart by how many tokens each scored."""
    first, second = baseline.protocol.get("masking"), candidate.protocol.get("masking")
    if not (
        first and second and first.label == second.label and "tokenizer" in candidate.definition.protocol
    ):
        return None
    labels = []
    for side in (baseline, candidate):
        table = read_evidence(side, ["weight"])
        if table is None or not table.num_columns:
            return None
        labels.append(f"{first.label}, {table['weight'].to_numpy().sum():,.0f} scored")
    return Reason("masking", *labels) if labels[0] != labels[1] else None


def _share_nothing(baseline: Result, candidate: Result) -> bool:
    """Whether sequences that were seen only in part still have nothing in common."""
    pairing = pair(baseline, candidate)
    return pairing is not None and len(pairing) == 0 and excerpts(baseline, candidate) is None


def _cut_differently(baseline: Result, candidate: Result) -> bool:
    """Whether the sequences differ only in where they end, as after truncation or scored padding."""
    return (
        baseline.n == candidate.n
        and field_agrees(baseline, candidate, "dataset", Scheme.TOKENS) is False
        and field_agrees(baseline, candidate, "dataset", Scheme.CONTENT) is not False
        and not field_differs(baseline, candidate, "tokenizer")
        and excerpts(baseline, candidate) is not None
    )


def _consequence_of_other_examples(baseline: Result, candidate: Result) -> set[str]:
    """Fewer of the same examples are a matter of count. Other examples are another dataset, however many."""
    pairing = pair(baseline, candidate)
    if pairing is None:
        return set()
    if pairing.is_strict_subset:
        return {"dataset"}
    return {"sample_count"} if differing_counts(baseline, candidate) == {"examples"} else set()

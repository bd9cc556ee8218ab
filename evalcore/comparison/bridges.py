"""For a grey comparison, the nearest honest one that the stored evidence allows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Any, NamedTuple

import pyarrow as pa

from evalcore._util.text import counted
from evalcore.comparison.identity import differing_counts
from evalcore.comparison.pairing import pair, with_column
from evalcore.comparison.positions import on_shared_positions
from evalcore.evidence import Evidence, has_sums
from evalcore.metrics.likelihood.perplexity import bits_per_byte_from
from evalcore.protocol import Setting, sample_count
from evalcore.result import Estimator, Result
from evalcore.stats.estimators import Clusters, estimate
from evalcore.stats.intervals import normal_estimate

#: The other results of the baseline's run, and of the candidate's.
Related = tuple[Sequence[Result], Sequence[Result]]

_TOKEN_COLUMNS = {"tokens", "positions", "token_values"}


class BridgeKind(StrEnum):
    """How a bridge gets round what differs."""

    BITS_PER_BYTE = "bits_per_byte"
    SHARED_POSITIONS = "shared_positions"
    SHARED_EXAMPLES = "shared_examples"
    FULL_ESTIMATES = "full_estimates"
    SHARED_SIZE = "shared_size"


class BridgeCandidate(NamedTuple):
    """Two results that stand in for two that cannot be compared. The rule still has to pass them."""

    kind: BridgeKind
    label: str
    baseline: Result
    candidate: Result


def bridge_candidates(
    baseline: Result,
    candidate: Result,
    differing: set[str],
    related: Related,
) -> Iterator[BridgeCandidate]:
    """The ways round the protocol fields that differ, nearest first."""
    if "tokenizer" in differing:
        first, second = _bits_per_byte(baseline, related[0]), _bits_per_byte(candidate, related[1])
        if first and second:
            yield BridgeCandidate(BridgeKind.BITS_PER_BYTE, "bits per byte over the same text", first, second)
    elif differing <= {"dataset", "sample_count", "masking"}:
        counts = differing_counts(baseline, candidate)
        if differing == {"sample_count"} and counts and "examples" not in counts:
            yield from _across_sizes(baseline, candidate, counts)
        elif candidate.definition.unbiased_in_n or "samples" not in (counts or ()):
            yield from _on_shared_part(baseline, candidate, differing)


def _bits_per_byte(result: Result, related: Sequence[Result]) -> Result | None:
    measured_alike = (
        other
        for other in related
        if (other.metric, other.dataset, other.variant) == ("bits_per_byte", result.dataset, result.variant)
    )
    return next(measured_alike, None) or bits_per_byte_from(result)


def _across_sizes(baseline: Result, candidate: Result, counts: set[str]) -> Iterator[BridgeCandidate]:
    if candidate.definition.unbiased_in_n:
        either = {"sample_count": Setting("any")}
        label = "the full estimates, which are unbiased in n"
        yield BridgeCandidate(
            BridgeKind.FULL_ESTIMATES, label, _under(baseline, either), _under(candidate, either)
        )
    elif counts == {"generated"}:
        first, second = (
            {rung["n"]: rung for rung in side.details.get("ladder", ())} for side in (baseline, candidate)
        )
        if size := max(first.keys() & second.keys(), default=0):
            rungs = _at_rung(baseline, first[size]), _at_rung(candidate, second[size])
            yield BridgeCandidate(BridgeKind.SHARED_SIZE, f"both at {size:,} generated images", *rungs)


def _at_rung(result: Result, rung: Mapping[str, Any]) -> Result:
    counts = {**result.protocol["sample_count"].details, "generated": rung["n"]}
    found = normal_estimate(rung["value"], rung.get("stderr"), result.method)
    smaller = replace(result, n=rung["n"], caption="", details={}, evidence=None, **found._asdict())
    return _under(smaller, {"sample_count": sample_count(**counts)})


def _on_shared_part(baseline: Result, candidate: Result, differing: set[str]) -> Iterator[BridgeCandidate]:
    if Estimator.WHOLE_SET in (baseline.definition.estimator, candidate.definition.estimator):
        return
    pairing = pair(baseline, candidate, None)
    if not pairing or (pairing.is_complete and "dataset" in differing):
        return
    first, second = pairing.shared()
    in_both = set(first.column_names) & set(second.column_names)
    if not has_sums(first, second):
        return
    if "positions" not in in_both and "masking" in candidate.definition.protocol:
        # An example that is scored as a whole is masked as a whole.
        scored = (first["weight"].to_numpy() > 0) & (second["weight"].to_numpy() > 0)
        first, second = first.filter(scored), second.filter(scored)
    elif "masking" in differing or not _scored_alike(first, second, in_both, candidate):
        if in_both >= _TOKEN_COLUMNS and (shared := on_shared_positions(first, second)):
            label = "both on the positions that both scored with the same context"
            yield BridgeCandidate(BridgeKind.SHARED_POSITIONS, label, *_rescored(baseline, candidate, shared))
        return
    if len(first):
        label = f"both on the {counted(len(first), 'example')} that they share"
        yield BridgeCandidate(
            BridgeKind.SHARED_EXAMPLES, label, *_rescored(baseline, candidate, (first, second))
        )


def _is_by_token(result: Result) -> bool:
    return "tokenizer" in result.definition.protocol


def _scored_alike(first: pa.Table, second: pa.Table, in_both: set[str], result: Result) -> bool:
    """Masking that other examples hid from the rule shows once the examples are the same."""
    if "masking" not in result.definition.protocol:
        return True
    telling = {"token_hash", "positions", "weight"} if _is_by_token(result) else {"weight"}
    return all(first[column].equals(second[column]) for column in telling & in_both)


def _rescored(baseline: Result, candidate: Result, tables: tuple[pa.Table, pa.Table]) -> list[Result]:
    """Both results again, from the part of their evidence that they share."""
    shared = {"dataset": Setting("shared"), "sample_count": sample_count(examples=len(tables[0]))}
    if "masking" in candidate.definition.protocol:
        shared["masking"] = Setting("shared")
    if _is_by_token(candidate) and all("tokens" in table.column_names for table in tables):
        # The tokens have been seen to agree, which proves the tokenizer.
        shared["tokenizer"] = Setting("shared")
    if "token_hash" in tables[0].column_names and "token_hash" in tables[1].column_names:
        # Each side hashed the tokens that it saw, and the rows must still pair.
        tables = tables[0], with_column(tables[1], "token_hash", tables[0]["token_hash"])
    rescored = []
    for result, table in zip((baseline, candidate), tables, strict=True):
        found = estimate(Clusters.of(table), result.definition.estimator)._asdict()
        again = replace(result, n=len(table), caption="", details={}, evidence=Evidence.of(table), **found)
        rescored.append(_under(again, shared))
    return rescored


def _under(result: Result, settings: Mapping[str, Setting]) -> Result:
    return replace(result, protocol={**result.protocol, **settings})

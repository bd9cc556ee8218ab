"""For a grey comparison, the nearest honest one that the stored evidence allows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Any, NamedTuple

import pyarrow as pa

from evalcore.comparison.pairing import pair
from evalcore.comparison.rule import differing_counts, same_dataset
from evalcore.evidence import SUM_COLUMNS, Evidence
from evalcore.metrics.clusters import Clusters
from evalcore.metrics.estimates import estimate, normal_estimate
from evalcore.protocol import Scheme, Setting, fingerprint_set, sample_count
from evalcore.result import Estimator, Result

_TOKEN_COLUMNS = ("tokens", "positions", "token_values", "context_lengths")


class BridgeKind(StrEnum):
    """How a bridge gets round what differs."""

    BITS_PER_BYTE = "bits_per_byte"
    SHARED_POSITIONS = "shared_positions"
    SHARED_EXAMPLES = "shared_examples"
    FULL_ESTIMATES = "full_estimates"
    SHARED_SIZE = "shared_size"


class Crossing(NamedTuple):
    """Two results that stand in for two that cannot be compared. The rule still has to pass them."""

    kind: BridgeKind
    label: str
    baseline: Result
    candidate: Result


def crossings(
    baseline: Result,
    candidate: Result,
    differing: set[str],
    related: tuple[Sequence[Result], Sequence[Result]],
) -> Iterator[Crossing]:
    """The ways round the protocol fields that differ, nearest first.

    Args:
        related: The other results of the baseline's run, and of the candidate's.
    """
    if "tokenizer" in differing:
        first, second = _bits_per_byte(baseline, related[0]), _bits_per_byte(candidate, related[1])
        if first and second:
            yield Crossing(BridgeKind.BITS_PER_BYTE, "bits per byte over the same text", first, second)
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
    return next(measured_alike, None)


def _across_sizes(baseline: Result, candidate: Result, counts: set[str]) -> Iterator[Crossing]:
    if candidate.definition.unbiased_in_n:
        either = {"sample_count": Setting("any")}
        label = "the full estimates, which are unbiased in n"
        yield Crossing(BridgeKind.FULL_ESTIMATES, label, _under(baseline, either), _under(candidate, either))
    elif counts == {"generated"}:
        first, second = (
            {rung["n"]: rung for rung in side.details.get("ladder", ())} for side in (baseline, candidate)
        )
        if size := max(first.keys() & second.keys(), default=0):
            rungs = _at_rung(baseline, first[size]), _at_rung(candidate, second[size])
            yield Crossing(BridgeKind.SHARED_SIZE, f"both at {size:,} generated samples", *rungs)


def _at_rung(result: Result, rung: Mapping[str, Any]) -> Result:
    counts = {**result.protocol["sample_count"].details, "generated": rung["n"]}
    found = normal_estimate(rung["value"], rung.get("stderr"), result.method)
    smaller = replace(result, n=rung["n"], caption="", details={}, evidence=None, **found._asdict())
    return _under(smaller, {"sample_count": sample_count(**counts)})


def _on_shared_part(baseline: Result, candidate: Result, differing: set[str]) -> Iterator[Crossing]:
    if Estimator.WHOLE_SET in (baseline.definition.estimator, candidate.definition.estimator):
        return
    pairing = pair(baseline, candidate, SUM_COLUMNS)
    if not pairing or (pairing.is_complete and not same_dataset(baseline, candidate)):
        return
    tables = pairing.shared()
    if not all({"total", "weight"} <= set(table.column_names) for table in tables):
        return
    if "token_hash" in tables[0].column_names and "token_hash" in tables[1].column_names:
        by_token = "tokenizer" in candidate.definition.protocol_fields
        if by_token and not tables[0]["token_hash"].equals(tables[1]["token_hash"]):
            return
    if "masking" not in differing and _same_positions(baseline, candidate, tables):
        label = f"both on the {len(pairing):,} examples that they share"
        yield Crossing(BridgeKind.SHARED_EXAMPLES, label, *_rescored(baseline, candidate, tables, ()))
    elif shared := _shared_positions(baseline, candidate):
        label = "both on the positions that both scored with the same context"
        yield Crossing(
            BridgeKind.SHARED_POSITIONS, label, *_rescored(baseline, candidate, shared, ["masking"])
        )


def _same_positions(baseline: Result, candidate: Result, tables: tuple[pa.Table, pa.Table]) -> bool:
    """Masking that other examples hid from the rule shows once the examples are the same."""
    if "masking" not in candidate.definition.protocol_fields:
        return True
    if "tokenizer" not in candidate.definition.protocol_fields:
        return candidate.definition.share or bool(tables[0]["weight"].equals(tables[1]["weight"]))
    pairing = pair(baseline, candidate, ["positions"])
    first, second = pairing.shared() if pairing else tables
    column = "positions" if "positions" in set(first.column_names) & set(second.column_names) else "weight"
    return bool(first[column].equals(second[column]))


def _shared_positions(baseline: Result, candidate: Result) -> tuple[pa.Table, pa.Table] | None:
    from evalcore.comparison.positions import on_shared_positions

    pairing = pair(baseline, candidate, None)
    if pairing is None:
        return None
    tables = pairing.shared()
    if not all(set(_TOKEN_COLUMNS) <= set(table.column_names) for table in tables):
        return None
    return on_shared_positions(*tables)


def _rescored(
    baseline: Result, candidate: Result, tables: tuple[pa.Table, pa.Table], also_shared: Sequence[str]
) -> tuple[Result, Result]:
    """Both results again, from the part of their evidence that they share."""
    proof: tuple[str, ...] = ()
    if all("token_hash" in table.column_names for table in tables):
        proof = (Scheme.TOKENS,)
    rescored = []
    for result, table in zip((baseline, candidate), tables, strict=True):
        tokens = tuple(fingerprint_set(Scheme.TOKENS, table["token_hash"].to_pylist()) for _ in proof)
        shared = {name: Setting("shared") for name in ("masking", *also_shared) if name in result.protocol}
        shared["dataset"] = Setting("shared", tokens if "tokenizer" in result.definition.protocol else ())
        shared["sample_count"] = sample_count(examples=len(table))
        found = estimate(Clusters.of(table), result.definition.estimator)
        again = replace(
            result, n=len(table), caption="", details={}, evidence=Evidence.of(table), **found._asdict()
        )
        rescored.append(_under(again, shared))
    return rescored[0], rescored[1]


def _under(result: Result, settings: Mapping[str, Setting]) -> Result:
    return replace(result, protocol={**result.protocol, **settings})

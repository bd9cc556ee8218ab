"""For a grey comparison, the nearest honest one that the stored evidence allows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from evalcore._util.text import counted
from evalcore.comparison.families import FAMILIES
from evalcore.comparison.families.base import BridgeCandidate, Overlap, Related, with_settings
from evalcore.comparison.families.shared_tokens import (
    BY_EXAMPLE,
    BY_POSITION,
    BY_SCORED_TOKEN,
    Side,
    narrow,
    on_shared_positions,
)
from evalcore.comparison.pairing import Pairer
from evalcore.comparison.rule import protocol_differences
from evalcore.comparison.settings import differing_counts
from evalcore.comparison.verdicts import BridgeKind
from evalcore.errors import EvidenceUnavailableError
from evalcore.evidence import Evidence, has_sums, some_rows, with_column
from evalcore.protocol import Setting, sample_count
from evalcore.result import ERRORED, Estimator, Result
from evalcore.stats.estimators import Clusters, estimate
from evalcore.stats.intervals import share_from_error
from evalcore.stats.reference_noise import REFERENCE_NOISE
from evalcore.stats.scores import Scale, missing_shares, score_estimate

_OVERLAP_FIELDS = {"dataset", "sample_count"}.union(*(family.overlap_fields for family in FAMILIES))
_SOURCE_ROW = "evalcore.row"  # where a row of an overlap lies in its result's own evidence


def bridge_candidates(pairer: Pairer, differing: set[str], related: Related) -> Iterator[BridgeCandidate]:
    """The ways round the protocol fields that differ, nearest first."""
    baseline, candidate = pairer.baseline, pairer.candidate
    for family in FAMILIES:
        for found in family.bridges(baseline, candidate, differing, related):
            yield found._replace(
                baseline=_with_reference_noise(found.baseline, baseline),
                candidate=_with_reference_noise(found.candidate, candidate),
            )
    counts, unbiased = differing_counts(baseline, candidate) or set(), candidate.definition.unbiased_in_n
    if differing == {"sample_count"} and counts and "examples" not in counts:
        if unbiased:
            either = {"sample_count": Setting("any")}
            sides = with_settings(baseline, either), with_settings(candidate, either)
            label = "the full estimates, which are unbiased in n"
            yield BridgeCandidate(BridgeKind.FULL_ESTIMATES, label, *sides)
    elif differing <= _OVERLAP_FIELDS and (unbiased or "samples" not in counts):
        yield from _on_overlap(pairer, differing)


def may_overlap(baseline: Result, candidate: Result) -> bool:
    """Whether a bridge would look for the examples that they share, and so read all of their evidence."""
    differing = {reason.field for reason in protocol_differences(baseline, candidate, use_evidence=False)}
    return bool(differing) and differing <= _OVERLAP_FIELDS


def _with_reference_noise(stand_in: Result, original: Result) -> Result:
    """A value at a smaller sample size is measured against the same reference, and shares its noise."""
    if REFERENCE_NOISE not in original.details or stand_in.metric != original.metric:
        return stand_in
    # Only its value and error were stored, so its interval takes the shape that the whole's has.
    value, error = stand_in.value, stand_in.stderr
    if error and stand_in.definition.share:
        low, high = share_from_error(value, error)
        stand_in = replace(stand_in, low=low, high=high)
    elif error and original.stderr and original.high is not None:
        stand_in = replace(stand_in, high=value + error * (original.high - original.value) / original.stderr)
    return replace(stand_in, details={REFERENCE_NOISE: original.details[REFERENCE_NOISE], **stand_in.details})


def _on_overlap(pairer: Pairer, differing: set[str]) -> Iterator[BridgeCandidate]:
    results = pairer.baseline, pairer.candidate
    # The tokens of sequences can take gigabytes, so they are left in the store until someone looks at them.
    columns = BY_EXAMPLE if all("shifted" in result.details for result in results) else None
    try:
        overlap = _overlap(pairer, differing, columns)
    except EvidenceUnavailableError:
        return
    if not (overlap and (count := len(overlap.baseline))):
        return
    shared, sides = {**overlap.settings, "sample_count": sample_count(examples=count)}, []
    for index, table in enumerate((overlap.baseline, overlap.candidate)):
        side = with_settings(_rescored(results[index], table.drop_columns(_SOURCE_ROW)), shared)
        if columns and results[0].evidence and results[1].evidence:
            sources = results[0].evidence, results[1].evidence
            side = replace(side, evidence=Evidence(_SharedEvidence(overlap, sources, index)))
        sides.append(side)
    label = overlap.label or f"both on the {counted(count, 'example')} that they share"
    yield BridgeCandidate(overlap.kind, label, sides[0], sides[1])


def _overlap(pairer: Pairer, differing: set[str], columns: Sequence[str] | None) -> Overlap | None:
    baseline, candidate = pairer.baseline, pairer.candidate
    if Estimator.WHOLE_SET in (baseline.definition.estimator, candidate.definition.estimator):
        return None
    pairing = pairer.load(columns)
    if not pairing or (pairing.is_complete and "dataset" in differing):
        return None
    first, second = pairing.shared()
    if not (has_sums(first, second) and baseline.evidence and candidate.evidence):
        return None
    sides = (
        Side(with_column(table, _SOURCE_ROW, pa.array(rows)), rows, evidence)
        for table, rows, evidence in (
            (first, pairing.baseline_rows, baseline.evidence),
            (second, pairing.candidate_rows, candidate.evidence),
        )
    )
    return narrow(candidate, differing, *sides)


@dataclass(frozen=True)
class _SharedEvidence:
    """One side's evidence on an overlap that holds only its columns by example. The rest are made anew."""

    overlap: Overlap
    sources: tuple[Evidence, Evidence]
    side: int

    def __call__(self, columns: Sequence[str] | None) -> pa.Table:
        return self.rows(None, columns)

    def rows(self, rows: Sequence[int] | None, columns: Sequence[str] | None) -> pa.Table:
        held = self._held(self.side, rows).drop_columns(_SOURCE_ROW)
        if columns is not None and set(columns) <= set(BY_EXAMPLE):
            return Evidence.of(held).table(columns)
        by_token = columns is None or any(name in BY_SCORED_TOKEN for name in columns)
        if self.overlap.kind is BridgeKind.SHARED_POSITIONS and by_token and len(held):
            needed = [*BY_EXAMPLE, *BY_POSITION]
            wanted = columns and [*needed, *columns]
            sides = (self._source(side, rows, wanted if side == self.side else needed) for side in (0, 1))
            shared = on_shared_positions(*sides)
            assert shared, "each row of the overlap has shared positions"
            table = shared[self.side]
        else:
            table = self._source(self.side, rows, columns and [*BY_EXAMPLE, *columns]).table
        found = {name: table[name] for name in table.column_names if not name.startswith("block_")}
        return Evidence.of(pa.table(found | {name: held[name] for name in held.column_names})).table(columns)

    def _held(self, side: int, rows: Sequence[int] | None) -> pa.Table:
        table = self.overlap.candidate if side else self.overlap.baseline
        return table if rows is None else some_rows(table, rows)

    def _source(self, side: int, rows: Sequence[int] | None, columns: Sequence[str] | None) -> Side:
        source, own = self.sources[side], self._held(side, rows)[_SOURCE_ROW].to_numpy()
        table = source.table(columns).take(own) if rows is None else source.rows(own.tolist(), columns)
        return Side(table, own, source)


def _rescored(result: Result, table: pa.Table) -> Result:
    """A result again, from a part of its evidence."""
    estimator, details = result.definition.estimator, {}
    if ERRORED in result.details and missing_shares(table).any():
        details[ERRORED] = result.details[ERRORED]
    if scale := Scale.in_details(result.details):
        details |= scale._replace(missing=float(missing_shares(table).mean())).as_details()
    found = score_estimate(table, estimator, scale) if scale else estimate(Clusters.of(table), estimator)
    return replace(
        result, n=len(table), caption="", details=details, evidence=Evidence.of(table), **found._asdict()
    )

"""Which example of one result is which example of another: by content or id, never by position."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalcore._util.arrays import Integers
from evalcore.comparison.excerpts import Excerpts, find_excerpts
from evalcore.comparison.identity import (
    field_differs,
    fingerprints_agree,
    ids_identify,
    partly_seen,
)
from evalcore.errors import EvidenceUnavailableError
from evalcore.evidence import IDENTITY_COLUMNS
from evalcore.metrics.likelihood.sums import split_lists
from evalcore.protocol import Scheme
from evalcore.result import Result


@dataclass(frozen=True, slots=True)
class Pairing:
    """Two tables of evidence, and the rows of each that are the same examples.

    Attributes:
        in_step: Whether the tables hold the same examples row for row already, as they mostly do.
    """

    baseline: pa.Table
    candidate: pa.Table
    baseline_rows: Integers
    candidate_rows: Integers
    in_step: bool = False

    def __len__(self) -> int:
        return len(self.baseline_rows)

    @property
    def is_complete(self) -> bool:
        """Whether every example on each side has its partner."""
        return len(self) == len(self.baseline) == len(self.candidate)

    @property
    def is_strict_subset(self) -> bool:
        """Whether one side has every example of the other, and more."""
        return 0 < len(self) == min(len(self.baseline), len(self.candidate)) and not self.is_complete

    def shared(self) -> tuple[pa.Table, pa.Table]:
        """The shared examples, row for row. Groups that either side knows of hold for both."""
        tables = [self.baseline, self.candidate]
        if not self.in_step:
            tables = [self.baseline.take(self.baseline_rows), self.candidate.take(self.candidate_rows)]
        clusters = next((table["cluster"] for table in tables if "cluster" in table.column_names), None)
        if clusters is not None:
            tables = [with_column(table, "cluster", clusters) for table in tables]
        return tables[0], tables[1]


def pair(baseline: Result, candidate: Result, columns: Sequence[str] | None = ()) -> Pairing | None:
    """Pair two results' examples, loading `columns` (None for all). None if the evidence cannot say."""
    try:
        return load_pairing(baseline, candidate, columns)
    except EvidenceUnavailableError:
        return None


def load_pairing(baseline: Result, candidate: Result, columns: Sequence[str] | None) -> Pairing | None:
    """As `pair`, but evidence that was stored and cannot be read raises EvidenceUnavailableError."""
    if baseline.evidence is None or candidate.evidence is None:
        return None
    same_data = baseline.protocol.get("dataset") == candidate.protocol.get("dataset")
    identity = [*IDENTITY_COLUMNS, *([] if same_data else ["expected"])]
    wanted = None if columns is None else list(dict.fromkeys([*identity, *columns]))
    first, second = baseline.evidence.table(wanted), candidate.evidence.table(wanted)
    known = [
        name
        for name in _identifying_columns(baseline, candidate)
        if all(name in table.column_names and not table[name].null_count for table in (first, second))
    ]
    if not known:
        return None
    if Scheme.TOKENS in partly_seen(baseline, candidate) and known != ["token_hash"]:
        known = [name for name in known if name != "token_hash"]
    pairing = _paired_on(first, second, known)
    if known == ["id"] and not same_data and _answers_conflict(pairing):
        return Pairing(first, second, pairing.baseline_rows[:0], pairing.candidate_rows[:0])
    if known[0] == "token_hash" and not (pairing.is_complete or pairing.is_strict_subset):
        found = excerpts(baseline, candidate)
        return Pairing(first, second, *found) if found and len(found.first_rows) else pairing
    return pairing


def excerpts(baseline: Result, candidate: Result) -> Excerpts | None:
    """Where one result's token sequences lie within the other's, if the evidence shows that they all do."""
    first, second = (read_evidence(side, ["tokens"]) for side in (baseline, candidate))
    if first is None or second is None or not (first.num_columns and second.num_columns):
        return None
    anywhere = Scheme.TOKENS in partly_seen(baseline, candidate)
    return find_excerpts(split_lists(first["tokens"]), split_lists(second["tokens"]), anywhere=anywhere)


def read_evidence(result: Result, columns: Sequence[str] | None) -> pa.Table | None:
    """A result's evidence, or None if it has none that can be read now."""
    try:
        return None if result.evidence is None else result.evidence.table(columns)
    except EvidenceUnavailableError:
        return None


def _identifying_columns(baseline: Result, candidate: Result) -> list[str]:
    datasets = baseline.protocol.get("dataset"), candidate.protocol.get("dataset")
    if fingerprints_agree(*datasets, Scheme.TOKENS) and not fingerprints_agree(*datasets, Scheme.CONTENT):
        return ["token_hash", "id"]
    usable = list(IDENTITY_COLUMNS)
    if field_differs(baseline, candidate, "tokenizer"):
        usable.remove("token_hash")
    if datasets[0] and datasets[1] and not ids_identify(datasets[0], datasets[1]):
        usable.remove("id")
    return usable


def _answers_conflict(pairing: Pairing) -> bool:
    """Ids under which two datasets expect different answers do not name the same examples."""
    if not all("expected" in table.column_names for table in (pairing.baseline, pairing.candidate)):
        return False
    first = pairing.baseline["expected"].take(pairing.baseline_rows).to_pylist()
    second = pairing.candidate["expected"].take(pairing.candidate_rows).to_pylist()
    return any(
        None not in answers and answers[0] != answers[1] for answers in zip(first, second, strict=True)
    )


def _paired_on(first: pa.Table, second: pa.Table, columns: Sequence[str]) -> Pairing:
    """Match on the first column. Repeats of one content are told apart by their ids, or else are alike."""
    if all(first[name].equals(second[name]) for name in columns):
        rows = np.arange(len(first))
        return Pairing(first, second, rows, rows, in_step=True)
    keys, ties = _codes(first, second, columns[0]), _codes(first, second, columns[-1])
    matched: list[tuple[Integers, Integers]] = []
    left = [np.arange(len(first)), np.arange(len(first), len(keys))]
    for codes in (keys * len(keys) + ties, keys):
        numbered = [_number_repeats(codes[rows]) for rows in left]
        _, *found = np.intersect1d(*_combine(numbered, len(keys)), assume_unique=True, return_indices=True)
        matched.append((left[0][found[0]], left[1][found[1]] - len(first)))
        left = [np.delete(rows, taken) for rows, taken in zip(left, found, strict=True)]
    ours, theirs = map(np.concatenate, zip(*matched, strict=True))
    return Pairing(first, second, ours, theirs)


def _codes(first: pa.Table, second: pa.Table, column: str) -> Integers:
    both = pa.concat_arrays(
        [table[column].cast(pa.large_string()).combine_chunks() for table in (first, second)]
    )
    return np.asarray(pc.dictionary_encode(both).indices, dtype=np.int64)


def _number_repeats(codes: Integers) -> tuple[Integers, Integers]:
    """Each code, and how many times it has appeared before."""
    order = np.argsort(codes, kind="stable")
    ordered = codes[order]
    repeats = np.empty_like(codes)
    repeats[order] = np.arange(len(codes)) - np.searchsorted(ordered, ordered)
    return codes, repeats


def _combine(sides: Sequence[tuple[Integers, Integers]], limit: int) -> tuple[Integers, Integers]:
    """One unique number for each code and repeat, the same on both sides."""
    (first, first_repeats), (second, second_repeats) = sides
    dense = np.unique(np.concatenate([first, second]), return_inverse=True)[1] * limit
    return dense[: len(first)] + first_repeats, dense[len(first) :] + second_repeats


def with_column(table: pa.Table, name: str, values: pa.ChunkedArray) -> pa.Table:
    return table.select([other for other in table.column_names if other != name]).append_column(name, values)

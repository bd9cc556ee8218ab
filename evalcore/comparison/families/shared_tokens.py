"""Narrowing two likelihood results to the examples and the positions that both scored alike."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from evalcore._util.arrays import Integers
from evalcore._util.text import counted
from evalcore.comparison.families.base import Overlap
from evalcore.comparison.families.lost_text import rows_kept_alike
from evalcore.comparison.verdicts import BridgeKind
from evalcore.evidence import IDENTITY_COLUMNS, SUM_COLUMNS, Evidence, with_column
from evalcore.metrics.likelihood.padding import IGNORED
from evalcore.metrics.likelihood.sums import CHUNK_VALUES, lists, split_lists, sum_columns
from evalcore.metrics.likelihood.token_evidence import flat, lengths, rows_in_parts
from evalcore.protocol import Setting
from evalcore.result import Result

#: All that a verdict needs of sequences, beside the columns by token, which are read a part at a time.
BY_EXAMPLE = (*IDENTITY_COLUMNS, *SUM_COLUMNS, "decoded_hash", "expected", "slice")
_MEASURED = ("positions", "token_values", "token_weights", "token_bytes", "context_lengths")
_BY_SCORED_TOKEN = (*_MEASURED, "token_texts")


class Side(NamedTuple):
    """Some columns of some examples, which are these `rows` of the evidence that has the other columns."""

    table: pa.Table
    rows: Integers
    evidence: Evidence

    def where(self, kept: np.ndarray) -> "Side":
        return Side(self.table.filter(kept), self.rows[kept], self.evidence)

    def has(self, name: str) -> bool:
        return name in self.table.column_names or name in next(self.evidence.batches([name])).column_names

    def in_parts(self, cuts: Integers, columns: Sequence[str]) -> Iterator[pa.Table]:
        """The table, cut before these rows, with those of `columns` that the evidence has."""
        parts = np.split(self.rows, cuts)
        missing = [name for name in columns if name not in self.table.column_names]
        further = rows_in_parts(self.evidence, missing, parts)
        for start, rows, more in zip([0, *cuts], parts, further, strict=True):
            part = self.table.slice(start, len(rows))
            for name in more.column_names:
                part = part.append_column(name, more[name])
            yield part


def is_by_token(result: Result) -> bool:
    return "tokenizer" in result.definition.protocol


def narrow(candidate: Result, fields: set[str], first: Side, second: Side) -> Overlap | None:
    """The part of the shared examples, which are in step, that both measured alike. None if there is none."""
    kind, label = BridgeKind.SHARED_EXAMPLES, ""
    is_masked, by_token = "masking" in candidate.definition.protocol, is_by_token(candidate)
    has_tokens = is_masked and first.has("tokens") and second.has("tokens")
    tables = first.table, second.table
    if not by_token and not (alike := rows_kept_alike(*tables)).all():
        first, second = first.where(alike), second.where(alike)
        if not (alike.any() and _scored_alike(first, second, by_token=False)):
            return None
        tables = first.table, second.table
        label = f"both on the {counted(len(first.rows), 'example')} that their tokenizers keep alike"
    elif is_masked and not (first.has("positions") and second.has("positions")):
        # An example that is scored as a whole is masked as a whole.
        scored = (first.table["weight"].to_numpy() > 0) & (second.table["weight"].to_numpy() > 0)
        tables = first.table.filter(scored), second.table.filter(scored)
    elif "masking" in fields or (is_masked and not _scored_alike(first, second, by_token=by_token)):
        if not (has_tokens and (shared := _on_shared_positions(first, second))):
            return None
        tables, kind = shared, BridgeKind.SHARED_POSITIONS
        label = "both on the positions that both scored with the same context"
    # Tokens that have been seen to agree prove the tokenizer.
    proven = {"dataset": True, "masking": is_masked, "tokenizer": by_token and has_tokens}
    if all("token_hash" in table.column_names for table in tables):
        # Each side hashed the tokens that it saw, and the rows must still pair.
        tables = tables[0], with_column(tables[1], "token_hash", tables[0]["token_hash"])
    return Overlap(
        *tables, {field: Setting("shared") for field, holds in proven.items() if holds}, kind, label
    )


def _in_step(first: Side, second: Side, columns: Sequence[str]) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Both sides, a bounded number of scored tokens at a time."""
    sizes = np.maximum(first.table["weight"].to_numpy(), second.table["weight"].to_numpy()) + 64
    cuts = np.flatnonzero(np.diff(sizes.cumsum() // CHUNK_VALUES)) + 1
    return zip(first.in_parts(cuts, columns), second.in_parts(cuts, columns), strict=True)


def _scored_alike(first: Side, second: Side, *, by_token: bool) -> bool:
    """Masking that other examples hid from the rule shows once the examples are the same."""
    telling = {"token_hash", "positions", "weight"} if by_token else {"weight"}
    parts = _in_step(first, second, ["positions"]) if by_token else [(first.table, second.table)]
    return all(
        ours[name].equals(theirs[name])
        for ours, theirs in parts
        for name in telling.intersection(ours.column_names, theirs.column_names)
    )


class _Sequence(NamedTuple):
    tokens: Integers
    positions: Integers
    contexts: Integers | None


def _on_shared_positions(first: Side, second: Side) -> tuple[pa.Table, pa.Table] | None:
    """Both tables as if only the shared positions had been scored, or None if there are none.

    Rows that are left with nothing are dropped.
    """
    kept: tuple[list[pa.Table], list[pa.Table]] = [], []
    for parts in _in_step(first, second, ["tokens", *_MEASURED]):
        if not all("token_values" in part.column_names for part in parts):
            return None
        shared = list(map(_shared, *map(_sequences, parts)))
        if any(len(ours) for ours, _ in shared):
            for index, side in enumerate((first, second)):
                own = [places[index] for places in shared]
                kept[index].append(_keep(parts[index], own, side.table.column_names))
    return (_joined(kept[0]), _joined(kept[1])) if kept[0] else None


def _joined(parts: list[pa.Table]) -> pa.Table:
    """Only a lone text has blocks."""
    if len(parts) == 1:
        return parts[0]
    names = [name for name in parts[0].column_names if not name.startswith("block_")]
    return pa.concat_tables(part.select(names) for part in parts)


def _sequences(table: pa.Table) -> list[_Sequence]:
    known = "context_lengths" in table.column_names
    contexts = split_lists(table["context_lengths"]) if known else [None] * len(table)
    return list(map(_Sequence, split_lists(table["tokens"]), split_lists(table["positions"]), contexts))


def _shared(first: _Sequence, second: _Sequence) -> tuple[Integers, Integers]:
    """Which of each side's scored tokens the other scored too. Positions ascend."""
    shift = _shift_between(first.tokens, second.tokens)
    if shift is None or not len(second.positions):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    theirs = second.positions.searchsorted(wanted := first.positions - shift)
    alike = second.positions.take(theirs, mode="clip") == wanted
    if first.contexts is not None and second.contexts is not None:
        alike &= second.contexts.take(theirs, mode="clip") == first.contexts
    return np.flatnonzero(alike), theirs[alike]


def _shift_between(first: Integers, second: Integers) -> int | None:
    """Where `second` starts within `first`. Targets of -100 may have hidden either end of one of them."""
    overlap, spare = min(len(first), len(second)), len(first) - len(second)
    for shift in (spare, 0, *range(min(spare, 0) + 1, max(spare, 0))):
        ours, theirs = first[max(shift, 0) :][:overlap], second[max(-shift, 0) :][:overlap]
        if ((ours == theirs) | (ours == IGNORED) | (theirs == IGNORED)).all():
            return shift
    return None


def _keep(table: pa.Table, kept: list[Integers], wanted: Sequence[str]) -> pa.Table:
    """The `wanted` columns and the sums, over the `kept` of each row's scored tokens."""
    sizes = lengths(table["positions"])
    places = np.concatenate([own + start for own, start in zip(kept, sizes.cumsum() - sizes, strict=True)])
    counts = np.array([len(own) for own in kept if len(own)])
    by_text = "token_weights" in table.column_names
    sums = sum_columns(
        flat(table["token_values"])[places],
        flat(table["token_weights"])[places] if by_text else None,
        counts,
        sizes=flat(table["token_bytes"])[places] if by_text else None,
    )
    left = pa.array([len(own) > 0 for own in kept])
    columns = {
        name: lists(table[name].combine_chunks().flatten().take(places), counts)
        if name in _BY_SCORED_TOKEN
        else table[name].filter(left)
        for name in wanted
        if not name.startswith("block_")
    }
    return pa.table(columns | sums)

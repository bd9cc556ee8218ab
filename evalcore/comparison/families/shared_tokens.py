"""Narrowing two likelihood results to the examples and the positions that both scored alike."""

from collections.abc import Iterator
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from evalcore._util.arrays import Flags, Integers
from evalcore._util.text import counted
from evalcore.comparison.families.base import Overlap
from evalcore.comparison.families.lost_text import rows_kept_alike
from evalcore.comparison.verdicts import BridgeKind
from evalcore.evidence import TESTED_COLUMNS, Evidence, with_column
from evalcore.metrics.likelihood.padding import IGNORED
from evalcore.metrics.likelihood.sums import CHUNK_VALUES, chunks, lists, split_lists, sum_columns
from evalcore.metrics.likelihood.token_evidence import flat_chunks, rows_in_parts
from evalcore.protocol import Setting
from evalcore.result import Result

#: All that a verdict needs of sequences, beside the columns by token, which are read a part at a time.
BY_EXAMPLE = (*TESTED_COLUMNS, "decoded_hash", "expected", "slice")
_SUMMED = ("token_values", "token_weights", "token_bytes")
BY_SCORED_TOKEN = (*_SUMMED, "positions", "context_lengths", "token_texts")
#: What `on_shared_positions` reads by token.
BY_POSITION = (*_SUMMED, "tokens", "positions", "context_lengths")
_UNSHARED = -1
_PROBED_TOKENS = 16


class Side(NamedTuple):
    """Some columns of some examples, which are these `rows` of the evidence that has the other columns."""

    table: pa.Table
    rows: Integers
    evidence: Evidence

    def where(self, kept: np.ndarray) -> "Side":
        return Side(self.table.filter(kept), self.rows[kept], self.evidence)

    def has(self, name: str) -> bool:
        return name in self.table.column_names or name in self.evidence.rows([], [name]).column_names

    def in_parts(self, name: str) -> Iterator[pa.ChunkedArray]:
        """One column, about `CHUNK_VALUES` scored tokens at a time, or else one example."""
        if name in self.table.column_names:
            return iter([self.table[name]])
        sizes = self.table["weight"].to_numpy() + 64
        cuts = np.flatnonzero(np.diff(sizes.cumsum() // CHUNK_VALUES)) + 1
        return (part[name] for part in rows_in_parts(self.evidence, [name], np.split(self.rows, cuts)))

    def each(self, name: str) -> Iterator[NDArray[Any]]:
        """Each example's values in a list column."""
        return (row for part in self.in_parts(name) for row in split_lists(part))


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
        if by_token and not np.array_equal(*(table["weight"].to_numpy() for table in tables)):
            return None
    elif "masking" in fields or (is_masked and not _scored_alike(first, second, by_token=by_token)):
        if not (has_tokens and (shared := on_shared_positions(first, second))):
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


def _in_step(first: Side, second: Side, name: str) -> Iterator[tuple[Integers, Integers]]:
    return zip(first.each(name), second.each(name), strict=True)


def _scored_alike(first: Side, second: Side, *, by_token: bool) -> bool:
    """Masking that other examples hid from the rule shows once the examples are the same."""
    telling = {"token_hash", "weight"} if by_token else {"weight"}
    held = telling.intersection(first.table.column_names, second.table.column_names)
    if not all(first.table[name].equals(second.table[name]) for name in held):
        return False
    has_positions = by_token and first.has("positions") and second.has("positions")
    return not has_positions or all(starmap(np.array_equal, _in_step(first, second, "positions")))


def on_shared_positions(first: Side, second: Side) -> tuple[pa.Table, pa.Table] | None:
    """Both tables as if only the shared positions had been scored, or None if there are none.

    Rows that are left with nothing are dropped. Columns are read in turn, as one text may fill 80 MB of each.
    """
    if not (first.has("token_values") and second.has("token_values")):
        return None
    ours, theirs = _shared(first, second)
    return (_keep(first, ours), _keep(second, theirs)) if any(own.any() for own in ours) else None


def _shared(first: Side, second: Side) -> tuple[list[Flags], list[Flags]]:
    """For each example, which of each side's scored tokens the other scored too, with the same context."""
    shifts = list(starmap(_shift_between, _in_step(first, second, "tokens")))
    found = [
        (_partners(ours, theirs, shift), len(theirs))
        for (ours, theirs), shift in zip(_in_step(first, second, "positions"), shifts, strict=True)
    ]
    if first.has("context_lengths") and second.has("context_lengths"):
        for (partners, _), contexts in zip(found, _in_step(first, second, "context_lengths"), strict=True):
            _part_unlike(partners, *contexts)
    return [partners != _UNSHARED for partners, _ in found], list(starmap(_taken, found))


def _partners(first: Integers, second: Integers, shift: int | None) -> Integers:
    """The place of each of the first's positions among the second's. Positions ascend."""
    partners = np.full(len(first), _UNSHARED, np.int32)
    if shift is not None and len(second):
        for own, positions in zip(chunks(partners), chunks(first), strict=True):
            places = second.searchsorted(wanted := positions - shift)
            np.copyto(own, places, where=second.take(places, mode="clip") == wanted)
    return partners


def _part_unlike(partners: Integers, first: Integers, second: Integers) -> None:
    """Tokens are no longer partners if their values differ."""
    if len(second):
        for own, values in zip(chunks(partners), chunks(first), strict=True):
            own[second[own] != values] = _UNSHARED


def _taken(partners: Integers, count: int) -> Flags:
    taken = np.zeros(count + 1, bool)  # the last is for _UNSHARED
    taken[partners] = True
    return taken[:-1]


def _shift_between(first: Integers, second: Integers) -> int | None:
    """Where `second` starts within `first`. Targets of -100 may have hidden either end of one of them."""
    overlap = min(len(first), len(second))
    for shift in _likely_shifts(first, second):
        ours, theirs = first[max(shift, 0) :][:overlap], second[max(-shift, 0) :][:overlap]
        if all(_agree(*pair).all() for pair in zip(chunks(ours), chunks(theirs), strict=True)):
            return shift
    return None


def _likely_shifts(first: Integers, second: Integers) -> Iterator[int]:
    """Both ends, and then the shifts between them that a few tokens do not rule out."""
    yield from (spare := len(first) - len(second), 0)
    shorter, longer = sorted((first, second), key=len)
    fits = np.ones(abs(spare), bool)
    for place in range(0, len(shorter), len(shorter) // _PROBED_TOKENS + 1):
        fits &= _agree(longer[place : place + len(fits)], shorter[place : place + 1])
    starts = np.flatnonzero(fits)
    yield from map(int, starts if spare > 0 else -starts[::-1])


def _agree(first: Integers, second: Integers) -> Flags:
    return np.asarray((first == second) | (first == IGNORED) | (second == IGNORED))


def _keep(side: Side, kept: list[Flags]) -> pa.Table:
    """The side's table with its sums, over the `kept` of each row's scored tokens."""
    counts, flags = np.array([np.count_nonzero(own) for own in kept]), np.concatenate(kept)
    left = counts > 0
    values, weights, sizes = (partial(_kept_chunks, side, name, flags) for name in _SUMMED)
    by_text = side.has("token_weights")
    sums = sum_columns(values, weights if by_text else None, counts[left], sizes=sizes if by_text else None)
    columns = {
        name: lists(pc.list_flatten(side.table[name]).filter(flags).combine_chunks(), counts[left])
        if name in BY_SCORED_TOKEN
        else side.table[name].filter(left)
        for name in side.table.column_names
        if not name.startswith("block_")
    }
    return pa.table(columns | sums)


def _kept_chunks(side: Side, name: str, kept: Flags) -> Iterator[NDArray[Any]]:
    start = 0
    for part in side.in_parts(name):
        for chunk in flat_chunks(part):
            yield chunk[kept[start : (start := start + len(chunk))]]

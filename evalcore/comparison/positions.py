"""Two results' token evidence, summed again over the positions that both scored with the same context."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from evalcore._util.arrays import Integers
from evalcore.metrics.likelihood.padding import IGNORED
from evalcore.metrics.likelihood.sums import lists, split_lists, sum_columns

_BY_SCORED_TOKEN = (
    "positions",
    "token_values",
    "token_weights",
    "token_bytes",
    "token_texts",
    "context_lengths",
)


class _Sequence(NamedTuple):
    tokens: Integers
    positions: Integers
    contexts: Integers | None


def on_shared_positions(baseline: pa.Table, candidate: pa.Table) -> tuple[pa.Table, pa.Table] | None:
    """Both tables as if only the shared positions had been scored, or None if there are none.

    The rows must be in step. Those left with nothing are dropped.
    """
    shared = list(map(_shared, _sequences(baseline), _sequences(candidate)))
    if not any(len(ours) for ours, _ in shared):
        return None
    return _keep(baseline, [ours for ours, _ in shared]), _keep(candidate, [theirs for _, theirs in shared])


def _sequences(table: pa.Table) -> list[_Sequence]:
    known = "context_lengths" in table.column_names
    contexts = split_lists(table["context_lengths"]) if known else [None] * len(table)
    return list(map(_Sequence, split_lists(table["tokens"]), split_lists(table["positions"]), contexts))


def _shared(first: _Sequence, second: _Sequence) -> tuple[Integers, Integers]:
    """Which of each side's scored tokens the other scored too."""
    shift = _shift_between(first.tokens, second.tokens)
    if shift is None:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    _, ours, theirs = np.intersect1d(first.positions, second.positions + shift, return_indices=True)
    if first.contexts is None or second.contexts is None:
        return ours, theirs
    alike = first.contexts[ours] == second.contexts[theirs]
    return ours[alike], theirs[alike]


def _shift_between(first: Integers, second: Integers) -> int | None:
    """Where `second` starts within `first`. Targets of -100 may have hidden either end of one of them."""
    overlap, spare = min(len(first), len(second)), len(first) - len(second)
    for shift in (spare, 0, *range(min(spare, 0) + 1, max(spare, 0))):
        ours, theirs = first[max(shift, 0) :][:overlap], second[max(-shift, 0) :][:overlap]
        if ((ours == theirs) | (ours == IGNORED) | (theirs == IGNORED)).all():
            return shift
    return None


def _keep(table: pa.Table, kept: list[Integers]) -> pa.Table:
    lengths = table["positions"].combine_chunks().value_lengths().to_numpy()
    flat = np.concatenate([own + start for own, start in zip(kept, lengths.cumsum() - lengths, strict=True)])
    counts = np.array([len(own) for own in kept if len(own)])
    by_token = {
        name: table[name].combine_chunks().flatten().take(flat)
        for name in _BY_SCORED_TOKEN
        if name in table.column_names
    }
    by_text = "token_weights" in by_token
    sums = sum_columns(
        by_token["token_values"].to_numpy(),
        by_token["token_weights"].to_numpy() if by_text else np.ones(len(flat)),
        counts,
        sizes=by_token["token_bytes"].to_numpy() if by_text else None,
    )
    rows = table.filter([len(own) > 0 for own in kept])
    columns = {name: rows[name] for name in rows.column_names if not name.startswith("block_")}
    return pa.table(columns | {name: lists(values, counts) for name, values in by_token.items()} | sums)

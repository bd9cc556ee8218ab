"""Sums over each example's scored positions, and over the blocks into which a lone text is cut."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evalcore._util.arrays import Floats, Integers

BLOCKS = 20
# Shorter blocks would be too alike to count as independent.
TOKENS_PER_BLOCK = 10
BYTES_PER_BLOCK = 40
#: How many positions are worked on at once, so that no working array is as long as the evidence.
CHUNK_VALUES = 1 << 17


def sum_columns(
    values: Floats, weights: NDArray[Any] | None, counts: Integers, *, sizes: Integers | None = None
) -> dict[str, pa.Array]:
    """The evidence's `total` and `weight`, with the block sums if there is only one example.

    Args:
        values, weights: One for each scored position, example after example. None weighs each as 1.
        counts: How many positions each example has.
        sizes: Each position's bytes. Blocks are then cut by bytes, so that they match across tokenizers.
    """
    columns = {
        "total": pa.array(_sums(values, counts)),
        "weight": pa.array(_sums(weights, counts)),
    }
    if len(counts) == 1:
        blocks = _block_counts(len(values), sizes)
        columns["block_totals"] = pa.array([_sums(values, blocks)])
        columns["block_weights"] = pa.array([_sums(weights, blocks)])
    return columns


def _sums(values: NDArray[Any] | None, counts: Integers) -> Floats:
    """The sum of each run of `counts[i]` values. They are added in order, so chunks move no digit."""
    if values is None:
        return np.asarray(counts, np.float64)
    sums, ends = np.zeros(len(counts)), np.cumsum(counts)
    for start in range(0, len(values), CHUNK_VALUES):
        chunk = values[start : start + CHUNK_VALUES].astype(np.float64)
        first, last = ends.searchsorted([start, start + len(chunk) - 1], side="right")
        within = np.diff(np.minimum(ends[first : last + 1], start + len(chunk)), prepend=start)
        with np.errstate(invalid="ignore", over="ignore"):
            np.add.at(sums, np.repeat(np.arange(first, last + 1), within), chunk)
    return sums


def lists(values: NDArray[Any], counts: Integers) -> pa.Array:
    """A list column, with `counts[i]` of the values in row i."""
    return pa.LargeListArray.from_arrays(np.concatenate([[0], np.cumsum(counts)]), values)


def split_lists(column: pa.Array | pa.ChunkedArray) -> list[NDArray[Any]]:
    """Each row of a list column as a NumPy array, which is a view of it."""
    rows = []
    for array in column.chunks if isinstance(column, pa.ChunkedArray) else [column]:
        ends = np.cumsum(array.value_lengths().fill_null(0).to_numpy())
        rows += np.split(array.flatten().to_numpy(zero_copy_only=False), ends)[:-1]
    return rows


def join_lists(rows: list[NDArray[Any]], dtype: type[np.generic] = np.int32) -> pa.Array:
    """A list column from a NumPy array for each row."""
    values = np.concatenate([np.empty(0, dtype), *rows], axis=None, dtype=dtype)
    return lists(values, np.array([row.size for row in rows], np.int64))


def _block_counts(positions: int, sizes: Integers | None) -> Integers:
    """How many positions start in each of some equal blocks, of bytes if `sizes` are given."""
    total = max(positions if sizes is None else int(sizes.sum()), 1)
    count = min(max(total // (TOKENS_PER_BLOCK if sizes is None else BYTES_PER_BLOCK), 1), BLOCKS)
    counts, before = np.zeros(count, np.int64), 0
    for start in range(0, positions, CHUNK_VALUES):
        stop = min(start + CHUNK_VALUES, positions)
        chunk = np.ones(stop - start, np.int64) if sizes is None else sizes[start:stop]
        ends = before + np.cumsum(chunk, dtype=np.int64)
        counts += np.bincount(np.minimum((ends - chunk) * count // total, count - 1), minlength=count)
        before = ends[-1]
    return counts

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


def sum_columns(
    values: Floats, weights: NDArray[Any], counts: Integers, *, sizes: Integers | None = None
) -> dict[str, pa.Array]:
    """The evidence's `total` and `weight`, with the block sums if there is only one example.

    Args:
        values, weights: One for each scored position, example after example.
        counts: How many positions each example has.
        sizes: Each position's bytes. Blocks are then cut by bytes, so that they match across tokenizers.
    """
    owners = np.repeat(np.arange(len(counts)), counts)
    columns = {
        "total": pa.array(np.bincount(owners, values, len(counts)), pa.float64()),
        "weight": pa.array(np.bincount(owners, weights, len(counts)), pa.float64()),
    }
    if len(counts) == 1:
        blocks, count = _blocks(
            np.ones(len(values), np.int64) if sizes is None else sizes, by_byte=sizes is not None
        )
        columns["block_totals"] = pa.array([np.bincount(blocks, values, count)])
        columns["block_weights"] = pa.array([np.bincount(blocks, weights, count)])
    return columns


def lists(values: NDArray[Any], counts: Integers) -> pa.Array:
    """A list column, with `counts[i]` of the values in row i."""
    return pa.LargeListArray.from_arrays(np.concatenate([[0], np.cumsum(counts)]), values)


def split_lists(column: pa.Array | pa.ChunkedArray) -> list[NDArray[Any]]:
    """Each row of a list column as a NumPy array."""
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    ends = np.cumsum(array.value_lengths().fill_null(0).to_numpy())
    return np.split(array.flatten().to_numpy(zero_copy_only=False), ends)[:-1]


def join_lists(rows: list[NDArray[Any]], dtype: type[np.generic] = np.int32) -> pa.Array:
    """A list column from a NumPy array for each row."""
    values = np.concatenate([np.empty(0, dtype), *rows], axis=None, dtype=dtype)
    return lists(values, np.array([row.size for row in rows], np.int64))


def _blocks(sizes: Integers, *, by_byte: bool) -> tuple[Integers, int]:
    total = max(int(sizes.sum()), 1)
    count = min(max(total // (BYTES_PER_BLOCK if by_byte else TOKENS_PER_BLOCK), 1), BLOCKS)
    starts = np.cumsum(sizes, dtype=np.int64) - sizes
    return np.minimum(starts * count // total, count - 1), count

"""Walking the rows of a large matrix a block at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evalcore.arrays import Floats, Integers

Rows = NDArray[np.floating[Any]]

BLOCK_ROWS = 1000


def blocks(count: int, cuts: Iterable[int] = ()) -> list[slice]:
    """Slices of at most BLOCK_ROWS that cover range(count), and that no cut falls inside."""
    ends = sorted({cut for cut in cuts if cut < count} | {count})
    return [
        slice(start, min(start + BLOCK_ROWS, end))
        for begin, end in zip([0, *ends], ends, strict=False)
        for start in range(begin, end, BLOCK_ROWS)
    ]


def row_blocks(values: Rows, rows: Integers) -> Iterator[Rows]:
    """The chosen rows, a block at a time, so that no step needs a second copy of a whole set."""
    return (values[rows[block]] for block in blocks(len(rows)))


def mean_of(values: Rows, rows: Integers) -> Floats:
    sums = [block.sum(axis=0, dtype=np.float64) for block in row_blocks(values, rows)]
    mean: Floats = np.sum(sums, axis=0) / len(rows)
    return mean


def probe_vector(dimensions: int) -> Floats:
    """A fixed direction with no pattern, along which two matrices that differ are all but sure to."""
    return np.cos(np.arange(dimensions, dtype=np.float64))

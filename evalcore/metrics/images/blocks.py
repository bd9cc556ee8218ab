"""Large matrices a block at a time, so that no step needs a second copy of a whole set.

The metrics are written once, for NumPy on the CPU and for torch on a GPU. A GPU works in float64 throughout,
which neither TF32 nor autocast touches.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import linalg

from evalcore._util.arrays import Array, Floats, Integers, as_numpy, is_tensor, namespace

BLOCK_ROWS = 1000
GPU_BLOCK_ROWS = 4096


def blocks(values: Array, count: int, cuts: Iterable[int] = ()) -> list[slice]:
    """Slices that cover range(count), sized for the device of `values`, and that no cut falls inside."""
    size = GPU_BLOCK_ROWS if is_tensor(values) else BLOCK_ROWS
    ends = sorted({cut for cut in cuts if cut < count} | {count})
    return [
        slice(start, min(start + size, end))
        for begin, end in zip([0, *ends], ends, strict=False)
        for start in range(begin, end, size)
    ]


def row_blocks(values: Array, rows: Integers) -> Iterator[Array]:
    """Copies of the chosen rows, a block at a time."""
    return (values[rows[block]] for block in blocks(values, len(rows)))


def strips(tile: Array, rows: int) -> list[slice]:
    """A few rows at a time, which stay in a CPU's cache. A GPU takes all at once."""
    if is_tensor(tile):
        return [slice(None)]
    return [slice(start, start + rows) for start in range(0, len(tile), rows)]


def mean_of(values: Array, rows: Integers) -> Array:
    xp = namespace(values)
    sums = [block.sum(axis=0, dtype=xp.float64) for block in row_blocks(values, rows)]
    return xp.stack(sums).sum(axis=0) / len(rows)


def squared_norms(rows: Array) -> Array:
    return (rows * rows).sum(axis=1) if is_tensor(rows) else np.vecdot(rows, rows)


def eigh(matrix: Array, *, lower: bool = True) -> tuple[Floats, Array]:
    """A symmetric matrix's eigenvalues on the CPU, and eigenvectors on its device. It may be overwritten."""
    if is_tensor(matrix):
        values, vectors = namespace(matrix).linalg.eigh(matrix)
    else:
        values, vectors = linalg.eigh(matrix, lower=lower, driver="evd", overwrite_a=True, check_finite=False)
    return as_numpy(values), vectors

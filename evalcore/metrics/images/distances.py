"""Squared Euclidean distances that are fast in bulk and exact where it matters.

Tiles of distances come from a float32 matrix product, whose rounding error has a known bound. Any decision
that lies within that bound is made again from the two rows' differences in float64.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from evalcore._util.arrays import Flags, Floats, Integers
from evalcore.metrics.images.features import Features, Rows

Precision = type[np.floating[Any]]

# One distance from differences costs about as much as this many from a float64 matrix product.
_DIRECT_COST = 64
PAIRS_PER_BATCH = 32

Span = tuple[slice, slice]

# Each holds two blocks and a tile. Any further cores work inside the matrix products.
MAX_WORKERS = 16


class Block(NamedTuple):
    """Some points, centred and rounded for the matrix product, with their squared norms."""

    points: Points
    span: slice
    centred: Rows
    norms: Rows

    def slack(self, thresholds: Floats) -> Floats:
        """How wrong a tile can be, for each of these points, about a distance near its threshold."""
        return rounding_slack(self.norms, thresholds, self.centred.shape[1], self.centred.dtype.type)


@dataclass(frozen=True, slots=True)
class Points:
    """The distinct rows of a set, in the order in which its seeded shuffle first meets them.

    A collapsed generator repeats a few rows many times, and each is measured only once.

    Attributes:
        rows: Where each point is in `values`.
        members: Which point each image of the shuffle is.
        centre: Subtracted before rounding to float32. Sets that are compared must share it.
    """

    values: Rows
    rows: Integers
    members: Integers
    centre: NDArray[np.float32]

    @classmethod
    def of(cls, features: Features, *, around: Features) -> Points:
        seen: dict[str, int] = {}
        digests = features.row_digests
        members = np.array([seen.setdefault(digests[row], len(seen)) for row in features.order.tolist()])
        firsts = np.unique(members, return_index=True)[1]
        return cls(features.values, features.order[firsts], members, around.mean.astype(np.float32))

    def __len__(self) -> int:
        return len(self.rows)

    def copies(self, size: int | None = None) -> Integers:
        """How often each point occurs in the first `size` images. They hold the first len(result) points."""
        return np.bincount(self.members[:size])

    def subset(self, chosen: Integers | slice) -> Points:
        """Some of the points, once each."""
        rows = self.rows[chosen]
        return Points(self.values, rows, np.arange(len(rows)), self.centre)

    def block(self, span: slice, precision: Precision = np.float32) -> Block:
        centred = self.values[self.rows[span]].astype(np.result_type(self.values, precision), copy=False)
        centred -= self.centre
        centred = centred.astype(precision, copy=False)
        return Block(self, span, centred, np.vecdot(centred, centred))


def rounding_slack(norms: Rows, thresholds: Floats, dimensions: int, precision: Precision) -> Floats:
    """A bound on the error of the squared distance from x to any y that is about `thresholds` away.

    The error is at most (D + 8) ε (‖x‖² + ‖y‖²) however the sums are ordered, and ‖y‖ ≤ ‖x‖ + ‖x − y‖.
    """
    limits = np.finfo(precision)
    reach = norms + np.square(np.sqrt(norms) + np.sqrt(np.maximum(thresholds, 0)))
    slack: Floats = (dimensions + 8) * (float(limits.eps) * reach + float(limits.tiny))
    return slack


def approximate(left: Block, right: Block) -> Rows:
    """The tile of squared distances, with a row for each point of `left`."""
    tile = left.centred @ right.centred.T
    for start in range(0, len(tile), 32):  # a few rows at a time stay in the processor's cache
        strip = tile[start : start + 32]
        strip *= -2
        strip += left.norms[start : start + 32, None]
        strip += right.norms
    return tile


def exact(left: Points, left_points: Integers, right: Points, right_points: Integers) -> Floats:
    """The squared distance of each pair of points. A pair gives the same bits in either order."""
    left_rows, right_rows = left.rows[left_points], right.rows[right_points]
    distances = np.empty(len(left_rows))
    for start in range(0, len(distances), PAIRS_PER_BATCH):
        pairs = slice(start, start + PAIRS_PER_BATCH)
        differences = left.values[left_rows[pairs]].astype(np.float64, copy=False)
        differences -= right.values[right_rows[pairs]]
        distances[pairs] = np.square(differences, out=differences).sum(axis=1)
    return distances


def true_cells(mask: Flags) -> tuple[Integers, Integers]:
    """np.nonzero in any order, several times faster, for a matrix or its transpose."""
    if mask.flags.f_contiguous and not mask.flags.c_contiguous:
        columns, rows = true_cells(mask.T)
        return rows, columns
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def inside(balls: Block, radii: Floats, others: Block, tile: Rows) -> Flags:
    """Which of `others` lie strictly inside each ball, exactly. `radii` are squared, as `tile` is."""
    slack = balls.slack(radii)
    surely, possibly = (
        np.where(radii > 0, edge, -np.inf).astype(tile.dtype)[:, None]
        for edge in (radii - slack, radii + slack)
    )
    found, doubtful = tile < surely, tile <= possibly
    doubtful ^= found
    if tile.dtype == np.float32 and np.count_nonzero(doubtful) * _DIRECT_COST > max(tile.size, 2**16):
        balls, others = (block.points.block(block.span, np.float64) for block in (balls, others))
        return inside(balls, radii, others, approximate(balls, others))
    rows, columns = true_cells(doubtful)
    distances = exact(balls.points, rows + balls.span.start, others.points, columns + others.span.start)
    found[rows, columns] = distances < radii[rows]
    return found


def visit_tiles(
    left: Points,
    right: Points,
    spans: Iterable[Span],
    visit: Callable[[Block, Block, Rows], None],
    precision: Precision = np.float32,
) -> None:
    """Call `visit` with each pair of blocks and their approximate distances, from several threads at once.

    A thread a tile keeps every core busy while tiles are sifted, which a threaded matrix product does not.
    """
    waiting = deque(spans)

    def work() -> None:
        held = None
        while span := _next(waiting):
            rows, columns = span
            if held is None or held.span != rows:
                held = None  # freed before the next is made
                held = left.block(rows, precision)
            other = held if left is right and columns == rows else right.block(columns, precision)
            visit(held, other, approximate(held, other))
            del other

    threads = min((library["num_threads"] for library in _blas().info()), default=1)
    if (workers := min(threads, len(waiting), MAX_WORKERS)) < 2:
        work()
        return
    with _blas().limit(limits=threads // workers), ThreadPoolExecutor(workers) as pool:
        try:
            for worker in [pool.submit(work) for _ in range(workers)]:
                worker.result()
        finally:
            waiting.clear()  # so that an interruption does not wait for the rest


def lower_triangle(parts: list[slice]) -> list[Span]:
    """Every pair of blocks once, each block with itself first."""
    return [(rows, columns) for index, rows in enumerate(parts) for columns in parts[index::-1]]


def _next(waiting: deque[Span]) -> Span | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")

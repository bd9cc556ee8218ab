"""Squared Euclidean distances that are fast in bulk and exact where it matters.

Tiles of distances come from a float32 matrix product, whose rounding error has a known bound. Any decision
that lies within that bound is made again from the two rows' differences in float64. That is always
done on the CPU, so a GPU, whose tiles are float64, reaches the very same decisions.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from evalcore._util.arrays import Array, Floats, Integers, as_numpy, astype, is_tensor, to_device_of
from evalcore.metrics.images.blocks import blocks, squared_norms, strips
from evalcore.metrics.images.features import Features, Rows, on_one_device

# One distance from differences costs about as much as this many from a float64 matrix product.
DIRECT_COST = 64
PAIRS_PER_BATCH = 32
# Each holds two blocks and a tile. Any further cores work inside the matrix products.
MAX_WORKERS = 16

Span = tuple[slice, slice]


class Block(NamedTuple):
    """Some points, centred and rounded for the matrix product, with their squared norms."""

    points: Points
    span: slice
    centred: Array
    norms: Array


@dataclass(frozen=True, slots=True)
class Points:
    """The distinct rows of a set, in the order in which its seeded shuffle first meets them.

    A collapsed generator repeats a few rows many times, and each is measured only once.

    Attributes:
        placed: `values` on the device that computes the tiles.
        rows: Where each point is in `values`.
        members: Which point each image of the shuffle is.
        centre: Subtracted before rounding to float32. Sets that are compared must share it.
        precision: The type of the tiles.
    """

    values: Rows
    placed: Array
    rows: Integers
    members: Integers
    centre: NDArray[np.float32]
    precision: str

    @classmethod
    def of(cls, *sets: Features) -> list[Points]:
        """The points of each set, on one device and around the first set's mean."""
        found, centre = [], sets[0].mean.astype(np.float32)
        for features, placed in zip(sets, on_one_device(*sets), strict=True):
            seen: dict[str, int] = {}
            digests = features.row_digests
            members = np.array([seen.setdefault(digests[row], len(seen)) for row in features.order.tolist()])
            rows = features.order[np.unique(members, return_index=True)[1]]
            precision = "float64" if is_tensor(placed) else "float32"
            found.append(cls(features.values, placed, rows, members, centre, precision))
        return found

    def __len__(self) -> int:
        return len(self.rows)

    def copies(self, size: int | None = None) -> Integers:
        """How often each point occurs in the first `size` images. They hold the first len(result) points."""
        return np.bincount(self.members[:size])

    def subset(self, chosen: Integers | slice) -> Points:
        """Some of the points, once each."""
        rows = self.rows[chosen]
        return replace(self, rows=rows, members=np.arange(len(rows)))

    def in_float64(self) -> Points:
        return replace(self, precision="float64")

    def spans(self, cuts: Iterable[int] = ()) -> list[slice]:
        return blocks(self.placed, len(self), cuts)

    def block(self, span: slice) -> Block:
        centred = astype(self.placed[self.rows[span]], np.result_type(self.values, self.precision).name)
        centred -= to_device_of(centred, self.centre)
        centred = astype(centred, self.precision)
        return Block(self, span, centred, squared_norms(centred))


def rounding_bound(points: Points, norms: Rows, thresholds: Floats) -> Floats:
    """A bound on the error of the squared distance from x to any y that is about `thresholds` away.

    The error is at most (D + 8) ε (‖x‖² + ‖y‖²) however the sums are ordered, and ‖y‖ ≤ ‖x‖ + ‖x − y‖.
    """
    limits = np.finfo(points.precision)
    reach = norms + np.square(np.sqrt(norms) + np.sqrt(np.maximum(thresholds, 0)))
    bound: Floats = (len(points.centre) + 8) * (float(limits.eps) * reach + float(limits.tiny))
    return bound


def approximate(left: Block, right: Block) -> Array:
    """The tile of squared distances, with a row for each point of `left`."""
    tile = left.centred @ right.centred.T
    for rows in strips(tile, 32):
        strip = tile[rows]
        strip *= -2
        strip += left.norms[rows, None]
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


def nonzero(mask: Array) -> tuple[Integers, Integers]:
    """np.nonzero in any order, several times faster, for a matrix or its transpose."""
    if is_tensor(mask):
        rows, columns = as_numpy(mask.nonzero()).T
        return rows, columns
    if mask.flags.f_contiguous and not mask.flags.c_contiguous:
        columns, rows = nonzero(mask.T)
        return rows, columns
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def inside(balls: Block, radii: Floats, others: Block, tile: Array) -> Array:
    """Which of `others` lie strictly inside each ball, exactly. `radii` are squared, as `tile` is."""
    bound, precision = rounding_bound(balls.points, as_numpy(balls.norms), radii), balls.points.precision
    surely, possibly = (
        to_device_of(tile, np.where(radii > 0, edge, -np.inf).astype(precision))[:, None]
        for edge in (radii - bound, radii + bound)
    )
    found, doubtful = tile < surely, tile <= possibly
    doubtful ^= found
    if precision == "float32" and np.count_nonzero(doubtful) * DIRECT_COST > max(tile.size, 2**16):
        balls, others = (block.points.in_float64().block(block.span) for block in (balls, others))
        return inside(balls, radii, others, approximate(balls, others))
    rows, columns = nonzero(doubtful)
    distances = exact(balls.points, rows + balls.span.start, others.points, columns + others.span.start)
    found[rows, columns] = to_device_of(found, distances < radii[rows])
    return found


def visit_tiles(
    left: Points, right: Points, spans: Iterable[Span], visit: Callable[[Block, Block, Array], None]
) -> None:
    """Call `visit` with each pair of blocks and their approximate distances, from several threads at once.

    A thread a tile keeps every core busy while tiles are filtered, which a threaded matrix product does not.
    A GPU needs only one thread.
    """
    waiting = deque(spans)

    def work() -> None:
        held = None
        while span := _next(waiting):
            rows, columns = span
            if held is None or held.span != rows:
                held = None  # freed before the next is made
                held = left.block(rows)
            other = held if left is right and columns == rows else right.block(columns)
            visit(held, other, approximate(held, other))
            del other

    threads = min((library["num_threads"] for library in _blas().info()), default=1)
    if is_tensor(left.placed) or (workers := min(threads, len(waiting), MAX_WORKERS)) < 2:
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

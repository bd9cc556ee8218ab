"""A distance matrix, a tile at a time and on every core, without ever holding it whole."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from evalcore.metrics.images.distances import Block, Points, Precision, approximate
from evalcore.metrics.images.rows import Rows

Span = tuple[slice, slice]

# Each holds two blocks and a tile. Any further cores work inside the matrix products.
_MOST_WORKERS = 16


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
    if (workers := min(threads, len(waiting), _MOST_WORKERS)) < 2:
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

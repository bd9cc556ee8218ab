"""Exact nearest neighbours, in memory that grows only linearly with the number of images."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from evalcore._util.arrays import Array, Floats, Integers, as_numpy, is_tensor
from evalcore.metrics.images.blocks import blocks
from evalcore.metrics.images.distances import (
    Block,
    Points,
    exact,
    lower_triangle,
    nonzero,
    rounding_bound,
    visit_tiles,
)
from evalcore.metrics.images.features import Features, Rows

# A shortlist is this much longer than what is asked for, to hold the candidates that rounding cannot order.
SPARE_CANDIDATES = 7

NEIGHBOURS = 10
#: How many of a reference set's own images stand in for real images that it does not hold.
MAX_HELD_OUT = 5000


class Neighbours(NamedTuple):
    """For each query, its nearest points in order and their squared distances."""

    points: Integers
    distances: Floats


def nearest(queries: Points, points: Points, count: int, *, spare: int = SPARE_CANDIDATES) -> Neighbours:
    """Each query's `count` nearest points, or all of them if there are fewer. A tie goes to the earlier."""
    count = min(count, len(points))
    shortlist = _Shortlist(queries, count + spare)
    visit_tiles(queries, points, product(queries.spans(), points.spans()), shortlist.offer)

    approximations = shortlist.distances.astype(np.float64)
    last = approximations[:, count - 1]
    possible = approximations <= (last + shortlist.margin(last))[:, None]
    overflowed = possible[:, -1].copy()
    rows, places = np.nonzero(possible & ~overflowed[:, None])
    distances = np.full(possible.shape, np.inf)
    distances[rows, places] = exact(queries, rows, points, shortlist.points[rows, places])
    order = np.lexsort((shortlist.points, distances))[:, :count]
    found = Neighbours(
        np.take_along_axis(shortlist.points, order, 1), np.take_along_axis(distances, order, 1)
    )
    for part in blocks(queries.values, len(again := np.flatnonzero(overflowed))):
        closer = nearest(
            queries.subset(again[part]).in_float64(), points.in_float64(), count, spare=4 * spare
        )
        found.points[again[part]], found.distances[again[part]] = closer
    return found


class Balls(NamedTuple):
    """Each point's squared radius, and its nearest points, itself first, in a rough order."""

    radii: Floats
    nearest: Integers


def neighbour_balls(points: Points, k: int, sizes: Sequence[int]) -> Iterator[Balls]:
    """For the first images of each size, each point's ball, which reaches to the k-th nearest other image.

    Distances are symmetric and the subsamples are nested, so half of one distance matrix serves every size.
    """
    copies = [points.copies(size) for size in sizes]
    shortlist = _Shortlist(points, k + 1 + SPARE_CANDIDATES)
    spans, done = lower_triangle(points.spans(map(len, copies))), 0
    for counts in copies:
        new = [span for span in spans if done < span[0].stop <= len(counts)]
        visit_tiles(points, points, new, shortlist.offer_both_ways)
        done = len(counts)
        yield Balls(
            _radii(points.subset(slice(done)), counts, shortlist, k), shortlist.points[:done, : k + 1].copy()
        )


def _radii(points: Points, copies: Integers, shortlist: _Shortlist, k: int) -> Floats:
    """Only the candidates that rounding could put in k-th place are measured exactly."""
    candidates = shortlist.points[: len(points)]
    distances = shortlist.distances[: len(points)].astype(np.float64)
    rough = _kth(distances, copies[candidates], k)
    doubtful = np.abs(distances - rough[:, None]) <= shortlist.margin(rough)[:, None]
    overflowed = doubtful[:, -1].copy()
    rows, places = np.nonzero(doubtful & ~overflowed[:, None])
    distances[rows, places] = exact(points, rows, points, candidates[rows, places])
    radii = _kth(distances, copies[candidates], k)
    if len(again := np.flatnonzero(overflowed)):
        closer = nearest(points.subset(again).in_float64(), points.in_float64(), k + 1)
        radii[again] = _kth(closer.distances, copies[closer.points], k)
    return radii


def _kth(distances: Floats, copies: Integers, k: int) -> Floats:
    """The distance within which each row has k images beside itself."""
    order = np.argsort(distances, axis=1)
    place = np.argmax(np.take_along_axis(copies, order, 1).cumsum(axis=1) > k, axis=1)
    rows = np.arange(len(distances))
    kth: Floats = distances[rows, order[rows, place]]
    return kth


class _Shortlist:
    """The points seen so far that seem nearest to each query, nearest first."""

    def __init__(self, queries: Points, length: int) -> None:
        self.distances = np.full((len(queries), length), np.inf, queries.precision)
        self.points = np.zeros((len(queries), length), np.intp)
        self._queries, self._norms = queries, np.zeros(len(queries), queries.precision)
        self._lock = threading.Lock()

    def offer(self, left: Block, right: Block, tile: Array) -> None:
        length = self.distances.shape[1]
        distances, points = _candidates(tile, length, self.distances[left.span, -1, None].copy())
        with self._lock:
            distances = np.hstack([self.distances[left.span], distances])
            points = np.hstack([self.points[left.span], points + right.span.start])
            best = np.argsort(distances, axis=1)[:, :length]
            self.distances[left.span] = np.take_along_axis(distances, best, 1)
            self.points[left.span] = np.take_along_axis(points, best, 1)
            self._norms[left.span] = as_numpy(left.norms)

    def offer_both_ways(self, left: Block, right: Block, tile: Array) -> None:
        self.offer(left, right, tile)
        if left is not right:
            self.offer(right, left, tile.T)

    def margin(self, thresholds: Floats) -> Floats:
        """How far apart two listed distances near each threshold can be and still be in the wrong order."""
        return 2 * rounding_bound(self._queries, self._norms[: len(thresholds)], thresholds)


def _candidates(tile: Array, length: int, limits: Rows) -> tuple[Rows, Integers]:
    """Entries and their columns, padded with infinity, that include each row's least below its limit."""
    if is_tensor(tile):
        least = tile.contiguous().topk(min(length, tile.shape[1]), largest=False, sorted=False)
        return as_numpy(least.values), as_numpy(least.indices)
    # Few entries of a tile beat a list that has already seen as many. Filtering them beats sorting.
    better = tile < limits
    if np.count_nonzero(better) > 4 * length * len(tile):
        # Each of `length` groups of columns has an entry this near, so no farther one can make the list.
        groups = tile[:, : tile.shape[1] // length * length].reshape(len(tile), length, -1)
        better &= tile <= groups.min(axis=2).max(axis=1, keepdims=True)
    rows, found = nonzero(better)
    by_row = np.argsort(rows, kind="stable")
    rows, found = rows[by_row], found[by_row]
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    distances = np.full((len(tile), places.max(initial=0) + 1), np.inf, tile.dtype)
    columns = np.zeros(distances.shape, np.intp)
    distances[rows, places], columns[rows, places] = tile[rows, found], found
    return distances, columns


class Lookup(NamedTuple):
    """Images in their set's seeded order, each with its nearest distinct reference images.

    Attributes:
        rows: The images' rows in their own set.
        neighbours: Rows of the reference set, nearest first.
        distances: Euclidean, and not squared.
    """

    rows: Integers
    neighbours: Integers
    distances: Floats


# Several metrics read the same neighbours, so they are found once.
_FOUND: WeakKeyDictionary[Features, WeakKeyDictionary[Features, Lookup]] = WeakKeyDictionary()
_FOUND_WITHIN: WeakKeyDictionary[Features, Lookup] = WeakKeyDictionary()


def look_up(images: Features, reference: Features) -> Lookup:
    """Every image's neighbours in the reference set."""
    found = _FOUND.setdefault(images, WeakKeyDictionary())
    if reference not in found:
        points, queries = Points.of(reference, images)
        closest, squares = nearest(queries, points, _neighbour_count(points))
        found[reference] = Lookup(
            images.order, points.rows[closest[queries.members]], np.sqrt(squares[queries.members])
        )
    return found[reference]


def look_up_held_out(reference: Features) -> Lookup:
    """A seeded sample of the reference's own images, each as if it had been held out of the set."""
    if reference not in _FOUND_WITHIN:
        (points,) = Points.of(reference)
        queries = points.subset(slice(MAX_HELD_OUT))
        closest, squares = nearest(queries, points, _neighbour_count(points) + 1)
        _FOUND_WITHIN[reference] = Lookup(queries.rows, points.rows[closest[:, 1:]], np.sqrt(squares[:, 1:]))
    return _FOUND_WITHIN[reference]


def _neighbour_count(points: Points) -> int:
    return max(min(NEIGHBOURS, len(points) - 1), 1)

"""Exact nearest neighbours, in memory that grows only linearly with the number of images."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from evalcore._util.arrays import Floats, Integers
from evalcore.metrics.images.distances import (
    Block,
    Points,
    Precision,
    exact,
    lower_triangle,
    rounding_slack,
    true_cells,
    visit_tiles,
)
from evalcore.metrics.images.features import Features, Rows, blocks

# A shortlist is this much longer than what is asked for, to hold the candidates that rounding cannot order.
_SPARE = 7

NEIGHBOURS = 10
#: How many of a reference set's own images stand in for real images that it does not hold.
YARDSTICK_IMAGES = 5000


class Neighbours(NamedTuple):
    """For each query, its nearest points in order and their squared distances."""

    points: Integers
    distances: Floats


def nearest(
    queries: Points, points: Points, count: int, *, spare: int = _SPARE, precision: Precision = np.float32
) -> Neighbours:
    """Each query's `count` nearest points, or all of them if there are fewer. A tie goes to the earlier."""
    count = min(count, len(points))
    shortlist = _Shortlist(len(queries), count + spare, precision)
    spans = product(blocks(len(queries)), blocks(len(points)))
    visit_tiles(queries, points, spans, shortlist.offer, precision)

    approximations = shortlist.distances.astype(np.float64)
    last = approximations[:, count - 1]
    possible = approximations <= (last + shortlist.margin(last, points))[:, None]
    overflowed = possible[:, -1].copy()
    rows, places = np.nonzero(possible & ~overflowed[:, None])
    distances = np.full(possible.shape, np.inf)
    distances[rows, places] = exact(queries, rows, points, shortlist.points[rows, places])
    order = np.lexsort((shortlist.points, distances))[:, :count]
    found = Neighbours(
        np.take_along_axis(shortlist.points, order, 1), np.take_along_axis(distances, order, 1)
    )
    for part in blocks(len(again := np.flatnonzero(overflowed))):
        closer = nearest(queries.subset(again[part]), points, count, spare=4 * spare, precision=np.float64)
        found.points[again[part]], found.distances[again[part]] = closer
    return found


def neighbour_radii(points: Points, k: int, sizes: Sequence[int]) -> Iterator[Floats]:
    """For the first images of each size, each point's squared distance to the k-th nearest other image.

    Distances are symmetric and the subsamples are nested, so half of one distance matrix serves every size.
    """
    copies = [points.copies(size) for size in sizes]
    shortlist = _Shortlist(len(points), k + 1 + _SPARE, np.float32)
    spans, done = lower_triangle(blocks(len(points), map(len, copies))), 0
    for counts in copies:
        new = [span for span in spans if done < span[0].stop <= len(counts)]
        visit_tiles(points, points, new, shortlist.offer_both_ways)
        done = len(counts)
        yield _radii(points.subset(slice(done)), counts, shortlist, k)


def _radii(points: Points, copies: Integers, shortlist: _Shortlist, k: int) -> Floats:
    """Only the candidates that rounding could put in k-th place are measured exactly."""
    candidates = shortlist.points[: len(points)]
    distances = shortlist.distances[: len(points)].astype(np.float64)
    rough = _kth(distances, copies[candidates], k)
    doubtful = np.abs(distances - rough[:, None]) <= shortlist.margin(rough, points)[:, None]
    overflowed = doubtful[:, -1].copy()
    rows, places = np.nonzero(doubtful & ~overflowed[:, None])
    distances[rows, places] = exact(points, rows, points, candidates[rows, places])
    radii = _kth(distances, copies[candidates], k)
    if len(again := np.flatnonzero(overflowed)):
        closer = nearest(points.subset(again), points, k + 1, precision=np.float64)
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

    def __init__(self, queries: int, length: int, precision: Precision) -> None:
        self.distances = np.full((queries, length), np.inf, precision)
        self.points = np.zeros((queries, length), np.intp)
        self.norms = np.zeros(queries, precision)
        self._lock = threading.Lock()

    def offer(self, left: Block, right: Block, tile: Rows) -> None:
        length = self.distances.shape[1]
        # Few entries of a tile beat a list that has already seen as many. Sifting them beats sorting.
        better = tile < self.distances[left.span, -1, None].copy()
        if np.count_nonzero(better) > 4 * length * len(tile):
            # Each of `length` groups of columns has an entry this near, so no farther one can make the list.
            groups = tile[:, : tile.shape[1] // length * length].reshape(len(tile), length, -1)
            better &= tile <= groups.min(axis=2).max(axis=1, keepdims=True)
        queries, found = true_cells(better)
        by_query = np.argsort(queries, kind="stable")
        queries, found = queries[by_query], found[by_query]
        places = length + np.arange(len(queries)) - np.searchsorted(queries, queries)
        distances = np.full((len(tile), places.max(initial=length) + 1), np.inf, tile.dtype)
        points = np.zeros(distances.shape, np.intp)
        distances[queries, places], points[queries, places] = tile[queries, found], found + right.span.start
        with self._lock:
            distances[:, :length], points[:, :length] = self.distances[left.span], self.points[left.span]
            best = np.argsort(distances, axis=1)[:, :length]
            self.distances[left.span] = np.take_along_axis(distances, best, 1)
            self.points[left.span] = np.take_along_axis(points, best, 1)
            self.norms[left.span] = left.norms

    def offer_both_ways(self, left: Block, right: Block, tile: Rows) -> None:
        self.offer(left, right, tile)
        if left is not right:
            self.offer(right, left, tile.T)

    def margin(self, thresholds: Floats, points: Points) -> Floats:
        """How far apart two listed distances near each threshold can be and still be in the wrong order."""
        norms = self.norms[: len(thresholds)]
        return 2 * rounding_slack(norms, thresholds, len(points.centre), self.distances.dtype.type)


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


_FOUND: WeakKeyDictionary[Features, WeakKeyDictionary[Features, Lookup]] = WeakKeyDictionary()
_FOUND_WITHIN: WeakKeyDictionary[Features, Lookup] = WeakKeyDictionary()


def look_up(images: Features, reference: Features) -> Lookup:
    """Every image's neighbours in the reference set."""
    found = _FOUND.setdefault(images, WeakKeyDictionary())
    if reference not in found:
        queries, points = (Points.of(features, around=reference) for features in (images, reference))
        closest, squares = nearest(queries, points, _neighbour_count(points))
        found[reference] = Lookup(
            images.order, points.rows[closest[queries.members]], np.sqrt(squares[queries.members])
        )
    return found[reference]


def look_up_held_out(reference: Features) -> Lookup:
    """A seeded sample of the reference's own images, each as if it had been held out of the set."""
    if reference not in _FOUND_WITHIN:
        points = Points.of(reference, around=reference)
        queries = points.subset(slice(YARDSTICK_IMAGES))
        closest, squares = nearest(queries, points, _neighbour_count(points) + 1)
        _FOUND_WITHIN[reference] = Lookup(queries.rows, points.rows[closest[:, 1:]], np.sqrt(squares[:, 1:]))
    return _FOUND_WITHIN[reference]


def _neighbour_count(points: Points) -> int:
    return max(min(NEIGHBOURS, len(points) - 1), 1)

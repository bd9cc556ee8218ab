"""Each image's nearest images in a reference set. Several metrics read them, so they are found once."""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from evalcore.arrays import Floats, Integers
from evalcore.metrics.images.distances import Points
from evalcore.metrics.images.features import Features
from evalcore.metrics.images.neighbours import nearest

NEIGHBOURS = 10
#: How many of a reference set's own images stand in for real images that it does not hold.
YARDSTICK_IMAGES = 5000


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

"""How much of a generator's output repeats itself."""

import math
import threading
from collections.abc import Mapping

import numpy as np

from evalcore._util.arrays import Array, Integers, as_numpy, namespace
from evalcore.errors import EvalcoreError
from evalcore.metrics.estimates import with_protocol
from evalcore.metrics.images.distances import Block, Points, inside, lower_triangle, visit_tiles
from evalcore.metrics.images.features import Features
from evalcore.metrics.images.galleries import gallery
from evalcore.metrics.images.measurement import (
    AGAINST_REFERENCE,
    CONDITIONS,
    Measurement,
    require_distinct,
    require_features,
    share_ladder,
)
from evalcore.metrics.images.neighbours import look_up_held_out
from evalcore.protocol import SettingLike
from evalcore.result import Direction, Metric, Result

DUPLICATE_SHARE = Metric(
    "duplicate_share",
    "Duplicates",
    Direction.LOWER,
    protocol=AGAINST_REFERENCE,
    conditions=CONDITIONS,
    share=True,
    about="The share of generated images that repeat another generated image, exactly or nearly. "
    "It grows with N, and says nothing of copies of the training set.",
)


def duplicate_share(
    *,
    real: Features,
    generated: Features,
    tolerance: float = 0.25,
    dataset: str | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """The share of generated images that repeat an earlier one, in a seeded order.

    Args:
        real: Sets the scale: the median distance from a real image to the nearest other.
        tolerance: The part of that distance within which two images count as one. 0 counts exact copies only.

    >>> real = Features([[0.0], [1.0], [2.0]], extractor="toy")
    >>> duplicate_share(real=real, generated=Features([[0.0], [0.0], [0.1], [5.0]], extractor="toy")).value
    0.5
    """
    if not 0 <= tolerance < math.inf:
        raise EvalcoreError(f"tolerance is a part of a distance, 0 or more, but got {tolerance!r}.")
    require_features("duplicate_share", at_least=2, real=real, generated=generated)
    require_distinct("duplicate_share", at_least=2, real=real)
    measurement = Measurement(generated, real, dataset=dataset)
    (points,) = Points.of(generated)
    reach = tolerance * float(np.median(look_up_held_out(real).distances[:, 0]))
    originals = points.rows[_earliest_within(points, reach**2)[points.members]]
    repeats = originals != generated.order
    count, identical = int(repeats.sum()), len(generated) - len(points)
    result = measurement.result(
        DUPLICATE_SHARE,
        share_ladder(repeats, measurement.sizes),
        scorer={"tolerance": tolerance},
        gallery=gallery(
            "Generated images, beside the ones that they repeat",
            generated,
            generated.order[repeats],
            neighbours=(generated, originals[repeats]),
        ),
        details={"exact": identical, "near": count - identical},
        caption=f"{count:,} of {len(generated):,} images" + (f", {identical:,} exact" if count else ""),
    )
    return with_protocol(result, protocol)


def _earliest_within(points: Points, radius: float) -> Integers:
    """For each point, the first point within the squared radius, which is itself if none is earlier."""
    earliest, lock = np.arange(len(points)), threading.Lock()

    def visit(left: Block, right: Block, tile: Array) -> None:
        near = inside(left, np.full(len(tile), radius), right, tile)
        columns = as_numpy(near.view(namespace(near).uint8).argmax(axis=1))  # torch has no argmax of flags
        first = np.where(as_numpy(near.any(axis=1)), columns + right.span.start, len(points))
        with lock:
            earliest[left.span] = np.minimum(earliest[left.span], first)

    if radius:
        visit_tiles(points, points, lower_triangle(points.spans()), visit)
    return earliest

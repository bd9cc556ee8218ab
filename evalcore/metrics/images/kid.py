"""The kernel distance between real and generated features (Bińkowski et al., 2018)."""

from __future__ import annotations

import math

import numpy as np

from evalcore._util.arrays import Floats
from evalcore.metrics.images.features import Features, blocks
from evalcore.metrics.images.measurement import AGAINST_REFERENCE, CONDITIONS, Measurement, require_features
from evalcore.result import Direction, Metric, Result
from evalcore.stats.estimators import jackknife_error
from evalcore.stats.intervals import normal_estimate

KID = Metric(
    "kid",
    "KID",
    Direction.LOWER,
    protocol=AGAINST_REFERENCE,
    conditions=CONDITIONS,
    unbiased_in_n=True,
    about="A distance between the generated and real features that is unbiased at any N, and so can be "
    "slightly negative. It mixes realism with coverage, and does not notice copying.",
)


def kid(*, real: Features, generated: Features, dataset: str | None = None) -> Result:
    """The unbiased squared MMD under the kernel (x·y/D + 1)³, over every pair of images.

    The sets may differ in size, and two images in each are enough.

    >>> real = Features([[0.0], [1.0]], extractor="toy")
    >>> kid(real=real, generated=Features([[1.0], [2.0]], extractor="toy")).value
    9.5
    """
    require_features("kid", at_least=2, real=real, generated=generated)
    measurement = Measurement(generated, real, dataset=dataset)
    kernel, count = _Kernel(real.mean), len(generated)
    among_real = kernel.sums_within(real).sum() / (len(real) * (len(real) - 1))
    within, across = kernel.sums_within(generated), kernel.sums_across(generated, real) / len(real)
    value = among_real + within.sum() / (count * (count - 1)) - 2 * across.mean()
    # Without each generated image in turn, leaving out the terms that are the same for all.
    error = jackknife_error(2 * (across - within / (count - 2)) / (count - 1)) if count > 2 else None
    estimate = normal_estimate(float(value), error, "jackknife by generated image, against this reference")
    return measurement.result(KID, [estimate], scorer="unbiased MMD², (x·y/D + 1)³, all pairs")


class _Kernel:
    """The cubic kernel, less the terms that cancel in the MMD and would take its digits with them.

    Around a centre c, x·y/D + 1 is s + t, with s = c·c/D + 1 and t = p(x) + p(y) + g, where
    p(x) = c·(x − c)/D and g = (x − c)·(y − c)/D. Terms in one image or none cancel, which leaves
    3s²g + 3st² + t³ of the cube.
    """

    def __init__(self, centre: Floats) -> None:
        self._scale = 1 / math.sqrt(len(centre))
        self._centre = centre
        self._offset = float(centre @ centre) / len(centre) + 1

    def sums_within(self, features: Features) -> Floats:
        """Each image's sum over the other images of its set, in the set's order."""
        sums, parts = np.zeros(len(features)), blocks(len(features))
        for index, rows in enumerate(parts):
            left = self._centred(features, rows)
            own = self._tile(left, left)
            np.fill_diagonal(own, 0)
            sums[rows] += own.sum(axis=1)
            for columns in parts[:index]:
                tile = self._tile(left, self._centred(features, columns))
                sums[rows] += tile.sum(axis=1)
                sums[columns] += tile.sum(axis=0)
        return sums

    def sums_across(self, features: Features, others: Features) -> Floats:
        """Each image's sum over all the images of another set."""
        sums = np.zeros(len(features))
        for rows in blocks(len(features)):
            left = self._centred(features, rows)
            for columns in blocks(len(others)):
                sums[rows] += self._tile(left, self._centred(others, columns)).sum(axis=1)
        return sums

    def _centred(self, features: Features, block: slice) -> Floats:
        centred = features.values[features.order[block]] - self._centre
        centred *= self._scale
        return centred

    def _tile(self, left: Floats, right: Floats) -> Floats:
        tile = left @ right.T
        left_pull, right_pull = (side @ self._centre * self._scale for side in (left, right))
        for start in range(0, len(tile), 16):  # a few rows at a time stay in the processor's cache
            g = tile[start : start + 16]
            t = g + left_pull[start : start + 16, None] + right_pull
            g *= 3 * self._offset**2
            g += t * t * (t + 3 * self._offset)
        return tile

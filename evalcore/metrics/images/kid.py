"""The kernel distance between real and generated features (Bińkowski et al., 2018)."""

import math
from collections.abc import Mapping

import numpy as np

from evalcore._util.arrays import Array, Floats, Integers, as_numpy, to_device_of
from evalcore.metrics.estimates import with_protocol
from evalcore.metrics.images.blocks import blocks, strips
from evalcore.metrics.images.features import Features, on_one_device
from evalcore.metrics.images.measurement import AGAINST_REFERENCE, CONDITIONS, Measurement, require_features
from evalcore.metrics.images.reference import as_distance, reference_noise, widened
from evalcore.protocol import SettingLike
from evalcore.result import Direction, Metric, Result
from evalcore.stats.estimators import jackknife_error
from evalcore.stats.intervals import Estimate, normal_estimate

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


def kid(
    *,
    real: Features,
    generated: Features,
    dataset: str | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """The unbiased squared MMD under the kernel (x·y/D + 1)³, over every pair of images.

    The sets may differ in size, and two images in each are enough.

    >>> real = Features([[0.0], [1.0]], extractor="toy")
    >>> kid(real=real, generated=Features([[1.0], [2.0]], extractor="toy")).value
    9.5
    """
    require_features("kid", at_least=2, real=real, generated=generated)
    measurement = Measurement(generated, real, dataset=dataset)
    reference, samples = on_one_device(real, generated)
    kernel, count = _Kernel(to_device_of(reference, real.mean)), len(generated)
    size = len(real)
    among_real = kernel.sums_within(reference, real.order)
    within = kernel.sums_within(samples, generated.order)
    across, back = kernel.sums_across(samples, generated.order, reference, real.order)
    across, back = across / size, back / count
    value = among_real.sum() / (size * (size - 1)) + within.sum() / (count * (count - 1)) - 2 * across.mean()
    scorer = "unbiased MMD², (x·y/D + 1)³, all pairs"
    if min(count, size) <= 2:
        return with_protocol(measurement.result(KID, [Estimate(float(value))], scorer=scorer), protocol)
    # Without each image in turn, leaving out the terms that are the same for all.
    error = jackknife_error(2 * (across - within / (count - 2)) / (count - 1))
    noise = reference_noise(2 * (among_real / (size - 2) - back), real, generated)
    estimates = widened([normal_estimate(float(value), error, "jackknife by image")], noise, lowest=-math.inf)
    result = measurement.result(
        KID, list(map(as_distance, estimates)), scorer=scorer, details=noise.as_details()
    )
    return with_protocol(result, protocol)


class _Kernel:
    """The cubic kernel, less the terms that cancel in the MMD and would take its digits with them.

    Around a centre c, x·y/D + 1 is s + t, with s = c·c/D + 1 and t = p(x) + p(y) + g, where
    p(x) = c·(x − c)/D and g = (x − c)·(y − c)/D. Terms in one image or none cancel, which leaves
    3s²g + 3st² + t³ of the cube.
    """

    def __init__(self, centre: Array) -> None:
        self._scale = 1 / math.sqrt(len(centre))
        self._centre = centre
        self._offset = float(centre @ centre) / len(centre) + 1

    def sums_within(self, values: Array, order: Integers) -> Floats:
        """Each image's sum over the other images of its set, in the set's order."""
        sums, parts = to_device_of(values, np.zeros(len(order))), blocks(values, len(order))
        for index, rows in enumerate(parts):
            left = self._centred(values[order[rows]])
            own = self._tile(left, left)
            own[np.diag_indices(len(own))] = 0
            sums[rows] += own.sum(axis=1)
            for columns in parts[:index]:
                tile = self._tile(left, self._centred(values[order[columns]]))
                sums[rows] += tile.sum(axis=1)
                sums[columns] += tile.sum(axis=0)
        return as_numpy(sums)

    def sums_across(
        self, values: Array, order: Integers, others: Array, others_order: Integers
    ) -> tuple[Floats, Floats]:
        """Each image's sum over all the images of another set, and each of those's over the first set."""
        sums, back = (to_device_of(values, np.zeros(len(each))) for each in (order, others_order))
        for rows in blocks(values, len(order)):
            left = self._centred(values[order[rows]])
            for columns in blocks(others, len(others_order)):
                tile = self._tile(left, self._centred(others[others_order[columns]]))
                sums[rows] += tile.sum(axis=1)
                back[columns] += tile.sum(axis=0)
        return as_numpy(sums), as_numpy(back)

    def _centred(self, block: Array) -> Array:
        centred = block - self._centre
        centred *= self._scale
        return centred

    def _tile(self, left: Array, right: Array) -> Array:
        tile = left @ right.T
        left_term, right_term = (side @ self._centre * self._scale for side in (left, right))
        for rows in strips(tile, 16):
            g = tile[rows]
            t = g + left_term[rows, None] + right_term
            g *= 3 * self._offset**2
            g += t * t * (t + 3 * self._offset)
        return tile

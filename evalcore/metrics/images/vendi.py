"""The effective number of different images in a set (Friedman and Dieng, 2023)."""

import math
from collections.abc import Mapping

import numpy as np
from scipy import special

from evalcore._util.arrays import Array, Floats, Integers, as_numpy, astype, namespace, to_device_of
from evalcore.metrics.estimates import with_protocol
from evalcore.metrics.images.blocks import eigh, row_blocks, squared_norms
from evalcore.metrics.images.features import Features, on_one_device
from evalcore.metrics.images.measurement import CONDITIONS, EXTRACTION, Measurement, require_features
from evalcore.protocol import SettingLike
from evalcore.result import Direction, Metric, Result
from evalcore.stats.intervals import Estimate, bounded_estimate, error_of_mean

VENDI = Metric(
    "vendi",
    "Vendi score",
    Direction.HIGHER,
    protocol=EXTRACTION,
    conditions=CONDITIONS,
    about="The effective number of different images. It knows no reference, so noise scores high.",
)

# Of the trapezoid rule in log t, which converges exponentially.
QUADRATURE_STEP = 0.5


def vendi(
    generated: Features, *, dataset: str | None = None, protocol: Mapping[str, SettingLike] | None = None
) -> Result:
    """exp of the entropy of the eigenvalues of the cosine-similarity matrix over N.

    Rows of zeros, which have no direction, count as like each other and unlike every other row.

    >>> round(vendi(Features([[1, 0], [2, 0], [0, 1], [0, 3]], extractor="toy")).value, 9)
    2.0
    """
    require_features("vendi", at_least=1, generated=generated)
    measurement = Measurement(generated, dataset=dataset)
    (values,) = on_one_device(generated)
    estimates = [_estimate(values, generated.order[:size]) for size in measurement.sizes]
    return with_protocol(measurement.result(VENDI, estimates, scorer="cosine kernel, order 1"), protocol)


def _estimate(values: Array, rows: Integers) -> Estimate:
    count = len(rows)
    few = count <= values.shape[1]
    if few:
        directions = _directions(values[rows])
        similarity = directions @ directions.T
    else:  # the smaller matrix has the same eigenvalues, but for zeros
        similarity = 0
        for block in map(_directions, row_blocks(values, rows)):
            similarity += block.T @ block
    weights, vectors = eigh(similarity)
    weights = np.maximum(weights, 0)
    value = max(math.exp(special.entr(weights / count).sum()), 1.0)
    if count < 2:
        return Estimate(value)
    if few:
        influences = _influences(vectors**2 * to_device_of(vectors, weights), weights)
    else:
        parts = map(_directions, row_blocks(values, rows))
        influences = np.concatenate([_influences((block @ vectors) ** 2, weights) for block in parts])
    return bounded_estimate(
        value, value * error_of_mean(influences), "jackknife by image, at this N", lowest=1
    )


def _influences(parts: Array, weights: Floats) -> Floats:
    """How much tr(K log K) falls without each row x, less a constant, from x's squares along K's axes.

    By the determinant lemma that is the integral of log(1 − xᵀ(K + t)⁻¹x) over t > 0, so the jackknife needs
    no decomposition for each row.
    """
    t = np.exp(np.arange(-14, math.log(weights.sum()) + 14, QUADRATURE_STEP))
    resolvents, widths = (
        to_device_of(parts, each) for each in (1 / np.add.outer(weights, t), t * QUADRATURE_STEP)
    )
    return as_numpy(namespace(parts).log1p(-(parts @ resolvents)) @ widths)


def _directions(rows: Array) -> Array:
    """Unit rows, with one more column that only the rows of zeros point along."""
    xp = namespace(rows)
    directions = astype(xp.column_stack([rows, ~rows.any(axis=1)]), "float64")
    directions /= xp.amax(abs(directions), axis=1, keepdims=True)  # so that no square underflows
    directions /= xp.sqrt(squared_norms(directions))[:, None]
    return directions

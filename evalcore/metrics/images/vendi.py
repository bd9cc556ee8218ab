"""The effective number of different images in a set (Friedman and Dieng, 2023)."""

from __future__ import annotations

import math

import numpy as np
from scipy import linalg, special

from evalcore._util.arrays import Floats, Integers
from evalcore.metrics.images.features import Features, Rows, row_blocks
from evalcore.metrics.images.measurement import CONDITIONS, EXTRACTION, Measurement, require_features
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
_STEP = 0.5


def vendi(generated: Features, *, dataset: str | None = None) -> Result:
    """exp of the entropy of the eigenvalues of the cosine-similarity matrix over N.

    Rows of zeros, which have no direction, count as like each other and unlike every other row.

    >>> round(vendi(Features([[1, 0], [2, 0], [0, 1], [0, 3]], extractor="toy")).value, 9)
    2.0
    """
    require_features("vendi", at_least=1, generated=generated)
    measurement = Measurement(generated, dataset=dataset)
    estimates = [_estimate(generated.values, generated.order[:size]) for size in measurement.sizes]
    return measurement.result(VENDI, estimates, scorer="cosine kernel, order 1")


def _estimate(values: Rows, rows: Integers) -> Estimate:
    count = len(rows)
    few = count <= values.shape[1]
    if few:
        directions = _directions(values[rows])
        similarity = directions @ directions.T
    else:  # the smaller matrix has the same eigenvalues, but for zeros
        similarity = np.zeros((values.shape[1] + 1,) * 2)
        for block in map(_directions, row_blocks(values, rows)):
            similarity += block.T @ block
    weights, vectors = linalg.eigh(similarity, driver="evd", check_finite=False)
    weights = np.maximum(weights, 0)
    value = max(math.exp(special.entr(weights / count).sum()), 1.0)
    if count < 2:
        return Estimate(value)
    if few:
        pulls = _pulls(np.square(vectors) * weights, weights)
    else:
        parts = map(_directions, row_blocks(values, rows))
        pulls = np.concatenate([_pulls(np.square(block @ vectors), weights) for block in parts])
    return bounded_estimate(value, value * error_of_mean(pulls), "jackknife by image, at this N", lowest=1)


def _pulls(parts: Floats, weights: Floats) -> Floats:
    """How much tr(K log K) falls without each row x, less a constant, from x's squares along K's axes.

    By the determinant lemma that is the integral of log(1 − xᵀ(K + t)⁻¹x) over t > 0, so the jackknife needs
    no decomposition for each row.
    """
    t = np.exp(np.arange(-14, math.log(weights.sum()) + 14, _STEP))
    pulls: Floats = np.log1p(-(parts @ (1 / np.add.outer(weights, t)))) @ (t * _STEP)
    return pulls


def _directions(rows: Rows) -> Floats:
    """Unit rows, with one more column that only the rows of zeros point along."""
    directions = np.column_stack([rows, ~rows.any(axis=1)]).astype(np.float64)
    directions /= np.abs(directions).max(axis=1, keepdims=True)  # so that no square underflows
    directions /= np.sqrt(np.vecdot(directions, directions))[:, None]
    return directions

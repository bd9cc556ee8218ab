"""The Fréchet distance between real and generated features (Heusel et al., 2017)."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from evalcore._util.arrays import Floats, Integers
from evalcore.errors import EvalcoreError
from evalcore.metrics.images.features import (
    INCEPTION,
    Features,
    FeatureStatistics,
    Rows,
    mean_of,
    probe_vector,
    row_blocks,
)
from evalcore.metrics.images.galleries import random_sample
from evalcore.metrics.images.measurement import AGAINST_REFERENCE, CONDITIONS, Measurement, require_features
from evalcore.result import Direction, Metric, Result
from evalcore.stats.intervals import Estimate, bounded_estimate, error_of_mean

FID = Metric(
    "fid",
    "FID",
    Direction.LOWER,
    protocol=AGAINST_REFERENCE,
    conditions=CONDITIONS,
    about="How far the generated features' mean and covariance are from the real ones', at this N. "
    "It mixes realism with coverage, and a copy of the reference wins it.",
)

_SCORER = "Fréchet distance, covariance over N − 1"
_METHOD = "influence function, at this N and against this reference"

_EPSILON = float(np.finfo(np.float64).eps)
# The fast way squares the singular values. The SVD takes over where that may cost more than this share.
_RELATIVE_ERROR = 1e-8
# A dimension with less than this share of its variance to itself may have only rounding error.
_INDEPENDENT = 1e-9


def fid(
    *, real: Features | FeatureStatistics, generated: Features | FeatureStatistics, dataset: str | None = None
) -> Result:
    """The Fréchet distance between Gaussians fitted to two sets of features.

    The interval covers the expected distance at this number of generated images, against this reference.
    `details["ladder"]` holds the distance at smaller numbers. Where there are several times more images
    than dimensions, `details["extrapolated"]` holds its limit for infinitely many.

    >>> real = Features([[0.0], [2.0], [4.0]], extractor="toy")
    >>> fid(real=real, generated=Features([[4.0], [5.0], [6.0]], extractor="toy")).value
    10.0
    """
    sets = {"real": real, "generated": generated}
    with_rows = {name: side for name, side in sets.items() if not isinstance(side, FeatureStatistics)}
    require_features("fid", at_least=2, **with_rows)
    measurement = Measurement(generated, real, dataset=dataset)
    extractor = str(measurement.extraction.extractor or "unknown extractor")
    metric = FID if extractor == INCEPTION else replace(FID, label=f"FD ({extractor})")
    reference = _gaussian(real)
    if isinstance(generated, FeatureStatistics):
        estimate = Estimate(frechet_distance(reference, _gaussian(generated)))
        return measurement.result(metric, [estimate], scorer=_SCORER)

    ladder = frechet_ladder(reference, generated.values, generated.order, measurement.sizes)
    estimates = [bounded_estimate(value, error_of_mean(influences), _METHOD) for value, influences in ladder]
    limit = _extrapolate(measurement.sizes, estimates, generated.dimensions)
    notes = []
    if (fewest := min(len(generated), real.count or len(generated))) <= generated.dimensions:
        notes.append(
            f"With {fewest:,} images in {generated.dimensions:,} dimensions, much of this distance is "
            "sampling bias. KID has none."
        )
    return measurement.result(
        metric,
        estimates,
        scorer=_SCORER,
        gallery=random_sample(generated),
        details={"extrapolated": {"value": limit.value, "stderr": limit.stderr}} if limit else None,
        caption=f"{limit.value:.4g} at infinite N" if limit else "",
        notes=notes,
    )


def _gaussian(side: Features | FeatureStatistics) -> Gaussian:
    if isinstance(side, FeatureStatistics):
        return Gaussian(side.mean, side.covariance)
    return Gaussian.fit(side.values, side.order)


def _extrapolate(sizes: Sequence[int], estimates: Sequence[Estimate], dimensions: int) -> Estimate | None:
    """Where a line through the ladder, against 1/N, meets zero (Chong and Forsyth, 2020).

    The bias is linear in 1/N only with more images than dimensions, so smaller sizes are left out.
    """
    used = [index for index, size in enumerate(sizes) if size >= max(2 * dimensions, sizes[-1] / 10)]
    if not used or sizes[-1] < 2 * sizes[used[0]]:
        return None
    counts = np.array(sizes[used[0] :], dtype=np.float64)
    values, errors = np.array([estimate[:2] for estimate in estimates[used[0] :]], dtype=np.float64).T
    design = np.column_stack([np.ones_like(counts), counts[-1] / counts])
    weights = np.linalg.pinv(design * np.sqrt(counts)[:, None])[0] * np.sqrt(counts)
    # The subsamples are nested, so two of them covary by the variance of the larger.
    larger = np.maximum.outer(np.arange(len(counts)), np.arange(len(counts)))
    variance = weights @ np.maximum.accumulate(errors[::-1] ** 2)[::-1][larger] @ weights
    return Estimate(max(float(weights @ values), 0.0), float(np.sqrt(variance)))


class Factor(NamedTuple):
    """A covariance as rowsᵀ · rows, with no more rows than its rank needs."""

    rows: Floats
    triangular: bool = False

    def project(self, vectors: Floats) -> Floats:
        """vectors · rowsᵀ."""
        if self.triangular and len(vectors):
            product: Floats = blas.dtrmm(1, self.rows, vectors.T).T
            return product
        return vectors @ self.rows.T


class Gaussian:
    """A mean, and a covariance that is held whole or as a factor, whichever is smaller."""

    def __init__(self, mean: Floats, spread: Floats | Factor) -> None:
        self.mean, self.spread = mean, spread
        if isinstance(spread, Factor):
            self.variance = float(np.vecdot(spread.rows, spread.rows).sum())
        else:
            self.variance = float(spread.trace())

    @classmethod
    def fit(cls, values: Rows, rows: Integers) -> Gaussian:
        """The mean and the covariance, with N − 1 as its divisor, of the chosen rows."""
        count, mean = len(rows), mean_of(values, rows)
        if count <= len(mean):
            # Centred rows sum to zero. This Householder reflection drops the one row that is redundant.
            reduced = values[rows[1:]] - (mean + (values[rows[0]] - mean) / (math.sqrt(count) + 1))
            reduced *= 1 / math.sqrt(count - 1)
            return cls(mean, Factor(reduced))
        scatter = np.zeros((len(mean), len(mean)))
        for block in row_blocks(values, rows):
            centred = block - mean
            scatter += centred.T @ centred
        return cls(mean, scatter / (count - 1))

    @cached_property
    def factor(self) -> Factor:
        """By Cholesky. With pivoting it is slower, but stops at the rank where the plain kind would fail."""
        if isinstance(self.spread, Factor):
            return self.spread
        triangle, failed = lapack.dpotrf(self.spread.T)
        if not failed and (triangle.diagonal() ** 2 > _INDEPENDENT * self.spread.diagonal()).all():
            return Factor(triangle, triangular=True)
        triangle, pivots, rank, _ = lapack.dpstrf(self.spread.T)
        rows = np.tril(triangle.T[:, :rank])[np.argsort(pivots)].T
        probe = probe_vector(len(self.mean))
        if np.abs(self.spread @ probe - rows.T @ (rows @ probe)).max() > 1e-3 * abs(self.variance):
            raise EvalcoreError("The covariance is not positive semi-definite, so no features can have it.")
        return Factor(rows)


def frechet_distance(real: Gaussian, generated: Gaussian) -> float:
    """‖μᵣ − μg‖² + tr(Σᵣ + Σg − 2 (ΣᵣΣg)^½)."""
    if isinstance(generated.spread, Factor):
        product = _gram(real.factor.project(generated.spread.rows))
    else:
        product = _sandwich(real.factor, generated.spread)
    squares = linalg.eigvalsh(product, lower=False, overwrite_a=True, check_finite=False).astype(np.float64)
    return _distance(
        real, generated.mean, generated.variance, squares, lambda: real.factor.project(generated.factor.rows)
    )


def frechet_ladder(
    real: Gaussian, values: Rows, rows: Integers, sizes: Sequence[int]
) -> Iterator[tuple[float, Floats]]:
    """For the first generated rows of each size, the distance, and how far each row pulls it.

    A centred row b pulls by −2b·(μᵣ − μg) + bᵀ(I − T)b, where T is the map that carries the generated
    Gaussian onto the real one.
    """
    if few := [size for size in sizes if size <= len(real.mean)]:
        centre = mean_of(values, rows[: few[-1]])
        offsets = values[rows[: few[-1]]] - centre
        projected = real.factor.project(offsets)
        yield from (_of_few(real, centre, offsets[:size], projected[:size]) for size in few)
    yield from (_of_many(real, values, rows[:size]) for size in sizes[len(few) :])


def _of_few(real: Gaussian, centre: Floats, offsets: Floats, projected: Floats) -> tuple[float, Floats]:
    """From rows less `centre`, and their product with the real factor. No D × D matrix is needed."""
    count, middle = len(offsets), offsets.mean(axis=0)
    centred = offsets - middle
    lengths = np.vecdot(centred, centred)
    cross = (projected - projected.mean(axis=0)) / math.sqrt(count - 1)
    squares, vectors = linalg.eigh(_gram(cross), driver="evd", overwrite_a=True, check_finite=False)
    if count <= cross.shape[1]:  # centring made the first eigenvalue zero
        squares, vectors = squares[1:], vectors[:, 1:]
        carried = np.square(vectors) @ np.sqrt(np.maximum(squares, 0))
    else:
        carried = np.square(cross @ vectors) @ _inverse_roots(squares)
    distance = _distance(real, centre + middle, lengths.sum() / (count - 1), squares, lambda: cross)
    return distance, lengths - (count - 1) * carried - 2 * (centred @ (real.mean - centre - middle))


def _of_many(real: Gaussian, values: Rows, rows: Integers) -> tuple[float, Floats]:
    generated = Gaussian.fit(values, rows)
    assert not isinstance(generated.spread, Factor)
    product = _sandwich(real.factor, generated.spread)
    squares, vectors = linalg.eigh(product, lower=False, driver="evd", overwrite_a=True, check_finite=False)
    # Single precision is ample for an error bar, and this product is most of the work.
    transport_root = (real.factor.rows.T @ (vectors * np.sqrt(_inverse_roots(squares)))).astype(np.float32)
    influences = []
    for block in row_blocks(values, rows):
        centred = block - generated.mean
        carried = centred.astype(np.float32) @ transport_root
        shift = centred @ (real.mean - generated.mean)
        influences.append(np.vecdot(centred, centred) - np.vecdot(carried, carried) - 2 * shift)
    distance = _distance(
        real, generated.mean, generated.variance, squares, lambda: real.factor.project(generated.factor.rows)
    )
    return distance, np.concatenate(influences)


def _sandwich(factor: Factor, covariance: Floats) -> Floats:
    """The upper triangle of A Σ Aᵀ, whose eigenvalues are the squared singular values."""
    if not factor.triangular:
        return factor.rows @ factor.project(covariance)
    product: Floats = lapack.dsygst(covariance.T, factor.rows, itype=2)[0]
    return product


def _gram(cross: Floats) -> Floats:
    """The smaller of the two matrices whose eigenvalues are the squared singular values."""
    return cross @ cross.T if len(cross) <= cross.shape[1] else cross.T @ cross


def _inverse_roots(squares: Floats) -> Floats:
    nonzero = squares > _EPSILON * squares.max(initial=0)
    return np.power(squares, -0.5, out=np.zeros_like(squares), where=nonzero)


def _distance(
    real: Gaussian, mean: Floats, variance: float, squares: Floats, cross: Callable[[], Floats]
) -> float:
    """From the generated mean and variance, and the squared singular values of `cross`."""
    variance += real.variance
    outer = float(np.square(real.mean - mean).sum()) + variance
    noise = max(_EPSILON * squares.max(initial=0), -squares.min(initial=0))
    roots = np.sqrt(np.maximum(squares, 0))
    if (np.sqrt(roots**2 + noise) - roots).sum() > _RELATIVE_ERROR * (outer - 2 * roots.sum()):
        roots = linalg.svdvals(cross(), check_finite=False)
    distance = float(outer - 2 * roots.sum())
    return distance if distance > (len(mean) + 64) * _EPSILON * variance else 0.0

"""The Fréchet distance between two Gaussians, without a matrix square root.

With covariances AᵀA and BᵀB, tr (ΣᵣΣg)^½ is the sum of the singular values of BAᵀ. Those are real and never
negative, and there are only as many of them as the smaller factor has rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from evalcore.arrays import Floats, Integers
from evalcore.errors import EvalcoreError
from evalcore.metrics.images.rows import Rows, mean_of, probe_vector, row_blocks

_EPSILON = float(np.finfo(np.float64).eps)
# The fast way squares the singular values. The SVD takes over where that may cost more than this share.
_RELATIVE_ERROR = 1e-8
# A dimension with less than this share of its variance to itself may have only rounding error.
_INDEPENDENT = 1e-9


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

"""The Fréchet distance between two Gaussians, without a matrix square root.

With covariances AᵀA and BᵀB, tr (ΣᵣΣg)^½ is the sum of the singular values of ABᵀ. Those are real and never
negative, and there are only as many of them as the smaller factor has rows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from evalcore.errors import EvalcoreError
from evalcore.metrics.clusters import Floats
from evalcore.metrics.images.features import Indices, Rows, mean_of, row_blocks

_EPSILON = float(np.finfo(np.float64).eps)
# The fast way squares the singular values. The SVD takes over where that may cost more than this share.
_RELATIVE_ERROR = 1e-8


@dataclass(frozen=True, slots=True)
class Gaussian:
    """A mean, and a covariance held as factorᵀ · factor with no more rows than its rank needs.

    Attributes:
        pivots: For a square factor, the order of its columns that makes it upper triangular.
    """

    mean: Floats
    factor: Floats
    pivots: Indices | None = None

    @classmethod
    def fit(cls, values: Rows, rows: Indices) -> Gaussian:
        """The mean and the covariance, with N − 1 as its divisor, of the chosen rows."""
        count, dimensions = len(rows), values.shape[1]
        mean = mean_of(values, rows)
        if count <= dimensions:
            # Centred rows sum to zero. This Householder reflection drops the one row that is redundant.
            factor = values[rows[1:]] - (mean + (values[rows[0]] - mean) / (math.sqrt(count) + 1))
            factor /= math.sqrt(count - 1)
            return cls(mean, factor)
        scatter = np.zeros((dimensions, dimensions), order="F")
        for block in row_blocks(values, rows):
            blas.dsyrk(1 / (count - 1), (block - mean).T, beta=1, c=scatter, overwrite_c=True)
        return cls._factorise(mean, scatter)

    @classmethod
    def of(cls, mean: Floats, covariance: Floats) -> Gaussian:
        """From statistics that came from elsewhere, and so may not be a covariance at all."""
        gaussian = cls._factorise(mean, covariance.T)
        probe = np.cos(np.arange(len(mean)))
        mismatch = covariance @ probe - gaussian.factor.T @ (gaussian.factor @ probe)
        if np.abs(mismatch).max() > 1e-3 * np.abs(covariance.diagonal()).sum():
            raise EvalcoreError("The covariance is not symmetric and positive semi-definite.")
        return gaussian

    @classmethod
    def _factorise(cls, mean: Floats, upper: Floats) -> Gaussian:
        """Cholesky with pivoting, which stops at the rank where the plain kind would fail."""
        triangle, pivots, rank, _ = lapack.dpstrf(upper)
        pivots = pivots.astype(np.intp) - 1
        factor = np.tril(triangle.T[:, :rank])[np.argsort(pivots)].T
        return cls(mean, factor, pivots if rank == len(mean) else None)

    @property
    def variance(self) -> float:
        """The trace of the covariance."""
        return float(np.einsum("ij,ij->", self.factor, self.factor))


def frechet_distance(real: Gaussian, generated: Gaussian) -> float:
    """‖μᵣ − μg‖² + tr(Σᵣ + Σg − 2 (ΣᵣΣg)^½)."""
    cross = _cross(real, generated)
    return _distance(real, generated, cross, linalg.eigvalsh(_gram(cross), check_finite=False))


def frechet_with_influences(real: Gaussian, values: Rows, rows: Indices) -> tuple[float, Floats]:
    """The distance to the chosen generated rows, and how far each of them pulls it.

    For a centred row b that is −2b·(μᵣ − μg) + bᵀ(I − T)b, where T is the map that carries the generated
    Gaussian onto the real one.
    """
    generated = Gaussian.fit(values, rows)
    cross = _cross(real, generated)
    squares, vectors = linalg.eigh(_gram(cross), driver="evd", check_finite=False)
    distance = _distance(real, generated, cross, squares)

    kept = squares > _EPSILON * squares.max(initial=0)
    squares, vectors = squares[kept], vectors[:, kept]
    if len(cross) > cross.shape[1]:
        vectors = cross @ vectors / np.sqrt(squares)
    transport_root = real.factor.T @ (vectors / squares**0.25)

    influences = []
    for block in row_blocks(values, rows):
        centred = block - generated.mean
        carried = centred @ transport_root
        shift = centred @ (real.mean - generated.mean)
        influences.append(np.vecdot(centred, centred) - np.vecdot(carried, carried) - 2 * shift)
    return distance, np.concatenate(influences)


def _cross(real: Gaussian, generated: Gaussian) -> Floats:
    """ABᵀ, with a row for each row of the real factor."""
    if real.pivots is None or not len(generated.factor):
        return real.factor @ generated.factor.T
    triangle, other = real.factor.T[real.pivots].T, generated.factor.T[real.pivots].T
    product: Floats = blas.dtrmm(1, triangle, other, side=1, trans_a=1, overwrite_b=True)
    return product.T


def _gram(cross: Floats) -> Floats:
    """The smaller of the two matrices whose eigenvalues are the squared singular values."""
    return cross @ cross.T if len(cross) <= cross.shape[1] else cross.T @ cross


def _distance(real: Gaussian, generated: Gaussian, cross: Floats, squares: Floats) -> float:
    variance = real.variance + generated.variance
    shift = float(np.square(real.mean - generated.mean).sum())
    squares = np.maximum(squares, 0)
    roots = np.sqrt(squares)
    doubt = (np.sqrt(squares + _EPSILON * squares.max(initial=0)) - roots).sum()
    if doubt > _RELATIVE_ERROR * (shift + variance - 2 * roots.sum()) and cross.size:
        roots = linalg.svdvals(cross, check_finite=False)
    distance = shift + variance - 2 * float(roots.sum())
    rounding = (len(real.mean) + 64) * _EPSILON * variance
    return distance if distance > rounding else 0.0

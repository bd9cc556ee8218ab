"""The Fréchet distance between real and generated features (Heusel et al., 2017).

It needs no matrix square root. With covariances AᵀA and BᵀB, tr (ΣᵣΣg)^½ is the sum of the singular values of
BAᵀ. Those are real and never negative, and there are only as many of them as the smaller factor has rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from evalcore._util.arrays import (
    Array,
    Floats,
    Integers,
    as_numpy,
    astype,
    is_tensor,
    namespace,
    to_device_of,
)
from evalcore.errors import EvalcoreError
from evalcore.metrics.estimates import with_protocol
from evalcore.metrics.images.blocks import eigh, mean_of, row_blocks, squared_norms
from evalcore.metrics.images.features import (
    INCEPTION,
    Features,
    FeatureStatistics,
    on_one_device,
    probe_vector,
)
from evalcore.metrics.images.galleries import random_sample
from evalcore.metrics.images.measurement import AGAINST_REFERENCE, CONDITIONS, Measurement, require_features
from evalcore.metrics.images.reference import as_distance, reference_noise, widened
from evalcore.protocol import SettingLike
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
_METHOD = "influence function, at this N"

_EPSILON = float(np.finfo(np.float64).eps)
# The fast way squares the singular values. The SVD takes over where that may cost more than this share.
MAX_RELATIVE_ERROR = 1e-8
# A dimension with less than this share of its variance to itself may have only rounding error.
MIN_PIVOT_SHARE = 1e-9
# So many real images are ample to tell how much one of them moves the distance.
MAX_INFLUENCES = 2000


def fid(
    *,
    real: Features | FeatureStatistics,
    generated: Features | FeatureStatistics,
    dataset: str | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """The Fréchet distance between Gaussians fitted to two sets of features.

    The interval covers the expected distance at these numbers of images, over the drawing of both sets.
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
    rows = dict(zip(with_rows, on_one_device(*with_rows.values()), strict=True))
    if isinstance(generated, FeatureStatistics):
        estimate = Estimate(frechet_distance(*(_gaussian(side, rows.get("real")) for side in sets.values())))
        return with_protocol(measurement.result(metric, [estimate], scorer=_SCORER), protocol)

    reference = _gaussian(real, rows.get("real", rows["generated"]))
    estimates = []
    for rung in _ladder(reference, rows["generated"], generated.order, measurement.sizes):
        estimates.append(bounded_estimate(rung.distance, error_of_mean(rung.influences), _METHOD))
    limit = _extrapolate(measurement.sizes, estimates, generated.dimensions)
    details: dict[str, object] = {}
    if real.count:
        influences = _real_influences(reference, _real_sample(real, reference, rows.get("real")), rung)
        noise = reference_noise(influences, real, generated)
        estimates, details = widened(estimates, noise), noise.as_details()
    if limit:
        details["extrapolated"] = {"value": limit.value, "stderr": limit.stderr}
    notes = []
    if (fewest := min(len(generated), real.count or len(generated))) <= generated.dimensions:
        notes.append(
            f"With {fewest:,} images in {generated.dimensions:,} dimensions, much of this distance is "
            "sampling bias. KID has none."
        )
    result = measurement.result(
        metric,
        list(map(as_distance, estimates)),
        scorer=_SCORER,
        gallery=random_sample(generated),
        details=details,
        caption=f"{limit.value:.4g} at infinite N" if limit else "",
        notes=notes,
    )
    return with_protocol(result, protocol)


def _gaussian(side: Features | FeatureStatistics, values: Array) -> Gaussian:
    """Fitted to `values`, which are the side's rows. Statistics only take their device from them."""
    if isinstance(side, FeatureStatistics):
        return Gaussian(to_device_of(values, side.mean), to_device_of(values, side.covariance))
    return Gaussian.fit(values, side.order)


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

    rows: Array
    triangular: bool = False

    def project(self, vectors: Array) -> Array:
        """vectors · rowsᵀ."""
        if self.triangular and len(vectors):
            return blas.dtrmm(1, self.rows, vectors.T).T
        return vectors @ self.rows.T


class Gaussian:
    """A mean, and a covariance that is held whole or as a factor, whichever is smaller."""

    def __init__(self, mean: Array, spread: Array | Factor) -> None:
        self.mean, self.spread = mean, spread
        if isinstance(spread, Factor):
            self.variance = float(squared_norms(spread.rows).sum())
        else:
            self.variance = float(spread.trace())

    @classmethod
    def fit(cls, values: Array, rows: Integers) -> Gaussian:
        """The mean and the covariance, with N − 1 as its divisor, of the chosen rows."""
        count, mean = len(rows), mean_of(values, rows)
        if count <= len(mean):
            # Centred rows sum to zero. This Householder reflection drops the one row that is redundant.
            reduced = values[rows[1:]] - (mean + (values[rows[0]] - mean) / (math.sqrt(count) + 1))
            reduced *= 1 / math.sqrt(count - 1)
            return cls(mean, Factor(reduced))
        scatter: Array = 0
        for block in row_blocks(values, rows):
            centred = block - mean
            scatter += centred.T @ centred
        return cls(mean, scatter / (count - 1))

    @cached_property
    def factor(self) -> Factor:
        """By Cholesky. With pivoting it is slower, but stops at the rank where the plain kind would fail."""
        if isinstance(self.spread, Factor):
            return self.spread
        if on_gpu := is_tensor(self.spread):
            triangle, failed = namespace(self.spread).linalg.cholesky_ex(self.spread, upper=True)
        else:
            triangle, failed = lapack.dpotrf(self.spread.T)
        if not failed and (triangle.diagonal() ** 2 > MIN_PIVOT_SHARE * self.spread.diagonal()).all():
            return Factor(triangle, triangular=not on_gpu)  # only LAPACK gains from the zeros
        covariance = as_numpy(self.spread)  # torch has no Cholesky with pivoting
        triangle, pivots, rank, _ = lapack.dpstrf(covariance.T)
        rows = np.tril(triangle.T[:, :rank])[np.argsort(pivots)].T
        probe = probe_vector(len(self.mean))
        if np.abs(covariance @ probe - rows.T @ (rows @ probe)).max() > 1e-3 * abs(self.variance):
            raise EvalcoreError("The covariance is not positive semi-definite, so no features can have it.")
        return Factor(to_device_of(self.spread, rows))


def frechet_distance(real: Gaussian, generated: Gaussian) -> float:
    """‖μᵣ − μg‖² + tr(Σᵣ + Σg − 2 (ΣᵣΣg)^½)."""
    if isinstance(generated.spread, Factor):
        product = _gram(real.factor.project(generated.spread.rows))
    else:
        product = _sandwich(real.factor, generated.spread)
    if is_tensor(product):
        squares = eigh(product)[0]
    else:
        squares = linalg.eigvalsh(product, lower=False, overwrite_a=True, check_finite=False).astype(float)
    return _distance(
        real, generated.mean, generated.variance, squares, lambda: real.factor.project(generated.factor.rows)
    )


class Rung(NamedTuple):
    """The distance of some generated rows, and each one's influence on it.

    Attributes:
        return_root: Gives R, where RRᵀ = T⁻¹ carries the real Gaussian onto the generated one.
    """

    distance: float
    influences: Floats
    mean: Array
    return_root: Callable[[], Array]


def _real_sample(real: Features | FeatureStatistics, fitted: Gaussian, values: Array) -> Array:
    """Centred real rows. A mean and covariance have none, so seeded draws from their Gaussian stand in."""
    if isinstance(real, Features):
        return values[real.order[:MAX_INFLUENCES]] - fitted.mean
    draws = np.random.RandomState(0).standard_normal((MAX_INFLUENCES // 4, len(fitted.factor.rows)))
    return to_device_of(fitted.mean, draws) @ fitted.factor.rows


def _real_influences(real: Gaussian, centred: Array, rung: Rung) -> Floats:
    """A centred real row a has the influence 2a·(μᵣ − μg) + aᵀ(I − T⁻¹)a."""
    carried = squared_norms(centred @ rung.return_root())
    return as_numpy(squared_norms(centred) - carried + 2 * (centred @ (real.mean - rung.mean)))


def _ladder(real: Gaussian, values: Array, rows: Integers, sizes: Sequence[int]) -> Iterator[Rung]:
    """For the first generated rows of each size, the distance, and each row's influence on it.

    A centred row b has the influence −2b·(μᵣ − μg) + bᵀ(I − T)b, where the map T carries the generated
    Gaussian onto the real one.
    """
    if few := [size for size in sizes if size <= len(real.mean)]:
        centre = mean_of(values, rows[: few[-1]])
        offsets = values[rows[: few[-1]]] - centre
        projected = real.factor.project(offsets)
        yield from (_from_gram_matrix(real, centre, offsets[:size], projected[:size]) for size in few)
    yield from (_from_covariance(real, values, rows[:size]) for size in sizes[len(few) :])


def _from_gram_matrix(real: Gaussian, centre: Array, offsets: Array, projected: Array) -> Rung:
    """From rows less `centre`, and their product with the real factor. No D × D matrix is needed."""
    count, middle = len(offsets), offsets.mean(axis=0)
    centred = offsets - middle
    lengths = squared_norms(centred)
    cross = (projected - projected.mean(axis=0)) / math.sqrt(count - 1)
    squares, vectors = eigh(_gram(cross))
    if count <= cross.shape[1]:  # centring made the first eigenvalue zero
        squares, vectors = squares[1:], vectors[:, 1:]
        carried = vectors**2 @ to_device_of(vectors, np.sqrt(np.maximum(squares, 0)))
    else:
        carried = (cross @ vectors) ** 2 @ to_device_of(vectors, _inverse_roots(squares))
    distance = _distance(real, centre + middle, float(lengths.sum()) / (count - 1), squares, lambda: cross)

    def return_root() -> Array:
        by_row, power = (vectors, 0.5) if count <= cross.shape[1] else (cross @ vectors, 1.5)
        scales = to_device_of(vectors, _inverse_roots(squares) ** power / math.sqrt(count - 1))
        return centred.T @ (by_row * scales)

    influences = as_numpy(lengths - (count - 1) * carried - 2 * (centred @ (real.mean - centre - middle)))
    return Rung(distance, influences, centre + middle, return_root)


def _from_covariance(real: Gaussian, values: Array, rows: Integers) -> Rung:
    generated = Gaussian.fit(values, rows)
    assert not isinstance(generated.spread, Factor)
    squares, vectors = eigh(_sandwich(real.factor, generated.spread), lower=False)
    # Single precision is ample for an error bar, and on a CPU this product is most of the work.
    precision = "float64" if is_tensor(values) else "float32"
    vectors = vectors * to_device_of(vectors, np.sqrt(_inverse_roots(squares)))
    exact_root = real.factor.rows.T @ vectors
    transport_root = astype(exact_root, precision)
    influences = []
    for block in row_blocks(values, rows):
        centred = block - generated.mean
        carried = astype(centred, precision) @ transport_root
        shift = centred @ (real.mean - generated.mean)
        influences.append(as_numpy(squared_norms(centred) - squared_norms(carried) - 2 * shift))
    distance = _distance(
        real, generated.mean, generated.variance, squares, lambda: real.factor.project(generated.factor.rows)
    )
    scales = to_device_of(vectors, _inverse_roots(squares))
    return Rung(
        distance, np.concatenate(influences), generated.mean, lambda: generated.spread @ exact_root * scales
    )


def _sandwich(factor: Factor, covariance: Array) -> Array:
    """The upper triangle of A Σ Aᵀ, whose eigenvalues are the squared singular values."""
    if not factor.triangular:
        return factor.rows @ factor.project(covariance)
    return lapack.dsygst(covariance.T, factor.rows, itype=2)[0]


def _gram(cross: Array) -> Array:
    """The smaller of the two matrices whose eigenvalues are the squared singular values."""
    return cross @ cross.T if len(cross) <= cross.shape[1] else cross.T @ cross


def _singular_values(matrix: Array) -> Floats:
    if not is_tensor(matrix):
        return linalg.svdvals(matrix, check_finite=False)
    # A GPU's SVD is slow. The eigenvalues of [[0, 0], [M, 0]], mirrored, are ± M's singular values, or 0.
    xp, (height, width) = namespace(matrix), matrix.shape
    mirrored = xp.linalg.eigvalsh(xp.nn.functional.pad(matrix, (0, height, width, 0)), UPLO="L")
    return as_numpy(mirrored)[max(height, width) :]


def _inverse_roots(squares: Floats) -> Floats:
    nonzero = squares > _EPSILON * squares.max(initial=0)
    return np.power(squares, -0.5, out=np.zeros_like(squares), where=nonzero)


def _distance(
    real: Gaussian, mean: Array, variance: float, squares: Floats, cross: Callable[[], Array]
) -> float:
    """From the generated mean and variance, and the squared singular values of `cross`."""
    variance += real.variance
    outer = float(((real.mean - mean) ** 2).sum()) + variance
    noise = max(_EPSILON * squares.max(initial=0), -squares.min(initial=0))
    roots = np.sqrt(np.maximum(squares, 0))
    if (np.sqrt(roots**2 + noise) - roots).sum() > MAX_RELATIVE_ERROR * (outer - 2 * roots.sum()):
        roots = _singular_values(cross())
    distance = float(outer - 2 * roots.sum())
    return distance if distance > (len(mean) + 64) * _EPSILON * variance else 0.0

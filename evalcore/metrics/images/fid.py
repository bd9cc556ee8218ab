"""The Fréchet distance between real and generated features (Heusel et al., 2017)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evalcore.metrics.estimates import Estimate
from evalcore.metrics.images.extraction import INCEPTION
from evalcore.metrics.images.features import Features, FeatureStatistics
from evalcore.metrics.images.frechet import Gaussian, frechet_distance, frechet_ladder
from evalcore.metrics.images.galleries import random_sample
from evalcore.metrics.images.intervals import bounded_estimate, error_of_mean
from evalcore.metrics.images.measurement import AGAINST_REFERENCE, CONDITIONS, Measurement, require_features
from evalcore.result import Direction, Metric, Result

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

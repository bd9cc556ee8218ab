"""Fréchet distance and prdc beside torchmetrics, SciPy's sqrtm and the prdc package, at D = 2048.

python -m benchmarks.images [--full]

--full runs every feature metric on 50,000 images a side instead, which takes about 20 minutes of CPU time.
"""

from __future__ import annotations

import contextlib
import io
import math
import resource
import sys
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

import evalcore as ec
from benchmarks.harness import Measured, heading, measure, show, target
from evalcore.metrics.images import IMAGE_METRICS
from evalcore.metrics.images.fid import Gaussian, frechet_distance

DIMENSIONS = 2048
CLASSES = 100

Rows = NDArray[np.float32]
Floats = NDArray[np.float64]


def synthetic_features(count: int, *, seed: int) -> Rows:
    """Shaped like a network's: clustered, correlated, not negative, and with a decaying spectrum."""
    shared, own = np.random.default_rng(0), np.random.default_rng(seed)
    mixing = (
        shared.standard_normal((256, DIMENSIONS), np.float32) / np.arange(8, 264, dtype=np.float32)[:, None]
    )
    centres = shared.standard_normal((CLASSES, 256), np.float32)
    rows = np.empty((count, DIMENSIONS), np.float32)
    for start in range(0, count, CLASSES):
        latent = centres + (1 + seed / 20) * own.standard_normal(centres.shape, np.float32)
        noise = 0.2 * own.standard_normal((CLASSES, DIMENSIONS), np.float32)
        rows[start : start + CLASSES] = np.maximum(latent @ mixing + noise + 0.3, 0)
    return rows


def _statistics(rows: Rows) -> tuple[Floats, Floats]:
    return rows.mean(axis=0, dtype=np.float64), np.cov(rows, rowvar=False)


def _by_sqrtm(real: tuple[Floats, Floats], generated: tuple[Floats, Floats]) -> float:
    """The method of pytorch-fid, which cannot be imported without torchvision."""
    root = linalg.sqrtm(real[1] @ generated[1]).real
    return float(np.square(real[0] - generated[0]).sum() + np.trace(real[1] + generated[1] - 2 * root))


def _by_torchmetrics(real: tuple[Floats, Floats], generated: tuple[Floats, Floats]) -> float:
    import torch
    from torchmetrics.image.fid import _compute_fid

    return float(_compute_fid(*map(torch.from_numpy, (*real, *generated))))


def _timed(name: str, call: Callable[[], float], *, repeats: int) -> Measured[float]:
    measured = measure(call, repeats=repeats)
    show(f"{name}: {measured.value:.9g}", measured)
    return measured


def _check_equal(ours: float, theirs: float, *, within: float) -> None:
    if not math.isclose(ours, theirs, rel_tol=within):
        raise SystemExit(f"The values differ: {ours!r} and {theirs!r}.")


def frechet_from_statistics(real_rows: Rows, generated_rows: Rows) -> None:
    heading(f"Fréchet distance from the statistics of {len(real_rows):,} images")
    real, generated = _statistics(real_rows), _statistics(generated_rows)
    _by_torchmetrics((np.zeros(1), np.eye(1)), (np.zeros(1), np.eye(1)))  # importing it is not timed
    ours = _timed(
        "evalcore",
        lambda: ec.fid(real=ec.FeatureStatistics(*real), generated=ec.FeatureStatistics(*generated)).value,
        repeats=3,
    )
    for name, peer, wanted in (("sqrtm", _by_sqrtm, 8), ("torchmetrics", _by_torchmetrics, 3)):
        theirs = _timed(name, partial(peer, real, generated), repeats=2)
        _check_equal(ours.value, theirs.value, within=1e-7)
        target(f"times as fast as {name}", theirs.seconds / ours.seconds, at_least=wanted)


def frechet_from_samples(real: Rows, generated: Rows) -> None:
    heading(f"Fréchet distance from the features of {len(real):,} images")
    rows = np.arange(len(real))
    ours = _timed(
        "evalcore, the distance",
        lambda: frechet_distance(Gaussian.fit(real, rows), Gaussian.fit(generated, rows)),
        repeats=5,
    )
    whole = _timed(
        "evalcore, with interval and ladder",
        lambda: ec.fid(real=ec.Features(real), generated=ec.Features(generated)).value,
        repeats=5,
    )
    theirs = _timed(
        "torchmetrics", lambda: _by_torchmetrics(_statistics(real), _statistics(generated)), repeats=2
    )
    # Its zero eigenvalues come out as rounding noise, whose square roots add up.
    _check_equal(ours.value, theirs.value, within=1e-5)
    target("times as fast as torchmetrics, the distance", theirs.seconds / ours.seconds, at_least=50)
    target("and with interval, ladder and fingerprints", theirs.seconds / whole.seconds, at_least=50)


def neighbourhoods(real: Rows, generated: Rows) -> None:
    from prdc import compute_prdc

    heading(f"Precision, recall, density and coverage of {len(real):,} images")
    ec.prdc(real=ec.Features(real[:20]), generated=ec.Features(generated[:20]))  # imports are not measured
    ours = measure(lambda: ec.prdc(real=ec.Features(real), generated=ec.Features(generated)), repeats=1)
    show("evalcore, with intervals, ladders and fingerprints", ours)
    with contextlib.redirect_stdout(io.StringIO()):
        theirs = measure(lambda: compute_prdc(real, generated, nearest_k=5), repeats=1)
    show("prdc", theirs)
    for name, result in ours.value._asdict().items():
        print(f"    {name}: {result.value:.5f} and {theirs.value[name]:.5f}")
        # The package rounds distances to float32, which can turn a near tie.
        _check_equal(result.value, theirs.value[name], within=2e-4)
    target("times as fast as prdc", theirs.seconds / ours.seconds, at_least=3.5)
    target("times less memory than prdc", theirs.extra_mb / ours.extra_mb, at_least=6)


def everything(count: int) -> None:
    heading(f"Every feature metric on {count:,} images a side")
    labels = np.arange(count) % CLASSES
    real, generated = (ec.Features(synthetic_features(count, seed=seed), labels=labels) for seed in (1, 2))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # kB; each measurement resets it
    for name in IMAGE_METRICS:
        measured = measure(
            partial(ec.image_metrics, real=real, generated=generated, metrics=[name]), repeats=1
        )
        show(f"{name}: {measured.value[0].value:.6g}", measured)
        peak = max(peak, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    target("GB at the peak, for the whole process", peak * 1024 / 1e9, at_most=3)


def main() -> None:
    if "--full" in sys.argv:
        everything(50_000)
        return
    real, generated = (synthetic_features(10_000, seed=seed) for seed in (1, 2))
    # First, so that the memory that it needs is not already there from earlier work.
    neighbourhoods(real, generated)
    frechet_from_statistics(real, generated)
    frechet_from_samples(real[:500], generated[:500])


if __name__ == "__main__":
    main()

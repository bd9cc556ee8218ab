"""The demo's runs of image generators: models of handwritten digits, and a diffusion model's samples.

python -m sample_runs.images
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import evalcore as ec
from evalcore.protocol import condition_settings
from evalcore.run import Run
from sample_runs import ddpm_samples
from sample_runs import digit_generators as digits
from sample_runs.saving import save_area

COUNT = 1000


def edge_histograms(images: list[Image.Image]) -> NDArray[np.float64]:
    """Another extractor for digits: the strength of edges in 8 directions, in each cell of a 4 × 4 grid."""
    grey = np.stack([np.asarray(image.convert("L")) for image in images]) / 255
    down, across = np.gradient(grey, axis=(1, 2))
    direction = (np.arctan2(down, across) / np.pi * 4).round().astype(int) % 8
    strength = np.hypot(down, across)[..., None] * np.eye(8)[direction]
    cells: NDArray[np.float64] = strength.reshape(-1, 4, 7, 4, 7, 8).sum(axis=(2, 4))
    return np.sqrt(cells.reshape(len(images), -1))


def _run(name: str, results: Sequence[ec.Result], *, model: str, sampling: str) -> Run:
    conditions = condition_settings(model=model, sampling=sampling)
    return Run(
        name=name, model=model, results=tuple(replace(each, conditions=conditions) for each in results)
    )


def _features(made: digits.Digits, **extraction: Any) -> ec.Features:
    return ec.extract_features(made.images, labels=made.labels, **{"extractor": "pixels", **extraction})


def _digit_run(
    name: str, made: digits.Digits, *, model: str | None = None, sampling: str = "as made", **extraction: Any
) -> Run:
    real, held_out, generated = (
        _features(side, **extraction) for side in (digits.training(), digits.held_out(), made)
    )
    results = ec.image_metrics(real=real, generated=generated, held_out=held_out, dataset="mnist")
    return _run(name, results, model=model or name, sampling=sampling)


def _statistics_run(name: str, made: digits.Digits, *, model: str) -> Run:
    """Against a mean and covariance, as pytorch-fid saves them, which leave the protocol unverified."""
    real = _features(digits.training())
    statistics = ec.FeatureStatistics(real.mean, np.cov(real.values.T))
    result = ec.fid(real=statistics, generated=_features(made), dataset="mnist")
    return _run(name, [result], model=model, sampling="as made")


def _diffusion_run(steps: int) -> Run:
    """Fewer steps, measured against the model's own samples at the most steps, and not against CIFAR-10."""
    most = max(ddpm_samples.STEP_COUNTS)
    real, generated = (
        ec.extract_features(np.load(ddpm_samples.samples_file(count))["images"], extractor="dinov2-small")
        for count in (most, steps)
    )
    results = ec.image_metrics(
        real=real,
        generated=generated,
        metrics=("fid", "kid", "prdc", "vendi"),
        dataset=f"ddpm-{most}-step-samples",
    )
    return _run(f"ddpm-{steps}-steps", results, model=ddpm_samples.MODEL, sampling=f"DDIM, {steps} steps")


def runs() -> Iterator[Run]:
    """In the order of the demo's dates. The first is the baseline."""
    baseline, larger = (digits.gaussian_mixture(COUNT, components=count) for count in (20, 40))
    yield _digit_run("mixture-20", baseline)
    yield _digit_run("unseen-real-digits", digits.faithful(COUNT))
    yield _diffusion_run(10)
    yield _diffusion_run(3)
    yield _digit_run("blurred-real-digits", digits.blurred(COUNT))
    yield _digit_run("collapsed", digits.collapsed(COUNT))
    yield _statistics_run("mixture-40-from-statistics", larger, model="mixture-40")
    yield _digit_run("mixture-40-nearest-resize", larger, model="mixture-40", resize="nearest")
    stark = larger._replace(images=np.where(larger.images > 110, 255, 0).astype(np.uint8))
    yield _digit_run("mixture-40-thresholded", stark, model="mixture-40", sampling="thresholded at 110")
    yield _digit_run("mixture-40-edge-features", larger, model="mixture-40", extractor=edge_histograms)
    yield _digit_run("mixture-21", digits.gaussian_mixture(COUNT, components=21, seed=1))
    yield _digit_run("mixture-40-500-images", larger.take(slice(COUNT // 2)), model="mixture-40")
    yield _digit_run("half-the-classes", digits.half_the_classes(COUNT))
    yield _digit_run("copier", digits.copier(COUNT))
    yield _digit_run("mixture-40", larger)


if __name__ == "__main__":
    save_area("images", runs(), experiment="image-generators")

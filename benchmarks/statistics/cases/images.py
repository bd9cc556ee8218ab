"""Image generators. Each trial draws a new reference set too, so the truth is about its population."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

import evalcore as ec
from benchmarks.statistics.simulation import Case, Draw, Measured, Random

Measure = Callable[[ec.Features, ec.Features], Measured]


def features(random: Random, count: int, dimensions: int, shift: float = 0, spread: float = 1) -> ec.Features:
    """Two classes that lie apart along the first axis, along which a generator is shifted too."""
    labels = random.integers(2, size=count)
    rows = random.normal(0, spread, (count, dimensions))
    rows[:, 0] += 2 * labels - 1 + shift
    return ec.Features(rows, extractor="simulated", labels=labels)


def distances(real: ec.Features, generated: ec.Features) -> list[ec.Result]:
    return [ec.fid(real=real, generated=generated), ec.kid(real=real, generated=generated)]


def _suite(real: ec.Features, generated: ec.Features) -> Measured:
    return ec.image_metrics(real=real, generated=generated, dataset="simulated")


def _from_statistics(real: ec.Features, generated: ec.Features) -> Measured:
    known = ec.FeatureStatistics(real.mean, np.cov(real.values.T), count=len(real), extractor="simulated")
    return ec.fid(real=known, generated=generated)


def _by_size(real: ec.Features, generated: ec.Features) -> Measured:
    found = ec.prdc(real=real, generated=generated)
    return *distances(real, generated), found.recall, found.coverage


def _reference_held_fixed(real: ec.Features, generated: ec.Features) -> Iterator[ec.Result]:
    """Results as version 0.1 stored them, whose errors are those of the generated images alone."""
    for found in distances(real, generated):
        details = dict(found.details)
        error = np.sqrt((found.stderr or 0) ** 2 - details.pop("reference_noise", {"error": 0})["error"] ** 2)
        yield replace(found, stderr=float(error), low=None, high=None, details=details)


def generators(
    measure: Measure,
    *,
    real: int,
    generated: Sequence[int],
    shifts: Sequence[float],
    dimensions: int = 8,
    spread: float = 1,
) -> Draw:
    """Generators that are shifted by equal and opposite amounts are equally good, and err differently."""

    def draw(random: Random) -> Iterator[Measured]:
        reference = features(random, real, dimensions)
        for count, shift in zip(generated, shifts, strict=True):
            yield measure(reference, features(random, count, dimensions, shift, spread))

    return draw


def copiers(random: Random) -> Iterator[Measured]:
    """Generators that copy some training images, with a little noise, and so repeat themselves too."""
    training = features(random, 150, 8)
    for share in (0.15, 0.15, 0.45):
        rows = random.normal(size=(150, 8))
        copied = random.random(150) < share
        rows[copied] = training.values[random.integers(150, size=copied.sum())] + 0.1 * rows[copied]
        generated = ec.Features(rows, extractor="simulated")
        yield (
            ec.memorisation_rate(training=training, generated=generated),
            ec.duplicate_share(real=training, generated=generated),
        )


_ALIKE, _OPPOSITE = (1, 1, 0.2), (1, -1, 0.2)

CASES = [
    Case("Images, 200 against 200 real", generators(_suite, real=200, generated=[200] * 3, shifts=_ALIKE)),
    Case(
        "Images that err in opposite ways, 400 against 100 real",
        generators(_suite, real=100, generated=[400] * 3, shifts=_OPPOSITE),
        hard=True,
    ),
    Case(
        "Distances, a small gain, 2,000 against 200 real",
        generators(
            lambda real, made: ec.fid(real=real, generated=made),
            real=200,
            generated=[2000] * 3,
            shifts=(1, 1, 0.75),
        ),
    ),
    Case(
        "Distances, 50 images against 40 real in 64 dimensions",
        generators(distances, real=40, generated=[50] * 3, shifts=(3, -3, 0), dimensions=64),
        hard=True,
    ),
    Case(
        "Distances from a mean and covariance, opposite errors",
        generators(_from_statistics, real=100, generated=[400] * 3, shifts=_OPPOSITE),
        hard=True,
    ),
    Case(
        "Distances stored without the reference's noise, opposite errors",
        generators(_reference_held_fixed, real=100, generated=[400] * 3, shifts=_OPPOSITE),
        hard=True,
    ),
    Case("Generators that copy, 150 images", copiers, hard=True),
    Case(
        "Bridge to a shared size, 100 and 200 images",
        generators(_by_size, real=200, generated=(100, 200, 200), shifts=(1.3, 1.3, 0.2)),
    ),
    Case(
        "Bridge to a shared size, opposite errors, 80 real",
        generators(_by_size, real=80, generated=(200, 300, 300), shifts=(1.5, -1.5, 0.2)),
        hard=True,
    ),
]

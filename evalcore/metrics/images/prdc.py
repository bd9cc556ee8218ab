"""Precision and recall (Kynkäänniemi et al., 2019), and density and coverage (Naeem et al., 2020)."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from evalcore._util.arrays import Array, Floats, Integers
from evalcore.errors import require_count
from evalcore.metrics.estimates import all_with_protocol
from evalcore.metrics.images.distances import Block, Points, inside, nonzero, visit_tiles
from evalcore.metrics.images.features import Features
from evalcore.metrics.images.galleries import gallery
from evalcore.metrics.images.measurement import (
    AGAINST_REFERENCE,
    CONDITIONS,
    Measurement,
    require_features,
    share_ladder,
)
from evalcore.metrics.images.neighbours import neighbour_balls
from evalcore.metrics.images.reference import reference_noise, widened, without_chance
from evalcore.protocol import SettingLike
from evalcore.result import Direction, Metric, Result
from evalcore.stats.intervals import Estimate, bounded_estimate, error_of_mean, share_estimate

PRECISION = Metric(
    "prdc_precision",
    "Precision",
    Direction.HIGHER,
    protocol=AGAINST_REFERENCE,
    conditions=CONDITIONS,
    share=True,
    unbiased_in_n=True,
    about="Realism: the share of generated images near real ones. One good image, repeated, wins it.",
)
RECALL = replace(
    PRECISION,
    name="prdc_recall",
    label="Recall",
    unbiased_in_n=False,
    about="The share of real images that lie within the spread of generated ones. Wild outliers inflate it.",
)
DENSITY = replace(
    PRECISION,
    name="prdc_density",
    label="Density",
    direction=Direction.NONE,
    share=False,
    about="How crowded with real images the generated ones' surroundings are. Real images score about 1, "
    "and more is not better.",
)
COVERAGE = replace(
    RECALL,
    name="prdc_coverage",
    label="Coverage",
    about="The share of real images with a generated one nearby. It grows with N, and a copier wins it.",
)

# Real images that lie close together shrink each other's balls, and go uncovered together. In simulation
# that adds up to about this share of the binomial variance.
CLUMPING = 0.6


class PRDC(NamedTuple):
    """Two results on realism, precision and density, and two on variety, recall and coverage."""

    precision: Result
    recall: Result
    density: Result
    coverage: Result


def prdc(
    *,
    real: Features,
    generated: Features,
    k: int = 5,
    dataset: str | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> PRDC:
    """Precision, recall, density and coverage.

    Each image's ball reaches to the k-th nearest other image of its own set, and holds what lies strictly
    inside. So a set against itself has density 1, and an image with k exact copies has an empty ball.

    >>> real = Features([[0.0], [1.0], [2.0], [3.0]], extractor="toy")
    >>> generated = Features([[0.4], [0.5], [9.0], [9.1]], extractor="toy")
    >>> [result.value for result in prdc(real=real, generated=generated, k=1)]
    [0.5, 0.0, 1.0, 0.5]
    """
    k = require_count(k, name="k")
    require_features(f"prdc with k={k}", at_least=k + 1, real=real, generated=generated)
    measurement = Measurement(generated, real, dataset=dataset, smallest=k + 1)
    sizes, scorer = measurement.sizes, {"k": k}
    overlap = _Overlap(real, generated, k, sizes)
    balls = overlap.real_balls[overlap.generated.members]

    precisions = share_ladder(balls > 0, sizes)
    densities = [
        bounded_estimate(
            float(balls[:size].sum() / (k * size)), error_of_mean(balls[:size] / k), "by generated image"
        )
        for size in sizes
    ]
    recalls, coverages = (
        [
            reach.estimate(overlap.real, overlap.generated.copies(size), clumping)
            for size, reach in zip(sizes, ladder, strict=True)
        ]
        for ladder, clumping in ((overlap.recalled, 0.0), (overlap.covered, CLUMPING))
    )
    alone = overlap.held_alone()
    # In the order of the results, how much each distinct real image adds to each.
    parts = (
        without_chance(alone, alone.sum()) * len(real) / len(generated),
        overlap.recalled[-1].reached_by > 0,
        overlap.net_held() * len(real) / (k * len(generated)),
        overlap.covered[-1].reached_by > 0,
    )
    of_precision, of_recall, of_density, of_coverage = (
        reference_noise(part[overlap.real.members].astype(np.float64), real, generated) for part in parts
    )
    unreal = overlap.generated.rows[overlap.real_balls == 0]
    uncovered = overlap.real.rows[overlap.covered[-1].reached_by == 0]
    results = PRDC(
        measurement.result(
            PRECISION,
            widened(precisions, of_precision, highest=1),
            scorer=scorer,
            details=of_precision.as_details(),
            gallery=gallery("Generated images that are near no real image", generated, unreal),
        ),
        measurement.result(
            RECALL,
            recalls,
            scorer=scorer,
            details=of_recall.as_details(),
            notes=_empty_balls(overlap.empty_generated, k, "generated"),
        ),
        measurement.result(
            DENSITY, widened(densities, of_density), scorer=scorer, details=of_density.as_details()
        ),
        measurement.result(
            COVERAGE,
            coverages,
            scorer=scorer,
            details=of_coverage.as_details(),
            gallery=gallery("Real images that nothing covers", real, uncovered),
            notes=_empty_balls(overlap.empty_real, k, "real"),
        ),
    )
    return PRDC(*all_with_protocol(results, protocol))


class _Reach:
    """How many generated points reach each real point, and one of those that do."""

    def __init__(self, count: int) -> None:
        self.reached_by = np.zeros(count, np.intp)
        self.witness = np.zeros(count, np.intp)

    def add(self, real_points: Integers, generated_points: Integers) -> None:
        self.reached_by += np.bincount(real_points, minlength=len(self.reached_by))
        self.witness[real_points] = generated_points

    def estimate(self, real: Points, generated_copies: Integers, clumping: float) -> Estimate:
        """The share of real images reached.

        Real images that one generated image alone reaches come and go together, which adds to the variance.
        """
        weights, count = real.copies(), len(real.members)
        alone = (self.reached_by == 1) & (generated_copies[self.witness] == 1)
        at_stake = np.bincount(self.witness[alone], weights[alone])
        share = float(weights[self.reached_by > 0].sum() / count)
        return share_estimate(
            share,
            count,
            extra_variance=float(at_stake @ (at_stake - 1)) / count**2
            + clumping * share * (1 - share) / count,
            method="Wilson, by real image, widened by the jackknife by generated image",
        )


class _Overlap:
    """Who lies in whose ball, from one pass over the distances between the sets.

    Attributes:
        real_balls: How many real images' balls hold each generated point.
        covered, recalled: One for each size of the generated subsample.
        empty_real, empty_generated: How many images have a ball of radius 0.
    """

    def __init__(self, reference: Features, samples: Features, k: int, sizes: list[int]) -> None:
        self.real, self.generated = real, generated = Points.of(reference, samples)
        ((self._real_radii, self._nearest),) = neighbour_balls(real, k, [len(real.members)])
        self._generated_radii = [balls.radii for balls in neighbour_balls(generated, k, sizes)]
        self.empty_real = int(real.copies()[self._real_radii == 0].sum())
        self.empty_generated = int(generated.copies()[self._generated_radii[-1] == 0].sum())
        self.real_balls: Floats = np.zeros(len(generated))
        self._held: Floats = np.zeros(len(real))
        self._holder, self._generated_copies = np.zeros(len(generated), np.intp), generated.copies()
        self.covered, self.recalled = ([_Reach(len(real)) for _ in sizes] for _ in range(2))
        self._real_copies, self._lock = real.copies(), threading.Lock()
        spans = product(real.spans(), generated.spans(map(len, self._generated_radii)))
        visit_tiles(real, generated, spans, self._tally)

    def held_alone(self) -> Floats:
        """For each real point, how many generated images lie in its ball and in no other."""
        alone = self.real_balls == 1
        return np.bincount(self._holder[alone], self._generated_copies[alone], len(self.real)).astype(
            np.float64
        )

    def net_held(self) -> Floats:
        """For each real point, the generated images in its ball, less those that it keeps out of others."""
        # Without one of its k neighbours, a ball would reach to the next, and hold about 1/k more.
        others = self._nearest[:, 1:]
        k = others.shape[1]
        return self._held - np.bincount(others.ravel(), np.repeat(self._held / k, k), len(self._held))

    def _tally(self, left: Block, right: Block, tile: Array) -> None:
        covers = _pairs(inside(left, self._real_radii[left.span], right, tile), left, right)
        with self._lock:
            self.real_balls += np.bincount(covers[1], self._real_copies[covers[0]], len(self.real_balls))
            self._held += np.bincount(covers[0], self._generated_copies[covers[1]], len(self._held))
            self._holder[covers[1]] = covers[0]
        for radii, covered, recalled in zip(self._generated_radii, self.covered, self.recalled, strict=True):
            if right.span.stop <= len(radii):
                recalls = _pairs(inside(right, radii[right.span], left, tile.T).T, left, right)
                with self._lock:
                    covered.add(*covers)
                    recalled.add(*recalls)


def _pairs(mask: Array, left: Block, right: Block) -> tuple[Integers, Integers]:
    real_points, generated_points = nonzero(mask)
    return real_points + left.span.start, generated_points + right.span.start


def _empty_balls(count: int, k: int, kind: str) -> tuple[str, ...]:
    note = f"{count:,} {kind} images have {k} or more exact copies, so their neighbourhoods hold nothing."
    return (note,) if count else ()

"""The reference set is a sample too, and another would give another value."""

import math
from collections.abc import Sequence

from evalcore._util.arrays import Floats
from evalcore.metrics.images.features import Features, FeatureStatistics
from evalcore.protocol import digest
from evalcore.stats.intervals import Z_95, Estimate, skewed_quantiles
from evalcore.stats.reference_noise import ReferenceNoise


def reference_noise(
    influences: Floats, real: Features | FeatureStatistics, generated: Features, *, size: int = 0
) -> ReferenceNoise:
    """From the influences of the first real images in their seeded order, out of `size` or else all."""
    # The first fingerprint is of what that order follows from.
    sample = digest(real.identity.fingerprints[0])[:8]
    return ReferenceNoise.of(influences, size or real.count or 0, sample=sample, n=len(generated))


def without_chance(counts: Floats, chance: float) -> Floats:
    """Counts of generated images, scaled so that their squares lose what drawing those images adds."""
    squares = float(counts @ counts)
    return counts * math.sqrt(max(1 - chance / squares, 0)) if squares else counts


def as_distance(found: Estimate) -> Estimate:
    """A squared distance's error grows with it, so near 0 its interval reaches further up than down."""
    if not found.stderr:
        return found
    _, above = skewed_quantiles(math.inf, found.stderr / max(found.value, found.stderr))
    return found._replace(high=found.value + above * found.stderr)


def widened(
    estimates: Sequence[Estimate], noise: ReferenceNoise, *, lowest: float = 0, highest: float = math.inf
) -> list[Estimate]:
    """Estimates whose errors hold the reference's as well as the generated images'."""
    reach = Z_95 * noise.error
    return [
        Estimate(
            value,
            None if stderr is None else math.hypot(stderr, noise.error),
            None if low is None else max(value - math.hypot(value - low, reach), lowest),
            None if high is None else min(value + math.hypot(high - value, reach), highest),
            method and f"{method}, with the error of the reference set",
        )
        for value, stderr, low, high, method in estimates
    ]

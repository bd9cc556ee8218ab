"""Estimates from a set of generated images, with the intervals that suit them."""

import math
from collections.abc import Sequence

import numpy as np

from evalcore.arrays import Flags, Floats
from evalcore.metrics.estimates import Z_95, Estimate, wilson


def share_ladder(flags: Flags, sizes: Sequence[int]) -> list[Estimate]:
    """The share of flagged images among the first of each size."""
    return [
        share_estimate(float(flags[:size].mean()), size, method="Wilson, by generated image")
        for size in sizes
    ]


def error_of_mean(influences: Floats) -> float:
    """The standard error of a value that each image moves by its influence over their number."""
    return float(np.std(influences, ddof=1)) / math.sqrt(len(influences))


def bounded_estimate(
    value: float, stderr: float, method: str, *, lowest: float = 0, highest: float = math.inf
) -> Estimate:
    """A normal estimate whose interval keeps to the values that are possible."""
    margin = Z_95 * stderr
    return Estimate(value, stderr, max(value - margin, lowest), min(value + margin, highest), method)


def share_estimate(share: float, count: int, *, extra_variance: float = 0.0, method: str) -> Estimate:
    """A share of `count` images, with Wilson's interval, widened for any variance beyond the binomial."""
    binomial = share * (1 - share) / count
    trials = count * binomial / (binomial + extra_variance) if binomial else count
    # A share of 0 or 1 is still uncertain, so the error is taken one event nearer to a half.
    smoothed = (share * trials + 1) / (trials + 2)
    return Estimate(share, math.sqrt(smoothed * (1 - smoothed) / trials), *wilson(share, trials), method)

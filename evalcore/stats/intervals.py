"""95% intervals around a value whose error is known."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from evalcore._util.arrays import Floats

Z_95 = float(special.ndtri(0.975))


class Estimate(NamedTuple):
    """A value with its standard error and 95% interval, each None where it cannot be estimated."""

    value: float
    stderr: float | None = None
    low: float | None = None
    high: float | None = None
    method: str = ""


def normal_estimate(value: float, stderr: float | None, method: str) -> Estimate:
    """An estimate whose error is known by other means, and about normal."""
    if stderr is None or not math.isfinite(stderr) or not math.isfinite(value):
        return Estimate(value)
    return bounded_estimate(value, stderr, method, lowest=-math.inf)


def bounded_estimate(
    value: float, stderr: float, method: str, *, lowest: float = 0, highest: float = math.inf, units: int = 0
) -> Estimate:
    """An interval kept to the possible values. It follows Student's t if the error is from few `units`."""
    margin = (t_95(units - 1) if units else Z_95) * stderr
    return Estimate(value, stderr, max(value - margin, lowest), min(value + margin, highest), method)


def wilson(rate: float, count: float, *, quantile: float = Z_95) -> tuple[float, float]:
    """Wilson's score interval for a rate seen in `count` independent trials."""
    pull = quantile**2 / count
    margin = math.sqrt(max(pull * rate * (1 - rate), 0) + pull**2 / 4)
    low, high = ((rate + pull / 2 + shift) / (1 + pull) for shift in (-margin, margin))
    return min(max(low, 0.0), rate), max(min(high, 1.0), rate)


def t_95(degrees_of_freedom: float) -> float:
    """How many standard errors a 95% interval reaches to each side."""
    return float(special.stdtrit(degrees_of_freedom, 0.975))


def error_of_mean(influences: Floats) -> float:
    """The standard error of a value that each unit moves by its influence over their number."""
    return float(np.std(influences, ddof=1)) / math.sqrt(len(influences))


def share_estimate(share: float, count: int, *, extra_variance: float = 0.0, method: str) -> Estimate:
    """A share of `count` trials, with Wilson's interval, widened for any variance beyond the binomial."""
    binomial = share * (1 - share) / count
    trials = count * binomial / (binomial + extra_variance) if binomial else count
    # A share of 0 or 1 is still uncertain, so the error is taken one event nearer to a half.
    smoothed = (share * trials + 1) / (trials + 2)
    return Estimate(share, math.sqrt(smoothed * (1 - smoothed) / trials), *wilson(share, trials), method)

"""95% intervals around a value whose error is known."""

from __future__ import annotations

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


class Reach(NamedTuple):
    """How far a 95% interval would reach below and above its value, if its error were known exactly.

    Attributes:
        freedom: The degrees of freedom with which that error was estimated.
    """

    below: float
    above: float
    freedom: float = math.inf

    @classmethod
    def of(cls, found: Estimate, *, units: int | None = None) -> Reach | None:
        """That of an estimate whose error came from so many `units`. None if it has no error."""
        if found.low is not None and found.high is not None:
            below, above = found.value - found.low, found.high - found.value
        elif found.stderr:
            below = above = Z_95 * found.stderr
        else:
            return None
        if not math.isfinite(below + above):
            return None
        if not (units and units > 1 and found.stderr):
            return cls(below, above)
        # An interval that follows Student's t already must not pay for it twice.
        quantile = t_95(units - 1)
        scale = Z_95 / quantile if below + above > (quantile + Z_95) * found.stderr else 1.0
        return cls(below * scale, above * scale, units - 1)

    def mirrored(self) -> Reach:
        """That of the value's negative."""
        return Reach(self.above, self.below, self.freedom)

    def without(self, error: float) -> Reach:
        """What is left when an independent part of the error is taken out."""
        below, above = (math.sqrt(max(side**2 - (Z_95 * error) ** 2, 0)) for side in self[:2])
        return Reach(below, above, self.freedom)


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
    low, high = min(low, _poisson_floor(rate, count)), max(high, 1 - _poisson_floor(1 - rate, count))
    return min(max(low, 0.0), rate), max(min(high, 1.0), rate)


def _poisson_floor(rate: float, count: float) -> float:
    """With up to three events Wilson's end is too near, so Poisson's stands in (Brown, Cai and DasGupta)."""
    events = rate * count
    return float(special.gammaincinv(events, 0.05)) / count if 0 < events < 3.5 else 1.0


def t_95(degrees_of_freedom: float) -> float:
    """How many standard errors a 95% interval reaches to each side."""
    return float(special.stdtrit(degrees_of_freedom, 0.975))


def skewed_quantiles(degrees_of_freedom: float, skew: float) -> tuple[float, float]:
    """How many standard errors a 95% interval reaches below and above an estimate of this skewness.

    A sample with too few of the rare large values has too small an error as well. So on that side the
    variance grows with the distance, as it does in Wilson's interval. The other side keeps Student's t.
    """
    plain, pull = t_95(degrees_of_freedom), abs(skew) * Z_95**2 / 2
    far = pull + math.hypot(pull, plain)
    return (plain, far) if skew > 0 else (far, plain)


def mean_of_rates_interval(rates: Floats, counts: Floats) -> tuple[float, float]:
    """The score interval for the plain mean of independent rates. For one rate it is Wilson's."""
    from scipy.optimize import brentq

    def lowest(seen: Floats) -> float:
        def likeliest(pull: float) -> Floats:
            """The rates that fit the data best, given a mean that a larger `pull` makes lower."""
            root = np.sqrt(np.maximum((counts + pull) ** 2 - 4 * pull * counts * seen, 0))
            return 2 * counts * seen / (counts + pull + root)

        def excess(pull: float) -> float:
            return pull * float((seen - likeliest(pull)).sum()) - Z_95**2

        if seen.sum() < 1e-9:
            return 0.0
        limit = 4 * (float(counts.max()) + Z_95**2 / float(seen.sum()))
        return float(likeliest(brentq(excess, 0, limit)).mean())

    return lowest(rates), 1 - lowest(1 - rates)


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


def share_from_error(share: float, stderr: float) -> tuple[float, float]:
    """About the interval that `share_estimate` gave along with this error."""
    trials = 0.25 / stderr**2
    for _ in range(20):  # the smoothing depends on the number of trials, and so the other way round
        smoothed = (share * trials + 1) / (trials + 2)
        trials = smoothed * (1 - smoothed) / stderr**2 if 0 < share < 1 else max(1 / stderr - 1.5, 1)
    return wilson(share, trials)

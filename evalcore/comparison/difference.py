"""A difference between two values, and what may be claimed of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scipy import special

from evalcore.comparison.verdicts import Outcome
from evalcore.metrics.estimates import Z_95, t_95
from evalcore.result import Direction

SIGNIFICANCE = 0.05

# A difference this many times the interval's half-width is found four times in five.
_DETECTABLE_MARGINS = (Z_95 + float(special.ndtri(0.8))) / Z_95


class Relative(NamedTuple):
    """A delta and the ends of its interval, as shares of the baseline."""

    delta: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Difference:
    """Candidate minus baseline. Without an error there is no interval, no p-value and no claim.

    Attributes:
        relative: For a perplexity, the change as a share of the baseline.
        lost_evidence: Why stored evidence could not be read, if that kept the test from being paired.
    """

    delta: float
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    method: str = ""
    relative: Relative | None = None
    lost_evidence: str = ""

    @property
    def margin(self) -> float | None:
        """Half the width of the 95% interval."""
        return None if self.low is None or self.high is None else (self.high - self.low) / 2

    @property
    def detectable(self) -> float | None:
        """The smallest true difference that this much data would find four times in five."""
        if self.low is None or self.high is None or self.low == self.high:
            return None
        # An interval may be skewed, or cut off at ±1. Its side towards zero is the one that decides.
        reach = self.delta - self.low if self.delta > 0 else self.high - self.delta
        return _DETECTABLE_MARGINS * reach

    @property
    def data_needed(self) -> float | None:
        """How many times as much data would settle a true difference of this size, four times in five."""
        if self.detectable is None or abs(self.delta) < 1e-6 * self.detectable:
            return None
        return (self.detectable / self.delta) ** 2


def t_difference(delta: float, error: float, degrees_of_freedom: float, method: str) -> Difference:
    """A difference whose error is estimated from few units, so that it follows Student's t."""
    margin = t_95(degrees_of_freedom) * error
    p_value = 2 * special.stdtr(degrees_of_freedom, -abs(delta) / error) if error else not delta
    return Difference(delta, delta - margin, delta + margin, float(p_value), method)


def claim(delta: float, p_value: float | None, direction: Direction) -> Outcome | None:
    """What a difference with this p-value shows, in the metric's own direction."""
    if p_value is None or math.isnan(p_value):
        return None
    if p_value >= SIGNIFICANCE or not delta:
        return Outcome.INCONCLUSIVE
    if direction is Direction.NONE:
        return Outcome.HIGHER if delta > 0 else Outcome.LOWER
    return Outcome.BETTER if (delta > 0) == (direction is Direction.HIGHER) else Outcome.WORSE


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, which hold the chance of any false claim in the family to the level.

    >>> holm([0.01, 0.04, 0.03])
    [0.03, 0.06, 0.06]
    """
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = highest = min(max(highest, (len(p_values) - rank) * p_values[index]), 1.0)
    return adjusted

"""Where a value falls on the interval plots that are drawn in HTML."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

_MARGIN_PERCENT = 4


@dataclass(frozen=True, slots=True)
class Scale:
    low: float
    high: float

    @classmethod
    def spanning(cls, values: Iterable[float | None]) -> Scale:
        finite = [value for value in values if value is not None and math.isfinite(value)]
        return cls(min(finite, default=0), max(finite, default=0))

    def percent(self, value: float) -> float:
        """From the left edge. An infinite value is at the edge itself."""
        if math.isinf(value):
            return 100 if value > 0 else 0
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return round(_MARGIN_PERCENT + share * (100 - 2 * _MARGIN_PERCENT), 2)

"""The part of an error that is due to a reference sample, which the results measured against it share."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from evalcore._util.arrays import Floats

#: Where a result's details hold it.
REFERENCE_NOISE = "reference_noise"
BLOCKS = 40


class ReferenceNoise(NamedTuple):
    """A standard error, and enough of its make-up to tell how much of it cancels in a difference.

    Attributes:
        blocks: How far each block of the reference moves the value. Their squares sum to about `error`².
        sample: Equal where two results cut one reference into the same blocks.
        n: The result's own sample size when this was measured.
    """

    error: float
    blocks: Sequence[float] = ()
    sample: str = ""
    n: int | None = None

    @classmethod
    def of(cls, influences: Floats, size: int, *, sample: str, n: int) -> ReferenceNoise:
        """From the influences of some or all of a reference's `size` members, in a random order."""
        count, parts = len(influences), min(BLOCKS, len(influences))
        if count < 2:
            return cls(0.0)
        sums = np.bincount(np.arange(count) % parts, influences - influences.mean())
        blocks = sums / math.sqrt(count * size * (1 - 1 / parts))
        return cls(float(influences.std(ddof=1)) / math.sqrt(size), blocks.tolist(), sample, n)

    @classmethod
    def mean(cls, parts: Sequence[ReferenceNoise]) -> ReferenceNoise:
        """That of the mean of several results. Its error is an upper bound."""
        error = sum(part.error for part in parts) / len(parts)
        if not all(parts[0].aligns_with(part) for part in parts):
            return cls(error)
        return parts[0]._replace(
            error=error, blocks=np.mean([part.blocks for part in parts], axis=0).tolist()
        )

    @classmethod
    def in_details(cls, details: Mapping[str, Any]) -> ReferenceNoise | None:
        """What `as_details` stored, unless there is none or it is damaged."""
        try:
            error, blocks, sample, n = (details[REFERENCE_NOISE][name] for name in cls._fields)
            found = cls(float(error), [part * error / 1000 for part in blocks], sample, n)
        except (KeyError, TypeError, ValueError):
            return None
        return found if math.isfinite(found.error + sum(found.blocks)) else None

    def as_details(self) -> dict[str, Any]:
        """Details are stored in a run's tags, so the blocks are kept as thousandths of the error."""
        blocks = [round(1000 * part / self.error) if self.error else 0 for part in self.blocks]
        return {REFERENCE_NOISE: {**self._asdict(), "blocks": blocks}}

    def aligns_with(self, other: ReferenceNoise) -> bool:
        return self.sample == other.sample and len(self.blocks) == len(other.blocks) > 1

    def error_of_difference(self, other: ReferenceNoise) -> tuple[float, float]:
        """With its degrees of freedom. If the blocks cannot be paired, the errors are taken to add up."""
        if not self.aligns_with(other):
            return self.error + other.error, math.inf
        return math.dist(self.blocks, other.blocks), len(self.blocks) - 1

"""The error of any function of a whole set, from its values on blocks of the examples.

Which block an example falls in follows from its name alone. So two results on one dataset have the same
blocks, whatever the order of their rows, and a difference can be paired without the function.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from evalcore._util.arrays import Floats, Integers
from evalcore.protocol import digest
from evalcore.stats.estimators import jackknife_skew
from evalcore.stats.intervals import Estimate, skewed_quantiles

#: Where a result's details hold them.
RESAMPLES = "resamples"

# Below this many units, each is left out in turn.
MIN_UNITS_FOR_BLOCKS = 100
UNITS_PER_BLOCK, MAX_BLOCKS = 25, 100
# With few blocks the examples are dealt again, until the error has about this many degrees of freedom.
WANTED_FREEDOM = 48
# Blocks whose mean is further from the whole's value, in their standard deviations, are unlike the whole.
MAX_BLOCK_BIAS = 0.5
# Blocks that vary by more than this share of the value come near 0, where smoothing hides their spread.
MAX_BLOCK_SPREAD = 0.3


class Resamples(NamedTuple):
    """How far each block moves a value.

    Attributes:
        moves: Shape (dealings, blocks). Their squares sum to the value's variance.
        key: Equal where two results have the same blocks. Empty if the examples have no names.
        units: How many independent units there are.
    """

    moves: Floats
    key: str
    units: int

    @classmethod
    def in_details(cls, details: Mapping[str, Any]) -> Resamples | None:
        """What `as_details` stored, unless there is none or it is damaged."""
        with suppress(KeyError, TypeError, ValueError):
            moves, key, units = (details[RESAMPLES][name] for name in cls._fields)
            found = cls(np.array(moves, dtype=np.float64), str(key), int(units))
            if found.moves.ndim == 2 and found.moves.shape[1] > 1 and np.isfinite(found.moves).all():
                return found
        return None

    def as_details(self) -> dict[str, Any]:
        moves = [[float(f"{move:.6g}") for move in dealing] for dealing in self.moves.tolist()]
        return {RESAMPLES: {**self._asdict(), "moves": moves}}

    def aligns_with(self, other: Resamples) -> bool:
        return bool(self.key) and self.key == other.key and self.moves.shape == other.moves.shape

    @property
    def error(self) -> float:
        return float(np.linalg.norm(self.moves))

    @property
    def freedom(self) -> float:
        """The blocks' own, and that of the units, which dealing them again cannot raise."""
        dealings, blocks = map(int, self.moves.shape)
        if blocks == self.units:
            return blocks - 1.0
        return max(1 / (1 / (dealings * (blocks - 1)) + 1 / max(self.units - 1, 1)), 1.0)

    @property
    def skew(self) -> float:
        return float(np.clip(jackknife_skew(-self.moves.ravel()) * math.sqrt(len(self.moves)), -1, 1))


def resample(
    score: Callable[[Integers], float], value: float, codes: Integers, names: Sequence[str], *, is_cheap: bool
) -> tuple[Estimate, Resamples | None, str]:
    """The interval of `value`, the blocks behind it, and a sentence if there is no interval.

    Each block is first scored alone, which takes one more pass over the examples. Where a block's score
    is not like the whole's, as with a count or with rare classes, each block is left out instead.

    Args:
        score: The function, on the samples at these indices. It may raise.
        codes: For each sample, which of `names` its unit has.
        is_cheap: Whether a call costs so little that blocks may as well be left out.
    """
    if len(names) < 2:
        return Estimate(value), None, ""
    dealings, count = _deal(names)
    blocks = [[dealing[codes] == block for block in range(count)] for dealing in dealings]
    moves, method = None, "random groups"
    if len(names) >= MIN_UNITS_FOR_BLOCKS and not is_cheap:
        with suppress(Exception):  # a user's code may raise anything
            moves = _scored_alone(score, value, blocks)
    if moves is None:
        try:
            rest = np.array([[score(np.flatnonzero(~block)) for block in dealing] for dealing in blocks])
        except Exception as error:
            why = f"{type(error).__name__}: {error!s:.200}".removesuffix(".")
            return Estimate(value), None, f"It has no interval, as it fails on a part of the examples: {why}."
        moves, method = (rest.mean(axis=1, keepdims=True) - rest) * math.sqrt(1 - 1 / count), "jackknife"
    moves = np.where(np.abs(moves) > 1e-12 * abs(value), moves, 0) / math.sqrt(len(dealings))
    found = Resamples(moves, digest("\0".join(sorted(names))), len(names))
    if not found.error:
        return Estimate(value), found, "It is the same on every part of the examples, so it has no interval."
    below, above = (quantile * found.error for quantile in skewed_quantiles(found.freedom, found.skew))
    return Estimate(value, found.error, value - below, value + above, f"{method}, {count} blocks"), found, ""


def _deal(names: Sequence[str]) -> tuple[list[Integers], int]:
    """Each unit's block in each dealing, and the number of blocks. Stored results rely on this as it is."""
    count, dealings = len(names), 1
    if count >= MIN_UNITS_FOR_BLOCKS:
        count = min(count // UNITS_PER_BLOCK, MAX_BLOCKS)
        dealings = max(round(WANTED_FREEDOM / (count - 1)), 1)
    orders = (np.argsort([digest(f"{dealing} {name}") for name in names]) for dealing in range(dealings))
    return [np.argsort(order) % count for order in orders], count


def _scored_alone(
    score: Callable[[Integers], float], value: float, blocks: Sequence[Sequence[Any]]
) -> Floats | None:
    alone = np.array([[score(np.flatnonzero(block)) for block in dealing] for dealing in blocks])
    shares = np.array([[block.mean() for block in dealing] for dealing in blocks])
    means = (shares * alone).sum(axis=1, keepdims=True)
    if not abs(means.mean() - value) < MAX_BLOCK_BIAS * alone.std() or alone.std() > MAX_BLOCK_SPREAD * abs(
        value
    ):
        return None
    moves: Floats = shares * (alone - means) / np.sqrt(1 - shares)
    return moves

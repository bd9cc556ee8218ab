"""Finding token sequences within others, where one side saw only a part of each.

Truncation, targets of -100 and padding that was taken for text change a sequence's hash, but not its data.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evalcore._util.arrays import Integers
from evalcore.metrics.likelihood.padding import IGNORED

_IN_DOUBT = -1


class Excerpts(NamedTuple):
    """The rows of two sides that hold the same sequences, in step. Empty if it is in doubt which do."""

    first_rows: Integers
    second_rows: Integers


def find_excerpts(
    first: Sequence[Integers], second: Sequence[Integers], *, anywhere: bool
) -> Excerpts | None:
    """Find each sequence of one side within a sequence of the other. None if they are not all there.

    Args:
        anywhere: Whether openings may have been hidden. If not, an excerpt must open its sequence, as one
            from further in was read without what came before it.
    """
    for parts, wholes, order in ((first, second, 1), (second, first, -1)):
        if 0 < len(parts) <= len(wholes) and (homes := _homes(parts, wholes, anywhere)) is not None:
            rows = np.arange(0 if _IN_DOUBT in homes else len(parts))
            return Excerpts(*(rows, homes[rows])[::order])
    return None


def _homes(parts: Sequence[Integers], wholes: Sequence[Integers], anywhere: bool) -> Integers | None:
    """For each part, a whole of its own. Long parts choose first, as they fit the fewest."""
    longest = max(parts, key=len)
    if not anywhere and not any(np.array_equal(whole[: len(longest)], longest) for whole in wholes):
        return None  # other data is turned away before its tokens are sorted
    corpus, taken = _Corpus(wholes), np.zeros(len(wholes), bool)
    homes = np.full(len(parts), _IN_DOUBT)
    for index in sorted(range(len(parts)), key=lambda index: -len(parts[index])):
        rows, before, after = corpus.find(parts[index])
        free = ~taken[rows] & (anywhere | (before == 0))
        if not free.any():
            return None
        endings = free & (after == 0)
        likeliest = np.unique(rows[endings if endings.any() else free])
        openings = rows[free & (before == 0)]
        if all(np.array_equal(wholes[row], wholes[likeliest[0]]) for row in likeliest[1:]):
            home = likeliest[0]
        elif len(openings):
            home = openings[0]  # any will do, as the model read the same opening in each
        else:
            continue
        homes[index], taken[home] = home, True
    return homes


class _Corpus:
    """Sequences laid end to end, with the places of each token."""

    def __init__(self, sequences: Sequence[Integers]) -> None:
        self._tokens = np.concatenate(sequences)
        self._bounds = np.cumsum([0, *map(len, sequences)])
        self._places = np.argsort(self._tokens)
        self._sorted = self._tokens[self._places]

    def find(self, part: Integers) -> tuple[Integers, Integers, Integers]:
        """Each occurrence's row, and how many of the row's tokens lie before and after it."""
        visible = np.flatnonzero(part != IGNORED)
        if len(visible):
            low, high = (self._sorted.searchsorted(part[visible], side) for side in ("left", "right"))
            rarest = np.argmin(high - low)
            starts = self._places[low[rarest] : high[rarest]] - visible[rarest]
            starts = starts[starts >= 0]
            rows = self._bounds.searchsorted(starts, "right") - 1
        else:
            starts, rows = self._bounds[:-1], np.arange(len(self._bounds) - 1)
        fits = starts + len(part) <= self._bounds[rows + 1]
        # A few tokens rule out most places, and the rest are then checked all at once.
        for offsets in np.split(visible, [1, 4]):
            starts, rows = starts[fits], rows[fits]
            fits = (self._tokens[starts[:, None] + offsets] == part[offsets]).all(axis=1)
        starts, rows = starts[fits], rows[fits]
        return rows, starts - self._bounds[rows], self._bounds[rows + 1] - starts - len(part)

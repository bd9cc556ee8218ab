"""Telling a sequence from the padding around it. This decides identity only, and never moves a value."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from evalcore._util.arrays import Integers

IGNORED = -100


class Unpadded(NamedTuple):
    """Where each row's own tokens lie.

    Attributes:
        partial: Whether real tokens may be hidden or lost, so that unequal tokens do not prove other data.
    """

    spans: list[slice]
    partial: bool


def find_padding(
    rows: Sequence[Integers],
    positions: Sequence[Integers],
    *,
    special_ids: Collection[int],
    shifted: bool,
    guess: bool,
) -> Unpadded:
    """Strip the unscored filler from both ends of each row.

    Filler is IGNORED and `special_ids`. With `guess`, it is also an id that behaves like padding.
    """
    known = {IGNORED, *special_ids}
    # Under a shift, the token before the first scored one is the sequence's own, though it cannot be scored.
    heads = [row[: max(at[0] - shifted, 0)] for row, at in zip(rows, positions, strict=True) if len(at)]
    tails = [row[: at[-1] : -1] for row, at in zip(rows, positions, strict=True) if len(at)]
    left = right = None
    if guess and heads:
        scored = np.concatenate([row[at] for row, at in zip(rows, positions, strict=True)])
        left, right = (_padding_id(stretches, known, scored) for stretches in (heads, tails))
    partial = left is not None or (right is not None and sum(map(len, tails)) == 1)
    spans = []
    for row, at in zip(rows, positions, strict=True):
        first, last = (int(at[0]), int(at[-1]) + 1) if len(at) else (len(row), 0)
        start = run_length(row[:first], known) or run_length(row[: max(first - shifted, 0)], {left})
        stop = len(row) - run_length(row[max(last, start) :][::-1], {*known, right})
        if not len(at) and run_length(row, {*known, left, right}) == len(row):
            start = stop = 0
        partial = partial or (start < stop and IGNORED in row[:stop])
        spans.append(slice(start, stop))
    return Unpadded(spans, partial)


def touches_padding(
    row: Integers, positions: Integers, special_ids: Collection[int], *, shifted: bool
) -> bool:
    """Two special tokens at either end are padding, or a doubled BOS. Neither should reach a value."""
    if not len(positions):
        return False
    leading, trailing = run_length(row, special_ids), run_length(row[::-1], special_ids)
    from_padding = leading > 1 and positions[0] < leading + shifted
    return bool(from_padding or positions[-1] > len(row) - trailing)


def run_length(tokens: Integers, ids: Collection[int | None]) -> int:
    """How many of the first tokens are among `ids`."""
    if not len(tokens) or int(tokens[0]) not in ids:
        return 0
    among = np.isin(tokens, [entry for entry in ids if entry is not None])
    return len(tokens) if among.all() else int(among.argmin())


def _padding_id(stretches: list[Integers], known: set[int], scored: Integers) -> int | None:
    """The id that fills every unscored end, or else one that repeats there and is never scored."""
    stretches = [stretch for stretch in stretches if len(stretch)]
    if not stretches or any(int(stretch[0]) in known for stretch in stretches):
        return None
    if ((ids := np.concatenate(stretches)) == ids[0]).all():
        return int(ids[0])
    repeated = Counter(
        int(stretch[0]) for stretch in stretches if len(stretch) > 1 and stretch[0] == stretch[1]
    )
    return next((entry for entry, _ in repeated.most_common() if entry not in scored), None)

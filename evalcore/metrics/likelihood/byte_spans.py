"""Which bytes and words of a text its scored tokens cover."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from evalcore._util.arrays import Integers
from evalcore.metrics.likelihood.padding import IGNORED, run_length
from evalcore.metrics.likelihood.tokenizers import Encoded, character_edges

Spans = Integers
"""The start and stop, in a text's UTF-8 bytes, of each scored token. Shaped (tokens, 2)."""


def place_in_text(
    row: Integers, positions: Integers, text: Encoded, markers: Collection[int]
) -> tuple[Integers, Integers, Spans | None]:
    """Find a row in its text, of which it may be any stretch.

    Returns the row with what was cut or hidden restored from the text, the scored positions in that, and
    their spans. If the scored tokens are not in the text, the row is returned as it is, without spans.
    """
    shift = _shift_into(text.tokens, row, positions, markers)
    if shift is None or text.edges is None:
        return row, positions, None
    restored = np.concatenate([row[: max(-shift, 0)], text.tokens, row[len(text.tokens) - shift :]])
    return restored, positions + max(shift, 0), spans_at(text.edges, positions + shift)


def _shift_into(text: Integers, row: Integers, positions: Integers, markers: Collection[int]) -> int | None:
    """What to add to an index of the row for the same token of the text. Added markers lie outside it."""
    is_marker = np.isin(row, list(markers))
    plain = positions[~is_marker[positions]]
    start = run_length(row, {IGNORED, *markers})
    # A row usually opens its text. If its opening is hidden it is a completion, and is sought from the end.
    shifts = [] if len(plain) and IGNORED in row[:start] else [-start]
    if len(plain):
        shifts += (np.flatnonzero(text == row[plain[0]])[::-1] - plain[0]).tolist()
    for shift in shifts:
        inside = (positions + shift >= 0) & (positions + shift < len(text))
        if (
            is_marker[positions[~inside]].all()
            and (text[positions[inside] + shift] == row[positions[inside]]).all()
        ):
            return shift
    return None


def spans_at(edges: Integers, positions: Integers) -> Spans:
    """The spans of the tokens at `positions`. Those beyond either end of the text are empty."""
    return edges.take(np.stack([positions, positions + 1], axis=1), mode="clip")


def spans_column(rows: Sequence[Spans | None]) -> pa.Array:
    """Each example's spans, flattened, or null where they are not known."""
    return pa.array([None if spans is None else spans.ravel() for spans in rows], pa.large_list(pa.int64()))


def merged(spans: Spans) -> list[list[int]]:
    """The same bytes as the fewest spans, which no longer depend on how the text was tokenized."""
    spans = spans[spans[:, 0] < spans[:, 1]]
    if not len(spans):
        return []
    breaks = [0, *(np.flatnonzero(spans[1:, 0] != spans[:-1, 1]) + 1), len(spans)]
    return [[int(spans[first, 0]), int(spans[stop - 1, 1])] for first, stop in pairwise(breaks)]


def words_in(text: str, spans: Spans) -> Integers:
    """How many words end in each span. A whole text has `len(re.split(r"\\s+", text))`, as in lm-eval."""
    ends = [*(space.start() for space in re.finditer(r"\s+", text)), len(text)]
    last_bytes = np.maximum(character_edges(text)[ends] - 1, 0)
    return np.diff(np.searchsorted(last_bytes, spans), axis=1)[:, 0]


def texts_of(text: str, spans: Spans) -> list[str]:
    """Each span's text. A character that is split between tokens is shown with the last of them."""
    characters = np.searchsorted(character_edges(text), spans, side="right") - 1
    return [text[start:stop] for start, stop in characters.tolist()]

"""Which bytes and words of a text its scored tokens cover."""

from __future__ import annotations

import re
from collections.abc import Collection
from itertools import pairwise

import numpy as np

from evalcore.metrics.ranks import Integers
from evalcore.metrics.tokenizers import Encoded, character_edges

Spans = Integers
"""The start and stop, in a text's UTF-8 bytes, of each scored token. Shaped (tokens, 2)."""


def locate_tokens(
    row: Integers, positions: Integers, text: Encoded, markers: Collection[int]
) -> Spans | None:
    """Find a row's scored tokens in its text, of which it may be any stretch. None if they are not there.

    A marker that the text lacks, such as an added end token, covers no bytes.
    """
    if text.edges is None:
        return None
    is_marker = np.isin(row, list(markers))
    plain = positions[~is_marker[positions]]
    start = int((~is_marker & (row >= 0)).argmax()) if len(row) else 0
    shifts = [-start]
    if len(plain):
        # A row usually opens its text. One whose opening is hidden is a completion, so it is sought from the end.
        matches = np.flatnonzero(text.tokens == row[plain[0]])[::-1] - plain[0]
        shifts = [*([] if (row[:start] < 0).any() else shifts), *matches.tolist()]
    for shift in shifts:
        at = plain + shift
        inside = not len(at) or (at[0] >= 0 and at[-1] < len(text.tokens))
        if inside and np.array_equal(text.tokens[at], row[plain]):
            return spans_at(text.edges, positions + shift)
    return None


def spans_at(edges: Integers, positions: Integers) -> Spans:
    """The spans of the tokens at `positions`. Those beyond either end of the text are empty."""
    return edges[np.clip(np.stack([positions, positions + 1], axis=1), 0, len(edges) - 1)]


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

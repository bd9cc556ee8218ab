"""A text's tokens, shaded by their loss or by its change."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evalcore.arrays import Floats
from evalcore.dashboard.exhibits import Example
from evalcore.reports.numbers import number
from evalcore.result import Direction

EXCERPT_TOKENS = 220


class Token(NamedTuple):
    """`shade` runs from −1, much better, to 1, much worse."""

    text: str
    shade: float
    hint: str


class Excerpt(NamedTuple):
    tokens: Sequence[Token]
    start: int
    length: int


def shaded_tokens(example: Example, direction: Direction) -> Excerpt:
    """The text from its start, darker where a token cost more."""
    losses = example.losses(direction)
    hints = [number(value) for value in example.row["token_values"][:EXCERPT_TOKENS]]
    return _excerpt(example, losses - losses.min(), 0, hints)


def shaded_change(baseline: Example, candidate: Example, direction: Direction) -> Excerpt | None:
    """The stretch whose tokens changed most, where both sides scored the same tokens."""
    if not (baseline.has_tokens and candidate.has_tokens):
        return None
    if baseline.row["token_texts"] != candidate.row["token_texts"]:
        return None
    change = candidate.losses(direction) - baseline.losses(direction)
    moved = np.convolve(np.abs(change), np.ones(min(EXCERPT_TOKENS, len(change))), "valid")
    start = int(moved.argmax())
    before, after = (
        side.row["token_values"][start : start + EXCERPT_TOKENS] for side in (baseline, candidate)
    )
    hints = [f"{number(first)} → {number(second)}" for first, second in zip(before, after, strict=True)]
    return _excerpt(candidate, change, start, hints)


def _excerpt(example: Example, values: Floats, start: int, hints: Sequence[str]) -> Excerpt:
    # One freak token must not wash out the rest, nor rounding noise look like a change.
    darkest = max(float(np.quantile(np.abs(values), 0.98)), 0.5)
    shades = np.clip(values[start : start + len(hints)] / darkest, -1, 1).round(2).tolist()
    texts = example.row["token_texts"][start : start + len(hints)]
    return Excerpt([Token(*token) for token in zip(texts, shades, hints, strict=True)], start, len(values))

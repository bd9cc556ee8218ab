"""A result's examples, arranged for the eye: their fields, shaded tokens and thumbnails."""

from __future__ import annotations

import base64
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalcore._util.arrays import Floats
from evalcore.errors import EvidenceUnavailableError
from evalcore.evidence import IDENTITY_COLUMNS, SUM_COLUMNS
from evalcore.reports.numbers import number
from evalcore.result import Direction, Metric, Result
from evalcore.run import Run

_READABLE = ("token_hash", "positions", "token_texts")
_SHOWN_ELSEWHERE = {
    *IDENTITY_COLUMNS,
    *SUM_COLUMNS,
    *("tokens", "positions", "context_lengths"),
    *("input", "expected", "slice", "outputs", "outcomes", "scores", "thumbnail", "neighbour_thumbnail"),
}

EXCERPT_TOKENS = 220

MAX_THUMBNAILS = 96
_THUMBNAIL_TYPES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg"}


class Sample(NamedTuple):
    """One generated text, and how many of the prompt's samples had its outcome and its very words."""

    text: str | None
    outcome: bool | None
    with_outcome: int
    repeats: int


class ScoredSample(NamedTuple):
    """One generated text with its score, and how many of the prompt's samples had both."""

    text: str | None
    score: float | None
    repeats: int


@dataclass(frozen=True)
class Example:
    """One row of evidence."""

    row: Mapping[str, Any]

    @classmethod
    def at(cls, table: pa.Table, index: int, readable: pa.Table | None) -> Example | None:
        """`readable` lends the texts of the same tokens, where `table` has none."""
        if index < 0:
            return None
        (row,) = table.slice(index, 1).to_pylist()
        if readable is not None and isinstance(row.get("token_hash"), str):
            for other in readable.filter(pc.field("token_hash") == row["token_hash"]).slice(0, 1).to_pylist():
                texts = dict(zip(other["positions"], other["token_texts"] or (), strict=False))
                row.setdefault(
                    "token_texts", [texts.get(position, "") for position in row.get("positions") or ()]
                )
        return cls(row)

    @property
    def outcomes(self) -> Sequence[bool | None]:
        return _listed(self.row.get("outcomes"))

    @property
    def samples(self) -> list[Sample]:
        """Distinct samples. Outcomes take turns, so that the first few show every kind."""
        tally = Counter(self.outcomes)
        pairs = Counter(zip_longest(_listed(self.row.get("outputs")), self.outcomes))
        kinds = [
            [
                Sample(text, outcome, tally[outcome], count)
                for (text, outcome), count in pairs.most_common()
                if outcome == kind
            ]
            for kind in (True, False, None)
        ]
        return [sample for turn in zip_longest(*kinds) for sample in turn if sample]

    @property
    def scores(self) -> Sequence[float | None]:
        """Each sample's number, which is None if it is missing."""
        given = _listed(self.row.get("scores"))
        return [each if isinstance(each, int | float) and not math.isnan(each) else None for each in given]

    def scored_samples(self, direction: Direction) -> list[ScoredSample]:
        """Distinct samples with their scores, worst first, and then those that have none."""
        pairs = Counter(zip_longest(_listed(self.row.get("outputs")), self.scores))
        sign = -1 if direction is Direction.LOWER else 1
        samples = [ScoredSample(text, score, count) for (text, score), count in pairs.items()]
        return sorted(samples, key=lambda each: math.inf if each.score is None else sign * each.score)

    @property
    def facts(self) -> dict[str, str]:
        """The columns that have no fixed meaning."""
        return {
            name.replace("_", " "): plain(value)
            for name, value in self.row.items()
            if name not in _SHOWN_ELSEWHERE
            and not name.startswith("token_")
            and any(each not in (None, "") and not isinstance(each, bytes) for each in _listed(value))
        }

    @property
    def has_tokens(self) -> bool:
        texts, values = self.row.get("token_texts"), self.row.get("token_values")
        return bool(texts and values and any(texts) and len(texts) == len(values))

    def losses(self, direction: Direction) -> Floats:
        """Each token's part of the value, signed so that more is worse."""
        values: Floats = np.nan_to_num(
            np.array(self.row["token_values"], dtype=float), posinf=1e6, neginf=-1e6
        )
        return -values if direction is Direction.HIGHER else values


def readable_tokens(run: Run, dataset: str) -> pa.Table | None:
    """A run stores its tokens' texts once for each dataset, with one of its results."""
    with suppress(EvidenceUnavailableError):
        for result in run.shown().values():
            if result.dataset == dataset and result.evidence:
                table = result.evidence.table(_READABLE)
                if len(table.column_names) == len(_READABLE):
                    return table
    return None


def example_value(metric: Metric, value: float) -> str:
    """One example's own value, which has no interval to set its digits by."""
    if np.isnan(value):
        return "–"
    return f"{value:.0%}" if metric.share else _short(value)


def example_change(metric: Metric, delta: float) -> str:
    """How far one example's value moved, with its sign. Empty if it did not, or if that is not known."""
    if np.isnan(delta) or not delta:
        return ""
    return f"{number(100 * delta, 0, signed=True)} pp" if metric.share else _short(delta, signed=True)


def _short(value: float, *, signed: bool = False) -> str:
    """A grade of 7 is not 7.000."""
    text = number(value, signed=signed)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def plain(value: object) -> str:
    """Any value in the evidence, as text."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if value.is_integer() else f"{value:.4g}"
    if isinstance(value, list):
        return ", ".join(map(plain, value[:50])) + (", …" if len(value) > 50 else "")
    return "–" if value is None else str(value)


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


class Thumbnail(NamedTuple):
    name: str
    source: str | None
    neighbour_source: str | None
    facts: Mapping[str, str]


def galleries_of(result: Result) -> dict[str, list[Thumbnail]]:
    """The rows of evidence that have thumbnails, by their slice. None if it cannot be read."""
    found: dict[str, list[Thumbnail]] = {}
    with suppress(EvidenceUnavailableError):
        if result.evidence is None or not result.evidence.table(["thumbnail"]).column_names:
            return found
        table = result.evidence.table()
        for row in table.filter(table["thumbnail"].is_valid()).slice(0, MAX_THUMBNAILS).to_pylist():
            facts = ({"expected": row["expected"]} if row.get("expected") else {}) | Example(row).facts
            sources = _source(row["thumbnail"]), _source(row.get("neighbour_thumbnail"))
            found.setdefault(row.get("slice") or "Images", []).append(
                Thumbnail(row.get("input") or "", *sources, facts)
            )
    return found


def _source(thumbnail: object) -> str | None:
    """Only raster images are shown, whatever else a run may have stored."""
    for start, kind in _THUMBNAIL_TYPES.items():
        if isinstance(thumbnail, bytes) and thumbnail.startswith(start):
            return f"data:image/{kind};base64,{base64.b64encode(thumbnail).decode()}"
    return None

"""One example of a result's evidence, arranged for the eye."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalcore.arrays import Floats
from evalcore.errors import EvidenceUnavailableError
from evalcore.evidence import IDENTITY_COLUMNS, SUM_COLUMNS
from evalcore.reports.numbers import number
from evalcore.result import Direction, Metric
from evalcore.run import Run

_READABLE = ("token_hash", "positions", "token_texts")
_SHOWN_ELSEWHERE = {
    *IDENTITY_COLUMNS,
    *SUM_COLUMNS,
    *("tokens", "positions", "context_lengths"),
    *("input", "expected", "slice", "outputs", "outcomes", "thumbnail", "neighbour_thumbnail"),
}


class Sample(NamedTuple):
    """One generated text, and how many of the prompt's samples had its outcome and its very words."""

    text: str | None
    outcome: bool | None
    with_outcome: int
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
    return f"{value:.0%}" if metric.share else number(value)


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

"""Who was scored and how: the identity, protocol and evidence that every likelihood metric shares."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from evalcore.arrays import Integers
from evalcore.metrics.likelihood.byte_spans import Spans
from evalcore.metrics.likelihood.tokenizers import TokenizerFacts
from evalcore.protocol import Setting, sample_count


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """What every batch of one evaluation has in common.

    Attributes:
        shifted: Whether a sequence's first token had nothing to be predicted from.
        masking: What to call the scored tokens, where that is known.
        labels: A classifier's label names, in the order of its columns.
        chosen: The names of the labels that `selection` looks for.
    """

    sequences: bool
    label_count: int
    shifted: bool = False
    dataset: str | None = None
    model: Setting | None = None
    tokenizer: TokenizerFacts | None = None
    context: Setting | None = None
    masking: str | None = None
    labels: tuple[str, ...] | None = None
    chosen: tuple[str, ...] | None = None

    def label_names(self) -> tuple[str, ...]:
        return self.labels or tuple(map(str, range(self.label_count)))

    def protocol(self, dataset: Setting | None, masking: Setting, examples: int) -> dict[str, Setting | None]:
        return {
            "dataset": dataset,
            "tokenizer": self.tokenizer.setting if self.tokenizer else None,
            "masking": masking,
            "context": self.context,
            "sample_count": sample_count(examples=examples),
        }


@dataclass(frozen=True, slots=True)
class ScoredText:
    """The bytes that the scored tokens cover.

    Attributes:
        spans: For each example. None when the tokenizer was only named, and every text is taken as covered.
    """

    texts: list[str]
    spans: list[Spans] | None
    masking: Setting


@dataclass(frozen=True, slots=True, kw_only=True)
class Scored:
    """The examples of some predictions, without their padding.

    Attributes:
        columns: The part of the evidence that is the same for every metric.
        counts: How many positions of each example were scored.
        targets: For a classifier, the true label of each scored example.
        text: The text that was scored, or else why it is not known.
        notes, details: For each Result.
    """

    columns: Mapping[str, pa.Array]
    counts: Integers
    protocol: Mapping[str, Setting | None]
    targets: Integers = field(default_factory=lambda: np.empty(0, np.int32))
    text: ScoredText | str = "it is for sequences, and these predictions are a classifier's"
    notes: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)


def texts_in(rows: pa.Table, column: str) -> list[str] | None:
    """A column of text that a user may have left out."""
    return rows[column].to_pylist() if column in rows.column_names else None

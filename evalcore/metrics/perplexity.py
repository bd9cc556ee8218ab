"""Perplexity by token or example, and the same loss by byte and by word, which need no shared tokenizer."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from evalcore.errors import EvalcoreError
from evalcore.metrics.blocks import lists, sum_columns
from evalcore.metrics.byte_spans import Spans, words_in
from evalcore.metrics.predictions import Predictions, checked, evidence_of, result_of
from evalcore.metrics.ranks import Floats, Integers
from evalcore.metrics.scored import ScoredText
from evalcore.protocol import Scheme
from evalcore.result import Direction, Estimator, Metric, Result

BY_TOKEN = ("tokenizer", "masking", "context")
BY_TEXT = ("masking", "context")

PERPLEXITY = Metric(
    "perplexity",
    "Perplexity",
    Direction.LOWER,
    Estimator.EXP_RATIO,
    protocol=BY_TOKEN,
    about="How many equal choices the model was in effect torn between. It does not tell how often it was right.",
)
WORD_PERPLEXITY = Metric(
    "word_perplexity",
    "Word perplexity",
    Direction.LOWER,
    Estimator.EXP_RATIO,
    protocol=BY_TEXT,
    about="Perplexity for each space-separated word, whatever the tokenizer. It misleads on code and on Chinese.",
)
BITS_PER_BYTE = Metric(
    "bits_per_byte",
    "Bits per byte",
    Direction.LOWER,
    Estimator.RATIO,
    protocol=BY_TEXT,
    about="How small the model could compress the text, whatever the tokenizer. It does not tell how well it writes.",
)


def perplexity(predictions: Predictions) -> Result:
    """exp(ΣNLL / scored positions), so that every token weighs the same whatever its batch or document.

    It is infinite if a target has probability 0.

    >>> round(perplexity(Predictions.from_probs([[0.5, 0.5], [0.875, 0.125]], [0, 1])).value, 12)
    4.0
    """
    scored, nll = checked(predictions).scored, predictions.ranks.nll
    columns = evidence_of(predictions, nll, readable=True)
    unit = "token" if predictions.setup.sequences else "example"
    details: dict[str, object] = {"scored": len(nll)}
    if isinstance(scored.text, ScoredText):
        by_byte = _sums_by(predictions, scored.text, nll, _bytes_in)
        columns["bytes"] = by_byte["weight"]
        columns |= {f"byte_{name}": column for name, column in by_byte.items() if name.startswith("block_")}
        details["scored_bytes"] = scored.text.masking.fingerprint(Scheme.BYTE_SPANS)
    impossible = int(np.isinf(nll).sum())
    return result_of(
        predictions,
        PERPLEXITY,
        columns,
        scorer=f"exp of the mean loss by {unit}",
        settings={"unit": unit},
        caption=f"{len(nll):,} tokens" if predictions.setup.sequences else "",
        notes=[f"{impossible:,} of {len(nll):,} targets were given probability 0."] if impossible else [],
        details=details,
    )


def bits_per_byte(predictions: Predictions) -> Result:
    """ΣNLL / ln 2 / the UTF-8 bytes that the scored tokens cover. The predictions need `texts`."""
    values = checked(predictions).ranks.nll / math.log(2)
    return _by_text(predictions, BITS_PER_BYTE, values, _bytes_in, unit="bytes", scorer="bits by UTF-8 byte")


def word_perplexity(predictions: Predictions) -> Result:
    """exp(ΣNLL / the words that the scored tokens cover), counted as in lm-eval. The predictions need `texts`."""
    values = checked(predictions).ranks.nll
    return _by_text(
        predictions, WORD_PERPLEXITY, values, words_in, unit="words", scorer="exp of the mean loss by word"
    )


Counter = Callable[[str, Spans], Integers]


def _by_text(
    predictions: Predictions, metric: Metric, values: Floats, count: Counter, *, unit: str, scorer: str
) -> Result:
    scored, text = predictions.scored, predictions.scored.text
    if isinstance(text, str):
        raise EvalcoreError(f"{metric.label} cannot be computed: {text}.")
    columns = {**scored.columns, **_sums_by(predictions, text, values, count)}
    if not (total := int(columns["weight"].to_numpy().sum())):
        raise EvalcoreError(f"{metric.label} cannot be computed: the scored tokens cover no {unit}.")
    notes = []
    if text.spans is None:
        notes.append(
            "The tokenizer was only named, so the scored tokens are taken to cover each text in full."
        )
    if (context := scored.protocol["context"]) and context.details.get("cut"):
        notes.append(
            "The window is counted in tokens, so it holds more or less text under another tokenizer."
        )
    return result_of(
        predictions,
        metric,
        columns,
        scorer=scorer,
        masking=text.masking,
        caption=f"{total:,} {unit}",
        notes=notes,
    )


def _sums_by(
    predictions: Predictions, text: ScoredText, values: Floats, count: Counter
) -> dict[str, pa.Array]:
    counts = predictions.scored.counts
    spans = text.spans or [
        _even_spans(entry, tokens) for entry, tokens in zip(text.texts, counts, strict=True)
    ]
    weights, sizes = (np.concatenate(list(map(measure, text.texts, spans))) for measure in (count, _bytes_in))
    columns = sum_columns(values, weights, counts, sizes=sizes)
    if text.spans is not None:
        columns |= {
            "token_values": lists(values, counts),
            "token_weights": lists(weights.astype(np.int32), counts),
        }
        if count is not _bytes_in:
            columns["token_bytes"] = lists(sizes.astype(np.int32), counts)
    return columns


def _bytes_in(text: str, spans: Spans) -> Integers:
    return spans[:, 1] - spans[:, 0]


def _even_spans(text: str, tokens: int) -> Spans:
    """Without offsets, a text's total is still exact. Only its blocks rest on this even split."""
    edges = np.arange(tokens + 1) * len(text.encode()) // max(tokens, 1)
    return np.stack([edges[:-1], edges[1:]], axis=1)

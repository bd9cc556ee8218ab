"""From a value for each scored position of some predictions to its evidence and its Result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from evalcore.arrays import Floats
from evalcore.metrics.estimates import result_from_evidence
from evalcore.metrics.likelihood.blocks import lists, sum_columns
from evalcore.metrics.likelihood.byte_spans import texts_of
from evalcore.metrics.likelihood.ranks import NO_LABEL
from evalcore.metrics.likelihood.scored import ScoredText, Setup
from evalcore.metrics.predictions import Predictions
from evalcore.protocol import Setting, digest
from evalcore.result import Metric, Result


def evidence_of(predictions: Predictions, values: Floats, *, readable: bool = False) -> dict[str, pa.Array]:
    """The evidence of a mean over scored positions. `readable` adds each token's text, if it is known."""
    scored, ranks = predictions.scored, predictions.ranks
    columns = {**scored.columns, **sum_columns(values, np.ones(len(values)), scored.counts)}
    if predictions.setup.sequences:
        columns["token_values"] = lists(values, scored.counts)
        if readable and isinstance(scored.text, ScoredText) and scored.text.spans is not None:
            columns["token_texts"] = pa.array(
                map(texts_of, scored.text.texts, scored.text.spans), pa.large_list(pa.string())
            )
        return columns
    each = pa.array(scored.counts.cumsum() - 1, mask=scored.counts == 0)
    predicted = pa.array(predictions.setup.label_names()).take(
        pa.array(ranks.predicted, mask=ranks.predicted == NO_LABEL)
    )
    seen = {
        "predicted": predicted,
        "confidence": pa.array(ranks.confidence.astype(np.float32)),
        "rank": pa.array(ranks.above + 1),
    }
    return columns | {name: column.take(each) for name, column in seen.items()}


def result_of(
    predictions: Predictions,
    metric: Metric,
    columns: Mapping[str, pa.Array],
    *,
    scorer: str,
    settings: Mapping[str, Any] | None = None,
    masking: Setting | None = None,
    notes: Sequence[str] = (),
    details: Mapping[str, Any] | None = None,
    **extras: Any,
) -> Result:
    """A likelihood metric's Result. `scorer` says in words what `settings` make of the metric."""
    setup, scored = predictions.setup, predictions.scored
    protocol = {
        **scored.protocol,
        "scorer": _scorer(setup, scorer, dict(settings or {})),
    }
    if masking is not None:
        protocol["masking"] = masking
    if not setup.sequences:
        # Flattened tokens come as examples, and then a tokenizer or a context that was given does matter.
        metric = replace(metric, protocol=tuple(name for name in metric.protocol if protocol[name]))
    table = pa.table(columns)
    result = result_from_evidence(
        metric,
        table,
        dataset=setup.dataset,
        protocol=protocol,
        conditions={"model": setup.model} if setup.model else {},
        notes=(*scored.notes, *notes),
        details={**scored.details, **(details or {})},
        **extras,
    )
    return replace(result, n=int(np.count_nonzero(table["weight"].to_numpy())))


def _scorer(setup: Setup, words: str, settings: dict[str, Any]) -> Setting:
    if setup.sequences:
        return Setting.of(settings, label=words)
    named = f" ({names[:6]})" if (names := _label_set(setup)) else ""
    settings |= {"labels": setup.label_count, "label_names": names}
    return Setting.of(settings, label=f"{words}, {setup.label_count:,} labels{named}")


def _label_set(setup: Setup) -> str | None:
    """A digest of the label names in any order, unless they only number the columns."""
    if setup.labels is None or set(setup.labels) == set(map(str, range(setup.label_count))):
        return None
    return digest("\0".join(sorted(setup.labels)))

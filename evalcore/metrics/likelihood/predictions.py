"""A model's predictions, reduced to the few numbers a position that the likelihood metrics need."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from evalcore._util.arrays import Floats
from evalcore.errors import EvalcoreError, NotApplicableError
from evalcore.metrics.estimates import result_from_evidence
from evalcore.metrics.likelihood.batches import BatchOptions, reduce_batch
from evalcore.metrics.likelihood.ranks import NO_LABEL, Divergence, Ranks, Scale
from evalcore.metrics.likelihood.scored import Scored, Setup, scored_examples, scored_sequences
from evalcore.metrics.likelihood.sums import lists, sum_columns
from evalcore.metrics.likelihood.token_evidence import with_packed
from evalcore.metrics.likelihood.token_rows import TokenOptions, reduce_token_rows, scored_token_rows
from evalcore.protocol import Setting, digest
from evalcore.result import Estimator, Metric, Result

_ARGUMENTS = {
    "sequences": "number of dimensions",
    "label_count": "number of labels",
    "shifted": "shift",
    "reference": "reference model",
    "id": "example_ids",
    "text": "texts",
    "group": "groups",
    "slice": "slices",
    "without_ids": "tokens without ids",
    "spelled": "token strings",
    "spans": "tokens that can be found in their texts",
}


@dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    """What a language model or a classifier predicted, without its logits. Small, and can be pickled.

    >>> predictions = Predictions.from_probs([[0.5, 0.5], [0.875, 0.125]], [0, 1], dataset="coins")
    >>> predictions
    <Predictions on 'coins': 2 scored in 2 examples>
    """

    setup: Setup
    rows: pa.Table
    ranks: Ranks
    divergence: Divergence | None = None

    @classmethod
    def from_logits(cls, logits: Any, targets: Any, **options: Unpack[BatchOptions]) -> Predictions:
        """Reduce one batch at once. A logit of −inf is a masked label.

        Args:
            logits: NumPy or torch, of any float type and on any device. (examples, labels) for a
                classifier, or (sequences, positions, vocabulary).
            targets: (examples,) or (sequences, positions). A target of -100 never counts.
            shift: Required for sequences. True if position t predicts target t + 1, False if target t.
            scored: True where a target counts.
            attention_mask: False on padding. Neither padding nor a token predicted from it counts.
            tokenizer: A Hugging Face tokenizer, which is identified by its content, or a name.
            context: What the model saw before each token: "full", or a name or mapping of your own.
            dataset: The dataset's name.
            texts, example_ids, groups: One an example. Examples in one group are not independent.
            slices: A category for each example, to filter the evidence by.
            labels: A classifier's label names, in the order of its columns. Targets may then be names.
            chosen: The labels that `selection` looks for.
        """
        return cls(*reduce_batch(logits, targets, Scale.LOGITS, options))

    @classmethod
    def from_probs(cls, probs: Any, targets: Any, **options: Unpack[BatchOptions]) -> Predictions:
        """As `from_logits`, for probabilities. Each scored row must sum to 1."""
        return cls(*reduce_batch(probs, targets, Scale.PROBABILITIES, options))

    @classmethod
    def from_logprobs(cls, logprobs: Any, targets: Any, **options: Unpack[BatchOptions]) -> Predictions:
        """As `from_probs`, for their natural logarithms."""
        return cls(*reduce_batch(logprobs, targets, Scale.LOG_PROBABILITIES, options))

    @classmethod
    def from_token_logprobs(cls, rows: Any, **options: Unpack[TokenOptions]) -> Predictions:
        """From the natural log-probability of each token alone, as vLLM, llama.cpp or an API returns it.

        These give perplexity, and with `texts` bits per byte and word perplexity, but no top-k accuracy.

        Args:
            rows: A row a sequence: a list of numbers, with None for a token that is not scored, such as the
                first; or a tool's output, response, choice or list of entries, as objects or as JSON.
            tokens: Each row's token ids or token strings, unless the rows hold them.
            texts: The text of each row.
            tokenizer: A Hugging Face tokenizer, which also finds the ids of `texts`, or a name.
            context: What the model saw before each token: "full", or a name or mapping of your own.
            model: The model's name.
            dataset, example_ids, groups, slices: As for `from_logits`.

        >>> Predictions.from_token_logprobs([[None, -0.5, -1.5], [None, -2.0]], dataset="notes")
        <Predictions on 'notes': 3 scored in 2 examples>
        """
        return cls(*reduce_token_rows(rows, options))

    @classmethod
    def concat(cls, batches: Iterable[Predictions]) -> Predictions:
        """Join the batches of one evaluation, or its shards from several processes, in any order."""
        parts = list(map(require_predictions, batches))
        if not parts:
            raise EvalcoreError("Nothing is scored: there are no batches to join.")
        for part in parts[1:]:
            _check_joinable(parts[0], part)
        rows = pa.concat_tables([part.rows for part in parts])
        beside = [part.divergence for part in parts if part.divergence]
        ranks = Ranks.concat([part.ranks for part in parts])
        return cls(parts[0].setup, rows, ranks, Divergence.concat(beside) if beside else None)

    def __repr__(self) -> str:
        name = f" on {self.setup.dataset!r}" if self.setup.dataset else ""
        return f"<Predictions{name}: {len(self.ranks.nll):,} scored in {len(self.rows):,} examples>"

    @cached_property
    def scored(self) -> Scored:
        """Identity waits until every batch is in, so that it cannot depend on how they were cut."""
        if not len(self.ranks.nll):
            raise EvalcoreError(
                "Nothing is scored: every position is masked, has the target -100, or opens its sequence."
            )
        if not self.setup.label_count:
            return scored_token_rows(self.rows, self.setup)
        return (scored_sequences if self.setup.sequences else scored_examples)(self.rows, self.setup)


def require_predictions(predictions: object) -> Predictions:
    """`predictions`, or an error that says how to make some."""
    if not isinstance(predictions, Predictions):
        raise EvalcoreError(
            f"Expected Predictions, but got {type(predictions).__name__}. Make them with "
            "Predictions.from_logits(logits, targets), and join batches with Predictions.concat."
        )
    return predictions


def require_ranks(predictions: object, metric: str) -> Predictions:
    """`predictions`, of which `metric` needs more than the targets' own probabilities."""
    if not (found := require_predictions(predictions)).setup.label_count:
        raise NotApplicableError(
            f"{metric} needs the scores of the whole vocabulary, but these predictions have only each "
            "token's own log-probability. Make them with Predictions.from_logits or score_texts."
        )
    return found


def require_classifier(predictions: object, metric: str) -> Predictions:
    """`predictions`, which `metric` needs to be a classifier's."""
    if (found := require_predictions(predictions)).setup.sequences:
        raise EvalcoreError(
            f"{metric} is for a classifier's 2-D scores, but these predictions are sequences."
        )
    return found


def _check_joinable(first: Predictions, other: Predictions) -> None:
    for name in (entry.name for entry in fields(Setup)):
        values = [getattr(batch.setup, name) for batch in (first, other)]
        ours, theirs = (getattr(value, "setting", value) for value in values)
        if _identity(ours) != _identity(theirs):
            raise EvalcoreError(
                f"These batches cannot be joined, as their {_ARGUMENTS.get(name, name)} differs: "
                f"{ours!s:.60} and {theirs!s:.60}."
            )
    if uneven := sorted(set(first.rows.column_names) ^ set(other.rows.column_names)):
        name = "text" if "text" in uneven else uneven[0]
        raise EvalcoreError(
            f"These batches cannot be joined, as only some have {_ARGUMENTS.get(name, name)}."
        )


def _identity(value: object) -> object:
    """Processes may load one tokenizer or model from folders with different names."""
    return value.fingerprints or value.label if isinstance(value, Setting) else value


def evidence_of(predictions: Predictions, values: Floats) -> dict[str, pa.Array]:
    """The evidence of a mean over scored positions."""
    scored, ranks = predictions.scored, predictions.ranks
    columns = {**scored.columns, **sum_columns(values, None, scored.counts)}
    if predictions.setup.sequences:
        columns["token_values"] = lists(values, scored.counts)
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
    protocol = {**scored.protocol, "scorer": _scorer(setup, scorer, dict(settings or {}))}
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
    if setup.sequences and metric.estimator is Estimator.RATE and result.evidence:
        result = replace(result, evidence=with_packed(result.evidence, "token_values"))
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

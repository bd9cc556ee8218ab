"""One batch of a user's scores and targets, checked and reduced."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evalcore._util.arrays import Flags, Integers, as_numpy
from evalcore.errors import EvalcoreError, require_known
from evalcore.metrics.examples import as_ids
from evalcore.metrics.likelihood.padding import IGNORED
from evalcore.metrics.likelihood.ranks import Ranks, Scale, start_ranking
from evalcore.metrics.likelihood.round_trip import TokenizedText, round_trip_columns
from evalcore.metrics.likelihood.scored import Setup
from evalcore.metrics.likelihood.sums import join_lists, lists, split_lists
from evalcore.metrics.likelihood.tokenizers import (
    can_decode,
    can_encode,
    describe_tokenizer,
    encode_texts,
    place_in_text,
    spans_column,
)
from evalcore.protocol import Setting, SettingLike


class BatchOptions(TypedDict, total=False):
    """The keyword arguments that `Predictions.from_logits` describes."""

    shift: bool | None
    scored: Any
    attention_mask: Any
    tokenizer: Any
    context: SettingLike | None
    dataset: str | None
    texts: Iterable[str] | None
    example_ids: Iterable[object] | None
    groups: Iterable[object] | None
    slices: Iterable[object] | None
    labels: Iterable[object] | None
    chosen: Iterable[object] | None


def reduce_batch(
    scores: Any, targets: Any, scale: Scale, options: BatchOptions
) -> tuple[Setup, pa.Table, Ranks]:
    """What the batch was, a row for each of its examples, and the ranks of its scored positions."""
    require_known(options, BatchOptions)
    scores, targets = _as_scores(scores, scale), _as_array(targets, "targets")
    setup = _setup(tuple(scores.shape), targets.shape, scale, options)
    targets = _as_indices(targets, setup)
    real = _as_flags(options.get("attention_mask"), "attention_mask", targets.shape)
    counted = _as_flags(options.get("scored"), "scored", targets.shape) & real & (targets != IGNORED)
    if setup.shifted:
        counted[:, :1] = False
        counted[:, 1:] &= real[:, :-1]
    _check_range(targets, counted, setup.label_count, scale)
    where = np.nonzero(counted)
    chosen = np.isin(setup.label_names(), setup.chosen) if setup.chosen else None
    predicting = (*where[:-1], where[-1] - setup.shifted)
    ranks = start_ranking(scores, predicting, targets[where], scale=scale, chosen=chosen)

    columns = identity_columns(options, len(targets))
    if not setup.sequences:
        known = (targets >= 0) & (targets < setup.label_count)
        rows = pa.table({**columns, "target": np.where(known, targets, IGNORED), "scored": counted})
        # With no label and no name, a row is padding.
        return setup, rows.filter(real & (known | ("id" in columns or "text" in columns))), ranks()
    columns["tokens"] = lists(targets[real].astype(np.int32), real.sum(1))
    columns["positions"] = lists((real.cumsum(1) - 1)[where].astype(np.int32), counted.sum(1))
    columns["padded"] = pa.array(np.full(len(targets), options.get("attention_mask") is None))
    if "text" in columns and setup.tokenizer and can_decode(options["tokenizer"]):
        columns |= placed_in_texts(columns, options["tokenizer"], setup.tokenizer.special_ids)
    return setup, pa.table(columns), ranks()


def placed_in_texts(
    columns: dict[str, pa.Array], tokenizer: Any, special_ids: frozenset[int]
) -> dict[str, pa.Array]:
    """The columns that say where each row's scored tokens lie in its text, and what of it they lose."""
    texts = columns["text"].to_pylist()
    encoded = encode_texts(tokenizer, texts)
    rows = zip(split_lists(columns["tokens"]), split_lists(columns["positions"]), encoded, strict=True)
    placed = [place_in_text(*row, special_ids) for row in rows]
    tokenized = [
        TokenizedText(text, own.tokens, tokens[positions], spans)
        for text, own, (tokens, positions, spans) in zip(texts, encoded, placed, strict=True)
    ]
    losses = round_trip_columns(tokenizer, tokenized, special_ids)
    if not can_encode(tokenizer):
        return losses
    return losses | {
        "tokens": join_lists([tokens for tokens, _, _ in placed]),
        "positions": join_lists([positions for _, positions, _ in placed]),
        "spans": spans_column([spans for _, _, spans in placed]),
    }


def _setup(shape: tuple[int, ...], targets: tuple[int, ...], scale: Scale, options: BatchOptions) -> Setup:
    if len(shape) not in (2, 3) or shape[:-1] != targets or not shape[-1]:
        raise EvalcoreError(
            f"The {scale} have shape {shape} and the targets {targets}, but they must be (examples, labels) "
            "and (examples,), or (sequences, positions, vocabulary) and (sequences, positions)."
        )
    sequences, shift = len(shape) == 3, options.get("shift")
    if sequences and shift not in (True, False):
        raise EvalcoreError(
            f"3-D {scale} are sequences and need `shift`. Pass shift=True if position t predicts "
            "target t + 1, as when the targets are a causal model's input ids, and shift=False if it "
            "predicts target t."
        )
    if shift and not sequences:
        raise EvalcoreError(
            f"shift=True is for sequences, but {scale} of shape {shape} are examples. "
            "For one sequence, add a batch axis."
        )
    labels, chosen = (
        _names(given, name)
        for name, given in [("labels", options.get("labels")), ("chosen", options.get("chosen"))]
    )
    if sequences and (labels or chosen):
        raise EvalcoreError(
            f"labels and chosen are for a classifier, but {scale} of shape {shape} are sequences."
        )
    if labels is not None and len(labels) != shape[-1]:
        raise EvalcoreError(
            f"labels names {len(labels):,} labels, but the {scale} have {shape[-1]:,} columns."
        )
    context = options.get("context")
    setup = Setup(
        sequences=sequences,
        label_count=shape[-1],
        dataset=options.get("dataset"),
        tokenizer=describe_tokenizer(options.get("tokenizer")),
        context=None if context is None else Setting.of(context),
        labels=labels,
        chosen=None if chosen is None else tuple(sorted(chosen)),
        shifted=bool(shift),
    )
    if chosen is not None:
        if unknown := sorted(set(chosen) - set(setup.label_names())):
            raise EvalcoreError(f"The chosen label {unknown[0]!r} is not one of the {shape[-1]:,} labels.")
        if not 0 < len(chosen) < shape[-1]:
            raise EvalcoreError("chosen needs some of the labels, but not all of them.")
    return setup


def _names(given: Iterable[object] | None, argument: str) -> tuple[str, ...] | None:
    if given is None:
        return None
    names = tuple(as_ids(given, name=argument))
    if len(set(names)) < len(names):
        raise EvalcoreError(f"{argument} names {Counter(names).most_common(1)[0][0]!r} more than once.")
    return names


def identity_columns(options: Mapping[str, Any], count: int) -> dict[str, pa.Array]:
    """The ids, texts, groups and slices that were given, checked against the number of examples."""
    given = {
        "id": ("example_ids", options.get("example_ids")),
        "text": ("texts", options.get("texts")),
        "group": ("groups", options.get("groups")),
        "slice": ("slices", options.get("slices")),
    }
    try:
        return {
            column: pa.array(as_ids(values, name=argument, count=count), pa.large_string())
            for column, (argument, values) in given.items()
            if values is not None
        }
    except UnicodeEncodeError as error:
        raise EvalcoreError(
            f"{error.object[:40]!r} holds half a surrogate pair, so it is not valid text."
        ) from None


def _as_scores(scores: Any, scale: Scale) -> Any:
    if hasattr(scores, "detach"):
        if scores.is_complex():
            raise EvalcoreError(f"The {scale} must be real numbers, but got {scores.dtype}.")
        return scores.detach()
    array = _as_array(scores, str(scale))
    if array.dtype.kind not in "fiub" and array.dtype.name != "bfloat16":
        raise EvalcoreError(
            f"The {scale} must be an array of real numbers, but got {type(scores).__name__} of {array.dtype}."
        )
    return array


def _as_array(values: Any, name: str) -> NDArray[Any]:
    try:
        array = as_numpy(values)
        # pandas hands over some columns of numbers as Python objects.
        return np.asarray(array.tolist()) if array.dtype == object else array
    except (ValueError, TypeError, RuntimeError) as error:
        raise EvalcoreError(
            f"The {name} do not form one array. Pad the rows to one length. ({error})"
        ) from error


def _as_indices(targets: NDArray[Any], setup: Setup) -> Integers:
    """Targets are label names if they are text or if every one is a name, and column numbers otherwise."""
    if setup.labels is not None:
        columns = {str(IGNORED): IGNORED} | {name: column for column, name in enumerate(setup.labels)}
        names = as_ids(targets, name="targets")
        unknown = next((name for name in names if name not in columns), None)
        if unknown is None:
            return np.array([columns[name] for name in names], np.int64)
        if targets.dtype.kind not in "iuf" or all(name.lstrip("-").isdecimal() for name in setup.labels):
            raise EvalcoreError(f"The target {unknown!r} is not one of the {setup.label_count:,} labels.")
    if targets.dtype.kind not in "iufb":
        raise EvalcoreError(
            "The targets are not numbers. Pass labels=, with the name of each column in order."
        )
    if (
        targets.dtype.kind == "f"
        and (odd := targets[~np.isfinite(targets) | (targets != targets.round())]).size
    ):
        raise EvalcoreError(f"The targets must be whole numbers, but one is {odd[0]}.")
    return targets.astype(np.int64)


def _as_flags(given: Any, name: str, shape: tuple[int, ...]) -> Flags:
    if given is None:
        return np.ones(shape, bool)
    flags = _as_array(given, name)
    if flags.shape != shape:
        raise EvalcoreError(f"{name} has shape {flags.shape}, but the targets have shape {shape}.")
    if flags.dtype.kind != "b" and not (flags.dtype.kind in "iuf" and np.isin(flags, (0, 1)).all()):
        raise EvalcoreError(f"{name} must hold only True and False, or 1 and 0.")
    return flags.astype(bool)


def _check_range(targets: Integers, counted: Flags, label_count: int, scale: Scale) -> None:
    if (outside := counted & ((targets < 0) | (targets >= label_count))).any():
        place = np.argwhere(outside)[0]
        raise EvalcoreError(
            f"The target {targets[tuple(place)]} at {place.tolist()} is out of range: the {scale} have "
            f"{label_count:,} columns, so targets run from 0 to {label_count - 1}, or are {IGNORED} where "
            "they do not count."
        )

"""Who was scored and how: the identity, protocol and evidence that every likelihood metric shares."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from evalcore.metrics.blocks import join_lists, split_lists
from evalcore.metrics.byte_spans import Spans, merged
from evalcore.metrics.examples import Examples
from evalcore.metrics.padding import IGNORED, find_padding, run_length
from evalcore.metrics.ranks import Integers
from evalcore.metrics.tokenizers import TokenizerFacts
from evalcore.protocol import Scheme, Setting, digest, fingerprint, fingerprint_set, sample_count

FULL_CONTEXT = "full"


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """What every batch of one evaluation has in common.

    Attributes:
        labels: A classifier's label names, in the order of its columns.
        chosen: The names of the labels that `selection` asks for.
        masking: What to call the scored tokens, where more is known than their number.
    """

    sequences: bool
    label_count: int
    dataset: str | None = None
    tokenizer: TokenizerFacts | None = None
    context: Setting | None = None
    labels: tuple[str, ...] | None = None
    chosen: tuple[str, ...] | None = None
    masking: str | None = None
    shifted: bool = False

    def label_names(self) -> tuple[str, ...]:
        return self.labels or tuple(map(str, range(self.label_count)))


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
        counts: How many positions of each example were scored.
        targets: For a classifier, the true label of each scored example.
        text: The text that was scored, or else a sentence on why it is not known.
    """

    columns: Mapping[str, pa.Array]
    counts: Integers
    protocol: Mapping[str, Setting | None]
    targets: Integers = field(default_factory=lambda: np.empty(0, np.int32))
    text: ScoredText | str = "it is for sequences, and these predictions are a classifier's"
    notes: tuple[str, ...] = ()


def uncut_fingerprint(*, bos: bool, template: bool = False) -> str:
    """What is left of a context when the model saw each document whole."""
    return fingerprint(Scheme.UNCUT, {"bos": bos, "template": template})


def scored_examples(rows: pa.Table, setup: Setup) -> Scored:
    """A classifier's examples. A label is part of its example, so a relabelled dataset is another one."""
    ids, texts, groups = (_optional(rows, name) for name in ("id", "text", "group"))
    targets, counted = rows["target"].to_numpy(), rows["scored"].to_numpy()
    names = setup.label_names()
    hidden = targets == IGNORED
    expected = pa.array(names).take(pa.array(targets, mask=hidden))
    labelled_ids, contents = (_with_labels(keys, expected) for keys in (ids, texts))
    examples = Examples(ids=ids, contents=contents, groups=groups)
    dataset = Examples(ids=labelled_ids, contents=contents).dataset(setup.dataset)
    if dataset and not dataset.fingerprints:
        dataset = replace(dataset, fingerprints=(_class_counts(targets, names),))
    elif dataset and hidden.any():
        dataset = Examples(ids=ids, contents=texts and [digest(text) for text in texts]).dataset(
            setup.dataset
        )
        dataset = dataset and replace(dataset, details={"partial": True})
    masking = Setting("all examples", (fingerprint(Scheme.POSITIONS, "all"),))
    if not counted.all():
        keys = contents or labelled_ids
        members = (
            [keys[row] for row in np.flatnonzero(counted)]
            if keys
            else [_class_counts(targets[counted], names)]
        )
        masking = Setting(
            f"{counted.sum():,} of {len(rows):,} examples", (fingerprint_set(Scheme.POSITIONS, members),)
        )
    return Scored(
        columns={
            **examples.columns(),
            **({"input": rows["text"]} if texts else {}),
            "expected": expected,
            "slice": expected,
        },
        counts=counted.astype(np.int64),
        protocol=_protocol(setup, dataset, masking, len(rows)),
        targets=targets[counted],
    )


def scored_sequences(rows: pa.Table, setup: Setup) -> Scored:
    """Sequences, identified by their texts and by their tokens without padding or markers."""
    markers = setup.tokenizer.markers if setup.tokenizer else frozenset()
    padded, padded_positions = split_lists(rows["tokens"]), split_lists(rows["positions"])
    guess = bool(rows["padded"].to_numpy().any())
    own, partial = find_padding(padded, padded_positions, markers=markers, shifted=setup.shifted, guess=guess)
    named = "id" in rows.column_names or "text" in rows.column_names
    kept = [row for row, span in enumerate(own) if named or span.start < span.stop]
    tokens = [padded[row][own[row]] for row in kept]
    positions = [padded_positions[row] - own[row].start for row in kept]
    rows = rows if named else rows.take(kept)

    texts = _optional(rows, "text")
    examples = Examples(
        ids=_optional(rows, "id"),
        contents=texts and [digest(text) for text in texts],
        token_hashes=[_token_hash(row, markers) for row in tokens],
        groups=_optional(rows, "group"),
    )
    # Beside texts, ids add nothing, and they are often file names or row numbers.
    dataset = (replace(examples, ids=None) if texts else examples).dataset(setup.dataset)
    if dataset and partial:
        dataset = replace(dataset, details={"partial": True})
    counts = np.array([len(at) for at in positions])
    whole = all(len(at) >= len(row) - setup.shifted for row, at in zip(tokens, positions, strict=True))
    masking = Setting(
        f"{setup.masking or 'scored tokens'} ({counts.sum():,})",
        (fingerprint_set(Scheme.POSITIONS, map(_positions_hash, tokens, positions)),),
    )
    protocol = _protocol(setup, dataset, masking, len(rows))
    if markers and setup.context == Setting(FULL_CONTEXT):
        bos = all(
            own[row].start
            and int(padded[row][own[row].start - 1]) in markers
            and positions[index][:1].tolist() != [1]
            for index, row in enumerate(kept)
        )
        protocol["context"] = Setting(FULL_CONTEXT, (uncut_fingerprint(bos=bos),))
    columns = {**examples.columns(), "tokens": join_lists(tokens), "positions": join_lists(positions)}
    if texts:
        columns["input"] = rows["text"]
    if "context_lengths" in rows.column_names:
        columns["context_lengths"] = rows["context_lengths"]
    return Scored(
        columns=columns,
        counts=counts,
        protocol=protocol,
        text=_scored_text(rows, texts, whole=whole and not partial, called=setup.masking),
        notes=_padding_notes(padded, padded_positions, markers, shifted=setup.shifted) if guess else (),
    )


def _protocol(
    setup: Setup, dataset: Setting | None, masking: Setting, count: int
) -> dict[str, Setting | None]:
    return {
        "dataset": dataset,
        "tokenizer": setup.tokenizer.setting if setup.tokenizer else None,
        "masking": masking,
        "context": setup.context,
        "sample_count": sample_count(examples=count),
    }


def _scored_text(
    rows: pa.Table, texts: list[str] | None, *, whole: bool, called: str | None
) -> ScoredText | str:
    if not texts:
        return "it needs the texts: pass texts= with the predictions"
    sizes = [len(text.encode()) for text in texts]
    spans = None
    if "spans" in rows.column_names:
        if rows["spans"].null_count:
            row = rows["spans"].is_null().to_pylist().index(True)
            return f"the scored tokens of sequence {row} are not among the tokens of its text, {texts[row][:40]!r}"
        spans = [row.reshape(-1, 2) for row in split_lists(rows["spans"])]
        covered = [merged(row) for row in spans]
    elif whole:
        covered = [[[0, size]] if size else [] for size in sizes]
    else:
        return "only some tokens are scored, and finding their bytes needs the tokenizer itself, not its name"
    # A scored end token covers no bytes, but it adds to the loss.
    added = (
        [int((row[:, 0] == size).sum()) for row, size in zip(spans, sizes, strict=True)]
        if spans
        else [0] * len(texts)
    )
    members = [
        digest(f"{digest(text)}{where}{extra}")
        for text, where, extra in zip(texts, covered, added, strict=True)
    ]
    total = sum(stop - start for where in covered for start, stop in where)
    label = f"{called or 'scored tokens'} ({total:,} of {sum(sizes):,} bytes{', and end tokens' if any(added) else ''})"
    return ScoredText(texts, spans, Setting(label, (fingerprint_set(Scheme.BYTE_SPANS, members),)))


def _padding_notes(
    rows: list[Integers], positions: list[Integers], markers: frozenset[int], *, shifted: bool
) -> tuple[str, ...]:
    """Two markers in a row at an end are padding, or a doubled BOS. Neither should reach the value."""
    touched = 0
    for row, at in zip(rows, positions, strict=True):
        leading, trailing = run_length(row, markers), run_length(row[::-1], markers)
        if len(at):
            touched += bool((leading > 1 and at[0] < leading + shifted) or at[-1] > len(row) - trailing)
    if not touched:
        return ()
    return (
        f"{touched:,} sequences seem to score padding, or a token predicted from it. Pass attention_mask=.",
    )


def _token_hash(tokens: Integers, markers: frozenset[int]) -> str:
    """Markers at either end are left out: adding one changes the context or the masking, and not the data."""
    start = run_length(tokens, markers)
    stop = len(tokens) - run_length(tokens[start:][::-1], markers)
    return digest(tokens[start:stop].astype("<i4").tobytes())


def _positions_hash(tokens: Integers, positions: Integers) -> str:
    """The scored tokens and the gaps between them, which are the same however the rest was hidden."""
    return digest(np.concatenate([tokens[positions], np.diff(positions)]).astype("<i4").tobytes())


def _with_labels(keys: list[str] | None, labels: pa.Array) -> list[str] | None:
    return keys and [digest(f"{label}\0{key}") for key, label in zip(keys, labels.to_pylist(), strict=True)]


def _class_counts(targets: Integers, names: tuple[str, ...]) -> str:
    present, counts = np.unique(targets, return_counts=True)
    return fingerprint(
        Scheme.CLASS_COUNTS, {names[label]: count for label, count in zip(present, counts, strict=True)}
    )


def _optional(rows: pa.Table, name: str) -> Any:
    return rows[name].to_pylist() if name in rows.column_names else None

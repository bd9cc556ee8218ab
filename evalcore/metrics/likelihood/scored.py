"""What was scored and how: the identity, protocol and evidence that every likelihood metric shares."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import sliding_window_view

from evalcore._util.arrays import Integers
from evalcore.metrics.examples import Examples
from evalcore.metrics.likelihood.padding import IGNORED, find_padding, run_length, touches_padding
from evalcore.metrics.likelihood.sums import join_lists, split_lists
from evalcore.metrics.likelihood.tokenizers import Spans, TokenizerInfo, merge_spans
from evalcore.protocol import Scheme, Setting, digest, fingerprint, fingerprint_set, sample_count

FULL_CONTEXT = Setting("full")
#: The share of the scored bytes that a tokenizer may lose and still be compared with one that loses none.
TRIVIAL_LOSS = 0.001
_PADDING_NOTE = (
    "seem to score padding, or a token predicted from it. To leave those out, pass attention_mask."
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """What every batch of one evaluation has in common.

    Attributes:
        label_count: 0 where only the targets' log-probabilities are known, so that nothing can be ranked.
        shifted: Whether a sequence's first token had nothing to be predicted from.
        reference: The model that the predictions were set beside.
        masking: What to call the scored tokens, where that is known.
        labels: A classifier's label names, in the order of its columns.
        chosen: The names of the labels that `selection` looks for.
    """

    sequences: bool
    label_count: int
    shifted: bool = False
    dataset: str | None = None
    model: Setting | None = None
    tokenizer: TokenizerInfo | None = None
    context: Setting | None = None
    masking: str | None = None
    labels: tuple[str, ...] | None = None
    chosen: tuple[str, ...] | None = None
    reference: Setting | None = None

    def label_names(self) -> tuple[str, ...]:
        return self.labels or tuple(map(str, range(self.label_count)))

    def protocol(self, dataset: Setting | None, masking: Setting, examples: int) -> dict[str, Setting | None]:
        return {
            "dataset": dataset,
            "tokenizer": self.tokenizer.setting if self.tokenizer else None,
            "masking": masking,
            "context": self.context,
            "reference": self.reference,
            "sample_count": sample_count(examples=examples),
        }


@dataclass(frozen=True, slots=True)
class ScoredText:
    """The bytes that the scored tokens cover.

    Attributes:
        spans: For each example. None when the tokenizer was only named, and every text is taken as covered.
    """

    texts: pa.ChunkedArray
    spans: list[Spans] | None
    masking: Setting

    def each(self) -> Iterator[memoryview]:
        """Each text's UTF-8, which is not copied. As a `str` it could take four times the room."""
        return (memoryview(text.as_buffer()) for text in self.texts)


@dataclass(frozen=True, kw_only=True)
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

    @cached_property
    def token_bytes(self) -> Integers:
        """How many bytes each scored token covers, if the text is known."""
        sizes, start = np.zeros(self.counts.sum(), np.int32), 0
        for spans in self.spans():
            np.subtract(spans[:, 1], spans[:, 0], out=sizes[start : (start := start + len(spans))])
        return sizes

    def spans(self) -> Iterator[Spans]:
        """Without offsets a text is split evenly. Its total is still exact, and only its blocks are rough."""
        if isinstance(text := self.text, str):
            return
        yield from text.spans or map(_even_spans, map(len, text.each()), self.counts)


def _even_spans(size: int, count: int) -> Spans:
    edges = np.arange(count + 2)  # one to spare, as a window needs two
    edges *= size
    edges //= max(count, 1)
    return sliding_window_view(edges, 2)[:count]


def _optional_column(rows: pa.Table, column: str) -> list[str] | None:
    """A column of text that a user may have left out."""
    return rows[column].to_pylist() if column in rows.column_names else None


def uncut_fingerprint(*, bos: bool, template: bool = False) -> str:
    """What is left of a context when the model saw each document whole."""
    return fingerprint(Scheme.UNCUT, {"bos": bos, "template": template})


def scored_sequences(rows: pa.Table, setup: Setup) -> Scored:
    """Sequences are identified by their texts, and by their tokens without padding or special tokens."""
    special_ids = setup.tokenizer.special_ids if setup.tokenizer else frozenset()
    padded, padded_positions = split_lists(rows["tokens"]), split_lists(rows["positions"])
    guess = bool(rows["padded"].to_numpy().any())
    own, partial = find_padding(
        padded, padded_positions, special_ids=special_ids, shifted=setup.shifted, guess=guess
    )
    ids = _optional_column(rows, "id")
    contents = [digest(text.as_buffer()) for text in rows["text"]] if "text" in rows.column_names else None
    kept = [row for row, span in enumerate(own) if ids or contents or span.start < span.stop]
    rows = rows if len(kept) == len(rows) else rows.take(kept)
    tokens = [padded[row][own[row]] for row in kept]
    positions = [
        padded_positions[row] - own[row].start if own[row].start else padded_positions[row] for row in kept
    ]

    examples = Examples(
        ids=ids,
        contents=contents,
        token_hashes=[_token_hash(row, special_ids) for row in tokens],
        groups=_optional_column(rows, "group"),
    )
    # Beside texts, ids add nothing, and they are often file names or row numbers.
    dataset = (replace(examples, ids=None) if contents else examples).dataset(setup.dataset)
    if partial and (ids or contents):
        examples = replace(examples, token_hashes=None)
    columns = {**examples.columns(), "tokens": rows["tokens"], "positions": rows["positions"]}
    if any(own[row] != slice(0, len(padded[row])) for row in kept):
        columns |= {"tokens": join_lists(tokens), "positions": join_lists(positions)}
    columns |= {"input": rows["text"]} if contents else {}
    columns |= {name: rows[name] for name in ("slice", "context_lengths") if name in rows.column_names}
    if _lost_bytes(rows):
        columns["decoded_hash"] = rows["decoded_hash"]

    # For each sequence with something scored, the token from which the first scored one was predicted.
    first_inputs = {
        int(row[at[0] - 1]) for row, at in zip(padded, padded_positions, strict=True) if len(at) and at[0]
    }
    whole = all(len(at) >= len(row) - setup.shifted for row, at in zip(tokens, positions, strict=True))
    whole = whole and not (setup.shifted and partial and IGNORED in first_inputs)
    called = setup.masking or ("all tokens" if whole else "some tokens")
    masking = Setting(called, (fingerprint_set(Scheme.POSITIONS, map(_positions_hash, tokens, positions)),))
    protocol = setup.protocol(dataset, masking, len(rows))
    if setup.context == FULL_CONTEXT and special_ids and setup.shifted and whole:
        protocol["context"] = replace(
            FULL_CONTEXT, fingerprints=(uncut_fingerprint(bos=first_inputs <= special_ids),)
        )

    suspect = guess and sum(
        touches_padding(row, at, special_ids, shifted=setup.shifted)
        for row, at in zip(padded, padded_positions, strict=True)
    )
    return Scored(
        columns=columns,
        counts=np.array([len(at) for at in positions]),
        protocol=protocol,
        text=_scored_text(rows, contents, called, special_ids, whole=whole),
        notes=(f"{suspect:,} of the sequences {_PADDING_NOTE}",) if suspect else (),
        details=_visibility_details(tokens, positions, special_ids, shifted=setup.shifted, partial=partial),
    )


def _visibility_details(
    tokens: list[Integers],
    positions: list[Integers],
    special_ids: frozenset[int],
    *,
    shifted: bool,
    partial: bool,
) -> dict[str, object]:
    """What lets the rule tell tokens that were hidden from tokens that differ."""
    # What follows the last scored token cannot move the value, and -100 there looks just like padding.
    read = (
        _token_hash(row[: at[-1] + 1], special_ids)
        for row, at in zip(tokens, positions, strict=True)
        if len(at)
    )
    details = {"shifted": shifted, "tokens_read": fingerprint_set(Scheme.TOKENS, read)}
    return {**details, "partial_tokens": True} if partial else details


def _scored_text(
    rows: pa.Table, contents: list[str] | None, called: str, special_ids: frozenset[int], *, whole: bool
) -> ScoredText | str:
    if not contents:
        return "it needs the texts, so pass texts= with the predictions"
    sizes = pc.binary_length(rows["text"]).to_pylist()
    if "spans" not in rows.column_names:
        if not whole:
            return "only some tokens are scored, and finding their bytes needs the tokenizer, not its name"
        spans, covered = None, [[[0, size]] if size else [] for size in sizes]
        at_end = end_tokens = [0] * len(contents)
    elif rows["spans"].null_count:
        row = rows["spans"].is_null().to_pylist().index(True)
        opening = rows["text"][row].as_py()[:40]
        return f"the scored tokens of sequence {row} are not among those of its text, {opening!r}"
    else:
        spans = [row.reshape(-1, 2) for row in split_lists(rows["spans"])]
        covered = list(map(merge_spans, spans))
        # A scored end token covers no bytes, but it adds to the loss. A character's later pieces may cover
        # none either, and are no end tokens.
        parts = zip(split_lists(rows["tokens"]), split_lists(rows["positions"]), spans, sizes, strict=True)
        last = [tokens[at[row[:, 0] == size]].tolist() for tokens, at, row, size in parts]
        at_end, end_tokens = list(map(len, last)), [sum(map(special_ids.__contains__, row)) for row in last]
    fingerprints = tuple(
        fingerprint_set(
            scheme, (digest(f"{row[0]}{row[1:]}") for row in zip(contents, covered, ends, strict=True))
        )
        for scheme, ends in ((Scheme.SCORED_BYTES, end_tokens), (Scheme.BYTE_SPANS, at_end))
    )
    details: dict[str, object] = {}
    if lost := _lost_bytes(rows):
        size = sum(stop - start for row in covered for start, stop in row)
        decoded = digest(",".join(sorted(filter(None, rows["decoded_hash"].to_pylist()))))
        details = {"lost_bytes": min(lost, size), "bytes": size, "decoded": decoded}
    return ScoredText(rows["text"], spans, Setting(called, fingerprints, details))


def _lost_bytes(rows: pa.Table) -> int:
    return int(rows["lost_bytes"].to_numpy().sum()) if "lost_bytes" in rows.column_names else 0


def describe_loss(lost: int, size: int) -> str:
    """What a tokenizer loses of the scored text, in words.

    >>> describe_loss(630, 1000), describe_loss(3, 10_000)
    ('the tokenizer loses 63.0% of the text', 'the tokenizer loses 3 of 10,000 bytes')
    """
    amount = f"{lost / size:.1%} of the text" if lost > TRIVIAL_LOSS * size else f"{lost:,} of {size:,} bytes"
    return f"the tokenizer loses {amount}"


def _token_hash(tokens: Integers, special_ids: frozenset[int]) -> str:
    """Special tokens at either end are left out: adding one changes the context or masking, not the data."""
    start = run_length(tokens, special_ids)
    stop = len(tokens) - run_length(tokens[start:][::-1], special_ids)
    return digest(tokens[start:stop].astype("<i4").tobytes())


def _positions_hash(tokens: Integers, positions: Integers) -> str:
    """The scored tokens and the gaps between them, which are the same however the rest was hidden."""
    return digest(np.concatenate([tokens[positions], np.diff(positions)], dtype="<i4").data)


def scored_examples(rows: pa.Table, setup: Setup) -> Scored:
    """A label is part of its example, so a dataset that was relabelled is another dataset."""
    ids, texts = _optional_column(rows, "id"), _optional_column(rows, "text")
    targets, counted = rows["target"].to_numpy(), rows["scored"].to_numpy()
    names, hidden = setup.label_names(), targets == IGNORED
    expected = pa.array(names).take(pa.array(targets, mask=hidden))
    labelled = {
        scheme: [digest(f"{label}\0{key}") for key, label in zip(keys, expected.to_pylist(), strict=True)]
        for scheme, keys in ((Scheme.CONTENT, texts), (Scheme.IDS, ids))
        if keys
    }
    examples = Examples(
        ids=ids, contents=labelled.get(Scheme.CONTENT), groups=_optional_column(rows, "group")
    )
    if dataset := examples.dataset(setup.dataset):
        proofs = [fingerprint_set(scheme, members) for scheme, members in labelled.items()]
        # With some labels hidden only the name is left, and `masking` holds the rest.
        dataset = replace(
            dataset, fingerprints=() if hidden.any() else (*proofs, _class_counts(targets, names))
        )

    masking = Setting("all examples", (fingerprint(Scheme.POSITIONS, "all"),))
    if not counted.all():
        members = labelled.get(Scheme.IDS) or labelled.get(Scheme.CONTENT)
        scored = np.array(members)[counted].tolist() if members else [_class_counts(targets[counted], names)]
        masking = Setting("some examples", (fingerprint_set(Scheme.POSITIONS, scored),))
    return Scored(
        columns={
            **examples.columns(),
            **({"input": rows["text"]} if texts else {}),
            "expected": expected,
            "slice": rows["slice"] if "slice" in rows.column_names else expected,
        },
        counts=counted.astype(np.int64),
        protocol=setup.protocol(dataset, masking, len(rows)),
        targets=targets[counted],
    )


def _class_counts(targets: Integers, names: tuple[str, ...]) -> str:
    present, counts = np.unique(targets, return_counts=True)
    return fingerprint(
        Scheme.CLASS_COUNTS, {names[label]: count for label, count in zip(present, counts, strict=True)}
    )

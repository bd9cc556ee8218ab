"""The identity of token sequences, and of the part of them that was scored."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa

from evalcore.arrays import Integers
from evalcore.metrics.examples import Examples
from evalcore.metrics.likelihood.blocks import join_lists, split_lists
from evalcore.metrics.likelihood.byte_spans import merged
from evalcore.metrics.likelihood.padding import IGNORED, find_padding, run_length, touches_padding
from evalcore.metrics.likelihood.scored import Scored, ScoredText, Setup, texts_in
from evalcore.protocol import Scheme, Setting, digest, fingerprint, fingerprint_set

FULL_CONTEXT = Setting("full")
_SUSPECT = "seem to score padding, or a token predicted from it. To leave those out, pass attention_mask."


def uncut_fingerprint(*, bos: bool, template: bool = False) -> str:
    """What is left of a context when the model saw each document whole."""
    return fingerprint(Scheme.UNCUT, {"bos": bos, "template": template})


def scored_sequences(rows: pa.Table, setup: Setup) -> Scored:
    """Sequences are identified by their texts, and by their tokens without padding or markers."""
    markers = setup.tokenizer.markers if setup.tokenizer else frozenset()
    padded, padded_positions = split_lists(rows["tokens"]), split_lists(rows["positions"])
    guess = bool(rows["padded"].to_numpy().any())
    own, partial = find_padding(padded, padded_positions, markers=markers, shifted=setup.shifted, guess=guess)
    ids, texts = texts_in(rows, "id"), texts_in(rows, "text")
    kept = [row for row, span in enumerate(own) if ids or texts or span.start < span.stop]
    rows = rows if len(kept) == len(rows) else rows.take(kept)
    tokens = [padded[row][own[row]] for row in kept]
    positions = [padded_positions[row] - own[row].start for row in kept]

    examples = Examples(
        ids=ids,
        contents=[digest(text) for text in texts] if texts else None,
        token_hashes=[_token_hash(row, markers) for row in tokens],
        groups=texts_in(rows, "group"),
    )
    # Beside texts, ids add nothing, and they are often file names or row numbers.
    dataset = (replace(examples, ids=None) if texts else examples).dataset(setup.dataset)
    if partial and (ids or texts):
        examples = replace(examples, token_hashes=None)
    columns = {**examples.columns(), "tokens": join_lists(tokens), "positions": join_lists(positions)}
    columns |= {"input": rows["text"]} if texts else {}
    columns |= {name: rows[name] for name in ("slice", "context_lengths") if name in rows.column_names}

    # For each sequence with something scored, the token from which the first scored one was predicted.
    openers = {
        int(row[at[0] - 1]) for row, at in zip(padded, padded_positions, strict=True) if len(at) and at[0]
    }
    whole = all(len(at) >= len(row) - setup.shifted for row, at in zip(tokens, positions, strict=True))
    whole = whole and not (setup.shifted and partial and IGNORED in openers)
    called = setup.masking or ("all tokens" if whole else "some tokens")
    masking = Setting(called, (fingerprint_set(Scheme.POSITIONS, map(_positions_hash, tokens, positions)),))
    protocol = setup.protocol(dataset, masking, len(rows))
    if setup.context == FULL_CONTEXT and markers and setup.shifted and whole:
        protocol["context"] = replace(FULL_CONTEXT, fingerprints=(uncut_fingerprint(bos=openers <= markers),))

    suspect = guess and sum(
        touches_padding(row, at, markers, shifted=setup.shifted)
        for row, at in zip(padded, padded_positions, strict=True)
    )
    return Scored(
        columns=columns,
        counts=np.array([len(at) for at in positions]),
        protocol=protocol,
        text=_scored_text(rows, texts, called, whole=whole),
        notes=(f"{suspect:,} of the sequences {_SUSPECT}",) if suspect else (),
        details=_how_much_was_seen(tokens, positions, markers, shifted=setup.shifted, partial=partial),
    )


def _how_much_was_seen(
    tokens: list[Integers],
    positions: list[Integers],
    markers: frozenset[int],
    *,
    shifted: bool,
    partial: bool,
) -> dict[str, object]:
    """What lets the rule tell tokens that were hidden from tokens that differ."""
    # What follows the last scored token cannot move the value, and -100 there looks just like padding.
    read = (
        _token_hash(row[: at[-1] + 1], markers) for row, at in zip(tokens, positions, strict=True) if len(at)
    )
    details = {"shifted": shifted, "tokens_read": fingerprint_set(Scheme.TOKENS, read)}
    return {**details, "partial_tokens": True} if partial else details


def _scored_text(rows: pa.Table, texts: list[str] | None, called: str, *, whole: bool) -> ScoredText | str:
    if not texts:
        return "it needs the texts, so pass texts= with the predictions"
    sizes = [len(text.encode()) for text in texts]
    if "spans" not in rows.column_names:
        if not whole:
            return "only some tokens are scored, and finding their bytes needs the tokenizer, not its name"
        spans, covered = None, [([[0, size]] if size else [], 0) for size in sizes]
    elif rows["spans"].null_count:
        row = rows["spans"].is_null().to_pylist().index(True)
        return f"the scored tokens of sequence {row} are not among those of its text, {texts[row][:40]!r}"
    else:
        spans = [row.reshape(-1, 2) for row in split_lists(rows["spans"])]
        # A scored end token covers no bytes, but it adds to the loss.
        covered = [
            (merged(row), int((row[:, 0] == size).sum())) for row, size in zip(spans, sizes, strict=True)
        ]
    members = [digest(f"{digest(text)}{where}") for text, where in zip(texts, covered, strict=True)]
    return ScoredText(texts, spans, Setting(called, (fingerprint_set(Scheme.BYTE_SPANS, members),)))


def _token_hash(tokens: Integers, markers: frozenset[int]) -> str:
    """Markers at either end are left out: adding one changes the context or the masking, and not the data."""
    start = run_length(tokens, markers)
    stop = len(tokens) - run_length(tokens[start:][::-1], markers)
    return digest(tokens[start:stop].astype("<i4").tobytes())


def _positions_hash(tokens: Integers, positions: Integers) -> str:
    """The scored tokens and the gaps between them, which are the same however the rest was hidden."""
    return digest(np.concatenate([tokens[positions], np.diff(positions)]).astype("<i4").tobytes())

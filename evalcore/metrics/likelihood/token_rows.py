"""Predictions from the log-probability of each token alone, with only as much identity as the rows prove."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from evalcore._util.arrays import Integers
from evalcore.errors import EvalcoreError, require_known
from evalcore.inputs.token_logprobs import TokenRow, read_rows
from evalcore.metrics.likelihood.batches import identity_columns, placed_in_texts
from evalcore.metrics.likelihood.ranks import Ranks
from evalcore.metrics.likelihood.scored import Scored, ScoredText, Setup, scored_sequences
from evalcore.metrics.likelihood.sums import join_lists, split_lists
from evalcore.metrics.likelihood.tokenizers import (
    Spans,
    TokenizerInfo,
    can_decode,
    describe_tokenizer,
    encode_texts,
    spans_at,
    spans_column,
)
from evalcore.protocol import Scheme, Setting, SettingLike, digest, fingerprint_set

# What stands in for the id of a token, and of a BOS or an end token, where the rows have none.
_SOME_TOKEN, _SOME_MARKER = -1, -2
_MARKER = re.compile(rb"</?s>|<[be]os>|<\|[\w -]+\|>|<\xef\xbd\x9c.+\xef\xbd\x9c>")
# Servers write a part of a character in one of these ways.
_ESCAPED = re.compile(rb"bytes:.*|<0x[0-9A-F]{2}>|.*\xef\xbf\xbd.*", re.DOTALL)


class TokenOptions(TypedDict, total=False):
    """The keyword arguments that `Predictions.from_token_logprobs` describes."""

    tokens: Any
    texts: Iterable[str] | None
    tokenizer: Any
    context: SettingLike | None
    model: SettingLike | None
    dataset: str | None
    example_ids: Iterable[object] | None
    groups: Iterable[object] | None
    slices: Iterable[object] | None


def reduce_token_rows(given: Any, options: TokenOptions) -> tuple[Setup, pa.Table, Ranks]:
    """What the rows were, a row for each sequence, and the loss of each scored token."""
    require_known(options, TokenOptions)
    rows = read_rows(given, options.get("tokens"))
    if not rows:
        raise EvalcoreError("Nothing is scored: there are no rows.")
    tokenizer, context, model = options.get("tokenizer"), options.get("context"), options.get("model")
    setup = Setup(
        sequences=True,
        label_count=0,
        shifted=all(np.isnan(row.logprobs[:1]).all() for row in rows),
        dataset=options.get("dataset"),
        model=None if model is None else Setting.of(model),
        tokenizer=describe_tokenizer(tokenizer),
        context=None if context is None else Setting.of(context),
    )
    columns = identity_columns(options, len(rows))
    texts = columns["text"].to_pylist() if "text" in columns else None
    can_place = texts is not None and can_decode(tokenizer)
    if texts and can_place:
        rows = _with_ids(rows, texts, tokenizer)
    has_ids, is_spelled = (all(getattr(row, part) is not None for row in rows) for part in ("ids", "pieces"))
    positions = [np.flatnonzero(~np.isnan(row.logprobs)) for row in rows]
    columns |= {
        "tokens": join_lists(
            [row.ids if has_ids and row.ids is not None else _stand_ins(row) for row in rows]
        ),
        "positions": join_lists(positions),
        "padded": pa.array([False] * len(rows)),
    }
    if not has_ids:
        columns["without_ids"] = pa.nulls(len(rows))
    if setup.tokenizer and can_place:
        columns |= placed_in_texts(columns, tokenizer, setup.tokenizer.special_ids)
    elif texts and is_spelled:
        spans = (_spans(index, rows[index], texts[index], at, has_ids) for index, at in enumerate(positions))
        columns["spans"] = spans_column(list(spans))
    elif is_spelled and not has_ids:
        spelled = (b"".join(_without_markers(row)).decode(errors="replace") for row in rows)
        columns["spelled"] = pa.array(spelled, pa.large_string())
    nll = 0.0 - np.concatenate([row.logprobs[at] for row, at in zip(rows, positions, strict=True)])
    return setup, pa.table(columns), Ranks.zeros(len(nll))._replace(nll=nll)


def _with_ids(rows: Sequence[TokenRow], texts: Sequence[str], tokenizer: Any) -> list[TokenRow]:
    """Rows that lack ids take those of their texts, if the two are in step."""
    if all(row.ids is not None for row in rows):
        return list(rows)
    openers = (getattr(tokenizer, name, None) for name in ("bos_token_id", "eos_token_id"))
    bos = next((token for token in openers if token is not None), None)
    found = []
    for index, (row, encoded) in enumerate(zip(rows, encode_texts(tokenizer, texts), strict=True)):
        ids, added = encoded.tokens, len(row.logprobs) - len(encoded.tokens)
        if row.ids is not None:
            ids = row.ids
        elif added == 1 and np.isnan(row.logprobs[0]) and bos is not None:
            ids = np.concatenate([[bos], ids])
        elif added:
            raise EvalcoreError(
                f"Row {index} has {len(row.logprobs):,} entries, but the tokenizer makes {len(ids):,} "
                "tokens of its text. Drop any generated tokens, give None for each one that is not scored, "
                "or pass the ids as tokens=."
            )
        if row.ids is None:
            _check_pieces(index, row, ids, tokenizer)
        found.append(row._replace(ids=ids))
    return found


def _check_pieces(index: int, row: TokenRow, ids: Integers, tokenizer: Any) -> None:
    """An echo with one generated token is as long as a text after a BOS, and only its tokens tell."""
    for place, piece in enumerate(_without_markers(row)):
        if not spells(tokenizer, int(ids[place]), piece):
            raise EvalcoreError(
                f"Row {index}: token {place} is {piece.decode(errors='replace')!r}, but the tokenizer has "
                f"{tokenizer.decode([int(ids[place])])!r} there. Drop any generated tokens, and check that "
                "it is the model's own."
            )


def spells(tokenizer: Any, token: int, piece: bytes) -> bool:
    """Whether a server's string may stand for this token, in whichever way it writes one."""
    if not piece or _ESCAPED.fullmatch(piece):
        return True
    own = tokenizer.decode([token])
    return "\ufffd" in own or _letters(own.encode()) == _letters(piece)


def _stand_ins(row: TokenRow) -> Integers:
    tokens = np.full(len(row.logprobs), _SOME_TOKEN)
    tokens[_marked_ends(row)] = _SOME_MARKER
    return tokens


def _marked_ends(row: TokenRow) -> list[int]:
    pieces = row.pieces or []
    return [end for end in (0, -1) if pieces and _MARKER.fullmatch(pieces[end] or b"")]


def _without_markers(row: TokenRow) -> list[bytes]:
    pieces = [piece or b"" for piece in row.pieces or ()]
    for end in _marked_ends(row):
        pieces[end] = b""
    return pieces


def _letters(text: bytes) -> bytes:
    """What every way of writing a token keeps."""
    return re.sub(rb"[^A-Za-z0-9]+", b"", text)


def _spans(index: int, row: TokenRow, text: str, positions: Integers, has_ids: bool) -> Spans | None:
    """The bytes of the scored tokens. None where their strings have lost spaces or parts of characters."""
    pieces, data = _without_markers(row), text.encode()
    first = next((place for place, piece in enumerate(pieces) if piece), None)
    if first is not None and b"".join(pieces) not in data:  # SentencePiece opens a text with a space.
        pieces[first] = pieces[first].removeprefix(b" ")
    spelled = b"".join(pieces)
    start = 0 if data.startswith(spelled) else data.rfind(spelled)
    if start < 0 and not any(map(_ESCAPED.fullmatch, pieces)) and _letters(spelled) not in _letters(data):
        raise EvalcoreError(
            f"The tokens of row {index} spell {spelled.decode(errors='replace')!r:.60}, which is not in its "
            f"text, {text!r:.60}. Give the text that was scored, and drop any generated tokens."
        )
    # Among ids, only the tokenizer could say that a scored end token is one.
    if start < 0 or (has_ids and -1 in _marked_ends(row) and len(pieces) - 1 in positions):
        return None
    return spans_at(start + np.cumsum([0, *map(len, pieces)]), positions)


def scored_token_rows(rows: pa.Table, setup: Setup) -> Scored:
    """As `scored_sequences`, less whatever would rest on ids or bytes that the rows do not have."""
    has_ids, is_spelled = "without_ids" not in rows.column_names, "spelled" in rows.column_names
    stand_in = TokenizerInfo(Setting("unknown"), frozenset({_SOME_MARKER}))
    scored = scored_sequences(
        rows.append_column("text", rows["spelled"]) if is_spelled else rows,
        setup if has_ids else replace(setup, tokenizer=stand_in),
    )
    text = scored.text
    if is_spelled:  # The strings identify a text, but may have lost some of its bytes.
        text = "it needs the texts, so pass texts= with the predictions"
    elif isinstance(text, ScoredText) and text.spans is None and setup.shifted:
        # Taking it for a BOS would flatter a model that had none, by the loss of each text's first token.
        doubt = "an unscored first token may be a BOS or a part of the text"
        text = replace(text, masking=_by_counts(scored, doubt))
    return replace(scored if has_ids else _without_ids(scored, setup), text=text)


def _without_ids(scored: Scored, setup: Setup) -> Scored:
    dataset = scored.protocol["dataset"] or Setting("")
    proofs = tuple(each for each in dataset.fingerprints if each != dataset.fingerprint(Scheme.TOKENS))
    known = Setting(setup.dataset, declared=True) if setup.dataset else None
    if proofs:
        known = replace(dataset, fingerprints=proofs)
    masking = _by_counts(scored, "without token ids, the scored tokens are known only by their number")
    protocol = setup.protocol(known, masking, len(scored.counts)) | {"context": scored.protocol["context"]}
    columns = {name: each for name, each in scored.columns.items() if name not in ("tokens", "token_hash")}
    return replace(scored, columns=columns, protocol=protocol, details={})


def _by_counts(scored: Scored, doubt: str) -> Setting:
    """A masking that is known only by each example's scored tokens: how many, and what gaps follow them."""
    keys = scored.columns.get("content", scored.columns.get("id"))
    names = [""] * len(scored.counts) if keys is None else keys.to_pylist()
    tokens, positions = (split_lists(scored.columns[name]) for name in ("tokens", "positions"))
    gaps = (
        digest(f"{name}{np.diff(at, append=len(row)).tolist()}")
        for name, row, at in zip(names, tokens, positions, strict=True)
    )
    label = str(scored.protocol["masking"])
    return Setting(label, (fingerprint_set(Scheme.SETTINGS, gaps),), {"unknown": doubt})

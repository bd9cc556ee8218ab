"""What is kept of a tokenizer: its identity by content, and which bytes of a text each token stands for."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from evalcore._util.arrays import Integers
from evalcore.errors import EvalcoreError
from evalcore.protocol import Scheme, Setting, digest

# Case, accents, spacing and digits: what normalisers and pre-tokenizers treat differently. Their effect is
# fingerprinted, as their configuration is spelled differently by each version of the library.
_PROBE = "Évalcore's  ﬁrst 12345 cafe\u0301s,\n\n\tnaïve 図書館 🙂 x=f(y); "


@dataclass(frozen=True, slots=True)
class TokenizerFacts:
    """A tokenizer's `tokenizer` setting, and the ids that pad, begin or end a sequence."""

    setting: Setting
    markers: frozenset[int] = frozenset()


class Encoded(NamedTuple):
    """A text's tokens, without special ones added. Token i stands for the UTF-8 bytes edges[i]:edges[i + 1].

    `edges` is None when the tokenizer gives no offsets.
    """

    tokens: Integers
    edges: Integers | None


# Predictions are made a batch at a time, and reading a vocabulary takes longer than reducing a batch.
_last_seen: list[tuple[Any, int, str]] = []


def describe_tokenizer(tokenizer: Any) -> TokenizerFacts | None:
    """The facts about a tokenizer object, or about one that is known only by name."""
    if tokenizer is None:
        return None
    if isinstance(tokenizer, str | Setting):
        return TokenizerFacts(Setting.of(tokenizer))
    if not hasattr(tokenizer, "get_vocab"):
        raise EvalcoreError(
            f"tokenizer is a name or a Hugging Face tokenizer, but got a {type(tokenizer).__name__}."
        )
    content = _content_digest(tokenizer)
    name = PurePath(str(getattr(tokenizer, "name_or_path", ""))).name or "tokenizer"
    markers = [getattr(tokenizer, f"{role}_token_id", None) for role in ("pad", "bos", "eos")]
    return TokenizerFacts(
        Setting(f"{name} ({content[:6]})", (f"{Scheme.CONTENT}:{content}",)),
        frozenset(marker for marker in markers if marker is not None),
    )


def encode_texts(tokenizer: Any, texts: Sequence[str]) -> list[Encoded]:
    """Tokenize whole texts, whatever truncation and padding the tokenizer was left with."""
    if not texts:
        return []
    if getattr(tokenizer, "is_fast", False):
        encodings = tokenizer(
            list(texts), add_special_tokens=False, return_attention_mask=False, verbose=False
        ).encodings
    elif hasattr(tokenizer, "to_str"):
        encodings = _unlimited(tokenizer).encode_batch(list(texts), add_special_tokens=False)
    else:
        ids = (tokenizer.encode(text, add_special_tokens=False) for text in texts)
        return [Encoded(np.array(tokens, np.int32), None) for tokens in ids]
    return [
        Encoded(np.array(encoding.ids, np.int32), _byte_edges(text, encoding))
        for text, encoding in zip(texts, encodings, strict=True)
    ]


def can_encode(tokenizer: Any) -> bool:
    """Whether `encode_texts` can say which bytes this tokenizer's tokens stand for."""
    return bool(getattr(tokenizer, "is_fast", False)) or hasattr(tokenizer, "to_str")


def character_edges(text: str) -> Integers:
    """Where each character starts in the text's UTF-8 bytes, and then where the last one ends."""
    data = np.frombuffer(text.encode(), np.uint8)
    return np.append(np.flatnonzero(data & 0xC0 != 0x80), len(data))


def _unlimited(tokenizer: Any) -> Any:
    """A `tokenizers.Tokenizer` that neither truncates nor pads. The user's own is left as it is."""
    if not (tokenizer.truncation or tokenizer.padding):
        return tokenizer
    copy = type(tokenizer).from_str(tokenizer.to_str())
    copy.no_truncation()
    copy.no_padding()
    return copy


def _byte_edges(text: str, encoding: Any) -> Integers:
    """Every byte goes to one token: what lies between two tokens' offsets goes to the second."""
    characters = character_edges(text)
    ends = np.fromiter(map(itemgetter(1), [(0, 0), *encoding.offsets]), np.int64)
    edges = np.maximum.accumulate(characters[ends])
    edges[1:][-1:] = characters[-1]
    if text.isascii():
        return edges
    # Offsets count characters, and a byte-level token can hold part of one. Its length then says how much.
    exact = np.cumsum([0, *map(len, encoding.tokens)])
    rounded_up = characters[np.searchsorted(characters[:-1], exact)]
    return exact if exact[-1] == edges[-1] and np.array_equal(rounded_up, edges) else edges


def _content_digest(tokenizer: Any) -> str:
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    size = backend.get_vocab_size() if hasattr(backend, "get_vocab_size") else len(tokenizer.get_vocab())
    for seen, seen_size, content in _last_seen:
        if seen is tokenizer and seen_size == size:
            return content
    merges = json.loads(backend.to_str())["model"].get("merges", []) if hasattr(backend, "to_str") else []
    parts = [
        sorted(tokenizer.get_vocab().items()),
        [pair if isinstance(pair, str) else " ".join(pair) for pair in merges],
        _probe(tokenizer),
    ]
    content = digest(json.dumps(parts))
    _last_seen[:] = [(tokenizer, size, content)]
    return content


def _probe(tokenizer: Any) -> list[int]:
    try:
        return list(map(int, encode_texts(tokenizer, [_PROBE])[0].tokens))
    except Exception:  # a closed vocabulary refuses unknown words, with a bare Exception
        return []
